//! What a task's reports of its progress say about the time that is left.
//!
//! Past attempts show how much time remained at each reported share, and how much that varied. So a
//! report counts as far as it has proved reliable, even if it is far from linear.

use std::collections::VecDeque;

use landfall_model::time::Millis;
use serde::{Deserialize, Serialize};

use super::distribution::Distribution;

const MAX_ATTEMPTS: usize = 12;
const MAX_REPORTS: usize = 20;
/// Shares nearer to 0 or 1 say no more than these.
const SHARES: std::ops::RangeInclusive<f32> = 0.01..=0.99;
/// Before any attempt has ended, progress is taken to be linear, with this weight in attempts.
const LINEAR_WEIGHT: f32 = 0.25;
const MIN_VARIANCE: f32 = 0.002;
/// The degrees of freedom of the error. Its heavy tails allow for a task that stalls.
const FREEDOM: f32 = 6.0;

/// A running attempt's word on how far it is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ProgressReport {
    /// From 0 to 1.
    pub share: f32,
    /// The time from the attempt's start to the report.
    pub elapsed: Millis,
}

/// For each recent success that reported: its shares, each with the share of its work done by then.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ProgressModel(VecDeque<Vec<(f32, f32)>>);

impl ProgressModel {
    /// Takes each report's share and the share of the work that was really done, in order.
    pub fn learn(&mut self, reports: impl ExactSizeIterator<Item = (f32, f32)>) {
        let (stride, mut curve) = (reports.len().div_ceil(MAX_REPORTS).max(1), vec![(0.0, 0.0)]);
        for (share, done) in reports.step_by(stride) {
            if curve.last().is_some_and(|last| clamp(share) > last.0) {
                curve.push((clamp(share), clamp(done)));
            }
        }
        if curve.len() > 1 {
            curve.push((1.0, 1.0));
            self.0.truncate(MAX_ATTEMPTS - 1);
            self.0.push_front(curve);
        }
    }

    /// Returns the whole duration, given a report of `share` after `reported_at` seconds, and that
    /// the attempt has lasted `elapsed`.
    pub fn update(
        &self,
        prior: &Distribution,
        share: f32,
        reported_at: f32,
        elapsed: f32,
    ) -> Distribution {
        if share < *SHARES.start() || reported_at <= 0.0 {
            return prior.given_at_least(elapsed);
        }
        let (mean, variance) = self.log_ratio(clamp(share));
        let reported = Distribution::from_scores(|score| {
            reported_at * (1.0 + (mean + 1.5 * variance.sqrt() * score).exp())
        });
        let likelihood = |whole: f32| {
            let left = (whole - reported_at).max(1e-3);
            let error = ((left / reported_at).ln() - mean).powi(2) / variance;
            f64::from(1.0 + error / FREEDOM).powf(f64::from(-(FREEDOM + 1.0) / 2.0))
                * f64::from(whole / left)
        };
        prior.reweighted(elapsed, &reported, likelihood)
    }

    /// The mean and variance of the logarithm of the time left over the time spent.
    fn log_ratio(&self, share: f32) -> (f32, f32) {
        let ratio = |done: f32| ((1.0 - clamp(done)) / clamp(done)).ln();
        let past = self.0.iter().map(|curve| {
            let next = curve.partition_point(|point| point.0 < share).clamp(1, curve.len() - 1);
            let (from, to) = (curve[next - 1], curve[next]);
            ratio(from.1 + (to.1 - from.1) * (share - from.0) / (to.0 - from.0))
        });
        let count = self.0.len() as f32;
        let linear = LINEAR_WEIGHT / (count + 1.0);
        let mean = (past.clone().sum::<f32>() + linear * ratio(share)) / (count + linear);
        let scatter: f32 = past.map(|own| (own - mean).powi(2)).sum();
        (mean, (scatter + 1.0 / (count + 1.0)) / count.max(1.0) + MIN_VARIANCE)
    }
}

fn clamp(share: f32) -> f32 {
    share.clamp(*SHARES.start(), *SHARES.end())
}
