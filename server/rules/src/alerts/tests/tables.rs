//! Tables in alerts, and in the forecast.

use landfall_alerting::Silence;
use landfall_model::time::Millis;

use super::scenario::{Scenario, name_of, time};

const SETTINGS: &str = "tables: {mart.sales: {sla: {by: '07:00'}}}\n";

const INGEST: &str = "name: ingest\nschedule: '0 1 * * *'\nowner: people\ntasks:
  orders: {shell: 'true', writes: [ods.orders, ods.items]}
  users: {shell: 'true', writes: [ods.users]}";

const MART: &str = "name: mart\nschedule: '0 1 * * *'\nowner: trade\ntasks:
  sales: {shell: 'true', needs: [join], writes: [mart.sales]}
  join: {shell: 'true', needs: [ingest/orders, ingest/users], writes: [dwd.orders]}
  audit: {shell: 'true', needs: [ingest/orders], when: all_done, writes: [audit]}
  rescue: {shell: 'true', needs: [ingest/orders], when: any_failed, writes: [rescued]}";

fn scenario() -> Scenario {
    let usual = [
        ("ingest/orders", 60),
        ("ingest/users", 120),
        ("mart/join", 30),
        ("mart/sales", 30),
        ("mart/audit", 600),
        ("mart/rescue", 600),
    ];
    Scenario::new(SETTINGS, &[INGEST, MART], &usual)
}

#[test]
fn a_failure_lists_the_tables_that_it_holds_up_until_it_is_mended() {
    let mut scenario = scenario();
    scenario.at("01:10").fail("ingest/orders").at("01:20");
    let field = |name| scenario.alert_field("TaskFailed", name);
    assert_eq!(field("table"), "ods.items, ods.orders");
    assert_eq!(field("tables_held_up"), "ods.items, ods.orders, dwd.orders, mart.sales");
    assert_eq!(field("tables_held_up_zh"), "ods.items、ods.orders、dwd.orders、mart.sales");
    assert_eq!(field("holds_up"), "mart.sales (mart/sales)");
    assert_eq!(scenario.alert_field("SlaAtRisk", "table"), "mart.sales");
    assert_eq!(scenario.alert_field("SlaAtRisk", "tables_held_up"), "");
    scenario.clear("ingest/orders").at("02:20").succeed("ingest/orders").at("02:30");
    assert_eq!(scenario.alert_field("TaskFailed", "tables_held_up"), "");
}

#[test]
fn a_silence_on_a_table_covers_its_writer_and_what_that_causes() {
    for (matcher, told) in [("table=ODS.orders", 0), ("table=mart.sales", 2), ("table=ods", 2)] {
        let mut scenario = scenario();
        let (starts_at, ends_at) = (time("00:00"), time("09:00"));
        let matchers = vec![matcher.parse().unwrap()];
        scenario.muting.silences.push(Silence { id: 1, matchers, starts_at, ends_at });
        let mails = scenario.at("01:10").fail("ingest/orders").at("01:20").take_mails();
        assert_eq!(mails.len(), told, "{matcher}: {mails:?}");
        assert_eq!(mails.concat().contains("mart/sales"), matcher == "table=ods", "{mails:?}");
    }
}

#[test]
fn a_release_that_renames_a_table_does_not_raise_its_alert_again() {
    let mut scenario = scenario();
    scenario.at("01:10").fail("ingest/orders").at("01:20").take_messages();
    scenario.publish(SETTINGS, &[&INGEST.replace("ods.items", "ods.lines"), MART]);
    scenario.at("01:40").expect([]);
    assert_eq!(scenario.alert_field("TaskFailed", "table"), "ods.lines, ods.orders");
}

#[test]
fn a_delay_is_absorbed_while_another_upstream_is_still_running() {
    let mut scenario = scenario();
    let live = scenario.at("00:05").live_forecast.as_ref().unwrap();
    let (landings, minutes) = (live.landings(), |length: Millis| length.0 / 60_000);
    let slack = |table| {
        let source = landings.decisive(live.input.open_instances(table, None)).unwrap();
        let all = landings.slack_after(&[source]).into_iter().map(|slack| {
            let name = name_of(&live.snapshot.graph, slack.instance);
            (name, minutes(slack.until_delayed), slack.until_missed.map(minutes))
        });
        all.collect::<Vec<_>>()
    };
    let [sales, audit, join] = &slack("ods.orders")[..] else { panic!() };
    assert_eq!([&sales.0, &audit.0, &join.0], ["mart/sales", "mart/audit", "mart/join"]);
    assert!(audit.1 == 0 && (55..65).contains(&join.1) && sales.1 == join.1, "{audit:?} {join:?}");
    assert!((230..250).contains(&sales.2.unwrap()), "{sales:?}");
    let (_, delayed, missed) = slack("ods.users")[0];
    assert!(delayed == 0 && (170..190).contains(&missed.unwrap()), "{missed:?}");
}
