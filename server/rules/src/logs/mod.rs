//! Reads task logs: to diagnose failures, and to raise alerts as lines are printed.

mod diagnosis;
mod follower;
mod lines;
mod readable;
mod rules;

pub(crate) use self::diagnosis::diagnose_failures;
pub(crate) use self::follower::follow;
pub use self::lines::{LineSplitter, excerpt_around, without_colours};
pub use self::readable::ReadableLog;
pub(crate) use self::rules::BUILT_IN;
