//! Warnings ahead of a run, and the remedies that alerts carry.

use landfall_predictor::risk::Cause;

use super::night::{Night, time};
use super::{ORDERS, USERS, USUAL};
use crate::preflight::Finding;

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
fn a_refused_login_is_told_before_the_tick_with_its_sla_and_so_is_its_repair() {
    let mut night = Night::new("", &[USERS, ORDERS], USUAL);
    (night.findings, night.tries_remedies) = (vec![refused_login("00:00")], true);
    night.at("00:10");
    assert_eq!(night.firing(), ["SlaAtRisk orders/report", "TaskLikelyToFail users/snapshot"]);
    assert!(night.said("TaskLikelyToFail", "summary").contains("the SLA of orders/report"));
    assert_eq!(night.said("TaskLikelyToFail", "failure_probability"), "0.95");
    assert!(night.said("SlaAtRisk", "cause").ends_with("`shop` refuses the login"));
    assert!(night.said("SlaAtRisk", "remedy").contains("fix `users/snapshot` now"));
    for kind in ["SlaAtRisk", "TaskLikelyToFail"] {
        assert_eq!(night.said(kind, "root_cause"), "connection:shop");
    }
    night.take_messages();
    night.restart().at("00:20").expect([]).findings.clear();
    let told = night.at("00:40").take_messages().join("; ");
    assert!(told.contains("people recovered: TaskLikelyToFail"), "{told}");
    assert!(night.firing().is_empty());
}

#[test]
fn a_finding_that_a_task_has_since_succeeded_under_raises_nothing() {
    let mut night = Night::new("", &[USERS, ORDERS], USUAL);
    night.findings = vec![refused_login("-200:00")];
    night.at("00:30").expect([]);
}

#[test]
fn an_sla_that_waits_for_a_pool_is_told_how_many_slots_would_save_it() {
    let crowd = "name: crowd\nschedule: '0 1 * * *'\nowner: trade\ndefaults: {pool: db}\ntasks:
      a: {shell: 'true'}
      b: {shell: 'true'}
      report: {shell: 'true', needs: [a, b], sla: {by: '03:30'}}";
    let usual = [("crowd/a", 60), ("crowd/b", 60), ("crowd/report", 60)];
    let mut night = Night::new("pools: {db: 1}", &[crowd], &usual);
    night.tries_remedies = true;
    let remedy = night.at("00:10").said("SlaAtRisk", "remedy");
    assert!(
        remedy.starts_with("Try this: 1 more slot in pool `db`. In simulation, 0% to "),
        "{remedy}"
    );
}

#[test]
fn a_task_with_six_times_its_input_is_slow_only_at_twice_what_that_should_take() {
    let mut night = Night::new("", &[USERS], &[]);
    night.has_rows("users", "snapshot", 60).at("02:50").expect([]);
    assert_eq!(night.at("03:10").firing(), ["TaskSlow users/snapshot"]);
}
