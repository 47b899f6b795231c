//! What people are sent about an incident, and what they are spared.

use landfall_alerting::Silence;
use landfall_model::time::Millis;
use landfall_scheduler::dispatch::NextStep;
use landfall_store::Origin;

use super::scenario::{Scenario, time};
use super::{ORDERS, USERS, USUAL};
use crate::Verdict;

#[test]
fn the_owner_of_the_cause_gets_the_urgent_message_and_those_downstream_the_new_time() {
    let mut scenario = Scenario::new("", &[USERS, ORDERS], USUAL);
    scenario.has_been_mended("users/snapshot", 45).at("01:10").fail("users/snapshot").at("01:20");
    let field = |name| scenario.alert_field("TaskFailed", name);
    assert_eq!((field("severity"), field("holds_up")), ("critical", "orders/report"));
    assert!(field("rerun").starts_with("landfall clear users/snapshot --run "));
    let mend_by = scenario.status("orders/report").unwrap().mend_by.unwrap();
    assert!((time("04:30")..time("05:05")).contains(&mend_by));
    assert_eq!(field("mend_by")[..16], mend_by.timestamp().to_string()[..16]);

    let field = |name| scenario.alert_field("SlaAtRisk", name);
    assert_eq!((field("severity"), field("remedy")), ("warning", ""));
    assert!(field("handled_by").starts_with("Its owner, people,"));
    assert!(field("expected") > &*time("03:20").timestamp().to_string());
    scenario.acknowledge("TaskFailed").at("01:21");
    assert_eq!(scenario.alert_field("SlaAtRisk", "handled_by"), "li of people is on it.");
}

#[test]
fn a_recovery_waits_for_the_rerun_and_says_who_mended_it_and_when_the_data_landed() {
    let mut scenario = Scenario::new("", &[USERS, ORDERS], USUAL);
    scenario.at("01:10").fail("users/snapshot").at("05:30").clear("users/snapshot");
    scenario.at("06:30").succeed("users/snapshot").at("07:30").succeed("orders/report");
    scenario.at("08:00").expect_mails([
        "01:10 people new: TaskFailed users/snapshot",
        "01:10 trade new: SlaAtRisk orders/report, TaskBlocked orders/report",
        "06:30 people recovered: TaskFailed users/snapshot",
        "07:00 trade new: SlaMissed orders/report",
        "07:30 trade recovered: SlaMissed orders/report, TaskBlocked orders/report",
    ]);
    for (kind, landed) in [("TaskFailed", "06:30"), ("SlaMissed", "07:30")] {
        assert_eq!(scenario.alert_field(kind, "mended_by"), "li");
        assert_eq!(scenario.alert_field(kind, "landed"), time(landed).timestamp().to_string());
    }
    assert_eq!(scenario.alert_field("TaskFailed", "still_to_land"), "orders/report");
}

#[test]
fn an_acknowledged_failure_that_is_cleared_and_fails_again_is_a_new_message() {
    for rerun_fails_at in ["01:12", "02:00"] {
        let mut scenario = Scenario::new("", &[USERS], USUAL);
        scenario.at("01:10").fail("users/snapshot").at("01:12").acknowledge("TaskFailed");
        scenario.take_messages();
        scenario.clear("users/snapshot").at(rerun_fails_at).fail("users/snapshot").at("02:30");
        let messages = scenario.take_messages();
        let [message] = &messages[..] else { panic!("{messages:?}") };
        assert!(message.ends_with("people new: TaskFailed users/snapshot"), "{message}");
        let (_, mail) = scenario.mails.last().unwrap();
        assert_eq!((scenario.mails.len(), &mail.alerts[0].acknowledged_by), (2, &None));
        assert_eq!(scenario.stored_incidents.len(), 1);
    }
}

#[test]
fn one_slow_task_sends_three_mails() {
    let own = "name: orders\nschedule: '0 1 * * *'\nowner: trade\ntasks:
      load: {shell: 'true'}
      report: {shell: 'true', needs: [load], sla: {by: '05:00'}}
      export: {shell: 'true', needs: [load], sla: {by: '05:30'}}";
    let usual = [("orders/load", 60), ("orders/report", 30), ("orders/export", 30)];
    let mut scenario = Scenario::new("", &[own], &usual);
    scenario.at("05:40").restart().succeed("orders/load").at("06:10").succeed("orders/report");
    let messages = scenario.at("06:20").succeed("orders/export").at("07:00").take_messages();
    let reasons: Vec<_> = scenario.mails.iter().map(|(_, mail)| mail.reason.as_str()).collect();
    assert_eq!((reasons.len(), reasons[2]), (3, "recovered"), "{reasons:?}");
    assert!(messages.len() >= 7, "programs get every change: {messages:?}");
}

#[test]
fn healthy_runs_that_meet_a_tight_sla_send_nothing() {
    // The first deadline that is met more often than not.
    let tight = (570..630).step_by(2).find_map(|seconds| {
        let sync = format!(
            "name: sync\nschedule: '0 1-5 * * *'\nowner: trade
tasks: {{copy: {{shell: 'true', sla: {{within: {seconds}s}}}}}}"
        );
        let mut scenario = Scenario::new("", &[&sync], &[("sync/copy", 10)]);
        let status = scenario.at("00:01").status("sync/copy")?;
        (status.on_time_probability? > 0.55).then_some((scenario, status.verdict))
    });
    let (mut scenario, verdict) = tight.unwrap();
    assert_eq!(verdict, Verdict::AtRisk);
    for hour in 1..=5 {
        scenario.at(&format!("{hour}:09")).succeed("sync/copy");
    }
    scenario.at("06:00").expect([]);
}

#[test]
fn a_latest_start_from_before_the_tick_raises_no_late_start() {
    let hog = "name: hog\nschedule: '30 0 * * *'\ntasks: {rows: {shell: 'true', pool: db}}";
    let pooled = ORDERS.replace("needs: [users/snapshot]", "pool: db").replace("07:00", "01:50");
    let mut scenario = Scenario::new("pools: {db: 1}", &[hog, &pooled], USUAL);
    assert_eq!(scenario.at("01:20").firing(), ["SlaAtRisk orders/report"]);
}

#[test]
fn a_foreground_run_that_was_run_again_is_not_reported_when_the_service_starts() {
    let twice = "name: poll\nschedule: '0-1 1 * * *'\nowner: trade
tasks: {rows: {shell: 'true', sla: {within: 1h}}}";
    let mut scenario = Scenario::new("", &[], &[]);
    (scenario.is_watched, scenario.origin) = (false, Origin::Alone);
    scenario.publish("", &[twice]).at("01:01").fail("poll/rows").succeed("poll/rows");
    scenario.at("01:30").is_watched = true;
    assert!(scenario.restart().at("01:40").status("poll/rows").is_none());
    scenario.at("03:00").expect([]);
}

#[test]
fn nobody_is_told_to_kill_a_sensor_that_waits_for_its_data() {
    let mut scenario = Scenario::new("", &[USERS, ORDERS], USUAL);
    for minutes in (60..=370).step_by(10) {
        let until = scenario.at(&format!("0:{minutes}")).now + Millis::minutes(10);
        scenario.end("users/snapshot", NextStep::Defer { until });
    }
    let remedy = scenario.alert_field("TaskSlow", "remedy");
    assert!(remedy.starts_with("Ask whoever supplies the data"), "{remedy}");
    assert!(
        scenario.alert_field("SlaAtRisk", "cause").ends_with("longer than usual for its data.")
    );
    let sent = format!("{:?}", scenario.mails);
    assert!(!sent.contains("kill"), "{sent}");
}

#[test]
fn a_silence_of_the_cause_covers_its_whole_incident_but_only_for_the_owner_that_it_names() {
    let downstream = "01:10 trade new: SlaAtRisk orders/report, TaskBlocked orders/report";
    for (matchers, expected) in [
        (&["task=snapshot"][..], &[][..]),
        (&["task=snapshot", "owner=people"], &[downstream]),
        (&["workflow!=orders"], &[downstream]),
    ] {
        let mut scenario = Scenario::new("", &[USERS, ORDERS], USUAL);
        let matchers = matchers.iter().map(|text| text.parse().unwrap()).collect();
        let silence = Silence { id: 1, matchers, starts_at: time("00:00"), ends_at: time("09:00") };
        scenario.muting.silences.push(silence);
        assert_eq!(
            scenario.at("01:10").fail("users/snapshot").at("02:00").take_messages(),
            expected
        );
    }
}
