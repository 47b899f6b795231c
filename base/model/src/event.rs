//! The events that start runs.

use std::collections::BTreeMap;
use std::fmt;

use jiff::civil::Date;
use serde::{Deserialize, Serialize};

use crate::state::RunState;
use crate::time::Moment;

/// Every key that [`Event::values`] may have.
pub const EVENT_KEYS: [&str; 11] =
    ["kind", "at", "table", "workflow", "task", "run", "state", "path", "size", "id", "body"];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub at: Moment,
    pub kind: EventKind,
    /// `None` for a file and for a webhook.
    pub cause: Option<CausingRun>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EventKind {
    Table { table: String, task: String },
    Workflow { state: RunState },
    File { path: String, size: u64 },
    Webhook { id: String, body: String },
}

/// The run that wrote a table or ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CausingRun {
    pub workflow: String,
    pub run: i64,
    pub ds: Date,
    pub period_start: Moment,
    pub period_end: Moment,
    /// The tick of the first run in its chain of runs that started each other.
    pub first_tick: Moment,
    /// The workflows before it in that chain.
    pub earlier_workflows: Vec<String>,
    /// Whether the chain began in a backfill.
    pub is_backfill: bool,
}

impl Event {
    /// What tasks and the API can read of it.
    pub fn values(&self) -> BTreeMap<String, String> {
        let (kind, mut values) = match self.kind.clone() {
            EventKind::Table { table, task } => ("table", vec![("table", table), ("task", task)]),
            EventKind::Workflow { state } => ("workflow", vec![("state", state.to_string())]),
            EventKind::File { path, size } => {
                ("file", vec![("path", path), ("size", size.to_string())])
            }
            EventKind::Webhook { id, body } => ("webhook", vec![("id", id), ("body", body)]),
        };
        values.extend([("kind", kind.to_owned()), ("at", self.at.timestamp().to_string())]);
        if let Some(CausingRun { workflow, run, .. }) = &self.cause {
            values.extend([("workflow", workflow.clone()), ("run", run.to_string())]);
        }
        values.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()
    }

    pub fn is_from_backfill(&self) -> bool {
        self.cause.as_ref().is_some_and(|cause| cause.is_backfill)
    }
}

/// Completes the words "started by".
impl fmt::Display for Event {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (workflow, run) = self.cause.as_ref().map_or(("", 0), |own| (&*own.workflow, own.run));
        match &self.kind {
            EventKind::Table { table, task } => {
                write!(out, "table {table}, written by {workflow}/{task} in run {run}")
            }
            EventKind::Workflow { state } => {
                write!(out, "the end of {workflow}, run {run} ({state})")
            }
            EventKind::File { path, .. } => write!(out, "file {path}"),
            EventKind::Webhook { id, .. } => write!(out, "webhook delivery {id}"),
        }
    }
}
