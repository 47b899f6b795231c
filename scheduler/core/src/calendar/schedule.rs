//! A crontab or Quartz expression, and the instants at which it fires in a zone.
//!
//! croner matches local times only. Clock changes are handled here, because its rule for which
//! expressions have a fixed time counts steps such as `0 1-23/2 * * *` as wildcards.

use std::str::FromStr;
use std::sync::Arc;

use croner::Cron;
use croner::parser::CronParser;
use jiff::civil::{DateTime, Time};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use landfall_model::time::Moment;

use super::fields;
use super::local::{first_occurrence, with_offset};
use super::workdays::{WorkCalendar, Workdays};

const SECOND: SignedDuration = SignedDuration::from_secs(1);

/// The years 2 to 4998 in Unix seconds, which is inside what croner searches.
const SEARCHED_SECONDS: (i64, i64) = (-62_104_060_800, 95_586_048_000);

/// The search stops after the calendar rejects this many matching days in a row.
const MAX_REJECTED_DAYS: usize = 4000;

/// A parsed expression, perhaps limited to workdays.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Schedule {
    text: String,
    cron: Cron,
    follows_real_time: bool,
    once_a_day: bool,
    /// The offset in a day such as `L-2`. If set, `cron` matches every day.
    before_month_end: Option<i8>,
    workdays: Option<(Arc<WorkCalendar>, Workdays)>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ScheduleError {
    #[error("a schedule has 5 fields (crontab), or 6 or 7 (Quartz), but this has {0}")]
    FieldCount(usize),
    #[error(
        "`{0}` is not one of @hourly, @daily, @midnight, @weekly, @monthly, @yearly and @annually"
    )]
    Nickname(String),
    #[error("{0}")]
    Field(String),
}

impl FromStr for Schedule {
    type Err = ScheduleError;

    fn from_str(text: &str) -> Result<Self, ScheduleError> {
        let fields: Vec<&str> = text.split_whitespace().collect();
        let starred = |field: usize| fields[field].starts_with('*');
        let parser = CronParser::builder().sloppy_ranges(true);
        let (parser, follows_real_time) = match fields[..] {
            [nickname] if nickname.starts_with('@') => {
                (parser, nickname.eq_ignore_ascii_case("@hourly"))
            }
            // As in crontab, the day fields are alternatives unless one begins with a star.
            [_, _, _, _, _] => {
                (parser.dom_and_dow(starred(2) || starred(4)), starred(0) || starred(1))
            }
            [_, _, _, _, _, _] | [_, _, _, _, _, _, _] => {
                (parser.alternative_weekdays(true).dom_and_dow(true), starred(1) || starred(2))
            }
            _ => return Err(ScheduleError::FieldCount(fields.len())),
        };
        let text = fields.join(" ");
        let (fields, before_month_end) = fields::normalize(&fields);
        let parser = parser.build();
        let cron = parser.parse(&fields.join(" ")).map_err(|error| match fields.len() {
            1 => ScheduleError::Nickname(text.clone()),
            _ => ScheduleError::Field(
                fields::describe_invalid_field(&parser, &text).unwrap_or_else(|| error.to_string()),
            ),
        })?;
        let times = [&cron.pattern.hours, &cron.pattern.minutes, &cron.pattern.seconds];
        let once_a_day = times.iter().all(|field| field.values().len() == 1);
        Ok(Self { text, cron, follows_real_time, once_a_day, before_month_end, workdays: None })
    }
}

impl Schedule {
    /// The same schedule, firing only on these days of `calendar`.
    pub fn only_on(self, workdays: Workdays, calendar: Arc<WorkCalendar>) -> Self {
        Self { workdays: Some((calendar, workdays)), ..self }
    }

    /// The expression, with single spaces.
    pub fn text(&self) -> &str {
        &self.text
    }

    pub(super) fn at_most_daily(&self) -> bool {
        self.once_a_day
    }

    /// The months in which the schedule fires (1 to 12).
    pub(super) fn months(&self) -> Vec<u16> {
        self.cron.pattern.months.values()
    }

    pub(super) fn has_make_up_days(&self) -> bool {
        self.workdays.as_ref().is_some_and(|(calendar, _)| !calendar.make_up_days.is_empty())
    }

    pub(super) fn describe(&self) -> String {
        let times = self.cron.describe();
        let mut times = times.trim_end_matches('.').to_owned();
        match self.before_month_end {
            Some(1) => times += ", the day before the last day of the month",
            Some(days) => times += &format!(", {days} days before the last day of the month"),
            None => {}
        }
        let pattern = &self.cron.pattern;
        let every_day = pattern.is_dom_wildcard()
            && pattern.is_dow_wildcard()
            && self.before_month_end.is_none();
        match &self.workdays {
            Some((calendar, workdays)) => format!("{times}, {}", calendar.describe(*workdays)),
            None if every_day && self.once_a_day => format!("{times}, every day"),
            None => times,
        }
    }

    pub(super) fn at_or_after(&self, zone: &TimeZone, moment: Moment) -> Option<Moment> {
        let second = moment.0.saturating_add(999).div_euclid(1000).max(SEARCHED_SECONDS.0);
        let from = Timestamp::from_second(second).ok().filter(|_| second <= SEARCHED_SECONDS.1)?;
        let found = if self.follows_real_time {
            self.next_in_real_time(zone, from)
        } else {
            self.next_in_local_time(zone, from)
        };
        found.map(Moment::from)
    }

    pub(super) fn at_or_before(&self, zone: &TimeZone, moment: Moment) -> Option<Moment> {
        let second = moment.0.div_euclid(1000).min(SEARCHED_SECONDS.1);
        let from = Timestamp::from_second(second).ok().filter(|_| second >= SEARCHED_SECONDS.0)?;
        let found = if self.follows_real_time {
            self.previous_in_real_time(zone, from)
        } else {
            self.previous_in_local_time(zone, from)
        };
        found.map(Moment::from)
    }

    fn next_in_local_time(&self, zone: &TimeZone, from: Timestamp) -> Option<Timestamp> {
        // Start one second early, to include times in a DST gap that ends exactly at `from`.
        let mut local = zone.to_datetime(from - SECOND);
        loop {
            local = self.next_match(local + SECOND)?;
            let fires = first_occurrence(zone, local);
            if fires >= from {
                return Some(fires);
            }
        }
    }

    fn previous_in_local_time(&self, zone: &TimeZone, from: Timestamp) -> Option<Timestamp> {
        let mut local = zone.to_datetime(from);
        // In a repeated hour, local times later than the clock shows have already fired.
        local += from.duration_since(first_occurrence(zone, local));
        loop {
            local = self.previous_match(local)?;
            let fires = first_occurrence(zone, local);
            if fires <= from {
                return Some(fires);
            }
            local -= SECOND;
        }
    }

    /// Searches each stretch between two clock changes with its own fixed offset.
    fn next_in_real_time(&self, zone: &TimeZone, mut from: Timestamp) -> Option<Timestamp> {
        loop {
            let offset = zone.to_offset(from);
            let fires = with_offset(offset, self.next_match(offset.to_datetime(from))?);
            match zone.following(from).next().map(|change| change.timestamp()) {
                Some(change) if change <= fires => from = change,
                _ => return Some(fires),
            }
        }
    }

    fn previous_in_real_time(&self, zone: &TimeZone, mut from: Timestamp) -> Option<Timestamp> {
        loop {
            let offset = zone.to_offset(from);
            let fires = with_offset(offset, self.previous_match(offset.to_datetime(from))?);
            match zone.preceding(from + SECOND).next().map(|change| change.timestamp()) {
                Some(change) if change > fires => from = change - SECOND,
                _ => return Some(fires),
            }
        }
    }

    fn next_match(&self, mut from: DateTime) -> Option<DateTime> {
        for _ in 0..MAX_REJECTED_DAYS {
            let found = self.cron.find_next_occurrence(&from, true).ok()?;
            if self.is_on_calendar(found) {
                return Some(found);
            }
            from = found.date().tomorrow().ok()?.to_datetime(Time::midnight());
        }
        None
    }

    fn previous_match(&self, mut from: DateTime) -> Option<DateTime> {
        for _ in 0..MAX_REJECTED_DAYS {
            let found = self.cron.find_previous_occurrence(&from, true).ok()?;
            if self.is_on_calendar(found) {
                return Some(found);
            }
            from = found.date().to_datetime(Time::midnight()) - SECOND;
        }
        None
    }

    fn is_on_calendar(&self, local: DateTime) -> bool {
        let included = |(calendar, workdays): &(Arc<WorkCalendar>, Workdays)| {
            calendar.includes(*workdays, local.date())
        };
        self.before_month_end.is_none_or(|days| local.day() + days == local.days_in_month())
            && self.workdays.as_ref().is_none_or(included)
    }
}
