//! An affine duration model: a fixed overhead plus work proportional to volume.
//!
//! With several inputs, the work is a sum of their products and ratios, such as rows * iterations /
//! machines. No coefficient is negative, so the curve extrapolates sensibly.

use std::collections::HashSet;

use ndarray::Array2;
use serde::{Deserialize, Serialize};

use super::algebra::{dot, invert, lines, median, multiply, robust_fit};
use super::candidate::Candidate;
use super::table::{Axis, Table};

pub const MAX_AXES: usize = 4;
const MAX_TERMS: usize = 6;
/// Candidate additions to the exponent of an input whose work grows superlinearly, as in a sort.
const EXTRA_EXPONENTS: [f64; 5] = [0.03, 0.06, 0.09, 0.12, 0.15];
/// With fewer distinct values, noise could be mistaken for superlinear growth.
const MIN_VALUES_FOR_EXPONENT: usize = 20;
/// Damps the extra exponent when extrapolating, since a logarithmic factor flattens out.
const EXPONENT_DAMPING: f64 = 0.75;

/// The default is flat.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Affine {
    axes: Vec<usize>,
    terms: Vec<(Powers, f64)>,
    /// A position in `axes`, and the amount added to that axis's positive exponents.
    extra_exponent: Option<(usize, f64)>,
}

/// The exponent of each axis: -1, 0 or 1.
type Powers = [i8; MAX_AXES];

impl Affine {
    pub fn log_at(&self, axes: &[Axis], point: &[f32]) -> f64 {
        let term = |(powers, size): &(Powers, f64)| size * self.term(axes, *powers, point);
        self.terms.iter().map(term).sum::<f64>().max(1e-3).ln()
    }

    /// Returns the curve for extrapolation: this one, unless the rows show superlinear growth.
    pub fn for_extrapolation(&self, table: &Table) -> Self {
        let points: Vec<Vec<f32>> = (0..table.len()).map(|row| table.point(row)).collect();
        let sizes: Vec<f64> =
            points.iter().map(|point| self.log_at(&table.axes, point).exp()).collect();
        // Clamp outliers, which could be mistaken for superlinear growth.
        let residuals = table.logs.iter().zip(&sizes).map(|(log, size)| log - size.ln());
        let limit = 4.0 * median(residuals.clone().map(f64::abs));
        let targets: Vec<f64> =
            residuals.map(|residual| residual.clamp(-limit, limit).exp()).collect();
        let mut all: Vec<Powers> = self.terms.iter().map(|(powers, _)| *powers).collect();
        if !all.contains(&Powers::default()) {
            all.insert(0, Powers::default());
        }
        let refitted = |extra_exponent| {
            let superlinear = Self { extra_exponent, ..self.clone() };
            let columns = Array2::from_shape_fn((all.len(), table.len()), |(term, row)| {
                superlinear.term(&table.axes, all[term], &points[row]) / sizes[row]
            });
            let selection =
                StepwiseSearch::new(&columns, &targets).solve((0..all.len()).collect())?;
            let terms =
                selection.terms.iter().map(|&term| all[term]).zip(selection.sizes).collect();
            Some((selection.cost, Self { terms, ..superlinear }))
        };
        let may_be_superlinear = |&position: &usize| {
            let values = table.values[self.axes[position]].iter().map(|value| value.to_bits());
            all.iter().any(|powers| powers[position] == 1)
                && values.collect::<HashSet<_>>().len() >= MIN_VALUES_FOR_EXPONENT
        };
        let exponents = (0..self.axes.len())
            .filter(may_be_superlinear)
            .flat_map(|position| EXTRA_EXPONENTS.map(|exponent| (position, exponent)));
        let best = exponents
            .filter_map(|candidate| Some((refitted(Some(candidate))?.0, candidate)))
            .min_by(|one, other| one.0.total_cmp(&other.0));
        let is_significant = |(cost, _): &(f64, _)| {
            refitted(None).is_some_and(|(straight, _)| cost + (table.len() as f64).ln() < straight)
        };
        let superlinear =
            best.filter(is_significant).and_then(|(_, (position, extra_exponent))| {
                refitted(Some((position, extra_exponent * EXPONENT_DAMPING)))
            });
        superlinear.map_or_else(|| self.clone(), |(_, superlinear)| superlinear)
    }

    fn term(&self, axes: &[Axis], powers: Powers, point: &[f32]) -> f64 {
        let extra_exponent = self
            .extra_exponent
            .filter(|&(position, _)| powers[position] == 1)
            .map_or(1.0, |(position, extra_exponent)| {
                product(axes, &self.axes[position..=position], [1; MAX_AXES], point)
                    .powf(extra_exponent)
            });
        extra_exponent * product(axes, &self.axes, powers, point)
    }

    pub fn uses(&self, axis: usize) -> bool {
        let position = self.axes.iter().position(|&own| own == axis);
        position.is_some_and(|position| self.terms.iter().any(|(powers, _)| powers[position] != 0))
    }
}

/// `axes` must be non-negative numbers. `prior_residuals` come from another curve.
pub fn fit(table: &Table, axes: Vec<usize>, prior_residuals: &[f64]) -> Option<Candidate<Affine>> {
    let mut all = vec![Powers::default()];
    for (position, &axis) in axes.iter().enumerate() {
        let powers: &[i8] = if table.axes[axis].numbers()?.lowest > 0.0 { &[1, -1] } else { &[1] };
        for index in 0..all.len() {
            for &power in powers {
                let mut term = all[index];
                term[position] = power;
                all.push(term);
            }
        }
    }
    let points: Vec<Vec<f32>> = (0..table.len()).map(|row| table.point(row)).collect();
    let seconds: Vec<f64> = table.logs.iter().map(|log| log.exp()).collect();
    // Use relative errors, but limit the weight of unusually short runs.
    let sizes: Vec<f64> = seconds
        .iter()
        .zip(prior_residuals)
        .map(|(duration, residual)| duration * (-residual).max(0.0).exp())
        .collect();
    let cell = |powers, row: usize| product(&table.axes, &axes, powers, &points[row]);
    let columns = Array2::from_shape_fn((all.len(), table.len()), |(term, row)| {
        cell(all[term], row) / sizes[row]
    });
    let targets: Vec<f64> =
        seconds.iter().zip(&sizes).map(|(duration, size)| duration / size).collect();
    let selection = StepwiseSearch::new(&columns, &targets).best()?;
    let chosen: Vec<Powers> = selection.terms.iter().map(|&term| all[term]).collect();
    let mut rows =
        Array2::from_shape_fn((table.len(), chosen.len()), |(row, term)| cell(chosen[term], row));
    let sizes: Vec<f64> =
        multiply(&rows, &selection.sizes).iter().map(|size| size.max(1e-3)).collect();
    rows.rows_mut().into_iter().zip(&sizes).for_each(|(mut row, size)| row /= *size);
    let targets: Vec<f64> =
        seconds.iter().zip(&sizes).map(|(duration, size)| duration / size).collect();
    let solution = robust_fit(rows.view(), &targets, &vec![0.0; chosen.len()])?;
    let residuals = (targets.iter().zip(&solution.leave_one_out))
        .map(|(target, residual)| (target / (target - residual).max(0.01)).ln());
    let sizes = solution.coefficients.iter().map(|size| size.max(0.0));
    let terms = chosen.into_iter().zip(sizes).collect();
    Candidate::new(Affine { axes, terms, extra_exponent: None }, residuals.collect())
}

fn product(all: &[Axis], axes: &[usize], powers: Powers, point: &[f32]) -> f64 {
    let factors = axes.iter().zip(powers).filter_map(|(&axis, power)| {
        let (range, value) = (all[axis].numbers()?, f64::from(point[axis]));
        let (lowest, highest) = (f64::from(range.lowest), f64::from(range.highest));
        match power {
            1 => Some(value.max(0.0) / highest),
            -1 => Some(lowest / value.max(lowest / 1000.0)),
            _ => None,
        }
    });
    factors.product()
}

/// Stepwise selection of the regression terms.
struct StepwiseSearch {
    /// The Gram matrix of the terms (lower triangle).
    products: Array2<f64>,
    moments: Vec<f64>,
    total: f64,
    rows: f64,
}

struct Selection {
    /// In ascending order.
    terms: Vec<usize>,
    sizes: Vec<f64>,
    cost: f64,
}

impl StepwiseSearch {
    fn new(columns: &Array2<f64>, targets: &[f64]) -> Self {
        let all: Vec<&[f64]> = lines(columns).collect();
        let products = Array2::from_shape_fn((all.len(), all.len()), |(one, other)| {
            if other <= one { dot(all[one], all[other]) } else { 0.0 }
        });
        let (total, rows) = (dot(targets, targets), targets.len() as f64);
        Self { products, moments: multiply(columns, targets), total, rows }
    }

    fn best(&self) -> Option<Selection> {
        let mut best = self.solve(vec![0])?;
        for _ in 0..2 * MAX_TERMS {
            let toggled = (0..self.moments.len()).filter_map(|term| {
                let mut terms = best.terms.clone();
                match terms.binary_search(&term) {
                    Ok(position) => drop(terms.remove(position)),
                    Err(position) => terms.insert(position, term),
                }
                self.solve(terms)
            });
            match toggled.min_by(|one, other| one.cost.total_cmp(&other.cost)) {
                Some(next) if next.cost < best.cost - 1e-9 => best = next,
                _ => break,
            }
        }
        Some(best)
    }

    /// Solves for `terms`, dropping those with negative coefficients. The cost is the Bayesian
    /// information criterion, extended for the number of candidate terms. The overhead is free.
    fn solve(&self, mut terms: Vec<usize>) -> Option<Selection> {
        while !terms.is_empty() {
            let normal = Array2::from_shape_fn((terms.len(), terms.len()), |(one, other)| {
                self.products[(terms[one], terms[other])]
            });
            let moments: Vec<f64> = terms.iter().map(|&term| self.moments[term]).collect();
            let sizes = multiply(&invert(normal)?, &moments);
            if let Some(negative) = sizes.iter().rposition(|&size| size < 0.0) {
                terms.remove(negative);
                continue;
            }
            let error = (self.total - dot(&sizes, &moments)).max(1e-8 * self.rows);
            let penalty = self.rows.ln() + (self.moments.len() as f64).ln();
            let penalized_terms = terms.iter().filter(|&&term| term != 0).count() as f64;
            let cost = self.rows * error.ln() + penalty * penalized_terms;
            let fits = terms.len() <= MAX_TERMS && terms.len() as f64 + 3.0 <= self.rows;
            return fits.then_some(Selection { terms, sizes, cost });
        }
        None
    }
}
