//! Lists that are known only at run time.

use std::collections::BTreeSet;

use jiff::civil::date;
use landfall_predictor::review::{Period, Recording};
use landfall_scheduler::workflow::{Definitions, FanOut, FanOutRole, Task};

use crate::fixture::*;

fn fanning_out(max_active_items: Option<u32>, change: fn(Task) -> Task) -> Definitions {
    let fan_out = Some(FanOut { role: FanOutRole::Unexpanded, group: 1, max_active_items });
    let each = change(Task { fan_out, ..task("each", &[0]) });
    project([workflow("etl", "0 1 * * *", vec![task("list", &[]), each, task("close", &[1])])])
}

/// Each item is new, and takes ten minutes. Two run at once.
fn history(days: u32, count: impl Fn(u32) -> u32) -> HistoryFixture {
    let mut fixture = HistoryFixture::default();
    for day in 0..days {
        let tick = f64::from(day) * DAY + 60.0;
        fixture.ran("etl/list", tick, tick, 1.0);
        for item in 0..count(day) {
            fixture.ran(
                &format!("etl/each[{day}-{item}]"),
                tick,
                tick + 1.0 + f64::from(item / 2 * 10),
                10.0,
            );
        }
        let end = tick + 1.0 + f64::from(count(day).div_ceil(2) * 10);
        fixture.ran("etl/each", tick, end, 0.0);
        fixture.ran("etl/close", tick, end, 1.0);
    }
    fixture
}

/// The minutes from the tick of `day` to its end.
fn lands(fixture: &HistoryFixture, project: &Definitions, day: f64, minute: f64) -> [f64; 3] {
    let forecast = fixture.forecast(Some(project), day * DAY + minute);
    end(row(&forecast, "etl/close")).map(|end| end - day * DAY - 60.0)
}

#[test]
fn items_that_are_not_known_yet_obey_their_limit_and_their_pool() {
    let fixture = history(30, |_| 8);
    let median = |project| lands(&fixture, &project, 30.0, 0.0)[1];
    assert_near(median(fanning_out(Some(2), |task| task)), 42.0, 1.0);
    assert_near(median(fanning_out(Some(4), |task| task)), 22.0, 1.0);
    assert_near(median(fanning_out(None, |task| task)), 12.0, 1.0);
    assert_near(median(fanning_out(Some(4), pooled)), 82.0, 2.0);
}

#[test]
fn a_count_that_follows_the_weekday_is_known_in_advance() {
    let project = fanning_out(Some(2), |task| task);
    let count = |day| if day % 7 == 0 { 40 } else { 4 };
    // As for durations, the model shrinks an effect that it has seen only eight times.
    assert_near(lands(&history(56, count), &project, 56.0, 0.0)[1], 202.0, 45.0);
    assert_near(lands(&history(57, count), &project, 57.0, 0.0)[1], 22.0, 1.0);
}

#[test]
fn tonights_list_counts_once_it_has_begun_and_not_before() {
    let (project, fixture) =
        (fanning_out(Some(2), |task| task), history(31, |day| if day < 30 { 4 } else { 20 }));
    assert_near(lands(&fixture, &project, 30.0, 60.5)[1], 22.0, 1.0);
    assert_near(lands(&fixture, &project, 30.0, 65.0)[1], 102.0, 2.0);
    let forecast = fixture.forecast(Some(&project), 30.0 * DAY + 65.0);
    let item = row(&forecast, "etl/each[30-19]");
    assert_near(duration(item)[1], 10.0, 0.5);
    assert!(!item.is_guess);
}

#[test]
fn more_items_than_have_a_model_of_their_own_still_count() {
    let project = fanning_out(Some(2), |task| task);
    assert_near(lands(&history(12, |_| 200), &project, 12.0, 0.0)[1], 1002.0, 25.0);
}

#[test]
fn a_review_charges_a_miss_to_a_long_list_or_to_the_item_that_failed() {
    let project = fanning_out(Some(2), |task| due_within(40, task));
    let mut fixture = history(20, |day| if day == 12 { 20 } else { 4 });
    let tick = 15.0 * DAY + 60.0;
    for attempt in fixture.0.iter_mut().filter(|attempt| attempt.tick == tick) {
        if ["etl/each[15-3]", "etl/each", "etl/close"].contains(&&*attempt.name) {
            (attempt.start, attempt.end) =
                (attempt.start + 90.0, attempt.end.map(|end| end + 90.0));
            attempt.number += u32::from(attempt.name.contains('['));
        }
    }
    fixture.ran("etl/each[15-3]", tick, tick + 11.0, 1.0).status = "failed";
    let (history, period) =
        (fixture.history(), Period { from: date(2026, 3, 1), to: date(2026, 4, 1) });
    let recording =
        Recording::new(&history, Some(&project), &Default::default(), minute(30.0 * DAY));
    let causes = recording.review(period, None).causes;
    let causes = BTreeSet::from_iter(causes.iter().map(|record| record.cause.describe()));
    assert_eq!(Vec::from_iter(causes), ["`etl/each[15-3]` failed", "`etl/each` ran long"]);
}
