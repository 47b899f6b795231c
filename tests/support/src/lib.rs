//! What the tests of several crates share.

mod sql;
pub mod trials;
pub mod virtual_database;
mod wait;

pub use sql::{connect, execute};
pub use wait::{eventually, eventually_blocking};
