//! A project gives the calendar, the graph, the pools and the SLAs.

use std::error::Error;

use landfall_model::time::Millis;
use landfall_predictor::replay::HistoryReplay;
use landfall_scheduler::workflow::{Definitions, Prioritize, Retry, Task};

use crate::fixture::*;

const TONIGHT: f64 = 20.0 * DAY;

/// `etl/extract` at 01:00 takes 30 minutes, and `mart/report` at 01:10 needs it and takes 20.
fn two_workflows(retries: u16) -> (Definitions, HistoryFixture) {
    let retry = Retry { retries, delay: Millis::minutes(5), ..Retry::default() };
    let etl = workflow("etl", "0 1 * * *", vec![Task { retry, ..task("extract", &[]) }]);
    let mart =
        workflow("mart", "10 1 * * *", vec![due_within(90, needing("report", "etl/extract"))]);
    let mut fixture = HistoryFixture::daily("etl/extract", [30.0; 20]);
    for day in 0..20 {
        fixture.ran("mart/report", day as f64 * DAY + 70.0, day as f64 * DAY + 90.0, 20.0);
    }
    (project([etl, mart]), fixture)
}

#[test]
fn waiting_for_another_workflow_is_an_edge_and_not_a_delay() {
    let (project, fixture) = two_workflows(0);
    let forecast = fixture.forecast(Some(&project), TONIGHT);
    let report = row(&forecast, "mart/report");
    assert_eq!(forecast.rows.len(), 4);
    assert_near(minutes(report.start.unwrap()), TONIGHT + 90.0, 0.5);
    assert_near(end(report)[1], TONIGHT + 110.0, 0.5);
    assert_eq!(report.deadline, Some(minute(TONIGHT + 160.0)));
    assert!(report.on_time_probability.unwrap() > 0.95);
}

#[test]
fn a_failure_with_a_retry_left_delays_its_downstream() {
    let (project, mut fixture) = two_workflows(1);
    fixture.ran("etl/extract", TONIGHT + 60.0, TONIGHT + 60.0, 25.0).status = "failed";
    let forecast = fixture.forecast(Some(&project), TONIGHT + 86.0);
    assert_near(end(row(&forecast, "mart/report"))[1], TONIGHT + 140.0, 0.5);
}

#[test]
fn a_failure_with_no_retry_left_leaves_its_downstream_no_chance() {
    let (project, mut fixture) = two_workflows(0);
    fixture.ran("etl/extract", TONIGHT + 60.0, TONIGHT + 60.0, 25.0).status = "failed";
    let forecast = fixture.forecast(Some(&project), TONIGHT + 86.0);
    let report = row(&forecast, "mart/report");
    assert_eq!((report.end, report.on_time_probability), (None, Some(0.0)));
    assert_eq!(row(&forecast, "mart/").end, None);
}

#[test]
fn a_failed_task_with_an_sla_is_reported_as_broken() {
    let (project, mut fixture) = two_workflows(0);
    fixture.ran("etl/extract", TONIGHT + 60.0, TONIGHT + 60.0, 30.0);
    fixture.ran("mart/report", TONIGHT + 70.0, TONIGHT + 90.0, 1.0).status = "failed";
    let forecast = fixture.forecast(Some(&project), TONIGHT + 95.0);
    assert!(forecast.rows.iter().all(|row| row.scheduled_at > minute(TONIGHT + 95.0)));
    assert_eq!(forecast.failed_slas.iter().map(|row| &row.task).collect::<Vec<_>>(), ["report"]);
}

#[test]
fn a_history_that_stops_long_ago_leaves_no_backlog() {
    let (project, fixture) = two_workflows(0);
    let forecast = fixture.forecast(Some(&project), 50.0 * DAY);
    assert_eq!(forecast.rows.len(), 4);
    assert_near(end(row(&forecast, "mart/report"))[1], 50.0 * DAY + 110.0, 0.5);
}

#[test]
fn a_run_that_waits_for_an_overrunning_one_is_still_open_the_next_day() {
    let (project, mut fixture) = two_workflows(0);
    fixture.running("etl/extract", TONIGHT + 60.0, TONIGHT + 60.0);
    let forecast = fixture.forecast(Some(&project), TONIGHT + DAY);
    assert_eq!(row(&forecast, "mart/report").scheduled_at, minute(TONIGHT + 70.0));
    assert_eq!(row(&forecast, "mart/report").on_time_probability, Some(0.0));
}

#[test]
fn a_moved_schedule_does_not_run_the_same_date_again() {
    let project = project([workflow("etl", "0 3 * * *", vec![task("extract", &[])])]);
    let forecast =
        HistoryFixture::daily("etl/extract", [30.0; 21]).forecast(Some(&project), TONIGHT + 120.0);
    assert_eq!(forecast.rows, []);
}

#[test]
fn renamed_tasks_and_workflows_keep_their_past() {
    let pull = Task { renamed_from: vec!["extract".into()], ..task("pull", &[]) };
    let mut ingest = workflow("ingest", "0 1 * * *", vec![pull]);
    ingest.renamed_from.push("etl".into());
    let forecast = HistoryFixture::daily("etl/extract", [30.0; 20])
        .forecast(Some(&project([ingest])), TONIGHT);
    let [low, _, high] = duration(row(&forecast, "ingest/pull"));
    assert!(29.0 < low && high < 31.0, "{low} {high}");
}

#[test]
fn a_timeout_below_the_usual_duration_is_a_likely_failure() {
    let hasty = Task { timeout: Some(Millis::minutes(20)), ..due_within(60, task("extract", &[])) };
    let project = project([workflow("etl", "0 1 * * *", vec![hasty])]);
    let forecast =
        HistoryFixture::daily("etl/extract", [30.0; 20]).forecast(Some(&project), TONIGHT);
    assert!(row(&forecast, "etl/extract").failure_probability.unwrap() > 0.95);
    assert!(row(&forecast, "etl/extract").on_time_probability.unwrap() < 0.05);
}

#[test]
fn a_new_task_is_not_guessed_to_outlast_its_timeout() {
    let new = Task { timeout: Some(Millis::minutes(2)), ..due_within(60, task("extract_2", &[])) };
    let project = project([workflow("etl", "0 1 * * *", vec![task("extract", &[]), new])]);
    let forecast =
        HistoryFixture::daily("etl/extract", [30.0; 20]).forecast(Some(&project), TONIGHT);
    assert!(row(&forecast, "etl/extract_2").on_time_probability.unwrap() > 0.8);
}

#[test]
fn markers_that_take_no_time_are_no_risk() {
    let mut tasks: Vec<_> = (0..100).map(|index| task(&format!("marker{index}"), &[])).collect();
    let mut fixture = HistoryFixture::daily("etl/report", [10.0]);
    tasks.iter().for_each(|marker| {
        fixture.0.extend(HistoryFixture::daily(&format!("etl/{}", marker.name), [0.0]).0)
    });
    tasks.push(due_within(600, task("report", &Vec::from_iter(0..100))));
    let forecast = fixture.forecast(Some(&project([workflow("etl", "0 1 * * *", tasks)])), DAY);
    assert!(row(&forecast, "etl/report").on_time_probability.unwrap() > 0.95);
}

#[test]
fn the_pool_and_the_policy_decide_whether_an_sla_holds() {
    let bulk = Task { priority: 9, ..pooled(task("bulk", &[])) };
    let tasks = vec![bulk, pooled(task("feed", &[])), due_within(45, task("report", &[1]))];
    let mut project = project([workflow("etl", "0 1 * * *", tasks)]);
    let mut fixture = HistoryFixture::daily("etl/bulk", [60.0; 20]);
    for tick in (0..20).map(|day| day as f64 * DAY + 60.0) {
        fixture.ran("etl/feed", tick, tick + 60.0, 10.0);
        fixture.ran("etl/report", tick, tick + 70.0, 10.0);
    }
    for (policy, lands, on_time) in
        [(Prioritize::Declared, 140.0, 0.0), (Prioritize::Forecast, 80.0, 1.0)]
    {
        project.prioritize = policy;
        let forecast = fixture.forecast(Some(&project), TONIGHT);
        let report = row(&forecast, "etl/report");
        assert_near(end(report)[1], TONIGHT + lands, 1.0);
        assert_near(report.on_time_probability.unwrap(), on_time, 0.03);
        let priority = |name| row(&forecast, name).priority.unwrap();
        assert!(priority("etl/feed") > priority("etl/report"));
        assert!(priority("etl/report") > priority("etl/bulk"));
    }
}

#[test]
fn too_long_a_horizon_is_refused_in_one_sentence() {
    let tasks = (0..1000).map(|number| task(&number.to_string(), &[])).collect();
    let project = project([workflow("etl", "@hourly", tasks)]);
    let history = HistoryFixture::default().history();
    let mut replay = HistoryReplay::new(&history, Some(&project));
    let error = replay.forecast(minute(0.0), Millis::days(100), Default::default()).unwrap_err();
    assert!(error.to_string().ends_with("ask for a shorter horizon"), "{error}");
    assert!(error.source().is_none());
}

#[test]
fn overlapping_runs_of_a_serial_task_are_forecast_one_after_another() {
    let copy = Task { is_serial: true, ..task("copy", &[]) };
    let project = project([workflow("etl", "0,10 1 * * *", vec![copy])]);
    let forecast = HistoryFixture::daily("etl/copy", [30.0; 20]).forecast(Some(&project), TONIGHT);
    let second = forecast.rows.iter().rfind(|row| row.task == "copy").unwrap();
    assert_eq!(second.scheduled_at, minute(TONIGHT + 70.0));
    assert_near(minutes(second.start.unwrap()), TONIGHT + 90.0, 0.5);
}
