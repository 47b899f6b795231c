//! How much of one night's slowness lasts into the next.

use std::collections::BTreeMap;

use landfall_model::time::{Millis, Moment};
use serde::{Deserialize, Serialize};

/// The night before a tick: runs that ticked this many hours earlier.
const HOURS_BEFORE: std::ops::Range<i64> = -36..-12;
/// The night's mean score is shrunk as if it had this many more scores of zero.
const PRIOR_SCORES: f64 = 30.0;
/// The share is shrunk towards zero by this much, in squared mean scores of whole nights.
const RIDGE: f64 = 1.5;
/// The half-life of the regression, in nights.
const HALF_LIFE: f64 = 120.0;

/// A regression of each normal score on the mean score of the night before.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CarryOver {
    /// The sum and count of the scores, by the hour of their tick.
    hours: BTreeMap<i64, (f64, f64)>,
    products: f64,
    squares: f64,
}

impl CarryOver {
    pub fn learn(&mut self, score: f64, tick: Moment) {
        let (before, weight) = self.night_before(tick);
        let decay = 1.0 - weight * std::f64::consts::LN_2 / HALF_LIFE;
        self.products = self.products * decay + weight * before * score;
        self.squares = self.squares * decay + weight * before * before;
        let (sum, count) = self.hours.entry(hour(tick)).or_default();
        (*sum, *count) = (*sum + score, *count + 1.0);
        if self.hours.len() as i64 > -2 * HOURS_BEFORE.start {
            self.hours.pop_first();
        }
    }

    /// The expected score of an attempt in the run of `tick`.
    pub fn at(&self, tick: Moment) -> f64 {
        (self.products / (self.squares + RIDGE)).clamp(0.0, 0.9) * self.night_before(tick).0
    }

    /// Returns the mean score, and a weight that adds up to about 1 over a night's attempts.
    fn night_before(&self, tick: Moment) -> (f64, f64) {
        let hours =
            self.hours.range(hour(tick) + HOURS_BEFORE.start..hour(tick) + HOURS_BEFORE.end);
        let (sum, count) =
            hours.fold((0.0, PRIOR_SCORES), |all, (_, own)| (all.0 + own.0, all.1 + own.1));
        (sum / count, count.recip())
    }
}

fn hour(tick: Moment) -> i64 {
    tick.0.div_euclid(Millis::hours(1).0)
}
