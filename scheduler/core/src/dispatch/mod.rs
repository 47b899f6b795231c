//! The dispatcher: events and the time go in, decisions come out.
//!
//! The live scheduler drives it with the wall clock and real processes, and the predictor drives
//! copies of it with a virtual clock. A driver reports all that has happened up to an instant, then
//! calls [`Dispatcher::decide`], so that a freed slot can go to the successor of what freed it.

mod admission;
mod clearing;
mod events;
mod instances;
mod ready_queue;
mod restore;
mod serial;
mod slots;
mod state;
mod urgency;
mod waiting;

use std::sync::Arc;

use landfall_model::time::Moment;

use self::ready_queue::ReadyQueue;
use self::state::{ConditionStatus, Phase, State};
use self::urgency::Urgency;
use crate::plan::{InstanceId, Plan, PoolId, QueueId};
use crate::prefetch::prefetch;
use crate::priority::Ranks;
pub use events::{Decision, NextStep, Progress};
pub use waiting::Waiting;

#[derive(Clone, Debug)]
pub struct Dispatcher {
    plan: Arc<Plan>,
    state: State,
}

impl Dispatcher {
    /// Restores a dispatcher from each instance's progress.
    ///
    /// The first [`decide`](Self::decide) re-emits past ticks, ended runs, expired timeouts, and
    /// skipped or blocked instances that were restored as waiting. So a blocked instance restored
    /// as waiting resumes once its upstream is fixed.
    pub fn restore(
        plan: Arc<Plan>,
        ranks: Ranks,
        progress: impl FnMut(InstanceId) -> Progress,
    ) -> Self {
        let state = State::restore(&plan, ranks, progress);
        Self { plan, state }
    }

    /// Replaces `decisions` with all that is due by `now`.
    #[inline]
    pub fn decide(&mut self, now: Moment, decisions: &mut Vec<Decision>) {
        self.state.decide(&self.plan, now);
        decisions.clear();
        std::mem::swap(decisions, &mut self.state.decisions);
    }

    /// When [`decide`](Self::decide) must next be called, if no attempt ends before then.
    #[inline]
    pub fn next_wake(&self) -> Option<Moment> {
        self.state.next_wake(&self.plan)
    }

    /// Moves the start of an attempt from when it was decided to when it really began, and
    /// returns when it will time out.
    #[inline]
    pub fn began(&mut self, instance: InstanceId, at: Moment) -> Option<Moment> {
        self.state.began(&self.plan, instance, at)
    }

    /// Reports the end of a running attempt, and returns the instance's new progress.
    /// A report for an instance that is not running changes nothing.
    #[inline]
    pub fn ended(&mut self, instance: InstanceId, next_step: NextStep, now: Moment) -> Progress {
        self.state.ended(&self.plan, instance, next_step, now);
        self.progress(instance)
    }

    /// Makes a failed or cancelled instance ready again, and unblocks its downstream. It keeps its
    /// count of failures.
    pub fn clear(&mut self, instance: InstanceId, now: Moment) {
        self.state.clear(&self.plan, instance, now);
    }

    /// From now on, has the driver evaluate each condition: see [`Decision::Evaluate`]. A simulation
    /// has no outputs to evaluate them with, and uses [`bypass`](Self::bypass).
    pub fn evaluate_conditions(&mut self) {
        self.state.evaluates_conditions = true;
    }

    /// Reports whether an instance's condition is met. If not, the instance is skipped.
    pub fn answer(&mut self, instance: InstanceId, is_met: bool, now: Moment) {
        self.state.answer(&self.plan, instance, is_met, now);
    }

    /// Answers for a task with a run-time list by starting an attempt, which waits for no slot. The
    /// driver then ends it at once, with the outcome of the whole list.
    pub fn answer_by_starting(&mut self, instance: InstanceId, now: Moment) {
        self.state.answer_by_starting(&self.plan, instance, now);
    }

    /// Has a simulation start an instance once for each item of a list that is not known yet. Only
    /// the last end that is reported ends the instance. Returns false, and changes nothing, if the
    /// instance is already in line for a slot. The ranks must not change afterwards.
    pub fn set_item_count(&mut self, instance: InstanceId, items: u16) -> bool {
        self.state.set_item_count(instance, items)
    }

    pub fn is_condition_met(&self, instance: InstanceId) -> bool {
        self.state.cells[instance.index()].condition == ConditionStatus::Met
    }

    /// Marks an instance as on a branch that is not taken. Once its dependencies are met, it
    /// settles as a success without taking a slot.
    #[inline]
    pub fn bypass(&mut self, instance: InstanceId) {
        self.state.cells[instance.index()].is_bypassed = true;
    }

    /// Reports that another scheduler has started an attempt of an observed run.
    pub fn observed_start(&mut self, instance: InstanceId, at: Moment) {
        self.state.observed_start(&self.plan, instance, at);
    }

    /// From now on, starts the instances of observed and expected runs too and evaluates no
    /// condition, as a simulation must.
    pub fn drive_observed_runs(&mut self) {
        self.state.drive_observed_runs(&self.plan);
    }

    /// Has a simulation put work that is not in the plan in line for the same slots as `like`: see
    /// [`Decision::StartUnplanned`]. The ranks must not change afterwards.
    pub fn enqueue_unplanned(&mut self, like: InstanceId, rank: u32, now: Moment) {
        self.state.slots.enqueue(&self.plan, like, Urgency::unplanned(rank, now, like));
    }

    pub fn unplanned_ended(&mut self, like: InstanceId) {
        self.state.slots.release(&self.plan, like);
    }

    /// Counts all that is in line for slots, whether it is in the plan or not.
    pub fn ready_count(&self) -> usize {
        self.state.slots.ready.iter().map(ReadyQueue::len).sum()
    }

    /// The most urgent instance that waits for the same slots as this one.
    #[inline]
    pub fn next_in_line(&self, instance: InstanceId) -> Option<InstanceId> {
        let lane = self.plan.nodes[instance.index()].lane;
        self.state.slots.ready[lane as usize].peek().map(Urgency::instance)
    }

    /// Tells the processor's cache that this instance soon becomes ready or starts.
    #[inline]
    pub fn prefetch_start(&self, instance: InstanceId) {
        prefetch(&self.state.cells, instance.index());
        prefetch(&self.plan.nodes, instance.index());
        self.state.ranks.prefetch(instance);
    }

    /// Tells the processor's cache that this instance ends soon.
    #[inline]
    pub fn prefetch_end(&self, instance: InstanceId) {
        prefetch(&self.state.cells, instance.index());
        prefetch(&self.plan.nodes, instance.index());
        self.plan.downstream.prefetch(instance);
    }

    pub fn reprioritize(&mut self, ranks: Ranks) {
        self.state.reprioritize(&self.plan, ranks);
    }

    /// Copies the backfill fair-share counters from the dispatcher that this one replaces.
    pub fn carry_over_backfill_usage(&mut self, earlier: &Self) {
        self.state.slots.carry_over_backfill_usage(&self.plan, &earlier.state.slots, &earlier.plan);
    }

    /// Copies the state of a dispatcher with the same plan, reusing allocations.
    pub fn reset_to(&mut self, original: &Self) {
        assert!(Arc::ptr_eq(&self.plan, &original.plan), "the dispatchers have different plans");
        self.state.reset_to(&original.state);
    }

    /// Why an instance has not started, or `None` if it is running or has run.
    pub fn waiting(&self, instance: InstanceId) -> Option<Waiting> {
        self.state.waiting(&self.plan, instance)
    }

    #[inline]
    pub fn progress(&self, instance: InstanceId) -> Progress {
        let cell = &self.state.cells[instance.index()];
        let failures = cell.failures;
        match cell.phase {
            Phase::Running => Progress::Running { failures, since: cell.since },
            Phase::Ended(ending) => Progress::Ended { ending, at: cell.since },
            _ => Progress::Waiting {
                failures,
                not_before: cell.is_rescheduled.then_some(cell.since),
            },
        }
    }

    /// Returns the number of failed attempts that count against the retry limit.
    #[inline]
    pub fn failures(&self, instance: InstanceId) -> u16 {
        self.state.cells[instance.index()].failures
    }

    pub fn pool_in_use(&self, pool: PoolId) -> u32 {
        (i64::from(self.plan.pool(pool).slots) - self.state.slots.pools[pool.index()].free) as u32
    }

    pub fn queue_in_use(&self, queue: QueueId) -> u32 {
        let free = self.state.slots.queues[queue.index()].free;
        (i64::from(self.plan.queue(queue).slots) - free) as u32
    }

    pub fn plan(&self) -> &Arc<Plan> {
        &self.plan
    }

    pub fn ranks(&self) -> &Ranks {
        &self.state.ranks
    }
}
