//! How long one task's successful attempts take.

use super::Features;
use super::distribution::{Distribution, edge_of_sample};
use super::series::Series;

/// Added before taking ratios, so that a duration of zero has one.
pub const EPSILON: f32 = 0.01;
/// How fast the logarithm of a duration grows with its normal score, beyond what was seen.
const TAIL: f32 = 0.2;

/// A task's duration, learned one attempt at a time.
///
/// Both methods take the instance's features, and callers ask once per instance. Today's only
/// candidate is the task's own history, which does not read them.
#[derive(Clone, Debug, Default)]
pub struct DurationModel {
    pub history: Series,
}

impl DurationModel {
    /// Learns from an attempt, and returns its normal score under the prediction made before it.
    pub fn learn(&mut self, seconds: f32, run: u32, _features: &Features) -> Option<f32> {
        self.history.learn(seconds, run)
    }

    /// `None` for a task that has never succeeded.
    pub fn predict(&self, _features: &Features) -> Option<Distribution> {
        Some(widen(&self.history.distribution()?, self.history.values().len() as f32))
    }
}

/// Makes room for what `count` samples have not shown: fewer mean wider, and there is always a
/// tail beyond the longest.
fn widen(seen: &Distribution, count: f32) -> Distribution {
    let median = seen.median() + EPSILON;
    let stretch = 1.05 + 1.0 / count;
    let ignorance = 0.3 / count.powf(1.25);
    let edge = edge_of_sample(count);
    Distribution::from_scores(|score| {
        let deviation = ((seen.at(score) + EPSILON) / median).ln();
        let unseen = ignorance * score + TAIL * (score - edge.max(1.5)).max(0.0);
        median * (stretch * deviation + unseen).exp() - EPSILON
    })
}
