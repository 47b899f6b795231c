//! Reads task logs: to diagnose failures, to raise alerts as lines are printed, and to search.

mod diagnosis;
mod follower;
mod lines;
mod rules;
mod search;

pub(crate) use self::diagnosis::diagnose_failures;
pub(crate) use self::follower::follow;
pub use self::lines::without_colours;
pub(crate) use self::rules::in_chinese;
pub use self::search::{Hit, LogCursor, Search, SearchPage};
