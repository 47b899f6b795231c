//! Backoff, the fallback, and rate limits.

use std::collections::BTreeSet;

use landfall_alerting::{DeliveryState, Failure};
use landfall_model::time::{Millis, Moment};

use crate::scenario::Scenario;
use crate::{failed, time};

const WITH_FALLBACK: &str = "
owners: {trade: {HOOK}, bi: {CHAT}}
alerting: {receivers: {admin: {CHAT}}, fallback: admin, give_up_after: 2h}";

fn down() -> Failure {
    Failure::Transient("connection refused".into())
}

fn starts(scenario: &Scenario) -> Vec<Moment> {
    let mut starts: Vec<Moment> =
        scenario.tries.values().map(|attempt| attempt.started_at).collect();
    starts.sort();
    starts
}

#[test]
fn a_receiver_that_was_down_gets_everything_in_order() {
    let mut scenario = Scenario::new("owners: {trade: {HOOK}}");
    scenario.step = Millis::seconds(1);
    scenario.broken.insert("trade", down());
    scenario.firing([failed("w/a", "trade")]).at("00:10").firing([]).at("00:20").restart();
    let waits =
        starts(&scenario).windows(2).map(|pair| (pair[1] - pair[0]).0 / 1000).collect::<Vec<_>>();
    assert_eq!(waits[..8], [1, 2, 4, 8, 16, 32, 60, 60]);
    scenario.broken.clear();
    scenario.at("00:30").expect(["00:20:33 trade new: a", "00:20:33 trade recovered: -a"]);
}

#[test]
fn a_dead_channel_delays_no_other_and_its_messages_reach_the_fallback() {
    let mut scenario = Scenario::new(WITH_FALLBACK);
    scenario.broken.insert("trade", down());
    scenario.firing([failed("w/a", "trade"), failed("w/b", "trade"), failed("w/c", "bi")]);
    scenario.at("00:10").restart().at("03:00").expect([
        "00:00:30 bi new: c",
        "00:05:30 admin for trade new: a",
        "00:05:30 admin for trade new: b",
    ]);
    let failed =
        scenario.deliveries.values().filter(|delivery| delivery.state == DeliveryState::Failed);
    let ends: Vec<_> =
        failed.map(|delivery| (delivery.due_at, delivery.error.as_deref().unwrap())).collect();
    assert_eq!(ends, [(time("02:00:30"), "connection refused"); 2]);
}

#[test]
fn a_refused_message_goes_to_the_fallback_at_once_and_no_further() {
    let mut scenario = Scenario::new(WITH_FALLBACK);
    scenario.broken.insert("trade", Failure::Refused("unknown token".into()));
    scenario
        .firing([failed("w/a", "trade")])
        .at("01:00")
        .expect(["00:00:30 admin for trade new: a"]);
    scenario.broken.insert("admin", Failure::Refused("unknown token".into()));
    scenario.firing([]).at("02:00").expect([]);
    assert_eq!(scenario.tries.len(), 4);
}

#[test]
fn a_message_for_a_channel_that_was_removed_goes_to_the_fallback() {
    let mut scenario = Scenario::new(WITH_FALLBACK);
    scenario.broken.insert("trade", down());
    scenario.firing([failed("w/a", "trade")]).at("00:00:30");
    scenario.publish(&WITH_FALLBACK.replace("HOOK", "CHAT")).at("00:01");
    scenario.expect(["00:00:40 admin for trade new: a"]);
}

#[test]
fn a_service_that_throttles_is_left_alone_by_all_who_share_it() {
    let mut scenario = Scenario::new("owners: {trade: {CHAT}, bi: {CHAT}}");
    scenario.broken.insert("trade", Failure::Throttled("too fast".into(), Millis::minutes(10)));
    scenario.firing([failed("w/a", "trade")]).at("00:01").broken.clear();
    scenario.firing([failed("w/a", "trade"), failed("w/b", "bi")]).at("00:20");
    scenario.expect(["00:10:30 trade new: a", "00:10:30 bi new: b"]);
}

#[test]
fn a_backlog_for_people_becomes_one_message() {
    let mut scenario = Scenario::new("owners: {trade: {CHAT}}");
    scenario.firing((0..500).map(|n| failed(&format!("w/{n:03}"), "trade"))).at("01:00").expect([
        "00:00:30 trade new: 000",
        "00:00:30 trade new: 001",
        "00:00:30 trade new: 002",
        "00:00:30 trade new: 003",
        "00:00:30 trade new: 496 alerts",
    ]);
}

#[test]
fn a_shared_robots_rate_limit_holds_across_restarts_and_loses_nothing() {
    let owners: Vec<String> = (0..30).map(|n| format!("o{n}: {{CHAT}}")).collect();
    let mut scenario = Scenario::new(&format!("owners: {{{}}}", owners.join(", ")));
    scenario.step = Millis::seconds(1);
    scenario.firing((0..300).map(|n| failed(&format!("w/{n}"), &format!("o{}", n % 30))));
    scenario.at("00:00:40").restart().at("00:02").restart().at("00:10");
    let starts = starts(&scenario);
    assert_eq!(starts.len(), 150);
    assert!(starts.windows(21).all(|window| window[20] - window[0] > Millis::minutes(1)));
    let sent =
        scenario.deliveries.values().filter(|delivery| delivery.state == DeliveryState::Sent);
    let notified: BTreeSet<_> =
        sent.flat_map(|delivery| delivery.message.alerts()).map(|entry| &entry.id).collect();
    assert_eq!(notified.len(), 300);
}

#[test]
fn a_pager_gets_each_alert_alone_and_a_phone_no_recoveries() {
    let mut scenario = Scenario::new(
        "
alerting:
  receivers:
    pager: {http: {url: 'http://127.0.0.1/pager', per_alert: true}}
    phone: {http: {url: 'http://127.0.0.1/phone'}, send_resolved: false}
  route: {group_by: [], routes: [{receiver: pager, continue: true}, {receiver: phone}]}",
    );
    scenario.firing([failed("w/a", "x")]).at("01:00");
    scenario.expect(["00:00:30 pager new: a", "00:00:30 phone new: a"]);
    scenario.firing([failed("w/a", "x"), failed("w/b", "x")]).at("02:00");
    scenario.expect(["01:00:30 pager new: b", "01:00:30 phone new: a b"]);
    scenario.firing([failed("w/b", "x")]).expect(["02:00:00 pager recovered: -a"]);
}
