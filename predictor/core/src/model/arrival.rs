//! Recognises tasks that end at a time, such as when a file arrives, and not after a duration.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::compact::growth;
use super::curve::median;
use super::distribution::Distribution;
use crate::normal::cdf;

const WINDOW: usize = 40;
/// The successes needed to recognise a task that is not declared to wait.
const MIN_SUCCESSES: usize = 8;
/// An arrival is late past this many deviations.
const LATE_DEVIATIONS: f64 = 4.0;
/// The share of arrivals that are late, as assumed with the weight of
/// `LATE_PRIOR_WEIGHT` arrivals.
const LATE_PRIOR: f64 = 0.04;
const LATE_PRIOR_WEIGHT: f64 = 30.0;
/// Lateness is log-normal with this deviation. Its median is first taken to be the usual wait, and
/// at least `MIN_LATENESS` seconds.
const LATENESS_DEVIATION: f64 = 1.2;
const MIN_LATENESS: f64 = 60.0;

/// A task's latest successes, oldest first.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ArrivalModel(VecDeque<Wait>);

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Wait {
    /// Seconds from the tick to the start.
    start: f32,
    seconds: f32,
}

/// When the thing that a task waits for comes: usually around one time, and now and then far later.
#[derive(Clone, Copy, Debug)]
pub struct Arrival {
    /// Times count from the start of the wait, and not from the tick.
    pub is_after_start: bool,
    /// The seconds that the task takes if it need not wait.
    pub own_seconds: f32,
    usual: f64,
    deviation: f64,
    late_share: f64,
    lateness: f64,
}

impl ArrivalModel {
    pub fn learn(&mut self, start: f32, seconds: f32) {
        if self.0.len() == WINDOW {
            self.0.pop_front();
        }
        self.0.reserve_exact(growth(self.0.len(), self.0.capacity()));
        self.0.push_back(Wait { start, seconds });
    }

    /// Returns the arrival if the task is declared to wait, or if a later start clearly makes it
    /// shorter and leaves its end where it was.
    pub fn arrival(&self, is_declared: bool) -> Option<Arrival> {
        let count = self.0.len();
        if count < if is_declared { 1 } else { MIN_SUCCESSES } {
            return None;
        }
        let lengths = || self.0.iter().map(|wait| f64::from(wait.seconds));
        let (shortest, longest) =
            (lengths().fold(f64::MAX, f64::min), lengths().fold(0.0, f64::max));
        // An attempt that did not wait shows only that the arrival came before its end.
        let at_once = if shortest < 0.2 * longest { 1.2 * shortest + 1.0 } else { 0.0 };
        let has_waited = |wait: &&Wait| f64::from(wait.seconds) > at_once.max(0.5);
        let ends: Vec<f64> = self.0.iter().filter(has_waited).map(Wait::end).collect();
        let own_seconds = if is_declared && at_once == 0.0 { shortest.min(1.0) } else { shortest };
        let usual_end = if ends.is_empty() { 0.0 } else { median(ends.iter().copied()) };
        let usual_length = median(lengths());
        let by_time = self.loss(|wait| (usual_end - f64::from(wait.start)).max(own_seconds));
        let by_length = self.loss(|_| usual_length);
        let margin = 1.2 + 12.0 / count as f64;
        if !is_declared && (by_time * margin >= by_length || ends.len() < MIN_SUCCESSES / 2) {
            return None;
        }
        let is_after_start = is_declared && !ends.is_empty() && by_length * margin < by_time;
        let times: Vec<f64> = match is_after_start {
            true => lengths().collect(),
            false => ends,
        };
        let usual = if is_after_start { usual_length } else { usual_end };
        Some(Arrival { is_after_start, ..Arrival::around(usual, &times, count, own_seconds) })
    }

    /// The sum of the absolute errors, without the worst tenth: a late file is late in both models.
    fn loss(&self, seconds: impl Fn(&Wait) -> f64) -> f64 {
        let errors = self.0.iter().map(|wait| (seconds(wait) - f64::from(wait.seconds)).abs());
        let mut errors: Vec<f64> = errors.collect();
        errors.sort_by(f64::total_cmp);
        errors[..errors.len() - errors.len() / 10].iter().sum()
    }
}

impl Wait {
    fn end(&self) -> f64 {
        f64::from(self.start) + f64::from(self.seconds)
    }
}

impl Arrival {
    /// `times` are the arrivals that were waited for, out of `count`.
    fn around(usual: f64, times: &[f64], count: usize, own_seconds: f64) -> Self {
        let seen = times.len().max(1) as f64;
        let gaps = || times.iter().map(|time| (time - usual).abs());
        // The median absolute deviation, scaled to a normal distribution's deviation.
        let scatter = if times.is_empty() { 0.0 } else { 1.48 * median(gaps()) };
        let deviation = scatter * (1.05 + 1.0 / seen) + usual.abs() * 0.15 / (seen * seen) + 0.1;
        let late: Vec<f64> = times
            .iter()
            .map(|time| time - usual)
            .filter(|&gap| gap > LATE_DEVIATIONS * deviation)
            .collect();
        let logs = late.iter().map(|gap| gap.ln()).sum::<f64>() + usual.max(MIN_LATENESS).ln();
        Self {
            is_after_start: false,
            own_seconds: own_seconds as f32,
            usual,
            deviation,
            late_share: (late.len() as f64 + LATE_PRIOR * LATE_PRIOR_WEIGHT)
                / (count as f64 + LATE_PRIOR_WEIGHT),
            lateness: (logs / (late.len() + 1) as f64).exp(),
        }
    }

    pub fn is_late(&self, elapsed: f64) -> bool {
        elapsed > self.usual + LATE_DEVIATIONS * self.deviation
    }

    /// The seconds until the arrival, given that it has not come in the first `elapsed`.
    pub fn given_at_least(&self, elapsed: f32) -> Distribution {
        Distribution::from_survival(elapsed, |seconds| {
            let gap = f64::from(seconds) - self.usual;
            let late = cdf(-(gap.max(1e-9) / self.lateness).ln() / LATENESS_DEVIATION);
            (1.0 - self.late_share) * cdf(-gap / self.deviation) + self.late_share * late
        })
    }
}
