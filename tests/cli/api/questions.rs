//! `explain`, `what-if` and the effect of publishing, asked of a running service.

use std::fmt::Write as _;

use landfall_testing::eventually_blocking;
use serde_json::{Value, json};

use super::node::*;

/// A schedule whose next tick is five to six hours away.
pub(super) fn tonight() -> String {
    let hour = jiff::Timestamp::now().as_second() / 3600;
    format!("schedule: '0 {} * * *'\ntimezone: UTC\n", (hour + 6) % 24)
}

/// Imports twenty runs of `orders`, in which its tasks took these seconds.
pub(super) fn import_history(node: &Node, tasks: &[(&str, u32)]) {
    let mut file = String::from("workflow,task,scheduled_at,duration_s\n");
    for (day, (task, seconds)) in
        (1..=20).flat_map(|day| tasks.iter().map(move |entry| (day, entry)))
    {
        writeln!(file, "orders,{task},2026-03-{day:02},{seconds}").unwrap();
    }
    node.sandbox.write("copy/history.csv", file);
    node.output("import . --history copy/history.csv");
}

/// With one slot in `db`, `report` lands after 70 minutes.
fn contended(within: &str) -> String {
    format!(
        "name: orders\nowner: trade\n{}tasks:
  north: {{shell: 'true', pool: db}}
  south: {{shell: 'true', pool: db}}
  report: {{shell: 'true', needs: [north, south], sla: {{within: {within}}}}}",
        tonight()
    )
}

fn node(within: &str) -> Node {
    let node = Node::with(&[("orders", &contended(within))]);
    import_history(&node, &[("north", 1800), ("south", 1800), ("report", 600)]);
    let is_learned = || (node.get("estimate?task=orders/report")["runs"] == 20).then_some(());
    eventually_blocking("the history to be learned", is_learned);
    node
}

/// The chance of the first SLA before and after, as whole tenths.
fn shift(compared: &Value) -> [u8; 2] {
    let chance = |side: &str| compared["slas"][0][side]["on_time_probability"].as_f64().unwrap();
    ["before", "after"].map(|side| (chance(side) * 10.0).round() as u8)
}

#[test]
fn an_sla_at_risk_is_explained_and_its_alert_carries_the_best_remedy() {
    let node = node("55m");
    let diagnosis = node.get("explain");
    let (explanation, best) = (&diagnosis["explanation"], &diagnosis["remedies"][0]);
    assert_eq!(
        (&explanation["task"], &explanation["slot_waits"][0]["pool"]),
        (&json!("report"), &json!("db"))
    );
    assert!(explanation["end"][1].as_str().unwrap().ends_with("+08:00"), "{explanation}");
    assert_eq!(best["action"], "1 more slot in pool `db`");
    assert_eq!(shift(&node.ask("POST what-if", json!({"changes": best["changes"]}))), [0, 10]);
    assert!(node.get("explain?remedies=false")["remedies"].is_null());
    let text = node.output("explain --task orders/report");
    assert!(text.contains("What would help") && text.contains("history"), "{text}");

    let is_remedied =
        || node.get("alerts").to_string().contains("Try this: 1 more slot").then_some(());
    eventually_blocking("an alert with a remedy", is_remedied);
    let alerts = node.get("alerts").to_string();
    assert!(alerts.contains("pool:db") && alerts.contains("for a slot in the pool db"), "{alerts}");
    assert_eq!(explanation["slot_waits"].as_array().unwrap().len(), 1, "{explanation}");
}

#[test]
fn a_missed_sla_keeps_a_root_cause_that_has_since_ended() {
    let workflow = "name: orders\ntasks:
  extract: {shell: 'until [ -e $HERE/open ]; do sleep 0.05; done'}
  report: {shell: sleep 100, needs: [extract], sla: {within: 20s}}";
    let node = Node::with(&[("orders", workflow)]);
    import_history(&node, &[("extract", 1), ("report", 22)]);
    node.output("trigger orders");
    let wait_for_alert = |texts: &[&str]| {
        let has_all = |alert: &Value| texts.iter().all(|word| alert.to_string().contains(word));
        let alerts = || node.get("alerts")["items"].as_array().unwrap().clone();
        eventually_blocking(texts[0], || alerts().into_iter().find(has_all))
    };
    wait_for_alert(&["SlaAtRisk", "orders/extract"]);
    node.sandbox.write("open", "");
    let miss = wait_for_alert(&["SlaMissed", "orders/extract ran"]);
    assert_eq!(miss["labels"]["root_cause"], "orders/extract");
}

#[test]
fn the_first_forecast_already_uses_the_planned_priorities() {
    let workflow = format!(
        "name: orders\n{}defaults: {{pool: db}}\ntasks:
  bulk: {{shell: 'true', sla: {{within: 5h, importance: 5}}}}
  report: {{shell: 'true', sla: {{within: 30m}}}}",
        tonight()
    );
    let node =
        Node::with_settings("prioritize: forecast\npools: {db: 1}", &[("orders", &workflow)]);
    import_history(&node, &[("bulk", 3600), ("report", 60)]);
    let first = eventually_blocking("a forecast from the history", || {
        let row = node.get("forecast?task=report")["items"][0].clone();
        (row["duration_p50"].as_f64()? < 70.0 && row["duration_p90"].as_f64()? < 90.0)
            .then_some(row)
    });
    assert!(first["on_time_probability"].as_f64().unwrap() > 0.9, "{first}");
}

#[test]
fn what_if_uses_the_live_forecast_and_names_invalid_changes() {
    let node = node("2h");
    assert_eq!(shift(&node.json("what-if --slower orders/north=4")), [10, 0]);
    assert_eq!(shift(&node.json("what-if --lose-worker local")), [10, 0]);
    assert_fails(node.run("what-if --lose-worker nobody"), 2, "no worker is named `nobody`");
    assert_fails(node.run("what-if --pool bd=2"), 2, "a pool named `bd`");
    assert_fails(node.run("explain --task orders/reprot"), 2, "`orders/reprot` is no");
    assert_fails(node.run("what-if --lose-worker local --seed 1"), 2, "needs a running service");
    let misspelt = json!({"changes": [{"change": "pool", "name": "db", "slots": 2, "slot": 1}]});
    assert_refused(node.call(ADMIN, "POST what-if", misspelt), 400, "unknown field `slot`");
}

#[test]
fn the_effect_of_a_change_on_slas_is_shown_before_and_after_it_is_published() {
    let node = node("2h");
    let renamed = contended("55m")
        .replace("north", "upper")
        .replace("upper: {", "upper: {renamed_from: north, ");
    node.sandbox.write("copy/draft/workflows/orders.yaml", renamed);
    node.sandbox.write("copy/draft/landfall.yaml", "pools: {db: 1}");
    let compared = node.json("what-if --definitions copy/draft");
    assert_eq!(shift(&compared), [10, 0]);
    let [before, after] = ["before", "after"].map(|side| {
        compared["slas"][0][side]["end"][1].as_str().unwrap().parse::<jiff::Timestamp>().unwrap()
    });
    assert!(
        before.duration_until(after).as_secs().abs() < 60,
        "the renamed task keeps its history"
    );
    assert_eq!(shift(&node.json("what-if --definitions copy/draft --pool db=2")), [10, 10]);

    let moves = |text: String| assert!(text.contains("SLAs that move: 1 of 1"), "{text}");
    moves(node.output("publish copy/draft --dir . --dry-run"));
    assert_eq!(column(&node.json("releases"), "id"), ["1"]);
    moves(node.output("publish copy/draft --dir ."));
    moves(node.output("releases diff"));
}

/// Whether `report` meets its SLA. `bulk` comes first by every rule but the forecast's.
fn meets_its_sla(policy: &str) -> bool {
    let workflow = "name: orders\ndefaults: {pool: db}\ntasks:
  gate: {shell: 'until [ -e $HERE/open ]; do sleep 0.05; done'}
  bulk: {shell: sleep 21, needs: [gate], priority: 9, sla: {within: 1h, importance: 2}}
  report: {shell: sleep 0.2, needs: [gate], sla: {within: 20s}}";
    let node = Node::with_settings(
        &format!("prioritize: {policy}\npools: {{db: 1}}"),
        &[("orders", workflow)],
    );
    import_history(&node, &[("gate", 1), ("bulk", 21), ("report", 1)]);
    node.output("trigger orders");
    eventually_blocking("a forecast", || {
        let row = node.get("priorities?task=report")["items"][0].clone();
        (!row.is_null() && (policy == "declared" || !row["promotion"].is_null())).then_some(())
    });
    let why = node.output("why orders/report");
    assert_eq!(
        why.contains("moved up for the SLA of orders/report"),
        policy == "forecast",
        "{why}"
    );
    node.sandbox.write("open", "");
    eventually_blocking("an outcome", || node.json("slas --task report")[0]["met"].as_bool())
}

#[test]
fn real_processes_meet_an_sla_under_forecast_and_miss_it_under_declared() {
    assert!(meets_its_sla("forecast"));
    assert!(!meets_its_sla("declared"));
}

#[test]
fn a_pages_what_if_applies_to_the_run_on_that_page() {
    let workflow = "name: orders\nschedule: '0 */6 * * *'\ntasks:
  extract: {shell: 'true'}
  report: {shell: 'true', needs: [extract], sla: {within: 2h}}";
    let node = Node::with(&[("orders", workflow)]);
    let rows = node.get("forecast?task=report");
    let third: jiff::Timestamp =
        rows["items"][2]["scheduled_at"].as_str().unwrap().parse().unwrap();
    let line = format!("POST /previews/what-if/orders/report?tick={}", third.as_millisecond());
    let page = node.ask(&line, json!({"change": "failed", "subject": "orders/extract"}));
    let listed: Vec<_> = page.as_str().unwrap().split("orders/report").skip(1).collect();
    assert!(listed.len() == 1 && listed[0].contains("never"), "{page}");
}
