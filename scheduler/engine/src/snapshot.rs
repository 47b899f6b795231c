//! A copy of the leader's live state, as it stood after a commit.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use landfall_model::time::Moment;
use landfall_project::Project;
use landfall_scheduler::dispatch::Dispatcher;
use landfall_scheduler::instance_graph::{InstanceGraph, QueueSlots};
use landfall_scheduler::plan::{InstanceId, RunId};
use landfall_store::{Origin, ReleaseKey, RunKey, Term};

use crate::Why;

/// The live state: open runs, ticks within the horizon, the runs they wait for, and failed runs
/// with a deadline still ahead.
#[derive(Clone, Debug)]
pub struct Snapshot {
    pub at: Moment,
    /// Fences writes based on this snapshot. [`Term::NONE`] on a node that does not lead.
    pub term: Term,
    /// The same `Arc` until the plan is rebuilt.
    pub graph: Arc<InstanceGraph>,
    /// Has made every due decision. Its ranks are the effective ones, including boosts.
    pub dispatcher: Dispatcher,
    pub release: ReleaseKey,
    /// Of the current release, with the last good version of each invalid workflow.
    pub project: Arc<Project>,
    /// By [`RunId`]. `None` for a tick that has not come, or is held back by a pause.
    pub runs: Arc<Vec<Option<RecordedRun>>>,
    /// What to give `Ranks::boosted`, to put the boosts on top of other ranks.
    pub boosted: Vec<InstanceId>,
    /// The slots of the workers that accept attempts.
    pub slots: QueueSlots,
    /// The instances that have slots by count, and for which no worker has room.
    pub unplaced: HashMap<InstanceId, Why>,
    /// For each workflow with more ticks within the horizon than fit, the first that does not.
    /// From then on, the graph has only those of its ticks that something waits for.
    pub stops_short: BTreeMap<String, Moment>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RecordedRun {
    pub key: RunKey,
    /// A test run takes a slot, but is to be left out of forecasts and alerts.
    pub origin: Origin,
}

impl Snapshot {
    pub fn key_of(&self, run: RunId) -> Option<RunKey> {
        self.runs[run.index()].map(|run| run.key)
    }

    pub fn run_with(&self, key: RunKey) -> Option<RunId> {
        self.graph.plan().runs().find(|&run| self.key_of(run) == Some(key))
    }
}
