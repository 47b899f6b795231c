//! The live forecast, and the priorities that come from it.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use axum::extract::State;
use jiff::tz::TimeZone;
use landfall_live::LiveForecast;
use landfall_model::time::{Millis, Moment};
use landfall_predictor::priority_planner::Reason;
use landfall_predictor::row::Row;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::risks::ForecastInstance;
use crate::access::RequiredRole;
use crate::error::{ApiError, Result};
use crate::extract::{Json, Query};
use crate::paging::{Paging, bad_cursor};
use crate::route::Route;
use crate::{Api, Page};

/// How long a request waits for the first forecast after a start.
const FIRST_FORECAST_TIMEOUT: Duration = Duration::from_secs(20);
/// How many forecasts can be paged through at once, and until how old.
const MAX_CACHED: usize = 4;
const CACHE_TTL: Millis = Millis::minutes(5);

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::new(RequiredRole::Viewer, routes!(list_forecast)),
        Route::new(RequiredRole::Viewer, routes!(list_priorities)),
    ]
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ForecastPage {
    pub items: Vec<ForecastRow>,
    /// The `cursor` of the next page, or null on the last.
    #[schema(required)]
    pub next: Option<String>,
    /// The workflows with more ticks in 24 hours than a forecast holds, whatever the filters.
    #[serde(default)]
    pub stops_short: Vec<ForecastStop>,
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
    /// With waiting and retries, given that it succeeds. Null if it cannot.
    pub end_p10: Option<String>,
    pub end_p50: Option<String>,
    pub end_p90: Option<String>,
    /// Of a successful attempt, in seconds.
    pub duration_p10: Option<f64>,
    pub duration_p50: Option<f64>,
    pub duration_p90: Option<f64>,
    /// Of its running or next attempt.
    pub failure_probability: Option<f64>,
    pub deadline: Option<String>,
    pub on_time_probability: Option<f64>,
    /// Higher goes first under `prioritize: forecast`.
    pub priority: Option<u32>,
    pub owner: Option<String>,
    /// Of its SLA, from 1 to 5.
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
    /// When it must start for the SLAs downstream of it to hold. Null if it leads to none.
    pub latest_start: Option<String>,
    /// Null unless the dispatcher now starts it earlier than `prioritize: graph` would.
    pub promotion: Option<Promotion>,
    /// For another scheduler: a 32-bit integer, higher first, that means the same in every forecast.
    /// Null if it leads to no SLA.
    pub weight: Option<i32>,
    /// Its run's id in the scheduler that runs it, once that has reported it.
    pub external_id: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Promotion {
    /// How far it has moved up among the instances that wait.
    pub places: u32,
    /// The SLA that leaves it the least time. Null if it was promoted for having waited long.
    pub sla: Option<ForecastInstance>,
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
struct PriorityQuery {
    /// Only the instances of observed workflows that have a `weight`, or only the others.
    weighted: Option<bool>,
    workflow: Option<String>,
    task: Option<String>,
}

/// Forecasts with an outstanding cursor, so that all pages come from the same forecast.
#[derive(Default)]
pub(crate) struct ForecastCache(Mutex<VecDeque<Arc<LiveForecast>>>);

/// Forecast all that is unfinished or ticks within 24 hours
#[utoipa::path(get, path = "/api/v1/forecast", tag = "forecast", params(ForecastQuery, Paging),
    responses((status = OK, description = "By tick, then workflow", body = ForecastPage)))]
async fn list_forecast(
    State(api): State<Api>,
    Query(query): Query<ForecastQuery>,
    paging: Paging,
) -> Result<Json<ForecastPage>> {
    let (live, first) = resume(&api, &paging).await?;
    let (forecast, zone) = (&live.forecast, api.zone());
    let failed = forecast.failed_slas.iter().filter(|_| query.with_failed == Some(true));
    let rows = forecast.rows.iter().chain(failed).enumerate().skip(first).filter(|(_, row)| {
        is_named(row, &query.workflow, &query.task)
            && (query.owner.is_none() || query.owner == row.owner)
            && query.sla.is_none_or(|sla| sla == row.deadline.is_some())
    });
    let page = page(&api, &live, &paging, rows);
    let Page { items, next } =
        page.map(|(at, row)| ForecastRow::of(row, at >= forecast.rows.len(), &zone));
    let stops = live.snapshot.stops_short.iter();
    let stops =
        stops.map(|(name, at)| ForecastStop { workflow: name.clone(), at: at.rfc3339(&zone) });
    Ok(Json(ForecastPage { items, next, stops_short: stops.collect() }))
}

/// List the priorities that the forecast gives
#[utoipa::path(get, path = "/api/v1/priorities", tag = "forecast", params(PriorityQuery, Paging),
    responses((status = OK, description = "By tick, then workflow", body = Page<Priority>)))]
async fn list_priorities(
    State(api): State<Api>,
    Query(query): Query<PriorityQuery>,
    paging: Paging,
) -> Result<Json<Page<Priority>>> {
    let (live, first) = resume(&api, &paging).await?;
    let (forecast, zone, view) = (&live.forecast, api.zone(), api.view());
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
    let open = api.store().open_runs().await?.into_iter();
    let external_ids: HashMap<_, _> =
        open.filter_map(|run| Some((run.id.to_string(), run.external_id?))).collect();
    Ok(Json(page(&api, &live, &paging, rows).map(|(at, row)| {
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
    })))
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

async fn latest(api: &Api) -> Result<Arc<LiveForecast>> {
    let mut forecasts = api.settings().monitor.live_forecasts();
    if api.engine().health().stalled.is_none() {
        let _ = timeout(FIRST_FORECAST_TIMEOUT, forecasts.wait_for(Option::is_some)).await;
    }
    let latest = forecasts.borrow().clone();
    latest.ok_or_else(|| ApiError::unavailable("there is no forecast yet; try again shortly"))
}

/// The forecast that a page is of, and the position of the page's first row.
pub(super) async fn resume(api: &Api, paging: &Paging) -> Result<(Arc<LiveForecast>, usize)> {
    let latest = latest(api).await?;
    let mut cached = api.forecast_cache().0.lock().unwrap_or_else(PoisonError::into_inner);
    cached.retain(|live| latest.snapshot.at - live.snapshot.at < CACHE_TTL);
    let Some(cursor) = paging.after::<String>()? else { return Ok((latest, 0)) };
    let (at, last) = cursor
        .split_once(':')
        .and_then(|(at, last)| Some((Moment(at.parse().ok()?), last.parse::<u32>().ok()?)))
        .ok_or_else(bad_cursor)?;
    let live = cached.iter().find(|live| live.snapshot.at == at).cloned();
    let gone = || ApiError::conflict("that forecast is no longer held; start from the first page");
    Ok((live.ok_or_else(gone)?, last as usize + 1))
}

pub(super) fn page<T>(
    api: &Api,
    live: &Arc<LiveForecast>,
    paging: &Paging,
    rows: impl Iterator<Item = (usize, T)>,
) -> Page<(usize, T)> {
    let page = paging.page(rows, |(at, _)| format!("{}:{at}", live.snapshot.at.0));
    if page.next.is_some() {
        let mut cached = api.forecast_cache().0.lock().unwrap_or_else(PoisonError::into_inner);
        cached.retain(|other| !Arc::ptr_eq(other, live));
        cached.push_front(Arc::clone(live));
        cached.truncate(MAX_CACHED);
    }
    page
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
            owner: row.owner.clone(),
            importance: row.importance,
            failed,
        }
    }
}
