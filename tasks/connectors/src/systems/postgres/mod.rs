//! PostgreSQL.

mod native_types;
mod profile;
mod session;
mod transactions;
mod zone;

pub use self::session::Postgres;
