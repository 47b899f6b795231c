//! How long one task's successful attempts take.

use std::sync::{Arc, Mutex, PoisonError};

use landfall_scheduler::time::Moment;

use super::curve::{Effort, Fit};
use super::distribution::{Distribution, edge_of_sample};
use super::inputs::Inputs;
use super::samples::{Known, Samples};
use super::series::Series;

/// Added before taking ratios, so that a duration of zero has one.
pub const EPSILON: f32 = 0.01;
/// How fast the logarithm of a duration grows with its normal score, beyond what was seen.
const TAIL: f32 = 0.2;
/// The standard deviation of an extrapolation, as a share of its logarithm.
const DOUBT_BEYOND: f32 = 0.06;
const MOST_FITS: usize = 8;

/// A task's duration, learned one attempt at a time.
#[derive(Debug, Default)]
pub struct DurationModel {
    pub history: Series,
    pub samples: Samples,
    /// Made when first asked for, and dropped by the next success. An instance that lacks a feature
    /// gets a fit without it, in which the other features, the calendar and the recent level
    /// forecast that feature's effect, and the rest of the effect widens the residuals.
    fits: Mutex<Vec<(Known, Option<Arc<Fit>>)>>,
    /// Says how surprising each new duration is. It is refitted at fixed counts, so that what is
    /// learned does not depend on when forecasts were asked for.
    judge: Option<Box<Fit>>,
}

/// The past values behind a prediction.
#[derive(Clone, Debug)]
pub struct Basis {
    /// `None` for the task's own history.
    pub fit: Option<Arc<Fit>>,
    /// Turns those values into durations of this instance.
    pub factor: f32,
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
        let judged = self.judge.as_mut().and_then(|it| it.learn(&it.point(inputs)?, seconds, run));
        self.samples.push(seconds, run, tick, inputs);
        *self.fits.get_mut().unwrap_or_else(PoisonError::into_inner) = Vec::new();
        let count = self.history.count();
        if count.is_power_of_two() || count.is_multiple_of(64) {
            let table = self.samples.table(self.samples.known(inputs));
            self.judge = Fit::of(table, Effort::Quick).map(Box::new);
        }
        judged.or(score)
    }

    /// `None` for a task that has never succeeded.
    pub fn predict(&self, inputs: Inputs<'_>) -> Option<(Distribution, Basis)> {
        let Some((point, fit)) = self.fit(inputs).and_then(|it| Some((it.point(inputs)?, it)))
        else {
            return Some((self.usual()?, Basis::HISTORY));
        };
        let (reading, centred) = (fit.read(&point), widened(&fit.residuals)?);
        let (factor, doubt) =
            (reading.effect.exp() as f32, DOUBT_BEYOND * reading.beyond.abs() as f32);
        let duration = Distribution::from_scores(|score| {
            (centred.at(score) + EPSILON) * factor * (doubt * score).exp() - EPSILON
        });
        Some((duration, Basis { fit: Some(fit), factor }))
    }

    /// Under half of what the quickest tenth took, and well under the latest few, so that a lasting
    /// change of level is soon accepted.
    pub fn is_far_below_usual(&self, seconds: f32) -> bool {
        let values = self.history.values();
        values.len() >= 5
            && seconds + 1.0 < 0.5 * values[values.len() / 10].seconds
            && self.history.mean_of_last(5).is_some_and(|lately| seconds < 0.4 * lately)
    }

    /// The prediction from history alone.
    pub fn usual(&self) -> Option<Distribution> {
        widened(&self.history)
    }

    /// The best curve over what an instance has, unless history alone is as good.
    pub fn fit(&self, inputs: Inputs<'_>) -> Option<Arc<Fit>> {
        let known = self.samples.known(inputs);
        let mut fits = self.fits.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, fit)) = fits.iter().find(|(its, _)| *its == known) {
            return fit.clone();
        }
        let fit = Fit::of(self.samples.table(known), Effort::Full).map(Arc::new);
        fits.truncate(MOST_FITS - 1);
        fits.reserve_exact(1);
        fits.insert(0, (known, fit.clone()));
        fit
    }
}

impl Basis {
    pub const HISTORY: Self = Self { fit: None, factor: 1.0 };
}

fn widened(series: &Series) -> Option<Distribution> {
    Some(widen(&series.distribution()?, series.values().len() as f32))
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
