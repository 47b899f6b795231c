//! The number by which the models know a task.

use serde::{Deserialize, Serialize};

/// Valid only in the [`Models`](super::Models) that gave it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TaskKey(pub(super) u32);

impl TaskKey {
    pub(super) fn index(self) -> usize {
        self.0 as usize
    }
}
