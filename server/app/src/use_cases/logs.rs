//! Log search.

use landfall_engine::now;
use landfall_project::{Pattern, parse_duration};
use landfall_store::RunKey;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::access::policy::Viewer;
use crate::log_search::{Hit, Search};
use crate::{AppError, Call, Page, Paging, Result};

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
    /// The attempt's id.
    pub attempt: i64,
    /// The attempt's number, starting at 1.
    pub number: u32,
    #[schema(format = DateTime)]
    pub started_at: String,
    /// The offset of the line's first byte in the log.
    pub offset: u64,
    /// The line or, if it is long, the part around the match.
    pub line: String,
}

pub async fn search_logs(
    call: &Call<Viewer>,
    LineQuery { text, regex, workflow, task, run, within }: LineQuery,
    paging: Paging,
) -> Result<Page<LogLine>> {
    let pattern = match regex {
        _ if text.is_empty() => Err("it cannot be empty".to_owned()),
        Some(true) => Pattern::new(&text),
        _ => Pattern::new(&format!("(?i){}", regex::escape(&text))),
    };
    let pattern = pattern.map_err(|error| AppError::invalid(format!("text: {error}")))?;
    let within = within.as_deref().unwrap_or(if run.is_some() { "100y" } else { "7d" });
    let within =
        parse_duration(within).map_err(|error| AppError::invalid(format!("within: {error}")))?;
    let search = Search { pattern, workflow, task, run: run.map(RunKey), since: now() - within };
    let page = search.run(call.store(), paging.after()?, paging.limit as usize).await?;
    let view = call.view();
    Ok(Page::before(page.hits, page.next).map(|Hit { source, offset, line }| LogLine {
        run: source.run.0,
        workflow: source.workflow,
        task: source.task,
        attempt: source.attempt.0,
        number: source.number,
        started_at: view.time(source.started_at),
        offset,
        line: view.text(&line),
    }))
}
