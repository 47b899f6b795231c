//! Bootstraps past runs, to reproduce how the durations within one run vary together.
//!
//! A single correlation cannot express that one of five parallel tasks is always slow, or that a
//! long task precedes a short wait. A past run can. Each task gets the quantile of its past value
//! in its current distribution, which tonight's evidence then shifts.

use super::distribution::{Distribution, EPSILON, max_sample_score};
use super::series::{Mix, Series};

pub const MAX_BOOTSTRAP_RUNS: usize = 64;

/// The recent runs of one workflow that samples are drawn from.
#[derive(Clone, Debug, Default)]
pub struct BootstrapRuns {
    /// Run numbers within the workflow, ascending.
    runs: Vec<u32>,
    /// By run, the probability of drawing it or a later one. Uses the tasks' recency weights.
    pub shares: Vec<f32>,
}

/// A normal score in a byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QuantizedScore(i8);

impl QuantizedScore {
    /// The task has no value in that run.
    pub const MISSING: Self = Self(i8::MIN);
    const STEPS: f32 = 29.0;

    #[inline]
    pub fn score(self) -> Option<f32> {
        (self != Self::MISSING).then(|| f32::from(self.0) * (1.0 / Self::STEPS))
    }
}

impl BootstrapRuns {
    pub fn new(runs: Vec<u32>, mix: &Mix) -> Self {
        let mut shares = mix.weights(runs.len());
        for index in (1..shares.len()).rev() {
            shares[index - 1] += shares[index];
        }
        Self { runs, shares }
    }

    /// Visits each run's index and the score of its value under `current`.
    ///
    /// `current` is wider than the values, for the error of the estimate. A run of one task has all
    /// of that width. The errors of many `tasks` are independent, and mostly cancel.
    pub fn for_each_score(
        &self,
        series: &Series,
        current: &Distribution,
        tasks: usize,
        mut visit: impl FnMut(usize, QuantizedScore),
    ) {
        let Some(seen) = series.distribution() else { return };
        let factor = (current.median() + EPSILON) / (seen.median() + EPSILON);
        let edge = max_sample_score(series.values().len() as f32);
        let widening = (tasks as f32).sqrt().recip();
        for value in series.values() {
            if let Ok(run_index) = self.runs.binary_search(&value.run()) {
                let same_value = current.score_of(value.seconds * factor);
                let same_rank = seen.score_of(value.seconds).clamp(-edge, edge);
                let score = same_value + widening * (same_rank - same_value);
                let steps = (score * QuantizedScore::STEPS).round();
                visit(run_index, QuantizedScore(steps.clamp(-127.0, 127.0) as i8));
            }
        }
    }
}
