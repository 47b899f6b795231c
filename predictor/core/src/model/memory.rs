//! Tracks and predicts a task's peak memory.

use serde::{Deserialize, Serialize};

use super::curve::median;
use crate::normal::cdf;

const MAX_PEAKS: usize = 12;
const MIN_PEAKS: usize = 4;
/// A floor on the spread of the log peak, even if past peaks were constant.
const MIN_SPREAD: f64 = 0.02;

/// The logarithms of the peaks in bytes, oldest first.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Peaks(Vec<f32>);

/// The peak of the next attempt.
#[derive(Clone, Copy, Debug)]
pub struct NextPeak {
    pub bytes: f64,
    /// The factor from one attempt to the next.
    pub growth: f64,
    spread: f64,
}

impl Peaks {
    pub fn learn(&mut self, bytes: u64) {
        if self.0.len() == MAX_PEAKS {
            self.0.remove(0);
        }
        self.0.push((bytes.max(1) as f32).ln());
    }

    /// Predicts the next peak with the Theil-Sen estimator, which is robust to outliers.
    pub fn next(&self) -> Option<NextPeak> {
        let count = Some(self.0.len()).filter(|&count| count >= MIN_PEAKS)?;
        let log = |index: usize| f64::from(self.0[index]);
        let pairs = (0..count).flat_map(|late| (0..late).map(move |early| (early, late)));
        let slope =
            median(pairs.map(|(early, late)| (log(late) - log(early)) / (late - early) as f64));
        let projected = |index| log(index) + slope * (count - index) as f64;
        let next = median((count - 3..count).map(projected));
        let spread = 1.8 * median((0..count).map(|index| (projected(index) - next).abs()));
        Some(NextPeak { bytes: next.exp(), growth: slope.exp(), spread: spread.max(MIN_SPREAD) })
    }
}

impl NextPeak {
    pub fn probability_above(&self, limit: u64) -> f64 {
        cdf((self.bytes / limit.max(1) as f64).ln() / self.spread)
    }
}
