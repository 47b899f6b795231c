//! Charts of one quantity against another.

use askama::Template;

use crate::Tone;

#[derive(Template)]
#[template(path = "chart.html")]
pub struct Chart {
    /// The text alternative, for screen readers.
    pub label: String,
    pub x: Axis,
    pub y: Axis,
    /// In drawing order, back to front.
    pub layers: Vec<Layer>,
}

#[derive(Clone, Default)]
pub struct Axis {
    pub low: f64,
    pub high: f64,
    pub ticks: Vec<(f64, String)>,
    /// Such as a time zone.
    pub unit: String,
}

pub struct Layer {
    name: String,
    tone: Tone,
    shape: Shape,
}

pub enum Shape {
    Line(Vec<[f64; 2]>),
    /// Each entry is `[x, lower y, upper y]`.
    Band(Vec<[f64; 3]>),
    /// A band with gaps: a bar at each `x`.
    Bars(Vec<[f64; 3]>),
    /// Drawn as crosses if the tone is `Bad`, and otherwise as dots.
    Points(Vec<Point>),
    /// A dashed line at this `y`.
    Level(f64),
}

pub struct Point {
    pub x: f64,
    pub y: f64,
    pub title: String,
}

markup!(Chart);

impl Axis {
    /// Returns a value's position on the axis as a percentage, to two decimals.
    pub(crate) fn percent(&self, value: f64) -> f64 {
        let share = (value - self.low) / (self.high - self.low);
        if share.is_nan() { 50.0 } else { (share.clamp(0.0, 1.0) * 1e4).round() / 100.0 }
    }

    pub(crate) fn labels(&self) -> impl Iterator<Item = (f64, &str)> {
        self.ticks.iter().map(|(value, text)| (self.percent(*value), text.as_str()))
    }
}

impl Layer {
    /// A layer with an empty name is omitted from the legend.
    pub fn new(name: impl Into<String>, tone: Tone, shape: Shape) -> Self {
        Self { name: name.into(), tone, shape }
    }

    fn word(&self) -> &'static str {
        match self.shape {
            Shape::Line(_) => "line",
            Shape::Band(_) | Shape::Bars(_) => "band",
            Shape::Points(_) if self.tone == Tone::Bad => "crosses",
            Shape::Points(_) => "dots",
            Shape::Level(_) => "level",
        }
    }

    fn is_empty(&self) -> bool {
        match &self.shape {
            Shape::Line(points) => points.is_empty(),
            Shape::Band(spans) | Shape::Bars(spans) => spans.is_empty(),
            Shape::Points(points) => points.is_empty(),
            Shape::Level(_) => false,
        }
    }
}

impl Chart {
    fn across(&self, x: &f64) -> f64 {
        self.x.percent(*x)
    }

    fn down(&self, y: &f64) -> f64 {
        ((100.0 - self.y.percent(*y)) * 100.0).round() / 100.0
    }

    fn outline(&self, points: impl Iterator<Item = [f64; 2]>) -> String {
        points.map(|[x, y]| format!("{},{} ", self.across(&x), self.down(&y))).collect()
    }

    fn along(&self, points: &[[f64; 2]]) -> String {
        self.outline(points.iter().copied())
    }

    fn around(&self, spans: &[[f64; 3]]) -> String {
        let lower = spans.iter().rev().map(|&[x, low, _]| [x, low]);
        self.outline(spans.iter().map(|&[x, _, high]| [x, high]).chain(lower))
    }

    /// Returns each bar's `x` and its two ends.
    fn bars(&self, spans: &[[f64; 3]]) -> Vec<(f64, f64, f64)> {
        spans
            .iter()
            .map(|[x, low, high]| (self.across(x), self.down(low), self.down(high)))
            .collect()
    }

    fn dots<'a>(&self, points: &'a [Point]) -> Vec<(f64, f64, &'a str)> {
        points
            .iter()
            .map(|point| (self.across(&point.x), self.down(&point.y), &*point.title))
            .collect()
    }

    fn levels(&self) -> impl Iterator<Item = (f64, &str)> {
        self.y.ticks.iter().map(|(value, text)| (self.down(value), text.as_str()))
    }
}
