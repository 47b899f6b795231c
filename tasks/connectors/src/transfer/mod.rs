//! A copy from any source to any sink.

mod attempt;
mod checkpoint;
mod guards;
mod plan;
mod recovery;
mod sink_table;
mod source;
mod to_table;

pub use self::attempt::{Hooks, copy_rows};
pub(crate) use self::source::{open_pipeline, visit_rows};
