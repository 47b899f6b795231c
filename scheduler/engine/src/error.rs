//! Engine errors.

use std::path::PathBuf;

use landfall_project::Diagnostics;
use landfall_runner::RunnerError;
use landfall_scheduler::plan::TooManyInstances;
use landfall_store::{ReleaseKey, StoreError};
use serde::{Deserialize, Serialize};

pub(crate) type Result<T, E = EngineError> = std::result::Result<T, E>;

/// Only `Refused` is the caller's fault.
#[derive(Debug, thiserror::Error)]
pub enum EngineError {
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// Nothing was changed.
    #[error("the scheduler is not answering: {0}")]
    Unavailable(String),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Runner(#[from] RunnerError),
    #[error(transparent)]
    TooManyInstances(#[from] TooManyInstances),
    #[error("release {release} cannot be read: {cause}")]
    UnreadableRelease { release: ReleaseKey, cause: String },
    #[error("cannot read the assignment, which may come from a newer version: {0}")]
    UnreadableAssignment(String),
    #[error("a worker named `{name}` is running on {host}; give this one another name")]
    NameInUse { name: String, host: String },
    #[error("{}: {cause}", path.display())]
    File { path: PathBuf, cause: std::io::Error },
}

/// A command that was understood and not applied. Nothing was changed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum Refusal {
    #[error("{0}")]
    NotFound(String),
    /// The actor may not act for an affected owner.
    #[error("{0}")]
    Forbidden(String),
    #[error("{0}")]
    Invalid(String),
    /// The command conflicts with the current state.
    #[error("{0}")]
    Conflict(String),
    /// The command exceeds a documented limit.
    #[error("{0}")]
    TooLarge(String),
    /// These tasks, as `workflow/task`, say `rerun: confirm` or would append rows twice.
    #[error("confirm that these tasks may be repeated, or run for a past date: {}", .0.join(", "))]
    NeedsConfirmation(Vec<String>),
    #[error("nothing was done, because this would no longer do what its preview showed")]
    PreviewOutdated,
    /// `landfall.yaml`, or the workflow to test, is invalid.
    #[error("{0}")]
    InvalidProject(Diagnostics),
}

impl EngineError {
    pub(crate) fn at(path: impl Into<PathBuf>) -> impl FnOnce(std::io::Error) -> Self {
        |cause| Self::File { path: path.into(), cause }
    }
}

impl Refusal {
    pub(crate) fn no_workflow(name: &str) -> Self {
        Self::NotFound(format!("no workflow named `{name}`"))
    }

    pub(crate) fn no_task(workflow: &str, task: &str) -> Self {
        Self::NotFound(format!("no task named `{task}` in workflow `{workflow}`"))
    }

    pub(crate) fn not_found(kind: &str, id: impl std::fmt::Display) -> Self {
        Self::NotFound(format!("there is no {kind} {id}"))
    }
}
