//! How often attempts fail, and what happens next.

use landfall_scheduler::time::Millis;
use landfall_scheduler::workflow::Retry;

use super::series::Series;

/// Failures and attempts, each counting for less as further attempts come.
#[derive(Clone, Copy, Debug, Default)]
pub struct Rate {
    failures: f32,
    attempts: f32,
}

/// The failure rate of a task's first attempts, over a long memory and a short one.
#[derive(Clone, Copy, Debug, Default)]
pub struct FailureModel {
    lasting: Rate,
    lately: Rate,
    /// One bit for each of the latest attempts, the last lowest, set where it failed.
    latest: u16,
    attempts: u16,
}

/// Whether and when failures are retried, for a history that comes without definitions.
#[derive(Clone, Debug, Default)]
pub struct RetryHabit {
    pub failures: u32,
    retries: u32,
    most_retries: u16,
    pauses: Series,
}

impl Rate {
    /// `half_life` is in attempts.
    pub fn learn(&mut self, failed: bool, half_life: f32) {
        let kept = (-1.0 / half_life).exp2();
        self.failures = self.failures * kept + f32::from(failed);
        self.attempts = self.attempts * kept + 1.0;
    }

    /// The rate, drawn towards a prior that counts as `strength` attempts.
    pub fn towards(self, prior: f32, strength: f32) -> f32 {
        (self.failures + prior * strength) / (self.attempts + strength)
    }
}

impl FailureModel {
    pub fn learn(&mut self, failed: bool) {
        self.lasting.learn(failed, 60.0);
        self.lately.learn(failed, 4.0);
        self.latest = self.latest << 1 | u16::from(failed);
        self.attempts = self.attempts.saturating_add(1);
    }

    /// `usual` is the rate among tasks in general.
    pub fn rate(&self, usual: f32) -> f32 {
        self.lately.towards(self.lasting_rate(usual), 15.0)
    }

    pub fn lasting_rate(&self, usual: f32) -> f32 {
        self.lasting.towards(usual, 8.0)
    }

    /// The failures in a row up to now.
    pub fn streak(&self) -> u32 {
        self.latest.trailing_ones()
    }

    /// How many of the latest attempts failed, and out of how many.
    pub fn record(&self) -> (u32, u32) {
        (self.latest.count_ones(), u16::BITS.min(self.attempts.into()))
    }

    /// A streak too long to be chance means that the task is broken, and will stay so. `rate` is its
    /// own, and `chance` the corrected one.
    pub fn allowing_for_breakage(&self, rate: f32, chance: f32) -> f32 {
        let broken = BROKEN / (BROKEN + rate.min(0.3).powi(self.streak() as i32));
        let broken = if self.streak() < 2 { 0.0 } else { broken };
        chance + broken * (STAYS_BROKEN - chance).max(0.0)
    }
}

/// The odds, before looking, that a task is broken.
const BROKEN: f32 = 0.004;
const STAYS_BROKEN: f32 = 0.9;

impl RetryHabit {
    /// A retry came this long after the given number of failures.
    pub fn learn_retry(&mut self, failures: u16, pause: Millis) {
        self.retries += 1;
        self.most_retries = self.most_retries.max(failures);
        self.pauses.learn(pause.as_seconds().max(0.0) as f32, 0);
    }

    /// No retries, unless most failures have had one.
    pub fn policy(&self) -> Retry {
        match self.pauses.distribution().filter(|_| self.retries * 2 >= self.failures) {
            None => Retry::default(),
            Some(pauses) => Retry {
                retries: self.most_retries,
                delay: Millis::from_seconds(pauses.median().into()),
                ..Retry::default()
            },
        }
    }
}
