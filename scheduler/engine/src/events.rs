//! Events that the leader broadcasts after each commit.

use std::sync::Arc;

use landfall_model::state::InstanceState;
use landfall_model::time::Moment;
use landfall_store::{Attempt, Release, Run};

/// Monotonic counters. Compare them with the last values seen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ChangeCounters {
    /// Incremented when the snapshot changes in anything but its time and ranks.
    pub changes: u64,
    /// Incremented when an attempt is unsuccessful or its volume unusual, or an instance is failed
    /// or cancelled.
    pub failures: u64,
}

/// A subscriber that falls behind loses events. The store has the same facts.
#[derive(Clone, Debug)]
pub enum EngineEvent {
    AttemptStarted(Arc<AttemptEvent>),
    AttemptEnded(Arc<AttemptEvent>),
    /// Another scheduler has skipped tasks of a run, as after a branch.
    Skipped(Arc<SkipEvent>),
    /// Sent again each time that a reopened run ends.
    RunEnded(Arc<Run>),
    Published(Arc<Release>),
    /// Live output of an attempt. Sent only in [`Mode::Foreground`](crate::Mode).
    Printed {
        task: String,
        text: String,
    },
}

#[derive(Clone, Debug)]
pub struct AttemptEvent {
    /// Test runs can be recognised by `origin`.
    pub run: Run,
    pub attempt: Attempt,
    pub owner: Option<String>,
    /// The instance's state from now on: `Waiting` if it will be tried again.
    pub state: InstanceState,
}

#[derive(Clone, Debug)]
pub struct SkipEvent {
    pub run: Run,
    /// Each task, and when it was skipped.
    pub tasks: Vec<(String, Moment)>,
}
