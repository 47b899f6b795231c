//! A task's peak memory over its latest attempts, and where it is heading.

use super::curve::median;
use crate::normal::share_below;

const MOST_PEAKS: usize = 12;
const FEWEST_PEAKS: usize = 4;
/// The least spread of the logarithm that is believed, however steady the peaks have been.
const LEAST_SPREAD: f64 = 0.02;

/// The logarithms of the peaks in bytes, oldest first.
#[derive(Clone, Debug, Default)]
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
        if self.0.len() == MOST_PEAKS {
            self.0.remove(0);
        }
        self.0.push((bytes.max(1) as f32).ln());
    }

    /// By Theil and Sen's line, which one odd attempt does not tilt.
    pub fn next(&self) -> Option<NextPeak> {
        let count = Some(self.0.len()).filter(|&count| count >= FEWEST_PEAKS)?;
        let log = |index: usize| f64::from(self.0[index]);
        let pairs = (0..count).flat_map(|late| (0..late).map(move |early| (early, late)));
        let slope =
            median(pairs.map(|(early, late)| (log(late) - log(early)) / (late - early) as f64));
        let carried = |index| log(index) + slope * (count - index) as f64;
        let next = median((count - 3..count).map(carried));
        let spread = 1.8 * median((0..count).map(|index| (carried(index) - next).abs()));
        Some(NextPeak { bytes: next.exp(), growth: slope.exp(), spread: spread.max(LEAST_SPREAD) })
    }
}

impl NextPeak {
    pub fn chance_above(&self, limit: u64) -> f64 {
        share_below((self.bytes / limit.max(1) as f64).ln() / self.spread)
    }
}
