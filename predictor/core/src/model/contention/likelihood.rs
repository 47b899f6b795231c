//! Scores a law of slowdown by how regular it makes each task's work.
//!
//! The score is a likelihood of the attempts' ends, so it is not misled by the fact that a long
//! attempt overlaps more others.

use std::collections::HashMap;

use landfall_model::time::{Millis, Moment};

use super::law::{Law, Shape};
use super::timeline::Timeline;

/// Loads are interpolated between this many levels, so that a law is cheap to score.
const LEVELS: usize = 48;
/// A floor on a task's relative spread, for timestamps that are rounded.
const MIN_SPREAD: f32 = 0.01;
/// A day's own slowness is shrunk as if it also had this many usual attempts.
const DAY_PRIOR_ATTEMPTS: f32 = 20.0;
/// A larger deviation of a logarithm says nothing more about its day.
const MAX_DAY_DEVIATION: f32 = 0.5;

/// The loads that some attempts met, under one choice of demands.
pub struct LoadRecord {
    levels: [f64; LEVELS],
    /// Sorted by task.
    attempts: Vec<ScoredAttempt>,
    days: usize,
    /// The log likelihood with no contention.
    baseline: f64,
}

struct ScoredAttempt {
    task: u32,
    day: usize,
    seconds: f32,
    /// By level, the share of the attempt's time.
    shares: [f32; LEVELS],
    /// The load at its end, as a position among the levels.
    last_level: f32,
}

impl LoadRecord {
    /// `demands` is by task of the timeline, and `is_scored` by span.
    pub fn new(timeline: &Timeline<'_>, demands: &[f64], is_scored: &[bool]) -> Self {
        let positive = demands.iter().copied().filter(|&demand| demand > 0.0);
        let lowest = positive.fold(f64::INFINITY, f64::min);
        let step = ((timeline.peak(demands) / lowest).ln() / (LEVELS - 1) as f64).max(1e-6);
        let levels = std::array::from_fn(|level| lowest * (step * level as f64).exp());
        let (mut attempts, mut open, mut days) = (Vec::new(), HashMap::new(), HashMap::new());
        let (mut seconds, mut since) = ([0.0; LEVELS], Moment::default());
        let (mut load, mut last_level) = (0.0_f64, 0.0);
        timeline.sweep(demands, |event, next_load| {
            if load > 0.0 && event.at > since {
                last_level = ((load / lowest).ln() / step).clamp(0.0, LEVELS as f64 - 1.001);
                let (below, length) = (last_level as usize, (event.at - since).as_seconds());
                seconds[below] += length * (1.0 - last_level.fract());
                seconds[below + 1] += length * last_level.fract();
            }
            (load, since) = (next_load, event.at);
            if !is_scored[event.span as usize] {
                return;
            }
            let Some(before) = open.remove(&event.span) else {
                open.insert(event.span, seconds);
                return;
            };
            let span = &timeline.spans[event.span as usize];
            let (length, next_day) = ((span.end - span.start).as_seconds(), days.len());
            attempts.push(ScoredAttempt {
                task: timeline.task_of[event.span as usize],
                day: *days.entry(span.start.0 / Millis::days(1).0).or_insert(next_day),
                seconds: length as f32,
                shares: std::array::from_fn(|own| ((seconds[own] - before[own]) / length) as f32),
                last_level: last_level as f32,
            });
        });
        attempts.sort_by_key(|attempt| attempt.task);
        let mut record = Self { levels, attempts, days: days.len(), baseline: 0.0 };
        record.baseline = record.log_likelihood(&[1.0; LEVELS]);
        record
    }

    pub fn len(&self) -> usize {
        self.attempts.len()
    }

    /// Returns the best law of a shape, with its gain in log likelihood over no contention. Each
    /// round of the search halves its step.
    pub fn best_law(&self, shape: Shape, rounds: u32) -> (Law, f64) {
        const GRID: usize = 10;
        let score = |log_capacity: f64| {
            let law = Law { capacity: log_capacity.exp(), shape };
            let speeds = self.levels.map(|load| law.speed(load) as f32);
            (law, self.log_likelihood(&speeds) - self.baseline)
        };
        let better = |one: (Law, f64), other: (Law, f64)| if other.1 > one.1 { other } else { one };
        let highest = self.levels[LEVELS - 1].ln();
        let lowest = self.levels[0].ln().max(highest - 5.0);
        let mut step = (highest - lowest) / GRID as f64;
        let grid = (1..=GRID).map(|number| score(highest - step * number as f64));
        let mut best = grid.fold(score(highest), better);
        for _ in 0..rounds {
            step /= 2.0;
            let middle = best.0.capacity.ln();
            best = [middle + step, (middle - step).max(lowest)]
                .map(score)
                .into_iter()
                .fold(best, better);
        }
        best
    }

    /// Log work is taken to have a Laplace distribution around its task's median, shifted by its
    /// day, with a spread for each task.
    fn log_likelihood(&self, speeds: &[f32; LEVELS]) -> f64 {
        let (mut total, mut deviations) = (0.0, Vec::with_capacity(self.attempts.len()));
        let (mut days, mut sorted) = (vec![(0.0, DAY_PRIOR_ATTEMPTS); self.days], Vec::new());
        let tasks = || self.attempts.chunk_by(|one, other| one.task == other.task);
        for attempts in tasks() {
            let first = deviations.len();
            for attempt in attempts {
                let mean: f32 = attempt.shares.iter().zip(speeds).map(|(a, b)| a * b).sum();
                let (below, part) = (attempt.last_level as usize, attempt.last_level.fract());
                let last = speeds[below] + part * (speeds[below + 1] - speeds[below]);
                // The change of variable from log work to the time of the end.
                total += f64::from((last / mean).ln());
                deviations.push((attempt.seconds * mean).ln());
            }
            sorted.clear();
            sorted.extend_from_slice(&deviations[first..]);
            let median = *sorted.select_nth_unstable_by(attempts.len() / 2, f32::total_cmp).1;
            for (deviation, attempt) in deviations[first..].iter_mut().zip(attempts) {
                *deviation -= median;
                days[attempt.day].0 += deviation.clamp(-MAX_DAY_DEVIATION, MAX_DAY_DEVIATION);
                days[attempt.day].1 += 1.0;
            }
        }
        let mut deviations = deviations.into_iter();
        for attempts in tasks() {
            let own = attempts.iter().zip(&mut deviations).map(|(attempt, deviation)| {
                let (sum, count) = days[attempt.day];
                (deviation - sum / count).abs()
            });
            let count = attempts.len() as f32;
            total -= f64::from(count * (own.sum::<f32>() / count + MIN_SPREAD).ln());
        }
        total
    }
}
