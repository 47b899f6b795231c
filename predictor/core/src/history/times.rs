//! Parses and formats time cells.

use std::borrow::Cow;

use jiff::civil::{DateTime, Time};
use jiff::fmt::temporal::Pieces;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use landfall_csv::{Convention, DateOrder, Interpretation as Spelling};
use landfall_model::time::Moment;

use super::report::quoted;

const EXAMPLE: &str = "2026-03-02 01:05:00, with an offset such as +08:00 or without";

/// What a time cell can mean.
pub(super) enum ParsedTime {
    Exact(Moment),
    /// A date alone, at its first instant.
    Day(Moment),
    /// A local time that the clock skips, with the end of the gap.
    Skipped(Moment),
    /// A local time that the clock shows twice.
    Repeated(Moment, Moment),
}

/// Parses a trimmed cell, in `zone` if it has no offset. `order` is the file's date order.
pub(super) fn parse(
    cell: &str,
    zone: &TimeZone,
    order: Option<DateOrder>,
) -> Result<ParsedTime, String> {
    let normalized;
    let pieces = match Pieces::parse(cell) {
        Ok(pieces) => pieces,
        Err(_) => {
            normalized = normalize(cell, order).ok_or_else(|| error_message(cell))?;
            Pieces::parse(&*normalized).map_err(|_| error_message(cell))?
        }
    };
    let local = pieces.date().to_datetime(pieces.time().unwrap_or(Time::midnight()));
    let parsed = match pieces.to_numeric_offset() {
        Some(offset) => at(offset, local).map(ParsedTime::Exact),
        None if pieces.time_zone_annotation().is_some() => None,
        None => in_zone(zone, local),
    };
    match parsed.ok_or_else(|| error_message(cell))? {
        ParsedTime::Exact(first) | ParsedTime::Skipped(first) | ParsedTime::Repeated(first, _)
            if pieces.time().is_none() =>
        {
            Ok(ParsedTime::Day(first))
        }
        parsed => Ok(parsed),
    }
}

/// Formats as RFC 3339 in `zone`, or in UTC if the zone's offset is not in whole minutes.
pub(super) fn format(time: Moment, zone: &TimeZone) -> String {
    let whole_minutes = zone.to_offset(time.timestamp()).seconds() % 60 == 0;
    if whole_minutes { time.rfc3339(zone) } else { time.rfc3339(&TimeZone::UTC) }
}

fn at(offset: Offset, local: DateTime) -> Option<Moment> {
    offset.to_timestamp(local).ok().map(Moment::from)
}

fn in_zone(zone: &TimeZone, local: DateTime) -> Option<ParsedTime> {
    Some(match zone.to_ambiguous_timestamp(local).offset() {
        AmbiguousOffset::Unambiguous { offset } => ParsedTime::Exact(at(offset, local)?),
        AmbiguousOffset::Fold { before, after } => {
            ParsedTime::Repeated(at(before, local)?, at(after, local)?)
        }
        AmbiguousOffset::Gap { after, .. } => {
            let change = zone.following(after.to_timestamp(local).ok()?).next()?;
            ParsedTime::Skipped(change.timestamp().into())
        }
    })
}

/// Rewrites the spellings of spreadsheets and databases, such as `31.12.2026 1:05 PM UTC`.
fn normalize(cell: &str, order: Option<DateOrder>) -> Option<Cow<'_, str>> {
    match DateOrder::read(cell) {
        Spelling::Invalid => None,
        Spelling::Same(time) | Spelling::Only(_, time) => Some(time),
        Spelling::Ambiguous(..) => order?.standardize(cell),
    }
}

fn error_message(cell: &str) -> String {
    let date = cell.split([' ', 'T']).next().unwrap_or(cell);
    let parts: Vec<_> = date.split(['-', '/', '.']).collect();
    let numeric = parts.iter().all(|part| part.parse::<u64>().is_ok());
    let cause = match parts[..] {
        [first, _, last]
            if numeric && first.len() <= 2 && last.len() <= 2
                || matches!(DateOrder::read(cell), Spelling::Ambiguous(..)) =>
        {
            "is ambiguous, as the order of day, month and year differs between countries"
        }
        _ if cell.parse::<f64>().is_ok() => "is a number, not a time",
        _ => "is not a valid time",
    };
    format!("{} {cause}; write it like {EXAMPLE}", quoted(cell))
}
