//! Workers: what each has and does, and draining one.

use std::collections::BTreeMap;

use axum::extract::State;
use landfall_engine::{Condition, WorkerStatus};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use crate::access::{Caller, RequiredRole, Role};
use crate::api::ReplyFormatter;
use crate::error::Result;
use crate::extract::{EmptyBody, Json, Path};
use crate::paging::Paging;
use crate::route::Route;
use crate::{Api, Page};

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::new(RequiredRole::Viewer, routes!(list_workers)),
        Route::new(RequiredRole::Viewer, routes!(get_worker)),
        Route::new(RequiredRole::Operator, routes!(drain_worker)),
        Route::new(RequiredRole::Operator, routes!(resume_worker)),
        Route::new(RequiredRole::Operator, routes!(forget_worker)),
    ]
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Worker {
    pub name: String,
    pub host: String,
    pub version: String,
    /// `ready`, `low_on_memory`, `faulty`, `silent`, `drained`, `stopping`, `stopped` or `lost`.
    /// Only one that is `ready` takes new attempts.
    pub state: String,
    /// By queue. `*` stands for the slots that other queues share.
    pub slots: BTreeMap<String, u32>,
    pub running: u32,
    pub drained_by: Option<String>,
    /// While it is `faulty`, what kept it from starting an attempt.
    pub fault: Option<String>,
    #[schema(format = DateTime)]
    pub heard_at: String,
    /// The host's total CPU usage, from 0 to 1.
    pub cpu: f32,
    pub memory_total_bytes: u64,
    pub memory_free_bytes: u64,
    /// The worker accepts no new attempts with less free memory than this.
    pub min_free_memory_bytes: u64,
    pub disk_total_bytes: u64,
    pub disk_free_bytes: u64,
}

impl Worker {
    fn of(
        WorkerStatus { record, condition, running }: WorkerStatus,
        view: &ReplyFormatter,
    ) -> Self {
        Self {
            name: record.name,
            host: record.host,
            version: record.version,
            state: condition.word().to_owned(),
            slots: record.slots,
            running,
            drained_by: record.drained_by,
            fault: record
                .fault
                .filter(|_| condition == Condition::Faulty)
                .map(|fault| view.text(&fault)),
            heard_at: view.time(record.heard_at),
            cpu: record.usage.cpu,
            memory_total_bytes: record.usage.memory_total,
            memory_free_bytes: record.usage.memory_free,
            min_free_memory_bytes: record.least_memory,
            disk_total_bytes: record.usage.disk_total,
            disk_free_bytes: record.usage.disk_free,
        }
    }
}

/// List workers
#[utoipa::path(get, path = "/api/v1/workers", tag = "workers", params(Paging),
    responses((status = OK, description = "By name", body = Page<Worker>)))]
async fn list_workers(State(api): State<Api>, paging: Paging) -> Result<Json<Page<Worker>>> {
    let (workers, view) = (api.engine().workers().await?, api.view());
    Ok(Json(paging.slice(workers)?.map(|worker| Worker::of(worker, &view))))
}

/// Show a worker
#[utoipa::path(get, path = "/api/v1/workers/{name}", tag = "workers",
    params(("name" = String, Path)),
    responses((status = OK, description = "The worker", body = Worker)))]
async fn get_worker(State(api): State<Api>, Path(name): Path<String>) -> Result<Json<Worker>> {
    Ok(Json(Worker::of(api.engine().worker(&name).await?, &api.view())))
}

/// Stop assigning attempts to a worker, even after it restarts
#[utoipa::path(post, path = "/api/v1/workers/{name}/drain", tag = "workers",
    params(("name" = String, Path)),
    responses((status = OK, description = "The worker", body = Worker)))]
async fn drain_worker(
    State(api): State<Api>,
    caller: Caller,
    Path(name): Path<String>,
    _: Json<EmptyBody>,
) -> Result<Json<Worker>> {
    must_operate_all(&caller)?;
    let by = caller.operator().name;
    Ok(Json(Worker::of(api.engine().drain_worker(&name, Some(&by)).await?, &api.view())))
}

/// Let a drained worker take attempts again
#[utoipa::path(post, path = "/api/v1/workers/{name}/resume", tag = "workers",
    params(("name" = String, Path)),
    responses((status = OK, description = "The worker", body = Worker)))]
async fn resume_worker(
    State(api): State<Api>,
    caller: Caller,
    Path(name): Path<String>,
    _: Json<EmptyBody>,
) -> Result<Json<Worker>> {
    must_operate_all(&caller)?;
    Ok(Json(Worker::of(api.engine().drain_worker(&name, None).await?, &api.view())))
}

/// Take a worker that has stopped or is lost off the list
#[utoipa::path(delete, path = "/api/v1/workers/{name}", tag = "workers",
    params(("name" = String, Path)),
    responses((status = OK, description = "The worker, as it was", body = Worker)))]
async fn forget_worker(
    State(api): State<Api>,
    caller: Caller,
    Path(name): Path<String>,
) -> Result<Json<Worker>> {
    must_operate_all(&caller)?;
    Ok(Json(Worker::of(api.engine().forget_worker(&name).await?, &api.view())))
}

fn must_operate_all(caller: &Caller) -> Result<()> {
    caller.roles.require(&Role::Operator(None), "changing a worker, which serves every owner,")
}
