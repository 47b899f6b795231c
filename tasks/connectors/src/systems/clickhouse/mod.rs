//! ClickHouse, through its HTTP interface.

mod client;
mod composites;
mod encoding;
mod loader;
mod partitions;
mod profile;
mod results;
mod session;
mod table;
mod types;

pub use self::session::CURRENT;
