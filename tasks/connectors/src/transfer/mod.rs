//! A copy from any source to any sink.

mod append_log;
mod attempt;
mod checkpoint;
mod guards;
mod plan;
mod recovery;
mod sink_table;
mod source;
mod staging;
mod to_table;
mod to_warehouse;

pub use self::attempt::{Hooks, copy_rows};
pub(crate) use self::source::{open_pipeline, visit_rows};
