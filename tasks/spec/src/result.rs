//! Attempt results, and the report that a built-in job writes.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use landfall_connections::Masker;
use landfall_model::state::AttemptStatus;
use serde::{Deserialize, Serialize};

use crate::Preview;

/// Small named values that a task passes to downstream tasks.
pub type Outputs = BTreeMap<String, String>;

/// The limit on all of an attempt's outputs together. A list of 10,000 paths fits.
pub const MAX_OUTPUT_BYTES: usize = 1 << 20;

/// Text files that an attempt leaves, by name. They are kept as long as its log.
pub type Artifacts = BTreeMap<String, String>;

/// The limit on one artifact.
pub const MAX_ARTIFACT_BYTES: usize = 32 << 20;

/// How an attempt ended. Its text is masked.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AttemptResult {
    /// `Success`, `Failed` (also for a failed start), `TimedOut`, `Cancelled` or `Lost`.
    pub outcome: AttemptStatus,
    /// Such as `exited with status 3`. Empty on success.
    pub reason: String,
    pub exit_status: Option<i32>,
    pub usage: Usage,
    /// Empty unless the attempt succeeded.
    pub outputs: Outputs,
    /// The first rows of a query's result, even if the check failed.
    pub preview: Option<Preview>,
    /// The number of rows changed or copied, or returned by a read-only task.
    pub rows: Option<u64>,
    /// The checkpoint to save for later attempts.
    pub mark: Option<String>,
    pub wait: Option<WaitProgress>,
    /// For remote work: how long it ran. The rest of the attempt was start delay.
    pub ran_for: Option<Duration>,
    pub artifacts: Artifacts,
}

/// The progress of a task that waits by polling.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WaitProgress {
    /// The time of the first poll.
    pub since: Timestamp,
    /// The time of the next poll. If set, the task is still waiting despite a successful outcome.
    pub again_at: Option<Timestamp>,
}

/// The resource usage of a task's main process and the descendants that it waited for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    /// In bytes, of the largest single process.
    pub peak_memory: u64,
    pub cpu_time: Duration,
}

impl AttemptResult {
    pub fn new(outcome: AttemptStatus, reason: impl Into<String>) -> Self {
        Self {
            outcome,
            reason: reason.into(),
            exit_status: None,
            usage: Usage::default(),
            outputs: Outputs::new(),
            preview: None,
            rows: None,
            mark: None,
            wait: None,
            ran_for: None,
            artifacts: Artifacts::new(),
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct JobReport {
    pub failure: Option<String>,
    pub outputs: Outputs,
    pub preview: Option<Preview>,
    pub rows: Option<u64>,
    pub mark: Option<String>,
    /// Whether the checkpoint applies however the process ends, since its work may be committed.
    pub is_mark_saved: bool,
    pub wait: Option<WaitProgress>,
    pub ran_for: Option<Duration>,
    /// The exit status of remote work, which replaces that of the process.
    pub exit_status: Option<i32>,
    pub artifacts: Artifacts,
}

impl JobReport {
    pub fn failed(reason: impl Into<String>) -> Self {
        Self { failure: Some(reason.into()), ..Self::default() }
    }

    /// Records the amounts moved, which also become the outputs `rows` and `bytes`.
    pub fn record_counts(&mut self, rows: Option<u64>, bytes: Option<u64>) {
        self.rows = rows.or(self.rows);
        for (name, amount) in [("rows", rows), ("bytes", bytes)] {
            if let Some(amount) = amount {
                self.outputs.entry(name.to_owned()).or_insert(amount.to_string());
            }
        }
    }

    /// Merges the report into the process's result.
    pub fn merge_into(mut self, ended: &mut AttemptResult, masker: &Masker) {
        match (ended.outcome, self.failure) {
            (AttemptStatus::Failed, Some(reason)) => ended.reason = reason,
            (AttemptStatus::Success, _) => {
                self.outputs.retain(|_, value| masker.mask(value) == *value);
                ended.outputs = self.outputs;
            }
            _ => {}
        }
        self.preview.iter_mut().for_each(|preview| preview.mask(masker));
        if self.is_mark_saved
            || matches!(ended.outcome, AttemptStatus::Success | AttemptStatus::Failed)
        {
            (ended.mark, ended.wait) = (self.mark, self.wait);
        }
        (ended.ran_for, ended.exit_status) = (self.ran_for, self.exit_status.or(ended.exit_status));
        self.artifacts.values_mut().for_each(|text| *text = masker.mask(text));
        (ended.preview, ended.rows, ended.artifacts) = (self.preview, self.rows, self.artifacts);
    }
}
