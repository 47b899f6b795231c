//! Attempts, with what they printed and what their queries returned.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::body::Body;
use axum::extract::State;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::IntoResponse;
use landfall_engine::EngineError;
use landfall_model::time::Millis;
use landfall_spec::Preview;
use landfall_store::{self as store, AttemptKey};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::runs;
use crate::access::RequiredRole;
use crate::api::ReplyFormatter;
use crate::error::{ApiError, Result};
use crate::extract::{Json, Path, Query};
use crate::paging::Paging;
use crate::route::Route;
use crate::{Api, Page};

const LOG_CHUNK_BYTES: usize = 256 << 10;

type Diagnoses = BTreeMap<AttemptKey, store::Diagnosis>;

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::new(RequiredRole::Viewer, routes!(list_attempts)),
        Route::new(RequiredRole::Viewer, routes!(get_attempt)),
        Route::new(RequiredRole::Viewer, routes!(get_log)),
        Route::new(RequiredRole::Viewer, routes!(get_result)),
        Route::new(RequiredRole::Viewer, routes!(download_result)),
    ]
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Attempt {
    pub id: i64,
    pub run: i64,
    pub task: String,
    /// The attempt's number within its instance, starting at 1.
    pub number: u32,
    /// `running`, `success`, `failed`, `timed_out`, `cancelled`, `lost` or `deferred`.
    pub status: String,
    pub release: i64,
    pub worker: String,
    #[schema(format = DateTime)]
    pub ready_at: String,
    #[schema(format = DateTime)]
    pub started_at: String,
    #[schema(format = DateTime)]
    pub ended_at: Option<String>,
    pub duration_s: Option<f64>,
    pub exit_code: Option<i32>,
    /// Why it did not succeed.
    pub message: Option<String>,
    /// The cause of the failure, according to a log rule. Set shortly after the failure.
    pub diagnosis: Option<Diagnosis>,
    pub peak_memory_bytes: Option<u64>,
    pub cpu_time_s: Option<f64>,
    /// Rows changed, copied or returned, where the task's type counts them.
    pub row_count: Option<u64>,
    pub outputs: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Diagnosis {
    /// The name of the rule that matched.
    pub rule: String,
    pub summary: String,
    pub remedy: Option<String>,
    /// The lines up to the one that matched.
    pub excerpt: String,
}

#[derive(Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct AttemptQuery {
    pub task: Option<String>,
}

#[derive(Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct LogQuery {
    /// Begin at this byte.
    pub offset: Option<u64>,
    /// Keep the reply open, and send what is printed until the attempt ends.
    pub follow: Option<bool>,
}

/// The first rows of a query's result.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct QueryResult {
    pub columns: Vec<String>,
    /// Each value is text, as the database would print it, or null.
    pub rows: Vec<Vec<Option<String>>>,
    /// How many rows the whole result had.
    pub total_rows: u64,
}

impl Attempt {
    fn of(attempt: store::Attempt, diagnoses: &mut Diagnoses, view: &ReplyFormatter) -> Self {
        let diagnosis = diagnoses.remove(&attempt.id).and_then(|record| {
            let (policy, summary, excerpt) =
                (record.rule?, record.summary?, view.text(&record.excerpt));
            Some(Diagnosis { rule: policy, summary, remedy: record.remedy, excerpt })
        });
        Self {
            diagnosis,
            id: attempt.id.0,
            run: attempt.run.0,
            task: attempt.task,
            number: attempt.number,
            status: attempt.status.to_string(),
            release: attempt.release.0,
            worker: attempt.worker,
            ready_at: view.time(attempt.ready_at),
            started_at: view.time(attempt.started_at),
            ended_at: attempt.ended_at.map(|at| view.time(at)),
            duration_s: attempt.ended_at.map(|at| (at - attempt.started_at).as_seconds()),
            exit_code: attempt.exit_code,
            message: attempt.message.map(|message| view.text(&message)),
            peak_memory_bytes: attempt.peak_memory,
            cpu_time_s: attempt.cpu_time.map(Millis::as_seconds),
            row_count: attempt.row_count,
            outputs: view.values(attempt.outputs),
        }
    }
}

/// List a run's attempts
#[utoipa::path(get, path = "/api/v1/runs/{id}/attempts", tag = "attempts",
    params(("id" = i64, Path), AttemptQuery, Paging),
    responses((status = OK, description = "As they started", body = Page<Attempt>)))]
async fn list_attempts(
    State(api): State<Api>,
    Path(id): Path<i64>,
    Query(AttemptQuery { task }): Query<AttemptQuery>,
    paging: Paging,
) -> Result<Json<Page<Attempt>>> {
    let (run, after) = (runs::stored(&api, id).await?, paging.after()?.map(AttemptKey));
    let attempts =
        api.store().attempts(run.id, task.as_deref(), after, paging.fetch_limit()).await?;
    let (mut diagnoses, view) = (diagnoses(&api, run.id).await?, api.view());
    Ok(Json(
        paging
            .page(attempts, |attempt| attempt.id)
            .map(|attempt| Attempt::of(attempt, &mut diagnoses, &view)),
    ))
}

/// Show an attempt
#[utoipa::path(get, path = "/api/v1/attempts/{id}", tag = "attempts", params(("id" = i64, Path)),
    responses((status = OK, description = "The attempt", body = Attempt)))]
async fn get_attempt(State(api): State<Api>, Path(id): Path<i64>) -> Result<Json<Attempt>> {
    let attempt = stored(&api, id).await?;
    let mut diagnoses = diagnoses(&api, attempt.run).await?;
    Ok(Json(Attempt::of(attempt, &mut diagnoses, &api.view())))
}

/// Read or follow what an attempt printed
#[utoipa::path(get, path = "/api/v1/attempts/{id}/log", tag = "attempts",
    params(("id" = i64, Path), LogQuery),
    responses((status = OK, description = "UTF-8, with secrets masked", body = String)))]
async fn get_log(
    State(api): State<Api>,
    Path(id): Path<i64>,
    Query(LogQuery { offset, follow }): Query<LogQuery>,
) -> Result<impl IntoResponse> {
    let (attempt, follow) = (stored(&api, id).await?.id, follow.unwrap_or(false));
    let max_wait = if follow { Duration::from_mins(1) } else { Duration::ZERO };
    // An error breaks the connection, so that a part of a log is not taken for the whole.
    let chunks = futures_util::stream::try_unfold(Some(offset.unwrap_or(0)), move |offset| {
        let api = api.clone();
        async move {
            let Some(offset) = offset else { return Ok::<_, EngineError>(None) };
            let page = api.engine().log(attempt, offset, LOG_CHUNK_BYTES, max_wait).await?;
            let has_more = !page.is_last && (follow || page.bytes.len() == LOG_CHUNK_BYTES);
            Ok(Some((page.bytes, has_more.then_some(page.next))))
        }
    });
    // The second header stops nginx from holding the text back.
    let headers = [("content-type", "text/plain; charset=utf-8"), ("x-accel-buffering", "no")];
    Ok((headers, Body::from_stream(chunks)))
}

/// Show the first rows of a `sql` attempt's result
#[utoipa::path(get, path = "/api/v1/attempts/{id}/result", tag = "attempts",
    params(("id" = i64, Path)),
    responses((status = OK, description = "The rows", body = QueryResult)))]
async fn get_result(State(api): State<Api>, Path(id): Path<i64>) -> Result<Json<QueryResult>> {
    let Preview { columns, rows, total_rows } = preview(&api, id).await?;
    let columns = columns.into_iter().map(|column| column.name).collect();
    Ok(Json(QueryResult { columns, rows, total_rows }))
}

/// Download the first rows of a `sql` attempt's result
///
/// Text that a spreadsheet would take for a formula gets a leading `'`.
#[utoipa::path(get, path = "/api/v1/attempts/{id}/result.csv", tag = "attempts",
    params(("id" = i64, Path)),
    responses((status = OK, description = "The rows", body = String, content_type = "text/csv")))]
async fn download_result(State(api): State<Api>, Path(id): Path<i64>) -> Result<impl IntoResponse> {
    let headers = [
        (CONTENT_TYPE, "text/csv; charset=utf-8".to_owned()),
        (CONTENT_DISPOSITION, format!("attachment; filename=\"attempt-{id}.csv\"")),
    ];
    Ok((headers, preview(&api, id).await?.to_csv()))
}

async fn stored(api: &Api, id: i64) -> Result<store::Attempt> {
    let attempt = api.store().attempt(AttemptKey(id)).await?;
    attempt.ok_or_else(|| ApiError::not_found(format!("there is no attempt {id}")))
}

async fn diagnoses(api: &Api, run: store::RunKey) -> Result<Diagnoses> {
    Ok(api
        .store()
        .diagnoses(run)
        .await?
        .into_iter()
        .map(|diagnosis| (diagnosis.attempt, diagnosis))
        .collect())
}

async fn preview(api: &Api, id: i64) -> Result<Preview> {
    api.engine().preview(stored(api, id).await?.id).await?.ok_or_else(|| {
        ApiError::not_found(format!(
            "attempt {id} has no result: it ran no query, has not ended, or is past retention"
        ))
    })
}
