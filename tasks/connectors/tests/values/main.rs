//! Values on their way into databases: each arrives equal, or is refused by its column's name.

mod column_types;
mod database;
mod generated;
mod matrix;
mod saved_files;
mod text;
