//! Estimates the duration of a task that has never succeeded, from similar tasks.

use super::distribution::{Distribution, EPSILON, KNOT_QUANTILES, weighted_quantiles};

/// The log-normal spread added to the durations of similar tasks.
const EXTRA_SPREAD: f32 = 0.35;

/// Returns the distribution used when there is no history at all.
pub fn default_prior() -> Distribution {
    Distribution::from_scores(|score| 300.0 * (1.2 * score).exp())
}

/// Mixes the medians of similar tasks, weighted by how many words of `name` they share.
pub fn estimate_by_name<'a>(
    name: &str,
    similar_tasks: impl Iterator<Item = (&'a str, f32)>,
) -> Option<Distribution> {
    let own = words(name);
    let mut weighted: Vec<(f32, f32)> = similar_tasks
        .map(|(other, median)| {
            let other = words(other);
            let shared = own.iter().filter(|word| other.contains(word)).count();
            let similarity = shared as f32 / (own.len() + other.len() - shared).max(1) as f32;
            (median, (0.15 + similarity).powi(4))
        })
        .collect();
    weighted.sort_by(|one, other| one.0.total_cmp(&other.0).then(one.1.total_cmp(&other.1)));
    let total: f32 = weighted.iter().map(|&(_, weight)| weight).sum();
    let medians =
        Distribution(weighted_quantiles(weighted.iter().copied(), total, &KNOT_QUANTILES));
    (!weighted.is_empty()).then(|| widen(&medians))
}

/// Widens a distribution that belongs to other tasks.
pub fn widen(others: &Distribution) -> Distribution {
    Distribution::from_scores(|score| (others.at(score) + EPSILON) * (EXTRA_SPREAD * score).exp())
}

/// Combines two independent estimates by inverse-variance weighting.
pub fn combine(one: &Distribution, other: &Distribution) -> Distribution {
    let log = |of: &Distribution, score| (of.at(score) + EPSILON).ln();
    let variance = |of| (log(of, 1.0) - log(of, -1.0)).powi(2) + 1e-6;
    let share = variance(other) / (variance(one) + variance(other));
    Distribution::from_scores(|score| {
        (share * log(one, score) + (1.0 - share) * log(other, score)).exp()
    })
}

fn words(name: &str) -> Vec<&str> {
    let mut words: Vec<&str> = name.split(|c: char| !c.is_alphanumeric()).collect();
    words.retain(|word| !word.is_empty());
    words.sort_unstable();
    words.dedup();
    words
}
