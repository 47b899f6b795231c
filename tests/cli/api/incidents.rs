//! An incident under `landfall serve`, from the failure to the post-mortem.

use landfall_testing::eventually_blocking;
use serde_json::{Value, json};

use super::node::*;

const SETTINGS: &str = "
owners: {people: {webhook: {url: 'http://127.0.0.1:1/'}}}
alerting: {route: {group_wait: 0s}}";

const ORDERS: &str = "name: orders\ntasks:
  load: {shell: 'test -e $HERE/open || { echo No space left on device; exit 1; }', owner: people}
  report: {shell: 'true', needs: [load], owner: trade, sla: {within: 3s}}";

#[test]
fn an_incident_records_its_cause_what_people_did_and_the_miss() {
    let mut node = Node::with_settings(SETTINGS, &[("orders", ORDERS)]);
    node.output("trigger orders");
    let alert = |node: &Node, name: &str| {
        eventually_blocking(name, || {
            node.get(&format!("alerts?alertname={name}"))["items"].get(0).cloned()
        })
    };
    assert_eq!(alert(&node, "SlaMissed")["labels"]["root_cause"], "orders/load");
    let failure = alert(&node, "TaskFailed");
    assert_eq!(failure["labels"]["severity"], "critical");
    for comment in ["<b>looking", "freed-the-disk"] {
        node.output(&format!("alerts ack {} --comment {comment}", failure["id"].as_str().unwrap()));
    }
    assert_eq!(
        alert(&node, "TaskFailed")["acknowledged"]["comment"],
        "<b>looking\n@local: freed-the-disk"
    );
    eventually_blocking("a message", || node.get("incidents/1")["told_at"].as_str().map(drop));
    assert!(node.output("alerts silence task=load --for 1h").ends_with("that it matches: 3.\n"));

    node.crash();
    node.restart();
    node.sandbox.write("open", "");
    let rerun = failure["annotations"]["rerun"].as_str().unwrap();
    node.output(rerun.strip_prefix("landfall ").unwrap());
    let closed = || Some(node.get("incidents/1")).filter(|incident| incident["state"] == "closed");
    let incident = eventually_blocking("the incident to close", closed);
    let facts =
        ["root", "owner", "acknowledged_by", "mended_by", "misses"].map(|key| &incident[key]);
    assert_eq!(json!(facts), json!(["orders/load", "people", "@local", "@local", 1]));
    assert_eq!(incident["landed_at"], incident["held_up"][0]["landed_at"]);
    assert_eq!(column(&node.json("incidents --owner trade"), "id"), ["1"]);
    assert_eq!(node.json("incidents --open"), json!([]));
    for (text, found) in [("RS/lo", 1), ("REPORT", 1), ("other", 0)] {
        assert_eq!(column(&node.json(&format!("incidents --search {text}")), "id").len(), found);
        let html = node.ask(&format!("GET /incidents?search={text}"), Value::Null).to_string();
        assert_eq!(html.contains("/incidents/1"), found > 0, "{text}");
    }
    let text = node.output("incidents 1");
    for part in [
        "orders/load failed: Disk full",
        "Mended by @local",
        "| orders/report | trade |",
        "freed-the-disk",
    ] {
        assert!(text.contains(part), "{text}");
    }
    assert_fails(node.run("incidents 2"), 2, "there is no incident 2");

    let landed = || {
        Some(node.json("slas")[0].clone()).filter(|miss| miss["lateness_seconds"] != Value::Null)
    };
    let miss = eventually_blocking("the landing", landed);
    assert_eq!(
        json!([miss["cause"], miss["cause_owner"], miss["incident"]]),
        json!(["orders/load", "people", 1])
    );
    for page in ["/incidents", "/incidents/1", "/slas", "/slas/orders/report"] {
        let html = node.ask(&format!("GET {page}"), Value::Null).to_string();
        assert!(html.contains("orders/load") && html.contains("people"), "{page}: {html}");
        assert!(!html.contains("<b>looking"), "{page}");
    }
    let metric = r#"landfall_sla_misses_by_cause_owner{cause_owner="people",owner="trade"} 1"#;
    assert!(node.ask("GET /metrics", Value::Null).as_str().unwrap().contains(metric));
}

#[test]
fn the_cause_of_a_miss_is_shown_in_words() {
    let late = "schedule: '@daily'\nstart: 2026-03-01\ncatch_up: latest
tasks: {load: {shell: 'true', sla: {within: 1s}}}";
    let node = Node::with(&[("daily", late)]);
    let has_cause = || node.get("sla-outcomes")["items"][0]["cause"] == "resumed:daily";
    eventually_blocking("the cause", || has_cause().then_some(()));
    let html = node.ask("GET /slas", Value::Null).to_string();
    assert!(html.contains("daily started late") && !html.contains("resumed:"), "{html}");
}
