//! The standard normal distribution, which is the scale on which all draws and scores are made.

use std::f64::consts::SQRT_2;

/// The score with 90% of the distribution below it.
pub const P90: f32 = 1.281_551_6;

/// Returns the probability of a value below `score`.
pub fn cdf(score: f64) -> f64 {
    0.5 * libm::erfc(-score / SQRT_2)
}

/// Returns the score at a cumulative probability, to about four decimals.
pub fn inverse_cdf(probability: f64) -> f64 {
    let tail = probability.min(1.0 - probability).max(1e-12);
    // Abramowitz and Stegun's approximation 26.2.22, then one step of Newton's method.
    let root = (-2.0 * tail.ln()).sqrt();
    let rough = root - (2.30753 + 0.27061 * root) / (1.0 + root * (0.99229 + 0.04481 * root));
    let density = (-0.5 * rough * rough).exp() / std::f64::consts::TAU.sqrt();
    (rough + (cdf(-rough) - tail) / density).copysign(probability - 0.5)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scores_and_shares_match_the_tables() {
        for (probability, score) in
            [(0.5, 0.0), (0.9, 1.28155), (0.025, -1.95996), (0.9999, 3.71902)]
        {
            assert!((inverse_cdf(probability) - score).abs() < 1e-4, "{probability}");
            assert!((cdf(score) - probability).abs() < 1e-5, "{score}");
        }
    }
}
