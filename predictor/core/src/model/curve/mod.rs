//! Curves of a task's duration over its inputs, which compete on out-of-sample loss.
//!
//! A curve gives only the shape. Its out-of-sample residuals are tracked as a time series, which
//! gives the level and the interval.

mod affine;
mod algebra;
mod candidate;
mod gaussian_process;
mod ridge;
mod table;

use super::Method;
use super::distribution::EPSILON;
use super::inputs::{Input, Inputs};
use super::series::Series;
use affine::Affine;
pub use algebra::median;
pub use candidate::loss;
use candidate::{Candidate, is_better};
use gaussian_process::GaussianProcess;
use ridge::Ridge;
use serde::{Deserialize, Serialize};
pub use table::{Axis, Scale, Table, encode};

pub const MIN_ROWS: usize = 6;
const MIN_PROCESS_ROWS: usize = 12;
const MAX_PROCESS_AXES: usize = 6;
/// A power law is used to extrapolate only if its loss is under this share of the affine curve's.
/// An overhead makes small runs look like a low power, which then underestimates badly.
const POWER_LAW_LOSS_RATIO: f64 = 0.75;
/// The largest absolute log factor allowed when extrapolating.
const MAX_LOG_EXTRAPOLATION: f64 = 10.0;

/// A curve that predicts better than past durations alone, with its residuals.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Fit {
    axes: Vec<Axis>,
    curve: Curve,
    /// The curve used for extrapolation.
    growth: Curve,
    /// The curve's mean over the rows.
    centre: f64,
    /// The durations with the curve's effect removed.
    pub residuals: Series,
    /// Mean absolute errors of the logarithm.
    pub loss: f64,
    pub history_loss: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Curve {
    Ridge(Ridge),
    Affine(Affine),
    Process(Box<GaussianProcess>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effort {
    /// No Gaussian process.
    Quick,
    Full,
}

/// A curve's effect on one instance, as logarithms of factors.
#[derive(Clone, Copy, Debug, Default)]
pub struct CurveEffect {
    pub effect: f64,
    /// The part of the effect that comes from extrapolation.
    pub extrapolated: f64,
}

impl Fit {
    /// Fits the best curve. Returns `None` if past durations alone predict as well.
    pub fn of(table: Table, effort: Effort) -> Option<Self> {
        if table.len() < MIN_ROWS || table.axes.is_empty() {
            return None;
        }
        let history_loss = loss(&table.logs);
        let ridge = ridge::choose(&table, history_loss).map(|fit| fit.map(Curve::Ridge));
        let used =
            |axis: &usize| ridge.as_ref().is_some_and(|candidate| candidate.curve.uses(*axis));
        let mut axes = table.features();
        axes.sort_by_key(|axis| !used(axis));
        let is_volume =
            |&axis: &usize| table.axes[axis].numbers().is_some_and(|range| range.lowest >= 0.0);
        let volumes: Vec<usize> =
            axes.iter().copied().filter(is_volume).take(affine::MAX_AXES).collect();
        let affine = (ridge.as_ref().filter(|_| volumes.iter().any(used)))
            .and_then(|ridge| affine::fit(&table, volumes, &ridge.residuals))
            .map(|fit| fit.map(Curve::Affine));
        axes.truncate(MAX_PROCESS_AXES);
        let process = (effort == Effort::Full)
            .then(|| best_process(&table, axes, ridge.as_ref(), affine.as_ref(), history_loss))
            .flatten();
        let growth = match (&ridge, &affine) {
            (Some(ridge), Some(affine)) if ridge.loss > POWER_LAW_LOSS_RATIO * affine.loss => {
                match &affine.curve {
                    Curve::Affine(curve) => Curve::Affine(curve.for_extrapolation(&table)),
                    other => other.clone(),
                }
            }
            (Some(ridge), _) => ridge.curve.clone(),
            (None, _) => Curve::Affine(Affine::default()),
        };
        let mut best = ridge;
        for next in [affine, process].into_iter().flatten() {
            let to_beat = best.as_ref().map_or(history_loss, |best| best.loss);
            if is_better(next.loss, to_beat, table.len()) {
                best = Some(next);
            }
        }
        let Candidate { curve, residuals: errors, loss } = best?;
        let centre =
            (table.logs.iter().sum::<f64>() - errors.iter().sum::<f64>()) / errors.len() as f64;
        let mut residuals = Series::default();
        for (residual, &run) in errors.iter().zip(&table.runs) {
            residuals.learn(seconds(centre + residual), run);
        }
        let mut axes = table.axes;
        axes.shrink_to_fit();
        Some(Self { axes, curve, growth, centre, residuals, loss, history_loss })
    }

    /// Returns an instance's values by axis, or `None` if any is missing.
    pub fn point(&self, inputs: Inputs<'_>) -> Option<Vec<f32>> {
        self.axes.iter().map(|axis| inputs.get(axis.input)).collect()
    }

    pub fn evaluate(&self, point: &[f32]) -> CurveEffect {
        let inside: Vec<f32> =
            self.axes.iter().zip(point).map(|(axis, value)| axis.clamp(*value)).collect();
        let growth = |point| self.growth.log_at(&self.axes, point);
        let extrapolated = if inside == point { 0.0 } else { growth(point) - growth(&inside) };
        let extrapolated = extrapolated.clamp(-MAX_LOG_EXTRAPOLATION, MAX_LOG_EXTRAPOLATION);
        let effect = self.curve.log_at(&self.axes, &inside) - self.centre + extrapolated;
        CurveEffect {
            effect: effect.clamp(-3.0 * MAX_LOG_EXTRAPOLATION, 3.0 * MAX_LOG_EXTRAPOLATION),
            extrapolated,
        }
    }

    /// Adds a duration without refitting, and returns its normal score under the fit.
    pub fn learn(&mut self, point: &[f32], duration: f32, run: u32) -> Option<f32> {
        let log = f64::from(duration + EPSILON).ln() - self.evaluate(point).effect;
        self.residuals.learn(seconds(log), run)
    }

    /// The axes that the curve depends on, with their positions in a point.
    pub fn used(&self) -> impl Iterator<Item = (usize, &Axis)> {
        self.axes.iter().enumerate().filter(|(axis, _)| self.curve.uses(*axis))
    }

    pub fn method(&self) -> Method {
        match self.curve {
            Curve::Ridge(_) => Method::Ridge,
            Curve::Affine(_) => Method::Affine,
            Curve::Process(_) => Method::GaussianProcess,
        }
    }
}

/// Fits a Gaussian process. It costs a thousand times more than the other curves, so it is tried
/// only if several features explain most of a wide range, or the residuals show a pattern.
fn best_process(
    table: &Table,
    mut axes: Vec<usize>,
    ridge: Option<&Candidate<Curve>>,
    affine: Option<&Candidate<Curve>>,
    history_loss: f64,
) -> Option<Candidate<Curve>> {
    if table.len() < MIN_PROCESS_ROWS || axes.is_empty() {
        return None;
    }
    let simple =
        ridge.into_iter().chain(affine).min_by(|one, other| one.loss.total_cmp(&other.loss));
    let (errors, loss) = simple
        .map_or((&table.logs, history_loss), |candidate| (&candidate.residuals, candidate.loss));
    let interact = axes.len() > 1 && history_loss > 0.2 && loss < 0.6 * history_loss;
    if !interact && !gaussian_process::is_promising(table, &axes, errors) {
        return None;
    }
    let days =
        (0..table.axes.len()).filter(|&axis| matches!(table.axes[axis].input, Input::Calendar(_)));
    axes.extend(days.filter(|&axis| ridge.is_some_and(|candidate| candidate.curve.uses(axis))));
    let on_affine = simple.and_then(|simple| match &simple.curve {
        Curve::Affine(base) => gaussian_process::fit(table, &axes, Some((base, errors))),
        _ => None,
    });
    let both = gaussian_process::fit(table, &axes, None).into_iter().chain(on_affine);
    both.min_by(|one, other| one.loss.total_cmp(&other.loss))
        .map(|fit| fit.map(|process| Curve::Process(Box::new(process))))
}

impl Curve {
    fn log_at(&self, axes: &[Axis], point: &[f32]) -> f64 {
        match self {
            Self::Ridge(ridge) => ridge.log_at(axes, point),
            Self::Affine(affine) => affine.log_at(axes, point),
            Self::Process(process) => process.log_at(axes, point),
        }
    }

    fn uses(&self, axis: usize) -> bool {
        match self {
            Self::Ridge(ridge) => ridge.chosen.contains(&axis),
            Self::Affine(affine) => affine.uses(axis),
            Self::Process(process) => process.chosen.contains(&axis),
        }
    }
}

fn seconds(log: f64) -> f32 {
    (log.min(25.0).exp() as f32 - EPSILON).max(0.0)
}
