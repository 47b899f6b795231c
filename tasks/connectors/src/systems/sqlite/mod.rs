//! SQLite, which runs inside the task's own process and so ends with it.

mod new_tables;
mod profile;
mod session;

pub use self::session::Sqlite;
