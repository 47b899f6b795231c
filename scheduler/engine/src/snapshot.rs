//! A copy of the leader's live state, as it stood after a commit.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Instant;

use landfall_model::time::Moment;
use landfall_project::Project;
use landfall_scheduler::dispatch::{Dispatcher, Waiting};
use landfall_scheduler::instance_graph::{ANY_QUEUE, InstanceGraph, QueueSlots};
use landfall_scheduler::plan::{InstanceId, Obstacle, RunId};
use landfall_store::{Origin, ReleaseKey, RunKey, Term};

use crate::{InstanceName, Why};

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
    /// The current release's project, with the last valid version of each invalid workflow.
    pub project: Arc<Project>,
    /// By [`RunId`]. `None` for a tick or an event that has not come, or a tick that is paused.
    pub runs: Arc<Vec<Option<RecordedRun>>>,
    /// The boosted instances, to pass to `Ranks::boosted`.
    pub boosted: Vec<InstanceId>,
    /// The slots of the workers that accept attempts.
    pub slots: QueueSlots,
    /// Instances that have a free slot but fit on no worker.
    pub unplaced: HashMap<InstanceId, Why>,
    /// For each truncated workflow, the first tick within the horizon that did not fit. The graph
    /// has later ticks only if another run needs them.
    pub stops_short: BTreeMap<String, Moment>,
    /// By workflow.
    pub pauses: BTreeMap<String, WorkflowPause>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct WorkflowPause {
    pub until: Option<Moment>,
    pub waives_slas: bool,
    /// The first tick that the pause holds back.
    pub first_tick: Option<Moment>,
    /// When the pause ends by itself, `catch_up` will skip the ticks up to this time.
    pub skips_through: Option<Moment>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RecordedRun {
    pub key: RunKey,
    /// Test runs use slots, but must be excluded from forecasts and alerts.
    pub origin: Origin,
}

impl Snapshot {
    pub fn key_of(&self, run: RunId) -> Option<RunKey> {
        self.runs[run.index()].map(|run| run.key)
    }

    /// The pause that holds a run back.
    pub fn pause_of(&self, run: RunId) -> Option<WorkflowPause> {
        let planned = Some(self.graph.run(run)).filter(|planned| planned.settings.paused)?;
        self.pauses.get(&planned.workflow.name).copied()
    }

    /// When a paused run will go on without anyone's help.
    pub fn resumption(&self, run: RunId) -> Option<Moment> {
        let (pause, tick) = (self.pause_of(run)?, self.graph.run(run).tick.at);
        let is_kept = self.key_of(run).is_some() || self.graph.run(run).settings.expected;
        pause.until.filter(|_| is_kept || Some(tick) > pause.skips_through)
    }

    /// For each instance, the same one in a later snapshot.
    pub fn counterparts_in(&self, later: &Self) -> Vec<Option<InstanceId>> {
        let (old, new) = (&self.graph, &later.graph);
        if Arc::ptr_eq(old, new) {
            return old.plan().instances().map(Some).collect();
        }
        let runs: HashMap<_, _> =
            new.plan().runs().map(|run| (new.run(run).identity(), run)).collect();
        let mut counterparts = vec![None; old.plan().instance_count()];
        for run in old.plan().runs() {
            let Some(&same) = runs.get(&old.run(run).identity()) else { continue };
            for (was, is) in old.plan().instances_of(run).zip(new.plan().instances_of(same)) {
                counterparts[was.index()] = (old.task(was).name == new.task(is).name).then_some(is);
            }
        }
        counterparts
    }

    pub fn run_with(&self, key: RunKey) -> Option<RunId> {
        self.graph.plan().runs().find(|&run| self.key_of(run) == Some(key))
    }
}

impl Snapshot {
    /// Returns why an instance is waiting, or `None` if it is running or has run.
    pub fn why(&self, instance: InstanceId) -> Option<Why> {
        let plan = self.graph.plan();
        let names = |all: Vec<InstanceId>| all.into_iter().map(|id| self.name_of(id)).collect();
        let pool_name = |pool| plan.pool(pool).name.clone();
        let queue_name = |queue| match plan.queue(queue).name.as_str() {
            ANY_QUEUE => self.graph.task(instance).queue.clone(),
            name => name.to_owned(),
        };
        Some(match self.dispatcher.waiting(instance)? {
            Waiting::RetryDelay { .. } | Waiting::Deferred { .. }
                if self.unplaced.contains_key(&instance) =>
            {
                self.unplaced[&instance].clone()
            }
            Waiting::Tick { at } => Why::Tick { at },
            Waiting::Upstream { unmet } => Why::Upstream { unmet: names(unmet) },
            Waiting::UpstreamFailed { failed } => Why::UpstreamFailed { failed: names(failed) },
            Waiting::Obstacle(Obstacle::MissingRun { workflow, task, ds }) => {
                Why::MissingRun { workflow, task, ds }
            }
            Waiting::Obstacle(Obstacle::Cycle) => Why::Cycle,
            Waiting::RetryDelay { until } => Why::RetryDelay { until },
            Waiting::Deferred { until } => Why::Deferred { until },
            Waiting::Paused => Why::Paused,
            Waiting::Observed => Why::Observed,
            Waiting::RunLimit { active } => Why::RunLimit {
                active: active.iter().filter_map(|&run| self.key_of(run)).collect(),
            },
            Waiting::SerialTask { current } => Why::SerialTask { current: self.name_of(current) },
            Waiting::ItemLimit { limit } => Why::ItemLimit { limit },
            Waiting::PoolTooSmall { pool } => Why::PoolTooSmall { pool: pool_name(pool) },
            Waiting::PoolFull { pool, ahead } => Why::PoolFull { pool: pool_name(pool), ahead },
            Waiting::SlotsReserved { pool, more_urgent } => {
                Why::Gathering { pool: pool_name(pool), more_urgent: self.name_of(more_urgent) }
            }
            Waiting::NoWorker { queue } => Why::NoWorker { queue: queue_name(queue) },
            Waiting::QueueFull { queue, ahead } => {
                Why::QueueFull { queue: queue_name(queue), ahead }
            }
            Waiting::HeldBack => Why::HeldBack,
            Waiting::Starting => Why::Starting,
        })
    }

    pub fn name_of(&self, instance: InstanceId) -> InstanceName {
        let run = self.graph.run_of(instance);
        InstanceName {
            workflow: run.workflow.name.clone(),
            task: self.graph.task(instance).name.clone(),
            run: self.key_of(self.graph.plan().run_of(instance)),
            scheduled_at: Some(run.tick.at),
            paused: run.settings.paused,
        }
    }
}

/// A standby's cached snapshot, and what it was computed from.
pub(crate) struct StandbyView {
    pub snapshot: Snapshot,
    pub revision: u64,
    pub workers: Vec<(String, bool)>,
    pub cached_until: Instant,
}
