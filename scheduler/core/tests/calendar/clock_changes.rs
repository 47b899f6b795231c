//! In 2026 the United States skips 02:00 to 03:00 on 8 March, and repeats 01:00 on 1 November.

use jiff::civil::time;
use landfall_scheduler::calendar::deadline;
use landfall_scheduler::workflow::Due;

use crate::{at, date, first_ticks, timetable};

const SPRING: &str = "2026-03-08T00:00-08:00";
const AUTUMN: &str = "2026-11-01T00:00-07:00";

fn check<const N: usize>(expression: &str, from: &str, expected: [&str; N]) {
    assert_eq!(first_ticks(&timetable(expression, "America/Los_Angeles"), from, N), expected);
}

#[test]
fn both_morning_hours_fire_on_the_day_of_the_spring_change() {
    check("0 7-8 * * *", SPRING, ["03-08 07:00-07:00", "03-08 08:00-07:00", "03-09 07:00-07:00"]);
}

#[test]
fn a_skipped_time_fires_once_when_the_gap_ends() {
    check("30 2 * * *", SPRING, ["03-08 03:00-07:00", "03-09 02:30-07:00"]);
    check("0,30 2,3 * * *", SPRING, ["03-08 03:00-07:00", "03-08 03:30-07:00"]);
    check("30 2-22/10 * * *", SPRING, ["03-08 03:00-07:00", "03-08 12:30-07:00"]);
}

#[test]
fn a_repeated_time_fires_at_its_first_occurrence() {
    check("30 1 * * *", AUTUMN, ["11-01 01:30-07:00", "11-02 01:30-08:00"]);
    check("30 1 * * *", "2026-11-01T01:10-08:00", ["11-02 01:30-08:00"]);
}

#[test]
fn a_leading_star_follows_real_time() {
    check("30 * * * *", SPRING, ["03-08 00:30-08:00", "03-08 01:30-08:00", "03-08 03:30-07:00"]);
    check("30 * * * *", AUTUMN, ["11-01 00:30-07:00", "11-01 01:30-07:00", "11-01 01:30-08:00"]);
    check("*/40 1 * * *", "2026-11-01T01:30-07:00", ["11-01 01:40-07:00", "11-01 01:00-08:00"]);
}

#[test]
fn a_business_date_has_as_many_hourly_runs_as_it_has_hours() {
    let hourly = timetable("@hourly", "America/Los_Angeles");
    let count = |day| hourly.ticks_for_dates(date(day), date(day)).count();
    assert_eq!((count("2026-03-08"), count("2026-11-01")), (23, 25));
}

#[test]
fn a_deadline_survives_a_clock_change() {
    let hourly = timetable("@hourly", "America/Los_Angeles");
    let by = |hour, tick| {
        let due = Due::By { time: time(hour, 30, 0, 0), day: None };
        deadline(due, &hourly.tick_at(at(tick)), hourly.zone())
    };
    assert_eq!(by(2, SPRING), at("2026-03-08T03:00-07:00"));
    assert_eq!(by(1, AUTUMN), at("2026-11-01T01:30-07:00"));
    assert_eq!(by(1, "2026-11-01T01:00-08:00"), at("2026-11-01T01:30-08:00"));
}
