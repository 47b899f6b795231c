//! Evaluates a copy's SQL in local time on MySQL, across daylight saving changes.
//!
//! The session has one fixed offset, so literals across a change are rewritten.

use std::sync::LazyLock;

use jiff::tz::{Offset, TimeZone};
use jiff::{Timestamp, ToSpan as _};
use landfall_spec::sql::Statement;
use regex::{Captures, Regex};

use crate::database::{ZoneRules, shift};
use crate::row::{column_index, times};
use crate::{Cell, Column, ColumnType, Result};

const TIME: &str = r"\d{4}-\d\d-\d\d(?:[ T][0-9:.+Z-]+)?";

static LITERAL: LazyLock<Regex> = LazyLock::new(|| pattern(&format!("'({TIME})'")));
/// A comparison of a column with one or two literals, or else a literal elsewhere.
static LITERAL_USE: LazyLock<Regex> = LazyLock::new(|| {
    let operator = format!(r"[<>=!]+|(?:NOT\s+)?BETWEEN\s*'{TIME}'\s*AND");
    pattern(&format!(r"(?:(?<column>\w+)`?\s*(?:{operator})\s*)?'{TIME}'"))
});

fn pattern(text: &str) -> Regex {
    Regex::new(&format!("(?i){text}")).expect("the pattern is valid")
}

/// A fixed session offset. MySQL prints no offsets, so a named zone would make instants ambiguous.
pub struct FixedOffset {
    offset: Offset,
    zone: TimeZone,
}

impl FixedOffset {
    /// Uses the offset at the latest time in `sql`, so that the fewest literals need rewriting.
    pub fn new(zone: &TimeZone, sql: &str) -> Self {
        let instants = LITERAL.captures_iter(sql).filter_map(|literal| instant(&literal[1], zone));
        let offset = zone.to_offset(instants.max().unwrap_or_else(Timestamp::now));
        Self { offset, zone: zone.clone() }
    }
}

impl ZoneRules for FixedOffset {
    fn enter_and_leave(&self) -> Option<[Statement; 2]> {
        let sign = if self.offset.is_negative() { '-' } else { '+' };
        let minutes = self.offset.seconds().abs() / 60;
        let enter = format!("SET time_zone = '{sign}{:02}:{:02}'", minutes / 60, minutes % 60);
        Some([Statement::plain(enter), Statement::plain("SET time_zone = '+00:00'")])
    }

    fn localize(&self, given: Option<&Statement>, columns: &[Column]) -> Result<Option<Statement>> {
        let Some(given) = given else { return Ok(None) };
        let sql = rewrite(&given.sql, columns, &self.zone, self.offset)?;
        Ok(Some(Statement { sql, ..given.clone() }))
    }

    fn instant_to_utc(&self, cell: &mut Cell) {
        shift(cell, Offset::UTC.duration_since(self.offset));
    }

    fn instant_from_utc(&self, cell: &mut Cell) {
        shift(cell, self.offset.duration_since(Offset::UTC));
    }
}

fn rewrite(sql: &str, columns: &[Column], zone: &TimeZone, offset: Offset) -> Result<String> {
    let is_instant = |column: &Column| matches!(column.kind, ColumnType::Instant(_));
    let mut words = sql.split(|character: char| !character.is_alphanumeric() && character != '_');
    let named =
        |name: &str| column_index(name, columns, "").ok().map(|position| &columns[position]);
    let names_instants = words.any(|word| named(word).is_some_and(is_instant));
    let mut ambiguous = None;
    let rewritten = LITERAL_USE.replace_all(sql, |found: &Captures<'_>| {
        let column = found.name("column").and_then(|name| named(name.as_str()));
        let literal = |literal: &Captures<'_>| {
            let text = &literal[1];
            let Some(at) = instant(text, zone) else { return literal[0].to_owned() };
            let has_offset = times::parse(text).is_some_and(|(_, instant)| instant.is_some());
            let differs = zone.to_offset(at) != offset;
            let time = match column {
                Some(column) if differs && !has_offset && is_instant(column) => {
                    offset.to_datetime(at)
                }
                Some(column) if differs && has_offset && !is_instant(column) => {
                    zone.to_datetime(at)
                }
                Some(_) => return literal[0].to_owned(),
                None => {
                    // As in `date(created_at) = '2026-03-08'`, a date can stand for its whole day.
                    let day_end = at.checked_add(24.hours()).ok().filter(|_| text.len() == 10);
                    let spans_change = day_end.is_some_and(|end| zone.to_offset(end) != offset);
                    if names_instants && !has_offset && (differs || spans_change) {
                        ambiguous = Some(text.to_owned());
                    }
                    return literal[0].to_owned();
                }
            };
            format!("'{}'", times::text(time))
        };
        LITERAL.replace_all(&found[0], literal).into_owned()
    });
    match ambiguous {
        Some(text) => Err(format!(
            "the clocks change near {text}, and a MySQL session has one offset; compare the \
             TIMESTAMP column itself with each time, as in `created_at >= {{{{ period_start }}}}`, \
             or set `timezone: UTC`"
        )),
        None => Ok(rewritten.into_owned()),
    }
}

fn instant(text: &str, zone: &TimeZone) -> Option<Timestamp> {
    let (time, instant) = times::parse(text)?;
    instant.or_else(|| zone.to_timestamp(time).ok())
}
