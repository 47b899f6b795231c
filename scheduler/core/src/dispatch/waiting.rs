//! Why an instance has not started. Computed on demand, so it does not slow dispatching.

use landfall_model::state::InstanceState;
use landfall_model::time::Moment;

use super::state::{Phase, State};
use crate::plan::{InstanceId, Lane, Obstacle, Plan, PoolId, QueueId, RunId};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Waiting {
    Tick {
        at: Moment,
    },
    Upstream {
        unmet: Vec<InstanceId>,
    },
    /// Blocked until these upstream instances are cleared or marked.
    UpstreamFailed {
        failed: Vec<InstanceId>,
    },
    Obstacle(Obstacle),
    RetryDelay {
        until: Moment,
    },
    Deferred {
        until: Moment,
    },
    Paused,
    /// An external scheduler runs the instance.
    Observed,
    /// The workflow is at its limit of active runs.
    RunLimit {
        active: Vec<RunId>,
    },
    /// The task runs one instance at a time, and `current` goes first.
    SerialTask {
        current: InstanceId,
    },
    /// As many items of its list are running as may at once.
    ItemLimit {
        limit: u32,
    },
    /// The instance needs more slots than the pool's capacity.
    PoolTooSmall {
        pool: PoolId,
    },
    PoolFull {
        pool: PoolId,
        ahead: usize,
    },
    /// The pool's free slots are reserved for a more urgent instance.
    SlotsReserved {
        pool: PoolId,
        more_urgent: InstanceId,
    },
    NoWorker {
        queue: QueueId,
    },
    QueueFull {
        queue: QueueId,
        ahead: usize,
    },
    /// Starting the instance would slow down more urgent ones.
    HeldBack,
    /// The instance will start at the dispatcher's next decision.
    Starting,
}

impl State {
    pub fn waiting(&self, plan: &Plan, instance: InstanceId) -> Option<Waiting> {
        let (cell, run) = (&self.cells[instance.index()], plan.run_of(instance));
        let record = &plan.runs[run.index()];
        let upstream_where = |wanted: fn(Phase) -> bool| -> Vec<InstanceId> {
            let all = plan.upstream(instance).iter().copied();
            all.filter(|upstream| wanted(self.cells[upstream.index()].phase)).collect()
        };
        Some(match cell.phase {
            Phase::Ended(InstanceState::Blocked) => Waiting::UpstreamFailed {
                failed: upstream_where(|phase| matches!(phase, Phase::Ended(e) if e.is_failure())),
            },
            Phase::Running | Phase::Ended(_) => return None,
            Phase::Pending if !self.runs[run.index()].ticked => Waiting::Tick { at: record.tick },
            Phase::Pending => match plan.obstacles(instance).first() {
                Some(obstacle) => Waiting::Obstacle(obstacle.clone()),
                None if cell.unmet == 0 && record.settings.observed => Waiting::Observed,
                None => Waiting::Upstream {
                    unmet: upstream_where(|phase| !matches!(phase, Phase::Ended(_))),
                },
            },
            Phase::Delayed if cell.failures > 0 => Waiting::RetryDelay { until: cell.since },
            Phase::Delayed => Waiting::Deferred { until: cell.since },
            Phase::Parked if record.settings.paused => Waiting::Paused,
            Phase::Parked if record.settings.observed && !self.drives_observed => Waiting::Observed,
            Phase::Parked if record.settings.expected => Waiting::Tick { at: record.tick },
            Phase::Parked => {
                Waiting::RunLimit { active: self.admission.admitted(record.workflow).to_vec() }
            }
            Phase::Queued => match self.serial.current(plan, instance) {
                Some(current) if current != instance => Waiting::SerialTask { current },
                _ => Waiting::Starting,
            },
            Phase::Ready => self.waiting_for_slots(plan, instance),
        })
    }

    fn waiting_for_slots(&self, plan: &Plan, instance: InstanceId) -> Waiting {
        let (lane, urgency) = (plan.lane_of(instance), self.urgency(plan, instance));
        let uses = |other: &Lane, pool| other.pools.iter().any(|&(used, _)| used == pool);
        let ahead = |competes: &dyn Fn(&Lane) -> bool| {
            let heaps = plan.lanes.iter().zip(&self.slots.ready).filter(|(lane, _)| competes(lane));
            heaps.flat_map(|(_, heap)| heap.iter()).filter(|&other| other < urgency).count()
        };
        let first_pool = |short: &dyn Fn(PoolId, u32) -> bool| {
            let mut pools = lane.declared_pools().iter();
            pools.find(|&&(pool, slots)| short(pool, slots)).map(|&(pool, _)| pool)
        };
        if let Some(pool) = first_pool(&|pool, slots| plan.pool(pool).slots < slots) {
            return Waiting::PoolTooSmall { pool };
        }
        if let Some(queue) = lane.queue.filter(|&queue| plan.queue(queue).slots == 0) {
            return Waiting::NoWorker { queue };
        }
        if let Some(limit) = lane.item_limit().filter(|_| self.slots.is_at_item_limit(lane)) {
            return Waiting::ItemLimit { limit: plan.pool(limit).slots };
        }
        let free = |pool: PoolId| self.slots.pools[pool.index()].free;
        if let Some(pool) = first_pool(&|pool, slots| free(pool) < i64::from(slots)) {
            return Waiting::PoolFull { pool, ahead: ahead(&|other| uses(other, pool)) };
        }
        if let Some(queue) = lane.queue.filter(|queue| self.slots.queues[queue.index()].free <= 0) {
            return Waiting::QueueFull { queue, ahead: ahead(&|other| other.queue == Some(queue)) };
        }
        if self.slots.is_held_back(lane, urgency) {
            return Waiting::HeldBack;
        }
        let own_number = plan.nodes[instance.index()].lane;
        let competitors = plan.groups[lane.group as usize].iter().filter_map(|&number| {
            let other = &plan.lanes[number as usize];
            let head = self.slots.head(plan, number).filter(|&head| head < urgency)?;
            let pool = first_pool(&|pool, _| uses(other, pool))?;
            let reserves = plan.could_ever_fit(other) && !self.slots.is_at_item_limit(other);
            (number != own_number && reserves).then_some((head, pool))
        });
        match competitors.min() {
            Some((head, pool)) => Waiting::SlotsReserved { pool, more_urgent: head.instance() },
            None => Waiting::Starting,
        }
    }
}
