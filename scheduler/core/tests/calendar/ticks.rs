//! Expressions, start and end, business dates, workdays and deadlines.

use std::sync::Arc;

use jiff::civil::time;
use jiff::tz::TimeZone;
use landfall_model::time::{Millis, Moment};
use landfall_scheduler::calendar::{Schedule, Timetable, WorkCalendar, Workdays, deadline};
use landfall_scheduler::workflow::Due;

use crate::{at, date, first_ticks, timetable, utc};

fn days(timetable: &Timetable, from: &str, count: usize) -> Vec<String> {
    first_ticks(timetable, from, count).iter().map(|tick| tick[..5].to_owned()).collect()
}

#[test]
fn crontab_and_quartz_pick_their_days() {
    for (expression, expected) in [
        ("0 1 * * 1", ["03-02", "03-09"]),
        ("0 0 1 ? * 1", ["03-01", "03-08"]),
        ("0 1 * * 7", ["03-01", "03-08"]),
        ("0 0 1 L * ?", ["03-31", "04-30"]),
        ("0 0 1 15W * ?", ["03-16", "04-15"]),
        ("0 0 1 LW 5,10 ?", ["05-29", "10-30"]),
        ("0 0 1 ? * 6#3", ["03-20", "04-17"]),
        ("0 0 1 ? * 6L 2026", ["03-27", "04-24"]),
        ("0 1 4 * mon", ["03-02", "03-04"]),
        ("0 1 */2 * mon", ["03-09", "03-23"]),
        ("@monthly", ["03-01", "04-01"]),
        (" @Daily ", ["03-01", "03-02"]),
    ] {
        assert_eq!(days(&utc(expression), "2026-03-01", 2), expected, "{expression}");
    }
}

#[test]
fn bad_expressions_are_refused() {
    for text in ["", "0 1 * *", "61 * * * *", "@reboot", "@often", "*/0 * * * *", "0 1 * * é"] {
        assert!(text.parse::<Schedule>().is_err(), "{text}");
    }
}

#[test]
fn the_thirtieth_of_february_never_comes() {
    assert_eq!(utc("0 0 30 2 *").next_after(at("2026-01-01")), None);
}

#[test]
fn start_and_end_dates_are_both_included() {
    let daily = utc("0 0 * * *").starting(date("2026-03-02")).ending(date("2026-03-03"));
    assert_eq!(days(&daily, "2026-01-01", 9), ["03-02", "03-03"]);
    assert_eq!(daily.last_at_or_before(at("2026-03-01T12:00")), None);
    assert_eq!(daily.last_at_or_before(at("2027-01-01")).unwrap().at, at("2026-03-03"));
    assert_eq!(daily.next_after(at("2026-01-01")).unwrap().period_start, at("2026-03-01"));
}

#[test]
fn publication_is_the_start_only_of_a_workflow_without_one() {
    let now = at("2026-03-05T09:00");
    assert_eq!(days(&utc("@daily").published_at(now), "2026-01-01", 1), ["03-06"]);
    let started = utc("@daily").starting(date("2026-03-02")).published_at(now);
    assert_eq!(days(&started, "2026-01-01", 1), ["03-02"]);
}

#[test]
fn a_daily_run_works_on_the_day_before_its_local_date() {
    let daily = timetable("0 1 * * *", "Asia/Shanghai");
    let tick = at("2026-03-02T01:00+08:00");
    assert_eq!(daily.tick_at(tick).ds, date("2026-03-01"));
    assert_eq!(daily.with_ds_offset(0).tick_at(tick).ds, date("2026-03-02"));
}

#[test]
fn an_hourly_run_works_on_the_day_its_period_starts() {
    let hourly = utc("@hourly");
    let ticks: Vec<_> = hourly.ticks_for_dates(date("2026-03-01"), date("2026-03-01")).collect();
    assert_eq!((ticks[0].at, ticks[23].at), (at("2026-03-01T01:00"), at("2026-03-02")));
    assert_eq!(ticks.len(), 24);
}

#[test]
fn a_run_by_hand_takes_the_date_of_the_latest_tick_or_today() {
    let now = at("2026-03-05T00:30");
    assert_eq!(utc("0 1 * * *").published_at(now).manual_tick(now, None).ds, date("2026-03-03"));
    assert_eq!(utc("0 1 * * *").manual_tick(now, Some(date("2025-01-01"))).ds, date("2025-01-01"));
    assert_eq!(Timetable::unscheduled(TimeZone::UTC).manual_tick(now, None).ds, date("2026-03-05"));
}

#[test]
fn a_run_by_hand_has_the_period_of_its_date() {
    let now = at("2026-06-10T10:17");
    for (timetable, ds, start, end) in [
        (utc("0 1 * * *"), Some("2026-03-01"), "2026-03-01T01:00", "2026-03-02T01:00"),
        (utc("0 1 * * *"), None, "2026-06-09T01:00", "2026-06-10T01:00"),
        (utc("@daily").with_ds_offset(0), Some("2026-03-01"), "2026-02-28", "2026-03-01"),
        (utc("@daily").published_at(now), Some("2026-03-01"), "2026-03-01", "2026-03-02"),
        (utc("@monthly"), Some("2026-03-15"), "2026-03-01", "2026-04-01"),
        (utc("@hourly"), Some("2026-03-01"), "2026-03-01", "2026-03-02"),
        (utc("@hourly"), None, "2026-06-10T09:00", "2026-06-10T10:00"),
        (utc("0 9,17 * * 1-5"), Some("2026-03-02"), "2026-03-02T09:00", "2026-03-03T09:00"),
        (utc("0 9,17 * * 1-5"), Some("2026-03-01"), "2026-02-27T17:00", "2026-03-02T09:00"),
        (Timetable::unscheduled(TimeZone::UTC), Some("2026-03-01"), "2026-03-01", "2026-03-02"),
        (Timetable::unscheduled(TimeZone::UTC), None, "2026-06-10", "2026-06-11"),
    ] {
        let tick = timetable.manual_tick(now, ds.map(date));
        let expected = (now, at(start), at(end));
        assert_eq!((tick.at, tick.period_start, tick.period_end), expected, "{timetable:?} {ds:?}");
    }
}

fn on(workdays: Workdays) -> Timetable {
    let mut calendar = WorkCalendar::named("cn");
    calendar.holidays.extend((1..=7).map(|day| jiff::civil::date(2026, 10, day)));
    calendar.make_up_days.insert(date("2026-10-10"));
    let schedule: Schedule = "0 9 * * *".parse().unwrap();
    Timetable::scheduled(schedule.only_on(workdays, Arc::new(calendar)), TimeZone::UTC)
}

#[test]
fn workdays_skip_holidays_and_include_make_up_days() {
    let expected = ["09-30", "10-08", "10-09", "10-10", "10-12"];
    assert_eq!(days(&on(Workdays::Every), "2026-09-30", 5), expected);
    assert_eq!(days(&on(Workdays::Nth(3)), "2026-09-01", 3), ["09-03", "10-10", "11-04"]);
    assert_eq!(days(&on(Workdays::Nth(-1)), "2026-09-01", 2), ["09-30", "10-30"]);
    let after_holidays = on(Workdays::Every).tick_at(at("2026-10-08T09:00"));
    assert_eq!(after_holidays.period_start, at("2026-09-30T09:00"));
}

#[test]
fn schedules_are_put_in_words() {
    let daily = timetable("0 1 * * *", "Asia/Shanghai").ending(date("2026-03-03"));
    assert_eq!(daily.describe(), "At 01:00, every day (Asia/Shanghai), until 2026-03-03");
    let third = "At 09:00, on the 3rd workday of the month in calendar cn (UTC)";
    assert_eq!(on(Workdays::Nth(3)).describe(), third);
    assert!(utc("0 0 1 ? * 2").describe().contains("Monday"));
    assert!(utc("0 1 * * 2").describe().contains("Tuesday"));
}

#[test]
fn a_deadline_is_the_first_such_time_after_the_tick() {
    let tick = utc("0 7 * * *").tick_at(at("2026-03-02T07:00"));
    let by =
        |hour, day| deadline(Due::By { time: time(hour, 0, 0, 0), day }, &tick, &TimeZone::UTC);
    assert_eq!(by(9, None), at("2026-03-02T09:00"));
    assert_eq!(by(7, None), at("2026-03-03T07:00"));
    assert_eq!(by(9, Some(2)), at("2026-03-04T09:00"));
    let within = Due::Within(Millis::minutes(90));
    assert_eq!(deadline(within, &tick, &TimeZone::UTC), at("2026-03-02T08:30"));
}

#[test]
fn the_ends_of_time_have_no_ticks() {
    for expression in ["0 1 * * *", "*/5 * * * *"] {
        let timetable = timetable(expression, "America/New_York");
        assert_eq!(timetable.next_after(Moment(i64::MAX)), None);
        assert_eq!(timetable.last_at_or_before(Moment(i64::MIN)), None);
        assert_eq!(timetable.ticks_for_dates(date("9999-12-31"), date("9999-12-31")).count(), 0);
    }
}

#[test]
fn quartz_counts_back_from_the_months_end() {
    let timetable = utc("0 0 2 L-2 * ?");
    assert_eq!(days(&timetable, "2026-02-01", 3), ["02-26", "03-29", "04-28"]);
    assert_eq!(timetable.tick_at(at("2026-03-29T02:00")).period_start, at("2026-02-26T02:00"));
    assert_eq!(timetable.describe(), "At 02:00, 2 days before the last day of the month (UTC)");
    assert_eq!(days(&utc("0 0 2 ? * L"), "2026-02-01", 2), ["02-07", "02-14"]);
}

#[test]
fn a_quartz_range_may_wrap_around() {
    let nights =
        ["03-01 22:00+00:00", "03-01 23:00+00:00", "03-02 00:00+00:00", "03-02 22:00+00:00"];
    assert_eq!(first_ticks(&utc("0 0 22-0 * * ?"), "2026-03-01T01:00", 4), nights);
    assert_eq!(days(&utc("0 0 2 1 DEC-FEB ?"), "2026-01-15", 3), ["02-01", "12-01", "01-01"]);
}

#[test]
fn an_error_names_the_field_at_fault() {
    for (expression, expected) in [
        ("0 24 * * *", "the hour cannot be `24`: its values are 0 to 23"),
        ("0 2 * * monday", "the weekday cannot be `monday`: its values are 0 (Sunday)"),
        ("0 0 2 L-2 * 0", "the weekday cannot be `0`: its values are 1 (Sunday)"),
        ("0 0 25-2 * * ?", "the hour cannot be `25-2`"),
        ("0 0 2 L-31 * ?", "the day cannot be `L-31`"),
    ] {
        let error = expression.parse::<Schedule>().unwrap_err().to_string();
        assert!(error.starts_with(expected), "{expression}: {error}");
    }
}
