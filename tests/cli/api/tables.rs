//! Tables: their routes, their command, and their names in place of tasks.

use landfall_testing::eventually_blocking;
use serde_json::{Value, json};

use super::node::*;
use super::questions::{import_history, tonight};

const SETTINGS: &str = "tables: {mart.sales: {sla: {within: 3h}}}";

const TASKS: &str = "tasks:
  load: {shell: 'true', reads: [shop.orders], writes: [orders]}
  users: {shell: 'true', writes: ['s3://lake/a <b>?%20']}
  sales:
    shell: 'true'
    needs: [load, users]
    reads: [orders, 's3://lake/a <b>?%20']
    writes: [mart.sales]
    owner: finance";

fn seconds(time: &Value) -> i64 {
    time.as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_second()
}

#[test]
fn a_table_has_a_forecast_and_stands_for_its_writer_with_or_without_a_service() {
    let workflow = format!("name: orders\nowner: trade\n{}{TASKS}", tonight());
    let mut node = Node::with_settings(SETTINGS, &[("orders", &workflow)]);
    import_history(&node, &[("load", 1800), ("users", 3600), ("sales", 600)]);
    let sales = eventually_blocking("the history to be learned", || {
        Some(node.get("tables/mart.sales")).filter(|table| table["next"]["guess"] == false)
    });
    let next = &sales["next"];
    let after_tick = |key: &str| seconds(&next[key]) - seconds(&next["scheduled_at"]);
    assert!((4000..4400).contains(&after_tick("end_p50")), "{next}");
    assert!(after_tick("end_p10") <= after_tick("end_p90") && after_tick("deadline") == 10_800);
    assert!(next["on_time_probability"].as_f64().unwrap() > 0.9 && next["at_risk"] == false);
    assert_eq!(
        (&sales["owner"], &sales["last_landed_at"]),
        (&json!("finance"), &json!("2026-03-20T00:10:00+00:00"))
    );
    assert_eq!(column(&sales["upstream"], "steps"), ["1", "1", "2"]);

    let first = node.get("tables?limit=3");
    assert_eq!(column(&first["items"], "name"), ["mart.sales", "orders", "s3://lake/a <b>?%20"]);
    let rest = node.get(&format!("tables?cursor={}", first["next"].as_str().unwrap()));
    assert_eq!(column(&rest["items"], "readers"), [r#"["orders/load"]"#]);
    assert_eq!(column(&node.json("tables --owner trade --search ORD"), "id"), ["orders"]);
    let awkward = node.sandbox.output(&["tables", "s3://lake/a <b>?%20"]);
    assert!(awkward.contains("orders/users") && awkward.contains("any delay"), "{awkward}");
    assert_fails(node.run("tables mart.sale"), 2, "no task reads or writes a table named");

    let impact = &node.get("tables/orders")["impact"][0];
    assert_eq!(impact["tables"], json!(["mart.sales"]));
    let slack = ["delayed_after_s", "missed_after_s"].map(|key| impact[key].as_f64().unwrap());
    assert!((slack[0] - 1800.0).abs() < 200.0 && (slack[1] - 8400.0).abs() < 300.0, "{impact}");

    let takes_tables = |node: &Node| {
        // The workflow has the same name, but only a task or a table can be explained.
        assert_eq!(node.json("explain --task orders")["explanation"]["task"], "load");
        assert!(node.output("explain --table MART.sales").contains("mart.sales (orders/sales)"));
        let on_time = |change: &str| {
            let sla = node.json(&format!("what-if {change}"))["slas"][0].clone();
            assert_eq!(sla["tables"], json!(["mart.sales"]));
            sla["after"]["on_time_probability"].as_f64().unwrap() > 0.5
        };
        assert!(on_time("--slower table:orders=4") && !on_time("--slower orders=4"));
        assert!(!on_time("--fail mart.sales"));
        assert_fails(node.run("what-if --fail shop.orders"), 2, "`shop.orders` is not");
    };
    takes_tables(&node);
    node.stop();
    takes_tables(&node);
    let offline = node.json("tables orders");
    assert_eq!(column(&offline["downstream"], "id"), ["mart.sales"]);
    assert!(offline["next"].is_null());
    assert!(node.output("tables .").contains("orders/load"));
}

#[test]
fn a_failure_names_its_tables_and_the_rerun_enters_their_record() {
    let workflow = "name: orders\nowner: trade\ntasks:
  load: {shell: 'test -e $HERE/open', writes: [ods.orders]}
  sales: {shell: 'echo rows=42 >> $LANDFALL_OUTPUT', needs: [load], writes: [mart.sales]}";
    let node = Node::with_settings(SETTINGS, &[("orders", workflow)]);
    node.output("trigger orders");
    let failure = eventually_blocking("an alert", || {
        let alerts = node.get("alerts?table=ods.orders&alertname=TaskFailed");
        Some(alerts["items"][0]["annotations"].clone()).filter(|own| own["holds_up"].is_string())
    });
    assert_eq!(failure["tables_held_up"], "ods.orders, mart.sales");
    assert!(node.output("alerts list --table ods.orders").contains("ods.orders (orders/load)"));
    eventually_blocking("both tables to be in trouble", || {
        let tables = node.get("tables?in_trouble=true")["items"].clone();
        let states = [0, 1].map(|index| tables[index]["next"]["state"].clone());
        (states == ["blocked", "failed"]).then_some(())
    });
    let (operator, silence) = (node.token("operator:finance"), "POST silences");
    let by_table = json!({"matchers": ["table=ods.orders"], "duration": "1h"});
    assert_refused(node.call(&operator, silence, by_table.clone()), 403, "owner=NAME");
    assert!(node.ask(silence, by_table)["matches"].as_u64().unwrap() >= 2);

    node.sandbox.write("open", "");
    node.output("clear orders/load");
    let sales = eventually_blocking("an outcome", || {
        Some(node.get("tables/mart.sales")).filter(|table| table["slas_met"] == 1)
    });
    assert_eq!(column(&sales["landings"], "rows"), ["42"]);
    assert_eq!(sales["last_landed_at"], sales["landings"][0]["landed_at"]);
    assert_eq!(column(&node.json("slas --table mart.sales"), "tables"), [r#"["mart.sales"]"#]);
    assert_eq!(node.json("slas --table ods.orders"), json!([]));
    assert_eq!(column(&node.json("slas --task mart.sales"), "task"), ["sales"]);
    assert!(sales["failure"].is_null(), "{sales}");
    let past = node.json("explain --last --task mart.sales");
    assert_eq!(past["retrospective"]["tables"], json!(["mart.sales"]));
}

#[test]
fn a_failure_without_an_sla_shows_until_a_later_run_succeeds() {
    let workflow = "name: orders\ntasks: {load: {shell: 'test -e $HERE/open', writes: [ods]}}";
    let node = Node::with_settings("", &[("orders", workflow)]);
    assert_eq!(node.run("trigger orders --wait").status, 1);
    assert!(node.output("tables --in-trouble").contains("failed in run 1: orders/load"));
    assert!(node.get("/tables/ods").to_string().contains("A run has not written it"));
    node.sandbox.write("open", "");
    node.output("trigger orders --wait");
    assert!(node.get("tables/ods")["failure"].is_null());
}

#[test]
fn an_observed_writer_gets_its_tables_sla() {
    let settings = format!(
        "{SETTINGS}\nsources: {{cron: {{workflows: {{night: {{tasks: {{a: {{writes: [mart.sales]}}}}}}}}}}}}"
    );
    let node = Node::with_settings(&settings, &[]);
    assert_eq!(node.get("tables")["items"], json!([]));
    let night = json!({"name": "night", "schedule": "0 1 * * *", "tasks": [{"name": "a"}]});
    node.ask("POST sources/cron/push", json!({"workflows": [night]}));
    let next = eventually_blocking("a forecast", || {
        Some(node.get("tables")["items"][0]["next"].clone()).filter(Value::is_object)
    });
    assert_eq!(next["task"], "a");
    assert_eq!(seconds(&next["deadline"]) - seconds(&next["scheduled_at"]), 3 * 3600);
}
