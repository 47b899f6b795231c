//! Fetches the forecast of a running service.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use landfall_api::routes::forecast::{ForecastQuery, ForecastRow};
use landfall_api::routes::status::Status;
use landfall_predictor::row::Row;
use landfall_scheduler::time::Moment;

use crate::client::Client;
use crate::failure::Failure;

pub struct LiveForecast {
    pub as_of: Moment,
    pub zone: TimeZone,
    pub rows: Vec<Row>,
    /// SLAs whose tasks have failed for good.
    pub broken: Vec<Row>,
}

pub fn fetch(client: &Client) -> Result<LiveForecast, Failure> {
    let zone = zone(client)?;
    let query = ForecastQuery { with_failed: Some(true), ..ForecastQuery::default() };
    let (mut rows, mut broken) = (Vec::new(), Vec::new());
    for item in client.list::<ForecastRow>(&["forecast"], &query, None)?.items {
        if item.failed { &mut broken } else { &mut rows }.push(row(item)?);
    }
    let as_of = rows.first().or(broken.first()).map_or_else(landfall_engine::now, |it| it.as_of);
    Ok(LiveForecast { as_of, zone, rows, broken })
}

/// That of the project which the service runs.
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
        start: optional(item.start_p50)?,
        end: all([optional(item.end_p10)?, optional(item.end_p50)?, optional(item.end_p90)?]),
        duration: (item.duration_p10.zip(item.duration_p50).zip(item.duration_p90))
            .map(|((low, middle), high)| [low, middle, high]),
        failure_probability: item.failure_probability,
        deadline: optional(item.deadline)?,
        importance: item.importance,
        on_time_probability: item.on_time_probability,
        priority: item.priority,
    })
}
