//! Alerts about the service itself, and about log lines.

use landfall_store::{HostUsage, LogMatchDetail, RunKey, WorkerLosses};

use super::scenario::{Scenario, time};
use super::{ORDERS, USERS, USUAL};

#[test]
fn a_queue_is_backed_up_once_tasks_have_waited_without_a_break() {
    let wide = "name: wide\nschedule: '0 1 * * *'
tasks: {a: {shell: 'true'}, b: {shell: 'true'}, c: {shell: 'true'}}";
    let mut scenario = Scenario::new("", &[wide], &[]);
    scenario.slots = [("default".to_owned(), 1)].into();
    scenario
        .replan()
        .at("01:20")
        .succeed("wide/a")
        .at("01:40")
        .expect(["01:30 ops new: QueueBackedUp"]);
    scenario.restart().at("01:50").succeed("wide/b").at("02:00");
    scenario.expect(["01:50 ops recovered: QueueBackedUp"]);
}

#[test]
fn a_host_recovers_only_with_room_to_spare() {
    let mut scenario =
        Scenario::new("monitoring: {free_disk: 1000MB, free_memory: 1000MB}", &[], &[]);
    for (until, megabytes, expected) in
        [("00:10", 1100, 0), ("00:20", 900, 2), ("00:30", 1100, 2), ("00:40", 1600, 0)]
    {
        let (free, total) = (megabytes * 1_000_000, 1 << 40);
        let usage = HostUsage {
            cpu: 0.0,
            memory_total: total,
            memory_free: free,
            disk_total: total,
            disk_free: free,
        };
        scenario.health.hosts.insert("etl-1".to_owned(), usage);
        assert_eq!(scenario.at(until).firing(), ["HostLowOnDisk", "HostLowOnMemory"][..expected]);
    }
}

#[test]
fn a_lost_idle_worker_alerts_until_it_returns() {
    let mut scenario = Scenario::new("", &[], &[]);
    scenario.health.lost.push("etl-1".to_owned());
    assert_eq!(scenario.at("03:00").expect(["00:01 ops new: WorkerLost"]).firing(), ["WorkerLost"]);
    scenario.health.lost.clear();
    assert_eq!(scenario.at("03:10").firing(), [""; 0]);
}

#[test]
fn a_stale_forecast_alert_survives_a_restart() {
    let mut scenario = Scenario::new("", &[USERS, ORDERS], USUAL);
    scenario.at("00:01").forecasts = false;
    scenario.at("00:30").restart().at("00:40").expect(["00:16 ops new: ForecastStale"]).forecasts =
        true;
    scenario.at("00:50").expect(["00:40 ops recovered: ForecastStale"]);
}

#[test]
fn invalid_files_alert_until_they_are_fixed() {
    let mut scenario = Scenario::new("", &[&USERS.replace("shell", "shel")], &[]);
    scenario.at("00:10").expect(["00:00 ops new: PublishRejected users"]);
    assert!(scenario.alert_field("PublishRejected", "log").contains("workflows/users.yaml:4:"));
    scenario.publish("", &[USERS]).expect(["00:10 ops recovered: PublishRejected users"]);
    scenario.rejection = Some("error: unknown key");
    scenario.at("00:20").expect(["00:11 ops new: PublishRejected"]);
}

#[test]
fn events_alert_once_and_end_without_a_message() {
    let rules = "monitoring: {log_rules: {empty: {match: '0 rows', alert: critical}}}";
    let mut scenario = Scenario::new(rules, &[], &[]);
    scenario.records.losses.push(WorkerLosses {
        worker: "local".into(),
        attempts: 2,
        last_at: time("00:00"),
    });
    scenario.records.log_matches.push(LogMatchDetail {
        run: RunKey(1),
        workflow: "orders".into(),
        task: "load".into(),
        owner: Some("trade".into()),
        rule: "empty".into(),
        line: "copied 0 rows".into(),
    });
    scenario.at("00:10");
    scenario.expect(["00:01 trade new: LogMatched orders/load", "00:01 ops new: WorkerLost"]);
    scenario.records = Default::default();
    assert_eq!(scenario.at("00:30").expect([]).firing(), [""; 0]);
}
