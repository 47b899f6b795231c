//! Reasons why a task fails or never starts.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, ToSchema,
)]
#[schema(as = RiskCause)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Cause {
    /// The task failed permanently or was cancelled, and other tasks depend on it.
    Failed,
    Paused,
    /// The task waits for a run that will not happen, or is in a dependency cycle.
    NeverRuns,
    NoWorker,
    PoolTooSmall,
    Timeout,
    Memory,
    /// Past failures of the task or its connection, or a new release.
    Record,
    /// This and the following causes are found by checks of external systems.
    Unreachable,
    LoginRefused,
    ReadOnly,
    SettingsChanged,
    /// A table or column was dropped or retyped.
    SchemaChanged,
    /// A file, program or secret is missing.
    Missing,
}

impl Cause {
    pub fn label(self) -> &'static str {
        match self {
            Self::Failed => "failed",
            Self::Paused => "paused",
            Self::NeverRuns => "never runs",
            Self::NoWorker => "no worker",
            Self::PoolTooSmall => "pool too small",
            Self::Timeout => "timeout",
            Self::Memory => "memory",
            Self::Record => "record of failure",
            Self::Unreachable => "unreachable",
            Self::LoginRefused => "login refused",
            Self::ReadOnly => "read-only",
            Self::SettingsChanged => "settings changed",
            Self::SchemaChanged => "schema changed",
            Self::Missing => "missing",
        }
    }

    /// Returns whether affected instances never end, which also blocks `all_done` tasks.
    pub(crate) fn stalls(self) -> bool {
        matches!(self, Self::Paused | Self::NeverRuns | Self::NoWorker | Self::PoolTooSmall)
    }
}
