//! One possible night: the dispatcher driven to its end with a virtual clock and drawn attempts.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use landfall_scheduler::dispatch::{Decision, Dispatcher, Ending, Outcome, Progress};
use landfall_scheduler::plan::{InstanceId, MAX_INSTANCES, Plan};
use landfall_scheduler::time::{Millis, Moment};

use super::draws::{Draw, LEVELS, SCORES};
use super::tables::{RunTable, Tables};
use super::{Offset, Setup};
use crate::model::donors::Lent;

/// How far a replayed run strays from the past one, in normal scores: as a whole, and task by task.
const RUN_BLUR: f32 = 0.25;
const OWN_BLUR: f32 = 0.15;

/// One thread's reusable memory.
pub struct Sampler<'a> {
    setup: &'a Setup<'a>,
    plan: &'a Plan,
    tables: &'a Tables,
    scores: &'static [f32; LEVELS],
    dispatcher: Dispatcher,
    decisions: Vec<Decision>,
    ends: BinaryHeap<Reverse<End>>,
    /// By run.
    moods: Vec<Mood<'a>>,
    draw: Draw,
    /// The instances whose first attempt is still to come, and has no start delay.
    prompt: Vec<InstanceId>,
    /// Those of them whose first attempt may fail in this sample.
    imperilled: Vec<InstanceId>,
    /// By instance: the seconds of such an attempt, negative if it fails, and otherwise not a number.
    /// Drawing them in order reads the large tables as a stream. In the order of events, each read
    /// missed the cache.
    firsts: Vec<f32>,
}

/// How one run goes in one sample, for its durations and for its start delays.
#[derive(Clone, Copy)]
struct Mood<'a> {
    shift: [f32; 2],
    /// Multiplies a lent score, or an attempt's own draw where nothing is lent.
    scale: [f32; 2],
    /// What a past run lends, by position, or nothing.
    lent: &'a [[Lent; 2]],
    first_instance: u32,
}

/// The coming end of an attempt: its time, its instance and whether it fails, in one number.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct End(u64);

impl End {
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
        let is_prompt = |&instance: &InstanceId| {
            matches!(setup.dispatcher.progress(instance), Progress::Waiting { failures: 0, .. })
                && !setup.tables.odds[instance.index()].has_delay
        };
        Self {
            firsts: vec![f32::NAN; instances.len()],
            prompt: instances.filter(is_prompt).collect(),
            imperilled: Vec::new(),
            setup,
            plan: setup.dispatcher.plan(),
            tables: setup.tables,
            scores: &SCORES,
            dispatcher: setup.dispatcher.clone(),
            decisions: Vec::new(),
            ends: BinaryHeap::new(),
            moods: Vec::new(),
            draw: Draw::seeded(0),
        }
    }

    /// Fills `row`, which starts as all never, with each instance's start and end, then each run's end.
    pub fn play(&mut self, sample: u64, row: &mut [Offset]) {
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
                        self.dispatcher.ended(instance, Outcome::Failed, now);
                        freed = true;
                    }
                    Decision::RunEnded(run, Ending::Succeeded) => {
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
                    self.dispatcher.ended(end.instance(), Outcome::Failed, now);
                } else {
                    self.dispatcher.ended(end.instance(), Outcome::Succeeded, now);
                    row[2 * end.instance().index() + 1] = Offset::new(end.after());
                }
            }
        }
    }

    fn begin(&mut self, sample: u64, row: &mut [Offset]) {
        self.dispatcher.reset_to(self.setup.dispatcher);
        self.draw = Draw::seeded(self.setup.seed).of(sample);
        self.moods.clear();
        for (run, table) in self.plan.runs().zip(&self.tables.runs) {
            self.moods.push(self.mood(table, self.plan.instance_at(run, 0)));
        }
        self.draw_firsts();
        for running in &self.tables.running {
            let instance = running.instance;
            let Progress::Running { failures, since } = self.dispatcher.progress(instance) else {
                continue;
            };
            let draw = self.attempt_draw(instance, failures);
            let slow = self.tables.runs[self.plan.run_of(instance).index()].slow;
            let shared =
                (self.score(instance, 0, draw.duration_level()) - slow.mean) / slow.deviation();
            // The further it is past its usual, the less do other nights say of when it will end.
            let own = self.scores[draw.delay_level()];
            let score = shared * (1.0 - running.outlasted).sqrt() + own * running.outlasted.sqrt();
            let end = (since + seconds(running.duration.at(score))).max(self.setup.as_of);
            let fails = self.fails(instance, draw, running.failure, failures);
            row[2 * instance.index()] = Offset::ZERO;
            self.expect_end(instance, end, fails, self.plan.timeout(instance).map(|it| since + it));
        }
    }

    /// In short loops, so that the processor waits for many lines of a table at once.
    fn draw_firsts(&mut self) {
        self.imperilled.clear();
        for &instance in &self.prompt {
            let (odds, draw) = (self.tables.odds[instance.index()], self.attempt_draw(instance, 0));
            if draw.share() < odds.first_failure || odds.hazard != 0 {
                self.imperilled.push(instance);
            }
            self.firsts[instance.index()] = self.score(instance, 0, draw.duration_level());
        }
        for &instance in &self.prompt {
            let first = &mut self.firsts[instance.index()];
            *first = self.tables.durations[instance.index()].at(*first);
        }
        for &instance in &self.imperilled {
            let (length, fails) = self.attempt(instance, 0);
            self.firsts[instance.index()] = length.copysign(if fails { -1.0 } else { 1.0 });
        }
    }

    fn mood(&self, table: &'a RunTable, first: InstanceId) -> Mood<'a> {
        let (night, run, spreads) = (self.draw, self.draw.of(table.key), [table.slow, table.late]);
        let first_instance = first.0;
        // The night picks the donor, so that all daily workflows replay the same past night.
        if night.share() < table.donor_share {
            let share = night.failure_length_level() as f32 / LEVELS as f32;
            let donor = table.donors.shares.partition_point(|&it| it > share).saturating_sub(1);
            let size = table.lent.len() / table.donors.shares.len();
            let lent = &table.lent[donor * size..][..size];
            let blur = RUN_BLUR * self.scores[night.duration_level()];
            let (shift, scale) =
                (spreads.map(|it| it.mean + blur), spreads.map(|it| it.deviation()));
            return Mood { shift, scale, lent, first_instance };
        }
        let shift = |part: usize, level: fn(Draw) -> usize| {
            let (night, run) = (self.scores[level(night)], self.scores[level(run)]);
            spreads[part].mean + spreads[part].night * night + spreads[part].run * run
        };
        let shift = [shift(0, Draw::duration_level), shift(1, Draw::delay_level)];
        Mood { shift, scale: spreads.map(|it| it.own), lent: &[], first_instance }
    }

    #[inline]
    fn start(&mut self, instance: InstanceId, now: Moment, row: &mut [Offset]) {
        let (first, failures) = (self.firsts[instance.index()], self.dispatcher.failures(instance));
        let mut began = now;
        let (length, fails) = if failures == 0 && !first.is_nan() {
            (first.abs(), first.is_sign_negative())
        } else {
            if self.tables.odds[instance.index()].has_delay {
                let level = self.attempt_draw(instance, failures).delay_level();
                let score = self.score(instance, 1, level);
                began = now + seconds(self.tables.delays[instance.index()].at(score));
            }
            self.attempt(instance, failures)
        };
        let timeout = self.dispatcher.began(instance, began);
        // Reading it would miss the cache, and only a retry can find it set.
        let start = &mut row[2 * instance.index()];
        if failures == 0 || *start == Offset::NEVER {
            *start = Offset::new(began - self.setup.as_of);
        }
        self.expect_end(instance, began + seconds(length), fails, timeout);
    }

    /// The seconds of an attempt after this many failures, and whether it fails too.
    #[inline]
    fn attempt(&self, instance: InstanceId, failures: u16) -> (f32, bool) {
        let (odds, draw) =
            (self.tables.odds[instance.index()], self.attempt_draw(instance, failures));
        let duration = &self.tables.durations[instance.index()];
        let fails = self.fails(instance, draw, odds.failure(failures), failures)
            || (odds.hazard != 0 && self.holds(odds.hazard));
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
    fn expect_end(
        &mut self,
        instance: InstanceId,
        at: Moment,
        fails: bool,
        timeout: Option<Moment>,
    ) {
        if timeout.is_none_or(|timeout| at <= timeout) {
            self.ends.push(Reverse(End::new(at - self.setup.as_of, instance, fails)));
        }
    }

    #[inline]
    fn fails(&self, instance: InstanceId, draw: Draw, chance: f32, failures: u16) -> bool {
        draw.share() < chance
            && !(self.setup.spares_last_attempts && failures >= self.plan.retry(instance).retries)
    }

    /// Whether a known cause of failure holds in this sample. Luck spares only the uncertain ones.
    fn holds(&self, hazard: u32) -> bool {
        let (key, probability) = self.tables.hazards[hazard as usize];
        self.draw.of(key).share() < probability
            && !(self.setup.spares_last_attempts && probability < 1.0)
    }

    #[inline]
    fn attempt_draw(&self, instance: InstanceId, failures: u16) -> Draw {
        self.draw.of(self.tables.odds[instance.index()].key.wrapping_add(failures.into()))
    }

    /// The normal score of an attempt's duration (part 0) or start delay (part 1).
    #[inline]
    fn score(&self, instance: InstanceId, part: usize, level: usize) -> f32 {
        let mood = &self.moods[self.plan.run_of(instance).index()];
        let own = self.scores[level % LEVELS];
        let lent = mood.lent.get((instance.0 - mood.first_instance) as usize);
        let score = lent.and_then(|lent| lent[part].score()).map_or(own, |it| it + OWN_BLUR * own);
        mood.shift[part] + mood.scale[part] * score
    }
}

#[inline]
fn seconds(seconds: f32) -> Millis {
    Millis((seconds * 1000.0 + 0.5) as i64)
}
