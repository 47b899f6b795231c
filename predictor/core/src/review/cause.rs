//! The cause of a missed SLA, and who answers for it.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
pub struct MissCause {
    pub kind: CauseKind,
    /// A task as `workflow/task`, or a pool, a queue or a shared resource. Empty for a slow night.
    pub subject: String,
    /// Null unless the subject is a task.
    pub owner: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[schema(as = MissCauseKind)]
#[serde(rename_all = "snake_case")]
pub enum CauseKind {
    Failed,
    Cancelled,
    Paused,
    Stuck,
    Slow,
    LateArrival,
    StartedLate,
    NeverStarted,
    Pool,
    Queue,
    Contention,
    SlowNight,
    TightDeadline,
}

/// A miss's cause, with how fast people dealt with it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = MissCharge)]
pub struct Charge {
    #[serde(flatten)]
    pub cause: MissCause,
    /// The incident that gives the cause. Null if the cause was worked out from the attempts.
    pub incident: Option<i64>,
    pub acknowledge_seconds: Option<f64>,
    /// Without an incident, the time from a task's first failure to its success.
    pub mend_seconds: Option<f64>,
}

impl MissCause {
    /// A phrase with the subject in backticks.
    pub fn describe(&self) -> String {
        let subject = &self.subject;
        match self.kind {
            CauseKind::Failed => format!("`{subject}` failed"),
            CauseKind::Cancelled => format!("`{subject}` was cancelled"),
            CauseKind::Paused => format!("`{subject}` was paused"),
            CauseKind::Stuck => format!("`{subject}` could not start"),
            CauseKind::LateArrival => format!("the data that `{subject}` waits for came late"),
            CauseKind::Slow => format!("`{subject}` ran long"),
            CauseKind::StartedLate => format!("`{subject}` started late"),
            CauseKind::NeverStarted => format!("`{subject}` never started"),
            CauseKind::Pool => format!("pool `{subject}` was full"),
            CauseKind::Queue => format!("the workers of queue `{subject}` were busy"),
            CauseKind::Contention => format!("tasks slowed each other down on {subject}"),
            CauseKind::SlowNight => "most tasks ran long".to_owned(),
            CauseKind::TightDeadline => {
                format!("the deadline leaves too little time for `{subject}`")
            }
        }
    }
}
