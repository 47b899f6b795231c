//! The calendar, through its public interface.

mod bindings;
mod clock_changes;
mod properties;
mod ticks;

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use landfall_model::time::Moment;
use landfall_scheduler::calendar::Timetable;

fn timetable(expression: &str, zone: &str) -> Timetable {
    Timetable::cron(expression, TimeZone::get(zone).unwrap()).unwrap()
}

fn utc(expression: &str) -> Timetable {
    timetable(expression, "UTC")
}

/// A time with an offset, or a date or time in UTC.
fn at(text: &str) -> Moment {
    let in_utc = || TimeZone::UTC.to_timestamp(text.parse().unwrap()).unwrap();
    text.parse::<Timestamp>().unwrap_or_else(|_| in_utc()).into()
}

fn date(text: &str) -> Date {
    text.parse().unwrap()
}

/// The first ticks from `from` on, as `03-08 07:00-07:00`.
fn first_ticks(timetable: &Timetable, from: &str, count: usize) -> Vec<String> {
    let ticks = timetable.ticks(at(from), Moment(i64::MAX)).take(count);
    let times = ticks.map(|tick| tick.at.rfc3339(timetable.zone()));
    times.map(|time| format!("{} {}{}", &time[5..10], &time[11..16], &time[19..])).collect()
}
