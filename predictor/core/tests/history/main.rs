//! History files and rows: what they mean, how people save them, and how they are written.

mod exporting;
mod file;
mod meanings;
mod properties;
mod refusals;
mod saved_files;
mod upstream;
