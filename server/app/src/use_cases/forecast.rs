//! The live forecast, and the priorities that come from it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::tz::TimeZone;
use landfall_live::LiveForecast;
use landfall_model::time::Moment;
use landfall_predictor::input::Named;
use landfall_predictor::priority_planner::Reason;
use landfall_predictor::row::Row;
use landfall_rules::SlaStatus;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;
use utoipa::{IntoParams, ToSchema};

use crate::access::policy::Viewer;
use crate::context::ReplyFormatter;
use crate::{AppError, Call, Context, Page, Paging, Result};

/// How long a request waits for the first forecast after a start.
const FIRST_FORECAST_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ForecastPage {
    pub items: Vec<ForecastRow>,
    /// The `cursor` of the next page, or null on the last.
    #[schema(required)]
    pub next: Option<String>,
    /// The workflows with too many ticks in 24 hours to forecast in full. Ignores the filters.
    #[serde(default)]
    pub stops_short: Vec<ForecastStop>,
    /// Whether tasks have failed since `as_of`. They, and all that they block, then have no end and
    /// no chance of being on time until the next forecast.
    #[serde(default)]
    pub provisional: bool,
    /// An SLA is at risk when its chance of being on time is below this.
    pub sla_probability: f64,
    /// If positive, an SLA is also at risk when its expected margin is smaller than this.
    pub sla_margin_s: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ForecastStop {
    pub workflow: String,
    /// From this tick on, only the ticks that another workflow needs are forecast.
    #[schema(format = DateTime)]
    pub at: String,
}

/// The forecast of an unfinished instance or, with `task` empty, of a run's end.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ForecastRow {
    #[schema(format = DateTime)]
    pub as_of: String,
    pub workflow: String,
    /// The run's id; empty until its tick.
    pub run: String,
    #[schema(format = DateTime)]
    pub scheduled_at: String,
    pub task: String,
    pub start_p50: Option<String>,
    /// The end time if it succeeds, including waits and retries. Null if it cannot succeed.
    pub end_p10: Option<String>,
    pub end_p50: Option<String>,
    pub end_p90: Option<String>,
    /// The duration of a successful attempt, in seconds.
    pub duration_p10: Option<f64>,
    pub duration_p50: Option<f64>,
    pub duration_p90: Option<f64>,
    /// The probability that the running or next attempt fails.
    pub failure_probability: Option<f64>,
    pub deadline: Option<String>,
    pub on_time_probability: Option<f64>,
    /// Higher goes first under `prioritize: forecast`.
    pub priority: Option<u32>,
    /// Whether the times are guesses, because this task or one that it waits for has never succeeded.
    #[serde(default)]
    pub guess: bool,
    pub owner: Option<String>,
    /// The tables that the task writes.
    #[serde(default)]
    pub tables: Vec<String>,
    /// For an SLA that cannot land until someone reruns a task: the latest time to do so.
    pub mend_by: Option<String>,
    /// The SLA's importance, from 1 to 5.
    pub importance: Option<u8>,
    /// Whether the instance has an SLA, and has failed permanently or been cancelled.
    pub failed: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Priority {
    #[schema(format = DateTime)]
    pub as_of: String,
    pub workflow: String,
    /// The run's id; empty until its tick.
    pub run: String,
    #[schema(format = DateTime)]
    pub scheduled_at: String,
    pub task: String,
    /// From 1 up; higher goes first. Comparable across workflows, within one `as_of`.
    pub priority: u32,
    /// The latest start that meets the downstream SLAs. Null if there are none.
    pub latest_start: Option<String>,
    /// Set if the instance starts earlier than it would under `prioritize: graph`.
    pub promotion: Option<Promotion>,
    /// A 32-bit priority for another scheduler: higher goes first, and values are comparable across
    /// forecasts. Null if no SLA is downstream.
    pub weight: Option<i32>,
    /// The run's id in the other scheduler, once reported.
    pub external_id: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Promotion {
    /// How many places the instance moved up among the waiting instances.
    pub places: u32,
    /// The SLA with the least slack. Null if the instance was promoted for waiting too long.
    pub sla: Option<ForecastInstance>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ForecastInstance {
    pub workflow: String,
    #[schema(format = DateTime)]
    pub scheduled_at: String,
    /// The run's id; empty until its tick.
    pub run: String,
    pub task: String,
    pub owner: Option<String>,
}

#[derive(Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct ForecastQuery {
    pub workflow: Option<String>,
    pub task: Option<String>,
    pub owner: Option<String>,
    /// Only the rows with a deadline, or only those without.
    pub sla: Option<bool>,
    /// Appends the SLAs whose tasks have failed permanently.
    pub with_failed: Option<bool>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct PriorityQuery {
    /// Only the instances of observed workflows that have a `weight`, or only the others.
    weighted: Option<bool>,
    workflow: Option<String>,
    task: Option<String>,
}

/// Returns the latest forecast without waiting for one. Its free text is not masked: read that
/// through [`sla_statuses`] and [`super::risks::risks_of`].
pub fn latest_forecast(call: &Call<Viewer>) -> Option<Arc<LiveForecast>> {
    call.settings.monitor.latest()
}

/// Returns a forecast's open SLAs, worst first. Without a forecast there are none.
pub async fn sla_statuses(
    call: &Call<Viewer>,
    live: Option<&Arc<LiveForecast>>,
) -> Result<Vec<SlaStatus>> {
    let Some(live) = live else { return Ok(Vec::new()) };
    let (mut all, view) = (call.sla_statuses.of(call.store(), live).await?.to_vec(), call.view());
    for cause in all.iter_mut().filter_map(|status| status.cause.as_mut()) {
        for text in [&mut cause.text].into_iter().chain(&mut cause.remedy) {
            (text.english, text.chinese) = (view.text(&text.english), view.text(&text.chinese));
        }
    }
    Ok(all)
}

pub async fn list_forecast(
    call: &Call<Viewer>,
    query: ForecastQuery,
    paging: Paging,
) -> Result<ForecastPage> {
    let (live, first) = resume(call, &paging).await?;
    let (forecast, zone) = (&live.forecast, call.zone());
    let failed = forecast.failed_slas.iter().filter(|_| query.with_failed == Some(true));
    let rows = forecast.rows.iter().chain(failed).enumerate().skip(first).filter(|(_, row)| {
        is_named(row, &query.workflow, &query.task)
            && (query.owner.is_none() || query.owner == row.owner)
            && query.sla.is_none_or(|sla| sla == row.deadline.is_some())
    });
    let page = call.forecast_cache.page(&live, &paging, rows);
    let Page { items, next } =
        page.map(|(at, row)| ForecastRow::of(row, at >= forecast.rows.len(), &zone));
    let stops = live.snapshot.stops_short.iter();
    let stops =
        stops.map(|(name, at)| ForecastStop { workflow: name.clone(), at: at.rfc3339(&zone) });
    let rule = live.risk_rule();
    let (sla_probability, sla_margin_s) = (rule.probability, rule.margin.as_seconds());
    let provisional = live.provisional_at.is_some();
    Ok(ForecastPage {
        items,
        next,
        stops_short: stops.collect(),
        provisional,
        sla_probability,
        sla_margin_s,
    })
}

pub async fn list_priorities(
    call: &Call<Viewer>,
    query: PriorityQuery,
    paging: Paging,
) -> Result<Page<Priority>> {
    let (live, first) = resume(call, &paging).await?;
    let (forecast, zone, view) = (&live.forecast, call.zone(), call.view());
    let rows = forecast.rows.iter().enumerate().skip(first);
    let is_weighted = |at: usize| {
        forecast.subjects[at].1.is_some_and(|instance| {
            forecast.latest_starts[instance.index()].is_some()
                && live.snapshot.graph.run_of(instance).settings.observed
        })
    };
    let rows = rows.filter(|&(at, row)| {
        row.priority.is_some()
            && is_named(row, &query.workflow, &query.task)
            && query.weighted.is_none_or(|weighted| weighted == is_weighted(at))
    });
    let open = call.store().open_runs().await?.into_iter();
    let external_ids: HashMap<_, _> =
        open.filter_map(|run| Some((run.id.to_string(), run.external_id?))).collect();
    Ok(call.forecast_cache.page(&live, &paging, rows).map(|(at, row)| {
        let latest_start =
            forecast.subjects[at].1.and_then(|instance| forecast.latest_starts[instance.index()]);
        let promotion = forecast.subjects[at].1.and_then(|instance| live.promotion(instance));
        Priority {
            as_of: row.as_of.rfc3339(&zone),
            workflow: row.workflow.clone(),
            run: row.run.clone(),
            scheduled_at: row.scheduled_at.rfc3339(&zone),
            task: row.task.clone(),
            priority: row.priority.unwrap_or_default(),
            latest_start: latest_start.map(|at| at.rfc3339(&zone)),
            weight: latest_start.map(weight),
            external_id: external_ids.get(&row.run).cloned(),
            promotion: promotion.map(|promotion| Promotion {
                places: promotion.places,
                sla: match &promotion.reason {
                    Reason::Sla { sla, .. } => Some(ForecastInstance::of(sla, &view)),
                    Reason::Aged => None,
                },
            }),
        }
    }))
}

/// Returns the seconds from the latest start to 2085, which fit any `integer` column. Weights must
/// be comparable across forecasts, because a scheduler fixes one when it creates the run.
fn weight(latest_start: Moment) -> i32 {
    const YEAR_2085: i64 = 3_629_145_600;
    (YEAR_2085 - latest_start.0 / 1000).clamp(1, i32::MAX.into()) as i32
}

fn is_named(row: &Row, workflow: &Option<String>, task: &Option<String>) -> bool {
    workflow.as_ref().is_none_or(|name| *name == row.workflow)
        && task.as_ref().is_none_or(|name| *name == row.task)
}

/// Returns the forecast that a page belongs to, and the position of the page's first row.
pub(super) async fn resume(call: &Context, paging: &Paging) -> Result<(Arc<LiveForecast>, usize)> {
    let mut forecasts = call.settings.monitor.live_forecasts();
    if call.engine().health().stalled.is_none() {
        let _ = timeout(FIRST_FORECAST_TIMEOUT, forecasts.wait_for(Option::is_some)).await;
    }
    let latest = forecasts.borrow().clone();
    let missing = || AppError::unavailable("there is no forecast yet; try again shortly");
    call.forecast_cache.resume(latest.ok_or_else(missing)?, paging)
}

impl ForecastInstance {
    pub(super) fn of(named: &Named, view: &ReplyFormatter) -> Self {
        Self {
            workflow: named.workflow.clone(),
            scheduled_at: view.time(named.scheduled_at.into()),
            run: named.run.clone(),
            task: named.task.clone(),
            owner: named.owner.clone(),
        }
    }
}

impl ForecastRow {
    fn of(row: &Row, failed: bool, zone: &TimeZone) -> Self {
        let record = row.record(zone);
        Self {
            as_of: record.as_of,
            workflow: record.workflow,
            run: record.run,
            scheduled_at: record.scheduled_at,
            task: record.task,
            start_p50: record.start_p50,
            end_p10: record.end_p10,
            end_p50: record.end_p50,
            end_p90: record.end_p90,
            duration_p10: record.duration_p10,
            duration_p50: record.duration_p50,
            duration_p90: record.duration_p90,
            failure_probability: record.failure_probability,
            deadline: record.deadline,
            on_time_probability: record.on_time_probability,
            priority: record.priority,
            guess: record.guess,
            owner: row.owner.clone(),
            tables: row.tables.clone(),
            importance: row.importance,
            mend_by: row.mend_by.map(|at| Moment(at.0.div_euclid(1000) * 1000).rfc3339(zone)),
            failed,
        }
    }
}
