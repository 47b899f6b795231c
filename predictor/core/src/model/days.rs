//! Calendar features of the day on which a run ticks.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::civil::Date;
use jiff::tz::TimeZone;
use landfall_model::time::Moment;
use landfall_scheduler::calendar::WorkCalendar;
use serde::{Deserialize, Serialize};

/// The zone in which days are counted, and the days that have a name, such as a sale.
#[derive(Clone, Debug, PartialEq)]
pub struct Days {
    zone: TimeZone,
    names: Vec<String>,
    /// Positions in `names`, from 1.
    named: BTreeMap<Date, u8>,
}

/// The calendar's features. Each is a category.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) enum CalendarFeature {
    Weekday,
    MonthEnd,
    Named,
    /// A nightly run works on the day before its tick.
    AfterNamed,
}

/// A tick's local day and hour.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Day {
    /// By calendar feature.
    categories: [u8; CalendarFeature::ALL.len()],
    pub hour: u8,
}

impl Days {
    /// Names each calendar's holidays after the calendar. A date in several calendars gets the name
    /// of the smallest, which is the most specific.
    pub fn new(zone: TimeZone, calendars: &[Arc<WorkCalendar>]) -> Self {
        let mut calendars: Vec<_> = calendars.iter().collect();
        calendars.sort_by_key(|calendar| calendar.holidays.len());
        let mut named = BTreeMap::new();
        for (calendar, number) in calendars.iter().zip(1..=u8::MAX) {
            for &date in &calendar.holidays {
                named.entry(date).or_insert(number);
            }
        }
        Self {
            zone,
            names: calendars.iter().map(|calendar| calendar.name.clone()).collect(),
            named,
        }
    }

    pub(crate) fn of(&self, tick: Moment) -> Day {
        let local = self.zone.to_datetime(tick.timestamp());
        let date = local.date();
        let name = |date: Option<Date>| {
            date.and_then(|day| self.named.get(&day)).map_or(0, |&number| number)
        };
        let month_end =
            u8::from(date.day() == date.days_in_month()) + 2 * u8::from(date.day() == 1);
        let weekday = date.weekday().to_monday_zero_offset() as u8;
        let categories = [weekday, month_end, name(Some(date)), name(date.yesterday().ok())];
        Day { categories, hour: local.hour() as u8 }
    }

    pub(crate) fn describe(&self, day: Day, feature: CalendarFeature) -> &str {
        let category = usize::from(day.category(feature));
        match feature {
            CalendarFeature::Weekday => {
                ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]
                    [category]
            }
            CalendarFeature::MonthEnd => ["no", "last day", "first day"][category],
            CalendarFeature::Named | CalendarFeature::AfterNamed => {
                category.checked_sub(1).map_or("no", |number| &self.names[number])
            }
        }
    }
}

impl Default for Days {
    fn default() -> Self {
        Self::new(TimeZone::UTC, &[])
    }
}

impl CalendarFeature {
    pub const ALL: [Self; 4] = [Self::Weekday, Self::MonthEnd, Self::Named, Self::AfterNamed];

    pub fn name(self) -> &'static str {
        match self {
            Self::Weekday => "weekday",
            Self::MonthEnd => "month end",
            Self::Named => "named day",
            Self::AfterNamed => "day after a named day",
        }
    }
}

impl Day {
    pub fn category(self, feature: CalendarFeature) -> u8 {
        self.categories[feature as usize]
    }
}
