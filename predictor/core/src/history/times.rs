//! Times as cells spell them.

use jiff::civil::{DateTime, Time};
use jiff::fmt::temporal::Pieces;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use landfall_scheduler::time::Moment;

use super::report::quoted;

const EXAMPLE: &str = "2026-03-02 01:05:00, with an offset such as +08:00 or without";

/// What a time cell can mean.
pub(super) enum Reading {
    Exact(Moment),
    /// A date alone, at its first instant.
    Day(Moment),
    /// A local time that the clock skips, with the end of the gap.
    Skipped(Moment),
    /// A local time that the clock shows twice.
    Repeated(Moment, Moment),
}

/// Reads a trimmed cell; without an offset it is in `zone`.
pub(super) fn parse(cell: &str, zone: &TimeZone) -> Result<Reading, String> {
    let respelled;
    let pieces = match Pieces::parse(cell) {
        Ok(pieces) => pieces,
        Err(_) => {
            respelled = respell(cell).ok_or_else(|| refusal(cell))?;
            Pieces::parse(&respelled).map_err(|_| refusal(cell))?
        }
    };
    let local = pieces.date().to_datetime(pieces.time().unwrap_or(Time::midnight()));
    let reading = match pieces.to_numeric_offset() {
        Some(offset) => at(offset, local).map(Reading::Exact),
        None if pieces.time_zone_annotation().is_some() => None,
        None => in_zone(zone, local),
    };
    match reading.ok_or_else(|| refusal(cell))? {
        Reading::Exact(first) | Reading::Skipped(first) | Reading::Repeated(first, _)
            if pieces.time().is_none() =>
        {
            Ok(Reading::Day(first))
        }
        reading => Ok(reading),
    }
}

/// RFC 3339 in `zone`, or in UTC where the zone's offset has seconds, which that format lacks.
pub(super) fn format(time: Moment, zone: &TimeZone) -> String {
    let whole_minutes = zone.to_offset(time.timestamp()).seconds() % 60 == 0;
    if whole_minutes { time.rfc3339(zone) } else { time.rfc3339(&TimeZone::UTC) }
}

fn at(offset: Offset, local: DateTime) -> Option<Moment> {
    offset.to_timestamp(local).ok().map(Moment::from)
}

fn in_zone(zone: &TimeZone, local: DateTime) -> Option<Reading> {
    Some(match zone.to_ambiguous_timestamp(local).offset() {
        AmbiguousOffset::Unambiguous { offset } => Reading::Exact(at(offset, local)?),
        AmbiguousOffset::Fold { before, after } => {
            Reading::Repeated(at(before, local)?, at(after, local)?)
        }
        AmbiguousOffset::Gap { after, .. } => {
            let change = zone.following(after.to_timestamp(local).ok()?).next()?;
            Reading::Skipped(change.timestamp().into())
        }
    })
}

/// Rewrites the year-first spellings of spreadsheets and databases, such as `2026/3/2 1:05 PM UTC`.
fn respell(cell: &str) -> Option<String> {
    let (date, rest) = cell.split_once([' ', 'T']).unwrap_or((cell, ""));
    let [year, month, day] = date.split(['-', '/', '.']).collect::<Vec<_>>()[..] else {
        return None;
    };
    if year.len() != 4 {
        return None;
    }
    let date = format!("{year}-{month:0>2}-{day:0>2}");
    let rest = rest.trim().to_ascii_uppercase();
    if rest.is_empty() {
        return Some(date);
    }

    let is_clock = |character: char| character.is_ascii_digit() || ":.,".contains(character);
    let (clock, suffix) = rest.split_at(rest.find(|it| !is_clock(it)).unwrap_or(rest.len()));
    let (hour, minutes) = clock.split_once(':')?;
    let (hour, suffix): (u8, _) = (hour.parse().ok()?, suffix.trim_start());
    let (hour, suffix) = match suffix.split_at_checked(2) {
        Some(("AM", suffix)) if (1..=12).contains(&hour) => (hour % 12, suffix),
        Some(("PM", suffix)) if (1..=12).contains(&hour) => (hour % 12 + 12, suffix),
        _ => (hour, suffix),
    };
    let offset = match suffix.split_whitespace().collect::<Vec<_>>()[..] {
        [] => "",
        ["UTC" | "GMT" | "Z"] => "Z",
        // An abbreviation after an offset, as in `+0800 CST`, adds nothing to it.
        [offset] | [offset, _] if offset.starts_with(['+', '-']) => offset,
        _ => return None,
    };
    let adds_nothing = suffix.split_whitespace().skip(1).all(|it| it.len() > 2);
    adds_nothing.then(|| format!("{date}T{hour:02}:{minutes}{offset}"))
}

fn refusal(cell: &str) -> String {
    let date = cell.split([' ', 'T']).next().unwrap_or(cell);
    let parts: Vec<_> = date.split(['-', '/', '.']).collect();
    let numeric = parts.iter().all(|part| part.parse::<u64>().is_ok());
    let cause = match parts[..] {
        [first, _, _] if numeric && first.len() <= 2 => {
            "is ambiguous, as the order of day, month and year differs between countries"
        }
        _ if cell.parse::<f64>().is_ok() => "is a number, not a time",
        _ => "is not a valid time",
    };
    format!("{} {cause}; write it like {EXAMPLE}", quoted(cell))
}
