//! Simulates one sample: drives the dispatcher to the end on a virtual clock with random attempts.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use landfall_model::state::{InstanceState, RunState};
use landfall_model::time::{Millis, Moment};
use landfall_scheduler::dispatch::{Decision, Dispatcher, NextStep, Progress};
use landfall_scheduler::min_heap::MinHeap;
use landfall_scheduler::plan::{InstanceId, MAX_INSTANCES, Plan};

use super::attempts::{Attempt, AttemptSampler, seconds};
use super::expected_runs::quiet_until;
use super::fan_out::SampledItems;
use super::offset::Offset;
use super::sampled_jobs::SampledJobs;
use super::setup::{Columns, Setup};
use super::shared_clocks::SharedClocks;
use super::tables::Tables;

/// One thread's reusable memory.
pub struct Sampler<'a> {
    setup: &'a Setup<'a>,
    plan: &'a Plan,
    tables: &'a Tables,
    columns: Columns,
    attempts: AttemptSampler<'a>,
    dispatcher: Dispatcher,
    decisions: Vec<Decision>,
    /// The ends of the attempts that are on no shared resource.
    ends: MinHeap<EndEvent>,
    clocks: SharedClocks<'a>,
    timers: BinaryHeap<Reverse<(Moment, InstanceId, Timer)>>,
    /// By instance. Empty if every attempt simply takes its duration and nothing is repaired.
    states: Vec<SampleState>,
    /// In the order of [`Tables::fan_outs`].
    lists: Vec<SampledItems<'a>>,
    unplanned: SampledJobs<'a>,
    has_dependent_lengths: bool,
    has_quiet_periods: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    Repair,
    /// An attempt on a shared resource has passed its start delay.
    Begin {
        work: Millis,
        fails: bool,
    },
}

/// What a sample remembers of an instance, besides what the dispatcher does.
#[derive(Clone, Copy, Default)]
pub struct SampleState {
    /// The start of its latest attempt, or of its wait.
    began: Moment,
    /// When its latest attempt would end if it ran alone.
    undisturbed_end: Moment,
    /// The time by which other tasks slowed its attempts.
    pub contention: Millis,
    /// The time from its last failure to its repair.
    pub repair: Millis,
    is_repaired: bool,
    has_waited: bool,
    is_skipped: bool,
    /// Whether it stands for the items of a list that is not known yet.
    is_list: bool,
}

/// An attempt's end time, instance and failure flag, packed into one integer.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct EndEvent(u64);

impl EndEvent {
    const TIME_SHIFT: u32 = MAX_INSTANCES.ilog2() + 2;

    #[inline]
    fn new(after: Millis, instance: InstanceId, fails: bool) -> Self {
        let time = (after.0 as u64).min(u64::MAX >> Self::TIME_SHIFT);
        Self(time << Self::TIME_SHIFT | u64::from(instance.0) << 1 | u64::from(fails))
    }

    #[inline]
    fn after(self) -> Millis {
        Millis((self.0 >> Self::TIME_SHIFT) as i64)
    }

    #[inline]
    fn instance(self) -> InstanceId {
        InstanceId((self.0 as u32 & ((1 << Self::TIME_SHIFT) - 1)) >> 1)
    }

    #[inline]
    fn fails(self) -> bool {
        self.0 & 1 == 1
    }
}

impl<'a> Sampler<'a> {
    pub fn new(setup: &'a Setup<'a>) -> Self {
        let (plan, tables) = (setup.dispatcher.plan(), setup.tables);
        let has_dependent_lengths = tables.has_dependent_lengths();
        let has_states = has_dependent_lengths
            || setup.mended_at.is_some()
            || !tables.repairs.is_empty()
            || !tables.branches.is_empty()
            || !tables.fan_outs.is_empty();
        Self {
            setup,
            plan,
            tables,
            columns: setup.columns(),
            unplanned: SampledJobs::new(setup),
            attempts: AttemptSampler::new(setup),
            dispatcher: setup.dispatcher.clone(),
            decisions: Vec::new(),
            ends: MinHeap::default(),
            clocks: SharedClocks::new(&tables.resources, setup.as_of),
            timers: BinaryHeap::new(),
            states: vec![
                SampleState::default();
                if has_states { plan.instance_count() } else { 0 }
            ],
            lists: Vec::new(),
            has_dependent_lengths,
            has_quiet_periods: plan.expected_starts().any(|(_, start)| start.quiet > Millis::ZERO),
        }
    }

    /// By instance, after a sample. May be empty.
    pub fn states(&self) -> &[SampleState] {
        &self.states
    }

    /// After a sample, it has the end of every instance that was simulated.
    pub fn dispatcher(&self) -> &Dispatcher {
        &self.dispatcher
    }

    /// Fills a `row` of `NEVER`, as [`Columns`] lays it out.
    pub fn simulate(&mut self, sample: u64, row: &mut [Offset]) {
        let as_of = self.setup.as_of;
        self.begin(sample, row);
        let (mut now, mut targets) = (as_of, self.setup.targets);
        loop {
            while let [target, rest @ ..] = targets
                && row[self.columns.end(*target)] != Offset::NEVER
            {
                if rest.is_empty() {
                    return;
                }
                targets = rest;
            }
            self.dispatcher.decide(now, &mut self.decisions);
            let mut freed = false;
            for index in 0..self.decisions.len() {
                freed |= self.apply(self.decisions[index], now, row);
            }
            if freed {
                continue;
            }
            let mut next = earliest(
                self.ends.peek().map(|end| as_of + end.after()),
                self.dispatcher.next_wake(),
            );
            if !self.states.is_empty() {
                next = earliest(next, self.timers.peek().map(|timer| timer.0.0));
                next = earliest(next, self.clocks.next_end());
            }
            if next.is_none() && self.dispatcher.ready_count() == self.unplanned.waiting() {
                return;
            }
            let unplanned = self.unplanned.next_event();
            let Some(next) = earliest(next, unplanned) else { return };
            now = next.max(now);
            while let Some(end) = self.ends.peek()
                && end.after() <= now - as_of
            {
                self.dispatcher.prefetch_downstream(end.instance());
                self.ends.pop();
                self.ends.peek().inspect(|next| self.dispatcher.prefetch(next.instance()));
                self.end(end.instance(), end.fails(), now, row);
            }
            if !self.states.is_empty() {
                self.advance(now, row);
            }
            if unplanned.is_some_and(|at| at <= now) {
                self.unplanned.advance(now, &mut self.dispatcher, &mut self.clocks);
            }
        }
    }

    fn begin(&mut self, sample: u64, row: &mut [Offset]) {
        let as_of = self.setup.as_of;
        self.dispatcher.reset_to(self.setup.dispatcher);
        self.attempts.begin(sample);
        self.ends.clear();
        self.timers.clear();
        self.clocks.reset(as_of);
        self.unplanned.reset();
        self.states.fill(SampleState::default());
        for instance in self.attempts.skipped() {
            self.dispatcher.bypass(instance);
            self.states[instance.index()].is_skipped = true;
        }
        self.lists.clear();
        for table in &self.tables.fan_outs {
            let list = self.attempts.list(table);
            self.states[table.instance.index()].is_list =
                self.dispatcher.set_item_count(table.instance, list.count);
            self.lists.push(list);
        }
        for &(instance, failed_at) in &self.tables.failed {
            let usual = || self.attempts.repair(instance, failed_at?, as_of);
            if let Some(at) = self.setup.mended_at.or_else(usual) {
                self.schedule_repair(instance, as_of, at);
            }
        }
        for running in &self.tables.running {
            let instance = running.instance;
            let Progress::Running { failures, since } = self.dispatcher.progress(instance) else {
                continue;
            };
            row[self.columns.start(instance)] = Offset::ZERO;
            let timeout = self.plan.timeout(instance).map(|timeout| since + timeout);
            self.run(instance, self.attempts.rest(running, failures), as_of, timeout);
            if let Some(state) = self.states.get_mut(instance.index()) {
                state.began = since;
            }
        }
    }

    /// Returns whether the decision freed slots.
    #[inline]
    fn apply(&mut self, decision: Decision, now: Moment, row: &mut [Offset]) -> bool {
        let offset = || Offset::new(now - self.setup.as_of);
        match decision {
            Decision::Start(instance) => return self.start(instance, now, row),
            Decision::StartUnplanned(like) => self.unplanned.start(like, now, &mut self.clocks),
            Decision::TimedOut(instance) => {
                self.tables.member(instance).inspect(|&member| self.clocks.stop(instance, member));
                self.end(instance, true, now, row);
                return true;
            }
            Decision::Settled(instance, InstanceState::Success) => {
                row[self.columns.end(instance)] = offset().skipped();
            }
            Decision::RunEnded(run, RunState::Success) => {
                row[self.columns.run_end(run)] = offset();
            }
            Decision::Ticked(_)
            | Decision::Evaluate(_)
            | Decision::Settled(..)
            | Decision::RunEnded(..) => {}
        }
        false
    }

    /// Returns whether the instance gave its slots back at once.
    #[inline]
    fn start(&mut self, instance: InstanceId, now: Moment, row: &mut [Offset]) -> bool {
        let (failures, state) =
            (self.dispatcher.failures(instance), self.states.get(instance.index()));
        if state.is_some_and(|state| state.is_skipped) {
            // It was already in line for a slot.
            self.dispatcher.ended(instance, NextStep::End(InstanceState::Success), now);
            row[self.columns.end(instance)] = Offset::new(now - self.setup.as_of).skipped();
            return true;
        }
        let is_list = state.is_some_and(|state| state.is_list);
        if self.has_quiet_periods
            && let Some(until) = quiet_until(&self.dispatcher, instance, now)
        {
            let progress = self.dispatcher.ended(instance, NextStep::Defer { until }, now);
            if is_list && matches!(progress, Progress::Waiting { .. }) {
                let count = self.lists[self.list_position(instance)].count;
                self.dispatcher.set_item_count(instance, count);
            }
            return true;
        }
        if is_list {
            self.start_item(instance, now, row);
            return false;
        }
        let (is_repaired, has_waited) =
            state.map_or((false, false), |own| (own.is_repaired, own.has_waited));
        let attempt = self.attempts.next(instance, failures, is_repaired);
        let timeout = self.dispatcher.began(instance, now + attempt.delay);
        // Only a retry can find the start already set, so skip the read (a cache miss) otherwise.
        let start = &mut row[self.columns.start(instance)];
        if (failures == 0 && !is_repaired && !has_waited) || *start == Offset::NEVER {
            *start = Offset::new(now + attempt.delay - self.setup.as_of);
        }
        self.run(instance, attempt, now, timeout)
    }

    fn list_position(&self, instance: InstanceId) -> usize {
        self.tables.fan_outs.partition_point(|table| table.instance < instance)
    }

    fn start_item(&mut self, instance: InstanceId, now: Moment, row: &mut [Offset]) {
        let (position, as_of) = (self.list_position(instance), self.setup.as_of);
        let (list, state) = (&mut self.lists[position], &mut self.states[instance.index()]);
        let attempt = self.attempts.next_item(instance, list, state.is_repaired);
        let began = now + attempt.delay;
        if list.started == 0 {
            (state.began, row[self.columns.start(instance)]) = (began, Offset::new(began - as_of));
        }
        list.started += 1;
        let end = began + seconds(attempt.seconds) - as_of;
        self.ends.push(EndEvent::new(end, instance, attempt.fails));
    }

    /// The list fails with its last item if any has failed. A repair runs one item again.
    fn end_item(&mut self, instance: InstanceId, fails: bool, now: Moment, row: &mut [Offset]) {
        let position = self.list_position(instance);
        let list = &mut self.lists[position];
        list.has_failure |= fails;
        let ending = if list.has_failure { InstanceState::Failed } else { InstanceState::Success };
        if let Progress::Ended { .. } = self.dispatcher.ended(instance, NextStep::End(ending), now)
        {
            match std::mem::take(&mut list.has_failure) {
                true => self.await_repair(instance, now),
                false => self.record_success(instance, now, row),
            }
        }
    }

    /// Schedules an attempt's end. Returns whether it waits without its slots instead.
    #[inline]
    fn run(
        &mut self,
        instance: InstanceId,
        attempt: Attempt,
        now: Moment,
        timeout: Option<Moment>,
    ) -> bool {
        let (began, length, fails) = (now + attempt.delay, seconds(attempt.seconds), attempt.fails);
        let mut end = began + length;
        if self.has_dependent_lengths {
            let state = &mut self.states[instance.index()];
            if !state.has_waited {
                state.began = began;
            }
            if let Some(member) = self.tables.member(instance) {
                let alone = self.tables.resources[member.resource].speed(member.demand.into());
                state.undisturbed_end = began + seconds(attempt.seconds / alone as f32);
                match began > now {
                    true => self.timers.push(Reverse((
                        began,
                        instance,
                        Timer::Begin { work: length, fails },
                    ))),
                    false => self.clocks.start(instance, member, attempt.seconds, fails),
                }
                return false;
            }
            let arrival =
                self.attempts.arrival(instance, state.began).filter(|&at| at > end && !fails);
            let frees_slots = self.tables.arrival(instance).is_some_and(|own| own.frees_slots);
            if let Some(until) = arrival.filter(|_| frees_slots && !state.has_waited) {
                state.has_waited = true;
                self.dispatcher.ended(instance, NextStep::Defer { until: until - length }, now);
                return true;
            }
            end = arrival.unwrap_or(end);
        }
        // An attempt that would outlast its timeout is left for the dispatcher to end.
        if timeout.is_none_or(|timeout| end <= timeout) {
            self.ends.push(EndEvent::new(end - self.setup.as_of, instance, fails));
        }
        false
    }

    #[inline]
    fn end(&mut self, instance: InstanceId, fails: bool, now: Moment, row: &mut [Offset]) {
        if self.states.get(instance.index()).is_some_and(|state| state.is_list) {
            self.end_item(instance, fails, now, row);
        } else if !fails {
            self.dispatcher.ended(instance, NextStep::End(InstanceState::Success), now);
            self.record_success(instance, now, row);
        } else if let Progress::Ended { .. } = self.dispatcher.ended(instance, NextStep::Retry, now)
        {
            self.await_repair(instance, now);
        }
    }

    #[inline]
    fn record_success(&self, instance: InstanceId, now: Moment, row: &mut [Offset]) {
        row[self.columns.end(instance)] = Offset::new(now - self.setup.as_of);
        if self.has_dependent_lengths {
            let length = now - self.states[instance.index()].began;
            row[self.columns.length(instance)] = Offset::new(length);
        }
    }

    fn await_repair(&mut self, instance: InstanceId, now: Moment) {
        if self.states.get(instance.index()).is_some_and(|state| !state.is_repaired)
            && let Some(at) = self.attempts.repair(instance, now, now)
        {
            self.schedule_repair(instance, now, at);
        }
    }

    fn schedule_repair(&mut self, instance: InstanceId, now: Moment, at: Moment) {
        let state = &mut self.states[instance.index()];
        (state.is_repaired, state.repair) = (true, at - now);
        self.timers.push(Reverse((at, instance, Timer::Repair)));
    }

    /// Applies what is due on the shared resources and the timers.
    fn advance(&mut self, now: Moment, row: &mut [Offset]) {
        self.clocks.advance(now);
        while let Some((instance, fails)) = self.clocks.pop_ended() {
            let state = &mut self.states[instance.index()];
            state.contention.0 += (now - state.undisturbed_end).0.max(0);
            self.end(instance, fails, now, row);
        }
        while let Some(&Reverse((at, instance, timer))) = self.timers.peek()
            && at <= now
        {
            self.timers.pop();
            match (timer, self.tables.member(instance)) {
                (Timer::Begin { work, fails }, Some(member)) => {
                    self.clocks.start(instance, member, work.as_seconds() as f32, fails);
                }
                _ => self.dispatcher.clear(instance, now),
            }
        }
    }
}

#[inline]
fn earliest(one: Option<Moment>, other: Option<Moment>) -> Option<Moment> {
    match (one, other) {
        (Some(one), Some(other)) => Some(one.min(other)),
        _ => one.or(other),
    }
}
