//! SLAs at risk, missed and recovered.

use landfall_alerting::Silence;
use landfall_store::Origin;

use super::scenario::{Scenario, time};
use super::{ORDERS, USERS, USUAL};

const NEVER_SLOW: &str = "monitoring: {slow_factor: 100}";

#[test]
fn a_usual_night_is_silent() {
    let mut scenario = Scenario::new("", &[USERS, ORDERS], USUAL);
    scenario.at("02:00").succeed("users/snapshot").at("03:00").succeed("orders/report");
    scenario.at("08:00").expect([]);
}

#[test]
fn a_slow_upstream_alerts_hours_ahead_and_then_recovers() {
    let mut scenario = Scenario::new("", &[USERS, ORDERS], USUAL);
    let messages = scenario.at("05:00").take_messages();
    assert_eq!(messages[0], "03:00 people new: TaskSlow users/snapshot");
    assert!(messages[1].ends_with("trade new: SlaAtRisk orders/report"), "{messages:?}");
    assert!(*messages[1] < *"05:00");
    assert_eq!(scenario.alert_field("SlaAtRisk", "root_cause"), "users/snapshot");
    assert!(
        scenario
            .alert_field("SlaAtRisk", "cause")
            .starts_with("users/snapshot has run for 4h, and")
    );

    let mut messages = scenario.succeed("users/snapshot").at("05:10").take_messages();
    messages.iter_mut().for_each(|message| drop(message.drain(..6)));
    messages.sort();
    let expected =
        ["people recovered: TaskSlow users/snapshot", "trade recovered: SlaAtRisk orders/report"];
    assert_eq!(messages, expected);
    assert_eq!(scenario.alert_field("SlaAtRisk", "outcome"), "It is expected on time again.");
}

#[test]
fn a_risk_is_resent_only_when_it_is_much_worse() {
    let mut scenario = Scenario::new(NEVER_SLOW, &[USERS, ORDERS], USUAL);
    let messages = scenario.at("06:59").take_messages();
    assert!((2..=4).contains(&messages.len()), "{messages:?}");
    assert!(
        messages[1..].iter().all(|message| message.ends_with("worse: SlaAtRisk orders/report"))
    );
    assert_eq!(scenario.mails.len(), 1, "people are told only when its severity rises");
}

/// The report is expected at about 03:00, with four hours to spare.
fn with_margin(margin: &str) -> String {
    format!("monitoring: {{sla_margin: {margin}}}")
}

#[test]
fn a_forecast_just_back_over_the_line_is_no_recovery_even_after_a_restart() {
    let workflows = [USERS, ORDERS];
    let mut scenario = Scenario::new(&with_margin("4h10m"), &workflows, USUAL);
    scenario.at("00:10").expect(["00:01 trade new: SlaAtRisk orders/report"]);
    scenario
        .publish(&with_margin("3h50m"), &workflows)
        .at("00:20")
        .restart()
        .at("00:30")
        .expect([]);
    assert_eq!(scenario.firing(), ["SlaAtRisk orders/report"]);
    scenario.publish(&with_margin("3h"), &workflows).at("00:40");
    scenario.expect(["00:30 trade recovered: SlaAtRisk orders/report"]);
    scenario.publish(&with_margin("3h50m"), &workflows).at("00:50").expect([]);
}

#[test]
fn a_flaky_upstream_is_a_risk_below_the_probability_that_is_set() {
    for (threshold, expected) in [(0.95, &["SlaAtRisk orders/report"][..]), (0.05, &[])] {
        let settings = format!("monitoring: {{sla_probability: {threshold}}}");
        let mut scenario = Scenario::new(&settings, &[USERS, ORDERS], USUAL);
        assert_eq!(scenario.has_often_failed("users/snapshot").at("00:10").firing(), expected);
        if !expected.is_empty() {
            assert!(
                scenario
                    .alert_field("SlaAtRisk", "cause")
                    .contains("The likeliest is users/snapshot")
            );
        }
    }
}

#[test]
fn an_upstream_that_may_yet_be_started_by_hand_is_no_risk_before_the_tick() {
    let manual = USERS.replace("schedule: '0 1 * * *'\n", "");
    Scenario::new("", &[&manual, ORDERS], USUAL).at("00:59").expect([]);
}

#[test]
fn guesses_raise_no_alarm() {
    let tight = "name: new\nschedule: '0 1 * * *'\nowner: trade\ntasks:
      first: {shell: 'true'}
      last: {shell: 'true', needs: [first], sla: {within: 3m}}";
    let mut scenario = Scenario::new("", &[tight], &[]);
    scenario
        .at("01:01")
        .succeed("new/first")
        .at("01:02")
        .succeed("new/last")
        .at("02:00")
        .expect([]);
}

#[test]
fn a_new_task_does_not_hide_what_history_shows() {
    let mut scenario = Scenario::new("", &[USERS, ORDERS], &[("users/snapshot", 420)]);
    scenario.at("00:10").expect(["00:01 trade new: SlaAtRisk orders/report"]);
}

#[test]
fn a_miss_fires_from_the_clock_whether_the_task_is_running_or_never_started() {
    for has_started in [true, false] {
        let mut scenario = Scenario::new("", &[USERS, ORDERS], &[]);
        scenario.forecasts = false;
        if has_started {
            scenario.at("06:00").succeed("users/snapshot");
        }
        scenario.at("07:00").expect(["00:16 ops new: ForecastStale"]);
        scenario.at("07:10").expect(["07:01 trade new: SlaMissed orders/report"]);
    }
}

#[test]
fn a_miss_takes_over_from_its_risk_and_ends_when_the_data_lands() {
    let mut scenario = Scenario::new(NEVER_SLOW, &[USERS, ORDERS], USUAL);
    scenario.at("06:50").succeed("users/snapshot").at("06:59").take_messages();
    scenario.at("07:30").expect(["07:00 trade new: SlaMissed orders/report"]);
    scenario.at("07:50").succeed("orders/report").at("08:00");
    scenario.expect(["07:50 trade recovered: SlaMissed orders/report"]);
    assert_eq!(scenario.alert_field("SlaMissed", "outcome"), "It landed 50m late.");
}

#[test]
fn a_narrow_miss_still_alerts() {
    let mut scenario = Scenario::new("", &[USERS, ORDERS], &[]);
    scenario.at("02:00").succeed("users/snapshot").at("07:00");
    scenario.now = time("07:00") + landfall_model::time::Millis::seconds(1);
    scenario.succeed("orders/report").at("07:20").expect([
        "07:00 trade new: SlaMissed orders/report",
        "07:06 trade recovered: SlaMissed orders/report",
    ]);
}

#[test]
fn a_failure_at_ten_past_one_is_a_risk_at_once_and_a_rerun_resolves_it() {
    let mut scenario = Scenario::new("", &[USERS, ORDERS], USUAL);
    scenario.at("01:10").fail("users/snapshot").at("01:30").expect([
        "01:10 people new: TaskFailed users/snapshot",
        "01:10 trade new: SlaAtRisk orders/report, TaskBlocked orders/report",
    ]);
    assert_eq!(scenario.alert_field("SlaAtRisk", "cause"), "users/snapshot has failed.");
    assert_eq!(scenario.alert_field("TaskFailed", "severity"), "critical");
    scenario.clear("users/snapshot").at("02:30").succeed("users/snapshot");
    scenario.at("03:30").succeed("orders/report").at("08:00");
    let messages = scenario.take_messages();
    assert!(messages.iter().all(|message| message.contains("recovered")), "{messages:?}");
    assert!(
        messages.iter().any(|message| message.contains("SlaAtRisk"))
            && scenario.firing().is_empty()
    );
}

#[test]
fn a_failure_threatens_a_run_that_has_not_ticked_without_any_forecast() {
    let later = ORDERS.replace("0 1", "0 5");
    let mut scenario = Scenario::new("", &[USERS, &later], &[]);
    scenario.at("01:09").forecasts = false;
    scenario.at("01:10").fail("users/snapshot").at("01:15").expect([
        "01:10 people new: TaskFailed users/snapshot",
        "01:10 trade new: SlaAtRisk orders/report",
    ]);
    scenario.forecasts = true;
    scenario.at("05:10").expect(["05:00 trade new: TaskBlocked orders/report"]);
}

#[test]
fn an_unrelated_edit_and_a_restart_leave_open_alerts_as_they_are() {
    let usual = [("users/snapshot", 420), ("orders/report", 60)];
    let mut scenario = Scenario::new(NEVER_SLOW, &[USERS, ORDERS], &usual);
    scenario.at("06:55").take_messages();
    let other = "name: audit\nschedule: '0 12 * * *'\ntasks: {check: {shell: 'true'}}";
    scenario
        .publish(NEVER_SLOW, &[other, USERS, ORDERS])
        .at("06:57")
        .restart()
        .at("06:59")
        .expect([]);
    assert_eq!(scenario.firing(), ["SlaAtRisk orders/report"]);
    scenario.at("07:10").restart().at("07:30").expect(["07:00 trade new: SlaMissed orders/report"]);
}

#[test]
fn a_resumed_workflows_old_runs_make_one_summary() {
    let hourly = "name: sync\nschedule: '0 * * * *'\nowner: trade
tasks: {copy: {shell: 'true', sla: {within: 10m}}}";
    let mut scenario = Scenario::new("", &[], &[]);
    scenario.paused = vec!["sync"];
    scenario.publish("", &[hourly]).at("05:20").expect([]).paused.clear();
    scenario.replan();
    for minute in ["05:22", "05:28", "05:34", "05:40", "05:46", "05:52"] {
        scenario.at(minute).succeed("sync/copy");
    }
    scenario.at("05:59").expect([
        "05:20 trade new: SlaMissed sync/copy",
        "05:52 trade recovered: SlaMissed sync/copy",
    ]);
}

#[test]
fn a_paused_upstream_is_named_as_the_cause() {
    let mut scenario = Scenario::new("", &[], USUAL);
    scenario.paused = vec!["users"];
    scenario.publish("", &[USERS, ORDERS]).at("02:00");
    scenario.expect(["00:00 trade new: SlaAtRisk orders/report"]);
    assert_eq!(scenario.alert_field("SlaAtRisk", "cause"), "The workflow users is paused.");
}

#[test]
fn a_recovery_is_sent_despite_a_later_silence() {
    let mut scenario = Scenario::new("", &[USERS, ORDERS], USUAL);
    scenario.at("01:10").fail("users/snapshot").at("01:30").take_messages();
    let matchers = vec!["owner=trade".parse().unwrap()];
    let silence = Silence { id: 1, matchers, starts_at: time("01:30"), ends_at: time("09:00") };
    scenario.muting.silences.push(silence);
    let messages = scenario.clear("users/snapshot").at("01:50").take_messages();
    assert!(
        messages.iter().any(|message| message.contains("trade recovered: SlaAtRisk")),
        "{messages:?}"
    );
}

#[test]
fn a_backfill_raises_no_sla_alert_and_a_test_run_raises_nothing() {
    let failures = ["TaskBlocked orders/report", "TaskFailed users/snapshot"];
    for (origin, expected) in [(Origin::Backfill, &failures[..]), (Origin::Test, &[])] {
        let mut scenario = Scenario::new(NEVER_SLOW, &[USERS, ORDERS], USUAL);
        scenario.origin = origin;
        scenario.replan().at("06:00").fail("users/snapshot").at("08:00");
        assert_eq!(scenario.firing(), expected);
        assert_eq!(scenario.take_messages().len(), expected.len());
    }
}
