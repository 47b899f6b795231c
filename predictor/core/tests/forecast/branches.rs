//! Tasks that some runs skip.

use std::sync::Arc;

use landfall_predictor::forecast::Forecast;
use landfall_scheduler::workflow::{Branching, Condition, DateRule, Definitions, Need, Task};

use crate::fixture::*;

fn branching() -> Definitions {
    let arms = [due_within(30, task("slow", &[0])), task("fast", &[0])];
    let tasks = [task("choose", &[])]
        .into_iter()
        .chain(arms)
        .chain([due_within(30, task("join", &[1, 2]))]);
    project([workflow("etl", "0 1 * * *", tasks.collect())])
}

/// `slow` takes an hour, and `fast` five minutes. Each run takes one of them.
fn history(days: u32, is_slow: impl Fn(u32) -> bool) -> HistoryFixture {
    let mut fixture = HistoryFixture::default();
    for day in 0..days {
        let tick = f64::from(day) * DAY + 60.0;
        let (taken, other, length) =
            if is_slow(day) { ("slow", "fast", 60.0) } else { ("fast", "slow", 5.0) };
        fixture.ran("etl/choose", tick, tick, 1.0);
        fixture.ran(&format!("etl/{taken}"), tick, tick + 1.0, length);
        fixture.ran(&format!("etl/{other}"), tick, tick + 1.0, 0.0).status = "skipped";
        fixture.ran("etl/join", tick, tick + 1.0 + length, 1.0);
    }
    fixture
}

fn on_time(forecast: &Forecast, name: &str) -> f64 {
    row(forecast, name).on_time_probability.unwrap()
}

#[test]
fn a_slow_arm_that_one_run_in_three_takes_is_forecast_so() {
    let forecast = history(30, |day| day % 3 == 1).forecast(Some(&branching()), 30.0 * DAY);
    assert_near(on_time(&forecast, "etl/join"), 0.67, 0.05);
    let [early, _, late] = end(row(&forecast, "etl/join")).map(|end| end - 30.0 * DAY - 60.0);
    // Exactly one arm runs, so the join never comes at once.
    assert_near(early, 7.0, 0.5);
    assert_near(late, 62.0, 2.0);
    // A skip misses no SLA, and the task's end is that of the runs that take it.
    assert_near(on_time(&forecast, "etl/slow"), 0.67, 0.05);
    assert_near(end(row(&forecast, "etl/slow"))[0] - 30.0 * DAY - 60.0, 61.0, 2.0);
}

#[test]
fn a_branch_that_follows_the_weekday_is_known_in_advance() {
    let chance = |days| {
        let fixture = history(days, |day| day % 7 == 0);
        on_time(&fixture.forecast(Some(&branching()), f64::from(days) * DAY), "etl/join")
    };
    assert!(chance(35) < 0.01 && chance(36) > 0.95);
}

#[test]
fn a_skip_tonight_shows_that_the_other_arm_runs() {
    let (mut fixture, tick) = (history(30, |day| day % 3 == 1), 30.0 * DAY + 60.0);
    fixture.ran("etl/choose", tick, tick, 1.0);
    fixture.ran("etl/fast", tick, tick + 1.0, 0.0).status = "skipped";
    assert_eq!(on_time(&fixture.forecast(Some(&branching()), tick + 1.0), "etl/join"), 0.0);
}

#[test]
fn a_condition_on_the_date_is_known_without_any_history_of_it() {
    let by_date: DateRule = Arc::new(|tick| Some(tick.ds.day() == 20));
    let condition = Some(Condition { text: String::new(), by_date: Some(by_date) });
    let after = |task, follows_branch| {
        let optional_needs = [Need::SameRun { task }].into();
        Some(Box::new(Branching { condition: None, optional_needs, follows_branch }))
    };
    let tasks = vec![
        task("load", &[]),
        Task {
            branching: Some(Box::new(Branching { condition, ..Branching::default() })),
            ..task("close", &[0])
        },
        Task { branching: after(1, true), ..task("audit", &[1]) },
        Task { branching: after(2, false), ..task("publish", &[0, 2]) },
    ];
    let (project, mut fixture) =
        (project([workflow("etl", "0 1 * * *", tasks)]), HistoryFixture::default());
    for tick in (0..19).map(|day| f64::from(day) * DAY + 60.0) {
        for (task, start) in [("load", 0.0), ("close", 10.0), ("audit", 20.0), ("publish", 30.0)] {
            fixture.ran(&format!("etl/{task}"), tick, tick + start, 10.0);
        }
    }
    let lands = |day: f64| {
        end(row(&fixture.forecast(Some(&project), day * DAY), "etl/publish"))[1] - day * DAY - 60.0
    };
    assert_near(lands(19.0), 20.0, 1.0);
    assert_near(lands(20.0), 40.0, 1.0);
}
