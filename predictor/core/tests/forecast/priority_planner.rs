//! Which order the live dispatcher is given.

use landfall_model::time::{Millis, Moment};
use landfall_predictor::priority_planner::{PriorityPlanner, Reason, Verdict};
use landfall_scheduler::workflow::{Definitions, Task};

use crate::fixture::*;

const TONIGHT: f64 = 20.0 * DAY;

/// A task with its minutes, and its deadline and importance.
type CompetingTask = (&'static str, f64, Option<(i64, u8)>);

/// Tasks that share one slot from 01:00.
fn competing_tasks(tasks: &[CompetingTask]) -> (Definitions, HistoryFixture) {
    let mut fixture = HistoryFixture::default();
    let tasks = tasks.iter().map(|&(name, length, sla)| {
        fixture.0.extend(HistoryFixture::daily(&format!("etl/{name}"), [length; 20]).0);
        let Some((within, importance)) = sla else { return pooled(task(name, &[])) };
        let mut task: Task = due_within(within, pooled(task(name, &[])));
        task.sla.as_mut().unwrap().importance = importance;
        task
    });
    (project([workflow("etl", "0 1 * * *", tasks.collect())]), fixture)
}

/// The verdict, and each task's latest start in its earliest run.
fn plan_priorities(
    planner: &mut PriorityPlanner,
    scenario: &(Definitions, HistoryFixture),
    at: f64,
) -> (Verdict, Vec<Option<Moment>>) {
    let priorities = scenario
        .1
        .with_simulator(Some(&scenario.0), at, |simulator| planner.plan_priorities(simulator));
    (
        priorities.verdict,
        priorities.order.latest_starts[..scenario.0.workflows["etl"].tasks.len()].to_vec(),
    )
}

#[test]
fn an_order_that_saves_an_sla_is_adopted_with_its_reason() {
    let (project, fixture) =
        competing_tasks(&[("big", 60.0, Some((300, 5))), ("urgent", 10.0, Some((30, 1)))]);
    fixture.with_simulator(Some(&project), TONIGHT, |simulator| {
        let priorities = PriorityPlanner::default().plan_priorities(simulator);
        let Verdict::Adopted { misses_before, misses_after } = priorities.verdict else { panic!() };
        assert!(misses_before > misses_after + 0.9);
        let why = |name| priorities.promotion(simulator.input(), open(simulator, name));
        let Reason::Sla { sla, .. } = why("etl/urgent").unwrap().reason else { panic!() };
        assert_eq!(sla.task, "urgent");
        assert_eq!(why("etl/big"), None);
    });
}

#[test]
fn an_order_that_gives_up_an_sla_for_a_hopeless_one_is_rejected() {
    let scenario =
        competing_tasks(&[("vital", 20.0, Some((40, 5))), ("hopeless", 60.0, Some((30, 1)))]);
    let (verdict, starts) = plan_priorities(&mut PriorityPlanner::default(), &scenario, TONIGHT);
    assert!(matches!(verdict, Verdict::Rejected { .. }), "{verdict:?}");
    assert_eq!(starts, [None, None]);
}

#[test]
fn a_slight_move_changes_nothing_and_a_large_one_does() {
    let scenario = |length| {
        competing_tasks(&[("one", 30.0, Some((300, 1))), ("other", length, Some((300, 1)))])
    };
    let mut planner = PriorityPlanner::default();
    let (_, first) = plan_priorities(&mut planner, &scenario(29.0), TONIGHT);
    assert!(first[0] < first[1]);
    assert_eq!(
        plan_priorities(&mut planner, &scenario(31.0), TONIGHT),
        (Verdict::Unchanged, first)
    );
    let (_, moved) = plan_priorities(&mut planner, &scenario(120.0), TONIGHT);
    assert!(moved[0] > moved[1]);
}

#[test]
fn work_with_no_sla_gains_urgency_as_it_waits() {
    let scenario = competing_tasks(&[("promised", 10.0, Some((600, 1))), ("chore", 10.0, None)]);
    let mut planner = PriorityPlanner::new(Millis::hours(1));
    assert_eq!(plan_priorities(&mut planner, &scenario, TONIGHT + 90.0).1[1], None);
    let (_, starts) = plan_priorities(&mut planner, &scenario, TONIGHT + 130.0);
    assert_eq!(starts[1], Some(minute(TONIGHT + 180.0)));
    assert!(starts[1] < starts[0]);
}

#[test]
fn the_load_of_a_pool_is_what_runs_in_it_and_what_waits() {
    let (project, fixture) = competing_tasks(&[("one", 60.0, None), ("other", 60.0, None)]);
    let load = fixture
        .with_simulator(Some(&project), TONIGHT, |simulator| simulator.forecast_with_load().1);
    let [series] = &load.series[..] else { panic!("{load:?}") };
    let minutes = |steps: &[f32]| steps.iter().sum::<f32>() * load.step.as_seconds() as f32 / 60.0;
    assert!((115.0..130.0).contains(&minutes(&series.busy)), "{load:?}");
    assert!((55.0..65.0).contains(&minutes(&series.waiting)), "{load:?}");
    // It is midnight, and they tick at 01:00.
    let busy = |minute| series.busy[(Millis::minutes(minute).0 / load.step.0) as usize].round();
    assert_eq!([55, 65, 150].map(busy), [0.0, 1.0, 1.0]);
    assert!((175..190).contains(&(96 * load.step.0 / 60_000)), "{load:?}");
}
