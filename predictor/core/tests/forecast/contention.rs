//! Tasks that slow each other down, under laws of slowdown that the models do not know.

use landfall_model::sla::RiskRule;
use landfall_model::time::Millis;
use landfall_predictor::forecast::Sampling;
use landfall_predictor::model::{ModelSettings, TaskProfile};
use landfall_predictor::priority_planner::PriorityPlanner;
use landfall_predictor::replay::HistoryReplay;
use landfall_predictor::what_if::{Change, Comparison};
use landfall_scheduler::workflow::{Definitions, Prioritize, SharedResource, Task};

use crate::fixture::*;

const NIGHTS: usize = 30;
const TONIGHT: f64 = NIGHTS as f64 * DAY;
const TASKS: usize = 20;
const SLOTS: usize = 6;

/// The slowdown of each task while this many run.
type Law = fn(f64) -> f64;
const EQUAL_SHARES: Law = |running| (running / 2.0).max(1.0);

fn usual_minutes(task: usize) -> f64 {
    5.0 + (task * 7 % 11) as f64 * 3.0
}

/// Runs the tasks in order, and returns each one's start and end.
fn play(law: Law, slots: usize, mut left: Vec<f64>) -> Vec<(f64, f64)> {
    let (mut spans, mut running) = (Vec::new(), Vec::new());
    let mut now = 0.0;
    while spans.len() < left.len() || !running.is_empty() {
        while running.len() < slots && spans.len() < left.len() {
            running.push(spans.len());
            spans.push((now, now));
        }
        let work = running.iter().map(|&task| left[task]).fold(f64::MAX, f64::min);
        now += work * law(running.len() as f64);
        running.retain(|&task| {
            (left[task], spans[task].1) = (left[task] - work, now);
            left[task] > 1e-9
        });
    }
    spans
}

fn true_minutes(law: Law, slots: usize) -> f64 {
    let spans = play(law, slots, (0..TASKS).map(usual_minutes).collect());
    spans.iter().map(|span| span.1).fold(0.0, f64::max)
}

/// Some nights have fewer slots, as when other work takes them.
fn history(law: Law) -> HistoryFixture {
    let (mut fixture, mut noise) = (HistoryFixture::default(), noise(5));
    for night in 0..NIGHTS {
        let tick = night as f64 * DAY + 60.0;
        let work = (0..TASKS).map(|task| usual_minutes(task) * (0.15 * noise()).exp()).collect();
        let spans = play(law, SLOTS - usize::from(night % 4 == 0), work);
        for (task, (start, end)) in spans.into_iter().enumerate() {
            fixture.ran(&format!("etl/t{task}"), tick, tick + start, end - start);
        }
    }
    fixture
}

fn cluster(change: impl Fn(usize, Task) -> Task) -> Definitions {
    let tasks = (0..TASKS).map(|number| change(number, pooled(task(&format!("t{number}"), &[]))));
    let mut project = project([workflow("etl", "0 1 * * *", tasks.collect())]);
    project.pools.insert("db".to_owned(), SLOTS as u32);
    Definitions { prioritize: Prioritize::Declared, ..project }
}

fn last_is_due_within(minutes: i64) -> Definitions {
    cluster(|number, task| if number == TASKS - 1 { due_within(minutes, task) } else { task })
}

fn resized(law: Law, slots: u32) -> Comparison {
    let change = Change::Pool { name: "db".to_owned(), slots };
    let project = cluster(|_, task| task);
    history(law)
        .with_simulator(Some(&project), TONIGHT, |simulator| simulator.what_if(&[change]))
        .unwrap()
}

fn minutes_after(comparison: &Comparison) -> f64 {
    minutes(comparison.runs[0].after.as_ref().unwrap().end.unwrap()[1].into()) - TONIGHT - 60.0
}

#[test]
fn a_smaller_pool_is_forecast_as_it_really_goes_under_any_law() {
    let laws: [Law; 5] = [
        |_| 1.0,
        EQUAL_SHARES,
        |running| 1.0 + 0.3 * (running - 1.0),
        |running| running.powf(0.7),
        |running| (0.25 * (running - 1.0)).exp(),
    ];
    for law in laws {
        // Only the end of a night has as few as two tasks running.
        for (slots, tolerance) in [(2, 0.2), (4, 0.07)] {
            let comparison = resized(law, slots);
            assert_near(
                minutes_after(&comparison) / true_minutes(law, slots as usize),
                1.0,
                tolerance,
            );
            assert_eq!(comparison.extrapolations, [""; 0]);
        }
    }
}

#[test]
fn a_larger_pool_on_a_full_cluster_gains_nothing_and_extrapolates() {
    let comparison = resized(EQUAL_SHARES, 12);
    assert_near(minutes_after(&comparison) / true_minutes(EQUAL_SHARES, 12), 1.0, 0.1);
    let [note] = &comparison.extrapolations[..] else { panic!("{comparison:?}") };
    assert!(note.contains("12 slots of pool `db`") && note.contains("at most 6"), "{note}");
}

#[test]
fn more_slots_are_no_remedy_on_a_full_cluster_and_an_untried_one_elsewhere() {
    let more_slots = |law, within| {
        history(law).with_simulator(Some(&last_is_due_within(within)), TONIGHT, |simulator| {
            let remedies = simulator.remedies(open(simulator, "etl/t19"), RiskRule::default());
            remedies
                .into_iter()
                .find(|remedy| matches!(remedy.changes[0], Change::Pool { slots: 7.., .. }))
        })
    };
    assert_eq!(more_slots(EQUAL_SHARES, 150), None);
    assert!(more_slots(|_| 1.0, 50).unwrap().extrapolation.is_some());
}

#[test]
fn a_smaller_pool_is_a_remedy_where_it_speeds_up_the_task_that_matters() {
    let project = cluster(|number, task| if number == 1 { due_within(50, task) } else { task });
    let remedies = history(EQUAL_SHARES).with_simulator(Some(&project), TONIGHT, |simulator| {
        simulator.remedies(open(simulator, "etl/t1"), RiskRule::default())
    });
    assert_eq!(remedies[0].action, "shrink pool `db` from 6 slots to 3");
}

#[test]
fn an_explanation_gives_the_time_lost_to_contention() {
    let explain = |law| {
        history(law).with_simulator(Some(&cluster(|_, task| task)), TONIGHT, |simulator| {
            explanation_of(simulator, "etl/t1")
        })
    };
    let slowed = explain(EQUAL_SHARES);
    let time = slowed.time.unwrap();
    assert_near(time.running_seconds / 60.0, usual_minutes(1), 5.0);
    assert_near(time.contention_seconds / 60.0, 2.0 * usual_minutes(1), 6.0);
    assert_eq!(slowed.contended, ["pool `db`"]);
    assert_eq!(explain(|_| 1.0).time.unwrap().contention_seconds, 0.0);
}

#[test]
fn a_running_attempt_is_credited_with_its_work_and_not_its_time() {
    let mut fixture = history(EQUAL_SHARES);
    let spans = play(EQUAL_SHARES, SLOTS, (0..TASKS).map(usual_minutes).collect());
    for (task, (start, end)) in spans.iter().enumerate() {
        fixture.ran(&format!("etl/t{task}"), TONIGHT + 60.0, TONIGHT + 60.0 + start, end - start);
    }
    let forecast = fixture.forecast(Some(&cluster(|_, task| task)), TONIGHT + 120.0);
    assert_near(end(row(&forecast, "etl/t1"))[1] - TONIGHT - 60.0, spans[1].1, 8.0);
    assert_near(duration(row(&forecast, "etl/t1"))[1], spans[1].1, 8.0);
}

#[test]
fn unimportant_work_is_held_back_only_where_that_saves_an_sla() {
    let verdict = |law, within| {
        let project =
            cluster(|number, task| if number == 1 { due_within(within, task) } else { task });
        history(law).with_simulator(Some(&project), TONIGHT, |simulator| {
            PriorityPlanner::default()
                .plan_priorities(simulator)
                .order
                .hold_back
                .pools
                .get("db")
                .copied()
        })
    };
    assert_eq!(verdict(EQUAL_SHARES, 45), Some(2));
    assert_eq!(verdict(EQUAL_SHARES, 300), None);
    assert_eq!(verdict(|_| 1.0, 27), None);
}

#[test]
fn a_declared_capacity_holds_before_any_load_was_seen() {
    let mut fixture = HistoryFixture::default();
    let spans = play(|_| 1.0, 1, (0..TASKS).map(usual_minutes).collect());
    for (night, (task, (start, end))) in
        (0..5).flat_map(|night| spans.iter().enumerate().map(move |own| (night, own)))
    {
        let tick = f64::from(night) * DAY + 60.0;
        fixture.ran(&format!("etl/t{task}"), tick, tick + start, end - start);
    }
    let declared =
        SharedResource { pools: vec!["db".to_owned()], capacity: Some(2), ..Default::default() };
    let settings = ModelSettings { shared_resources: vec![declared], ..ModelSettings::default() };
    let (history, project) = (fixture.history(), cluster(|_, task| task));
    let mut replay = HistoryReplay::new(&history, Some(&project))
        .with_settings(settings, |_, task| TaskProfile::of(task));
    let forecast =
        replay.forecast(minute(5.0 * DAY), Millis::hours(12), Sampling::default()).unwrap();
    let taken = end(row(&forecast, "etl/"))[1] - 5.0 * DAY - 60.0;
    assert_near(taken / true_minutes(EQUAL_SHARES, SLOTS), 1.0, 0.05);
}

#[test]
fn a_forecast_with_contention_knows_nothing_of_later_attempts() {
    let (whole, project) = (history(EQUAL_SHARES), last_is_due_within(200));
    let at = 20.0 * DAY + 130.0;
    let mut known = whole.clone();
    known.0.retain(|attempt| attempt.start <= at);
    for attempt in known.0.iter_mut().filter(|attempt| attempt.end > Some(at)) {
        (attempt.end, attempt.status) = (None, "running");
    }
    assert_eq!(whole.forecast(Some(&project), at).rows, known.forecast(Some(&project), at).rows);
}
