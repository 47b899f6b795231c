//! Fetches the forecast of a running service.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use landfall_app::use_cases::diffs::DiffQuery;
use landfall_app::use_cases::forecast::{ForecastPage, ForecastQuery, ForecastRow, ForecastStop};
use landfall_app::use_cases::status::Status;
use landfall_model::sla::RiskRule;
use landfall_model::time::{Millis, Moment};
use landfall_predictor::row::Row;
use landfall_predictor::what_if::Comparison;
use reqwest::Method;

use crate::client::Client;
use crate::failure::Failure;
use crate::prediction_text::{Clock, effect_on_slas};
use crate::project_folder::pluralize;

pub struct LiveForecast {
    pub as_of: Moment,
    pub zone: TimeZone,
    pub rows: Vec<Row>,
    /// SLAs whose tasks have failed permanently.
    pub failed: Vec<Row>,
    pub rule: RiskRule,
}

pub fn fetch(client: &Client) -> Result<LiveForecast, Failure> {
    let status: Status = client.get(&["status"])?;
    for source in status.sources.iter().filter(|source| source.stale) {
        let state = match &source.heard_at {
            Some(at) => format!("is stale (last contact: {at}), and so is its forecast"),
            None => "has not reported yet, so its forecast is incomplete".to_owned(),
        };
        eprintln!("warning: the source `{}` {state}", source.name);
    }
    let first: ForecastPage =
        client.fetch(client.request(Method::GET, &["forecast"]).query(&[("limit", 1)]))?;
    if let Some(ForecastStop { workflow, at }) = first.stops_short.iter().min_by_key(|own| &own.at)
    {
        let others = match first.stops_short.len() - 1 {
            0 => String::new(),
            count => format!(". The same holds for {}", pluralize(count, "other workflow")),
        };
        eprintln!(
            "warning: the forecast of `{workflow}` stops at {at}, since it has too many ticks; \
             later ones are forecast only where another workflow needs them, and otherwise \
             count as load{others}"
        );
    }
    if first.provisional {
        eprintln!(
            "warning: this forecast is provisional; it shows what has just failed, but not yet \
             the chance of a repair or the effect on other tasks"
        );
    }
    let zone = TimeZone::get(&status.timezone)?;
    let query = ForecastQuery { with_failed: Some(true), ..ForecastQuery::default() };
    let (mut rows, mut failed) = (Vec::new(), Vec::new());
    for item in client.list::<ForecastRow>(&["forecast"], &query, None)?.items {
        if item.failed { &mut failed } else { &mut rows }.push(row(item)?);
    }
    let as_of = rows.first().or(failed.first()).map_or_else(landfall_engine::now, |row| row.as_of);
    let margin = Millis::from_seconds(first.sla_margin_s);
    let rule = RiskRule { probability: first.sla_probability, margin };
    Ok(LiveForecast { as_of, zone, rows, failed, rule })
}

/// Describes a release's effect on upcoming SLAs, compared with `from` or the previous release. If
/// that is unavailable, a note gives the reason.
pub fn effect_of_release(client: &Client, id: i64, from: Option<i64>) -> String {
    let request = client.request(Method::GET, &["releases", &id.to_string(), "effect"]);
    let shown = client
        .fetch(request.query(&DiffQuery { from }))
        .and_then(|compared| effect(client, &compared));
    shown.unwrap_or_else(|_| {
        eprintln!("note: the service cannot say what this does to SLAs");
        String::new()
    })
}

pub fn effect(client: &Client, compared: &Comparison) -> Result<String, Failure> {
    Ok(effect_on_slas(compared, Clock { as_of: compared.as_of.into(), zone: &zone(client)? }))
}

/// Returns the time zone of the service's project.
pub fn zone(client: &Client) -> Result<TimeZone, Failure> {
    Ok(TimeZone::get(&client.get::<Status>(&["status"])?.timezone)?)
}

fn row(item: ForecastRow) -> Result<Row, jiff::Error> {
    let time = |text: String| text.parse::<Timestamp>().map(Moment::from);
    let optional = |text: Option<String>| text.map(time).transpose();
    let all = |[low, middle, high]: [Option<Moment>; 3]| Some([low?, middle?, high?]);
    Ok(Row {
        as_of: time(item.as_of)?,
        workflow: item.workflow,
        run: item.run,
        scheduled_at: time(item.scheduled_at)?,
        task: item.task,
        owner: item.owner,
        tables: item.tables,
        start: optional(item.start_p50)?,
        end: all([optional(item.end_p10)?, optional(item.end_p50)?, optional(item.end_p90)?]),
        duration: (item.duration_p10.zip(item.duration_p50).zip(item.duration_p90))
            .map(|((low, middle), high)| [low, middle, high]),
        failure_probability: item.failure_probability,
        deadline: optional(item.deadline)?,
        importance: item.importance,
        on_time_probability: item.on_time_probability,
        priority: item.priority,
        is_guess: item.guess,
        mend_by: optional(item.mend_by)?,
        ..Row::default()
    })
}
