//! Warnings ahead of a run, and the remedies that alerts carry.

use landfall_live::Finding;
use landfall_predictor::risk::Cause;

use super::scenario::{Scenario, time};
use super::{ORDERS, USERS, USUAL};

fn refused_login(since: &str) -> Finding {
    Finding {
        root: "connection:shop".into(),
        cause: Cause::LoginRefused,
        evidence: "`shop` refuses the login".into(),
        probability: 0.95,
        tasks: vec![("users".into(), "snapshot".into())],
        since: time(since),
    }
}

#[test]
fn a_refused_login_alerts_before_the_tick_and_then_recovers() {
    let mut scenario = Scenario::new("", &[USERS, ORDERS], USUAL);
    (scenario.findings, scenario.with_remedies) = (vec![refused_login("00:00")], true);
    scenario.at("00:10");
    assert_eq!(scenario.firing(), ["SlaAtRisk orders/report", "TaskLikelyToFail users/snapshot"]);
    assert!(
        scenario.alert_field("TaskLikelyToFail", "summary").contains("the SLA of orders/report")
    );
    assert_eq!(scenario.alert_field("TaskLikelyToFail", "failure_probability"), "0.95");
    assert!(scenario.alert_field("SlaAtRisk", "cause").ends_with("`shop` refuses the login"));
    assert!(scenario.alert_field("SlaAtRisk", "remedy").contains("fix `users/snapshot` now"));
    for kind in ["SlaAtRisk", "TaskLikelyToFail"] {
        assert_eq!(scenario.alert_field(kind, "root_cause"), "connection:shop");
    }
    scenario.take_messages();
    scenario.restart().at("00:20").expect([]).findings.clear();
    let messages = scenario.at("00:40").take_messages().join("; ");
    assert!(messages.contains("people recovered: TaskLikelyToFail"), "{messages}");
    assert!(scenario.firing().is_empty());
}

#[test]
fn a_finding_outlasts_the_start_of_its_task_and_a_restart() {
    let mut scenario = Scenario::new("", &[USERS, ORDERS], USUAL);
    scenario.findings = vec![refused_login("00:00")];
    scenario.at("00:30").take_messages();
    scenario.at("01:20").expect([]).has_preflight_run = false;
    scenario.restart().at("01:30").expect([]).has_preflight_run = true;
    scenario.at("01:40").expect([]);
    assert_eq!(scenario.firing(), ["SlaAtRisk orders/report", "TaskLikelyToFail users/snapshot"]);
    // The task has shown that the finding does not affect it.
    assert!(scenario.succeed("users/snapshot").at("01:50").firing().is_empty());
}

#[test]
fn a_finding_does_not_apply_to_an_attempt_that_was_already_running() {
    let mut scenario = Scenario::new("", &[USERS, ORDERS], USUAL);
    scenario.at("01:10").findings = vec![refused_login("01:10")];
    scenario.at("01:40").expect([]);
}

#[test]
fn a_finding_older_than_the_last_success_raises_nothing() {
    let mut scenario = Scenario::new("", &[USERS, ORDERS], USUAL);
    scenario.findings = vec![refused_login("-200:00")];
    scenario.at("00:30").expect([]);
}

#[test]
fn an_sla_alert_says_how_many_pool_slots_would_help() {
    let crowd = "name: crowd\nschedule: '0 1 * * *'\nowner: trade\ndefaults: {pool: db}\ntasks:
      a: {shell: 'true'}
      b: {shell: 'true'}
      report: {shell: 'true', needs: [a, b], sla: {by: '03:30'}}";
    let usual = [("crowd/a", 60), ("crowd/b", 60), ("crowd/report", 60)];
    let mut scenario = Scenario::new("pools: {db: 1}", &[crowd], &usual);
    scenario.with_remedies = true;
    let remedy = scenario.at("00:10").alert_field("SlaAtRisk", "remedy");
    assert!(
        remedy.starts_with("Try this: 1 more slot in pool `db`. In simulation, 0% to "),
        "{remedy}"
    );
}

#[test]
fn a_task_with_six_times_its_input_is_slow_only_at_twice_what_that_should_take() {
    let mut scenario = Scenario::new("", &[USERS], &[]);
    scenario.has_rows("users", "snapshot", 60).at("02:50").expect([]);
    assert_eq!(scenario.at("03:10").firing(), ["TaskSlow users/snapshot"]);
}
