//! Simulates one sample: drives the dispatcher to the end on a virtual clock with random attempts.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use landfall_model::state::{InstanceState, RunState};
use landfall_model::time::{Millis, Moment};
use landfall_scheduler::dispatch::{Decision, Dispatcher, NextStep, Progress};
use landfall_scheduler::plan::{InstanceId, MAX_INSTANCES, Plan};

use super::draws::{Draw, LEVELS, SCORES};
use super::tables::{RunTable, Tables};
use crate::model::bootstrap::QuantizedScore;

/// The noise added to a bootstrapped run, in normal scores: per run, and per task.
const RUN_JITTER: f32 = 0.25;
const TASK_JITTER: f32 = 0.15;

pub struct Setup<'a> {
    pub dispatcher: &'a Dispatcher,
    pub tables: &'a Tables,
    pub as_of: Moment,
    pub seed: u64,
    /// Last attempts never fail by chance, which conditions the simulation on overall success.
    pub last_attempts_succeed: bool,
}

/// Milliseconds after `as_of`, as the bits of an `f32`: small, and ordered as integers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Offset(u32);

impl Offset {
    pub const ZERO: Self = Self(0);
    pub const NEVER: Self = Self(u32::MAX);

    #[inline]
    pub fn new(after: Millis) -> Self {
        Self((after.0 as f32).to_bits())
    }

    pub fn millis(self) -> Millis {
        Millis(f32::from_bits(self.0) as i64)
    }
}

/// One thread's reusable memory.
pub struct Sampler<'a> {
    setup: &'a Setup<'a>,
    plan: &'a Plan,
    tables: &'a Tables,
    scores: &'static [f32; LEVELS],
    dispatcher: Dispatcher,
    decisions: Vec<Decision>,
    ends: BinaryHeap<Reverse<EndEvent>>,
    /// By run.
    run_effects: Vec<RunEffect<'a>>,
    draw: Draw,
    /// Instances whose first attempt has not started and has no start delay.
    undelayed: Vec<InstanceId>,
    /// The subset of `undelayed` that may fail in this sample.
    may_fail: Vec<InstanceId>,
    /// By instance: the seconds of that attempt, negative if it fails, or NaN. Drawn up front to
    /// read the large tables sequentially, because reading them in event order missed the cache.
    first_attempts: Vec<f32>,
}

/// One run's random effect in a sample, on durations and on start delays.
#[derive(Clone, Copy)]
struct RunEffect<'a> {
    shift: [f32; 2],
    /// Multiplies the bootstrap score, or the attempt's own draw if there is none.
    scale: [f32; 2],
    /// The scores of a past run, by position. May be empty.
    bootstrap_scores: &'a [[QuantizedScore; 2]],
    first_instance: u32,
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
        let instances = setup.dispatcher.plan().instances();
        let is_undelayed = |&instance: &InstanceId| {
            matches!(setup.dispatcher.progress(instance), Progress::Waiting { failures: 0, .. })
                && !setup.tables.parameters[instance.index()].has_delay
        };
        Self {
            first_attempts: vec![f32::NAN; instances.len()],
            undelayed: instances.filter(is_undelayed).collect(),
            may_fail: Vec::new(),
            setup,
            plan: setup.dispatcher.plan(),
            tables: setup.tables,
            scores: &SCORES,
            dispatcher: setup.dispatcher.clone(),
            decisions: Vec::new(),
            ends: BinaryHeap::new(),
            run_effects: Vec::new(),
            draw: Draw::seeded(0),
        }
    }

    /// Writes each instance's start and end, then each run's end, to a `row` filled with `NEVER`.
    pub fn simulate(&mut self, sample: u64, row: &mut [Offset]) {
        let (as_of, first_run) = (self.setup.as_of, 2 * self.plan.instance_count());
        self.begin(sample, row);
        let mut now = as_of;
        loop {
            self.dispatcher.decide(now, &mut self.decisions);
            let mut freed = false;
            for index in 0..self.decisions.len() {
                match self.decisions[index] {
                    Decision::Start(instance) => self.start(instance, now, row),
                    Decision::TimedOut(instance) => {
                        self.dispatcher.ended(instance, NextStep::Retry, now);
                        freed = true;
                    }
                    Decision::RunEnded(run, RunState::Success) => {
                        row[first_run + run.index()] = Offset::new(now - as_of);
                    }
                    Decision::Ticked(_) | Decision::Settled(..) | Decision::RunEnded(..) => {}
                }
            }
            if freed {
                continue;
            }
            let next_end = self.ends.peek().map(|end| as_of + end.0.after());
            now = match (next_end, self.dispatcher.next_wake()) {
                (Some(end), Some(wake)) => end.min(wake),
                (Some(next), None) | (None, Some(next)) => next,
                (None, None) => return,
            }
            .max(now);
            while let Some(&Reverse(end)) = self.ends.peek()
                && end.after() <= now - as_of
            {
                self.ends.pop();
                if end.fails() {
                    self.dispatcher.ended(end.instance(), NextStep::Retry, now);
                } else {
                    self.dispatcher.ended(
                        end.instance(),
                        NextStep::End(InstanceState::Success),
                        now,
                    );
                    row[2 * end.instance().index() + 1] = Offset::new(end.after());
                }
            }
        }
    }

    fn begin(&mut self, sample: u64, row: &mut [Offset]) {
        self.dispatcher.reset_to(self.setup.dispatcher);
        self.draw = Draw::seeded(self.setup.seed).of(sample);
        self.run_effects.clear();
        for (run, table) in self.plan.runs().zip(&self.tables.runs) {
            self.run_effects.push(self.run_effect(table, self.plan.instance_at(run, 0)));
        }
        self.draw_first_attempts();
        for running in &self.tables.running {
            let instance = running.instance;
            let Progress::Running { failures, since } = self.dispatcher.progress(instance) else {
                continue;
            };
            let draw = self.attempt_draw(instance, failures);
            let spread = self.tables.runs[self.plan.run_of(instance).index()].duration_spread;
            let shared =
                (self.score(instance, 0, draw.duration_level()) - spread.mean) / spread.deviation();
            // The longer it has run, the less its end is correlated with the rest of the run.
            let own = self.scores[draw.delay_level()];
            let score = shared * (1.0 - running.elapsed_quantile).sqrt()
                + own * running.elapsed_quantile.sqrt();
            let end = (since + seconds(running.duration.at(score))).max(self.setup.as_of);
            let fails = self.fails(instance, draw, running.failure, failures);
            row[2 * instance.index()] = Offset::ZERO;
            self.schedule_end(
                instance,
                end,
                fails,
                self.plan.timeout(instance).map(|timeout| since + timeout),
            );
        }
    }

    /// Uses several short loops, so that the processor can overlap cache misses.
    fn draw_first_attempts(&mut self) {
        self.may_fail.clear();
        for &instance in &self.undelayed {
            let (parameters, draw) =
                (self.tables.parameters[instance.index()], self.attempt_draw(instance, 0));
            if draw.share() < parameters.first_failure || parameters.failure_cause != 0 {
                self.may_fail.push(instance);
            }
            self.first_attempts[instance.index()] = self.score(instance, 0, draw.duration_level());
        }
        for &instance in &self.undelayed {
            let first = &mut self.first_attempts[instance.index()];
            *first = self.tables.durations[instance.index()].at(*first);
        }
        for &instance in &self.may_fail {
            let (length, fails) = self.attempt(instance, 0);
            self.first_attempts[instance.index()] = length.copysign(if fails { -1.0 } else { 1.0 });
        }
    }

    fn run_effect(&self, table: &'a RunTable, first: InstanceId) -> RunEffect<'a> {
        let (night_draw, run, spreads) =
            (self.draw, self.draw.of(table.key), [table.duration_spread, table.delay_spread]);
        let first_instance = first.0;
        // The night's draw picks the past run, so all daily workflows replay the same night.
        if night_draw.share() < table.bootstrap_share {
            let share = night_draw.failure_length_level() as f32 / LEVELS as f32;
            let run_index = table
                .bootstrap_runs
                .shares
                .partition_point(|&cumulative| cumulative > share)
                .saturating_sub(1);
            let size = table.bootstrap_scores.len() / table.bootstrap_runs.shares.len();
            let bootstrap_scores = &table.bootstrap_scores[run_index * size..][..size];
            let jitter = RUN_JITTER * self.scores[night_draw.duration_level()];
            let (shift, scale) = (
                spreads.map(|spread| spread.mean + jitter),
                spreads.map(|spread| spread.deviation()),
            );
            return RunEffect { shift, scale, bootstrap_scores, first_instance };
        }
        let shift = |part: usize, level: fn(Draw) -> usize| {
            let (night_draw, run) = (self.scores[level(night_draw)], self.scores[level(run)]);
            spreads[part].mean + spreads[part].night * night_draw + spreads[part].run * run
        };
        let shift = [shift(0, Draw::duration_level), shift(1, Draw::delay_level)];
        RunEffect {
            shift,
            scale: spreads.map(|spread| spread.own),
            bootstrap_scores: &[],
            first_instance,
        }
    }

    #[inline]
    fn start(&mut self, instance: InstanceId, now: Moment, row: &mut [Offset]) {
        let (first, failures) =
            (self.first_attempts[instance.index()], self.dispatcher.failures(instance));
        let mut began = now;
        let (length, fails) = if failures == 0 && !first.is_nan() {
            (first.abs(), first.is_sign_negative())
        } else {
            if self.tables.parameters[instance.index()].has_delay {
                let level = self.attempt_draw(instance, failures).delay_level();
                let score = self.score(instance, 1, level);
                began = now + seconds(self.tables.delays[instance.index()].at(score));
            }
            self.attempt(instance, failures)
        };
        let timeout = self.dispatcher.began(instance, began);
        // Only a retry can find the start already set, so skip the read (a cache miss) otherwise.
        let start = &mut row[2 * instance.index()];
        if failures == 0 || *start == Offset::NEVER {
            *start = Offset::new(began - self.setup.as_of);
        }
        self.schedule_end(instance, began + seconds(length), fails, timeout);
    }

    /// Draws the duration and failure of the attempt that follows `failures` failures.
    #[inline]
    fn attempt(&self, instance: InstanceId, failures: u16) -> (f32, bool) {
        let (parameters, draw) =
            (self.tables.parameters[instance.index()], self.attempt_draw(instance, failures));
        let duration = &self.tables.durations[instance.index()];
        let fails = self.fails(instance, draw, parameters.failure(failures), failures)
            || (parameters.failure_cause != 0 && self.is_cause_active(parameters.failure_cause));
        let length = if fails {
            duration.median()
                * self.tables.failure_length.at(self.scores[draw.failure_length_level()])
        } else {
            duration.at(self.score(instance, 0, draw.duration_level()))
        };
        (length, fails)
    }

    /// An attempt that would outlast its timeout is left for the dispatcher to end.
    #[inline]
    fn schedule_end(
        &mut self,
        instance: InstanceId,
        at: Moment,
        fails: bool,
        timeout: Option<Moment>,
    ) {
        if timeout.is_none_or(|timeout| at <= timeout) {
            self.ends.push(Reverse(EndEvent::new(at - self.setup.as_of, instance, fails)));
        }
    }

    #[inline]
    fn fails(&self, instance: InstanceId, draw: Draw, probability: f32, failures: u16) -> bool {
        draw.share() < probability
            && !(self.setup.last_attempts_succeed && failures >= self.plan.retry(instance).retries)
    }

    /// Returns whether a known failure cause is active in this sample.
    fn is_cause_active(&self, failure_cause: u32) -> bool {
        let (key, probability) = self.tables.failure_causes[failure_cause as usize];
        self.draw.of(key).share() < probability
            && !(self.setup.last_attempts_succeed && probability < 1.0)
    }

    #[inline]
    fn attempt_draw(&self, instance: InstanceId, failures: u16) -> Draw {
        self.draw.of(self.tables.parameters[instance.index()].key.wrapping_add(failures.into()))
    }

    /// The normal score of an attempt's duration (part 0) or start delay (part 1).
    #[inline]
    fn score(&self, instance: InstanceId, part: usize, level: usize) -> f32 {
        let effect = &self.run_effects[self.plan.run_of(instance).index()];
        let own = self.scores[level % LEVELS];
        let scores = effect.bootstrap_scores.get((instance.0 - effect.first_instance) as usize);
        let score =
            scores.and_then(|pair| pair[part].score()).map_or(own, |past| past + TASK_JITTER * own);
        effect.shift[part] + effect.scale[part] * score
    }
}

#[inline]
fn seconds(seconds: f32) -> Millis {
    Millis((seconds * 1000.0 + 0.5) as i64)
}
