//! Clearing instances so that they rerun, and listing the instances that a command affected.

use landfall_engine::{self as engine, Command, ReleaseChoice, Reply, Runs};
use landfall_store::{ReleaseKey, RunKey};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::access::policy::{Operator, Writes};
use crate::context::ReplyFormatter;
use crate::parse::{date, optional_date};
use crate::{AppError, Call, Result};

/// Give either `run`, or `workflow` with `from` or `latest`.
#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Clear {
    pub run: Option<i64>,
    pub workflow: Option<String>,
    /// Clear the workflow's run with the latest business date.
    pub latest: bool,
    /// The first business date.
    #[schema(format = Date)]
    pub from: Option<String>,
    /// The last business date, included. By default `from`.
    #[schema(format = Date)]
    pub to: Option<String>,
    /// The tasks to start from in each run. Defaults to all.
    pub tasks: Vec<String>,
    /// Start only from instances that failed or were cancelled.
    pub only_failed: bool,
    /// Also clear everything downstream, in every workflow.
    pub downstream: bool,
    /// Clear downstream tasks only in these workflows.
    pub only_workflows: Vec<String>,
    pub except_workflows: Vec<String>,
    /// Clear only the downstream tasks of these owners.
    pub only_owners: Vec<String>,
    /// Clear downstream runs only up to this business date.
    #[schema(format = Date)]
    pub until: Option<String>,
    /// The release that the runs use from now on: `latest` (the default), `original`, or an id.
    pub release: Option<String>,
    /// Agree to repeat the tasks that say `rerun: confirm`, or would append rows twice.
    pub confirm: bool,
    /// List what would happen, and change nothing.
    pub dry_run: bool,
    /// The `preview` from a dry run. The request is refused if its effects have changed since.
    /// Defaults to the caller's dry run of the same request in the last hour.
    pub preview: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Outcome {
    /// Sorted by tick, then workflow, then file order.
    pub affected: Vec<Affected>,
    /// After a dry run, the `preview` value to send with the real request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preview: Option<String>,
}

/// An instance that a command affected.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Affected {
    pub run: i64,
    pub workflow: String,
    pub task: String,
    #[schema(format = Date)]
    pub ds: String,
    #[schema(format = DateTime)]
    pub scheduled_at: String,
    pub owner: Option<String>,
    /// The state before the command.
    pub state: String,
    /// `rerun`, `added`, `unblocked`, `cancelled`, `restored`, `removed`, `marked` or `never`; in a
    /// dry run also `needs_confirmation` or `forbidden`.
    pub effect: String,
}

impl Affected {
    pub(super) fn all(affected: Vec<engine::Affected>, view: &ReplyFormatter) -> Vec<Self> {
        let each = affected.into_iter().map(|affected| Self {
            run: affected.run.0,
            workflow: affected.workflow,
            task: affected.task,
            ds: affected.ds.to_string(),
            scheduled_at: view.time(affected.scheduled_at),
            owner: affected.owner,
            state: affected.state.to_string(),
            effect: affected.effect.word().to_owned(),
        });
        each.collect()
    }
}

pub async fn clear(call: &Call<Operator, Writes>, request: Clear) -> Result<Outcome> {
    let runs = match (request.run, request.workflow, request.from, request.to) {
        (Some(run), None, None, None) if !request.latest => Runs::One(RunKey(run)),
        (None, Some(workflow), Some(from), to) if !request.latest => {
            let first = date("from", &from)?;
            Runs::Dates { workflow, first, last: optional_date("to", to)?.unwrap_or(first) }
        }
        (None, Some(workflow), None, None) if request.latest => Runs::Latest { workflow },
        _ => return Err(AppError::invalid("give either `run`, or `workflow` and `from`")),
    };
    let filters = [&request.only_workflows, &request.except_workflows, &request.only_owners];
    if !request.downstream
        && (request.until.is_some() || filters.iter().any(|filter| !filter.is_empty()))
    {
        return Err(AppError::invalid("a downstream filter needs `downstream`"));
    }
    let clear = engine::Clear {
        runs,
        tasks: request.tasks,
        only_failed: request.only_failed,
        downstream: request.downstream,
        only_workflows: request.only_workflows,
        except_workflows: request.except_workflows,
        only_owners: request.only_owners,
        until_ds: optional_date("until", request.until)?,
        release: release_choice(request.release)?,
        confirm: request.confirm,
        dry_run: request.dry_run,
        preview: request.preview,
    };
    submit_for_outcome(call, Command::Clear(clear)).await
}

/// Submits a command whose reply is a list of instances.
pub(super) async fn submit_for_outcome(
    call: &Call<Operator, Writes>,
    command: Command,
) -> Result<Outcome> {
    let (affected, preview) = match call.engine().submit(call.caller.operator(), command).await? {
        Reply::Affected(affected) => (affected, None),
        Reply::Previewed { affected, preview } => (affected, Some(preview)),
        other => return Err(AppError::unexpected(other)),
    };
    Ok(Outcome { affected: Affected::all(affected, &call.view()), preview })
}

pub(super) fn release_choice(text: Option<String>) -> Result<ReleaseChoice> {
    match text.as_deref() {
        None | Some("latest") => Ok(ReleaseChoice::Latest),
        Some("original") => Ok(ReleaseChoice::Original),
        Some(id) => id.parse().map(|id| ReleaseChoice::Exactly(ReleaseKey(id))).map_err(|_| {
            AppError::invalid(format!("release: `{id}` is not `latest`, `original` or an id"))
        }),
    }
}
