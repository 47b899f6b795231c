//! Named calendars of holidays and make-up workdays.

use std::collections::BTreeSet;

use jiff::civil::{Date, Weekday};

use super::local::add_days;

/// Which dates are workdays.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WorkCalendar {
    pub name: String,
    pub weekend: Vec<Weekday>,
    pub holidays: BTreeSet<Date>,
    /// Dates that are worked although they fall on a weekend.
    pub make_up_days: BTreeSet<Date>,
}

/// The workdays on which a schedule fires.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Workdays {
    Every,
    /// One a month: 1 is the first, and -1 the last.
    Nth(i8),
}

impl WorkCalendar {
    /// Monday to Friday, with no holidays.
    pub fn named(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            weekend: vec![Weekday::Saturday, Weekday::Sunday],
            holidays: BTreeSet::new(),
            make_up_days: BTreeSet::new(),
        }
    }

    fn is_workday(&self, date: Date) -> bool {
        self.make_up_days.contains(&date)
            || !(self.weekend.contains(&date.weekday()) || self.holidays.contains(&date))
    }

    pub(super) fn includes(&self, workdays: Workdays, date: Date) -> bool {
        if !self.is_workday(date) {
            return false;
        }
        let Workdays::Nth(position) = workdays else { return true };
        let (step, days) = if position > 0 {
            (-1, date.day() - 1)
        } else {
            (1, date.days_in_month() - date.day())
        };
        let others =
            (1..=i64::from(days)).filter(|day| self.is_workday(add_days(date, day * step)));
        others.count() + 1 == usize::from(position.unsigned_abs())
    }

    pub(super) fn describe(&self, workdays: Workdays) -> String {
        let days = match workdays {
            Workdays::Every => "workdays".to_owned(),
            Workdays::Nth(-1) => "the last workday of the month".to_owned(),
            Workdays::Nth(position @ ..0) => {
                format!("the {} last workday of the month", ordinal(position.unsigned_abs()))
            }
            Workdays::Nth(position) => {
                format!("the {} workday of the month", ordinal(position.unsigned_abs()))
            }
        };
        format!("on {days} in calendar {}", self.name)
    }
}

fn ordinal(number: u8) -> String {
    let suffix = match (number % 100, number % 10) {
        (11..=13, _) => "th",
        (_, 1) => "st",
        (_, 2) => "nd",
        (_, 3) => "rd",
        _ => "th",
    };
    format!("{number}{suffix}")
}
