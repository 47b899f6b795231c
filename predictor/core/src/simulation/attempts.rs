//! Draws the attempts of one sample: their delays, lengths and failures.

use landfall_model::time::{Millis, Moment};
use landfall_scheduler::dispatch::Progress;
use landfall_scheduler::plan::{InstanceId, Plan};
use landfall_scheduler::prefetch::prefetch;

use super::draws::{Draw, LEVELS, SCORES};
use super::fan_out::{FanOutTable, SampledItems};
use super::run_table::RunTable;
use super::running::RunningAttempt;
use super::setup::Setup;
use super::tables::Tables;
use crate::model::bootstrap::QuantizedScore;

/// The noise added to a bootstrapped run, in normal scores: per run, and per task.
const RUN_JITTER: f32 = 0.25;
const TASK_JITTER: f32 = 0.15;
/// In place of a count of failures, the key of an instance's repair, its arrival and its list.
const REPAIR_DRAW: u16 = u16::MAX;
const ARRIVAL_DRAW: u16 = u16::MAX - 1;
const LIST_DRAW: u16 = u16::MAX - 2;

pub struct AttemptSampler<'a> {
    setup: &'a Setup<'a>,
    plan: &'a Plan,
    tables: &'a Tables,
    scores: &'static [f32; LEVELS],
    /// By run.
    run_effects: Vec<RunEffect<'a>>,
    draw: Draw,
    night_draw: Draw,
    /// Instances whose first attempt has not started.
    unstarted: Vec<InstanceId>,
    /// The subset of `unstarted` that has a start delay.
    delayed: Vec<InstanceId>,
    /// The subset of `unstarted` that may fail in this sample.
    may_fail: Vec<InstanceId>,
    /// By instance: the seconds of that attempt, negative if it fails, or NaN. Drawn up front to
    /// read the large tables sequentially, because reading them in event order missed the cache.
    first_attempts: Vec<f32>,
    /// By instance: the seconds of that attempt's start delay. Empty if `delayed` is.
    first_delays: Vec<f32>,
}

#[derive(Clone, Copy)]
pub struct Attempt {
    pub delay: Millis,
    /// At full speed.
    pub seconds: f32,
    pub fails: bool,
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

impl<'a> AttemptSampler<'a> {
    pub fn new(setup: &'a Setup<'a>) -> Self {
        let (instances, count) =
            (setup.dispatcher.plan().instances(), setup.tables.durations.len());
        let unstarted = Vec::from_iter(instances.filter(|&instance| {
            matches!(setup.dispatcher.progress(instance), Progress::Waiting { failures: 0, .. })
        }));
        let delayed =
            Vec::from_iter(unstarted.iter().copied().filter(|&own| setup.tables.has_delay(own)));
        Self {
            first_attempts: vec![f32::NAN; count],
            first_delays: vec![0.0; if delayed.is_empty() { 0 } else { count }],
            unstarted,
            delayed,
            may_fail: Vec::new(),
            setup,
            plan: setup.dispatcher.plan(),
            tables: setup.tables,
            scores: &SCORES,
            run_effects: Vec::new(),
            draw: Draw::seeded(0),
            night_draw: Draw::seeded(0),
        }
    }

    pub fn begin(&mut self, sample: u64) {
        self.draw = Draw::seeded(self.setup.seed).of(sample);
        self.night_draw = Draw::seeded(self.setup.seed).of_night(sample);
        self.run_effects.clear();
        for (run, table) in self.plan.runs().zip(&self.tables.runs) {
            self.run_effects.push(self.run_effect(table, self.plan.instance_at(run, 0)));
        }
        self.draw_first_attempts();
    }

    /// The instances on the branches that this sample does not take.
    pub fn skipped(&self) -> impl Iterator<Item = InstanceId> {
        let outcomes = self.tables.branches.iter().map(|own| own.at(self.draw.of(own.key).share()));
        outcomes.flatten().copied()
    }

    #[inline]
    pub fn prefetch(&self, instance: InstanceId) {
        prefetch(&self.first_attempts, instance.index());
        prefetch(&self.first_delays, instance.index());
    }

    /// Draws the attempt that follows `failures` failures. One that follows a repair succeeds.
    #[inline]
    pub fn next(&self, instance: InstanceId, failures: u16, is_repaired: bool) -> Attempt {
        let first = self.first_attempts[instance.index()];
        if failures == 0 && !first.is_nan() && !is_repaired {
            let delay = self.first_delays.get(instance.index()).copied();
            let delay = delay.map_or(Millis::ZERO, seconds);
            return Attempt { delay, seconds: first.abs(), fails: first.is_sign_negative() };
        }
        let mut attempt = self.undelayed_attempt(instance, failures, is_repaired);
        if self.tables.has_delay(instance) {
            attempt.delay =
                seconds(self.tables.delay(instance).at(self.delay_score(instance, failures)));
        }
        attempt
    }

    pub fn list(&self, table: &'a FanOutTable) -> SampledItems<'a> {
        let draw = self.attempt_draw(table.instance, LIST_DRAW);
        let whole = self.score(table.instance, 0, draw.duration_level());
        table.sample(whole, self.scores[draw.delay_level()], draw.failure_length_level())
    }

    /// Draws all attempts of a list's next item as one, which keeps its slots between them.
    pub fn next_item(
        &self,
        instance: InstanceId,
        list: &SampledItems<'_>,
        is_repaired: bool,
    ) -> Attempt {
        let item = self.attempt_draw(instance, LIST_DRAW).of(list.started.into());
        let (retry, length) = (self.plan.retry(instance), list.seconds(list.started));
        let delay = self.tables.delay(instance).at(self.scores[item.delay_level()]);
        let mut attempt = Attempt { delay: seconds(delay), seconds: 0.0, fails: false };
        for failures in 0..=retry.retries {
            let draw = item.of(failures.into());
            let chance = self.tables.failure(instance, failures, retry.retries);
            attempt.fails =
                !is_repaired && list.count > 0 && self.fails(instance, draw, chance, failures);
            if !attempt.fails {
                attempt.seconds += length;
                break;
            }
            let share = self.tables.failure_length.at(self.scores[draw.failure_length_level()]);
            let wait = retry.delay_after(failures + 1).unwrap_or_default();
            attempt.seconds += length * share + wait.as_seconds() as f32;
        }
        attempt
    }

    /// Draws what is left of an attempt that is running.
    pub fn rest(&self, running: &RunningAttempt, failures: u16) -> Attempt {
        let (instance, draw) = (running.instance, self.attempt_draw(running.instance, failures));
        let spread = self.tables.runs[self.plan.run_of(instance).index()].duration_spread;
        let shared =
            (self.score(instance, 0, draw.duration_level()) - spread.mean) / spread.deviation();
        // The longer it has run, the less its end is correlated with the rest of the run.
        let own = self.scores[draw.delay_level()];
        let score = shared * (1.0 - running.elapsed_quantile).sqrt()
            + own * running.elapsed_quantile.sqrt();
        let seconds = (running.work.at(score) - running.work_done).max(0.0);
        Attempt {
            delay: Millis::ZERO,
            seconds,
            fails: self.fails(instance, draw, running.failure, failures),
        }
    }

    /// When the thing that an instance waits for comes, if it begins to wait at `now`.
    pub fn arrival(&self, instance: InstanceId, now: Moment) -> Option<Moment> {
        let arrival = self.tables.arrival(instance)?;
        let score = self.scores[self.attempt_draw(instance, ARRIVAL_DRAW).duration_level()];
        Some(arrival.origin.unwrap_or(now) + seconds(arrival.seconds.at(score)))
    }

    /// When someone reruns an instance that failed for good at `failed_at`, if they do.
    pub fn repair(&self, instance: InstanceId, failed_at: Moment, now: Moment) -> Option<Moment> {
        let quantile = self.attempt_draw(instance, REPAIR_DRAW).share().into();
        Some(failed_at + self.tables.repair(instance)?.at(quantile, now - failed_at)?)
    }

    /// Uses several short loops, so that the processor can overlap cache misses.
    fn draw_first_attempts(&mut self) {
        self.may_fail.clear();
        for &instance in &self.unstarted {
            let (parameters, draw) =
                (self.tables.parameters[instance.index()], self.attempt_draw(instance, 0));
            if draw.share() < parameters.first_failure || parameters.failure_cause != 0 {
                self.may_fail.push(instance);
            }
            self.first_attempts[instance.index()] = self.score(instance, 0, draw.duration_level());
        }
        for &instance in &self.unstarted {
            let first = &mut self.first_attempts[instance.index()];
            *first = self.tables.durations[instance.index()].at(*first);
        }
        for &instance in &self.delayed {
            self.first_delays[instance.index()] = self.delay_score(instance, 0);
        }
        for &instance in &self.delayed {
            let first = &mut self.first_delays[instance.index()];
            *first = self.tables.delay(instance).at(*first);
        }
        for &instance in &self.may_fail {
            let Attempt { seconds, fails, .. } = self.undelayed_attempt(instance, 0, false);
            self.first_attempts[instance.index()] =
                seconds.copysign(if fails { -1.0 } else { 1.0 });
        }
    }

    fn run_effect(&self, table: &'a RunTable, first: InstanceId) -> RunEffect<'a> {
        let (night_draw, run, spreads) =
            (self.night_draw, self.draw.of(table.key), [table.duration_spread, table.delay_spread]);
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
    fn undelayed_attempt(&self, instance: InstanceId, failures: u16, is_repaired: bool) -> Attempt {
        let (draw, duration) =
            (self.attempt_draw(instance, failures), &self.tables.durations[instance.index()]);
        let chance = self.tables.failure(instance, failures, self.plan.retry(instance).retries);
        let fails = !is_repaired && self.fails(instance, draw, chance, failures);
        let seconds = if fails {
            duration.median()
                * self.tables.failure_length.at(self.scores[draw.failure_length_level()])
        } else {
            duration.at(self.score(instance, 0, draw.duration_level()))
        };
        Attempt { delay: Millis::ZERO, seconds, fails }
    }

    #[inline]
    fn fails(&self, instance: InstanceId, draw: Draw, probability: f32, failures: u16) -> bool {
        let by_chance = draw.share() < probability
            && !(self.setup.last_attempts_succeed && failures >= self.plan.retry(instance).retries);
        let cause = self.tables.parameters[instance.index()].failure_cause;
        by_chance || (cause != 0 && self.is_cause_active(cause))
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

    #[inline]
    fn delay_score(&self, instance: InstanceId, failures: u16) -> f32 {
        self.score(instance, 1, self.attempt_draw(instance, failures).delay_level())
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
pub fn seconds(seconds: f32) -> Millis {
    Millis((seconds * 1000.0 + 0.5) as i64)
}
