//! Converts values for date and time columns.

use jiff::Timestamp;
use jiff::civil::Time;
use jiff::tz::{AmbiguousOffset, TimeZone};

use super::RowConverter;
use super::rules::{Conversion, OUT_OF_RANGE, TOO_PRECISE};
use crate::row::times;
use crate::{Cell, Column, ColumnType};

pub(super) const NOT_A_DATE: &str = "it is not a date like 2026-03-01 or 2026-03-01 08:00:00";
const NOT_A_TIME: &str = "it is not a time like 08:00:00";
const ZERO_DATE: &str = "only MySQL has dates with zeros";
const TIME_LOST: &str = "its time of day would be lost";

impl RowConverter {
    /// Formats an instant as local time, with the offset if that local time is ambiguous.
    pub(super) fn instant_as_text(&self, text: &str, from: ColumnType) -> Conversion {
        if !times::is_ordinary(text) {
            return Ok(None);
        }
        let is_ambiguous = |instant: &Timestamp| {
            self.zone.to_ambiguous_timestamp(self.zone.to_datetime(*instant)).is_ambiguous()
        };
        let local = self.date(text, from, ColumnType::DateTime(9))?;
        let Some(Cell::Text(local)) = local else { return Ok(local) };
        let instant = times::parse(text).and_then(|(utc, _)| TimeZone::UTC.to_timestamp(utc).ok());
        let exact = instant.filter(is_ambiguous).map(|instant| {
            instant.display_with_offset(self.zone.to_offset(instant)).to_string().replace('T', " ")
        });
        Ok(Some(Cell::Text(exact.unwrap_or(local))))
    }

    /// Checks a time of day or, in MySQL and SQLite, a duration.
    pub(super) fn time(&self, text: &str, max_digits: usize) -> Conversion {
        let text = text.trim();
        let unsigned = text.strip_prefix('-').unwrap_or(text);
        if unsigned.contains(['+', '-', 'Z']) {
            return Err("its offset or date would be lost");
        }
        let (clock, fraction) = unsigned.split_once('.').unwrap_or((unsigned, "0"));
        let fields: Option<Vec<u32>> = clock.split(':').map(|field| field.parse().ok()).collect();
        let (hours, rest) = match fields.as_deref() {
            Some(&[hours, minutes @ 0..60]) if clock == unsigned => (hours, minutes),
            Some(&[hours, minutes @ 0..60, seconds @ 0..60]) => (hours, minutes + seconds),
            _ => return Err(NOT_A_TIME),
        };
        let is_within_day = text == unsigned
            && (hours < 24 || hours == 24 && rest == 0 && times::fraction_digits(text) == 0);
        match () {
            () if !fraction.bytes().all(|byte| byte.is_ascii_digit()) => Err(NOT_A_TIME),
            () if times::fraction_digits(text) > max_digits => Err(TOO_PRECISE),
            () if self.rules.has_durations => Ok(None),
            () if is_within_day && (hours < 24 || self.rules.has_end_of_day) => Ok(None),
            () => Err(OUT_OF_RANGE),
        }
    }

    /// Converts a date, with or without a time.
    pub(super) fn date(&self, text: &str, from: ColumnType, to: ColumnType) -> Conversion {
        let is_utc = self.zone == TimeZone::UTC;
        let is_ready = match (from, to) {
            (ColumnType::Date, ColumnType::Date) => true,
            (ColumnType::DateTime(_), ColumnType::DateTime(max))
            | (ColumnType::Instant(_), ColumnType::Instant(max)) => {
                times::fraction_digits(text) <= max
            }
            (ColumnType::DateTime(_), ColumnType::Instant(max))
            | (ColumnType::Instant(_), ColumnType::DateTime(max)) => {
                is_utc && times::fraction_digits(text) <= max
            }
            _ => false,
        };
        // MySQL may hold 30 February, which Hive would turn into NULL.
        if is_ready && times::is_ordinary(text) && times::is_real_day(text) {
            return Ok(None);
        }
        let text = text.trim();
        if times::has_zero_part(text) {
            return if self.rules.has_zero_dates { zero_date(text, to) } else { Err(ZERO_DATE) };
        }
        if self.rules.has_unbounded_dates {
            if matches!(text, "infinity" | "-infinity") || is_ready && !times::is_ordinary(text) {
                return Ok(None);
            }
            if let Some(date) = text.strip_suffix(" BC") {
                return self.date(date, ColumnType::Untyped, to).map(|_| None);
            }
        }
        let (time, instant) = times::parse(text).ok_or(NOT_A_DATE)?;
        let instant = match from {
            ColumnType::Instant(_) if is_utc => None,
            ColumnType::Instant(_) => {
                Some(TimeZone::UTC.to_timestamp(time).map_err(|_| OUT_OF_RANGE)?)
            }
            _ => instant,
        };
        let local = instant.map_or(time, |instant| self.zone.to_datetime(instant));
        let (text, max) = match to {
            ColumnType::Instant(max) if instant.is_some() || is_utc => (times::text(time), max),
            ColumnType::Instant(max) => {
                let instant = self.zone.to_ambiguous_timestamp(time);
                if matches!(instant.offset(), AmbiguousOffset::Gap { .. }) {
                    return Err("the clocks of the task's `timezone` skip that time");
                }
                let instant = instant.compatible().map_err(|_| OUT_OF_RANGE)?;
                (times::text(TimeZone::UTC.to_datetime(instant)), max)
            }
            ColumnType::DateTime(max) => (times::text(local), max),
            _ if local.time() == Time::midnight() => (local.date().to_string(), 0),
            _ => return Err(TIME_LOST),
        };
        if times::fraction_digits(&text) > max {
            Err(TOO_PRECISE)
        } else {
            Ok(Some(Cell::Text(text)))
        }
    }

    /// SQLite stores anything in a date column, so accept only what its date functions can read.
    pub(super) fn sqlite_date(&self, cell: &Cell, from: &Column, to: ColumnType) -> Conversion {
        // Another SQLite table may store dates as numbers, and a copy of it must accept them.
        if from.kind == ColumnType::Any && ColumnType::of_sqlite_date(&from.type_name) == Some(to) {
            return Ok(None);
        }
        let Cell::Text(text) = cell else { return Err(NOT_A_DATE) };
        match (from.kind, to) {
            (_, ColumnType::Time(max)) => self.time(text, max),
            (ColumnType::Date | ColumnType::DateTime(_) | ColumnType::Instant(_), _)
                if times::has_zero_part(text) =>
            {
                Ok(None)
            }
            _ if !times::is_ordinary(text) || text.trim() != text => Err(NOT_A_DATE),
            (ColumnType::Instant(_), ColumnType::DateTime(_)) => {
                self.instant_as_text(text, from.kind)
            }
            (_, ColumnType::DateTime(_)) => times::parse(text).map(|_| None).ok_or(NOT_A_DATE),
            _ => self.date(text, from.kind, to),
        }
    }
}

/// MySQL validates the fields of a zero date, but silently truncates its time.
fn zero_date(text: &str, to: ColumnType) -> Conversion {
    let time = text.get(10..).unwrap_or_default();
    match to {
        ColumnType::DateTime(max) | ColumnType::Instant(max)
            if times::fraction_digits(text) > max =>
        {
            Err(TOO_PRECISE)
        }
        ColumnType::Date if time.contains(|digit| matches!(digit, '1'..='9')) => Err(TIME_LOST),
        _ => Ok(None),
    }
}
