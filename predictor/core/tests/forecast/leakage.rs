//! A forecast uses no data from its future, and is deterministic.

use landfall_model::time::Millis;
use landfall_predictor::forecast::Sampling;
use landfall_predictor::replay::HistoryReplay;
use landfall_scheduler::workflow::{Definitions, Retry, Task};

use crate::fixture::*;

/// Three workflows that depend on each other, share a pool, fail and retry.
fn warehouse() -> (Definitions, HistoryFixture) {
    let retry = Retry { retries: 2, delay: Millis::minutes(3), ..Retry::default() };
    let flaky = |task| Task { retry, ..pooled(task) };
    let project = project([
        workflow("ods", "0 1 * * *", vec![flaky(task("a", &[])), flaky(task("b", &[0]))]),
        workflow("dws", "10 1 * * *", vec![flaky(needing("c", "ods/b")), flaky(task("d", &[0]))]),
        workflow("ads", "20 1 * * *", vec![due_within(90, flaky(needing("e", "dws/d")))]),
    ]);
    let (mut fixture, mut noise) = (HistoryFixture::default(), noise(8));
    for midnight in (0..14).map(|day| day as f64 * DAY) {
        let mut now = midnight;
        for (name, tick, upstream) in [
            ("ods/a", 60.0, ""),
            ("ods/b", 60.0, "a"),
            ("dws/c", 70.0, "ods/b"),
            ("dws/d", 70.0, "c"),
            ("ads/e", 80.0, "dws/d"),
        ] {
            now = now.max(midnight + tick) + 1.0 + noise();
            let rows = 1.0 + 0.5 * noise();
            for number in 1..=3 {
                let attempt = fixture.ran(name, midnight + tick, now, 15.0 * rows + 2.0 * noise());
                attempt.with("rows", rows);
                (attempt.number, attempt.upstream, now) = (number, upstream, attempt.end.unwrap());
                if number == 3 || noise() < 0.5 {
                    break;
                }
                (attempt.status, now) = ("failed", now + 3.0);
            }
        }
    }
    (project, fixture)
}

fn moments() -> impl Iterator<Item = f64> {
    (10..13).flat_map(|day| (0..16).map(move |step| day as f64 * DAY + 50.0 + 9.0 * step as f64))
}

#[test]
fn changing_what_happened_afterwards_changes_no_forecast() {
    let (project, fixture) = warehouse();
    for at in moments() {
        let mut changed = fixture.clone();
        changed.0.retain(|attempt| attempt.start <= at || attempt.number == 1);
        for attempt in changed.0.iter_mut().filter(|attempt| attempt.end.unwrap() > at) {
            attempt.start += if attempt.start > at { 7.0 } else { 0.0 };
            attempt.end = Some(attempt.end.unwrap() + 100.0);
            attempt.status = if attempt.status == "failed" { "success" } else { "failed" };
        }
        for project in [Some(&project), None] {
            let rows = fixture.forecast(project, at).rows;
            assert!(!rows.is_empty());
            assert_eq!(rows, changed.forecast(project, at).rows, "at minute {at}");
        }
    }
}

#[test]
fn with_a_project_a_file_cut_at_the_moment_gives_the_same_forecast() {
    let (project, fixture) = warehouse();
    for at in moments() {
        let mut cut = fixture.clone();
        cut.0.retain(|attempt| attempt.start <= at);
        for attempt in cut.0.iter_mut().filter(|attempt| attempt.end.unwrap() > at) {
            (attempt.end, attempt.status) = (None, "running");
        }
        let rows = |fixture: &HistoryFixture| fixture.forecast(Some(&project), at).rows;
        let mut featureless = fixture.clone();
        featureless
            .0
            .iter_mut()
            .filter(|attempt| attempt.start > at)
            .for_each(|attempt| attempt.features.clear());
        assert_eq!(rows(&featureless), rows(&cut), "at minute {at}");
        // Features count as known in advance, so a file that lists what is to come can give them.
        let coming = fixture.0.iter().filter(|attempt| attempt.start > at && attempt.number == 1);
        let listed = |attempt: &Attempt| Attempt {
            start: f64::NAN,
            end: None,
            status: "",
            ..attempt.clone()
        };
        cut.0.extend(coming.map(listed));
        assert_eq!(rows(&fixture), rows(&cut), "at minute {at}");
    }
}

#[test]
fn the_number_of_threads_changes_nothing_and_the_seed_does() {
    let (project, fixture) = warehouse();
    let history = fixture.history();
    let rows = |threads, seed| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        let (at, sampling) = (minute(12.0 * DAY + 75.0), Sampling { samples: None, seed });
        let forecast = || {
            HistoryReplay::new(&history, Some(&project)).forecast(at, Millis::hours(24), sampling)
        };
        pool.install(forecast).unwrap().rows
    };
    assert_eq!(rows(1, 1), rows(7, 1));
    assert_ne!(rows(1, 1), rows(1, 2));
}

#[test]
fn models_kept_up_to_date_or_wound_back_match_those_fitted_at_once() {
    let (project, fixture) = warehouse();
    let history = fixture.history();
    let mut replay = HistoryReplay::new(&history, Some(&project));
    for at in [9.0 * DAY, 12.0 * DAY + 90.0, 5.0 * DAY + 70.0] {
        let forecast = replay.forecast(minute(at), Millis::hours(24), Sampling::default()).unwrap();
        assert_eq!(forecast.rows, fixture.forecast(Some(&project), at).rows);
    }
}
