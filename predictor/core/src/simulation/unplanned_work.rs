//! The work of the ticks that a plan leaves out. Each job is a copy of a planned instance: it waits
//! for the same slots and holds them for a fixed time, but has no dependencies and no result.

use std::collections::HashMap;

use landfall_model::time::{Millis, Moment};
use landfall_scheduler::plan::InstanceId;

#[derive(Clone, Copy, Debug)]
pub struct UnplannedJob {
    pub ready: Moment,
    pub like: InstanceId,
    /// The time from the tick of `like` to this job's.
    pub later_by: Millis,
}

#[derive(Debug, Default)]
pub struct UnplannedWork {
    /// In the order in which they become ready.
    pub jobs: Vec<UnplannedJob>,
    /// By the instance that they copy.
    pub lengths: HashMap<InstanceId, Millis>,
}
