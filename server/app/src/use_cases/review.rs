//! Questions about the past: the review of a period, and the explanation of a run that is over.

use std::sync::Arc;

use landfall_live::WINDOW_DAYS;
use landfall_live::past::PastError;
use landfall_predictor::explain::Diagnosis;
use landfall_predictor::review::{PastTarget, Retrospective, Review};
use landfall_project::Project;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::questions::{self, ExplainQuery, Zoned};
use crate::access::policy::Viewer;
use crate::parse::{optional_date, optional_moment};
use crate::{AppError, Call, ErrorKind, Result};

#[derive(Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct ReviewQuery {
    /// The first date, in the project's zone. By default the period lasts 30 days.
    pub from: Option<String>,
    /// The last date. By default, the last on which anything ran or fell due.
    pub to: Option<String>,
}

#[derive(Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct ExplainRequest {
    /// As `workflow/task`, or a table. By default, the SLA with the most at stake or, with `last`,
    /// the latest miss.
    pub task: Option<String>,
    /// The run's tick, in RFC 3339. For a past run, the local midnight before it will do. Defaults
    /// to the earliest run where the task has not succeeded, or else to its latest.
    pub scheduled_at: Option<String>,
    /// Whether to try remedies for an SLA at risk, which takes most of the time. True by default.
    pub remedies: Option<bool>,
    /// Whether to explain the latest run that has landed or missed its deadline.
    pub last: Option<bool>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Explained {
    /// Empty for a past run.
    #[serde(flatten)]
    pub diagnosis: Diagnosis,
    /// Null unless the run is past.
    pub retrospective: Option<Retrospective>,
}

impl From<Diagnosis> for Explained {
    fn from(diagnosis: Diagnosis) -> Self {
        Self { diagnosis, retrospective: None }
    }
}

impl From<Retrospective> for Explained {
    fn from(past: Retrospective) -> Self {
        let diagnosis = Diagnosis { explanation: None, remedies: None, oddities: Vec::new() };
        Self { diagnosis, retrospective: Some(past) }
    }
}

pub async fn get_review(call: &Call<Viewer>, query: ReviewQuery) -> Result<Zoned<Review>> {
    let (from, to) = (optional_date("from", query.from)?, optional_date("to", query.to)?);
    let answer = call.reviewer.review(project(call)?, from, to).await.map_err(app_error)?;
    Ok(Zoned { answer, zone: call.zone() })
}

/// Returns the latest reviews of recent periods, each with its days, and never waits for them.
pub fn recent_reviews(call: &Call<Viewer>) -> ([i64; 3], Arc<[Review]>) {
    (WINDOW_DAYS, call.project().map(|project| call.reviewer.windows(project)).unwrap_or_default())
}

/// Asks the forecast, and then the records if the forecast has no such unfinished task.
pub async fn explain(call: &Call<Viewer>, request: ExplainRequest) -> Result<Zoned<Explained>> {
    let ExplainRequest { task, scheduled_at, remedies, last } = request;
    let tick = optional_moment("scheduled_at", scheduled_at.clone())?;
    let (target, zone) = (PastTarget { task: task.clone(), tick }, call.zone());
    if last != Some(true) || (task.is_none() && tick.is_some()) {
        match questions::explain(call, ExplainQuery { task, scheduled_at, remedies }).await {
            Err(error) if error.kind == ErrorKind::NotFound => {}
            reply => return Ok(Zoned { answer: reply?.answer.into(), zone }),
        }
    }
    let past = call.reviewer.explain(project(call)?, target.clone()).await.map_err(app_error)?;
    let past = past.ok_or_else(|| AppError::not_found(target.not_found(last == Some(true))))?;
    Ok(Zoned { answer: past.into(), zone })
}

fn project(call: &Call<Viewer>) -> Result<Arc<Project>> {
    call.project().ok_or_else(|| AppError::not_found("nothing has been published yet"))
}

fn app_error(error: PastError) -> AppError {
    match error {
        PastError::Store(error) => error.into(),
        PastError::Busy => AppError::unavailable(error),
        PastError::Period(_) => AppError::invalid(error),
        PastError::History(_) | PastError::Crash(_) => AppError::internal(error),
    }
}
