//! Tasks that fail, are blocked, or cannot start.

use landfall_model::state::InstanceState;
use landfall_scheduler::dispatch::NextStep;

use super::scenario::Scenario;
use super::{ORDERS, USERS, USUAL};

/// A workflow whose tasks all need `users/snapshot`, half of them by way of another.
fn dependants(owner: &str, count: usize) -> String {
    let tasks = (0..count).map(|number| match number % 2 {
        0 => format!("  t{number}: {{shell: 'true', needs: [users/snapshot]}}\n"),
        _ => format!("  t{number}: {{shell: 'true', needs: [t{}]}}\n", number - 1),
    });
    let tasks: String = tasks.collect();
    format!("name: of_{owner}\nschedule: '0 1 * * *'\nowner: {owner}\ntasks:\n{tasks}")
}

#[test]
fn one_failure_that_blocks_fifty_tasks_makes_one_message_for_each_owner() {
    let [people, trade, money] =
        [("people", 10), ("trade", 19), ("money", 20)].map(|entry| dependants(entry.0, entry.1));
    let mut scenario = Scenario::new("", &[USERS, ORDERS, &people, &trade, &money], USUAL);
    let mut messages = scenario.at("01:10").fail("users/snapshot").at("06:00").take_messages();
    messages.sort();
    let summary = messages
        .iter()
        .map(|message| (message.split(' ').nth(1).unwrap(), message.matches("Blocked").count()));
    assert_eq!(summary.collect::<Vec<_>>(), [("money", 20), ("people", 10), ("trade", 20)]);
    assert!(messages[1].contains("TaskFailed") && messages[2].contains("SlaAtRisk"));
}

#[test]
fn a_flood_of_alike_alerts_is_counted_and_not_listed() {
    let mut scenario = Scenario::new("", &[USERS, &dependants("trade", 150)], USUAL);
    assert_eq!(scenario.at("01:01").fail("users/snapshot").at("01:20").take_messages().len(), 2);
    assert_eq!(scenario.firing().len(), 101);
}

#[test]
fn an_attempt_that_is_retried_is_no_failure_however_it_ended() {
    let flaky = USERS.replace("'true'", "'true', retries: 2, retry_delay: 2m, timeout: 10m");
    let mut scenario = Scenario::new("", &[&flaky, ORDERS], USUAL.split_at(1).1);
    let until = scenario.at("01:05").now;
    scenario.end("users/snapshot", NextStep::Defer { until }).at("01:06").fail("users/snapshot");
    // The third attempt starts at 01:08 and times out.
    scenario.at("01:25").succeed("users/snapshot").at("02:00").expect([]);
}

#[test]
fn a_slow_task_that_fails_sends_no_recovery() {
    let mut scenario = Scenario::new("", &[USERS], &[("users/snapshot", 10)]);
    scenario.at("01:30").restart().at("01:40").fail("users/snapshot").at("02:00").expect([
        "01:20 people new: TaskSlow users/snapshot",
        "01:40 people new: TaskFailed users/snapshot",
    ]);
}

#[test]
fn an_unfixed_failure_expires_without_a_false_recovery() {
    let mut scenario = Scenario::new("monitoring: {keep_firing: 2h}", &[USERS, ORDERS], USUAL);
    scenario.at("01:10").fail("users/snapshot").at("07:30").take_messages();
    assert_eq!(scenario.firing(), ["SlaMissed orders/report"]);
    assert_eq!(scenario.at("09:30").expect([]).firing(), [""; 0]);
}

#[test]
fn a_later_success_resolves_a_failure_only_after_it_is_sent() {
    let minutely =
        "name: poll\nschedule: '0-1 1 * * *'\nowner: trade\ntasks: {it: {shell: 'true'}}";
    let mut scenario = Scenario::new("", &[minutely], &[]);
    scenario.at("01:01").fail("poll/it").succeed("poll/it").at("01:30").expect([
        "01:01 trade new: TaskFailed poll/it",
        "01:07 trade recovered: TaskFailed poll/it",
    ]);
    assert_eq!(scenario.alert_field("TaskFailed", "outcome"), "A later run has succeeded.");
}

#[test]
fn a_failure_superseded_during_an_outage_is_sent_once() {
    let minutely =
        "name: poll\nschedule: '0-1 1 * * *'\nowner: trade\ntasks: {rows: {shell: 'true'}}";
    let mut scenario = Scenario::new("", &[minutely], &[]);
    scenario.at("01:01").is_watched = false;
    scenario.fail("poll/rows").succeed("poll/rows").at("01:30").is_watched = true;
    scenario.restart().at("02:00").restart().at("02:30").expect([
        "01:30 trade new: TaskFailed poll/rows",
        "01:36 trade recovered: TaskFailed poll/rows",
    ]);
}

#[test]
fn a_resolved_flood_is_not_resent_after_a_restart() {
    let tasks: String =
        (0..150).map(|number| format!("  t{number}: {{shell: 'true', needs: first}}\n")).collect();
    let wide = format!(
        "name: wide\nschedule: '0-1 1 * * *'\nowner: trade\ntasks:\n  first: {{shell: 'true'}}\n{tasks}"
    );
    let mut scenario = Scenario::new("", &[&wide], &[]);
    scenario.forecasts = false;
    scenario.at("01:01").fail("wide/first").succeed("wide/first");
    for number in 0..150 {
        scenario.succeed(&format!("wide/t{number}"));
    }
    assert!(scenario.at("01:30").take_messages().concat().contains("TaskBlocked"));
    assert!(!scenario.restart().at("02:00").take_messages().concat().contains("TaskBlocked"));
}

#[test]
fn a_cancelled_task_alerts_only_on_its_effects() {
    let mut scenario = Scenario::new("", &[USERS, ORDERS], USUAL);
    scenario.at("01:10").end("users/snapshot", NextStep::End(InstanceState::Cancelled)).at("01:20");
    scenario.expect(["01:10 trade new: SlaAtRisk orders/report, TaskBlocked orders/report"]);
    assert_eq!(scenario.alert_field("TaskBlocked", "cause"), "users/snapshot was cancelled.");
}

#[test]
fn the_owner_is_notified_if_no_worker_can_run_a_task() {
    let mut scenario = Scenario::new("", &[&USERS.replace("'true'", "'true', queue: gpu")], &[]);
    scenario.slots = [("default".to_owned(), 4)].into();
    scenario.replan().at("01:10").expect([
        "00:02 people new: TaskLikelyToFail users/snapshot",
        "01:01 people new: NoWorker users/snapshot",
    ]);
    assert_eq!(scenario.alert_field("NoWorker", "root_cause"), "queue:gpu");
    scenario.slots.insert("gpu".to_owned(), 1);
    scenario.replan().at("01:20").expect(["01:10 people recovered: NoWorker users/snapshot"]);
}

#[test]
fn the_owner_is_notified_of_a_missing_upstream_run() {
    let manual = USERS.replace("schedule: '0 1 * * *'\n", "");
    let mut scenario = Scenario::new("", &[&manual, ORDERS], &[]);
    scenario.at("02:00");
    scenario.expect(["01:00 trade new: SlaAtRisk orders/report, UpstreamMissing orders/report"]);
    assert_eq!(
        scenario.alert_field("UpstreamMissing", "remedy"),
        "To run it: landfall backfill users --from 2026-03-01 --to 2026-03-01 --existing keep"
    );
}

#[test]
fn a_late_start_alert_names_the_full_pool() {
    let hog = "name: hog\nschedule: '30 0 * * *'\ntasks: {it: {shell: 'true', pool: db}}";
    let pooled = ORDERS.replace("needs: [users/snapshot]", "pool: db");
    let mut scenario = Scenario::new("pools: {db: 1}", &[hog, &pooled], USUAL);
    assert!(!scenario.at("05:30").firing().contains(&"TaskNotStarted orders/report".to_owned()));
    assert!(scenario.at("06:10").firing().contains(&"TaskNotStarted orders/report".to_owned()));
    assert_eq!(scenario.alert_field("TaskNotStarted", "root_cause"), "pool:db");
    assert_eq!(scenario.alert_field("SlaAtRisk", "root_cause"), "pool:db");
    assert_eq!(scenario.succeed("hog/it").firing(), ["SlaAtRisk orders/report"]);
}
