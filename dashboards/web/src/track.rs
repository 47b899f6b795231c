//! Time bars: one SLA against its deadline, or a timeline of tasks.

use askama::Template;

use crate::{Axis, Badge, Line, Link, t};

/// A row of marks, positioned in percentages so that it fits any width without scaling text.
#[derive(Template)]
#[template(path = "track.html")]
pub struct Track {
    /// The text alternative, for screen readers.
    label: String,
    marks: Vec<Placed>,
}

pub struct Mark {
    pub paint: Paint,
    pub from: f64,
    pub to: f64,
    pub title: String,
}

/// Mark styles, in drawing order. They differ in more than colour.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Paint {
    /// The area past a deadline.
    Late,
    Elapsed,
    SlotWait,
    Expected,
    Ran,
    Running,
    /// An attempt that someone killed, marked or cleared.
    Stopped,
    Failed,
    /// From the 10th to the 90th percentile of an end.
    Range,
    Now,
    Deadline,
    /// The likeliest end.
    Landing,
}

struct Placed {
    paint: Paint,
    from: f64,
    to: f64,
    title: String,
}

#[derive(Template)]
#[template(path = "sla_card.html")]
pub struct SlaCard {
    pub state: Badge,
    pub name: Link,
    /// The tables that its task writes.
    pub tables: Line,
    /// The SLA's owner and importance.
    pub about: String,
    pub landing: Line,
    pub deadline: Line,
    pub chance: String,
    pub track: Track,
    pub cause: Line,
}

#[derive(Template)]
#[template(path = "timeline.html")]
pub struct Timeline {
    pub axis: Axis,
    pub lanes: Vec<Lane>,
}

pub struct Lane {
    pub state: Badge,
    pub name: Line,
    pub is_critical: bool,
    pub track: Track,
    pub end: Line,
}

markup!(Track, SlaCard, Timeline);

impl Mark {
    pub fn at(paint: Paint, place: f64) -> Self {
        Self { paint, from: place, to: place, title: paint.name().to_owned() }
    }
}

impl Track {
    /// Clips marks to the axis. A landing outside it is drawn at the edge.
    pub fn new(label: String, axis: &Axis, marks: impl IntoIterator<Item = Mark>) -> Self {
        let is_seen = |mark: &Mark| {
            mark.paint == Paint::Landing || (mark.to >= axis.low && mark.from <= axis.high)
        };
        let marks = marks.into_iter().filter(is_seen).map(|Mark { paint, from, to, title }| {
            Placed { paint, from: axis.percent(from), to: axis.percent(to), title }
        });
        let mut marks: Vec<_> = marks.collect();
        marks.sort_by_key(|mark| mark.paint);
        Self { label, marks }
    }
}

impl Placed {
    /// Returns the width, with a minimum that keeps the mark visible.
    fn width(&self) -> String {
        format!("{:.2}", (self.to - self.from).max(0.3))
    }
}

impl Paint {
    fn word(&self) -> &'static str {
        self.words().0
    }

    fn name(&self) -> &'static str {
        self.words().1
    }

    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Late => ("late", t("late")),
            Self::Elapsed => ("elapsed", t("elapsed")),
            Self::SlotWait => ("slot-wait", t("waits for a slot")),
            Self::Expected => ("expected", t("forecast")),
            Self::Ran => ("ran", t("ran")),
            Self::Running => ("running", t("running")),
            Self::Stopped => ("stopped", t("stopped")),
            Self::Failed => ("failed", t("failed")),
            Self::Range => ("range", t("80% of ends")),
            Self::Now => ("now", t("now")),
            Self::Deadline => ("deadline", t("deadline")),
            Self::Landing => ("landing", t("likeliest end")),
        }
    }
}

impl Timeline {
    /// Returns the legend: a labelled sample of each style in use.
    fn key(&self) -> Vec<Track> {
        let marks = self.lanes.iter().flat_map(|lane| &lane.track.marks);
        let mut paints: Vec<Paint> = marks.map(|mark| mark.paint).collect();
        paints.sort();
        paints.dedup();
        let sample = |paint: Paint| {
            let is_point = paint >= Paint::Now;
            let (from, to) = if is_point { (50.0, 50.0) } else { (0.0, 100.0) };
            let marks = vec![Placed { paint, from, to, title: String::new() }];
            Track { label: paint.name().to_owned(), marks }
        };
        paints.into_iter().filter(|&paint| paint != Paint::Late).map(sample).collect()
    }
}
