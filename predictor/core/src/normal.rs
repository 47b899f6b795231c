//! The standard normal distribution, which is the scale on which all draws and scores are made.

use std::f64::consts::SQRT_2;

/// The score with 90% of the distribution below it.
pub const P90: f32 = 1.281_551_6;

/// The share of the distribution below `score`.
pub fn share_below(score: f64) -> f64 {
    0.5 * libm::erfc(-score / SQRT_2)
}

/// The score with `share` of the distribution below it, to about four decimals.
pub fn score_of(share: f64) -> f64 {
    let tail = share.min(1.0 - share).max(1e-12);
    // Abramowitz and Stegun's approximation 26.2.22, then one step of Newton's method.
    let root = (-2.0 * tail.ln()).sqrt();
    let rough = root - (2.30753 + 0.27061 * root) / (1.0 + root * (0.99229 + 0.04481 * root));
    let density = (-0.5 * rough * rough).exp() / std::f64::consts::TAU.sqrt();
    (rough + (share_below(-rough) - tail) / density).copysign(share - 0.5)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scores_and_shares_match_the_tables() {
        for (share, score) in [(0.5, 0.0), (0.9, 1.28155), (0.025, -1.95996), (0.9999, 3.71902)] {
            assert!((score_of(share) - score).abs() < 1e-4, "{share}");
            assert!((share_below(score) - share).abs() < 1e-5, "{score}");
        }
    }
}
