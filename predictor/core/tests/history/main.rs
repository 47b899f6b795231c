//! History files and rows: what they mean, how people save them, and how they are written.

mod columns;
mod errors;
mod exporting;
mod file;
mod properties;
mod saved_files;
mod upstream;
