//! Critical paths, where the time goes, and what is unusual.

use landfall_model::time::Moment;
use landfall_predictor::explain::{Explanation, Limit, Symptom};
use landfall_scheduler::workflow::{Definitions, Prioritize, Task};

use crate::fixture::*;

pub const TONIGHT: f64 = 40.0 * DAY;

/// At 01:00, `bulk` takes the pool's one slot for an hour. Then `feed` takes 10 minutes and `report`
/// 20, which is due at 02:00.
pub fn crowded() -> (Definitions, HistoryFixture) {
    let bulk = Task { priority: 9, ..pooled(task("bulk", &[])) };
    let tasks = vec![bulk, pooled(task("feed", &[])), due_within(60, task("report", &[1]))];
    let mut project = project([workflow("etl", "0 1 * * *", tasks)]);
    project.prioritize = Prioritize::Declared;
    let mut fixture = HistoryFixture::daily("etl/bulk", [60.0; 40]);
    for tick in (0..40).map(|day| day as f64 * DAY + 60.0) {
        fixture.ran("etl/feed", tick, tick + 60.0, 10.0);
        fixture.ran("etl/report", tick, tick + 70.0, 20.0);
    }
    (project, fixture)
}

/// `report` takes 5 minutes after `left` and `right`, which take 20 to 40, and `quick`, which takes 1.
fn forked() -> (Definitions, HistoryFixture) {
    let mut tasks = ["left", "right", "quick"].map(|name| task(name, &[])).to_vec();
    tasks.push(due_within(120, task("report", &[0, 1, 2])));
    let (mut fixture, mut noise) = (HistoryFixture::default(), noise(1));
    for tick in (0..40).map(|day| day as f64 * DAY + 60.0) {
        let lengths = [30.0 + 10.0 * noise(), 30.0 + 10.0 * noise(), 1.0];
        for (name, length) in ["etl/left", "etl/right", "etl/quick"].into_iter().zip(lengths) {
            fixture.ran(name, tick, tick, length);
        }
        fixture.ran("etl/report", tick, tick + lengths[0].max(lengths[1]), 5.0);
    }
    (project([workflow("etl", "0 1 * * *", tasks)]), fixture)
}

fn explain((project, fixture): &(Definitions, HistoryFixture), at: f64) -> Explanation {
    fixture.with_simulator(Some(project), at, |simulator| explanation_of(simulator, "etl/report"))
}

#[test]
fn the_time_is_split_along_the_critical_path() {
    let explanation = explain(&crowded(), TONIGHT);
    let time = explanation.time.unwrap();
    assert_near(time.until_due_seconds / 60.0, 60.0, 0.01);
    assert_near(time.slot_seconds / 60.0, 60.0, 1.0);
    assert_near(time.upstream_seconds / 60.0, 10.0, 0.5);
    assert_near(time.running_seconds / 60.0, 20.0, 0.5);
    assert_eq!(explanation.slot_waits[0].limit, Limit::Pool("db".into()));
    let path: Vec<_> =
        explanation.path.iter().map(|step| (step.task.task.as_str(), step.share)).collect();
    assert_eq!(path, [("feed", 1.0), ("report", 1.0)]);
}

#[test]
fn parallel_tasks_share_the_critical_path() {
    let path = explain(&forked(), TONIGHT).path;
    let share = |name| path.iter().find(|step| step.task.task == name).map(|step| step.share);
    assert_near(share("left").unwrap(), 0.5, 0.25);
    assert_near(share("left").unwrap() + share("right").unwrap(), 1.0, 1e-9);
    assert_eq!(share("quick"), None);
}

#[test]
fn slow_and_suspiciously_fast_tasks_are_noticed_and_a_usual_night_ignores_them() {
    let (mut scenario, tick) = (forked(), TONIGHT + 60.0);
    scenario.1.running("etl/left", tick, tick);
    scenario.1.ran("etl/right", tick, tick, 2.0);
    scenario.1.ran("etl/quick", tick, tick, 1.0);
    let symptoms = |at| {
        let anomalies =
            scenario.1.with_simulator(Some(&scenario.0), at, |simulator| simulator.anomalies());
        anomalies
            .into_iter()
            .map(|anomaly| (anomaly.task.task, anomaly.symptom))
            .collect::<Vec<_>>()
    };
    let fast = ("right".to_owned(), Symptom::SuspiciouslyFast);
    assert_eq!(symptoms(tick + 25.0), std::slice::from_ref(&fast));
    assert_eq!(symptoms(tick + 90.0), [("left".to_owned(), Symptom::RunningSlow), fast]);

    let explanation = explain(&scenario, tick + 90.0);
    assert_eq!(explanation.differences[0].task.task, "left");
    assert!(minutes(explanation.end.unwrap()[0].into()) > tick + 95.0);
    assert_near(minutes(explanation.usual.end.unwrap()[1].into()), tick + 39.0, 4.0);
}

#[test]
fn the_suggested_deadline_holds_on_nearly_all_nights_and_is_not_lavish() {
    let scenario = forked();
    let suggested = minutes(Moment::from(explain(&scenario, TONIGHT).usual.safe_deadline.unwrap()));
    let landings = scenario.1.0.iter().filter(|attempt| attempt.name == "etl/report");
    let held = landings
        .filter(|attempt| attempt.end.unwrap() - attempt.tick <= suggested - TONIGHT - 60.0)
        .count();
    assert!(held >= 37 && suggested < TONIGHT + 60.0 + 50.0, "{held} {suggested}");
}

#[test]
fn no_deadline_is_suggested_for_a_task_that_often_fails() {
    let mut scenario = forked();
    let reports = scenario.1.0.iter_mut().filter(|attempt| attempt.name == "etl/report");
    reports.step_by(4).for_each(|attempt| attempt.status = "failed");
    assert_eq!(explain(&scenario, TONIGHT).usual.safe_deadline, None);
}
