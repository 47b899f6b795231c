//! Duration and failure estimates from one task's history.

use std::iter::{repeat_n, repeat_with};

use crate::fixture::*;

fn next_duration(lengths: impl IntoIterator<Item = f64>) -> [f64; 3] {
    let fixture = HistoryFixture::daily("etl/load", lengths);
    duration(row(&fixture.forecast(None, fixture.0.len() as f64 * DAY), "etl/load"))
}

#[test]
fn a_steady_task_gets_the_quantiles_of_its_past() {
    let mut noise = noise(1);
    let [low, median, high] = next_duration(repeat_with(|| 30.0 + 5.0 * noise()).take(120));
    assert_near(low, 26.0, 1.0);
    assert_near(median, 30.0, 1.0);
    assert_near(high, 34.0, 1.0);
}

#[test]
fn a_new_level_is_followed_within_a_few_runs() {
    let mut noise = noise(2);
    let levels = repeat_n(10.0, 60).chain(repeat_n(40.0, 5));
    assert_near(next_duration(levels.map(|level| level + noise()))[1], 40.0, 3.0);
}

#[test]
fn one_straggler_moves_nothing() {
    let mut noise = noise(3);
    let lengths = repeat_with(|| 10.0 + noise()).take(60).chain([200.0]);
    assert_near(next_duration(lengths)[1], 10.0, 1.0);
}

#[test]
fn few_samples_give_wide_intervals() {
    let width = |count| {
        let [low, _, high] = next_duration(repeat_n(10.0, count));
        high - low
    };
    assert!(width(1) > 4.0 && width(1) > width(4) && width(4) > width(40));
}

#[test]
fn failed_skipped_and_cancelled_attempts_are_not_durations() {
    let mut fixture =
        HistoryFixture::daily("etl/load", repeat_n(10.0, 20).chain(repeat_n(0.1, 30)));
    for (attempt, status) in
        fixture.0[20..].iter_mut().zip(["failed", "skipped", "cancelled"].iter().cycle())
    {
        attempt.status = status;
    }
    assert_near(duration(row(&fixture.forecast(None, 50.0 * DAY), "etl/load"))[1], 10.0, 0.1);
}

#[test]
fn a_running_attempt_lasts_longer_than_it_has_so_far() {
    let mut noise = noise(4);
    let mut fixture =
        HistoryFixture::daily("etl/load", repeat_with(|| 30.0 + 10.0 * noise()).take(60));
    let tick = 60.0 * DAY + 60.0;
    fixture.running("etl/load", tick, tick);
    for elapsed in [35.0, 400.0] {
        let forecast = fixture.forecast(None, tick + elapsed);
        let row = row(&forecast, "etl/load");
        let [low, median, high] = duration(row);
        assert!(elapsed < low && low < median && median < high, "{low} {median} {high}");
        assert_near(end(row)[1], tick + median, 0.1 * median);
        assert_eq!(row.start, Some(minute(tick)));
    }
}

#[test]
fn the_end_of_an_overrunning_attempt_is_as_uncertain_as_its_duration() {
    let mut fixture = HistoryFixture::daily("etl/load", repeat_n(30.0, 60));
    let tick = 60.0 * DAY + 60.0;
    fixture.running("etl/load", tick, tick);
    let forecast = fixture.forecast(None, tick + 180.0);
    let row = row(&forecast, "etl/load");
    for (end, duration) in end(row).into_iter().zip(duration(row)) {
        assert_near(end, tick + duration, 0.15 * duration);
    }
}

#[test]
fn a_new_task_borrows_from_those_named_like_it() {
    let mut fixture = HistoryFixture::daily("etl/sync_orders", repeat_n(5.0, 10));
    fixture.0.extend(HistoryFixture::daily("etl/train_model", repeat_n(300.0, 10)).0);
    fixture.ran("etl/sync_users", 10.0 * DAY + 60.0, 10.0 * DAY + 60.0, 999.0);
    let [low, median, high] = duration(row(&fixture.forecast(None, 10.0 * DAY), "etl/sync_users"));
    assert!((4.0..60.0).contains(&median) && high > 2.0 * low, "{low} {median} {high}");
}

#[test]
fn the_chance_of_failure_follows_the_record() {
    let probability = |fails: fn(usize) -> bool| {
        let mut fixture = HistoryFixture::daily("etl/load", repeat_n(10.0, 100));
        for (_, attempt) in fixture.0.iter_mut().enumerate().filter(|(day, _)| fails(*day)) {
            attempt.status = "failed";
        }
        row(&fixture.forecast(None, 100.0 * DAY), "etl/load").failure_probability.unwrap()
    };
    assert!(probability(|_| false) < 0.01);
    assert_near(probability(|day| day % 4 == 1), 0.25, 0.05);
    assert!(probability(|day| day >= 95) > 0.8);
}
