//! What the leader tells those who listen, always after it is committed.

use std::sync::Arc;

use landfall_store::{Attempt, InstanceState, Release, Run};

/// Counters that only grow. Compare with the last that was seen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Pulse {
    /// Grows whenever a snapshot would differ in more than its time and its ranks.
    pub changes: u64,
    /// Grows whenever an attempt ends without success, or an instance is failed or cancelled.
    pub failures: u64,
}

/// A listener that falls behind loses notices. The store has all the same facts.
#[derive(Clone, Debug)]
pub enum Notice {
    AttemptStarted(Arc<AttemptNotice>),
    AttemptEnded(Arc<AttemptNotice>),
    /// Again each time that a run is reopened and ends.
    RunEnded(Arc<Run>),
    Published(Arc<Release>),
    /// What an attempt printed, as it arrives. Only in [`Mode::Foreground`](crate::Mode).
    Printed {
        task: String,
        text: String,
    },
}

#[derive(Clone, Debug)]
pub struct AttemptNotice {
    /// Its `origin` tells test runs apart.
    pub run: Run,
    pub attempt: Attempt,
    pub owner: Option<String>,
    /// The instance's state from now on: `Waiting` if it will be tried again.
    pub state: InstanceState,
}
