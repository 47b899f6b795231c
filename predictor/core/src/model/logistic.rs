//! A logistic model of failure, shared by all tasks, which corrects each task's own rate.
//!
//! Each first attempt is predicted from what was known at its start, and the outcome then updates
//! the weights by one Bayesian step. The weights start from priors and calibrate over time.

use std::collections::VecDeque;

use landfall_model::time::{Millis, Moment};
use serde::{Deserialize, Serialize};

const INPUTS: usize = 6;
/// Each weight's prior mean and standard deviation, in the order of [`FailureFeatures::inputs`].
const PRIORS: [(f64, f64); INPUTS] =
    [(0.0, 0.2), (0.0, 0.2), (0.0, 0.3), (0.8, 0.6), (5.0, 1.5), (0.0, 0.7)];
/// How far each attempt moves a weight's variance back towards its prior.
const FORGETTING: f64 = 1e-5;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Logistic {
    weights: [f64; INPUTS],
    covariance: [[f64; INPUTS]; INPUTS],
}

/// What is known of an attempt before it starts.
#[derive(Clone, Copy, Debug)]
pub struct FailureFeatures {
    pub own_rate: f32,
    pub usual_rate: f32,
    pub failed_last_time: bool,
    /// The task's definition has changed since its last success.
    pub new_release: bool,
    /// The [`RecentFailureRate`] of the task's worst connection, and of its workflow.
    pub connection: f32,
    pub workflow: f32,
}

/// The recent failure rate of the tasks on one connection or in one workflow.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RecentFailureRate {
    /// Decayed counts at the last attempt end in each recent 30-second bucket.
    counts: VecDeque<Counts>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Counts {
    at: Moment,
    failures: f32,
    attempts: f32,
}

impl Default for Logistic {
    fn default() -> Self {
        let variance = |row: usize, column| if row == column { PRIORS[row].1.powi(2) } else { 0.0 };
        let covariance =
            std::array::from_fn(|row| std::array::from_fn(|column| variance(row, column)));
        Self { weights: PRIORS.map(|(mean, _)| mean), covariance }
    }
}

impl Logistic {
    pub fn probability(&self, features: &FailureFeatures) -> f32 {
        let score = logit(features.own_rate) + dot(&self.weights, &features.inputs());
        (1.0 / (1.0 + (-score).exp())) as f32
    }

    pub fn learn(&mut self, features: &FailureFeatures, failed: bool) {
        let (inputs, probability) = (features.inputs(), f64::from(self.probability(features)));
        let direction = self.covariance.map(|row| dot(&row, &inputs));
        let information = probability * (1.0 - probability);
        let damping = 1.0 / (1.0 + information * dot(&direction, &inputs));
        for (row, line) in self.covariance.iter_mut().enumerate() {
            self.weights[row] += direction[row] * damping * (f64::from(failed) - probability);
            let learned = direction[row] * information * damping;
            line.iter_mut().zip(direction).for_each(|(cell, other)| *cell -= learned * other);
            line[row] += FORGETTING * (PRIORS[row].1.powi(2) - line[row]);
        }
    }
}

impl FailureFeatures {
    fn inputs(&self) -> [f64; INPUTS] {
        // A rate below the usual carries little information, so it is clamped more tightly.
        let worse = (logit(self.own_rate) - logit(self.usual_rate)).clamp(-1.0, 3.0);
        let (again, new) = (self.failed_last_time.into(), self.new_release.into());
        [1.0, worse, again, new, self.connection.into(), self.workflow.into()]
    }
}

impl RecentFailureRate {
    const HALF_LIFE: Millis = Millis::hours(2);
    const DECAY_PER_ATTEMPT: f32 = 0.75;
    const BUCKET_WIDTH: Millis = Millis::seconds(30);
    const MAX_BUCKETS: usize = 64;

    pub fn learn(&mut self, failed: bool, at: Moment) {
        let last = self.counts.back().copied().unwrap_or_default();
        let (at, decay) = (at.max(last.at), Self::DECAY_PER_ATTEMPT * last.decay_factor(at));
        if last.at.0 / Self::BUCKET_WIDTH.0 == at.0 / Self::BUCKET_WIDTH.0 {
            self.counts.pop_back();
        } else if self.counts.len() == Self::MAX_BUCKETS {
            self.counts.pop_front();
        }
        let (failures, attempts) =
            (last.failures * decay + f32::from(failed), last.attempts * decay);
        self.counts.push_back(Counts { at, failures, attempts: attempts + 1.0 });
    }

    /// Returns the failure rate among the attempts that had ended by `moment`.
    pub fn at(&self, moment: Moment) -> f32 {
        let known = self.counts.iter().rev().find(|counts| counts.at <= moment);
        known.filter(|counts| counts.failures > 1e-4).map_or(0.0, |counts| {
            let decay = counts.decay_factor(moment);
            counts.failures * decay / (counts.attempts * decay + 1.0)
        })
    }
}

impl Counts {
    fn decay_factor(&self, now: Moment) -> f32 {
        (-(now - self.at).as_seconds().max(0.0) / RecentFailureRate::HALF_LIFE.as_seconds()).exp2()
            as f32
    }
}

fn logit(probability: f32) -> f64 {
    let probability = f64::from(probability).clamp(1e-6, 1.0 - 1e-6);
    (probability / (1.0 - probability)).ln()
}

fn dot(one: &[f64; INPUTS], other: &[f64; INPUTS]) -> f64 {
    one.iter().zip(other).map(|(one, other)| one * other).sum()
}
