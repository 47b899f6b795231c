//! A Gaussian process on standardised logarithms, for inputs that interact.
//!
//! The kernel is linear plus Matérn 3/2, with one length scale per input. The scales maximize the
//! likelihood of the latest rows.

use ndarray::{Array2, s};
use serde::{Deserialize, Serialize};

use super::affine::Affine;
use super::algebra::{dot, invert, lines, median, multiply};
use super::candidate::Candidate;
use super::table::{Axis, Table, encode};

/// Each tuning step is cubic in this number.
const TUNING_ROWS: usize = 128;
const TUNING_STEPS: usize = 24;
/// A row whose residual exceeds this many median residuals may be an outlier.
const OUTLIER_THRESHOLD: f64 = 7.0;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GaussianProcess {
    pub chosen: Vec<usize>,
    /// If set, the process models this curve's residuals.
    base: Option<Affine>,
    mean: f64,
    kernel: Kernel,
    /// Row by row, with one row for each weight.
    rows: Vec<f64>,
    weights: Vec<f64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Kernel {
    /// By column: 3 over the square of its length scale.
    precision: Vec<f64>,
    /// Variances.
    signal: f64,
    noise: f64,
}

impl GaussianProcess {
    pub fn log_at(&self, axes: &[Axis], point: &[f32]) -> f64 {
        let own = encode(axes, &self.chosen, point);
        let weighted_rows = self.rows.chunks_exact(own.len()).zip(&self.weights);
        let posterior_mean: f64 =
            weighted_rows.map(|(row, weight)| weight * self.kernel.between(&own, row).0).sum();
        self.base.as_ref().map_or(0.0, |base| base.log_at(axes, point)) + self.mean + posterior_mean
    }
}

/// With a `base`, the process is fitted to that curve's out-of-sample residuals.
pub fn fit(
    table: &Table,
    chosen: &[usize],
    base: Option<(&Affine, &[f64])>,
) -> Option<Candidate<GaussianProcess>> {
    let (rows, count) = (table.matrix(chosen), table.len() as f64);
    let logs = base.map_or(&table.logs[..], |(_, residuals)| residuals);
    let mean = logs.iter().sum::<f64>() / count;
    let deviation =
        (logs.iter().map(|log| (log - mean).powi(2)).sum::<f64>() / count).sqrt() + 1e-6;
    let targets: Vec<f64> = logs.iter().map(|log| (log - mean) / deviation).collect();
    let widths: Vec<usize> = chosen.iter().map(|&axis| table.axes[axis].width()).collect();
    let first = table.len().saturating_sub(TUNING_ROWS);
    let kernel = tune(&rows.slice(s![first.., ..]).to_owned(), &targets[first..], &widths)?;
    let solve = |extra_noise: &[f64]| {
        let mut covariance = kernel.covariance(&rows).0;
        covariance.diag_mut().iter_mut().zip(extra_noise).for_each(|(cell, extra)| *cell += extra);
        let inverse = invert(covariance)?;
        let weights: Vec<f64> =
            multiply(&inverse, &targets).iter().map(|weight| weight * deviation).collect();
        let residuals = weights
            .iter()
            .zip(inverse.diag())
            .map(|(weight, diagonal)| weight / diagonal)
            .collect();
        let (chosen, base) = (chosen.to_vec(), base.map(|(base, _)| base.clone()));
        let (kernel, rows) = (kernel.clone(), rows.iter().copied().collect());
        let process = GaussianProcess { chosen, base, mean, kernel, rows, weights };
        Candidate::new(process, residuals)
    };
    let plain = solve(&[])?;
    let limit = OUTLIER_THRESHOLD * median(plain.residuals.iter().map(|residual| residual.abs()));
    let outlier_noise = |residual: &f64| ((residual.abs() - limit).max(0.0) / deviation).powi(2);
    let outlier_noises: Vec<f64> = plain.residuals.iter().map(outlier_noise).collect();
    let robust =
        outlier_noises.iter().any(|&noise| noise > 0.0).then(|| solve(&outlier_noises)).flatten();
    Some(robust.filter(|robust| robust.loss < plain.loss).unwrap_or(plain))
}

/// Returns whether neighbouring rows have correlated residuals, which a process could fit.
pub fn is_promising(table: &Table, chosen: &[usize], residuals: &[f64]) -> bool {
    let (matrix, middle) = (table.matrix(chosen), median(residuals.iter().copied()));
    let limit = 3.0 * median(residuals.iter().map(|residual| (residual - middle).abs())) + 1e-9;
    let clipped: Vec<f64> =
        residuals.iter().map(|residual| (residual - middle).clamp(-limit, limit)).collect();
    let agreement = lines(&matrix).enumerate().filter_map(|(index, own)| {
        let others = lines(&matrix).enumerate().filter(|(other, _)| *other != index);
        let distances = others.map(|(other, row)| {
            (row.iter().zip(own).map(|(one, two)| (one - two).powi(2)).sum::<f64>(), other)
        });
        let (_, nearest) = distances.min_by(|one, other| one.0.total_cmp(&other.0))?;
        Some(clipped[index] * clipped[nearest])
    });
    let correlation = agreement.sum::<f64>() / (dot(&clipped, &clipped) + 1e-18);
    correlation * (table.len() as f64).sqrt() > 3.2
}

/// Maximizes the marginal likelihood with Rprop, which needs only the gradients' signs.
fn tune(rows: &Array2<f64>, targets: &[f64], widths: &[usize]) -> Option<Kernel> {
    // The logarithms of the signal, the noise and each length scale, with a weak prior on each.
    let mut priors = vec![(-0.7, 2.0), (-2.3, 3.0)];
    priors.resize(2 + widths.len(), (1.0, 1.5));
    let mut logs: Vec<f64> = priors.iter().map(|&(centre, _)| centre).collect();
    let mut step_sizes = vec![(0.5_f64, 0.0); logs.len()];
    for _ in 0..TUNING_STEPS {
        let by_column = Kernel::of(&logs, widths).gradients(rows, targets)?;
        let mut columns = by_column[3..].iter();
        let by_axis = widths.iter().map(|&width| columns.by_ref().take(width).sum::<f64>());
        let gradients = by_column[..2].iter().copied().chain(by_axis);
        for (index, gradient) in gradients.enumerate() {
            let ((centre, spread), (step_size, before)) = (priors[index], &mut step_sizes[index]);
            let gradient = gradient - (logs[index] - centre) / (spread * spread);
            let turned = gradient * *before < 0.0;
            *step_size = (*step_size * if turned { 0.5 } else { 1.2 }).min(1.0);
            *before = gradient;
            logs[index] = (logs[index] + step_size.copysign(gradient)).clamp(-6.5, 5.0);
        }
        if step_sizes.iter().all(|&(step_size, _)| step_size < 0.05) {
            break;
        }
    }
    Some(Kernel::of(&logs, widths))
}

impl Kernel {
    fn of(logs: &[f64], widths: &[usize]) -> Self {
        let mut precision = vec![0.0];
        for (log, &width) in logs[2..].iter().zip(widths) {
            precision.extend(std::iter::repeat_n(3.0 * (-2.0 * log).exp(), width));
        }
        Self { precision, signal: (2.0 * logs[0]).exp(), noise: (2.0 * logs[1]).exp() }
    }

    /// The covariance of two rows, and the exponential in its Matérn part.
    #[inline]
    fn between(&self, one: &[f64], other: &[f64]) -> (f64, f64) {
        let gaps = one.iter().zip(other).zip(&self.precision);
        let distance = gaps
            .map(|((one, other), precision)| precision * (one - other).powi(2))
            .sum::<f64>()
            .sqrt();
        let decay = self.signal * (-distance).exp();
        (dot(one, other) + (1.0 + distance) * decay, decay)
    }

    /// Returns the covariance (lower triangle), and each cell's Matérn and exponential terms.
    fn covariance(&self, rows: &Array2<f64>) -> (Array2<f64>, Vec<(f64, f64)>) {
        let (mut covariance, mut parts) = (Array2::zeros((rows.nrows(), rows.nrows())), Vec::new());
        for (index, (own, mut line)) in lines(rows).zip(covariance.rows_mut()).enumerate() {
            for (other, cell) in lines(rows).zip(&mut line).take(index + 1) {
                let (whole, decay) = self.between(own, other);
                *cell = whole;
                parts.push((whole - dot(own, other), decay));
            }
            line[index] += self.noise;
        }
        (covariance, parts)
    }

    /// Returns the log likelihood's gradient in the logs of signal, noise and each column's scale.
    fn gradients(&self, rows: &Array2<f64>, targets: &[f64]) -> Option<Vec<f64>> {
        let (covariance, parts) = self.covariance(rows);
        let inverse = invert(covariance)?;
        let weights = multiply(&inverse, targets);
        let (mut gradients, mut parts) = (vec![0.0; 2 + rows.ncols()], parts.into_iter());
        for (index, (own, line)) in lines(rows).zip(lines(&inverse)).enumerate() {
            for (before, other) in lines(rows).enumerate().take(index + 1) {
                let (matern, decay) = parts.next()?;
                let coefficient = weights[index] * weights[before] - line[before];
                if before == index {
                    gradients[0] += coefficient * matern;
                    gradients[1] += coefficient * self.noise;
                    continue;
                }
                gradients[0] += 2.0 * coefficient * matern;
                let gaps = own.iter().zip(other).zip(&self.precision);
                for (gradient, ((one, two), precision)) in gradients[2..].iter_mut().zip(gaps) {
                    *gradient += coefficient * decay * precision * (one - two).powi(2);
                }
            }
        }
        Some(gradients)
    }
}
