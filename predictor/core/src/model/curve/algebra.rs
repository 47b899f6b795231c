//! Least squares with leave-one-out residuals.
//!
//! That needs the inverse of the normal matrix, which linfa's regressors do not give.

use ndarray::{Array2, ArrayView2};

/// Residuals beyond this many median residuals are downweighted, as in Huber loss.
const HUBER_THRESHOLD: f64 = 2.5;

pub struct Solution {
    pub coefficients: Vec<f64>,
    pub residuals: Vec<f64>,
    /// Each row's residual under the fit to all other rows.
    pub leave_one_out: Vec<f64>,
}

/// Fits ridge regression with per-column penalties, then refits with outliers downweighted.
pub fn robust_fit(
    rows: ArrayView2<'_, f64>,
    targets: &[f64],
    penalties: &[f64],
) -> Option<Solution> {
    let width = rows.ncols();
    let rows = rows.as_slice()?.chunks_exact(width);
    let solve = |weights: &[f64]| {
        let (mut normal, mut moments) = (vec![0.0; width * width], vec![0.0; width]);
        for ((row, target), weight) in rows.clone().zip(targets).zip(weights) {
            for (column, cell) in row.iter().enumerate().filter(|(_, cell)| **cell != 0.0) {
                moments[column] += weight * cell * target;
                let sums = &mut normal[column * width..][..=column];
                sums.iter_mut().zip(row).for_each(|(sum, other)| *sum += weight * cell * other);
            }
        }
        normal
            .iter_mut()
            .step_by(width + 1)
            .zip(penalties)
            .for_each(|(sum, penalty)| *sum += penalty);
        let inverse = invert(Array2::from_shape_vec((width, width), normal).ok()?)?;
        let coefficients = multiply(&inverse, &moments);
        let residuals =
            rows.clone().zip(targets).map(|(row, target)| target - dot(row, &coefficients));
        Some((residuals.collect::<Vec<f64>>(), coefficients, inverse))
    };
    let (first, ..) = solve(&vec![1.0; targets.len()])?;
    let limit = HUBER_THRESHOLD * median(first.iter().map(|residual| residual.abs())) + 1e-3;
    let weights: Vec<f64> =
        first.iter().map(|residual| (limit / residual.abs()).min(1.0)).collect();
    let (residuals, coefficients, inverse) = solve(&weights)?;
    let inverse = inverse.as_slice()?.chunks_exact(width);
    let leave_one_out = rows.zip(&weights).zip(&residuals).map(|((row, weight), residual)| {
        let lines = row.iter().zip(inverse.clone()).filter(|(cell, _)| **cell != 0.0);
        let leverage = weight * lines.map(|(cell, line)| cell * dot(line, row)).sum::<f64>();
        residual / (1.0 - leverage).max(1e-4)
    });
    Some(Solution { leave_one_out: leave_one_out.collect(), coefficients, residuals })
}

/// Inverts a positive definite matrix, of which the lower triangle is read, by Cholesky's method.
///
/// Unlike `linfa-linalg`, it rejects a nearly singular matrix, and exploits the result's symmetry.
pub fn invert(mut matrix: Array2<f64>) -> Option<Array2<f64>> {
    let size = matrix.nrows();
    let cells = matrix.as_slice_mut()?;
    for row in 0..size {
        let (above, own) = cells.split_at_mut(row * size);
        for (column, earlier) in above.chunks_exact(size).enumerate() {
            own[column] = (own[column] - dot(&own[..column], &earlier[..column])) / earlier[column];
        }
        let rest = own[row] - dot(&own[..row], &own[..row]);
        own[row] = (rest > own[row] * 1e-13).then(|| rest.sqrt())?;
    }
    // Each row of `lines` is a column of the inverse Cholesky factor.
    let mut lines = vec![0.0; size * size];
    for (column, line) in lines.chunks_exact_mut(size).enumerate() {
        for (row, factor) in cells.chunks_exact(size).enumerate().skip(column) {
            let known = dot(&factor[column..row], &line[column..row]);
            line[row] = (f64::from(row == column) - known) / factor[row];
        }
    }
    for (row, own) in lines.chunks_exact(size).enumerate() {
        for (column, other) in lines.chunks_exact(size).enumerate().take(row + 1) {
            let cell = dot(&own[row..], &other[row..]);
            (cells[row * size + column], cells[column * size + row]) = (cell, cell);
        }
    }
    Some(matrix)
}

pub fn multiply(matrix: &Array2<f64>, vector: &[f64]) -> Vec<f64> {
    lines(matrix).map(|line| dot(line, vector)).collect()
}

/// A matrix's rows as plain slices.
pub fn lines(matrix: &Array2<f64>) -> std::slice::ChunksExact<'_, f64> {
    matrix.as_slice().expect("matrices are built row by row").chunks_exact(matrix.ncols())
}

/// Uses four independent accumulators, so that the additions can run in parallel.
#[inline]
pub fn dot(one: &[f64], other: &[f64]) -> f64 {
    let ((ones, rest), (others, other_rest)) = (one.as_chunks::<4>(), other.as_chunks::<4>());
    let mut sums = [0.0; 4];
    for (one, other) in ones.iter().zip(others) {
        sums = std::array::from_fn(|lane| sums[lane] + one[lane] * other[lane]);
    }
    let rest: f64 = rest.iter().zip(other_rest).map(|(one, other)| one * other).sum();
    sums[0] + sums[1] + sums[2] + sums[3] + rest
}

/// Panics if `values` is empty.
pub fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.collect();
    let middle = values.len() / 2;
    *values.select_nth_unstable_by(middle, f64::total_cmp).1
}

#[cfg(test)]
mod tests {
    use ndarray::array;

    use super::*;

    #[test]
    fn a_matrix_times_its_inverse_is_the_identity() {
        let matrix = array![[4.0, 1.0, 0.5], [1.0, 3.0, -1.0], [0.5, -1.0, 2.0]];
        let product = matrix.dot(&invert(matrix.clone()).unwrap());
        assert!((product - Array2::<f64>::eye(3)).iter().all(|cell| cell.abs() < 1e-12));
        assert_eq!(invert(array![[1.0, 1.0], [1.0, 1.0]]), None);
    }

    #[test]
    fn a_row_left_out_is_predicted_from_the_others() {
        let solution = robust_fit(Array2::ones((4, 1)).view(), &[1.0, 2.0, 3.0, 4.0], &[0.0]);
        let leave_one_out = solution.unwrap().leave_one_out;
        assert!((leave_one_out[3] - (4.0 - 2.0)).abs() < 1e-12, "{leave_one_out:?}");
    }
}
