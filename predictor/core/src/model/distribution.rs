//! A distribution of durations, stored as a quantile table for fast sampling.

use std::sync::LazyLock;

use crate::normal::{P90, cdf, inverse_cdf};

pub const KNOTS: usize = 32;
pub const MEDIAN_KNOT: usize = 14;
/// The knots are evenly spaced normal scores, and two of them are the 10th and 90th percentiles.
const STEP: f32 = P90 / 5.0;
/// Added before taking ratios, to handle durations of zero.
pub const EPSILON: f32 = 0.01;
/// About one year.
const MAX_SECONDS: f32 = 3.2e7;

/// The share of a distribution below each knot.
pub static KNOT_QUANTILES: LazyLock<[f32; KNOTS]> =
    LazyLock::new(|| std::array::from_fn(|knot| cdf(knot_score(knot).into()) as f32));

/// The probability that a duration comes from a Pareto tail, not from the observed distribution.
const PARETO_TAIL_PROBABILITY: f64 = 0.01;
const PARETO_SHAPE: i32 = 2;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Distribution(pub(super) [f32; KNOTS]);

pub fn knot_score(knot: usize) -> f32 {
    (knot as f32 - MEDIAN_KNOT as f32) * STEP
}

impl Distribution {
    pub const ZERO: Self = Self([0.0; KNOTS]);

    /// Builds a distribution from a non-decreasing function of the normal score.
    pub fn from_scores(mut seconds: impl FnMut(f32) -> f32) -> Self {
        Self(std::array::from_fn(|knot| seconds(knot_score(knot)).clamp(0.0, MAX_SECONDS)))
    }

    /// The seconds at a normal score.
    #[inline]
    pub fn at(&self, score: f32) -> f32 {
        let position = (score * (1.0 / STEP) + MEDIAN_KNOT as f32).clamp(0.0, KNOTS as f32 - 1.001);
        let knot = (position as usize).min(KNOTS - 2);
        self.0[knot] + (position - knot as f32) * (self.0[knot + 1] - self.0[knot])
    }

    pub fn median(&self) -> f32 {
        self.0[MEDIAN_KNOT]
    }

    /// Leaves out the longest 2%, where the tail is a guess.
    pub fn trimmed_mean(&self) -> f32 {
        const PARTS: usize = 25;
        let part = |part: usize| self.at(inverse_cdf((part as f64 + 0.5) / PARTS as f64) as f32);
        (0..PARTS).map(part).sum::<f32>() / PARTS as f32
    }

    pub fn is_zero(&self) -> bool {
        self.0[KNOTS - 1] == 0.0
    }

    /// The inverse of [`at`](Self::at). A value that many knots share gets the middle one's score.
    pub fn score_of(&self, seconds: f32) -> f32 {
        let near = seconds * 1e-4 + 1e-4;
        let first = self.0.partition_point(|&knot| knot < seconds - near);
        let equal = self.0[first..].iter().take_while(|&&knot| knot <= seconds + near).count();
        match first {
            _ if equal > 0 => knot_score(first) + (equal - 1) as f32 * STEP / 2.0,
            0 => knot_score(0),
            KNOTS => knot_score(KNOTS - 1),
            next => {
                let part = (seconds - self.0[next - 1]) / (self.0[next] - self.0[next - 1]);
                knot_score(next - 1) + part * STEP
            }
        }
    }

    pub fn share_above(&self, seconds: f32) -> f64 {
        match seconds {
            _ if seconds < self.0[0] => 1.0,
            _ if seconds >= self.0[KNOTS - 1] => 0.0,
            _ => cdf(-f64::from(self.score_of(seconds))),
        }
    }

    /// The distribution when its scores are known to have this mean and standard deviation.
    pub fn shifted(&self, mean: f32, deviation: f32) -> Self {
        Self::from_scores(|score| self.at(mean + deviation * score))
    }

    pub fn scaled(&self, factor: f32) -> Self {
        Self(self.0.map(|seconds| (seconds * factor).min(MAX_SECONDS)))
    }

    /// Applies a non-decreasing function.
    pub fn map(&self, function: impl Fn(f32) -> f32) -> Self {
        Self(self.0.map(|seconds| function(seconds).clamp(0.0, MAX_SECONDS)))
    }

    pub fn at_most(&self, max: f32) -> Self {
        Self(self.0.map(|seconds| seconds.min(max)))
    }

    /// Returns the total duration, conditional on being at least `elapsed` seconds.
    pub fn given_at_least(&self, elapsed: f32) -> Self {
        if elapsed <= 0.0 {
            return *self;
        }
        Self::from_survival(elapsed, |seconds| self.survival(seconds))
    }

    /// Builds the distribution of values above `lowest`, from the share that lies above each value.
    pub fn from_survival(lowest: f32, survival: impl Fn(f32) -> f64) -> Self {
        let lowest = lowest.max(0.001);
        let so_far = survival(lowest);
        Self(std::array::from_fn(|knot| {
            let wanted = so_far * (1.0 - f64::from(KNOT_QUANTILES[knot]));
            let (mut low, mut high) = (lowest, lowest + MAX_SECONDS);
            for _ in 0..24 {
                let middle = (low * high).sqrt();
                *(if survival(middle) > wanted { &mut low } else { &mut high }) = middle;
            }
            high
        }))
    }

    /// Like [`Self::given_at_least`], also given evidence with this likelihood at each duration.
    /// The likelihood is resolved finely within the range of `likely`.
    pub fn reweighted(&self, elapsed: f32, likely: &Self, likelihood: impl Fn(f32) -> f64) -> Self {
        let before = self.given_at_least(elapsed);
        let mut edges = [before.0, likely.0].concat();
        edges.retain(|&edge| edge > elapsed);
        edges.push(elapsed);
        edges.sort_by(f32::total_cmp);
        let cells = edges.windows(2).map(|pair| {
            let middle = pair[0].midpoint(pair[1]);
            (
                middle,
                (self.survival(pair[0]) - self.survival(pair[1])).max(0.0) * likelihood(middle),
            )
        });
        let total: f64 = cells.clone().map(|(_, weight)| weight).sum();
        let cells = cells.map(|(middle, weight)| (middle, (weight / total) as f32));
        match total > 0.0 {
            true => {
                Self(weighted_quantiles(cells.filter(|cell| cell.1 > 0.0), 1.0, &KNOT_QUANTILES))
            }
            false => before,
        }
    }

    /// The share above `seconds`, with a tail that reaches past the longest duration.
    fn survival(&self, seconds: f32) -> f64 {
        let median = f64::from(self.median().max(0.001));
        let pareto_survival = (median / f64::from(seconds)).min(1.0).powi(PARETO_SHAPE);
        (1.0 - PARETO_TAIL_PROBABILITY) * self.share_above(seconds)
            + PARETO_TAIL_PROBABILITY * pareto_survival
    }
}

/// Interpolates quantiles of weighted values, each placed at the midpoint of its weight. `values`
/// and `shares` must be ascending. Results are clamped to the range of `values`.
pub fn weighted_quantiles<const COUNT: usize>(
    values: impl Iterator<Item = (f32, f32)>,
    total_weight: f32,
    shares: &[f32; COUNT],
) -> [f32; COUNT] {
    let (mut quantiles, mut next) = ([0.0; COUNT], 0);
    let (mut before, mut previous) = (0.0, None::<(f32, f32)>);
    for (value, weight) in values {
        let position = before + weight / 2.0;
        while next < COUNT && shares[next] * total_weight <= position {
            quantiles[next] = previous.map_or(value, |(low, low_place)| {
                let part = (shares[next] * total_weight - low_place) / (position - low_place);
                low + (value - low) * part
            });
            next += 1;
        }
        (before, previous) = (before + weight, Some((value, position)));
    }
    quantiles[next..].fill(previous.map_or(0.0, |(value, _)| value));
    quantiles
}

/// Returns the highest normal score that a sample of this size supports.
pub fn max_sample_score(count: f32) -> f32 {
    inverse_cdf(1.0 - 0.5 / f64::from(count.max(1.0))) as f32
}
