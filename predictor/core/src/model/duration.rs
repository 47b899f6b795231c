//! How long one task's successful attempts take.

use std::sync::Arc;

use landfall_model::time::Moment;
use serde::{Deserialize, Serialize};

use super::curve::{Effort, Fit};
use super::distribution::{Distribution, EPSILON, max_sample_score};
use super::fit_cache::FitCache;
use super::inputs::Inputs;
use super::samples::{FeatureMask, Samples};
use super::series::Series;

/// The slope of log duration per normal score in the unobserved upper tail.
const TAIL_SLOPE: f32 = 0.2;
/// The standard deviation of an extrapolation, as a share of its logarithm.
const EXTRAPOLATION_UNCERTAINTY: f32 = 0.06;
const MAX_CACHED_FITS: usize = 8;

/// A task's duration, learned one attempt at a time.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct DurationModel {
    pub history: Series,
    pub samples: Samples,
    /// Cached on demand, and cleared by the next success. An instance that lacks a feature gets a
    /// fit without it, so that feature's unexplained effect widens the residuals.
    fits: FitCache<FeatureMask, Fit>,
    /// Scores each new duration. Refitted at fixed counts, so that learning does not depend on when
    /// forecasts were requested.
    scoring_fit: Option<Box<Fit>>,
}

/// The past values behind a prediction.
#[derive(Clone, Debug)]
pub struct DurationFit {
    /// `None` for the task's own history.
    pub fit: Option<Arc<Fit>>,
}

impl DurationModel {
    /// Learns from an attempt, and returns its normal score under the prediction made before it.
    pub fn learn(
        &mut self,
        seconds: f32,
        run: u32,
        tick: Moment,
        inputs: Inputs<'_>,
    ) -> Option<f32> {
        let score = self.history.learn(seconds, run);
        let fit_score =
            self.scoring_fit.as_mut().and_then(|fit| fit.learn(&fit.point(inputs)?, seconds, run));
        self.samples.push(seconds, run, tick, inputs);
        self.fits = FitCache::default();
        let count = self.history.count();
        if count.is_power_of_two() || count.is_multiple_of(64) {
            let table = self.samples.table(self.samples.feature_mask(inputs));
            self.scoring_fit = Fit::of(table, Effort::Quick).map(Box::new);
        }
        fit_score.or(score)
    }

    /// `None` for a task that has never succeeded.
    pub fn predict(&self, inputs: Inputs<'_>) -> Option<(Distribution, DurationFit)> {
        let Some((point, fit)) = self.fit(inputs).and_then(|fit| Some((fit.point(inputs)?, fit)))
        else {
            return Some((self.usual()?, DurationFit::HISTORY));
        };
        let (prediction, centred) = (fit.evaluate(&point), widened(&fit.residuals)?);
        let (factor, uncertainty) = (
            prediction.effect.exp() as f32,
            EXTRAPOLATION_UNCERTAINTY * prediction.extrapolated.abs() as f32,
        );
        let duration = Distribution::from_scores(|score| {
            (centred.at(score) + EPSILON) * factor * (uncertainty * score).exp() - EPSILON
        });
        Some((duration, DurationFit { fit: Some(fit) }))
    }

    /// Returns whether `seconds` is under half the 10th percentile and well under the recent mean.
    /// The second test makes a lasting change of level count as normal quickly.
    pub fn is_far_below_usual(&self, seconds: f32) -> bool {
        let values = self.history.values();
        values.len() >= 5
            && seconds + 1.0 < 0.5 * values[values.len() / 10].seconds
            && self.history.mean_of_last(5).is_some_and(|recent_mean| seconds < 0.4 * recent_mean)
    }

    /// The prediction from history alone.
    pub fn usual(&self) -> Option<Distribution> {
        widened(&self.history)
    }

    /// Returns the best curve for an instance's features, unless past durations predict as well.
    pub fn fit(&self, inputs: Inputs<'_>) -> Option<Arc<Fit>> {
        let present = self.samples.feature_mask(inputs);
        self.fits
            .get(present, MAX_CACHED_FITS, |&mask| Fit::of(self.samples.table(mask), Effort::Full))
    }
}

impl DurationFit {
    pub const HISTORY: Self = Self { fit: None };
}

fn widened(series: &Series) -> Option<Distribution> {
    Some(widen(&series.distribution()?, series.values().len() as f32))
}

/// Widens a distribution for sampling error (more for a small `count`) and adds an upper tail.
fn widen(seen: &Distribution, count: f32) -> Distribution {
    let median = seen.median() + EPSILON;
    let stretch = 1.05 + 1.0 / count;
    let small_sample_spread = 0.3 / count.powf(1.25);
    let edge = max_sample_score(count);
    Distribution::from_scores(|score| {
        let deviation = ((seen.at(score) + EPSILON) / median).ln();
        let unseen = small_sample_spread * score + TAIL_SLOPE * (score - edge.max(1.5)).max(0.0);
        median * (stretch * deviation + unseen).exp() - EPSILON
    })
}
