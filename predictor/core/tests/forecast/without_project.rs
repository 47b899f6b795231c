//! A history alone gives the graph.

use landfall_predictor::backtest::Backtest;
use landfall_predictor::forecast::Sampling;
use landfall_predictor::replay::HistoryReplay;

use crate::fixture::*;

const STEPS: [(&str, &str); 6] =
    [("a", ""), ("b", "a"), ("c", "b"), ("d", "c"), ("e", "d"), ("f", "e")];

/// A chain of six tasks at 01:00, each starting `gap` minutes after the one before has ended.
fn chain(days: usize, gap: f64, mut length: impl FnMut(usize) -> f64) -> HistoryFixture {
    let mut fixture = HistoryFixture::default();
    for day in 0..days {
        let tick = day as f64 * DAY + 60.0;
        let mut ready = tick;
        for (name, upstream) in STEPS {
            let attempt = fixture.ran(&format!("etl/{name}"), tick, ready + gap, length(day));
            (attempt.upstream, ready) = (upstream, attempt.end.unwrap());
        }
    }
    fixture
}

#[test]
fn each_workflow_is_shown_as_if_it_started_now() {
    let at = 30.0 * DAY + 500.0;
    let forecast = chain(30, 0.0, |_| 10.0).forecast(None, at);
    assert_eq!(forecast.rows.len(), 7);
    assert!(forecast.rows.iter().all(|row| row.scheduled_at == minute(at)));
    assert_near(end(row(&forecast, "etl/"))[1], at + 60.0, 1.0);
}

#[test]
fn the_schedulers_delay_is_learned_apart_from_durations() {
    let forecast = chain(30, 2.0, |_| 10.0).forecast(None, 30.0 * DAY);
    assert_near(duration(row(&forecast, "etl/f"))[1], 10.0, 0.1);
    assert_near(end(row(&forecast, "etl/"))[1], 30.0 * DAY + 72.0, 1.0);
}

#[test]
fn tasks_that_are_slow_together_widen_the_end() {
    let width = |fixture: HistoryFixture| {
        let [low, _, high] = end(row(&fixture.forecast(None, 80.0 * DAY), "etl/"));
        high - low
    };
    let mut noise = noise(5);
    let apart = width(chain(80, 0.0, |_| 10.0 + 4.0 * noise()));
    let by_night: Vec<f64> = (0..80).map(|_| 10.0 + 4.0 * noise()).collect();
    let together = width(chain(80, 0.0, |day| by_night[day]));
    assert_near(apart, 14.5, 4.0);
    assert_near(together, 38.4, 8.0);
}

#[test]
fn a_slow_start_tonight_slows_what_is_left() {
    let last_task = |tonight: f64| {
        let mut noise = noise(6);
        let mut by_night: Vec<f64> = (0..80).map(|_| 10.0 + 4.0 * noise()).collect();
        by_night.push(tonight);
        let fixture = chain(81, 0.0, |day| by_night[day] + 0.5 * noise());
        duration(row(&fixture.forecast(None, 80.0 * DAY + 60.0 + 3.5 * tonight), "etl/f"))[1]
    };
    assert!(last_task(13.5) > 12.0);
    assert!(last_task(6.5) < 8.0);
}

#[test]
fn a_failure_is_expected_to_be_retried_where_failures_usually_are() {
    let mut fixture = HistoryFixture::daily("etl/load", [10.0; 20]);
    for day in (1..20).step_by(2) {
        let tick = fixture.0[day].tick;
        fixture.0[day].status = "failed";
        fixture.ran("etl/load", tick, tick + 15.0, 10.0).number = 2;
    }
    let forecast = fixture.forecast(None, 19.0 * DAY + 71.0);
    assert_near(end(row(&forecast, "etl/load"))[1], 19.0 * DAY + 85.0, 1.0);
}

#[test]
fn a_backtest_is_calibrated_and_beats_the_mean() {
    let mut noise = noise(7);
    let history = chain(150, 0.0, |_| 10.0 * (0.6 * noise()).exp()).history();
    let (replay, zone) = (HistoryReplay::new(&history, None), jiff::tz::TimeZone::UTC);
    let mut backtest =
        Backtest::new(replay, zone, minute(30.0 * DAY), None, Sampling::default()).unwrap();
    assert_eq!(
        backtest.by_ref().map(|forecast| forecast.unwrap().rows.len()).sum::<usize>(),
        120 * 7
    );
    let scores = backtest.scores();
    for (compared, cases) in [(scores.duration.unwrap(), 720), (scores.run_end.unwrap(), 120)] {
        assert_eq!(compared.cases, cases);
        assert_near(compared.landfall.coverage, 0.8, 0.09);
        assert!(compared.landfall.pinball < 0.75 * compared.baseline.pinball);
    }
    assert_eq!(scores.sla_miss, None);
}
