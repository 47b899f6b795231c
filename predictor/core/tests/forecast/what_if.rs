//! Changes compared on the same draws, and remedies.

use landfall_model::sla::RiskRule;
use landfall_predictor::risk::Cause;
use landfall_predictor::what_if::{Change, Comparison, InvalidChange, Target};
use landfall_scheduler::workflow::{Definitions, Prioritize};

use crate::explaining::{TONIGHT, crowded};
use crate::fixture::*;

fn target(name: &str) -> Target {
    Target { name: name.to_owned(), scheduled_at: None }
}

fn what_if(
    scenario: &(Definitions, HistoryFixture),
    at: f64,
    change: Change,
) -> Result<Comparison, InvalidChange> {
    scenario.1.with_simulator(Some(&scenario.0), at, |simulator| simulator.what_if(&[change]))
}

/// The minutes after tonight's tick at which the first SLA lands afterwards.
fn landing(comparison: Result<Comparison, InvalidChange>) -> Option<f64> {
    let end = comparison.unwrap().slas[0].after.as_ref().unwrap().end?;
    Some((minutes(end[1].into()) - TONIGHT - 60.0).round())
}

/// `feed` has failed for good at 02:05.
fn broken() -> (Definitions, HistoryFixture) {
    let (project, mut fixture) = crowded();
    fixture.ran("etl/bulk", TONIGHT + 60.0, TONIGHT + 60.0, 60.0);
    fixture.ran("etl/feed", TONIGHT + 60.0, TONIGHT + 120.0, 5.0).status = "failed";
    (project, fixture)
}

#[test]
fn each_change_moves_the_landing_as_it_should() {
    let scenario = crowded();
    for (change, lands) in [
        (Change::Pool { name: "db".into(), slots: 2 }, Some(30.0)),
        (Change::Pool { name: "db".into(), slots: 0 }, None),
        (Change::Slower { target: target("etl/feed"), factor: 3.0 }, Some(110.0)),
        (Change::Slower { target: target("etl"), factor: 0.5 }, Some(45.0)),
        (Change::Failed { target: target("etl/feed") }, None),
        (Change::Skipped { target: target("etl/bulk") }, Some(30.0)),
        (Change::Promoted { target: target("etl/report") }, Some(30.0)),
        (Change::ForecastPriorities, Some(30.0)),
    ] {
        assert_eq!(landing(what_if(&scenario, TONIGHT, change.clone())), lands, "{change:?}");
    }
}

#[test]
fn a_change_that_changes_nothing_gives_the_very_same_night() {
    let comparison =
        what_if(&crowded(), TONIGHT, Change::Pool { name: "db".into(), slots: 1 }).unwrap();
    assert_eq!((comparison.slas.len(), comparison.runs.len()), (1, 1));
    assert!(
        comparison.slas.iter().chain(&comparison.runs).all(|shift| shift.before == shift.after)
    );
}

#[test]
fn fixing_a_failure_lets_its_downstream_go_on() {
    let fixed =
        Change::Fixed { target: target("etl/feed"), at: minute(TONIGHT + 180.0).timestamp() };
    let comparison = what_if(&broken(), TONIGHT + 130.0, fixed);
    assert_eq!(comparison.as_ref().unwrap().slas[0].before.as_ref().unwrap().end, None);
    assert_eq!(landing(comparison), Some(150.0));
}

#[test]
fn volume_slows_only_what_depends_on_it_even_before_it_is_known() {
    let (mut scenario, mut noise) = (crowded(), noise(2));
    let doubled = || Change::Volume { feature: None, factor: 2.0 };
    assert_eq!(what_if(&scenario, TONIGHT, doubled()), Err(InvalidChange::Volume(None)));
    for report in scenario.1.0.iter_mut().filter(|attempt| attempt.name == "etl/report") {
        let rows = 1000.0 + 100.0 * noise();
        report.end = Some(report.start + rows / 50.0);
        report.with("input_rows", rows);
    }
    assert_near(landing(what_if(&scenario, TONIGHT, doubled())).unwrap(), 110.0, 3.0);
}

#[test]
fn other_definitions_are_compared_even_if_the_schedule_has_moved() {
    let (before, fixture) = crowded();
    let tasks = before.workflows["etl"].tasks.clone();
    let mut after = project([workflow("etl", "30 0 * * *", tasks)]);
    after.prioritize = Prioritize::Forecast;
    let comparison = fixture.with_simulator(Some(&before), TONIGHT, |before| {
        fixture.with_simulator(Some(&after), TONIGHT, |after| before.compared_with(after))
    });
    assert!(comparison.misses_before > 0.95 && comparison.misses_after < 0.05, "{comparison:?}");
    assert_eq!(landing(Ok(comparison)), Some(0.0));
}

#[test]
fn a_change_to_what_is_not_there_is_refused() {
    let rejection = |change| what_if(&crowded(), TONIGHT, change).unwrap_err();
    assert_eq!(
        rejection(Change::Failed { target: target("etl/fee") }),
        InvalidChange::Task("etl/fee".into())
    );
    assert_eq!(
        rejection(Change::Pool { name: "x".into(), slots: 1 }),
        InvalidChange::Pool("x".into())
    );
    assert_eq!(
        rejection(Change::Slower { target: target("etl"), factor: 0.0 }),
        InvalidChange::Factor(0.0)
    );
}

#[test]
fn remedies_are_those_that_help() {
    let (project, fixture) = crowded();
    let remedies = fixture.with_simulator(Some(&project), TONIGHT, |simulator| {
        simulator.remedies(open(simulator, "etl/report"), RiskRule::default())
    });
    let mut actions: Vec<&str> = remedies.iter().map(|remedy| remedy.action.as_str()).collect();
    actions.sort_unstable();
    let helpful = [
        "1 more slot in pool `db`",
        "put `etl/report` and its upstream first",
        "set `prioritize: forecast`",
    ];
    assert_eq!(actions, helpful);
    assert!(
        remedies.iter().all(|remedy| remedy.on_time_before == 0.0 && remedy.on_time_after > 0.95)
    );
}

#[test]
fn a_failed_upstream_is_the_risk_and_fixing_it_the_remedy() {
    let (mut project, fixture) = broken();
    let mut tasks = project.workflows["etl"].tasks.clone();
    tasks[2] = due_within(180, tasks[2].clone());
    project.workflows = crate::fixture::project([workflow("etl", "0 1 * * *", tasks)]).workflows;
    let diagnosis = fixture.with_simulator(Some(&project), TONIGHT + 130.0, |simulator| {
        simulator.diagnose(&simulator.forecast(), None, RiskRule::default())
    });
    assert_eq!(diagnosis.explanation.unwrap().risks[0].cause, Cause::Failed);
    assert_eq!(diagnosis.remedies.unwrap()[0].action, "fix `etl/feed` now");
}
