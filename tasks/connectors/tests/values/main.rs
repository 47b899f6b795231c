//! Every copied value either arrives unchanged or is rejected with its column's name.

mod column_types;
mod database;
mod generated;
mod matrix;
mod new_tables;
mod saved_files;
mod text;
