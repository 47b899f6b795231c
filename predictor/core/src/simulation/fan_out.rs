//! Draws the items of a list that is not known yet.

use landfall_scheduler::fan_out::MAX_ITEMS;
use landfall_scheduler::plan::InstanceId;

use crate::model::{Distribution, ExpectedItems};

#[derive(Debug)]
pub struct FanOutTable {
    pub instance: InstanceId,
    expected: ExpectedItems,
    /// The cosine and sine that split the score of the whole duration between count and mean.
    split: (f32, f32),
}

/// One list in one sample.
#[derive(Clone, Copy, Default)]
pub struct SampledItems<'a> {
    pub count: u16,
    mean_seconds: f32,
    shape: &'a [f32],
    pub started: u16,
    pub has_failure: bool,
}

impl FanOutTable {
    pub fn new(instance: InstanceId, mut expected: ExpectedItems, duration_factor: f32) -> Self {
        expected.mean_seconds = expected.mean_seconds.scaled(duration_factor);
        let spread = |of: &Distribution| ((of.at(1.0) + 1e-3) / (of.at(-1.0) + 1e-3)).ln() + 1e-6;
        let (of_count, of_mean) = (spread(&expected.count), spread(&expected.mean_seconds));
        let whole = of_count.hypot(of_mean);
        Self { instance, expected, split: (of_count / whole, of_mean / whole) }
    }

    /// The mean number of items, and the mean seconds of one.
    pub fn means(&self) -> (f32, f32) {
        let ExpectedItems { count, mean_seconds, .. } = &self.expected;
        ((count.trimmed_mean() - 1.0).clamp(0.0, MAX_ITEMS as f32), mean_seconds.trimmed_mean())
    }

    /// `whole` is the normal score of the whole duration, which moves with the rest of the night.
    /// `other` is an independent score. Rotating the two keeps count and mean independent.
    pub fn sample(&self, whole: f32, other: f32, shape: usize) -> SampledItems<'_> {
        let (ExpectedItems { count, mean_seconds, shapes }, (cosine, sine)) =
            (&self.expected, self.split);
        let count = (count.at(cosine * whole + sine * other) - 1.0).round();
        SampledItems {
            count: count.clamp(0.0, MAX_ITEMS as f32) as u16,
            mean_seconds: mean_seconds.at(sine * whole - cosine * other),
            shape: &shapes[shape % shapes.len()],
            ..SampledItems::default()
        }
    }
}

impl SampledItems<'_> {
    /// The seconds of an item's successful attempt. An empty list has one item that takes none.
    pub fn seconds(&self, item: u16) -> f32 {
        let share = self.shape[usize::from(item) % self.shape.len()];
        if self.count == 0 { 0.0 } else { self.mean_seconds * share }
    }
}
