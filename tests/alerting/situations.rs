//! Situations in which other systems have sent too much, or too little.

use landfall_alerting::{Failure, Severity, annotation, label};

use crate::scenario::Scenario;
use crate::{alert, at_risk, failed, time};

#[test]
fn open_alerts_carry_on_through_a_publish() {
    let mut scenario = Scenario::new("owners: {trade: {CHAT}}");
    scenario.firing([at_risk("w/a", "trade")]).at("01:00").expect(["00:00:30 trade new: a"]);
    scenario.publish(
        "owners: {trade: {CHAT}}\n\
         alerting: {route: {routes: [{match: {owner: trade}, group_by: [task]}]}}",
    );
    scenario.at("05:00").firing([]);
    scenario.expect(["04:00:30 trade repeat: a", "05:00:00 trade recovered: -a"]);
}

#[test]
fn after_a_change_of_route_both_receivers_hear_of_the_recovery() {
    let to = |name| {
        format!(
            "alerting: {{receivers: {{a: {{CHAT}}, b: {{CHAT}}}}, route: {{receiver: {name}}}}}"
        )
    };
    let mut scenario = Scenario::new(&to("a"));
    scenario.firing([failed("w/t", "x")]).at("01:00").publish(&to("b")).at("02:00").firing([]);
    scenario.expect([
        "00:00:30 a new: t",
        "01:00:10 b new: t",
        "02:00:00 a recovered: -t",
        "02:00:00 b recovered: -t",
    ]);
}

#[test]
fn the_old_runs_of_a_resumed_workflow_make_one_summary() {
    let mut scenario = Scenario::new("owners: {trade: {CHAT}}");
    let missed = (0..72).map(|run| {
        alert("SlaMissed", Severity::Critical, "orders/report", "trade")
            .with_label(label::RUN, run)
            .with_label(label::ROOT_CAUSE, "resumed:orders")
    });
    scenario.firing(missed).at("01:00").expect(["00:00:30 trade new: 72 alerts"]);
}

#[test]
fn a_restart_keeps_what_was_sent_and_what_was_about_to_be() {
    let mut scenario = Scenario::new("owners: {trade: {CHAT}}");
    let [sent, waiting, ended] =
        ["w/sent", "w/waiting", "w/ended"].map(|task| failed(task, "trade"));
    scenario.firing([ended, sent.clone()]).at("00:01").firing([sent.clone(), waiting.clone()]);
    scenario.expect(["00:00:30 trade new: ended", "00:00:30 trade new: sent"]);
    scenario.restart().at("00:02").firing([sent, waiting]).at("01:00");
    scenario.expect(["00:01:30 trade new: waiting", "00:05:30 trade recovered: -ended"]);
}

#[test]
fn those_who_saw_an_alert_fire_hear_of_its_recovery_despite_a_silence() {
    let mut scenario = Scenario::new("owners: {trade: {CHAT}}");
    scenario.firing([failed("w/seen", "trade")]).at("01:00").silence("owner=trade", "12:00");
    scenario
        .firing([failed("w/seen", "trade"), failed("w/unseen", "trade")])
        .at("06:00")
        .firing([]);
    scenario.at("13:00").expect(["00:00:30 trade new: seen", "06:00:00 trade recovered: -seen"]);
}

#[test]
fn a_silence_holds_a_message_that_waits_for_a_retry_and_lets_others_pass() {
    let mut scenario = Scenario::new("owners: {trade: {CHAT}}");
    scenario.broken.insert("trade", Failure::Transient("down".into()));
    let [muted, other] = ["w/muted", "w/other"].map(|task| failed(task, "trade"));
    scenario.firing([muted.clone()]).at("00:01").firing([muted, other]).at("00:02");
    scenario.silence("task=muted", "01:00").broken.clear();
    scenario.at("02:00").expect(["00:02:10 trade new: other", "01:00:00 trade new: muted"]);
}

#[test]
fn people_hear_of_an_sla_that_joins_an_incident_in_time_to_act() {
    let risk = |task, deadline| {
        (at_risk(task, "trade").with_label(label::ROOT_CAUSE, "pool:db"))
            .with(annotation::INCIDENT, 1)
            .with_time(annotation::DEADLINE, time(deadline))
    };
    let (first, second) = (risk("w/a", "03:00"), risk("w/b", "04:00"));
    let mut scenario = Scenario::new("owners: {trade: {CHAT}}");
    scenario.firing([first.clone()]).at("01:00").firing([first, second.clone()]).at("02:00");
    scenario.firing([second]).restart().at("03:30").firing([]).at("04:00").expect([
        "00:00:30 trade new: a",
        "02:45:00 trade new: b",
        "03:30:00 trade recovered: -a -b",
    ]);
}
