//! The dispatcher's mutable state: flat arrays, which a simulation resets by copying.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

use landfall_model::state::InstanceState;
use landfall_model::time::Moment;

use super::Decision;
use super::serial::SerialTasks;
use super::slots::Slots;
use crate::plan::{InstanceId, Plan, RunId};
use crate::priority::Ranks;

#[derive(Clone, Debug)]
pub(super) struct State {
    pub cells: Vec<InstanceCell>,
    pub runs: Vec<RunCounters>,
    /// How many of the plan's runs, in order of their ticks, have ticked.
    pub ticked: usize,
    /// Delay ends and timeouts. A stale timer is ignored when it fires.
    pub timers: BinaryHeap<Reverse<(Moment, InstanceId)>>,
    pub slots: Slots,
    pub admission: Admission,
    pub serial: SerialTasks,
    pub ranks: Ranks,
    pub drives_observed: bool,
    /// Whether conditions are evaluated. If not, each is met unless the instance is bypassed.
    pub evaluates_conditions: bool,
    /// How many conditions await their answer.
    pub unanswered: u32,
    pub decisions: Vec<Decision>,
    /// Skipped and blocked instances whose ending has not been propagated downstream.
    pub unpropagated: Vec<InstanceId>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct InstanceCell {
    /// Start of the phase. If delayed, the end of the delay. If pending, the latest upstream end.
    pub since: Moment,
    /// Upstream instances that have not ended, and obstacles.
    pub unmet: u32,
    pub failures: u16,
    /// For a simulated fan-out: how many more ends it awaits than one.
    pub extra_items: u16,
    pub phase: Phase,
    /// The worst ending among upstream instances.
    pub worst_upstream: InstanceState,
    /// Whether a retry or deferral set the time of the next attempt.
    pub is_rescheduled: bool,
    /// Whether it is on a branch that is not taken.
    pub is_bypassed: bool,
    pub condition: ConditionStatus,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ConditionStatus {
    Unknown,
    Asked,
    Met,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    /// Before its tick, or waiting for upstream.
    Pending,
    /// Runnable, but its run is paused, observed, or not admitted.
    Parked,
    /// Runnable, but its task is serial and another instance goes first.
    Queued,
    Ready,
    Running,
    Delayed,
    Ended(InstanceState),
}

impl InstanceCell {
    #[inline]
    pub fn on_upstream_ended(&mut self, ending: InstanceState, at: Moment) {
        self.unmet -= 1;
        self.worst_upstream = self.worst_upstream.max(ending);
        if self.phase == Phase::Pending {
            self.since = self.since.max(at);
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct RunCounters {
    pub unfinished: u32,
    /// Instances that are queued, ready, running or delayed.
    pub busy: u32,
    pub worst: InstanceState,
    pub ticked: bool,
    pub admission: AdmissionStatus,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum AdmissionStatus {
    None,
    Requested,
    Admitted,
}

#[derive(Clone, Debug)]
pub(super) struct Admission {
    /// By workflow; empty if none has a limit.
    pub admitted: Vec<Vec<RunId>>,
    /// Ordered, because a workflow that has fallen behind has thousands.
    pub requested: Vec<BTreeSet<AdmissionRequest>>,
    /// One run of each workflow whose admission must be re-evaluated.
    pub dirty: Vec<RunId>,
}

/// A run's position among backfill runs, its tick and its id: the order of admission.
pub(super) type AdmissionRequest = (Option<u32>, Moment, RunId);

impl RunCounters {
    pub fn new(instances: usize) -> Self {
        let unfinished = instances as u32;
        Self {
            unfinished,
            busy: 0,
            worst: InstanceState::Success,
            ticked: false,
            admission: AdmissionStatus::None,
        }
    }
}

impl Admission {
    pub fn new(plan: &Plan) -> Self {
        let count = plan.run_limits.iter().rposition(Option::is_some).map_or(0, |last| last + 1);
        let (admitted, requested) = (vec![Vec::new(); count], vec![BTreeSet::new(); count]);
        Self { admitted, requested, dirty: Vec::new() }
    }

    #[inline]
    pub fn has_work(&self) -> bool {
        !self.dirty.is_empty()
    }

    pub fn admitted(&self, workflow: u32) -> &[RunId] {
        &self.admitted[workflow as usize]
    }

    pub fn reset_to(&mut self, original: &Self) {
        self.admitted.clone_from(&original.admitted);
        self.requested.clone_from(&original.requested);
        self.dirty.clone_from(&original.dirty);
    }
}
