//! Clearing instances so that they run again, and the account of what a command reached.

use axum::extract::State;
use landfall_engine::{self as engine, Command, ReleaseChoice, Reply, Runs};
use landfall_store::{ReleaseKey, RunKey};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::unexpected;
use crate::Api;
use crate::access::{Caller, Need};
use crate::api::View;
use crate::error::{ApiError, Result};
use crate::extract::{Json, date, optional_date};
use crate::route::Route;

pub(super) fn routes() -> Vec<Route> {
    vec![Route::new(Need::Operator, routes!(clear))]
}

/// Give either `run`, or `workflow` with `from` or `latest`.
#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Clear {
    pub run: Option<i64>,
    pub workflow: Option<String>,
    /// The workflow's run with the latest tick.
    pub latest: bool,
    /// The first business date.
    #[schema(format = Date)]
    pub from: Option<String>,
    /// The last business date, included. By default `from`.
    #[schema(format = Date)]
    pub to: Option<String>,
    /// Where to start in each run. By default every task.
    pub tasks: Vec<String>,
    /// Start only from instances that failed or were cancelled.
    pub only_failed: bool,
    /// Also clear everything downstream, in every workflow.
    pub downstream: bool,
    /// Of the downstream, clear only what is in these workflows.
    pub only_workflows: Vec<String>,
    pub except_workflows: Vec<String>,
    /// Of the downstream, clear only what these own.
    pub only_owners: Vec<String>,
    /// Of the downstream, clear only runs up to this business date.
    #[schema(format = Date)]
    pub until: Option<String>,
    /// What the runs follow from now on: `latest` (the default), `original`, or a release's id.
    pub release: Option<String>,
    /// Agree to repeat the tasks that say `rerun: confirm`, or would append rows twice.
    pub confirm: bool,
    /// List what would happen, and change nothing.
    pub dry_run: bool,
    /// The `preview` of a dry run. The request is refused if it would now do something else. By
    /// default, the caller's dry run of the same request within the last hour.
    pub preview: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Outcome {
    /// By tick, then workflow, then file order.
    pub affected: Vec<Affected>,
    /// After a dry run, what to send with the request that confirms it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preview: Option<String>,
}

/// An instance that a command reached.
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
    /// Before the command.
    pub state: String,
    /// `rerun`, `added`, `unblocked`, `cancelled`, `restored`, `removed`, `marked` or `never`; in a
    /// dry run also `needs_confirmation` or `forbidden`.
    pub effect: String,
}

impl Affected {
    pub(super) fn all(affected: Vec<engine::Affected>, view: &View) -> Vec<Self> {
        let each = affected.into_iter().map(|it| Self {
            run: it.run.0,
            workflow: it.workflow,
            task: it.task,
            ds: it.ds.to_string(),
            scheduled_at: view.time(it.scheduled_at),
            owner: it.owner,
            state: it.state.to_string(),
            effect: it.effect.word().to_owned(),
        });
        each.collect()
    }
}

/// Run instances again, and whatever is downstream of them
#[utoipa::path(post, path = "/api/v1/clear", tag = "instances", request_body = Clear,
    responses((status = OK, description = "What it reached, or would", body = Outcome)))]
async fn clear(
    State(api): State<Api>,
    caller: Caller,
    Json(asked): Json<Clear>,
) -> Result<Json<Outcome>> {
    let runs = match (asked.run, asked.workflow, asked.from, asked.to) {
        (Some(run), None, None, None) if !asked.latest => Runs::One(RunKey(run)),
        (None, Some(workflow), Some(from), to) if !asked.latest => {
            let first = date("from", &from)?;
            Runs::Dates { workflow, first, last: optional_date("to", to)?.unwrap_or(first) }
        }
        (None, Some(workflow), None, None) if asked.latest => Runs::Latest { workflow },
        _ => return Err(ApiError::invalid("give either `run`, or `workflow` and `from`")),
    };
    let filters = [&asked.only_workflows, &asked.except_workflows, &asked.only_owners];
    if !asked.downstream && (asked.until.is_some() || filters.iter().any(|it| !it.is_empty())) {
        return Err(ApiError::invalid("a filter of the downstream needs `downstream`"));
    }
    let clear = engine::Clear {
        runs,
        tasks: asked.tasks,
        only_failed: asked.only_failed,
        downstream: asked.downstream,
        only_workflows: asked.only_workflows,
        except_workflows: asked.except_workflows,
        only_owners: asked.only_owners,
        until_ds: optional_date("until", asked.until)?,
        release: release_choice(asked.release)?,
        confirm: asked.confirm,
        dry_run: asked.dry_run,
        preview: asked.preview,
    };
    affecting(&api, &caller, Command::Clear(clear)).await
}

/// Submits a command whose reply is a list of instances.
pub(super) async fn affecting(
    api: &Api,
    caller: &Caller,
    command: Command,
) -> Result<Json<Outcome>> {
    let (affected, preview) = match api.engine().submit(caller.operator(), command).await? {
        Reply::Affected(affected) => (affected, None),
        Reply::Previewed { affected, preview } => (affected, Some(preview)),
        other => return Err(unexpected(other)),
    };
    Ok(Json(Outcome { affected: Affected::all(affected, &api.view()), preview }))
}

pub(super) fn release_choice(text: Option<String>) -> Result<ReleaseChoice> {
    match text.as_deref() {
        None | Some("latest") => Ok(ReleaseChoice::Latest),
        Some("original") => Ok(ReleaseChoice::Original),
        Some(id) => id.parse().map(|id| ReleaseChoice::Exactly(ReleaseKey(id))).map_err(|_| {
            ApiError::invalid(format!("release: `{id}` is not `latest`, `original` or an id"))
        }),
    }
}
