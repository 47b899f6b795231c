//! Test runs: one unpublished task, run on a worker with test connections.

use std::collections::BTreeMap;

use axum::Extension;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::LOCATION;
use axum::response::IntoResponse;
use landfall_engine::{Command, Reply, TestRunSpec};
use landfall_project::Sources;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::releases::{MAX_UPLOAD_BYTES, Upload};
use super::runs::Run;
use super::unexpected;
use crate::Api;
use crate::access::{Caller, RequiredRole};
use crate::audit::Detail;
use crate::error::{ApiError, Result};
use crate::extract::{Json, optional_date};
use crate::route::Route;

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::new(RequiredRole::Publisher, routes!(start_test_run))
            .confidential()
            .max_body_bytes(MAX_UPLOAD_BYTES),
    ]
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TestRun {
    /// The whole project. It is not published.
    pub files: Vec<Upload>,
    pub workflow: String,
    pub task: String,
    /// By default that of the latest tick, or today with no schedule.
    #[schema(format = Date)]
    pub ds: Option<String>,
    #[serde(default)]
    pub params: BTreeMap<String, String>,
}

/// Run one unpublished task on a worker
///
/// It uses test connections, is tried once, and is no part of history. It is kept for a day.
#[utoipa::path(post, path = "/api/v1/test-runs", tag = "runs", request_body = TestRun,
    responses((status = CREATED, description = "The run", body = Run)))]
async fn start_test_run(
    State(api): State<Api>,
    caller: Caller,
    Json(TestRun { files, workflow, task, ds, params }): Json<TestRun>,
) -> Result<impl IntoResponse> {
    let spec = TestRunSpec { workflow, task, ds: optional_date("ds", ds)?, params };
    let decoding = tokio::task::spawn_blocking(|| Upload::sources(files));
    start(api, caller, decoding.await.map_err(ApiError::internal)??, spec).await
}

pub(super) async fn start(
    api: Api,
    caller: Caller,
    sources: Sources,
    spec: TestRunSpec,
) -> Result<impl IntoResponse> {
    let files = api.engine().stage(&sources).await?;
    let run = match api
        .engine()
        .submit(caller.publisher(), Command::Test { files, trial: spec })
        .await?
    {
        Reply::Run(run) => Run::of(run, &api.view()),
        other => return Err(unexpected(other)),
    };
    let location = [(LOCATION, format!("/api/v1/runs/{}", run.id))];
    Ok((StatusCode::CREATED, location, Extension(Detail(format!("run {}", run.id))), Json(run)))
}
