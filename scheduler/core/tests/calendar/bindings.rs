//! Which upstream runs a dependency means. 2 March 2026 is a Monday.

use jiff::tz::TimeZone;
use landfall_scheduler::calendar::{Binding, Timetable, upstream_ticks};
use landfall_scheduler::workflow::{Period, Window};

use crate::{at, date, utc};

const SAME: Window = Window { period: None, offset: 0 };
const PREVIOUS: Window = Window { period: None, offset: -1 };

fn bind(dependent: &str, tick: &str, upstream: &Timetable, window: Window) -> Binding {
    let dependent = utc(dependent);
    upstream_ticks(&dependent, &dependent.tick_at(at(tick)), false, upstream, window)
}

fn summary(binding: Binding) -> String {
    let Binding::Ticks(ticks) = binding else { panic!("{binding:?}") };
    let time = |index: usize| ticks[index].at.rfc3339(&TimeZone::UTC)[5..16].to_owned();
    match ticks.len() {
        0 => "none".to_owned(),
        1 => time(0),
        count => format!("{count} from {} to {}", time(0), time(count - 1)),
    }
}

#[track_caller]
fn check(dependent: &str, tick: &str, upstream: &str, window: Window, expected: &str) {
    assert_eq!(summary(bind(dependent, tick, &utc(upstream), window)), expected);
}

#[test]
fn a_daily_run_needs_the_same_business_date_even_if_it_ticks_later() {
    check("0 1 * * *", "2026-03-02T01:00", "0 5 * * *", SAME, "03-02T05:00");
}

#[test]
fn a_daily_report_waits_for_yesterdays_hours_and_not_todays() {
    check("0 6 * * *", "2026-03-02T06:00", "@hourly", SAME, "24 from 03-01T01:00 to 03-02T00:00");
}

#[test]
fn without_a_run_of_that_date_the_last_earlier_one_is_meant() {
    check("0 6 * * *", "2026-03-05T06:00", "0 9 * * mon", SAME, "03-02T09:00");
    check("0 6 * * *", "2026-03-02T06:00", "0 9,17 * * 1-5", SAME, "03-02T09:00");
}

#[test]
fn an_edge_binds_to_the_tick_and_not_to_whatever_finished_last() {
    check("10 */2 * * *", "2026-03-02T04:10", "0 */2 * * *", SAME, "03-02T04:00");
}

#[test]
fn a_frequent_run_needs_the_ticks_of_its_period_or_the_last_before() {
    let quarters = "4 from 03-02T03:15 to 03-02T04:00";
    check("@hourly", "2026-03-02T04:00", "*/15 * * * *", SAME, quarters);
    check("@hourly", "2026-03-02T04:00", "0 5 * * *", SAME, "03-01T05:00");
}

#[test]
fn an_offset_alone_counts_the_dependents_runs() {
    check("0 1 * * 1-5", "2026-03-02T01:00", "0 1 * * 1-5", PREVIOUS, "02-27T01:00");
    check("@hourly", "2026-03-02T04:00", "@hourly", PREVIOUS, "03-02T03:00");
    check("@hourly", "2026-03-02T04:00", "@hourly", Window { offset: 2, ..SAME }, "03-02T06:00");
    check("@daily", "2026-03-02", "@daily", Window { offset: 1, ..SAME }, "03-03T00:00");
}

#[test]
fn a_period_means_every_business_date_in_it() {
    let window = |period, offset| Window { period: Some(period), offset };
    let february = "28 from 02-02T00:00 to 03-01T00:00";
    check("@monthly", "2026-03-01", "@daily", window(Period::Month, 0), february);
    check("@daily", "2026-03-31", "@daily", window(Period::Month, -1), february);
    let last_week = "7 from 02-24T00:00 to 03-02T00:00";
    check("@daily", "2026-03-05", "@daily", window(Period::Week, -1), last_week);
    check("@hourly", "2026-03-05T04:00", "@daily", window(Period::Day, -1), "03-05T00:00");
}

#[test]
fn a_run_by_hand_binds_by_business_date() {
    let hourly = utc("@hourly");
    let tick = hourly.manual_tick(at("2026-03-09T10:17"), Some(date("2026-03-01")));
    assert_eq!(summary(upstream_ticks(&hourly, &tick, true, &utc("@daily"), SAME)), "03-02T00:00");
}

#[test]
fn ticks_before_the_upstreams_start_are_not_waited_for() {
    let hourly = utc("@hourly").published_at(at("2026-03-01T22:30"));
    let needed = |tick| summary(bind("@daily", tick, &hourly, SAME));
    assert_eq!(needed("2026-03-01"), "none");
    assert_eq!(needed("2026-03-02"), "2 from 03-01T23:00 to 03-02T00:00");
}

#[test]
fn a_run_after_the_upstreams_end_never_happens() {
    let ended = utc("@daily").ending(date("2026-03-02"));
    assert_eq!(summary(bind("@daily", "2026-03-02", &ended, SAME)), "03-02T00:00");
    assert_eq!(
        bind("@daily", "2026-03-03", &ended, SAME),
        Binding::Never { ds: date("2026-03-02") }
    );
}

#[test]
fn an_unscheduled_upstream_is_matched_by_business_date() {
    let upstream = Timetable::unscheduled(TimeZone::UTC).published_at(at("2026-03-01T09:00"));
    let ds = date("2026-03-01");
    assert_eq!(
        bind("@daily", "2026-03-02", &upstream, SAME),
        Binding::Manual { first: ds, last: ds }
    );
    assert_eq!(summary(bind("@daily", "2026-03-02", &upstream, PREVIOUS)), "none");
}
