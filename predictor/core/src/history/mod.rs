//! Run history: attempts from a history file or the store, grouped by instance and run.

mod airflow;
mod builder;
mod cells;
mod conventions;
mod edges;
mod header;
mod number;
mod read;
mod records;
mod report;
mod row;
mod text;
mod times;
mod write;

use std::collections::BTreeMap;

use landfall_model::state::AttemptStatus;
use landfall_model::time::Moment;

pub use builder::HistoryBuilder;
pub use read::{read, read_airflow};
pub use report::{HistoryError, Location, Note, Problem};
pub use row::Row;
pub use write::{WriteError, write};

/// A history, with notes for the user about how it was read.
#[derive(Clone, Debug, PartialEq)]
pub struct Loaded {
    pub history: History,
    /// The first few notes of each kind, then a count of the rest.
    pub notes: Vec<Note>,
}

/// Past runs, sorted so that the order of the input rows does not matter.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct History {
    /// Sorted by name.
    pub workflows: Vec<String>,
    /// Sorted by workflow, then name.
    pub tasks: Vec<TaskName>,
    /// Sorted by tick, then workflow, then label.
    pub runs: Vec<PastRun>,
    /// Sorted by run, then task.
    pub instances: Vec<PastInstance>,
    /// Sorted by name.
    pub pools: Vec<String>,
    /// The names after `feature.`, sorted.
    pub feature_names: Vec<String>,
    pub declared: Declared,
}

/// What a source states beyond the columns of a history file. A project's definitions override it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Declared {
    /// By pool: the slots that each run has to itself. Other pools are unlimited.
    pub slots: BTreeMap<String, u32>,
    /// By workflow, then task.
    pub tasks: BTreeMap<String, BTreeMap<String, DeclaredTask>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct DeclaredTask {
    pub owner: Option<String>,
    /// Of its SLA.
    pub importance: Option<u8>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TaskName {
    /// Position in [`History::workflows`].
    pub workflow: u32,
    pub name: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PastRun {
    /// Position in [`History::workflows`].
    pub workflow: u32,
    /// The `run` column; empty without one.
    pub label: String,
    pub scheduled_at: Moment,
    /// Positions in [`History::instances`].
    pub instances: std::ops::Range<u32>,
}

/// A task in a run. Edges, pool, deadline and features come only from the first attempt's row, so
/// that a later retry cannot change an earlier forecast.
#[derive(Clone, Debug, PartialEq)]
pub struct PastInstance {
    /// Position in [`History::runs`].
    pub run: u32,
    /// Position in [`History::tasks`].
    pub task: u32,
    /// Sorted by number. Empty if the instance has not started.
    pub attempts: Box<[PastAttempt]>,
    /// Positions in [`History::instances`], sorted.
    pub upstream: Box<[u32]>,
    /// Position in [`History::pools`].
    pub pool: Option<u32>,
    pub deadline: Option<Moment>,
    /// The rows that its last attempt wrote.
    pub row_count: Option<u64>,
    /// Positions in [`History::feature_names`] with their values, sorted. Empty values are absent.
    pub features: Box<[(u32, FeatureValue)]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PastAttempt {
    /// From 1.
    pub number: u32,
    pub started_at: Moment,
    /// `None` while the attempt is running.
    pub end: Option<AttemptEnd>,
    /// False if only a duration was recorded. `started_at` is then the tick.
    pub timed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AttemptEnd {
    pub at: Moment,
    pub status: AttemptStatus,
}

#[derive(Clone, Debug, PartialEq)]
pub enum FeatureValue {
    Number(f64),
    Category(std::sync::Arc<str>),
}

impl History {
    pub(crate) fn declared_task(&self, task: u32) -> Option<&DeclaredTask> {
        let TaskName { workflow, name } = &self.tasks[task as usize];
        self.declared.tasks.get(&self.workflows[*workflow as usize])?.get(name)
    }
}

impl FeatureValue {
    /// A number if the text is a finite one, and otherwise a category.
    pub fn from_text(text: &str) -> Self {
        let number = text.parse().ok().filter(|number: &f64| number.is_finite());
        number.map_or_else(|| Self::Category(text.into()), Self::Number)
    }
}

/// Escapes a name so that spreadsheets do not run it as a formula. [`read`] reverses this.
pub fn escape_name(name: &str) -> std::borrow::Cow<'_, str> {
    // Negative numbers, such as run labels, are not formulas.
    let is_number = name.parse::<i64>().is_ok();
    if is_number { name.into() } else { text::CellKind::Name.encode(name) }
}
