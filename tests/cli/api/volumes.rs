//! Tasks that succeed with far too few or too many rows.

use std::fmt::Write as _;

use landfall_testing::eventually_blocking;

use super::node::*;
use crate::sandbox::Sandbox;

const ORDERS: &str = r#"
name: orders
schedule: "0 1 1 1 *"
tasks:
  load:
    shell: echo rows={{ params.rows }} > "$LANDFALL_OUTPUT"
    params: {rows: 1000}
    retries: 2
    on_volume_anomaly: fail
  report: {shell: 'test {{ outputs.load.rows }} -gt 0', needs: load}
"#;

#[test]
fn a_run_fails_on_its_volume_until_someone_confirms_the_count() {
    let node = Node::with(&[("orders", ORDERS)]);
    (0..5).for_each(|_| drop(node.output("trigger orders --wait")));
    assert_eq!(node.run("trigger orders --param rows=90 --wait").status, 1);
    node.wait_for_states("orders", &["failed", "blocked"]);
    let alert = eventually_blocking("the alert", || {
        let alerts = node.get("alerts")["items"].as_array()?.clone();
        alerts.into_iter().find(|alert| alert["labels"]["alertname"] == "VolumeAnomaly")
    });
    assert!(alert.to_string().contains("It wrote 90 rows, where about 1000 are usual"), "{alert}");
    assert_eq!(node.json("attempts orders/load").as_array().unwrap().len(), 1);

    node.output("mark orders/load --as success");
    node.wait_for_states("orders", &["success", "success"]);
    node.output("trigger orders --param rows=95 --wait");
    assert_eq!(node.run("trigger orders --param rows=50000 --wait").status, 1);
}

#[test]
fn by_default_the_task_succeeds_and_an_alert_fires() {
    let workflow = ORDERS.replace("    on_volume_anomaly: fail\n", "");
    let node = Node::with(&[("orders", &workflow)]);
    (0..5).for_each(|_| drop(node.output("trigger orders --wait")));
    node.output("trigger orders --param rows=20000 --wait");
    let alerts = eventually_blocking("the alert", || {
        Some(node.get("alerts").to_string()).filter(|alerts| alerts.contains("VolumeAnomaly"))
    });
    assert!(alerts.contains("It wrote 20000 rows") && alerts.contains("not held back"), "{alerts}");
}

#[test]
fn a_foreground_run_is_judged_by_imported_counts_of_its_weekday() {
    let workflow = ORDERS.replace("0 1 1 1 *", "0 1 * * *");
    let sandbox = Sandbox::with(&[("landfall.yaml", ""), ("workflows/orders.yaml", &workflow)]);
    let mut history = String::from("workflow,task,scheduled_at,duration_s,rows_written\n");
    for day in 1..=28 {
        // 2 March 2026 is a Monday, on which the run works on Sunday's data.
        let rows = if day % 7 == 2 { 100 } else { 5000 };
        writeln!(history, "orders,load,2026-03-{day:02} 01:00,60,{rows}").unwrap();
    }
    sandbox.write("history.csv", history);
    sandbox.output(&["import", ".", "--history", "history.csv"]);
    let run = |ds| sandbox.run(&["run", ".", "orders", "--ds", ds, "--param", "rows=110"]);
    assert_eq!(run("2026-03-29").status, 0);
    assert_fails(run("2026-03-30"), 1, "too few rows: 110, where about 5000 are usual");
    // A date before the history is compared with the runs after it.
    assert_fails(run("2026-02-25"), 1, "too few rows");
    let exported = sandbox.output(&["export", "."]);
    assert!(exported.contains(",rows_written") && exported.contains(",5000"), "{exported}");
}

#[test]
fn a_backfill_of_a_frequent_workflow_is_judged_by_the_time_of_day() {
    let node = Node::with(&[("orders", &ORDERS.replace("0 1 1 1 *", "0 6,18 * * *"))]);
    let mut history = String::from("workflow,task,scheduled_at,duration_s,rows_written\n");
    for day in 1..=14 {
        for (hour, rows) in [("06", 20_000), ("18", 1000)] {
            writeln!(history, "orders,load,2026-03-{day:02} {hour}:00,60,{rows}").unwrap();
        }
    }
    node.sandbox.write("copy/history.csv", history);
    node.output("import . --history copy/history.csv");
    node.output("backfill orders --from 2026-03-16 --to 2026-03-16");
    let states = eventually_blocking("both runs to end", || {
        let mut states = column(&node.json("runs orders --origin backfill"), "state");
        states.sort();
        let ended = states.iter().filter(|state| ["failed", "success"].contains(&state.as_str()));
        (ended.count() == 2).then_some(states)
    });
    assert_eq!(states, ["failed", "success"]);
}
