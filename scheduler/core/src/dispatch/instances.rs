//! The instance state machine: waiting for upstream, running attempts, and ending.

use std::cmp::Reverse;

use landfall_model::state::{InstanceState, RunState};
use landfall_model::time::Moment;

use super::state::{ConditionStatus, Phase, State};
use super::urgency::Urgency;
use super::{Decision, NextStep};
use crate::plan::{BranchRole, InstanceId, Plan, RunId, Tolerance};
use crate::priority::Ranks;
use crate::workflow::{FanOutRole, When};

impl State {
    #[inline]
    pub fn decide(&mut self, plan: &Plan, now: Moment) {
        while let Some(&run) = plan.runs_by_tick.get(self.ticked)
            && plan.tick(run) <= now
        {
            self.ticked += 1;
            self.tick(plan, run, now);
        }
        while let Some(&Reverse((at, instance))) = self.timers.peek()
            && at <= now
        {
            self.timers.pop();
            self.fire_timer(plan, instance, at);
        }
        if self.unanswered > 0 {
            return;
        }
        if self.admission.has_work() {
            self.admit_runs(plan);
        }
        if self.serial.has_work() {
            self.promote_oldest(plan);
        }
        let first_start = self.decisions.len();
        self.slots.fill(plan, &mut self.decisions);
        for index in first_start..self.decisions.len() {
            if let Decision::Start(instance) = self.decisions[index] {
                self.cells[instance.index()].phase = Phase::Running;
                self.began(plan, instance, now);
            }
        }
    }

    #[inline]
    pub fn next_wake(&self, plan: &Plan) -> Option<Moment> {
        let tick = plan.runs_by_tick.get(self.ticked).map(|&run| plan.tick(run));
        match (tick, self.timers.peek()) {
            (Some(tick), Some(&Reverse((timer, _)))) => Some(tick.min(timer)),
            (None, Some(&Reverse((timer, _)))) => Some(timer),
            (tick, None) => tick,
        }
    }

    #[inline]
    pub fn began(&mut self, plan: &Plan, instance: InstanceId, at: Moment) -> Option<Moment> {
        let cell = &mut self.cells[instance.index()];
        if cell.phase != Phase::Running {
            return None;
        }
        cell.since = at;
        if !plan.nodes[instance.index()].has_timeout {
            return None;
        }
        let limit = at + plan.timeout(instance)?;
        self.timers.push(Reverse((limit, instance)));
        Some(limit)
    }

    #[inline]
    pub fn ended(&mut self, plan: &Plan, instance: InstanceId, next_step: NextStep, now: Moment) {
        let cell = &mut self.cells[instance.index()];
        if cell.phase != Phase::Running {
            return;
        }
        self.slots.release(plan, instance);
        if cell.extra_items > 0 {
            cell.extra_items -= 1;
            return;
        }
        self.serial.end_attempt(plan, instance);
        let ending = match next_step {
            NextStep::End(state) => state,
            NextStep::Defer { until } => return self.delay(instance, until),
            NextStep::Retry => {
                let retry = plan.retry(instance);
                match cell.failures.checked_add(1).and_then(|count| retry.delay_after(count)) {
                    Some(delay) => {
                        cell.failures += 1;
                        return self.delay(instance, now + delay);
                    }
                    None => InstanceState::Failed,
                }
            }
        };
        self.serial.leave(plan, instance);
        self.count_idle(plan.run_of(instance));
        self.end(plan, instance, ending, now);
        self.propagate(plan, instance, now);
        self.propagate_settled(plan, now);
    }

    pub fn observed_start(&mut self, plan: &Plan, instance: InstanceId, at: Moment) {
        let cell = &mut self.cells[instance.index()];
        match cell.phase {
            Phase::Pending | Phase::Parked => self.runs[plan.run_of(instance).index()].busy += 1,
            Phase::Delayed => {}
            Phase::Queued | Phase::Ready | Phase::Running | Phase::Ended(_) => return,
        }
        (cell.phase, cell.since) = (Phase::Running, at);
        self.slots.take(plan.lane_of(instance));
    }

    pub fn drive_observed_runs(&mut self, plan: &Plan) {
        (self.drives_observed, self.evaluates_conditions) = (true, false);
        let observed = || plan.runs().filter(|run| plan.settings(*run).is_only_simulated());
        if observed().next().is_some() {
            self.reprioritize(plan, self.ranks.clone());
        }
        for run in observed() {
            self.unpark(plan, run);
            for instance in plan.instances_of(run) {
                let since = self.cells[instance.index()].since;
                if self.runs[run.index()].ticked {
                    self.apply_rules(plan, instance, since);
                    self.propagate_settled(plan, since);
                }
            }
        }
    }

    pub fn reprioritize(&mut self, plan: &Plan, ranks: Ranks) {
        self.ranks = if self.drives_observed { ranks.as_observed(plan) } else { ranks };
        self.slots.clear_ready();
        self.slots.hold_back(plan, &self.ranks);
        for instance in plan.instances() {
            if self.cells[instance.index()].phase == Phase::Ready {
                self.slots.enqueue(plan, instance, self.urgency(plan, instance));
            }
        }
    }

    pub fn reset_to(&mut self, original: &Self) {
        self.cells.clone_from(&original.cells);
        self.runs.clone_from(&original.runs);
        self.ticked = original.ticked;
        self.timers.clone_from(&original.timers);
        self.slots.reset_to(&original.slots);
        self.admission.reset_to(&original.admission);
        self.serial.reset_to(&original.serial);
        self.ranks = original.ranks.clone();
        self.drives_observed = original.drives_observed;
        (self.evaluates_conditions, self.unanswered) =
            (original.evaluates_conditions, original.unanswered);
        self.decisions.clone_from(&original.decisions);
    }

    #[inline]
    pub fn urgency(&self, plan: &Plan, instance: InstanceId) -> Urgency {
        let (ready_since, node) =
            (self.cells[instance.index()].since, plan.nodes[instance.index()]);
        Urgency::new(self.ranks.of(instance), ready_since, node.seniority, instance)
    }

    /// Offers the parked instances of a run again.
    pub fn unpark(&mut self, plan: &Plan, run: RunId) {
        for instance in plan.instances_of(run) {
            if self.cells[instance.index()].phase == Phase::Parked {
                self.offer(plan, instance);
            }
        }
    }

    pub fn delay(&mut self, instance: InstanceId, until: Moment) {
        let cell = &mut self.cells[instance.index()];
        (cell.phase, cell.since, cell.is_rescheduled) = (Phase::Delayed, until, true);
        self.timers.push(Reverse((until, instance)));
    }

    /// Makes the oldest instance of each dirty task ready, unless another is running.
    fn promote_oldest(&mut self, plan: &Plan) {
        while let Some(task) = self.serial.dirty.pop() {
            let Some(&oldest) = self.serial.queues[task.index()].front() else { continue };
            let active = &mut self.serial.active[task.index()];
            let is_running = |other: &InstanceId| self.cells[other.index()].phase == Phase::Running;
            if self.cells[oldest.index()].phase != Phase::Queued || active.iter().any(is_running) {
                continue;
            }
            // Demote newer instances that have no slots yet.
            for newer in active.drain(..) {
                self.cells[newer.index()].phase = Phase::Queued;
                self.slots.dequeue(plan, newer);
            }
            active.push(oldest);
            self.cells[oldest.index()].phase = Phase::Ready;
            self.slots.enqueue(plan, oldest, self.urgency(plan, oldest));
        }
    }

    fn tick(&mut self, plan: &Plan, run: RunId, now: Moment) {
        self.runs[run.index()].ticked = true;
        self.decisions.push(Decision::Ticked(run));
        if self.runs[run.index()].unfinished == 0 {
            return self.end_run(plan, run);
        }
        for instance in plan.instances_of(run) {
            self.apply_rules(plan, instance, now);
        }
        self.propagate_settled(plan, now);
    }

    fn fire_timer(&mut self, plan: &Plan, instance: InstanceId, at: Moment) {
        let cell = &mut self.cells[instance.index()];
        if cell.phase == Phase::Delayed && cell.since == at {
            // Re-check the upstream instances, which may have been cleared during the delay.
            cell.phase = Phase::Pending;
            self.serial.leave(plan, instance);
            let run = plan.run_of(instance);
            self.count_idle(run);
            if self.runs[run.index()].ticked {
                self.apply_rules(plan, instance, at);
                self.propagate_settled(plan, at);
            }
        } else if cell.phase == Phase::Running
            && plan.timeout(instance).is_some_and(|timeout| cell.since + timeout == at)
        {
            while self.timers.peek() == Some(&Reverse((at, instance))) {
                self.timers.pop();
            }
            self.decisions.push(Decision::TimedOut(instance));
        }
    }

    /// Applies an instance's `when` and its branch, once its run has ticked.
    #[inline]
    pub fn apply_rules(&mut self, plan: &Plan, instance: InstanceId, now: Moment) {
        let cell = self.cells[instance.index()];
        let (failed, all_ended) = (cell.worst_upstream.is_failure(), cell.unmet == 0);
        if cell.phase != Phase::Pending || !(all_ended || failed) {
            return;
        }
        let settled = match plan.when(instance) {
            // What runs after a failure must not start while other items are still running.
            When::AllSucceeded
                if !all_ended && plan.fan_out_role(instance) == Some(FanOutRole::Expanded) =>
            {
                return;
            }
            When::AllSucceeded if failed => InstanceState::Blocked,
            When::AllSucceeded if cell.worst_upstream == InstanceState::Skipped => {
                InstanceState::Skipped
            }
            When::AnyFailed if !failed => InstanceState::Skipped,
            When::AllDone if !all_ended => return,
            When::AllSucceeded | When::AllDone if cell.is_bypassed => InstanceState::Success,
            _ if plan.branch_role(instance) == BranchRole::default() => {
                return self.offer(plan, instance);
            }
            _ if self.follows_only_skips(plan, instance) => InstanceState::Skipped,
            _ => return self.ask_or_offer(plan, instance),
        };
        // Only the external scheduler can skip or block an observed instance.
        if plan.settings(plan.run_of(instance)).is_only_simulated() && !self.drives_observed {
            return;
        }
        self.settle(plan, instance, settled, now);
    }

    pub fn answer(&mut self, plan: &Plan, instance: InstanceId, is_met: bool, now: Moment) {
        let cell = &mut self.cells[instance.index()];
        if cell.condition != ConditionStatus::Asked {
            return;
        }
        self.unanswered -= 1;
        cell.condition = if is_met { ConditionStatus::Met } else { ConditionStatus::Unknown };
        match is_met {
            true => self.apply_rules(plan, instance, now),
            false => self.settle(plan, instance, InstanceState::Skipped, now),
        }
        self.propagate_settled(plan, now);
    }

    pub fn answer_by_starting(&mut self, plan: &Plan, instance: InstanceId, now: Moment) {
        let cell = &mut self.cells[instance.index()];
        if cell.condition == ConditionStatus::Asked {
            self.unanswered -= 1;
            cell.condition = ConditionStatus::Met;
            self.observed_start(plan, instance, now);
        }
    }

    pub fn set_item_count(&mut self, instance: InstanceId, items: u16) -> bool {
        let cell = &mut self.cells[instance.index()];
        let is_unoffered = matches!(cell.phase, Phase::Pending | Phase::Parked | Phase::Delayed);
        cell.extra_items = if is_unoffered { items.saturating_sub(1) } else { 0 };
        is_unoffered
    }

    fn follows_only_skips(&self, plan: &Plan, instance: InstanceId) -> bool {
        let is_skipped = |parent: InstanceId| {
            self.cells[parent.index()].phase == Phase::Ended(InstanceState::Skipped)
        };
        let mut parents = plan.branches_before(instance).peekable();
        plan.branch_role(instance).follows_branch
            && parents.peek().is_some()
            && parents.all(is_skipped)
    }

    fn ask_or_offer(&mut self, plan: &Plan, instance: InstanceId) {
        let cell = &mut self.cells[instance.index()];
        match cell.condition {
            ConditionStatus::Unknown
                if plan.branch_role(instance).has_condition && self.evaluates_conditions =>
            {
                cell.condition = ConditionStatus::Asked;
                self.unanswered += 1;
                self.decisions.push(Decision::Evaluate(instance));
            }
            ConditionStatus::Asked => {}
            ConditionStatus::Unknown | ConditionStatus::Met => self.offer(plan, instance),
        }
    }

    /// Ends an instance without an attempt.
    #[inline]
    fn settle(&mut self, plan: &Plan, instance: InstanceId, ending: InstanceState, now: Moment) {
        self.decisions.push(Decision::Settled(instance, ending));
        self.end(plan, instance, ending, now);
        self.unpropagated.push(instance);
    }

    /// Queues an instance whose dependencies are met, if its run may start anything.
    #[inline]
    fn offer(&mut self, plan: &Plan, instance: InstanceId) {
        let run = plan.run_of(instance);
        let settings = plan.runs[run.index()].settings;
        let held = settings.paused || (settings.is_only_simulated() && !self.drives_observed);
        if held || !self.request_admission(plan, run) {
            self.cells[instance.index()].phase = Phase::Parked;
            return;
        }
        self.runs[run.index()].busy += 1;
        if self.serial.join(plan, instance) {
            self.cells[instance.index()].phase = Phase::Queued;
            return;
        }
        self.cells[instance.index()].phase = Phase::Ready;
        let urgency = self.urgency(plan, instance);
        self.slots.enqueue(plan, instance, urgency);
        for _ in 0..self.cells[instance.index()].extra_items {
            self.slots.enqueue(plan, instance, urgency);
        }
    }

    #[inline]
    fn end(&mut self, plan: &Plan, instance: InstanceId, ending: InstanceState, now: Moment) {
        let cell = &mut self.cells[instance.index()];
        (cell.phase, cell.since) = (Phase::Ended(ending), now);
        let run = plan.run_of(instance);
        let state = &mut self.runs[run.index()];
        state.worst = state.worst.max(ending);
        state.unfinished -= 1;
        if state.unfinished == 0 && state.ticked {
            self.end_run(plan, run);
        }
    }

    fn end_run(&mut self, plan: &Plan, run: RunId) {
        let ending = match self.runs[run.index()].worst {
            InstanceState::Success | InstanceState::Skipped => RunState::Success,
            InstanceState::Cancelled => RunState::Cancelled,
            _ => RunState::Failed,
        };
        self.decisions.push(Decision::RunEnded(run, ending));
        self.release_admission(plan, run);
    }

    /// Propagates an instance's ending to its downstream instances.
    #[inline]
    fn propagate(&mut self, plan: &Plan, instance: InstanceId, now: Moment) {
        let Phase::Ended(ending) = self.cells[instance.index()].phase else { return };
        for &child in plan.downstream(instance) {
            let cell = &mut self.cells[child.index()];
            cell.on_upstream_ended(as_seen_by(ending, plan, instance, child), now);
            let decided = cell.unmet == 0 || ending.is_failure();
            if decided && self.runs[plan.run_of(child).index()].ticked {
                self.apply_rules(plan, child, now);
            }
        }
    }

    /// Uses a work list instead of recursion, because a blocked chain can be very long.
    #[inline]
    pub fn propagate_settled(&mut self, plan: &Plan, now: Moment) {
        while let Some(instance) = self.unpropagated.pop() {
            self.propagate(plan, instance, now);
        }
    }
}

/// Returns what the ending of `upstream` counts as for `downstream`.
#[inline]
pub(super) fn as_seen_by(
    ending: InstanceState,
    plan: &Plan,
    upstream: InstanceId,
    downstream: InstanceId,
) -> InstanceState {
    if ending == InstanceState::Success {
        return ending;
    }
    match (plan.tolerances.get(&(upstream, downstream)), ending) {
        (Some(Tolerance::AnyEnding), _)
        | (Some(Tolerance::Skip | Tolerance::Branch), InstanceState::Skipped) => {
            InstanceState::Success
        }
        _ => ending,
    }
}
