//! The training table of durations and inputs, and the encoding of each input.

use ndarray::Array2;
use serde::{Deserialize, Serialize};

use crate::model::distribution::EPSILON;
use crate::model::inputs::Input;

/// Only this many of a feature's most frequent categories get their own effect.
const MAX_CATEGORIES: usize = 16;

/// Rows sorted by time, with no missing values.
#[derive(Debug)]
pub struct Table {
    /// The logarithms of the durations.
    pub logs: Vec<f64>,
    pub runs: Vec<u32>,
    pub axes: Vec<Axis>,
    /// By axis, then row.
    pub values: Vec<Vec<f32>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Axis {
    pub input: Input,
    pub scale: Scale,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Scale {
    NumericScale(NumericScale),
    /// One-hot encoded.
    Categories(Vec<f32>),
}

/// Standardised logarithms or, where some values are negative, standardised values.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct NumericScale {
    pub lowest: f32,
    pub median: f32,
    pub highest: f32,
    /// Added before taking the logarithm, to handle zero.
    shift: Option<f64>,
    mean: f64,
    deviation: f64,
}

impl Table {
    /// Creates a table from `(seconds, run)` pairs.
    pub fn new(rows: impl Iterator<Item = (f32, u32)>) -> Self {
        let (logs, runs) =
            rows.map(|(seconds, run)| (f64::from(seconds + EPSILON).ln(), run)).unzip();
        Self { logs, runs, axes: Vec::new(), values: Vec::new() }
    }

    /// Adds an input, unless its values are uninformative.
    pub fn add(&mut self, input: Input, values: Vec<f32>) {
        if values.iter().all(|&value| value == values[0]) {
            return;
        }
        let mut sorted = values.clone();
        sorted.sort_unstable_by(f32::total_cmp);
        let scale = match input {
            Input::Number(_) => NumericScale::of(&sorted).map(Scale::NumericScale),
            Input::Category(_) | Input::Calendar(_) => categories(&sorted).map(Scale::Categories),
        };
        if let Some(scale) = scale {
            self.axes.push(Axis { input, scale });
            self.values.push(values);
        }
    }

    pub fn len(&self) -> usize {
        self.logs.len()
    }

    /// The axes that do not come from the calendar.
    pub fn features(&self) -> Vec<usize> {
        let is_feature = |axis: &usize| !matches!(self.axes[*axis].input, Input::Calendar(_));
        (0..self.axes.len()).filter(is_feature).collect()
    }

    /// One row's values, by axis.
    pub fn point(&self, row: usize) -> Vec<f32> {
        self.values.iter().map(|values| values[row]).collect()
    }

    /// A column of ones, then the columns of the chosen axes.
    pub fn matrix(&self, chosen: &[usize]) -> Array2<f64> {
        let width = 1 + chosen.iter().map(|&axis| self.axes[axis].width()).sum::<usize>();
        let mut cells = Vec::with_capacity(self.len() * width);
        for row in 0..self.len() {
            cells.push(1.0);
            for &axis in chosen {
                self.axes[axis].encode(self.values[axis][row], &mut cells);
            }
        }
        Array2::from_shape_vec((self.len(), width), cells).expect("each row is as wide as its axes")
    }
}

/// The row that [`Table::matrix`] would have for a point.
pub fn encode(axes: &[Axis], chosen: &[usize], point: &[f32]) -> Vec<f64> {
    let mut cells = vec![1.0];
    chosen.iter().for_each(|&axis| axes[axis].encode(point[axis], &mut cells));
    cells
}

impl Axis {
    pub fn width(&self) -> usize {
        match &self.scale {
            Scale::NumericScale(_) => 1,
            Scale::Categories(categories) => categories.len(),
        }
    }

    pub fn numbers(&self) -> Option<&NumericScale> {
        match &self.scale {
            Scale::NumericScale(numbers) => Some(numbers),
            Scale::Categories(_) => None,
        }
    }

    /// The nearest value within the range seen.
    pub fn clamp(&self, value: f32) -> f32 {
        self.numbers().map_or(value, |range| value.clamp(range.lowest, range.highest))
    }

    fn encode(&self, value: f32, cells: &mut Vec<f64>) {
        match &self.scale {
            Scale::NumericScale(scale) => {
                cells.push((scale.transform(value) - scale.mean) / scale.deviation)
            }
            Scale::Categories(all) => {
                cells.extend(all.iter().map(|&category| f64::from(category == value)))
            }
        }
    }
}

impl NumericScale {
    fn of(sorted: &[f32]) -> Option<Self> {
        let (lowest, median, highest) =
            (*sorted.first()?, sorted[sorted.len() / 2], *sorted.last()?);
        let positive = &sorted[sorted.partition_point(|&value| value <= 0.0)..];
        let shift = match lowest {
            ..0.0 => None,
            0.0 => Some(f64::from(positive.first()?.max(positive[positive.len() / 2] / 10.0))),
            _ => Some(0.0),
        };
        let raw = Self { lowest, median, highest, shift, mean: 0.0, deviation: 1.0 };
        let transformed: Vec<f64> = sorted.iter().map(|&value| raw.transform(value)).collect();
        let count = sorted.len() as f64;
        let mean = transformed.iter().sum::<f64>() / count;
        let deviation =
            (transformed.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / count).sqrt();
        (deviation > 0.0).then_some(Self { mean, deviation, ..raw })
    }

    fn transform(&self, value: f32) -> f64 {
        let floor = f64::from(self.lowest) / 1000.0;
        self.shift.map_or(value.into(), |shift| (f64::from(value).max(floor) + shift).ln())
    }
}

/// Returns the categories seen at least twice. Others cannot be validated out of sample.
fn categories(sorted: &[f32]) -> Option<Vec<f32>> {
    let mut groups: Vec<&[f32]> = sorted.chunk_by(|one, other| one == other).collect();
    groups.retain(|group| group.len() >= 2);
    groups.sort_by_key(|group| std::cmp::Reverse(group.len()));
    let is_uninformative =
        groups.len() < 2 && groups.first().is_none_or(|group| group.len() + 2 > sorted.len());
    (!is_uninformative).then(|| groups.iter().take(MAX_CATEGORIES).map(|group| group[0]).collect())
}
