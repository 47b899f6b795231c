//! Workflows as they are published: looking at them, pausing them, and boosting their tasks.

use std::collections::BTreeMap;

use axum::extract::State;
use landfall_engine::{Command, Reply, WorkflowStatus};
use landfall_model::time::Millis;
use landfall_scheduler::workflow::{self as defined, Rerun};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::runs::Run;
use super::unexpected;
use crate::access::{Caller, RequiredRole};
use crate::api::ReplyFormatter;
use crate::error::{ApiError, Result};
use crate::extract::{EmptyBody, Json, Path, duration};
use crate::paging::Paging;
use crate::route::Route;
use crate::{Api, Page};

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::new(RequiredRole::Viewer, routes!(list_workflows)),
        Route::new(RequiredRole::Viewer, routes!(get_workflow)),
        Route::new(RequiredRole::Viewer, routes!(list_tasks)),
        Route::new(RequiredRole::Operator, routes!(pause_workflow)),
        Route::new(RequiredRole::Operator, routes!(resume_workflow)),
        Route::new(RequiredRole::Operator, routes!(boost_task)),
        Route::new(RequiredRole::Operator, routes!(end_boost)),
    ]
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Workflow {
    pub name: String,
    pub owner: Option<String>,
    pub description: Option<String>,
    /// In English.
    pub schedule: String,
    /// The number of tasks.
    pub tasks: usize,
    pub paused: bool,
    pub paused_by: Option<String>,
    #[schema(format = DateTime)]
    pub next_tick: Option<String>,
    /// The run with the latest tick.
    pub latest_run: Option<Run>,
    /// Its file is invalid, so it runs as it was in this release.
    pub kept_from: Option<i64>,
    /// The scheduler that runs it. Null for Landfall's own.
    pub source: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Task {
    pub name: String,
    pub owner: Option<String>,
    /// `task` or `workflow/task`.
    pub needs: Vec<String>,
    /// Slots by pool.
    pub pools: BTreeMap<String, u32>,
    pub queue: String,
    pub priority: i32,
    pub retries: u16,
    pub timeout_s: Option<f64>,
    /// `allow`, `confirm` or `never`.
    pub rerun: String,
    /// The importance of the task's SLA, if it has one.
    pub importance: Option<u8>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewBoost {
    /// Such as `30m`. By default `2h`.
    pub duration: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Boost {
    pub workflow: String,
    pub task: String,
    #[schema(format = DateTime)]
    pub until: String,
    pub created_by: String,
}

impl Workflow {
    fn of(status: WorkflowStatus, view: &ReplyFormatter) -> Self {
        Self {
            name: status.name,
            owner: status.owner,
            description: status.description.map(|text| view.text(&text)),
            schedule: status.schedule,
            tasks: status.tasks,
            paused: status.paused_by.is_some(),
            paused_by: status.paused_by,
            next_tick: status.next_tick.map(|tick| view.time(tick)),
            latest_run: status.latest_run.map(|run| Run::of(run, view)),
            source: status.source,
            kept_from: status.kept_from.map(|release| release.0),
        }
    }
}

impl Task {
    pub fn of(task: &defined::Task, workflow: &defined::Workflow) -> Self {
        let needs = task.needs.iter().map(|need| match need {
            defined::Need::SameRun { task } => workflow.tasks[*task].name.clone(),
            defined::Need::OtherRuns { workflow, task, .. } => format!("{workflow}/{task}"),
        });
        let rerun = match task.rerun {
            Rerun::Allow => "allow",
            Rerun::Confirm => "confirm",
            Rerun::Never => "never",
        };
        Self {
            name: task.name.clone(),
            owner: task.owner.clone(),
            needs: needs.collect(),
            pools: task.pools.iter().cloned().collect(),
            queue: task.queue.clone(),
            priority: task.priority,
            retries: task.retry.retries,
            timeout_s: task.timeout.map(Millis::as_seconds),
            rerun: rerun.to_owned(),
            importance: task.sla.map(|sla| sla.importance),
        }
    }
}

/// List the current release's workflows
#[utoipa::path(get, path = "/api/v1/workflows", tag = "workflows", params(Paging),
    responses((status = OK, description = "By name", body = Page<Workflow>)))]
async fn list_workflows(State(api): State<Api>, paging: Paging) -> Result<Json<Page<Workflow>>> {
    let (after, view) = (paging.after::<String>()?, api.view());
    let workflows = api.engine().workflows(after.as_deref(), paging.fetch_limit()).await?;
    Ok(Json(
        paging
            .page(workflows, |status| status.name.clone())
            .map(|status| Workflow::of(status, &view)),
    ))
}

/// Show a workflow
#[utoipa::path(get, path = "/api/v1/workflows/{name}", tag = "workflows",
    params(("name" = String, Path)),
    responses((status = OK, description = "The workflow", body = Workflow)))]
async fn get_workflow(State(api): State<Api>, Path(name): Path<String>) -> Result<Json<Workflow>> {
    Ok(Json(Workflow::of(api.engine().workflow(&name).await?, &api.view())))
}

/// List a workflow's tasks
#[utoipa::path(get, path = "/api/v1/workflows/{name}/tasks", tag = "workflows",
    params(("name" = String, Path), Paging),
    responses((status = OK, description = "In file order", body = Page<Task>)))]
async fn list_tasks(
    State(api): State<Api>,
    Path(name): Path<String>,
    paging: Paging,
) -> Result<Json<Page<Task>>> {
    let current = api.engine().current_release().await?;
    let workflow =
        current.as_ref().and_then(|loaded| loaded.project.definitions.workflows.get(&name));
    let workflow = workflow.ok_or(ApiError::not_found(format!("no workflow named `{name}`")))?;
    Ok(Json(paging.slice(&workflow.tasks)?.map(|task| Task::of(task, workflow))))
}

/// Pause a workflow
///
/// Nothing ticks and no further attempt starts. Running attempts go on.
#[utoipa::path(post, path = "/api/v1/workflows/{name}/pause", tag = "workflows",
    params(("name" = String, Path)),
    responses((status = OK, description = "The workflow", body = Workflow)))]
async fn pause_workflow(
    State(api): State<Api>,
    caller: Caller,
    Path(name): Path<String>,
    _: Json<EmptyBody>,
) -> Result<Json<Workflow>> {
    api.engine().submit(caller.operator(), Command::Pause { workflow: name.clone() }).await?;
    get_workflow(State(api), Path(name)).await
}

/// Resume a workflow
///
/// Its `catch_up` says what becomes of the ticks that it missed.
#[utoipa::path(post, path = "/api/v1/workflows/{name}/resume", tag = "workflows",
    params(("name" = String, Path)),
    responses((status = OK, description = "The workflow", body = Workflow)))]
async fn resume_workflow(
    State(api): State<Api>,
    caller: Caller,
    Path(name): Path<String>,
    _: Json<EmptyBody>,
) -> Result<Json<Workflow>> {
    api.engine().submit(caller.operator(), Command::Resume { workflow: name.clone() }).await?;
    get_workflow(State(api), Path(name)).await
}

/// Put a task and its upstream first for a while
#[utoipa::path(post, path = "/api/v1/workflows/{name}/tasks/{task}/boost", tag = "workflows",
    params(("name" = String, Path), ("task" = String, Path)), request_body = NewBoost,
    responses((status = OK, description = "It replaces any earlier one", body = Boost)))]
async fn boost_task(
    State(api): State<Api>,
    caller: Caller,
    Path(names): Path<(String, String)>,
    Json(new): Json<NewBoost>,
) -> Result<Json<Boost>> {
    boost(&api, caller, names, duration("duration", new.duration.as_deref().unwrap_or("2h"))?).await
}

/// End a task's boost
#[utoipa::path(delete, path = "/api/v1/workflows/{name}/tasks/{task}/boost", tag = "workflows",
    params(("name" = String, Path), ("task" = String, Path)),
    responses((status = OK, description = "It lasts until now", body = Boost)))]
async fn end_boost(
    State(api): State<Api>,
    caller: Caller,
    Path(names): Path<(String, String)>,
) -> Result<Json<Boost>> {
    boost(&api, caller, names, Millis::ZERO).await
}

async fn boost(
    api: &Api,
    caller: Caller,
    (workflow, task): (String, String),
    length: Millis,
) -> Result<Json<Boost>> {
    let command = Command::Boost { workflow: workflow.clone(), task: task.clone(), length };
    let until = match api.engine().submit(caller.operator(), command).await? {
        Reply::Boosted { until } => until.rfc3339(&api.zone()),
        other => return Err(unexpected(other)),
    };
    Ok(Json(Boost { workflow, task, until, created_by: caller.name }))
}
