//! One workflow's ticks: its schedule in its zone, between its start and its end.

use std::iter;
use std::sync::Arc;

use jiff::civil::Date;
use jiff::tz::TimeZone;
use landfall_model::time::{Millis, Moment, Tick};

use super::local::{add_days, start_of_day};
use super::schedule::{Schedule, ScheduleError};

const INSTANT: Millis = Millis(1);
const NEVER: Moment = Moment(i64::MAX);

/// When one workflow runs. Cheap to clone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Timetable {
    zone: TimeZone,
    schedule: Option<Arc<Schedule>>,
    start: Option<Moment>,
    /// The first moment after the end date.
    end: Option<Moment>,
    ds_offset: i32,
}

impl Timetable {
    /// Creates a timetable for a workflow that only runs manually.
    pub fn unscheduled(zone: TimeZone) -> Self {
        Self { zone, schedule: None, start: None, end: None, ds_offset: -1 }
    }

    pub fn scheduled(schedule: Schedule, zone: TimeZone) -> Self {
        Self { schedule: Some(Arc::new(schedule)), ..Self::unscheduled(zone) }
    }

    /// The timetable of a crontab or Quartz expression, with no start or end.
    pub fn cron(expression: &str, zone: TimeZone) -> Result<Self, ScheduleError> {
        Ok(Self::scheduled(expression.parse()?, zone))
    }

    /// Ticks from the beginning of this local date.
    pub fn starting(self, date: Date) -> Self {
        Self { start: Some(start_of_day(&self.zone, date)), ..self }
    }

    /// Ticks up to and including this local date.
    pub fn ending(self, date: Date) -> Self {
        Self { end: Some(start_of_day(&self.zone, add_days(date, 1))), ..self }
    }

    /// Sets the days from a tick's local date to its `ds`. Ignored for sub-daily schedules.
    pub fn with_ds_offset(self, ds_offset: i32) -> Self {
        Self { ds_offset, ..self }
    }

    /// A copy that starts at `moment`, unless it has a start of its own.
    pub fn published_at(&self, moment: Moment) -> Self {
        Self { start: self.start.or(Some(moment)), ..self.clone() }
    }

    pub fn zone(&self) -> &TimeZone {
        &self.zone
    }

    pub fn schedule(&self) -> Option<&Schedule> {
        self.schedule.as_deref()
    }

    pub fn is_scheduled(&self) -> bool {
        self.schedule.is_some()
    }

    /// No tick is earlier than this.
    pub fn start(&self) -> Option<Moment> {
        self.start
    }

    /// Every tick is earlier than this.
    pub fn end(&self) -> Option<Moment> {
        self.end
    }

    /// Whether a moment lies between the start and the end.
    pub fn covers(&self, moment: Moment) -> bool {
        self.start.is_none_or(|start| start <= moment) && self.end.is_none_or(|end| moment < end)
    }

    /// Also true without a schedule.
    pub fn at_most_daily(&self) -> bool {
        self.schedule().is_none_or(Schedule::at_most_daily)
    }

    /// The ticks with `from <= at < to`, in order.
    pub fn ticks(&self, from: Moment, to: Moment) -> impl Iterator<Item = Tick> + use<'_> {
        let from = self.start.map_or(from, |start| start.max(from));
        self.firings(from, self.end.map_or(to, |end| end.min(to)))
    }

    /// The ticks whose business date is from `first` to `last`, both included.
    pub fn ticks_for_dates(&self, first: Date, last: Date) -> impl Iterator<Item = Tick> + use<'_> {
        self.ticks(self.date_begins(first), self.date_begins(add_days(last, 1)))
    }

    pub fn next_after(&self, moment: Moment) -> Option<Tick> {
        self.ticks(moment + INSTANT, NEVER).next()
    }

    pub fn last_at_or_before(&self, moment: Moment) -> Option<Tick> {
        let at = self.last_firing_until_end(moment)?;
        self.start.is_none_or(|start| start <= at).then(|| self.tick_at(at))
    }

    /// The period and business date of a run that fired at `at`, on the schedule or not.
    pub fn tick_at(&self, at: Moment) -> Tick {
        self.tick(at, self.firing_before(at).unwrap_or(at))
    }

    /// Returns a manual run's tick, with the period of `ds`, else the latest tick, else today.
    pub fn manual_tick(&self, now: Moment, ds: Option<Date>) -> Tick {
        // The start is ignored, so that a run on the day of publication has the usual date.
        let latest = self.last_firing_until_end(now).filter(|_| ds.is_none());
        let period = match latest {
            Some(at) => self.tick_at(at),
            None => self.whole_date(ds.unwrap_or_else(|| now.date(&self.zone))),
        };
        Tick { at: now, ..period }
    }

    /// One run for all of a business date, dated at its period's start.
    ///
    /// The period covers those of all the date's ticks. A date without a tick gets the period
    /// that it falls in. Without a schedule it is the calendar day.
    pub fn whole_date(&self, ds: Date) -> Tick {
        let next_date = add_days(ds, 1);
        let scheduled = self.firing_from(self.date_begins(ds)).and_then(|first| {
            let last = self.firing_before(self.date_begins(next_date))?;
            match last < first && !self.at_most_daily() {
                // The period that began on an earlier date runs through this one.
                true => Some((self.firing_before(last)?, last)),
                false => Some((self.tick_at(first).period_start, last.max(first))),
            }
        });
        let day = || (start_of_day(&self.zone, ds), start_of_day(&self.zone, next_date));
        let (period_start, period_end) = scheduled.unwrap_or_else(day);
        Tick { at: period_start, period_start, period_end, ds }
    }

    /// The schedule in English, with its zone, start and end.
    pub fn describe(&self) -> String {
        let Some(schedule) = self.schedule() else { return "Started by hand".to_owned() };
        let mut text = schedule.describe();
        if let Some(name) = self.zone.iana_name() {
            text += &format!(" ({name})");
        }
        if let Some(start) = self.start {
            text += &format!(", from {}", start.date(&self.zone));
        }
        if let Some(end) = self.end {
            text += &format!(", until {}", (end - INSTANT).date(&self.zone));
        }
        text
    }

    /// Returns the ticks in a range, ignoring the start and end dates.
    pub(super) fn firings(&self, from: Moment, to: Moment) -> impl Iterator<Item = Tick> + use<'_> {
        let mut previous: Option<Moment> = None;
        iter::from_fn(move || {
            let from = previous.map_or(from, |previous| previous + INSTANT);
            let at = self.firing_from(from).filter(|at| *at < to)?;
            Some(match previous.replace(at) {
                Some(previous) => self.tick(at, previous),
                None => self.tick_at(at),
            })
        })
    }

    pub(super) fn firing_from(&self, moment: Moment) -> Option<Moment> {
        self.schedule()?.at_or_after(&self.zone, moment)
    }

    pub(super) fn firing_before(&self, moment: Moment) -> Option<Moment> {
        self.schedule()?.at_or_before(&self.zone, moment - INSTANT)
    }

    /// Returns the moment from which firings have business date `ds` or later.
    pub(super) fn date_begins(&self, ds: Date) -> Moment {
        if self.at_most_daily() {
            return start_of_day(&self.zone, add_days(ds, -i64::from(self.ds_offset)));
        }
        // A day's first firing closes a period that began on an earlier day, if there is one.
        let midnight = start_of_day(&self.zone, ds);
        match self.firing_before(midnight) {
            Some(_) => self.firing_from(midnight).map_or(NEVER, |first| first + INSTANT),
            None => midnight,
        }
    }

    fn last_firing_until_end(&self, moment: Moment) -> Option<Moment> {
        self.firing_before((moment + INSTANT).min(self.end.unwrap_or(NEVER)))
    }

    fn tick(&self, at: Moment, period_start: Moment) -> Tick {
        let ds = match self.schedule() {
            Some(schedule) if schedule.at_most_daily() => {
                add_days(at.date(&self.zone), self.ds_offset.into())
            }
            _ => period_start.date(&self.zone),
        };
        Tick { at, period_start, period_end: at, ds }
    }
}
