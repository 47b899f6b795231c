//! How often attempts fail, and what happens next.

use landfall_model::time::Millis;
use landfall_scheduler::workflow::Retry;
use serde::{Deserialize, Serialize};

use super::series::Series;
use crate::normal::P90;

/// Exponentially decaying counts of failures and attempts.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct DecayingRate {
    failures: f32,
    attempts: f32,
}

/// The long-term and short-term failure rates of a task's first attempts.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct FailureModel {
    long_term: DecayingRate,
    short_term: DecayingRate,
    /// A bitmap of recent failures, with the latest attempt in the lowest bit.
    latest: u16,
    attempts: u16,
}

/// Infers a retry policy from a history that has no workflow definitions.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RetryEstimator {
    pub failures: u32,
    retries: u32,
    max_retries: u16,
    delays: Series,
}

impl DecayingRate {
    /// `half_life` is in attempts.
    pub fn learn(&mut self, failed: bool, half_life: f32) {
        let decay = (-1.0 / half_life).exp2();
        self.failures = self.failures * decay + f32::from(failed);
        self.attempts = self.attempts * decay + 1.0;
    }

    /// Returns the rate, shrunk towards a prior with the weight of `strength` attempts.
    pub fn shrink_towards(self, prior: f32, strength: f32) -> f32 {
        (self.failures + prior * strength) / (self.attempts + strength)
    }
}

impl FailureModel {
    pub fn learn(&mut self, failed: bool) {
        self.long_term.learn(failed, 60.0);
        self.short_term.learn(failed, 4.0);
        self.latest = self.latest << 1 | u16::from(failed);
        self.attempts = self.attempts.saturating_add(1);
    }

    /// `usual` is the failure rate across all tasks.
    pub fn rate(&self, usual: f32) -> f32 {
        self.short_term.shrink_towards(self.long_term_rate(usual), 15.0)
    }

    pub fn long_term_rate(&self, usual: f32) -> f32 {
        self.long_term.shrink_towards(usual, 8.0)
    }

    /// Returns the number of consecutive failures.
    pub fn streak(&self) -> u32 {
        self.latest.trailing_ones()
    }

    /// How many of the latest attempts failed, and out of how many.
    pub fn recent_counts(&self) -> (u32, u32) {
        (self.latest.count_ones(), u16::BITS.min(self.attempts.into()))
    }

    /// Raises the failure `probability` if the streak is too long to be chance at the task's own
    /// `rate`, since the task is then probably broken.
    pub fn adjust_for_streak(&self, rate: f32, probability: f32) -> f32 {
        let broken =
            BROKEN_PRIOR_ODDS / (BROKEN_PRIOR_ODDS + rate.min(0.3).powi(self.streak() as i32));
        let broken = if self.streak() < 2 { 0.0 } else { broken };
        probability + broken * (BROKEN_FAILURE_PROBABILITY - probability).max(0.0)
    }
}

const BROKEN_PRIOR_ODDS: f32 = 0.004;
const BROKEN_FAILURE_PROBABILITY: f32 = 0.9;

impl RetryEstimator {
    /// Records a retry that started `delay` after failure number `failures`.
    /// One that comes far later than the others was started by hand, and is left out.
    pub fn learn_retry(&mut self, failures: u16, delay: Millis) {
        let usual = self
            .delays
            .distribution()
            .filter(|_| self.retries >= 5 && failures >= self.max_retries);
        if usual.is_some_and(|usual| delay.as_seconds() as f32 > 2.0 * usual.at(P90) + 60.0) {
            return;
        }
        self.retries += 1;
        self.max_retries = self.max_retries.max(failures);
        self.delays.learn(delay.as_seconds().max(0.0) as f32, 0);
    }

    /// Returns the inferred policy. It has retries only if most failures were retried.
    pub fn policy(&self) -> Retry {
        match self.delays.distribution().filter(|_| self.retries * 2 >= self.failures) {
            None => Retry::default(),
            Some(delays) => Retry {
                retries: self.max_retries,
                delay: Millis::from_seconds(delays.median().into()),
                ..Retry::default()
            },
        }
    }
}
