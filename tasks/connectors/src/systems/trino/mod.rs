//! Trino, through its client protocol.

mod client;
mod profile;
mod session;
mod table;
mod values;

pub use self::session::Trino;
