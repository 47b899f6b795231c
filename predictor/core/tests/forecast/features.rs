//! Durations that depend on features. All data here is synthetic.

use std::sync::Arc;

use jiff::tz::TimeZone;
use landfall_model::time::Millis;
use landfall_predictor::explain::Estimate;
use landfall_predictor::forecast::Sampling;
use landfall_predictor::model::{Days, Method, ModelSettings, TaskProfile};
use landfall_predictor::replay::HistoryReplay;
use landfall_scheduler::calendar::WorkCalendar;

use crate::fixture::*;

const NAMES: [&str; 4] = ["size", "machines", "iterations", "columns"];
const RANGES: [(f64, f64); 4] = [(10.0, 10_000.0), (2.0, 32.0), (1.0, 100.0), (5.0, 50.0)];
const PREDICTED_RUNS: usize = 40;

/// A job's seconds from its first few features, how many those are, and the runs to learn from.
type Job = (fn([f64; 4]) -> f64, usize, usize);

/// Jobs whose work grows slightly faster than their input.
const SORTS: [Job; 3] = [
    (|[size, ..]| 20.0 + 0.02 * size * size.ln().sqrt(), 1, 60),
    (|[size, ..]| 30.0 + 0.02 * size * size.ln(), 1, 60),
    (|[size, machines, ..]| 30.0 + 0.2 * size * size.ln() / machines, 2, 120),
];

/// Shaped like the tasks of a genomics pipeline, then like Spark jobs on clusters of several sizes.
const JOBS: [Job; 6] = [
    (|[size, ..]| 40.0 + 0.3 * size, 1, 30),
    (|[size, ..]| 300.0 + 0.05 * size, 1, 30),
    (|[size, machines, ..]| 30.0 + 2.0 * size / machines + 1.5 * machines, 2, 40),
    (|[size, machines, ..]| 25.0 + size / machines.powf(0.8) + 12.0 * machines.ln(), 2, 120),
    (|[size, machines, steps, _]| 45.0 + size / machines * (1.0 + 0.2 * steps) + steps, 3, 150),
    (
        |[size, machines, steps, columns]| {
            60.0 + 0.1 * size + 0.02 * size * steps.powf(0.7) * columns.sqrt() / machines.powf(0.9)
        },
        4,
        250,
    ),
];

/// The relative errors of the median for runs still to come, in ascending order. Features are drawn
/// evenly on a log scale, and each run has 2% of noise. With `beyond`, the size is that many times
/// the largest of the range.
fn errors((seconds, features, runs): Job, seed: u64, beyond: Option<f64>) -> Vec<f64> {
    let (mut fixture, mut noise, mut truths) = (HistoryFixture::default(), noise(seed), Vec::new());
    for run in 0..runs + PREDICTED_RUNS {
        let mut values = RANGES.map(|(low, high)| low * (high / low).powf(0.5 + 0.5 * noise()));
        values[1] = values[1].round();
        if let Some(times) = beyond.filter(|_| run >= runs) {
            values[0] = RANGES[0].1 * times * (1.0 + 0.2 * noise());
        }
        let length = seconds(values) * (1.0 + 0.02 * (noise() + noise() + noise()));
        let tick = if run < runs { run as f64 * 600.0 } else { 400.0 * DAY + run as f64 };
        let attempt = fixture.ran("job/main", tick, tick, length / 60.0);
        for (name, value) in NAMES.into_iter().zip(values).take(features) {
            attempt.with(name, value);
        }
        truths.push(length);
    }
    let rows = fixture.forecast(None, 400.0 * DAY).rows;
    let coming = rows.iter().filter(|row| row.scheduled_at > row.as_of);
    let medians = coming.filter_map(|row| Some(row.duration?[1]));
    let errors = medians.zip(&truths[runs..]).map(|(median, truth)| (median / truth - 1.0).abs());
    let mut errors: Vec<f64> = errors.collect();
    assert_eq!(errors.len(), PREDICTED_RUNS);
    errors.sort_by(f64::total_cmp);
    errors
}

#[test]
fn within_the_range_seen_the_mean_error_is_under_three_percent() {
    let mean = |job| {
        (1..=3).flat_map(|seed| errors(job, seed, None)).sum::<f64>() / (3 * PREDICTED_RUNS) as f64
    };
    let means: Vec<f64> = JOBS.into_iter().chain(SORTS).map(mean).collect();
    assert!(means.iter().all(|&mean| mean < 0.03), "{means:?}");
}

#[test]
fn for_ten_times_the_input_the_median_error_is_under_ten_percent() {
    let median = |job| {
        let mut all: Vec<f64> = (1..=3).flat_map(|seed| errors(job, seed, Some(10.0))).collect();
        all.sort_by(f64::total_cmp);
        all[all.len() / 2]
    };
    let medians: Vec<f64> = JOBS.into_iter().chain(SORTS).map(median).collect();
    assert!(medians.iter().all(|&median| median < 0.1), "{medians:?}");
}

/// Sixty nights of `etl/load`, and one to forecast. `fill` sets each one's features and minutes.
fn sixty_nights(mut fill: impl FnMut(usize, &mut Attempt) -> f64) -> HistoryFixture {
    let mut fixture = HistoryFixture::daily("etl/load", [0.0; 61]);
    for (day, attempt) in fixture.0.iter_mut().enumerate() {
        attempt.end = Some(attempt.start + fill(day, attempt));
    }
    fixture
}

fn estimate(fixture: &HistoryFixture, name: &str) -> Estimate {
    fixture.with_simulator(None, 60.0 * DAY, |simulator| {
        let tonight = simulator.input().open_instances(name, Some(minute(60.0 * DAY + 60.0))).pop();
        simulator.estimate(tonight.unwrap())
    })
}

/// A task that takes 10 minutes per 1,000 rows. Past runs have 500 to 1,500 rows.
fn by_rows(tonight: Option<f64>, is_recorded: fn(usize) -> bool) -> HistoryFixture {
    let mut noise = noise(5);
    sixty_nights(|day, attempt| {
        let rows = if day == 60 { tonight } else { Some(1000.0 + 500.0 * noise()) };
        if let Some(rows) = rows.filter(|_| day == 60 || is_recorded(day)) {
            attempt.with("rows", rows);
        }
        rows.unwrap_or(0.0) / 100.0 * (1.0 + 0.03 * noise())
    })
}

#[test]
fn the_estimate_says_which_feature_moved_it() {
    let Estimate { seconds, account, .. } = estimate(&by_rows(Some(2000.0), |_| true), "etl/load");
    assert_near(seconds[1], 1200.0, 30.0);
    assert!(account.error.unwrap() < 0.03 && account.history_error.unwrap() > 0.2, "{account:?}");
    let [effect] = &account.effects[..] else { panic!("{account:?}") };
    assert_eq!((&*effect.feature, &*effect.value, effect.extrapolated), ("rows", "2000", true));
    assert_near(effect.factor, 2000.0 / effect.usual.unwrap(), 0.1);
}

#[test]
fn a_feature_that_is_not_known_yet_widens_the_interval() {
    let [known, unknown] =
        [Some(1000.0), None].map(|rows| estimate(&by_rows(rows, |_| true), "etl/load"));
    let width = |estimate: &Estimate| estimate.seconds[2] - estimate.seconds[0];
    assert!(width(&unknown) > 5.0 * width(&known));
    assert_near(unknown.seconds[1], 600.0, 150.0);
    assert_eq!(known.account.awaited, []);
    assert_eq!(unknown.account.awaited[0].feature, "rows");
    assert_near(unknown.account.awaited[0].expected, 1000.0, 400.0);
}

#[test]
fn a_feature_that_is_often_missing_or_new_still_serves() {
    for is_recorded in [|day| day % 3 == 0, |day| day >= 50] {
        assert_near(
            estimate(&by_rows(Some(1400.0), is_recorded), "etl/load").seconds[1],
            840.0,
            30.0,
        );
    }
}

#[test]
fn useless_features_cost_nothing() {
    let mut noise = noise(6);
    let mut fixture = sixty_nights(|day, attempt| {
        attempt.with("load", noise()).with("id", format!("job-{day}")).with("zero", 0);
        attempt.with("huge", if day == 60 { 1e300 } else { 1.0 + noise() });
        10.0 + noise()
    });
    let with = estimate(&fixture, "etl/load");
    fixture.0.iter_mut().for_each(|attempt| attempt.features.clear());
    assert_eq!(with.account.method, Method::History);
    assert_eq!(with, estimate(&fixture, "etl/load"));
}

#[test]
fn a_feature_is_followed_through_a_change_of_level() {
    let mut noise = noise(7);
    let fixture = sixty_nights(|day, attempt| {
        let rows = if day == 60 { 1.3 } else { 1.0 + 0.4 * noise() };
        attempt.with("rows", rows);
        rows * if day < 50 { 10.0 } else { 50.0 } * (1.0 + 0.03 * noise())
    });
    assert_near(estimate(&fixture, "etl/load").seconds[1] / 60.0, 65.0, 4.0);
}

#[test]
fn a_category_has_its_own_level_and_an_unseen_one_is_not_known() {
    let minutes = |tonight: &'static str| {
        let mut noise = noise(8);
        let fixture = sixty_nights(|day, attempt| {
            let mode = if day == 60 {
                tonight
            } else if noise() > 0.5 {
                "full"
            } else {
                "delta"
            };
            attempt.with("mode", mode);
            (if mode == "full" { 50.0 } else { 5.0 }) * (1.0 + 0.05 * noise())
        });
        estimate(&fixture, "etl/load").seconds.map(|seconds| seconds / 60.0)
    };
    assert_near(minutes("full")[1], 50.0, 4.0);
    assert_near(minutes("delta")[1], 5.0, 0.4);
    assert_eq!(minutes("other"), minutes(""));
}

#[test]
fn weekdays_and_month_ends_need_no_column() {
    // Day 60 is Thursday, April 30.
    let mut noise = noise(9);
    let weekly = sixty_nights(|day, _| if day % 7 == 4 { 30.0 } else { 10.0 } + 0.3 * noise());
    let Estimate { seconds, account, .. } = estimate(&weekly, "etl/load");
    assert_near(seconds[1] / 60.0, 30.0, 3.0);
    assert_eq!(account.effects[0].value, "Thursday");

    let is_last = |day| [30, 60, 91, 121].contains(&day);
    let lengths = (0..121).map(|day| if is_last(day) { 30.0 } else { 10.0 } + 0.3 * noise());
    let history = HistoryFixture::daily("etl/load", lengths);
    let median = |day: f64| duration(row(&history.forecast(None, day * DAY + 1.0), "etl/load"))[1];
    assert_near(median(120.0), 10.0, 0.5);
    assert_near(median(121.0), 30.0, 6.0);
}

#[test]
fn a_named_day_is_like_the_earlier_ones_of_its_name() {
    let (sales, mut noise) = ([9, 20, 38, 47, 60], noise(10));
    let fixture =
        sixty_nights(|day, _| if sales.contains(&day) { 40.0 } else { 10.0 } + 0.3 * noise());
    let holidays = sales.iter().map(|&day| minute(day as f64 * DAY).date(&TimeZone::UTC)).collect();
    let sale = Arc::new(WorkCalendar { holidays, ..WorkCalendar::named("sale") });
    let history = fixture.history();
    let mut replay = HistoryReplay::new(&history, None).with_settings(
        ModelSettings { days: Days::new(TimeZone::UTC, &[sale]), ..Default::default() },
        |_, task| TaskProfile::of(task),
    );
    let forecast =
        replay.forecast(minute(60.0 * DAY), Millis::hours(2), Sampling::default()).unwrap();
    assert_near(duration(row(&forecast, "etl/load"))[1], 40.0, 8.0);
}

#[test]
fn a_new_task_is_judged_by_its_complexity() {
    let (mut fixture, mut noise) = (HistoryFixture::default(), noise(11));
    let minutes = |joins: f64, kind| (1.0 + joins) * if kind == "spark" { 10.0 } else { 1.0 };
    for number in 0..60 {
        let (joins, kind) = (f64::from(number % 7), if number % 2 == 0 { "spark" } else { "sql" });
        let length = minutes(joins, kind) * (1.0 + 0.1 * noise());
        let name = format!("etl/t{number}");
        fixture.ran(&name, 59.0 * DAY, 59.0 * DAY, length).with("joins", joins).with("type", kind);
    }
    let tick = 60.0 * DAY + 60.0;
    for (name, joins, kind) in [("etl/heavy", 5.0, "spark"), ("etl/light", 1.0, "sql")] {
        fixture.ran(name, tick, tick, 1.0).with("joins", joins).with("type", kind);
        let Estimate { seconds, account, .. } = estimate(&fixture, name);
        assert_eq!(account.method, Method::Complexity);
        assert_near(seconds[1] / 60.0 / minutes(joins, kind), 1.0, 0.25);
    }
}
