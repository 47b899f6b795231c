//! The task types, one file each.

pub mod shell;
pub mod sql;
pub mod sync;

use crate::validation::Review;

pub(crate) trait TaskType {
    /// Reports whatever can be known to be wrong before the task runs.
    fn review(&self, review: &mut Review<'_>);

    fn connections(&self) -> Vec<&str> {
        Vec::new()
    }
}
