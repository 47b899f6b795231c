//! A fitted curve with its out-of-sample loss, by which curves are compared.

use super::algebra::median;

/// The exponential smoothing factor of the moving level.
pub const LEVEL_SMOOTHING: f64 = 0.3;

pub struct Candidate<Curve> {
    pub curve: Curve,
    /// By row, out of sample.
    pub residuals: Vec<f64>,
    pub loss: f64,
}

impl<Curve> Candidate<Curve> {
    pub fn new(curve: Curve, residuals: Vec<f64>) -> Option<Self> {
        let is_finite = residuals.iter().all(|residual| residual.is_finite());
        is_finite.then(|| Self { curve, loss: loss(&residuals), residuals })
    }

    pub fn map<Other>(self, convert: impl FnOnce(Curve) -> Other) -> Candidate<Other> {
        Candidate { curve: convert(self.curve), residuals: self.residuals, loss: self.loss }
    }
}

/// The mean absolute residual around a steady level or a moving one, whichever fits better.
pub fn loss(residuals: &[f64]) -> f64 {
    let middle = median(residuals.iter().copied());
    let (mut steady, mut moving) = (0.0, 0.0);
    let mut level = median(residuals.iter().take(5).copied());
    for residual in residuals {
        steady += (residual - middle).abs();
        moving += (residual - level).abs();
        level += LEVEL_SMOOTHING * (residual - level);
    }
    f64::min(steady, moving) / residuals.len() as f64
}

/// Returns whether a more complex curve wins by more than chance over this many rows.
pub fn is_better(loss: f64, to_beat: f64, rows: usize) -> bool {
    let margin = 0.01 + 1.0 / rows.max(1) as f64 + 16.0 / rows.max(1).pow(2) as f64;
    loss * (1.0 + margin) + 1e-6 < to_beat
}
