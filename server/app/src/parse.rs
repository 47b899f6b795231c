//! Parses the dates, times and durations in requests. Each `key` names the field in the error.

use jiff::Timestamp;
use jiff::civil::Date;
use landfall_model::time::{Millis, Moment};
use landfall_project::{BadValue, parse_date, parse_duration};

use crate::{AppError, Result};

/// Parses a positive duration, such as `90m`.
pub(crate) fn duration(key: &str, text: &str) -> Result<Millis> {
    match parse_duration(text).map_err(bad_value(key))? {
        Millis::ZERO => Err(AppError::invalid(format!("{key}: it must be longer than zero"))),
        length => Ok(length),
    }
}

pub(crate) fn date(key: &str, text: &str) -> Result<Date> {
    parse_date(text).map_err(bad_value(key))
}

pub(crate) fn optional_date(key: &str, text: Option<String>) -> Result<Option<Date>> {
    text.map(|text| date(key, &text)).transpose()
}

/// An RFC 3339 time.
fn moment(key: &str, text: &str) -> Result<Moment> {
    text.parse::<Timestamp>().map(Moment::from).map_err(|_| {
        AppError::invalid(format!(
            "{key}: `{text}` is not a time; write it like `2026-03-02T01:30:00Z`, \
             and in a query write `+` as `%2B`"
        ))
    })
}

pub(crate) fn optional_moment(key: &str, text: Option<String>) -> Result<Option<Moment>> {
    text.map(|text| moment(key, &text)).transpose()
}

fn bad_value(key: &str) -> impl FnOnce(BadValue) -> AppError {
    move |bad| AppError::invalid(format!("{key}: {bad}"))
}
