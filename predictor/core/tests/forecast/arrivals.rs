//! Tasks that end when something arrives.

use landfall_model::time::Millis;
use landfall_predictor::forecast::{Forecast, Sampling};
use landfall_predictor::model::{ModelSettings, TaskProfile};
use landfall_predictor::replay::HistoryReplay;
use landfall_predictor::what_if::{Change, Target};
use landfall_scheduler::workflow::Definitions;

use crate::fixture::*;

const TONIGHT: f64 = 30.0 * DAY + 60.0;

fn pipeline() -> Definitions {
    let tasks = vec![task("prepare", &[]), task("file", &[0]), due_within(100, task("load", &[1]))];
    project([workflow("etl", "0 1 * * *", tasks)])
}

/// `file` starts after 10 to 50 minutes, and ends when `end` says, given its start.
fn history(nights: u32, end: impl Fn(f64) -> f64) -> HistoryFixture {
    let (mut fixture, mut noise) = (HistoryFixture::default(), noise(8));
    for night in 30 - nights..30 {
        let (tick, start) = (f64::from(night) * DAY + 60.0, 30.0 + 20.0 * noise());
        let end = end(start) + 2.0 * noise();
        fixture.ran("etl/prepare", tick, tick, start);
        fixture.ran("etl/file", tick, tick + start, end - start);
        fixture.ran("etl/load", tick, tick + end, 10.0);
    }
    fixture
}

fn waiting_since(mut fixture: HistoryFixture, start: f64) -> HistoryFixture {
    fixture.ran("etl/prepare", TONIGHT, TONIGHT, start);
    fixture.running("etl/file", TONIGHT, TONIGHT + start);
    fixture
}

fn on_time(forecast: &Forecast) -> f64 {
    row(forecast, "etl/load").on_time_probability.unwrap()
}

#[test]
fn a_file_arrives_when_it_does_however_early_the_wait_began() {
    let end_after_early_start = |end_of: fn(f64) -> f64| {
        let forecast =
            waiting_since(history(30, end_of), 5.0).forecast(Some(&pipeline()), TONIGHT + 6.0);
        (
            end(row(&forecast, "etl/file"))[1] - TONIGHT,
            row(&forecast, "etl/file").is_waiting_for_arrival,
        )
    };
    let ((by_time, waits), (by_length, works)) =
        (end_after_early_start(|_| 60.0), end_after_early_start(|start| start + 30.0));
    assert_near(by_time, 60.0, 1.5);
    assert_near(by_length, 35.0, 1.5);
    assert_eq!((waits, works), (true, false));
}

#[test]
fn a_faster_upstream_does_not_bring_an_arrival_forward() {
    let target = Target { name: "etl/prepare".to_owned(), scheduled_at: None };
    let comparison =
        history(30, |_| 60.0).with_simulator(Some(&pipeline()), TONIGHT - 30.0, |simulator| {
            simulator.what_if(&[Change::Slower { target, factor: 0.1 }]).unwrap()
        });
    assert_near(comparison.slas[0].delay_seconds().unwrap(), 0.0, 30.0);
}

#[test]
fn a_file_that_has_not_come_at_its_usual_time_is_probably_late() {
    let fixture = waiting_since(history(30, |_| 60.0), 30.0);
    let [early, overdue] =
        [50.0, 72.0].map(|after| fixture.forecast(Some(&pipeline()), TONIGHT + after));
    assert!(
        on_time(&early) > 0.9 && on_time(&overdue) < 0.35,
        "{} {}",
        on_time(&early),
        on_time(&overdue)
    );
}

#[test]
fn a_declared_sensor_needs_little_history() {
    let (history, project) = (waiting_since(history(3, |_| 60.0), 5.0).history(), pipeline());
    let mut replay = HistoryReplay::new(&history, Some(&project)).with_settings(
        ModelSettings::default(),
        |_, task| TaskProfile { waits: task.name == "file", ..TaskProfile::of(task) },
    );
    let forecast =
        replay.forecast(minute(TONIGHT + 6.0), Millis::hours(12), Sampling::default()).unwrap();
    assert_near(end(row(&forecast, "etl/file"))[1] - TONIGHT, 60.0, 3.0);
}
