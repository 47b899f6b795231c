//! SQLite, which runs inside the task's own process and so ends with it.

mod profile;
mod session;

pub use self::session::Sqlite;
