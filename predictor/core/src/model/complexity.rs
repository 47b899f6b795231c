//! A duration for a task that has never succeeded, from how other tasks' features relate to theirs.
//!
//! Features that never change within a task, such as its type or the joins in its SQL, say nothing
//! about its next run but much about its first.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, PoisonError};

use linfa::Dataset;
use linfa::traits::Fit as _;
use linfa_elasticnet::ElasticNet;
use ndarray::{Array1, Array2, Axis as Along, s};

use super::Features;
use super::curve::{Axis, Table, encode, median};
use super::distribution::Distribution;
use super::inputs::{Input, code};
use super::samples::MOST_FEATURES;

const MOST_TASKS: usize = 2000;
const FEWEST_TASKS: usize = 12;
const FOLDS: usize = 4;
/// The share of the spread between tasks that the features may leave unexplained.
const MOST_LEFT: f64 = 0.9;
const MOST_FITS: usize = 64;

#[derive(Debug, Default)]
pub struct Complexity {
    /// The first success of the latest tasks that had features.
    firsts: VecDeque<(Vec<(Input, f32)>, f32)>,
    /// By the features that a new task has. Dropped when another task first succeeds.
    fits: Mutex<HashMap<Vec<Input>, Option<Arc<Fit>>>>,
}

#[derive(Debug)]
struct Fit {
    axes: Vec<Axis>,
    line: Line,
    /// The standard deviation of the logarithm, on tasks that were held out.
    spread: f64,
}

#[derive(Debug)]
struct Line {
    intercept: f64,
    slopes: Array1<f64>,
}

impl Complexity {
    pub fn learn(&mut self, features: &Features, seconds: f32) {
        if features.is_empty() {
            return;
        }
        if self.firsts.len() == MOST_TASKS {
            self.firsts.pop_front();
        }
        self.firsts.push_back((values(features), seconds));
        self.fits.get_mut().unwrap_or_else(PoisonError::into_inner).clear();
    }

    pub fn predict(&self, features: &Features) -> Option<Distribution> {
        let own = values(features);
        let fit = {
            let mut fits = self.fits.lock().unwrap_or_else(PoisonError::into_inner);
            if fits.len() > MOST_FITS {
                fits.clear();
            }
            let fit = fits.entry(own.iter().map(|&(input, _)| input).collect());
            fit.or_insert_with_key(|inputs| self.fit(inputs).map(Arc::new)).clone()?
        };
        let point = fit.axes.iter().map(|axis| Some(axis.clamp(value(&own, axis.input)?)));
        let point: Vec<f32> = point.collect::<Option<_>>()?;
        let row = encode(&fit.axes, &(0..point.len()).collect::<Vec<_>>(), &point);
        let log = fit.line.intercept + fit.line.slopes.dot(&ndarray::aview1(&row[1..]));
        Some(Distribution::from_scores(|score| (log + fit.spread * f64::from(score)).exp() as f32))
    }

    fn fit(&self, inputs: &[Input]) -> Option<Fit> {
        let (mut lenders, mut shared): (Vec<_>, _) = (self.firsts.iter().collect(), Vec::new());
        for &input in inputs {
            let mut rest = lenders.clone();
            rest.retain(|(values, _)| value(values, input).is_some());
            if rest.len() >= FEWEST_TASKS {
                lenders = rest;
                shared.push(input);
            }
        }
        let mut table = Table::new(lenders.iter().map(|(_, seconds)| (*seconds, 0)));
        for input in shared {
            table.add(input, lenders.iter().filter_map(|(own, _)| value(own, input)).collect());
        }
        if table.axes.is_empty() {
            return None;
        }
        let all: Vec<usize> = (0..table.axes.len()).collect();
        let rows = table.matrix(&all).slice(s![.., 1..]).to_owned();
        let logs = Array1::from(table.logs);
        let mut errors = Vec::new();
        for fold in 0..FOLDS {
            let (held, kept): (Vec<_>, Vec<_>) = (0..logs.len()).partition(|it| it % FOLDS == fold);
            let line = Line::fit(rows.select(Along(0), &kept), logs.select(Along(0), &kept))?;
            let error = |row| logs[row] - line.intercept - line.slopes.dot(&rows.row(row));
            errors.extend(held.into_iter().map(|row| error(row).abs()));
        }
        let middle = median(logs.iter().copied());
        let (left, whole) = (errors.iter().sum::<f64>(), (&logs - middle).abs().sum());
        // A normal distribution's standard deviation is 1.25 times its mean absolute one.
        let spread = (1.25 * left / logs.len() as f64).max(0.1);
        let line = Line::fit(rows, logs).filter(|_| left < MOST_LEFT * whole)?;
        Some(Fit { axes: table.axes, line, spread })
    }
}

impl Line {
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
        .take(MOST_FEATURES)
        .map(|feature| (Input::of(feature), code(&feature.1)))
        .collect()
}

fn value(values: &[(Input, f32)], input: Input) -> Option<f32> {
    values.iter().find(|(own, _)| *own == input).map(|&(_, value)| value)
}
