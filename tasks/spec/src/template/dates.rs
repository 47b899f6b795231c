//! Date formats and arithmetic. Dates and times are text, so the filters work on parameters too.

use jiff::civil::{Date, DateTime};
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp, ZonedDateTime};
use minijinja::{Environment, Error, State, Value};

use super::error::invalid;

/// RFC 3339, with the zone's offset.
pub(crate) fn local_time(instant: Timestamp, zone: &TimeZone) -> String {
    instant.display_with_offset(zone.to_offset(instant)).to_string()
}

type Unit = fn(Span, i64) -> Result<Span, jiff::Error>;
type Boundary = fn(Date) -> Result<Date, jiff::Error>;

pub(super) fn add_filters(engine: &mut Environment<'_>) {
    let units: [(_, Unit, _); 6] = [
        ("add_years", Span::try_years, false),
        ("add_months", Span::try_months, false),
        ("add_weeks", Span::try_weeks, false),
        ("add_days", Span::try_days, false),
        ("add_hours", Span::try_hours, true),
        ("add_minutes", Span::try_minutes, true),
    ];
    for (name, unit, gives_time) in units {
        engine.add_filter(name, move |state: &State<'_, '_>, value: &Value, count: &Value| {
            let (time, has_time) = parse(state, value)?;
            let whole = count.to_string().trim().parse();
            let count = whole.map_err(|_| invalid(format!("`{count}` is not a whole number")))?;
            let moved = unit(Span::new(), count).and_then(|span| time.checked_add(span));
            let moved = moved.map_err(out_of_range)?;
            Ok::<_, Error>(match has_time || gives_time {
                true => local_time(moved.timestamp(), moved.time_zone()),
                false => moved.date().to_string(),
            })
        });
    }
    let boundaries: [(_, Boundary); 4] = [
        ("week_start", |date| {
            date.checked_sub(Span::new().days(date.weekday().to_monday_zero_offset()))
        }),
        ("month_start", |date| Ok(date.first_of_month())),
        ("month_end", |date| Ok(date.last_of_month())),
        ("year_start", |date| Ok(date.first_of_year())),
    ];
    for (name, boundary) in boundaries {
        engine.add_filter(name, move |state: &State<'_, '_>, value: &Value| {
            let date = boundary(parse(state, value)?.0.date()).map_err(out_of_range)?;
            Ok::<_, Error>(date.to_string())
        });
    }
    engine.add_filter("format_date", format_date);
    engine.add_filter("in_zone", in_zone);
}

fn format_date(state: &State<'_, '_>, value: &Value, format: &str) -> Result<String, Error> {
    if !format.contains('%') {
        return Err(invalid(format!("`{format}` is not a date format: write it like `%Y%m%d`")));
    }
    jiff::fmt::strtime::format(format, &parse(state, value)?.0)
        .map_err(|cause| invalid(format!("`{format}` is not a date format: {cause}")))
}

fn in_zone(state: &State<'_, '_>, value: &Value, zone: &str) -> Result<String, Error> {
    let zone = TimeZone::get(zone).map_err(|_| invalid(format!("no time zone named `{zone}`")))?;
    Ok(local_time(parse(state, value)?.0.timestamp(), &zone))
}

/// Parses a time, and returns whether it had a time of day. With no offset or the workflow's own,
/// it is in the workflow's zone, so that adding days follows clock changes.
fn parse(state: &State<'_, '_>, value: &Value) -> Result<(ZonedDateTime, bool), Error> {
    let zone = state.lookup("timezone").and_then(|name| TimeZone::get(name.as_str()?).ok());
    let zone = zone.unwrap_or(TimeZone::UTC);
    let text = value.to_string();
    let text = text.trim();
    let time = match (text.parse::<Timestamp>(), text.parse::<DateTime>()) {
        (Ok(instant), Ok(civil)) if zone.to_datetime(instant) != civil => {
            let offset = civil.duration_since(TimeZone::UTC.to_datetime(instant));
            let offset = jiff::tz::Offset::try_from(offset).map_err(out_of_range)?;
            instant.to_zoned_datetime(offset.to_time_zone())
        }
        (Ok(instant), _) => instant.to_zoned_datetime(zone),
        (_, Ok(civil)) => civil.to_zoned_datetime(zone).map_err(out_of_range)?,
        _ if value.is_undefined() => return Err(minijinja::ErrorKind::UndefinedError.into()),
        _ => return Err(invalid(format!("`{text}` is not a date such as 2026-01-31"))),
    };
    Ok((time, text.len() > "2026-01-31".len()))
}

fn out_of_range(cause: jiff::Error) -> Error {
    invalid(format!("the date is out of range: {cause}"))
}
