//! Searching what attempts have printed.

use axum::extract::State;
use landfall_engine::now;
use landfall_project::{Pattern, parse_duration};
use landfall_rules::logs::{Hit, Search};
use landfall_store::RunKey;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use crate::access::RequiredRole;
use crate::error::{ApiError, Result};
use crate::extract::{Json, Query};
use crate::paging::Paging;
use crate::route::Route;
use crate::{Api, Page};

pub(super) fn routes() -> Vec<Route> {
    vec![Route::new(RequiredRole::Viewer, routes!(search_logs))]
}

#[derive(Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct LineQuery {
    /// The text to find, ignoring case.
    #[param(example = "error")]
    pub text: String,
    /// Treat `text` as a regular expression, which is case-sensitive unless it starts with `(?i)`.
    pub regex: Option<bool>,
    pub workflow: Option<String>,
    pub task: Option<String>,
    pub run: Option<i64>,
    /// Only attempts that started within this long: `7d` by default, unless `run` is given.
    pub within: Option<String>,
}

/// A line of a log.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct LogLine {
    pub run: i64,
    pub workflow: String,
    pub task: String,
    /// Its attempt's id.
    pub attempt: i64,
    /// Its attempt's number, from 1.
    pub number: u32,
    #[schema(format = DateTime)]
    pub started_at: String,
    /// The offset of the line's first byte in the log.
    pub offset: u64,
    /// The line or, if it is long, the part around the match.
    pub line: String,
}

/// Search logs
///
/// One request reads a bounded stretch of logs. So a page may be short, or empty, and still have a
/// `next`.
#[utoipa::path(get, path = "/api/v1/logs", tag = "attempts", params(LineQuery, Paging),
    responses((status = OK, description = "The latest attempt first", body = Page<LogLine>)))]
async fn search_logs(
    State(api): State<Api>,
    Query(LineQuery { text, regex, workflow, task, run, within }): Query<LineQuery>,
    paging: Paging,
) -> Result<Json<Page<LogLine>>> {
    let pattern = match regex {
        _ if text.is_empty() => Err("it cannot be empty".to_owned()),
        Some(true) => Pattern::new(&text),
        _ => Pattern::new(&format!("(?i){}", regex::escape(&text))),
    };
    let pattern = pattern.map_err(|error| ApiError::invalid(format!("text: {error}")))?;
    let within = within.as_deref().unwrap_or(if run.is_some() { "100y" } else { "7d" });
    let within =
        parse_duration(within).map_err(|error| ApiError::invalid(format!("within: {error}")))?;
    let search = Search { pattern, workflow, task, run: run.map(RunKey), since: now() - within };
    let found = search.run(api.store(), paging.after()?, paging.limit as usize).await?;
    let view = api.view();
    Ok(Json(Page::before(found.hits, found.next).map(|Hit { source, offset, line }| LogLine {
        run: source.run.0,
        workflow: source.workflow,
        task: source.task,
        attempt: source.attempt.0,
        number: source.number,
        started_at: view.time(source.started_at),
        offset,
        line: view.text(&line),
    })))
}
