//! Killing and marking instances, and the record of who did so and why.

use landfall_engine::Command;
pub use landfall_engine::Mark;
use landfall_store::{self as store, RunKey, Stop};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::clear::{Outcome, submit_for_outcome};
use crate::access::policy::{Operator, Writes};
use crate::context::ReplyFormatter;
use crate::{AppError, Call, Context, Result};

const MAX_REASON_CHARS: usize = 1000;

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Kill {
    /// Why, for whoever looks at the instance later.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Marking {
    pub state: Mark,
    /// Why, for whoever looks at the instance later.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

/// Who killed or marked an instance.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Intervention {
    /// The state that it was marked with. Null if it was killed.
    pub marked: Option<Mark>,
    pub by: String,
    #[schema(format = DateTime)]
    pub at: String,
    pub reason: Option<String>,
}

impl Intervention {
    pub(super) fn of(record: store::Intervention, view: &ReplyFormatter) -> Self {
        let marked = match record.action {
            Stop::MarkSuccess => Some(Mark::Success),
            Stop::MarkFailed => Some(Mark::Failed),
            Stop::MarkSkipped => Some(Mark::Skipped),
            Stop::Kill | Stop::Clear | Stop::Timeout => None,
        };
        let reason = record.reason.map(|reason| view.text(&reason));
        Self { marked, by: record.by, at: view.time(record.at), reason }
    }
}

pub async fn kill_run(call: &Call<Operator, Writes>, id: i64, kill: Kill) -> Result<Outcome> {
    let reason = checked_reason(call, kill.reason)?;
    submit_for_outcome(call, Command::Kill { run: RunKey(id), task: None, reason }).await
}

pub async fn kill_instance(
    call: &Call<Operator, Writes>,
    (id, task): (i64, String),
    kill: Kill,
) -> Result<Outcome> {
    let reason = checked_reason(call, kill.reason)?;
    submit_for_outcome(call, Command::Kill { run: RunKey(id), task: Some(task), reason }).await
}

pub async fn mark_instance(
    call: &Call<Operator, Writes>,
    (id, task): (i64, String),
    Marking { state, reason }: Marking,
) -> Result<Outcome> {
    let reason = checked_reason(call, reason)?;
    submit_for_outcome(call, Command::Mark { run: RunKey(id), task, state, reason }).await
}

/// Masks the reason before it is stored, since it may quote a secret.
fn checked_reason(call: &Context, reason: Option<String>) -> Result<Option<String>> {
    match reason.as_deref().map(str::trim).filter(|reason| !reason.is_empty()) {
        Some(reason) if reason.chars().count() > MAX_REASON_CHARS => {
            Err(AppError::invalid(format!("reason: it has over {MAX_REASON_CHARS} characters")))
        }
        reason => Ok(reason.map(|reason| call.view().text(reason))),
    }
}
