//! The plan: every instance, edge and limit as flat arrays, shared by all dispatchers.
//!
//! A plan is immutable. When runs, definitions or workers change, a new plan is built and a
//! dispatcher is restored over it, as after a restart.

mod adjacency;
mod builder;
mod expected;
mod ids;

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use jiff::civil::Date;

use crate::workflow::{FanOutRole, Retry, When};
use adjacency::Adjacency;
pub use builder::{InstanceSpec, MAX_INSTANCES, PlanBuilder, TooManyInstances};
pub use ids::{InstanceId, PoolId, QueueId, RunId, SerialTaskId};
use landfall_model::time::{Millis, Moment};

#[derive(Clone, Debug)]
pub struct Plan {
    pub(crate) nodes: Vec<Node>,
    pub(crate) details: Vec<InstanceDetails>,
    pub(crate) upstream: Adjacency,
    pub(crate) downstream: Adjacency,
    pub(crate) upstream_first: Vec<InstanceId>,
    pub(crate) tolerances: HashMap<(InstanceId, InstanceId), Tolerance>,
    pub(crate) obstacles: BTreeMap<InstanceId, Vec<Obstacle>>,
    pub(crate) expected_starts: BTreeMap<RunId, ExpectedStart>,
    pub(crate) runs: Vec<Run>,
    pub(crate) runs_by_tick: Vec<RunId>,
    /// The limit on active runs, by workflow.
    pub(crate) run_limits: Vec<Option<u32>>,
    pub(crate) serial_task_count: usize,
    pub(crate) pools: Vec<Resource>,
    pub(crate) queues: Vec<Resource>,
    pub(crate) lanes: Vec<Lane>,
    /// Lanes that share pools, directly or through others, and so must be dispatched together.
    pub(crate) groups: Vec<Vec<u32>>,
    pub(crate) backfill_groups: Vec<u32>,
}

/// The instance fields that the dispatcher reads on every event.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Node {
    pub run: RunId,
    pub lane: u32,
    /// Tie-breaker: the position by workflow name, then tick, then file order.
    pub seniority: u32,
    pub when: When,
    pub branch: BranchRole,
    pub fan_out: Option<FanOutRole>,
    pub has_timeout: bool,
    /// Whether its [`InstanceDetails`] name a serial task.
    pub is_serial: bool,
}

/// What may skip an instance, besides its `when`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BranchRole {
    /// The driver is asked before it starts: it has an `if`, or it depends on a run-time list.
    pub has_condition: bool,
    /// It is skipped if it has [`Tolerance::Branch`] edges, and all of them come from skips.
    pub follows_branch: bool,
}

/// The instance fields that are rarely read.
#[derive(Clone, Copy, Debug)]
pub(crate) struct InstanceDetails {
    pub retry: Retry,
    pub timeout: Option<Millis>,
    pub priority: i32,
    pub sla_deadline: Option<SlaDeadline>,
    pub serial_task: Option<SerialTaskId>,
}

/// An SLA as it applies to one instance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SlaDeadline {
    pub deadline: Moment,
    pub importance: u8,
}

/// The upstream states that an edge accepts as success.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tolerance {
    Skip,
    /// A skip too, because the upstream is on a branch.
    Branch,
    /// The edge only enforces ordering.
    AnyEnding,
}

/// A dependency that nothing in the plan can meet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// The upstream run does not exist and is not going to tick.
    MissingRun { workflow: String, task: String, ds: Date },
    /// The instance depends on itself, which can happen with runs of different releases.
    Cycle,
}

#[derive(Clone, Debug)]
pub(crate) struct Run {
    pub workflow: u32,
    pub tick: Moment,
    pub instances: Range<u32>,
    pub settings: RunSettings,
}

/// A pool or a queue.
#[derive(Clone, Debug)]
pub struct Resource {
    pub name: String,
    pub slots: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum LimitId {
    Pool(PoolId),
    Queue(QueueId),
}

/// Instances that need the same slots, so that only the most urgent has to be checked.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Lane {
    pub pools: Vec<(PoolId, u32)>,
    /// Whether the last of `pools` stands for a `max_active_items`.
    pub has_item_limit: bool,
    /// `None` if worker slots are unlimited.
    pub queue: Option<QueueId>,
    pub backfill: bool,
    pub group: u32,
}

impl Lane {
    /// The pools that users declared.
    #[inline]
    pub fn declared_pools(&self) -> &[(PoolId, u32)] {
        &self.pools[..self.pools.len() - usize::from(self.has_item_limit)]
    }

    #[inline]
    pub fn item_limit(&self) -> Option<PoolId> {
        self.pools.last().filter(|_| self.has_item_limit).map(|&(pool, _)| pool)
    }
}

impl Plan {
    pub fn instance_count(&self) -> usize {
        self.nodes.len()
    }

    pub fn instances(&self) -> impl ExactSizeIterator<Item = InstanceId> + use<> {
        (0..self.nodes.len() as u32).map(InstanceId)
    }

    pub fn runs(&self) -> impl ExactSizeIterator<Item = RunId> + use<> {
        (0..self.runs.len() as u32).map(RunId)
    }

    /// Returns all instances in topological order.
    pub fn upstream_first(&self) -> &[InstanceId] {
        &self.upstream_first
    }

    #[inline]
    pub fn upstream(&self, instance: InstanceId) -> &[InstanceId] {
        self.upstream.of(instance)
    }

    #[inline]
    pub fn downstream(&self, instance: InstanceId) -> &[InstanceId] {
        self.downstream.of(instance)
    }

    /// For a prefetch: an instance's first two downstream instances, or others if it has fewer.
    #[inline]
    pub fn likely_downstream(&self, instance: InstanceId) -> Option<&[InstanceId; 2]> {
        self.downstream.first_two(instance)
    }

    pub fn obstacles(&self, instance: InstanceId) -> &[Obstacle] {
        self.obstacles.get(&instance).map_or(&[], Vec::as_slice)
    }

    #[inline]
    pub fn run_of(&self, instance: InstanceId) -> RunId {
        self.nodes[instance.index()].run
    }

    /// A run's instances, in the order in which they were added.
    #[inline]
    pub fn instances_of(&self, run: RunId) -> impl ExactSizeIterator<Item = InstanceId> + use<> {
        self.runs[run.index()].instances.clone().map(InstanceId)
    }

    /// An instance's position in its run.
    pub fn position(&self, instance: InstanceId) -> usize {
        (instance.0 - self.runs[self.run_of(instance).index()].instances.start) as usize
    }

    pub fn instance_at(&self, run: RunId, position: usize) -> InstanceId {
        InstanceId(self.runs[run.index()].instances.start + position as u32)
    }

    pub fn tick(&self, run: RunId) -> Moment {
        self.runs[run.index()].tick
    }

    pub fn settings(&self, run: RunId) -> RunSettings {
        self.runs[run.index()].settings
    }

    pub fn max_active_runs(&self, run: RunId) -> Option<u32> {
        self.run_limit(&self.runs[run.index()])
    }

    pub fn sla_deadline(&self, instance: InstanceId) -> Option<SlaDeadline> {
        self.details[instance.index()].sla_deadline
    }

    pub fn timeout(&self, instance: InstanceId) -> Option<Millis> {
        self.details[instance.index()].timeout
    }

    pub fn retry(&self, instance: InstanceId) -> Retry {
        self.details[instance.index()].retry
    }

    pub fn when(&self, instance: InstanceId) -> When {
        self.nodes[instance.index()].when
    }

    pub fn branch_role(&self, instance: InstanceId) -> BranchRole {
        self.nodes[instance.index()].branch
    }

    pub fn fan_out_role(&self, instance: InstanceId) -> Option<FanOutRole> {
        self.nodes[instance.index()].fan_out
    }

    /// The upstream instances that are on a branch.
    pub fn branches_before(
        &self,
        instance: InstanceId,
    ) -> impl Iterator<Item = InstanceId> + Clone {
        let is_branch = move |parent: &InstanceId| {
            self.tolerances.get(&(*parent, instance)) == Some(&Tolerance::Branch)
        };
        self.upstream(instance).iter().copied().filter(is_branch)
    }

    /// Instances with the same serial task never run concurrently.
    #[inline]
    pub fn serial_task(&self, instance: InstanceId) -> Option<SerialTaskId> {
        match self.nodes[instance.index()].is_serial {
            true => self.details[instance.index()].serial_task,
            false => None,
        }
    }

    /// The pools that an instance uses, with the slots that it takes in each.
    pub fn pools_of(&self, instance: InstanceId) -> &[(PoolId, u32)] {
        self.lane_of(instance).declared_pools()
    }

    pub fn queue_of(&self, instance: InstanceId) -> Option<QueueId> {
        self.lane_of(instance).queue
    }

    /// An instance's pools and queue, with the slots that it takes in each.
    pub fn limits_of(&self, instance: InstanceId) -> impl Iterator<Item = (LimitId, u32)> {
        let pools =
            self.pools_of(instance).iter().map(|&(pool, slots)| (LimitId::Pool(pool), slots));
        pools.chain(self.queue_of(instance).map(|queue| (LimitId::Queue(queue), 1)))
    }

    pub fn limit(&self, limit: LimitId) -> &Resource {
        match limit {
            LimitId::Pool(pool) => self.pool(pool),
            LimitId::Queue(queue) => self.queue(queue),
        }
    }

    pub fn pool(&self, pool: PoolId) -> &Resource {
        &self.pools[pool.index()]
    }

    pub fn queue(&self, queue: QueueId) -> &Resource {
        &self.queues[queue.index()]
    }

    /// Returns a pool's size, for editing a copy of the plan that no dispatcher uses yet. A per-run
    /// pool is yielded once for each run.
    pub fn pool_slots_mut(&mut self, name: &str) -> impl Iterator<Item = &mut u32> {
        self.pools.iter_mut().filter(move |pool| pool.name == name).map(|pool| &mut pool.slots)
    }

    /// Ends a run's pause, in a copy of the plan that no dispatcher uses yet.
    pub fn resume(&mut self, run: RunId) {
        self.runs[run.index()].settings.paused = false;
    }

    /// Like [`Self::pool_slots_mut`], for a queue.
    pub fn queue_slots_mut(&mut self, name: &str) -> Option<&mut u32> {
        self.queues.iter_mut().find(|queue| queue.name == name).map(|queue| &mut queue.slots)
    }

    #[inline]
    pub(crate) fn lane_of(&self, instance: InstanceId) -> &Lane {
        &self.lanes[self.nodes[instance.index()].lane as usize]
    }

    #[inline]
    pub(crate) fn run_limit(&self, run: &Run) -> Option<u32> {
        self.run_limits[run.workflow as usize]
    }

    /// Whether a lane's instances would fit if nothing else were running.
    pub(crate) fn could_ever_fit(&self, lane: &Lane) -> bool {
        lane.queue.is_none_or(|queue| self.queue(queue).slots > 0)
            && lane.pools.iter().all(|&(pool, slots)| slots <= self.pool(pool).slots)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RunSettings {
    /// No new attempt of the run starts.
    pub paused: bool,
    /// An external scheduler starts and reports the run's attempts.
    pub observed: bool,
    /// The external scheduler uses Landfall's priorities.
    pub steered: bool,
    /// An event has yet to create the run, so only a simulation starts it.
    pub expected: bool,
    /// For a backfill run, its position among backfill runs, lowest first.
    pub backfill: Option<u32>,
}

/// An expected run ticks when its causes have ended and the quiet period has passed.
#[derive(Clone, Debug, Default)]
pub struct ExpectedStart {
    pub causes: Vec<InstanceId>,
    /// Whether a cause must write a table. The end of a run counts even if its tasks are skipped.
    pub needs_write: bool,
    pub quiet: Millis,
    /// These have no deadline in the plan until [`Plan::assume_tick`] gives them one.
    pub relative_slas: Vec<RelativeSla>,
}

/// An SLA that counts from a tick which is not yet known.
#[derive(Clone, Copy, Debug)]
pub struct RelativeSla {
    pub instance: InstanceId,
    pub within: Millis,
    pub importance: u8,
}

/// The [`RunSettings::backfill`] of a run that an event of a backfill starts.
pub const AFTER_ALL_BACKFILLS: u32 = u32::MAX;

impl RunSettings {
    /// Whether the dispatcher starts and settles the run's instances only in a simulation.
    #[inline]
    pub(crate) fn is_only_simulated(self) -> bool {
        self.observed || self.expected
    }
}
