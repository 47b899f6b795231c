//! PostgreSQL.

mod native_types;
mod new_tables;
mod profile;
mod session;
mod transactions;
mod zone;

pub use self::session::Postgres;
