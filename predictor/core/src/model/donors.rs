//! Past runs as templates for how the attempts of one run vary together.
//!
//! A single correlation cannot say that one of five parallel tasks is always the slow one, or that
//! a long task is followed by a short wait. A past run can. It lends each task the place that its
//! value has in the task's present distribution, which tonight's evidence then shifts.

use super::Distribution;
use super::series::{Mix, Series};

/// The most recent runs that serve as templates.
pub const MOST_DONORS: usize = 64;

/// The runs that serve as one workflow's templates.
#[derive(Clone, Debug, Default)]
pub struct Donors {
    /// Their numbers in the workflow, in ascending order.
    runs: Vec<u32>,
    /// For each, the share of draws that go to it or to a later one. Recent runs are drawn more
    /// often, as far as the tasks' own models favour recent values.
    pub shares: Vec<f32>,
}

/// A normal score in a byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lent(i8);

impl Lent {
    /// The task has no value in that run.
    pub const NOTHING: Self = Self(i8::MIN);
    const STEPS: f32 = 29.0;

    #[inline]
    pub fn score(self) -> Option<f32> {
        (self != Self::NOTHING).then(|| f32::from(self.0) * (1.0 / Self::STEPS))
    }
}

impl Donors {
    pub fn new(runs: Vec<u32>, mix: &Mix) -> Self {
        let mut shares = mix.weights(runs.len());
        for index in (1..shares.len()).rev() {
            shares[index - 1] += shares[index];
        }
        Self { runs, shares }
    }

    /// Each donor's position, with the score under `present` of `factor` times its value in `series`.
    pub fn lend(
        &self,
        (series, factor): (&Series, f32),
        present: &Distribution,
        mut take: impl FnMut(usize, Lent),
    ) {
        for value in series.values() {
            if let Ok(donor) = self.runs.binary_search(&value.run) {
                let steps = (present.score_of(value.seconds * factor) * Lent::STEPS).round();
                take(donor, Lent(steps.clamp(-127.0, 127.0) as i8));
            }
        }
    }
}
