//! An overhead plus work that is proportional to volume.
//!
//! With several numbers, the work is a sum of a few products and ratios of them, such as rows times
//! iterations over machines. No part is negative, so the curve stays sensible far from what was seen.

use std::collections::HashSet;

use ndarray::Array2;

use super::algebra::{dot, invert, lines, median, robust_fit, times};
use super::table::{Axis, Table};
use super::{Candidate, Curve};

pub const MOST_AXES: usize = 4;
const MOST_TERMS: usize = 6;
/// What is added to the power of a number whose work grows faster than it does, as a sort's does.
const BENDS: [f64; 5] = [0.03, 0.06, 0.09, 0.12, 0.15];
/// With fewer distinct values, the quirks of each would pass for a bend.
const FEWEST_TO_BEND: usize = 20;
/// A bend is carried only this far beyond the range seen, since a logarithm's own wears off.
const BEND_KEPT: f64 = 0.75;

/// The default is flat.
#[derive(Clone, Debug, Default)]
pub struct Affine {
    axes: Vec<usize>,
    terms: Vec<(Powers, f64)>,
    /// A position in `axes`, and what is added to its power in the terms that grow with it.
    bend: Option<(usize, f64)>,
}

/// Of each axis: -1, 0 or 1.
type Powers = [i8; MOST_AXES];

impl Affine {
    pub fn log_at(&self, axes: &[Axis], point: &[f32]) -> f64 {
        let term = |(powers, size): &(Powers, f64)| size * self.term(axes, *powers, point);
        self.terms.iter().map(term).sum::<f64>().max(1e-3).ln()
    }

    /// The curve to continue beyond the range seen: this one, unless the rows show a bend.
    pub fn continued(&self, table: &Table) -> Self {
        let points: Vec<Vec<f32>> = (0..table.len()).map(|row| table.point(row)).collect();
        let sizes: Vec<f64> = points.iter().map(|it| self.log_at(&table.axes, it).exp()).collect();
        // A straggler must not pass for a bend either.
        let offs = table.logs.iter().zip(&sizes).map(|(log, size)| log - size.ln());
        let limit = 4.0 * median(offs.clone().map(f64::abs));
        let targets: Vec<f64> = offs.map(|off| off.clamp(-limit, limit).exp()).collect();
        let mut all: Vec<Powers> = self.terms.iter().map(|(powers, _)| *powers).collect();
        if !all.contains(&Powers::default()) {
            all.insert(0, Powers::default());
        }
        let refitted = |bend| {
            let bent = Self { bend, ..self.clone() };
            let columns = Array2::from_shape_fn((all.len(), table.len()), |(term, row)| {
                bent.term(&table.axes, all[term], &points[row]) / sizes[row]
            });
            let found = Search::new(&columns, &targets).solve((0..all.len()).collect())?;
            let terms = found.terms.iter().map(|&term| all[term]).zip(found.sizes).collect();
            Some((found.cost, Self { terms, ..bent }))
        };
        let can_bend = |&place: &usize| {
            let values = table.values[self.axes[place]].iter().map(|it| it.to_bits());
            all.iter().any(|powers| powers[place] == 1)
                && values.collect::<HashSet<_>>().len() >= FEWEST_TO_BEND
        };
        let bends =
            (0..self.axes.len()).filter(can_bend).flat_map(|place| BENDS.map(|it| (place, it)));
        let best = bends
            .filter_map(|it| Some((refitted(Some(it))?.0, it)))
            .min_by(|one, other| one.0.total_cmp(&other.0));
        let is_proven = |(cost, _): &(f64, _)| {
            refitted(None).is_some_and(|(straight, _)| cost + (table.len() as f64).ln() < straight)
        };
        let bent = best
            .filter(is_proven)
            .and_then(|(_, (place, bend))| refitted(Some((place, bend * BEND_KEPT))));
        bent.map_or_else(|| self.clone(), |(_, bent)| bent)
    }

    fn term(&self, axes: &[Axis], powers: Powers, point: &[f32]) -> f64 {
        let bend =
            self.bend.filter(|&(place, _)| powers[place] == 1).map_or(1.0, |(place, bend)| {
                product(axes, &self.axes[place..=place], [1; MOST_AXES], point).powf(bend)
            });
        bend * product(axes, &self.axes, powers, point)
    }

    pub fn uses(&self, axis: usize) -> bool {
        let place = self.axes.iter().position(|&own| own == axis);
        place.is_some_and(|place| self.terms.iter().any(|(powers, _)| powers[place] != 0))
    }
}

/// `axes` are numbers that are never negative. `rough` has another curve's residuals.
pub fn fit(table: &Table, axes: Vec<usize>, rough: &[f64]) -> Option<Candidate> {
    let mut all = vec![Powers::default()];
    for (place, &axis) in axes.iter().enumerate() {
        let powers: &[i8] = if table.axes[axis].numbers()?.lowest > 0.0 { &[1, -1] } else { &[1] };
        for index in 0..all.len() {
            for &power in powers {
                let mut term = all[index];
                term[place] = power;
                all.push(term);
            }
        }
    }
    let points: Vec<Vec<f32>> = (0..table.len()).map(|row| table.point(row)).collect();
    let seconds: Vec<f64> = table.logs.iter().map(|log| log.exp()).collect();
    // Errors count relative to the duration, but one freakishly short run must not outweigh the rest.
    let sizes: Vec<f64> =
        seconds.iter().zip(rough).map(|(it, off)| it * (-off).max(0.0).exp()).collect();
    let cell = |powers, row: usize| product(&table.axes, &axes, powers, &points[row]);
    let columns = Array2::from_shape_fn((all.len(), table.len()), |(term, row)| {
        cell(all[term], row) / sizes[row]
    });
    let targets: Vec<f64> = seconds.iter().zip(&sizes).map(|(it, size)| it / size).collect();
    let found = Search::new(&columns, &targets).best()?;
    let chosen: Vec<Powers> = found.terms.iter().map(|&term| all[term]).collect();
    let mut rows =
        Array2::from_shape_fn((table.len(), chosen.len()), |(row, term)| cell(chosen[term], row));
    let sizes: Vec<f64> = times(&rows, &found.sizes).iter().map(|it| it.max(1e-3)).collect();
    rows.rows_mut().into_iter().zip(&sizes).for_each(|(mut row, size)| row /= *size);
    let targets: Vec<f64> = seconds.iter().zip(&sizes).map(|(it, size)| it / size).collect();
    let solution = robust_fit(rows.view(), &targets, &vec![0.0; chosen.len()])?;
    let residuals = (targets.iter().zip(&solution.left_out))
        .map(|(target, residual)| (target / (target - residual).max(0.01)).ln());
    let sizes = solution.coefficients.iter().map(|size| size.max(0.0));
    let terms = chosen.into_iter().zip(sizes).collect();
    Candidate::new(Curve::Affine(Affine { axes, terms, bend: None }), residuals.collect())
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

/// A stepwise search for the few terms that are worth having.
struct Search {
    /// Of the terms' columns with each other, in the lower triangle, and with the targets.
    products: Array2<f64>,
    moments: Vec<f64>,
    total: f64,
    rows: f64,
}

struct Choice {
    /// In ascending order.
    terms: Vec<usize>,
    sizes: Vec<f64>,
    cost: f64,
}

impl Search {
    fn new(columns: &Array2<f64>, targets: &[f64]) -> Self {
        let all: Vec<&[f64]> = lines(columns).collect();
        let products = Array2::from_shape_fn((all.len(), all.len()), |(one, other)| {
            if other <= one { dot(all[one], all[other]) } else { 0.0 }
        });
        let (total, rows) = (dot(targets, targets), targets.len() as f64);
        Self { products, moments: times(columns, targets), total, rows }
    }

    fn best(&self) -> Option<Choice> {
        let mut best = self.solve(vec![0])?;
        for _ in 0..2 * MOST_TERMS {
            let toggled = (0..self.moments.len()).filter_map(|term| {
                let mut terms = best.terms.clone();
                match terms.binary_search(&term) {
                    Ok(place) => drop(terms.remove(place)),
                    Err(place) => terms.insert(place, term),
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

    /// Drops the terms that would be negative. The cost is the Bayesian information criterion,
    /// raised for the number of terms that were on offer. The overhead is free.
    fn solve(&self, mut terms: Vec<usize>) -> Option<Choice> {
        while !terms.is_empty() {
            let normal = Array2::from_shape_fn((terms.len(), terms.len()), |(one, other)| {
                self.products[(terms[one], terms[other])]
            });
            let moments: Vec<f64> = terms.iter().map(|&term| self.moments[term]).collect();
            let sizes = times(&invert(normal)?, &moments);
            if let Some(negative) = sizes.iter().rposition(|&size| size < 0.0) {
                terms.remove(negative);
                continue;
            }
            let error = (self.total - dot(&sizes, &moments)).max(1e-8 * self.rows);
            let price = self.rows.ln() + (self.moments.len() as f64).ln();
            let paid = terms.iter().filter(|&&term| term != 0).count() as f64;
            let cost = self.rows * error.ln() + price * paid;
            let fits = terms.len() <= MOST_TERMS && terms.len() as f64 + 3.0 <= self.rows;
            return fits.then_some(Choice { terms, sizes, cost });
        }
        None
    }
}
