//! One task's recent values of one quantity, and the distribution that they predict.
//!
//! Values are weighted by recency under several half-lives. Each half-life predicts every new
//! value, and the half-lives are mixed by their recent loss. The mix adapts to a change of level
//! within a few runs, and is stable otherwise.

use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use super::compact::make_room;
use super::distribution::{Distribution, KNOT_QUANTILES, weighted_quantiles};
use crate::normal::inverse_cdf;

/// In runs.
const HALF_LIVES: [f32; 4] = [2.0, 5.0, 15.0, 60.0];
/// The number of values kept. Their ages must fit a byte.
const WINDOW: usize = 128;
const LOSS_QUANTILES: [f32; 3] = [0.1, 0.5, 0.9];
/// The decay of each half-life's loss per new value.
const LOSS_DECAY: f32 = 0.9;
/// A half-life's weight falls with this power of its loss.
const LOSS_EXPONENT: i32 = 8;
/// At equal loss the longer half-lives count for more, because they are steadier.
const PRIOR_WEIGHTS: PerHalfLife = [1.0, 1.3, 1.7, 2.2];

type PerHalfLife = [f32; HALF_LIVES.len()];

/// By age in runs.
static WEIGHTS: LazyLock<[PerHalfLife; WINDOW]> = LazyLock::new(|| {
    std::array::from_fn(|age| HALF_LIVES.map(|half_life| (-(age as f32) / half_life).exp2()))
});

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Series {
    /// In ascending order of seconds.
    values: Vec<Value>,
    count: u32,
    total_weights: PerHalfLife,
    losses: PerHalfLife,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Value {
    pub seconds: f32,
    /// The run's number, then the lowest byte of the value's sequence number.
    numbers: u32,
}

impl Value {
    /// The run's number within its workflow. Numbers restart with each fit, and fit three bytes.
    pub fn run(&self) -> u32 {
        self.numbers >> 8
    }

    /// How many of a series' `count` values came after this one.
    fn age(&self, count: u32) -> usize {
        (count - 1).wrapping_sub(self.numbers) as u8 as usize
    }
}

/// The half-lives' shares, summed over several series.
#[derive(Clone, Copy, Debug, Default)]
pub struct Mix(PerHalfLife);

impl Mix {
    /// Adds a series, weighted by its variability.
    pub fn add(&mut self, series: &Series) {
        let size = series.losses.iter().copied().fold(f32::INFINITY, f32::min) + 1e-6;
        self.0.iter_mut().zip(series.mix()).for_each(|(sum, share)| *sum += size * share);
    }

    /// The weights of the latest `count` values, oldest first. They add up to 1.
    pub fn weights(&self, count: usize) -> Vec<f32> {
        let by_age = &WEIGHTS[..count];
        let total: f32 = self.0.iter().sum();
        let scales: PerHalfLife = std::array::from_fn(|half_life| {
            self.0[half_life] / total / by_age.iter().map(|weights| weights[half_life]).sum::<f32>()
        });
        by_age.iter().rev().map(|weights| blend(*weights, scales)).collect()
    }
}

impl Series {
    /// Adds a value, and returns its normal score under the prediction made before it.
    pub fn learn(&mut self, seconds: f32, run: u32) -> Option<f32> {
        let score = (self.values.len() >= 4).then(|| self.score(seconds));
        if !self.values.is_empty() {
            self.update_losses(seconds);
        }
        match self.values.len() {
            WINDOW => self.values.retain(|value| value.age(self.count) < WINDOW - 1),
            age => (self.total_weights.iter_mut().zip(WEIGHTS[age])).for_each(|(sum, w)| *sum += w),
        }
        let position = self.values.partition_point(|value| value.seconds < seconds);
        make_room(&mut self.values);
        self.values.insert(position, Value { seconds, numbers: run << 8 | self.count & 0xFF });
        self.count += 1;
        score.flatten()
    }

    /// `None` before the first value.
    pub fn distribution(&self) -> Option<Distribution> {
        if self.values.last()?.seconds == 0.0 {
            return Some(Distribution::ZERO);
        }
        let (mix, weights) = (self.mix(), &*WEIGHTS);
        let scales: PerHalfLife =
            std::array::from_fn(|index| mix[index] / self.total_weights[index]);
        let weighted = self
            .values
            .iter()
            .map(|value| (value.seconds, blend(weights[self.age(value)], scales)));
        Some(Distribution(weighted_quantiles(weighted, 1.0, &KNOT_QUANTILES)))
    }

    /// Returns the number of values ever added.
    pub fn count(&self) -> u32 {
        self.count
    }

    /// In ascending order of seconds.
    pub fn values(&self) -> &[Value] {
        &self.values
    }

    pub fn mean_of_last(&self, count: u32) -> Option<f32> {
        let latest = self.values.iter().filter(|value| self.age(value) < count as usize);
        let sum: f32 = latest.map(|value| value.seconds).sum();
        (self.count > 0).then(|| sum / self.count.min(count) as f32)
    }

    /// Adds each half-life's quantile loss. The value is clamped to their combined range, or one
    /// outlier would make their losses look alike for weeks.
    fn update_losses(&mut self, seconds: f32) {
        let predictions: [_; HALF_LIVES.len()] =
            std::array::from_fn(|half_life| self.quantiles(half_life, &LOSS_QUANTILES));
        let lowest = predictions.iter().map(|quantiles| quantiles[0]).fold(f32::INFINITY, f32::min);
        let highest = predictions.iter().map(|quantiles| quantiles[2]).fold(lowest, f32::max);
        let seconds = seconds.clamp(lowest, highest);
        for (loss, quantiles) in self.losses.iter_mut().zip(predictions) {
            let pinball_losses = LOSS_QUANTILES.iter().zip(quantiles).map(|(share, quantile)| {
                (share * (seconds - quantile)).max((share - 1.0) * (seconds - quantile))
            });
            *loss = *loss * LOSS_DECAY + pinball_losses.sum::<f32>();
        }
    }

    fn mix(&self) -> PerHalfLife {
        let best = self.losses.iter().copied().fold(f32::INFINITY, f32::min);
        let raw_weights: PerHalfLife = std::array::from_fn(|index| {
            PRIOR_WEIGHTS[index] * ((best + 1e-6) / (self.losses[index] + 1e-6)).powi(LOSS_EXPONENT)
        });
        let total: f32 = raw_weights.iter().sum();
        raw_weights.map(|weight| weight / total)
    }

    fn quantiles<const COUNT: usize>(&self, half_life: usize, at: &[f32; COUNT]) -> [f32; COUNT] {
        let weights = &*WEIGHTS;
        let weighted =
            self.values.iter().map(|value| (value.seconds, weights[self.age(value)][half_life]));
        weighted_quantiles(weighted, self.total_weights[half_life], at)
    }

    /// Returns the normal score of `seconds`, or `None` if all past values equal it.
    fn score(&self, seconds: f32) -> Option<f32> {
        if self.values.first()?.seconds == seconds && self.values.last()?.seconds == seconds {
            return None;
        }
        let (weights, mut below) = (&*WEIGHTS, PerHalfLife::default());
        for value in self.values.iter().take_while(|value| value.seconds <= seconds) {
            let part = if value.seconds == seconds { 0.5 } else { 1.0 };
            (below.iter_mut().zip(weights[self.age(value)])).for_each(|(sum, w)| *sum += part * w);
        }
        let mixed = (self.mix().into_iter().zip(below).zip(self.total_weights))
            .map(|((share, below), total)| share * below / total);
        let count = self.values.len().min(40) as f32;
        Some(inverse_cdf(((mixed.sum::<f32>() * count + 0.5) / (count + 1.0)).into()) as f32)
    }

    fn age(&self, value: &Value) -> usize {
        value.age(self.count)
    }
}

fn blend(weights: PerHalfLife, scales: PerHalfLife) -> f32 {
    weights.iter().zip(scales).map(|(weight, scale)| weight * scale).sum()
}
