//! Test helpers shared by several crates.

mod sql;
pub mod trials;
pub mod virtual_database;
mod wait;

pub use sql::{connect, execute};
pub use wait::{eventually, eventually_blocking};
