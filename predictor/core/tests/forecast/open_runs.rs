//! How runs and tasks without history rows are forecast.

use landfall_model::time::Millis;
use landfall_scheduler::workflow::{Need, Retry, Task, When, Window};

use crate::fixture::*;

#[test]
fn a_failure_handler_that_was_not_needed_is_finished() {
    let handler = Task { when: When::AnyFailed, ..task("clean_up", &[0]) };
    let tasks = vec![task("load", &[]), handler, task("tell", &[1])];
    let project = project([workflow("etl", "0 1 * * *", tasks)]);
    let mut fixture = HistoryFixture::daily("etl/load", [30.0; 6]);
    let at = 5.0 * DAY + 200.0;
    let open = |fixture: &HistoryFixture| {
        let rows = fixture.forecast(Some(&project), at).rows.into_iter();
        rows.filter(|row| row.scheduled_at < minute(at)).map(|row| row.task).collect::<Vec<_>>()
    };
    assert_eq!(open(&fixture), [""; 0]);
    fixture.0[5].status = "failed";
    assert_eq!(open(&fixture), ["clean_up", "tell", ""]);
}

#[test]
fn a_run_stays_open_through_a_long_retry_delay() {
    let retry = Retry { retries: 1, delay: Millis::hours(23), ..Retry::default() };
    let project =
        project([workflow("etl", "0 1 * * *", vec![Task { retry, ..task("load", &[]) }])]);
    let mut fixture = HistoryFixture::daily("etl/load", [30.0; 6]);
    fixture.0[5].status = "failed";
    let forecast = fixture.forecast(Some(&project), 6.0 * DAY + 10.0);
    assert_eq!(row(&forecast, "etl/load").start, Some(minute(6.0 * DAY + 30.0)));
}

#[test]
fn a_run_stays_open_while_it_waits_for_the_next_days_tick() {
    let same_day = |name, needs| {
        let mut workflow = workflow(name, "0 2 * * *", vec![needing("report", needs)]);
        workflow.timetable = workflow.timetable.with_ds_offset(0);
        workflow
    };
    let etl = workflow("etl", "0 1 * * *", vec![task("load", &[])]);
    let project = project([etl, same_day("mart", "etl/load"), same_day("mail", "mart/report")]);
    let mut fixture = HistoryFixture::daily("etl/load", [30.0; 6]);
    for tick in (0..5).map(|day| day as f64 * DAY + 120.0) {
        fixture.ran("mart/report", tick, tick + DAY - 30.0, 10.0);
        fixture.ran("mail/report", tick, tick + DAY - 20.0, 10.0);
    }
    let forecast = fixture.forecast(Some(&project), 6.0 * DAY + 10.0);
    for (name, lands) in [("mart/report", 100.0), ("mail/report", 110.0)] {
        assert_eq!(row(&forecast, name).scheduled_at, minute(5.0 * DAY + 120.0));
        assert_near(end(row(&forecast, name))[1], 6.0 * DAY + lands, 1.0);
    }
}

#[test]
fn a_failure_reaches_through_the_runs_that_it_kept_from_starting() {
    let window = Window { period: None, offset: -1 };
    let own_past = Need::OtherRuns { workflow: "etl".into(), task: "load".into(), window };
    let load = due_within(60, Task { needs: vec![own_past], ..task("load", &[]) });
    let project = project([workflow("etl", "0 1 * * *", vec![load])]);
    let mut fixture = HistoryFixture::daily("etl/load", [30.0; 6]);
    let probability = |fixture: &HistoryFixture| {
        row(&fixture.forecast(Some(&project), 8.0 * DAY), "etl/load").on_time_probability.unwrap()
    };
    assert!(probability(&fixture) > 0.9);
    fixture.0[5].status = "failed";
    assert_eq!(probability(&fixture), 0.0);
}
