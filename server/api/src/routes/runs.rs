//! Runs: starting one by hand, and looking at them.

use std::collections::BTreeMap;

use axum::Extension;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::LOCATION;
use axum::response::IntoResponse;
use landfall_engine::{self as engine, Command, Reply};
use landfall_store::{self as store, BackfillKey, Origin, RunFilter, RunKey, RunState};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::unexpected;
use crate::access::{Caller, RequiredRole};
use crate::api::ReplyFormatter;
use crate::audit::Detail;
use crate::error::{ApiError, Result};
use crate::extract::{Json, Path, Query, optional_date};
use crate::paging::Paging;
use crate::route::Route;
use crate::{Api, Page};

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::new(RequiredRole::Operator, routes!(trigger_run)),
        Route::new(RequiredRole::Viewer, routes!(list_runs)),
        Route::new(RequiredRole::Viewer, routes!(get_run)),
    ]
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Run {
    pub id: i64,
    pub workflow: String,
    /// `waiting`, `running`, `success`, `failed`, `cancelled`, or `passed_over` for a missed tick
    /// that was not run.
    pub state: String,
    /// Its tick, or when it was started by hand.
    #[schema(format = DateTime)]
    pub scheduled_at: String,
    #[schema(format = DateTime)]
    pub period_start: String,
    #[schema(format = DateTime)]
    pub period_end: String,
    /// Its business date.
    #[schema(format = Date)]
    pub ds: String,
    /// `schedule`, `backfill`, `hand`, `alone` or `test`.
    pub origin: String,
    pub release: i64,
    pub params: BTreeMap<String, String>,
    /// The backfill that made it or last reopened it.
    pub backfill: Option<i64>,
    #[schema(format = DateTime)]
    pub created_at: String,
    pub created_by: Option<String>,
    #[schema(format = DateTime)]
    pub started_at: Option<String>,
    #[schema(format = DateTime)]
    pub ended_at: Option<String>,
    /// The scheduler that runs it. Null for Landfall's own.
    pub source: Option<String>,
    /// Its id there. Null until that scheduler has reported it.
    pub external_id: Option<String>,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Trigger {
    /// By default that of the latest tick, or today with no schedule.
    #[schema(format = Date)]
    pub ds: Option<String>,
    /// Each replaces the value of a parameter of the workflow's tasks.
    pub params: BTreeMap<String, String>,
    /// Ignore dependencies on other runs, and a pause.
    pub alone: bool,
}

#[derive(Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct RunQuery {
    pub workflow: Option<String>,
    #[param(value_type = Option<String>)]
    pub state: Option<RunState>,
    /// Test runs are left out unless asked for.
    #[param(value_type = Option<String>)]
    pub origin: Option<Origin>,
    pub backfill: Option<i64>,
    /// The first business date.
    pub from: Option<String>,
    /// The last business date, included.
    pub to: Option<String>,
}

impl Run {
    pub(crate) fn of(run: store::Run, view: &ReplyFormatter) -> Self {
        Self {
            period_end: view.time(run.period().period_end),
            id: run.id.0,
            workflow: run.workflow,
            state: run.state.to_string(),
            scheduled_at: view.time(run.tick),
            period_start: view.time(run.period_start),
            ds: run.ds.to_string(),
            origin: run.origin.to_string(),
            release: run.release.0,
            params: view.values(run.params),
            backfill: run.backfill.map(|backfill| backfill.0),
            created_at: view.time(run.created_at),
            created_by: run.created_by,
            source: run.source,
            external_id: run.external_id,
            started_at: run.started_at.map(|at| view.time(at)),
            ended_at: run.ended_at.map(|at| view.time(at)),
        }
    }
}

/// Start a run now
#[utoipa::path(post, path = "/api/v1/workflows/{name}/runs", tag = "runs",
    params(("name" = String, Path)), request_body = Trigger,
    responses((status = CREATED, description = "The run", body = Run)))]
async fn trigger_run(
    State(api): State<Api>,
    caller: Caller,
    Path(workflow): Path<String>,
    Json(Trigger { ds, params, alone }): Json<Trigger>,
) -> Result<impl IntoResponse> {
    let trigger = engine::Trigger { workflow, ds: optional_date("ds", ds)?, params, alone };
    let run = match api.engine().submit(caller.operator(), Command::Trigger(trigger)).await? {
        Reply::Run(run) => Run::of(run, &api.view()),
        other => return Err(unexpected(other)),
    };
    let location = [(LOCATION, format!("/api/v1/runs/{}", run.id))];
    Ok((StatusCode::CREATED, location, Extension(Detail(format!("run {}", run.id))), Json(run)))
}

/// List runs
#[utoipa::path(get, path = "/api/v1/runs", tag = "runs", params(RunQuery, Paging),
    responses((status = OK, description = "The most recently made first", body = Page<Run>)))]
async fn list_runs(
    State(api): State<Api>,
    Query(query): Query<RunQuery>,
    paging: Paging,
) -> Result<Json<Page<Run>>> {
    let filter = RunFilter {
        workflow: query.workflow,
        state: query.state,
        origin: query.origin,
        backfill: query.backfill.map(BackfillKey),
        first_ds: optional_date("from", query.from)?,
        last_ds: optional_date("to", query.to)?,
        ..RunFilter::default()
    };
    let runs = api.store().runs(&filter, paging.after()?.map(RunKey), paging.fetch_limit()).await?;
    let view = api.view();
    Ok(Json(paging.page(runs, |run| run.id).map(|run| Run::of(run, &view))))
}

/// Show a run
#[utoipa::path(get, path = "/api/v1/runs/{id}", tag = "runs", params(("id" = i64, Path)),
    responses((status = OK, description = "The run", body = Run)))]
async fn get_run(State(api): State<Api>, Path(id): Path<i64>) -> Result<Json<Run>> {
    Ok(Json(Run::of(stored(&api, id).await?, &api.view())))
}

pub(super) async fn stored(api: &Api, id: i64) -> Result<store::Run> {
    let run = api.store().run(RunKey(id)).await?;
    run.ok_or_else(|| ApiError::not_found(format!("there is no run {id}")))
}
