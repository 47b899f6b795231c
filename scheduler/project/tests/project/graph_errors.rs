//! Cycles, and deadlines that the calendar makes impossible.

use crate::{assert_matches, check, load};

fn workflow(schedule: &str, keys: &str) -> String {
    format!("schedule: '{schedule}'\ntasks:\n  t: {{shell: x, {keys}}}")
}

#[test]
fn each_cycle_is_shown_as_a_path() {
    let tasks = "tasks:
  a: {shell: x, needs: b}
  b: {shell: x, needs: c}
  c: {shell: x, needs: a}
  after: {shell: x, needs: c}
  own: {shell: x, needs: own}
";
    let expected = ["w:2:24 dependency cycle: a -> b -> c -> a |", "w:6:26 …: own -> own |"];
    check("", &[("w", tasks)], &expected);
}

#[test]
fn a_cycle_across_workflows_is_reported_in_each() {
    check(
        "",
        &[("a", &workflow("@daily", "needs: b/t")), ("b", &workflow("@daily", "needs: a/t"))],
        &["a:3:24 dependency cycle: a/t -> b/t -> a/t", "b:3:24 …: b/t -> a/t -> b/t"],
    );
}

#[test]
fn needing_the_past_is_no_cycle_but_needing_the_future_is() {
    let past = workflow("@daily", "needs: [{task: t, offset: -1}, b/t]");
    load("", &[("a", &past), ("b", &workflow("@daily", "needs: {task: a/t, offset: -1}"))]);
    let future = workflow("@daily", "needs: {task: t, offset: 1}");
    check("", &[("a", &future)], &["a:3:31 dependency cycle: t -> t"]);
}

#[test]
fn an_upstream_may_tick_after_the_run_but_not_after_its_deadline() {
    let report = workflow("0 1 * * *", "needs: up/t, sla: {by: '07:00'}");
    load("", &[("report", &report), ("up", &workflow("0 6 * * *", ""))]);
    load("", &[("report", &report), ("up", &workflow("@hourly", ""))]);
    let expected = "report:3:35 upstream `up/t` ticks after this deadline | …T07:00…T08:00";
    check("", &[("report", &report), ("up", &workflow("0 8 * * *", ""))], &[expected]);
}

#[test]
fn a_late_upstream_is_found_at_any_distance_and_for_each_sla() {
    let with_sla = |by| workflow("0 1 * * *", &format!("needs: middle/t, sla: {{by: '{by}'}}"));
    check(
        "",
        &[
            ("a", &with_sla("06:00")),
            ("b", &with_sla("07:00")),
            ("c", &with_sla("09:00")),
            ("middle", &workflow("0 2 * * *", "needs: source/t")),
            ("source", &workflow("0 8 * * *", "")),
        ],
        &["a:3:39 upstream `source/t` ticks after", "b:3:39 upstream `source/t` ticks after"],
    );
}

#[test]
fn a_late_upstream_is_found_in_summer_time_and_after_a_later_start() {
    let report = workflow("0 1 * * *", "needs: up/t, sla: {by: '07:00'}");
    let in_summer = format!("timezone: Europe/Berlin\n{report}");
    check("", &[("report", &in_summer), ("up", &workflow("30 5 * * *", ""))], &["…2026-07-"]);
    let starts_later = format!("start: 2031-05-01\n{}", workflow("0 8 * * *", ""));
    check("", &[("report", &report), ("up", &starts_later)], &["…2031-05-01"]);
}

#[test]
fn a_deadline_that_rolls_over_unasked_is_a_warning() {
    let warnings = |schedule, sla| load("", &[("a", &workflow(schedule, sla))]).warnings;
    let expected = "a:3:22 for the run at 23:00, `by: 07:00` rolls over to the next day | …day: 1";
    assert_matches(&warnings("0 23 * * *", "sla: {by: '07:00'}"), &[expected]);
    assert_matches(&warnings("@hourly", "sla: {by: '22:00'}"), &["…rolls over"]);
    assert_matches(&warnings("0 23 * * *", "sla: {by: '07:00', day: 1}"), &[]);
    assert_matches(&warnings("0 1 * * *", "sla: {by: '07:00'}"), &[]);
}

#[test]
fn a_deadline_before_its_own_tick_is_an_error() {
    let early = workflow("0 23 * * *", "sla: {by: '07:00', day: 0}");
    check("", &[("a", &early)], &["a:3:22 the deadline is not after the run's tick at 23:00"]);
}
