//! Digests and weekly reports, as rows that are rendered in each reader's language and zone.

use std::fmt;

use landfall_model::time::{Millis, Moment};
use serde::{Deserialize, Deserializer, Serialize};

use crate::Term;

/// A scheduled message.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub kind: ReportKind,
    /// A report is sent once for each key.
    pub key: String,
    pub to: Addressee,
    pub sections: Vec<Section>,
    /// A web address, or a path on this service.
    pub link: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReportKind {
    /// The SLA forecast.
    Digest,
    /// The week's SLA attainment.
    Weekly,
}

/// A name under `owners` or under `alerting.receivers`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Addressee {
    Owner(String),
    Receiver(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DueReport {
    pub kind: ReportKind,
    pub key: String,
    pub to: Addressee,
    /// The owners whose SLAs are covered. Empty means all.
    pub owners: Vec<String>,
    /// The scheduled time.
    pub at: Moment,
}

/// Rows under a heading. Put the worst first: a small channel shows only the first few.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Section {
    /// A [`Term`]'s name.
    pub name: String,
    pub rows: Vec<Row>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Row {
    /// The row's subject, such as `orders/report`.
    pub title: String,
    pub tone: Tone,
    /// Each value under a [`Term`]'s name.
    pub cells: Vec<(String, Cell)>,
    pub link: Option<String>,
}

/// The status colour of a message or row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Tone {
    Neutral,
    Good,
    Warning,
    Bad,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cell {
    Text(String),
    /// A [`Term`]'s name.
    Word(String),
    Time(Moment),
    Range(Moment, Moment),
    Length(Millis),
    /// From 0 to 1, shown as a percentage.
    Share(#[serde(deserialize_with = "number_or_nan")] f64),
    Count(u64),
}

/// Reads `null` as NaN, which is how JSON stores a share of 0/0.
fn number_or_nan<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or(f64::NAN))
}

impl DueReport {
    /// Builds the report from its sections.
    pub fn with(self, sections: Vec<Section>) -> Report {
        Report { kind: self.kind, key: self.key, to: self.to, sections, link: None }
    }
}

impl From<Term> for Cell {
    fn from(term: Term) -> Self {
        Self::Word(term.name().to_owned())
    }
}

impl Section {
    pub fn new(heading: Term, rows: Vec<Row>) -> Self {
        Self { name: heading.name().to_owned(), rows }
    }
}

impl Row {
    pub fn new(title: impl Into<String>, tone: Tone) -> Self {
        Self { title: title.into(), tone, cells: Vec::new(), link: None }
    }

    pub fn with(mut self, term: Term, cell: Cell) -> Self {
        self.cells.push((term.name().to_owned(), cell));
        self
    }
}

impl Addressee {
    pub fn name(&self) -> &str {
        let (Self::Owner(name) | Self::Receiver(name)) = self;
        name
    }
}

/// `owner:NAME` or `receiver:NAME`.
impl fmt::Display for Addressee {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Owner(name) => write!(formatter, "owner:{name}"),
            Self::Receiver(name) => write!(formatter, "receiver:{name}"),
        }
    }
}
