//! A logistic model of failure, shared by all tasks, which corrects each task's own rate.
//!
//! Every first attempt is predicted from what was known when it started, and the weights then take
//! one Bayesian step towards what happened. So they start at sensible values and become calibrated.

use std::collections::VecDeque;

use landfall_scheduler::time::{Millis, Moment};

const INPUTS: usize = 6;
/// Each weight's mean and standard deviation before any attempt, in the order of [`Signs::inputs`].
const PRIORS: [(f64, f64); INPUTS] =
    [(0.0, 0.2), (0.0, 0.2), (0.0, 0.3), (0.8, 0.6), (5.0, 1.5), (0.0, 0.7)];
/// The share of its first uncertainty that a weight regains with each attempt.
const FORGETTING: f64 = 1e-5;

#[derive(Clone, Debug)]
pub struct Logistic {
    weights: [f64; INPUTS],
    covariance: [[f64; INPUTS]; INPUTS],
}

/// What is known of an attempt before it starts.
#[derive(Clone, Copy, Debug)]
pub struct Signs {
    pub own_rate: f32,
    pub usual_rate: f32,
    pub failed_last_time: bool,
    /// Its definition has changed since it last succeeded.
    pub new_release: bool,
    /// The [`Trouble`] of its worst connection, and of its workflow.
    pub connection: f32,
    pub workflow: f32,
}

/// How much of what lately used something has failed.
#[derive(Clone, Debug, Default)]
pub struct Trouble {
    /// The fading counts as they stood at the last end in each recent half minute.
    counts: VecDeque<Counts>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Counts {
    at: Moment,
    failures: f32,
    attempts: f32,
}

impl Default for Logistic {
    fn default() -> Self {
        let variance = |row: usize, column| if row == column { PRIORS[row].1.powi(2) } else { 0.0 };
        let covariance = std::array::from_fn(|row| std::array::from_fn(|it| variance(row, it)));
        Self { weights: PRIORS.map(|(mean, _)| mean), covariance }
    }
}

impl Logistic {
    pub fn probability(&self, signs: &Signs) -> f32 {
        let score = logit(signs.own_rate) + dot(&self.weights, &signs.inputs());
        (1.0 / (1.0 + (-score).exp())) as f32
    }

    pub fn learn(&mut self, signs: &Signs, failed: bool) {
        let (inputs, chance) = (signs.inputs(), f64::from(self.probability(signs)));
        let direction = self.covariance.map(|row| dot(&row, &inputs));
        let information = chance * (1.0 - chance);
        let damping = 1.0 / (1.0 + information * dot(&direction, &inputs));
        for (row, line) in self.covariance.iter_mut().enumerate() {
            self.weights[row] += direction[row] * damping * (f64::from(failed) - chance);
            let learned = direction[row] * information * damping;
            line.iter_mut().zip(direction).for_each(|(cell, other)| *cell -= learned * other);
            line[row] += FORGETTING * (PRIORS[row].1.powi(2) - line[row]);
        }
    }
}

impl Signs {
    fn inputs(&self) -> [f64; INPUTS] {
        // Being cleaner than usual says little, and must not be mirrored into a warning.
        let worse = (logit(self.own_rate) - logit(self.usual_rate)).clamp(-1.0, 3.0);
        let (again, new) = (self.failed_last_time.into(), self.new_release.into());
        [1.0, worse, again, new, self.connection.into(), self.workflow.into()]
    }
}

impl Trouble {
    const HALF_LIFE: Millis = Millis::hours(2);
    /// The share of the counts that survives each further attempt.
    const KEPT: f32 = 0.75;
    const GRAIN: Millis = Millis::seconds(30);
    const MOST_COUNTS: usize = 64;

    pub fn learn(&mut self, failed: bool, at: Moment) {
        let last = self.counts.back().copied().unwrap_or_default();
        let (at, kept) = (at.max(last.at), Self::KEPT * last.fading(at));
        if last.at.0 / Self::GRAIN.0 == at.0 / Self::GRAIN.0 {
            self.counts.pop_back();
        } else if self.counts.len() == Self::MOST_COUNTS {
            self.counts.pop_front();
        }
        let (failures, attempts) = (last.failures * kept + f32::from(failed), last.attempts * kept);
        self.counts.push_back(Counts { at, failures, attempts: attempts + 1.0 });
    }

    /// From 0 to under 1, judging by the attempts that had ended by then.
    pub fn at(&self, moment: Moment) -> f32 {
        let known = self.counts.iter().rev().find(|counts| counts.at <= moment);
        known.filter(|counts| counts.failures > 1e-4).map_or(0.0, |counts| {
            let kept = counts.fading(moment);
            counts.failures * kept / (counts.attempts * kept + 1.0)
        })
    }
}

impl Counts {
    fn fading(&self, now: Moment) -> f32 {
        (-(now - self.at).as_seconds().max(0.0) / Trouble::HALF_LIFE.as_seconds()).exp2() as f32
    }
}

fn logit(chance: f32) -> f64 {
    let chance = f64::from(chance).clamp(1e-6, 1.0 - 1e-6);
    (chance / (1.0 - chance)).ln()
}

fn dot(one: &[f64; INPUTS], other: &[f64; INPUTS]) -> f64 {
    one.iter().zip(other).map(|(one, other)| one * other).sum()
}
