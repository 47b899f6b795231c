//! Ridge regression on logarithms: each input multiplies the duration by a power or a constant.

use serde::{Deserialize, Serialize};

use super::algebra::{dot, multiply, robust_fit};
use super::candidate::{Candidate, LEVEL_SMOOTHING, is_better};
use super::table::{Axis, Table, encode};

/// For standardised numbers, the penalty only stabilizes collinear inputs. For a category, it acts
/// as this many runs at the usual level.
const NUMBER_PENALTY: f64 = 1e-3;
const CATEGORY_PENALTY: f64 = 0.5;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ridge {
    pub chosen: Vec<usize>,
    coefficients: Vec<f64>,
}

impl Ridge {
    pub fn log_at(&self, axes: &[Axis], point: &[f32]) -> f64 {
        dot(&encode(axes, &self.chosen, point), &self.coefficients)
    }
}

/// Selects inputs by forward selection, starting from the loss of a model without any.
pub fn choose(table: &Table, history_loss: f64) -> Option<Candidate<Ridge>> {
    let (mut best, mut chosen) = (None::<Candidate<Ridge>>, Vec::new());
    let loss_of = |best: &Option<Candidate<Ridge>>| {
        best.as_ref().map_or(history_loss, |candidate| candidate.loss)
    };
    loop {
        let unused = (0..table.axes.len()).filter(|axis| !chosen.contains(axis));
        let tried = unused
            .filter_map(|axis| Some((axis, fit(table, [&chosen[..], &[axis]].concat(), false)?)));
        match tried.min_by(|one, other| one.1.loss.total_cmp(&other.1.loss)) {
            Some((axis, next)) if is_better(next.loss, loss_of(&best), table.len()) => {
                chosen.push(axis);
                best = Some(next);
            }
            _ => break,
        }
    }
    // Some features help only in combination, or after level changes are removed.
    let features = table.features();
    let missed: Vec<usize> =
        features.iter().copied().filter(|axis| !chosen.contains(axis)).collect();
    let all = [&chosen[..], &missed].concat();
    let together = (missed.len() > 1).then(|| (all.clone(), false));
    let drifting = (!chosen.is_empty()).then(|| (chosen.clone(), true));
    let both = (!missed.is_empty()).then_some((all, true));
    for (axes, drifts) in [together, drifting, both].into_iter().flatten() {
        let rows = table.len() / (axes.len() - chosen.len()).max(1);
        let next = fit(table, axes, drifts)
            .filter(|candidate| is_better(candidate.loss, loss_of(&best), rows));
        best = next.or(best);
    }
    best
}

/// With `drifts`, subtracts a moving level from each row before fitting.
fn fit(table: &Table, chosen: Vec<usize>, drifts: bool) -> Option<Candidate<Ridge>> {
    let matrix = table.matrix(&chosen);
    if matrix.ncols() + 3 > table.len() {
        return None;
    }
    let mut penalties = vec![0.0];
    for axis in chosen.iter().map(|&axis| &table.axes[axis]) {
        let penalty = if axis.numbers().is_some() { NUMBER_PENALTY } else { CATEGORY_PENALTY };
        penalties.extend(std::iter::repeat_n(penalty, axis.width()));
    }
    let (coefficients, residuals) = if drifts {
        let (mut changes, mut targets) = (matrix.clone(), table.logs.clone());
        subtract_level(targets.iter_mut());
        changes
            .columns_mut()
            .into_iter()
            .skip(1)
            .for_each(|column| subtract_level(column.into_iter()));
        let solution = robust_fit(changes.view(), &targets, &penalties)?;
        let fitted = multiply(&matrix, &solution.coefficients);
        let optimism = solution
            .leave_one_out
            .iter()
            .zip(&solution.residuals)
            .map(|(out, within)| out - within);
        let residuals = (table.logs.iter().zip(fitted).zip(optimism))
            .map(|((log, fitted), optimism)| log - fitted + optimism);
        let residuals = residuals.collect();
        (solution.coefficients, residuals)
    } else {
        let solution = robust_fit(matrix.view(), &table.logs, &penalties)?;
        (solution.coefficients, solution.leave_one_out)
    };
    Candidate::new(Ridge { chosen, coefficients }, residuals)
}

fn subtract_level<'a>(values: impl Iterator<Item = &'a mut f64>) {
    let mut level = None;
    for value in values {
        let level = level.get_or_insert(*value);
        *value -= *level;
        *level += LEVEL_SMOOTHING * *value;
    }
}
