//! Fits values to columns of dates and times.

use jiff::Timestamp;
use jiff::civil::Time;
use jiff::tz::{AmbiguousOffset, TimeZone};

use super::{Fitted, Fitting, RANGE, TOO_FINE};
use crate::database::Dialect;
use crate::row::times;
use crate::{Cell, Column, Type};

pub(super) const NOT_A_DATE: &str = "it is not a date like 2026-03-01 or 2026-03-01 08:00:00";
const NOT_A_TIME: &str = "it is not a time like 08:00:00";
const ZEROS: &str = "only MySQL has dates with zeros";
const TIME_LOST: &str = "its time of day would be lost";

impl Fitting {
    /// An instant as text: its local time, with the offset if the clock shows that time twice.
    pub(super) fn written_instant(&self, text: &str, from: Type) -> Fitted {
        if !times::is_ordinary(text) {
            return Ok(None);
        }
        let is_twice = |instant: &Timestamp| {
            self.zone.to_ambiguous_timestamp(self.zone.to_datetime(*instant)).is_ambiguous()
        };
        let local = self.date(text, from, Type::DateTime(9))?;
        let Some(Cell::Text(local)) = local else { return Ok(local) };
        let instant = times::parse(text).and_then(|(utc, _)| TimeZone::UTC.to_timestamp(utc).ok());
        let exact = instant.filter(is_twice).map(|instant| {
            instant.display_with_offset(self.zone.to_offset(instant)).to_string().replace('T', " ")
        });
        Ok(Some(Cell::Text(exact.unwrap_or(local))))
    }

    /// A time of day or, in MySQL and SQLite, a duration.
    pub(super) fn time(&self, text: &str, most_digits: usize) -> Fitted {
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
            && (hours < 24 || hours == 24 && rest == 0 && times::digits(text) == 0);
        match self.dialect {
            _ if !fraction.bytes().all(|byte| byte.is_ascii_digit()) => Err(NOT_A_TIME),
            _ if times::digits(text) > most_digits => Err(TOO_FINE),
            Some(Dialect::MySql | Dialect::Sqlite) => Ok(None),
            Some(Dialect::Postgres) if is_within_day => Ok(None),
            _ if is_within_day && hours < 24 => Ok(None),
            _ => Err(RANGE),
        }
    }

    /// A date, with or without a time.
    pub(super) fn date(&self, text: &str, from: Type, to: Type) -> Fitted {
        let is_utc = self.zone == TimeZone::UTC;
        let is_ready =
            match (from, to) {
                (Type::Date, Type::Date) => true,
                (Type::DateTime(_), Type::DateTime(most))
                | (Type::Instant(_), Type::Instant(most)) => times::digits(text) <= most,
                (Type::DateTime(_), Type::Instant(most))
                | (Type::Instant(_), Type::DateTime(most)) => is_utc && times::digits(text) <= most,
                _ => false,
            };
        // MySQL may hold 30 February, which Hive would turn into NULL.
        if is_ready && times::is_ordinary(text) && times::is_real_day(text) {
            return Ok(None);
        }
        let text = text.trim();
        match self.dialect {
            Some(Dialect::MySql) if times::has_zero_part(text) => return zero_date(text, to),
            _ if times::has_zero_part(text) => return Err(ZEROS),
            Some(Dialect::Postgres)
                if matches!(text, "infinity" | "-infinity")
                    || is_ready && !times::is_ordinary(text) =>
            {
                return Ok(None);
            }
            Some(Dialect::Postgres) if let Some(date) = text.strip_suffix(" BC") => {
                return self.date(date, Type::Written, to).map(|_| None);
            }
            _ => {}
        }
        let (time, instant) = times::parse(text).ok_or(NOT_A_DATE)?;
        let instant = match from {
            Type::Instant(_) if is_utc => None,
            Type::Instant(_) => Some(TimeZone::UTC.to_timestamp(time).map_err(|_| RANGE)?),
            _ => instant,
        };
        let local = instant.map_or(time, |instant| self.zone.to_datetime(instant));
        let (text, most) = match to {
            Type::Instant(most) if instant.is_some() || is_utc => (times::text(time), most),
            Type::Instant(most) => {
                let instant = self.zone.to_ambiguous_timestamp(time);
                if matches!(instant.offset(), AmbiguousOffset::Gap { .. }) {
                    return Err("the clocks of the task's `timezone` skip that time");
                }
                let instant = instant.compatible().map_err(|_| RANGE)?;
                (times::text(TimeZone::UTC.to_datetime(instant)), most)
            }
            Type::DateTime(most) => (times::text(local), most),
            _ if local.time() == Time::midnight() => (local.date().to_string(), 0),
            _ => return Err(TIME_LOST),
        };
        if times::digits(&text) > most { Err(TOO_FINE) } else { Ok(Some(Cell::Text(text))) }
    }

    /// SQLite keeps anything in a column of dates, so only what its date functions read is let in.
    pub(super) fn sqlite_date(&self, cell: &Cell, from: &Column, to: Type) -> Fitted {
        // Another SQLite table may hold its dates as numbers, and its twin must take them.
        if from.kind == Type::Any && Type::of_sqlite_date(&from.type_name) == Some(to) {
            return Ok(None);
        }
        let Cell::Text(text) = cell else { return Err(NOT_A_DATE) };
        match (from.kind, to) {
            (_, Type::Time(most)) => self.time(text, most),
            (Type::Date | Type::DateTime(_) | Type::Instant(_), _)
                if times::has_zero_part(text) =>
            {
                Ok(None)
            }
            _ if !times::is_ordinary(text) || text.trim() != text => Err(NOT_A_DATE),
            (Type::Instant(_), Type::DateTime(_)) => self.written_instant(text, from.kind),
            (_, Type::DateTime(_)) => times::parse(text).map(|_| None).ok_or(NOT_A_DATE),
            _ => self.date(text, from.kind, to),
        }
    }
}

/// MySQL checks the fields of a date with zeros, but cuts its time to fit.
fn zero_date(text: &str, to: Type) -> Fitted {
    let time = text.get(10..).unwrap_or_default();
    match to {
        Type::DateTime(most) | Type::Instant(most) if times::digits(text) > most => Err(TOO_FINE),
        Type::Date if time.contains(|digit| matches!(digit, '1'..='9')) => Err(TIME_LOST),
        _ => Ok(None),
    }
}
