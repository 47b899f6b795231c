//! Simulates one sample: drives the dispatcher to the end on a virtual clock with random attempts.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};

use landfall_model::state::{InstanceState, RunState};
use landfall_model::time::{Millis, Moment};
use landfall_scheduler::dispatch::{Decision, Dispatcher, NextStep, Progress};
use landfall_scheduler::min_heap::MinHeap;
use landfall_scheduler::plan::{InstanceId, Plan};
use landfall_scheduler::prefetch::prefetch;

use super::attempts::{Attempt, AttemptSampler, seconds};
use super::end_event::EndEvent;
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
    /// By instance.
    flags: Vec<Flags>,
    /// By instance. Empty without `has_dependent_lengths`.
    timings: Vec<Timing>,
    repairs: HashMap<InstanceId, Millis>,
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

/// What sets an instance apart in one sample. Each start and end reads it, so it is kept small.
#[derive(Clone, Copy, Default)]
struct Flags {
    is_repaired: bool,
    has_waited: bool,
    is_skipped: bool,
    /// Whether it stands for the items of a list that is not known yet.
    is_list: bool,
}

/// The times of an instance whose length may depend on the rest of the night.
#[derive(Clone, Copy, Default)]
struct Timing {
    /// The start of its latest attempt, or of its wait.
    began: Moment,
    /// When its latest attempt would end if it ran alone.
    undisturbed_end: Moment,
    contention: Millis,
}

impl<'a> Sampler<'a> {
    pub fn new(setup: &'a Setup<'a>) -> Self {
        let (plan, tables) = (setup.dispatcher.plan(), setup.tables);
        let has_dependent_lengths = tables.has_dependent_lengths();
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
            flags: vec![Flags::default(); plan.instance_count()],
            timings: vec![
                Timing::default();
                if has_dependent_lengths { plan.instance_count() } else { 0 }
            ],
            repairs: HashMap::new(),
            lists: Vec::new(),
            has_dependent_lengths,
            has_quiet_periods: plan.expected_starts().any(|(_, start)| start.quiet > Millis::ZERO),
        }
    }

    /// After a sample, the time by which other tasks slowed an instance's attempts.
    pub fn contention(&self, instance: InstanceId) -> Millis {
        self.timings.get(instance.index()).map_or(Millis::ZERO, |timing| timing.contention)
    }

    /// After a sample, the time from an instance's last failure to its repair.
    pub fn repair(&self, instance: InstanceId) -> Millis {
        self.repairs.get(&instance).copied().unwrap_or_default()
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
            next = earliest(next, self.timers.peek().map(|timer| timer.0.0));
            if self.has_dependent_lengths {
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
                self.ends.pop();
                let next = self.ends.peek().map(EndEvent::instance);
                next.inspect(|&next| self.prefetch_end(next, row));
                self.end(end.instance(), end.fails(), now, row);
                let downstream = next.and_then(|next| self.plan.likely_downstream(next));
                downstream.into_iter().flatten().for_each(|&own| self.prefetch_start(own));
            }
            if self.has_dependent_lengths || self.timers.peek().is_some_and(|own| own.0.0 <= now) {
                self.advance(now, row);
            }
            if unplanned.is_some_and(|at| at <= now) {
                self.unplanned.advance(now, &mut self.dispatcher, &mut self.clocks);
            }
        }
    }

    #[inline]
    fn prefetch_start(&self, instance: InstanceId) {
        self.dispatcher.prefetch_start(instance);
        self.attempts.prefetch(instance);
        if self.has_dependent_lengths {
            self.tables.prefetch_length(instance);
            prefetch(&self.timings, instance.index());
        }
        prefetch(&self.flags, instance.index());
    }

    #[inline]
    fn prefetch_end(&self, instance: InstanceId, row: &[Offset]) {
        self.dispatcher.prefetch_end(instance);
        prefetch(&self.flags, instance.index());
        prefetch(row, self.columns.end(instance));
        if self.has_dependent_lengths {
            prefetch(&self.timings, instance.index());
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
        self.flags.fill(Flags::default());
        self.timings.fill(Timing::default());
        self.repairs.clear();
        for instance in self.attempts.skipped() {
            self.dispatcher.bypass(instance);
            self.flags[instance.index()].is_skipped = true;
        }
        self.lists.clear();
        for table in &self.tables.fan_outs {
            let list = self.attempts.list(table);
            self.flags[table.instance.index()].is_list =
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
            self.record_beginning(instance, since);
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
        self.dispatcher.next_in_line(instance).inspect(|&next| self.prefetch_start(next));
        let failures = self.dispatcher.failures(instance);
        let Flags { is_repaired, has_waited, is_skipped, is_list } = self.flags[instance.index()];
        if is_skipped {
            // It was already in line for a slot.
            self.dispatcher.ended(instance, NextStep::End(InstanceState::Success), now);
            row[self.columns.end(instance)] = Offset::new(now - self.setup.as_of).skipped();
            return true;
        }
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
        let (list, flags) = (&mut self.lists[position], self.flags[instance.index()]);
        let attempt = self.attempts.next_item(instance, list, flags.is_repaired);
        let began = now + attempt.delay;
        list.started += 1;
        if list.started == 1 {
            row[self.columns.start(instance)] = Offset::new(began - as_of);
            self.record_beginning(instance, began);
        }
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
            let (flags, timing) =
                (&mut self.flags[instance.index()], &mut self.timings[instance.index()]);
            if !flags.has_waited {
                timing.began = began;
            }
            if let Some(member) = self.tables.member(instance) {
                let alone = self.tables.resources[member.resource].speed(member.demand.into());
                timing.undisturbed_end = began + seconds(attempt.seconds / alone as f32);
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
                self.attempts.arrival(instance, timing.began).filter(|&at| at > end && !fails);
            let frees_slots = self.tables.arrival(instance).is_some_and(|own| own.frees_slots);
            if let Some(until) = arrival.filter(|_| frees_slots && !flags.has_waited) {
                flags.has_waited = true;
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
        if self.flags[instance.index()].is_list {
            self.end_item(instance, fails, now, row);
        } else if !fails {
            self.dispatcher.ended(instance, NextStep::End(InstanceState::Success), now);
            self.record_success(instance, now, row);
        } else if let Progress::Ended { .. } = self.dispatcher.ended(instance, NextStep::Retry, now)
        {
            self.await_repair(instance, now);
        }
    }

    fn record_beginning(&mut self, instance: InstanceId, at: Moment) {
        if let Some(timing) = self.timings.get_mut(instance.index()) {
            timing.began = at;
        }
    }

    #[inline]
    fn record_success(&self, instance: InstanceId, now: Moment, row: &mut [Offset]) {
        row[self.columns.end(instance)] = Offset::new(now - self.setup.as_of);
        if self.has_dependent_lengths {
            let length = now - self.timings[instance.index()].began;
            row[self.columns.length(instance)] = Offset::new(length);
        }
    }

    fn await_repair(&mut self, instance: InstanceId, now: Moment) {
        if !self.flags[instance.index()].is_repaired
            && let Some(at) = self.attempts.repair(instance, now, now)
        {
            self.schedule_repair(instance, now, at);
        }
    }

    fn schedule_repair(&mut self, instance: InstanceId, now: Moment, at: Moment) {
        self.flags[instance.index()].is_repaired = true;
        self.repairs.insert(instance, at - now);
        self.timers.push(Reverse((at, instance, Timer::Repair)));
    }

    /// Applies what is due on the shared resources and the timers.
    fn advance(&mut self, now: Moment, row: &mut [Offset]) {
        self.clocks.advance(now);
        while let Some((instance, fails)) = self.clocks.pop_ended() {
            let timing = &mut self.timings[instance.index()];
            timing.contention.0 += (now - timing.undisturbed_end).0.max(0);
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
