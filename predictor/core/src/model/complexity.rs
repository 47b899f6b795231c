//! Estimates the duration of a task that has never succeeded, by regression on other tasks.
//!
//! Constant features, such as the task type or the number of SQL joins, do not help to predict a
//! task's next run, but do help to predict its first.

use std::collections::VecDeque;

use linfa::Dataset;
use linfa::traits::Fit as _;
use linfa_elasticnet::ElasticNet;
use ndarray::{Array1, Array2, Axis as Along, s};
use serde::{Deserialize, Serialize};

use super::Features;
use super::curve::{Axis, Table, encode, median};
use super::distribution::Distribution;
use super::fit_cache::FitCache;
use super::inputs::{Input, encode_value};
use super::samples::MAX_FEATURES;

const MAX_TASKS: usize = 2000;
const MIN_TASKS: usize = 12;
const FOLDS: usize = 4;
/// A fit is rejected if it leaves more than this share of the spread unexplained.
const MAX_UNEXPLAINED_SHARE: f64 = 0.9;
const MAX_CACHED_FITS: usize = 64;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ComplexityModel {
    /// The first success of the latest tasks that had features.
    first_successes: VecDeque<(Vec<(Input, f32)>, f32)>,
    /// Cached by feature set. Cleared when another task first succeeds.
    #[serde(skip)]
    fits: FitCache<Vec<Input>, Fit>,
}

#[derive(Debug)]
struct Fit {
    axes: Vec<Axis>,
    line: LinearModel,
    /// The standard deviation of the logarithm, on tasks that were held out.
    spread: f64,
}

#[derive(Debug)]
struct LinearModel {
    intercept: f64,
    slopes: Array1<f64>,
}

impl ComplexityModel {
    pub fn learn(&mut self, features: &Features, seconds: f32) {
        if features.is_empty() {
            return;
        }
        if self.first_successes.len() == MAX_TASKS {
            self.first_successes.pop_front();
        }
        self.first_successes.push_back((values(features), seconds));
        self.fits = FitCache::default();
    }

    pub fn predict(&self, features: &Features) -> Option<Distribution> {
        let own = values(features);
        let inputs = own.iter().map(|&(input, _)| input).collect();
        let fit = self.fits.get(inputs, MAX_CACHED_FITS, |inputs| self.fit(inputs))?;
        let point = fit.axes.iter().map(|axis| Some(axis.clamp(value(&own, axis.input)?)));
        let point: Vec<f32> = point.collect::<Option<_>>()?;
        let row = encode(&fit.axes, &(0..point.len()).collect::<Vec<_>>(), &point);
        let log = fit.line.intercept + fit.line.slopes.dot(&ndarray::aview1(&row[1..]));
        Some(Distribution::from_scores(|score| (log + fit.spread * f64::from(score)).exp() as f32))
    }

    fn fit(&self, inputs: &[Input]) -> Option<Fit> {
        let (mut tasks, mut shared): (Vec<_>, _) =
            (self.first_successes.iter().collect(), Vec::new());
        for &input in inputs {
            let mut rest = tasks.clone();
            rest.retain(|(values, _)| value(values, input).is_some());
            if rest.len() >= MIN_TASKS {
                tasks = rest;
                shared.push(input);
            }
        }
        let mut table = Table::new(tasks.iter().map(|(_, seconds)| (*seconds, 0)));
        for input in shared {
            table.add(input, tasks.iter().filter_map(|(own, _)| value(own, input)).collect());
        }
        if table.axes.is_empty() {
            return None;
        }
        let all: Vec<usize> = (0..table.axes.len()).collect();
        let rows = table.matrix(&all).slice(s![.., 1..]).to_owned();
        let logs = Array1::from(table.logs);
        let mut errors = Vec::new();
        for fold in 0..FOLDS {
            let (held, kept): (Vec<_>, Vec<_>) =
                (0..logs.len()).partition(|row| row % FOLDS == fold);
            let line =
                LinearModel::fit(rows.select(Along(0), &kept), logs.select(Along(0), &kept))?;
            let error = |row| logs[row] - line.intercept - line.slopes.dot(&rows.row(row));
            errors.extend(held.into_iter().map(|row| error(row).abs()));
        }
        let middle = median(logs.iter().copied());
        let (unexplained, total) = (errors.iter().sum::<f64>(), (&logs - middle).abs().sum());
        // A normal distribution's standard deviation is 1.25 times its mean absolute one.
        let spread = (1.25 * unexplained / logs.len() as f64).max(0.1);
        let line =
            LinearModel::fit(rows, logs).filter(|_| unexplained < MAX_UNEXPLAINED_SHARE * total)?;
        Some(Fit { axes: table.axes, line, spread })
    }
}

impl LinearModel {
    fn fit(rows: Array2<f64>, logs: Array1<f64>) -> Option<Self> {
        // linfa centres the targets, but not the features.
        let means = rows.mean_axis(Along(0))?;
        let penalty = 0.5 / logs.len() as f64;
        let settings = ElasticNet::params().penalty(penalty).l1_ratio(0.1).max_iterations(100);
        let net = settings.fit(&Dataset::new(rows - &means, logs)).ok()?;
        let slopes = net.hyperplane().clone();
        let intercept = net.intercept() - slopes.dot(&means);
        intercept.is_finite().then_some(Self { intercept, slopes })
    }
}

fn values(features: &Features) -> Vec<(Input, f32)> {
    features
        .iter()
        .take(MAX_FEATURES)
        .map(|feature| (Input::of(feature), encode_value(&feature.1)))
        .collect()
}

fn value(values: &[(Input, f32)], input: Input) -> Option<f32> {
    values.iter().find(|(own, _)| *own == input).map(|&(_, value)| value)
}
