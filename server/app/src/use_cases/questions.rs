//! Explanations, estimates and what-ifs, based on the live forecast.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use landfall_live::{Answer, Draft, Question, WhatIfRequest};
use landfall_model::time::Moment;
use landfall_predictor::explain::{Diagnosis, Estimate};
use landfall_predictor::what_if::{Change, Comparison, Target};
use landfall_store::ReleaseKey;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};

use super::diffs::DiffQuery;
use super::releases::Upload;
use crate::access::policy::{Publisher, Viewer, WritesPrivately};
use crate::parse::optional_moment;
use crate::{AppError, Call, Context, Result};

/// The JSON keys that hold times.
const TIME_KEYS: [&str; 8] =
    ["as_of", "at", "deadline", "end", "landed_at", "safe_deadline", "scheduled_at", "usual_end"];

#[derive(Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct ExplainQuery {
    /// As `workflow/task`, or a table. By default, the SLA with the most at stake.
    pub task: Option<String>,
    /// The run's tick, in RFC 3339. Defaults to the earliest run where the task has not succeeded.
    pub scheduled_at: Option<String>,
    /// Whether to try remedies for an SLA at risk, which takes most of the time. True by default.
    pub remedies: Option<bool>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct EstimateQuery {
    /// As `workflow/task`, or a table.
    pub task: Option<String>,
    /// The run's tick, in RFC 3339. Defaults to the earliest run where the task has not succeeded.
    pub scheduled_at: Option<String>,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct WhatIf {
    /// The changes to simulate, applied in order.
    pub changes: Vec<Change>,
    /// The names of workers to remove. Their running attempts restart elsewhere.
    pub lost_workers: Vec<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct WhatIfPublished {
    /// The whole project, which is not published.
    pub files: Vec<Upload>,
    /// Further changes to simulate.
    #[serde(default)]
    pub also: WhatIf,
}

/// An answer that is serialised with its times in the project's zone.
pub struct Zoned<T> {
    pub answer: T,
    pub(super) zone: TimeZone,
}

pub async fn explain(call: &Call<Viewer>, query: ExplainQuery) -> Result<Zoned<Diagnosis>> {
    let task = target(query.task, query.scheduled_at)?;
    let question = Question::Explain { task, remedies: query.remedies.unwrap_or(true) };
    let Answer::Diagnosis(mut diagnosis) = call.settings.monitor.ask(question).await? else {
        return Err(mismatched_answer());
    };
    for risk in diagnosis.explanation.iter_mut().flat_map(|explanation| &mut explanation.risks) {
        risk.evidence = call.view().text(&risk.evidence);
    }
    Ok(Zoned { answer: *diagnosis, zone: call.zone() })
}

pub async fn get_estimate(call: &Call<Viewer>, query: EstimateQuery) -> Result<Zoned<Estimate>> {
    let task = target(query.task, query.scheduled_at)?;
    let task = task.ok_or_else(|| AppError::invalid("task: give one, as `workflow/task`"))?;
    match call.settings.monitor.ask(Question::Estimate(task)).await? {
        Answer::Estimate(estimate) => Ok(Zoned { answer: *estimate, zone: call.zone() }),
        _ => Err(mismatched_answer()),
    }
}

pub async fn what_if(call: &Call<Viewer>, body: WhatIf) -> Result<Zoned<Comparison>> {
    compare(call, body.into_request(None)).await
}

pub async fn what_if_published(
    call: &Call<Publisher, WritesPrivately>,
    WhatIfPublished { files, also }: WhatIfPublished,
) -> Result<Zoned<Comparison>> {
    let files =
        call.engine().stage(&call.caller.publisher(), &Upload::decode(files).await?).await?;
    compare(call, also.into_request(Some(Draft::Files(files)))).await
}

pub async fn get_release_effect(
    call: &Call<Viewer>,
    id: i64,
    query: DiffQuery,
) -> Result<Zoned<Comparison>> {
    let (before, after) =
        (Some(query.start(call, id).await?), Some(Draft::Release(ReleaseKey(id))));
    compare(call, WhatIfRequest { before, after, ..WhatIfRequest::default() }).await
}

impl WhatIf {
    fn into_request(self, after: Option<Draft>) -> WhatIfRequest {
        let Self { changes, lost_workers } = self;
        WhatIfRequest { changes, lost_workers, before: None, after }
    }
}

fn target(task: Option<String>, scheduled_at: Option<String>) -> Result<Option<Target>> {
    let scheduled_at = optional_moment("scheduled_at", scheduled_at)?;
    if task.is_none() && scheduled_at.is_some() {
        return Err(AppError::invalid("scheduled_at: it needs a `task`"));
    }
    Ok(task.map(|name| Target { name, scheduled_at: scheduled_at.map(|at| at.timestamp()) }))
}

pub(super) async fn compare(call: &Context, request: WhatIfRequest) -> Result<Zoned<Comparison>> {
    match call.settings.monitor.ask(Question::WhatIf(request)).await? {
        Answer::Comparison(answer) => Ok(Zoned { answer, zone: call.zone() }),
        _ => Err(mismatched_answer()),
    }
}

fn mismatched_answer() -> AppError {
    AppError::internal("the forecaster answered another kind of question")
}

impl<T: Serialize> Serialize for Zoned<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut answer = serde_json::to_value(&self.answer).map_err(serde::ser::Error::custom)?;
        convert_times("", &mut answer, &self.zone);
        answer.serialize(serializer)
    }
}

fn convert_times(key: &str, value: &mut Value, zone: &TimeZone) {
    match value {
        Value::Object(members) => {
            members.iter_mut().for_each(|(key, member)| convert_times(key, member, zone))
        }
        Value::Array(items) => items.iter_mut().for_each(|item| convert_times(key, item, zone)),
        Value::String(text) if TIME_KEYS.contains(&key) => {
            if let Ok(time) = text.parse::<Timestamp>() {
                *text = Moment::from(time).rfc3339(zone);
            }
        }
        _ => {}
    }
}
