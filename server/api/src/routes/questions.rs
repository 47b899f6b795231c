//! Questions about the live night: why a task lands when it does, and what a change would do.

use axum::extract::State;
use jiff::Timestamp;
use landfall_live::{Answer, Draft, Question, WhatIfRequest};
use landfall_predictor::explain::{Diagnosis, Estimate};
use landfall_predictor::what_if::{Change, Comparison, Target};
use landfall_store::ReleaseKey;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::diffs::DiffQuery;
use super::releases::{MAX_UPLOAD_BYTES, Upload};
use crate::Api;
use crate::access::RequiredRole;
use crate::api::ReplyFormatter;
use crate::error::{ApiError, Result};
use crate::extract::{Json, Path, Query, moment};
use crate::route::Route;

/// The keys under which answers hold times.
const TIME_KEYS: [&str; 6] = ["as_of", "at", "deadline", "end", "safe_deadline", "scheduled_at"];

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::new(RequiredRole::Viewer, routes!(explain)),
        Route::new(RequiredRole::Viewer, routes!(get_estimate)),
        Route::new(RequiredRole::Viewer, routes!(what_if)).read_only(),
        Route::new(RequiredRole::Viewer, routes!(get_release_effect)),
        Route::new(RequiredRole::Publisher, routes!(what_if_published))
            .confidential()
            .max_body_bytes(MAX_UPLOAD_BYTES),
    ]
}

#[derive(Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct ExplainQuery {
    /// As `workflow/task`. By default, the SLA with the most at stake.
    pub task: Option<String>,
    /// The tick of its run, in RFC 3339. By default, the earliest in which it has not succeeded.
    pub scheduled_at: Option<String>,
    /// Whether to try remedies for an SLA at risk, which takes most of the time. True by default.
    pub remedies: Option<bool>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct EstimateQuery {
    /// As `workflow/task`.
    task: Option<String>,
    /// The tick of its run, in RFC 3339. By default, the earliest in which it has not succeeded.
    scheduled_at: Option<String>,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct WhatIf {
    /// Made in order.
    pub changes: Vec<Change>,
    /// By name. Their slots are gone, and what runs on them starts again.
    pub lost_workers: Vec<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct WhatIfPublished {
    /// The whole project, which is not published.
    pub files: Vec<Upload>,
    /// What else to suppose.
    #[serde(default)]
    pub also: WhatIf,
}

/// Say why a task lands when it does, and what would help its SLA
#[utoipa::path(get, path = "/api/v1/explain", tag = "forecast", params(ExplainQuery),
    responses((status = OK, description = "As of the latest forecast", body = Diagnosis)))]
async fn explain(State(api): State<Api>, Query(query): Query<ExplainQuery>) -> Result<Json<Value>> {
    let task = target(query.task, query.scheduled_at)?;
    ask(&api, Question::Explain { task, remedies: query.remedies.unwrap_or(true) }).await
}

/// Say which model a task's duration comes from, its past error, and what has moved it
#[utoipa::path(get, path = "/api/v1/estimate", tag = "forecast", params(EstimateQuery),
    responses((status = OK, description = "Of an instance that has yet to succeed", body = Estimate)))]
async fn get_estimate(
    State(api): State<Api>,
    Query(query): Query<EstimateQuery>,
) -> Result<Json<Value>> {
    let task = target(query.task, query.scheduled_at)?;
    let task = task.ok_or_else(|| ApiError::invalid("task: give one, as `workflow/task`"))?;
    ask(&api, Question::Estimate(task)).await
}

/// Compare the night before and after a change
#[utoipa::path(post, path = "/api/v1/what-if", tag = "forecast", request_body = WhatIf,
    responses((status = OK, description = "On the same random draws. Nothing is changed", body = Comparison)))]
async fn what_if(State(api): State<Api>, Json(body): Json<WhatIf>) -> Result<Json<Value>> {
    ask(&api, body.into_question(None)).await
}

/// Compare the night before and after publishing some files
#[utoipa::path(post, path = "/api/v1/what-if/published", tag = "forecast", request_body = WhatIfPublished,
    responses((status = OK, description = "On the same random draws. Nothing is published", body = Comparison)))]
async fn what_if_published(
    State(api): State<Api>,
    Json(WhatIfPublished { files, also }): Json<WhatIfPublished>,
) -> Result<Json<Value>> {
    let decoding = tokio::task::spawn_blocking(|| Upload::sources(files));
    let files = api.engine().stage(&decoding.await.map_err(ApiError::internal)??).await?;
    ask(&api, also.into_question(Some(Draft::Files(files)))).await
}

/// Compare the coming runs under a release with the same under another
#[utoipa::path(get, path = "/api/v1/releases/{id}/effect", tag = "releases", params(("id" = i64, Path), DiffQuery),
    responses((status = OK, description = "What this release does to SLAs", body = Comparison)))]
async fn get_release_effect(
    State(api): State<Api>,
    Path(id): Path<i64>,
    Query(query): Query<DiffQuery>,
) -> Result<Json<Value>> {
    let (before, after) =
        (Some(query.start(&api, id).await?), Some(Draft::Release(ReleaseKey(id))));
    ask(&api, Question::WhatIf(WhatIfRequest { before, after, ..WhatIfRequest::default() })).await
}

impl WhatIf {
    fn into_question(self, after: Option<Draft>) -> Question {
        let Self { changes, lost_workers } = self;
        Question::WhatIf(WhatIfRequest { changes, lost_workers, before: None, after })
    }
}

fn target(task: Option<String>, scheduled_at: Option<String>) -> Result<Option<Target>> {
    let scheduled_at = scheduled_at.map(|text| moment("scheduled_at", &text)).transpose()?;
    if task.is_none() && scheduled_at.is_some() {
        return Err(ApiError::invalid("scheduled_at: it needs a `task`"));
    }
    Ok(task.map(|name| Target { name, scheduled_at: scheduled_at.map(|at| at.timestamp()) }))
}

pub(super) async fn ask(api: &Api, question: Question) -> Result<Json<Value>> {
    let answer = match api.settings().monitor.ask(question).await? {
        Answer::Diagnosis(diagnosis) => serde_json::to_value(diagnosis),
        Answer::Estimate(estimate) => serde_json::to_value(estimate),
        Answer::Comparison(comparison) => serde_json::to_value(comparison),
    };
    let mut answer = answer.map_err(ApiError::internal)?;
    format_for_reply("", &mut answer, &api.view());
    Ok(Json(answer))
}

/// As in every reply, times are in the project's zone and free text is masked.
fn format_for_reply(key: &str, value: &mut Value, view: &ReplyFormatter) {
    match value {
        Value::Object(members) => {
            members.iter_mut().for_each(|(key, member)| format_for_reply(key, member, view))
        }
        Value::Array(items) => items.iter_mut().for_each(|item| format_for_reply(key, item, view)),
        Value::String(text) if key == "evidence" => *text = view.text(text),
        Value::String(text) if TIME_KEYS.contains(&key) => {
            if let Ok(time) = text.parse::<Timestamp>() {
                *text = view.time(time.into());
            }
        }
        _ => {}
    }
}
