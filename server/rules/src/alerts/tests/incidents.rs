//! Incidents: which cause they name, for how long, and what they record.

use landfall_model::time::Millis;
use landfall_store::{Incident, IncidentKind};

use super::scenario::{Scenario, time};
use super::{ORDERS, USERS, USUAL};
use crate::Verdict;

/// `users/snapshot`, then two healthy tasks of an hour each.
const CHAIN: &str = "name: orders\nschedule: '0 1 * * *'\nowner: trade\ntasks:
  join: {shell: 'true', needs: [users/snapshot]}
  report: {shell: 'true', needs: [join], sla: {by: '07:00'}}";
const CHAIN_USUAL: &[(&str, i64)] =
    &[("users/snapshot", 60), ("orders/join", 60), ("orders/report", 60)];

fn incidents(scenario: &Scenario) -> Vec<&Incident> {
    scenario.stored_incidents.values().collect()
}

/// The root that Tonight shows, and its remedy.
fn shown(scenario: &Scenario) -> (String, Option<String>) {
    let cause = scenario.status("orders/report").unwrap().cause.unwrap();
    (cause.root, cause.remedy.map(|remedy| remedy.english))
}

#[test]
fn a_mended_failure_stays_the_cause_until_the_data_lands() {
    let mut scenario = Scenario::new("", &[USERS, CHAIN], CHAIN_USUAL);
    scenario.at("01:10").fail("users/snapshot").at("01:20").acknowledge("TaskFailed");
    let status = scenario.at("01:30").status("orders/report").unwrap();
    assert_eq!(status.verdict, Verdict::Stuck);
    assert_eq!(status.cause.unwrap().handling.unwrap().english, "li of people is on it.");

    scenario.at("04:30").clear("users/snapshot").at("05:30").succeed("users/snapshot");
    let is_still_named = |scenario: &mut Scenario, kind| {
        assert_eq!(shown(scenario), ("users/snapshot".to_owned(), None));
        assert_eq!(scenario.alert_field(kind, "root_cause"), "users/snapshot");
    };
    is_still_named(scenario.at("06:00"), "SlaAtRisk");
    is_still_named(scenario.restart().at("06:30").succeed("orders/join"), "SlaAtRisk");
    is_still_named(scenario.at("07:20"), "SlaMissed");
    scenario.at("07:30").succeed("orders/report").at("08:00");

    let [incident] = incidents(&scenario)[..] else { panic!("{:?}", incidents(&scenario)) };
    assert_eq!((incident.kind, incident.owner.as_deref()), (IncidentKind::Failed, Some("people")));
    let times =
        [Some(incident.began_at), incident.mended_at, incident.landed_at, incident.closed_at];
    assert_eq!(times, ["01:10", "05:30", "07:30", "07:30"].map(|text| Some(time(text))));
    assert_eq!(incident.mended_by.as_deref(), Some("li"));
    let rows = scenario.held_up.values().map(|row| (&*row.task, row.warned_at, row.landed_at));
    let expected =
        [("join", None, Some(time("06:30"))), ("report", Some(time("01:10")), Some(time("07:30")))];
    assert_eq!(Vec::from_iter(rows), expected);
}

#[test]
fn a_retry_that_succeeded_stays_the_cause() {
    let flaky = USERS.replace("'true'", "'true', retries: 1, retry_delay: 3h");
    let mut scenario = Scenario::new("", &[&flaky, CHAIN], CHAIN_USUAL);
    scenario.at("01:30").fail("users/snapshot").at("05:30").succeed("users/snapshot").at("06:00");
    assert_eq!(shown(&scenario), ("users/snapshot".to_owned(), None));
    let [incident] = incidents(&scenario)[..] else { panic!("{:?}", incidents(&scenario)) };
    assert_eq!(incident.cause, "users/snapshot lost 3h 30m to failed attempts.");
}

#[test]
fn a_slow_task_is_the_cause_of_a_risk_that_appears_after_it_has_ended() {
    let mut scenario = Scenario::new("", &[USERS, CHAIN], CHAIN_USUAL);
    scenario.at("01:05").forecasts = false;
    scenario.at("05:10").succeed("users/snapshot").forecasts = true;
    assert_eq!(scenario.at("05:20").alert_field("SlaAtRisk", "root_cause"), "users/snapshot");
    assert!(scenario.alert_field("SlaAtRisk", "cause").starts_with("users/snapshot ran 3h "));
    assert_eq!(shown(&scenario), ("users/snapshot".to_owned(), None));
}

#[test]
fn a_withdrawn_warning_does_not_count_when_another_cause_makes_the_miss() {
    let mut scenario = Scenario::new("", &[USERS, CHAIN], CHAIN_USUAL);
    scenario.at("01:10").fail("users/snapshot").at("01:20").clear("users/snapshot");
    scenario.at("02:20").succeed("users/snapshot").at("03:20").succeed("orders/join");
    assert_eq!(scenario.at("04:00").firing(), [""; 0]);
    scenario.fail("orders/report").at("07:10");

    let rows = scenario.held_up.values().filter(|row| row.task == "report");
    let rows = rows.map(|row| (row.is_cause, row.warned_at, row.withdrawn_at.is_some()));
    assert_eq!(Vec::from_iter(rows), [(false, None, true), (true, Some(time("04:00")), false)]);
    assert_eq!(scenario.alert_field("SlaMissed", "root_cause"), "orders/report");
}

#[test]
fn an_sla_behind_two_failures_makes_both_urgent_and_keeps_its_cause() {
    let rates = "name: rates\nschedule: '0 1 * * *'\nowner: money\ntasks: {load: {shell: 'true'}}";
    let orders = ORDERS.replace("[users", "[rates/load, users");
    let mut scenario =
        Scenario::new("", &[rates, USERS, &orders], &[USUAL, &[("rates/load", 60)]].concat());
    scenario.at("01:10").fail("users/snapshot").at("01:20").fail("rates/load").at("01:30");
    assert_eq!(scenario.alert_field("TaskFailed", "owner"), "money");
    assert_eq!(scenario.alert_field("TaskFailed", "severity"), "critical");
    assert_eq!(scenario.alert_field("TaskFailed", "holds_up"), "orders/report");
    assert_eq!(shown(&scenario).0, "users/snapshot");
    assert_eq!(shown(scenario.clear("users/snapshot").at("01:40")).0, "rates/load");
}

#[test]
fn an_incident_that_nobody_mends_closes_without_a_landing() {
    let mut scenario = Scenario::new("monitoring: {keep_firing: 2h}", &[USERS, ORDERS], USUAL);
    scenario.at("01:10").fail("users/snapshot").at("09:30");
    let [incident] = incidents(&scenario)[..] else { panic!("{:?}", incidents(&scenario)) };
    assert_eq!((incident.mended_at, incident.landed_at), (None, None));
    assert_eq!(incident.closed_at, Some(time("07:00") + Millis::hours(2)));
}
