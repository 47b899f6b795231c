//! A duration for a task that has never succeeded, borrowed from tasks that look like it.

use super::distribution::{Distribution, SHARES, weighted_quantiles};
use super::duration::EPSILON;

/// The log-normal spread added to what the lenders show.
const STRANGENESS: f32 = 0.35;

/// What is assumed when nothing at all has run.
pub fn blind_guess() -> Distribution {
    Distribution::from_scores(|score| 300.0 * (1.2 * score).exp())
}

/// Mixes lenders, each a name and a median, by how many words of `name` they share.
pub fn borrow<'a>(
    name: &str,
    lenders: impl Iterator<Item = (&'a str, f32)>,
) -> Option<Distribution> {
    let own = words(name);
    let mut weighted: Vec<(f32, f32)> = lenders
        .map(|(other, median)| {
            let other = words(other);
            let shared = own.iter().filter(|word| other.contains(word)).count();
            let likeness = shared as f32 / (own.len() + other.len() - shared).max(1) as f32;
            (median, (0.15 + likeness).powi(4))
        })
        .collect();
    weighted.sort_by(|one, other| one.0.total_cmp(&other.0).then(one.1.total_cmp(&other.1)));
    let total: f32 = weighted.iter().map(|&(_, weight)| weight).sum();
    let medians = Distribution(weighted_quantiles(weighted.iter().copied(), total, &SHARES));
    (!weighted.is_empty()).then(|| loosen(&medians))
}

/// Widens a distribution that belongs to other tasks.
pub fn loosen(others: &Distribution) -> Distribution {
    Distribution::from_scores(|score| (others.at(score) + EPSILON) * (STRANGENESS * score).exp())
}

/// Two independent guesses as one, each counting for as much as it is narrow.
pub fn combine(one: &Distribution, other: &Distribution) -> Distribution {
    let log = |of: &Distribution, score| (of.at(score) + EPSILON).ln();
    let variance = |of| (log(of, 1.0) - log(of, -1.0)).powi(2) + 1e-6;
    let share = variance(other) / (variance(one) + variance(other));
    Distribution::from_scores(|it| (share * log(one, it) + (1.0 - share) * log(other, it)).exp())
}

fn words(name: &str) -> Vec<&str> {
    let mut words: Vec<&str> = name.split(|c: char| !c.is_alphanumeric()).collect();
    words.retain(|word| !word.is_empty());
    words.sort_unstable();
    words.dedup();
    words
}
