//! Forecasts of the runs that other runs will start.

use std::fmt::Write as _;

use jiff::Timestamp;
use serde_json::Value;

use super::node::*;
use super::questions::{import_history, tonight};
use crate::sandbox::Sandbox;

const INGEST: &str = "
schedule: '0 1 * * *'
tasks:
  other: {shell: x, pool: db}
  load: {shell: x, pool: db, writes: ods.orders}
  close: {shell: x, if: ds == (ds | month_end), writes: ods.months}
";

/// `load` takes 20 to 40 minutes, and every other task takes ten. The last night is 20 March.
fn project() -> Sandbox {
    let sandbox = Sandbox::with(&[
        ("landfall.yaml", "pools: {db: 1}"),
        ("workflows/ingest.yaml", INGEST),
        (
            "workflows/sales.yaml",
            "on: {table: ods.orders}\ntasks: {sum: {shell: x, sla: {within: 12m}}}",
        ),
        (
            "workflows/mail.yaml",
            "on: {workflow: sales, gather: {quiet: 30m}}\ntasks: {send: {shell: x, sla: {by: '01:55'}}}",
        ),
        ("workflows/month.yaml", "on: {table: ods.months}\ntasks: {books: {shell: x}}"),
        ("workflows/page.yaml", "on: {workflow: ingest, ends: failed}\ntasks: {call: {shell: x}}"),
        (
            "workflows/board.yaml",
            "schedule: '0 1 * * *'\ntasks: {draw: {shell: x, needs: sales/sum}}",
        ),
    ]);
    let mut history = String::from("workflow,task,scheduled_at,started_at,ended_at\n");
    for day in 1..=20 {
        let loaded = 20 + day * 8 % 21;
        let time =
            |minutes: i32| format!("2026-03-{day:02} {:02}:{:02}", 1 + minutes / 60, minutes % 60);
        writeln!(history, "ingest,load,{0},{0},{1}", time(0), time(loaded)).unwrap();
        for (task, tick, start) in [
            ("ingest,other", 0, loaded),
            ("sales,sum", loaded, loaded),
            ("mail,send", loaded + 40, loaded + 40),
            ("board,draw", 0, loaded + 10),
        ] {
            writeln!(history, "{task},{},{},{}", time(tick), time(start), time(start + 10))
                .unwrap();
        }
    }
    sandbox.write("history.csv", history);
    sandbox
}

fn forecast(sandbox: &Sandbox, at: &str, horizon: &str) -> Value {
    let line =
        format!("forecast . --history history.csv --at {at} --horizon {horizon} --format json");
    serde_json::from_str(&sandbox.output(&Vec::from_iter(line.split(' ')))).unwrap()
}

fn rows_of<'a>(rows: &'a Value, task: &str) -> Vec<&'a Value> {
    rows.as_array().unwrap().iter().filter(|row| row["task"] == task).collect()
}

fn minutes_between(earlier: &Value, later: &Value) -> f64 {
    let [earlier, later] =
        [earlier, later].map(|time| time.as_str().unwrap().parse::<Timestamp>().unwrap());
    later.duration_since(earlier).as_secs_f64() / 60.0
}

#[test]
fn a_chain_is_forecast_from_files_with_its_slas_and_priorities() {
    let rows = forecast(&project(), "2026-03-21T00:00:00Z", "6h");
    let only = |task| {
        let [row] = rows_of(&rows, task)[..] else { panic!("not one row of {task}: {rows:#}") };
        row
    };
    let [other, load, sum, send, draw] = ["other", "load", "sum", "send", "draw"].map(only);
    assert!(load["priority"].as_u64() > other["priority"].as_u64(), "{load} {other}");
    for (before, after, wait) in [(load, sum, 0.0), (sum, send, 30.0), (sum, draw, 0.0)] {
        let gap = minutes_between(&before["end_p50"], &after["start_p50"]);
        assert!((gap - wait).abs() < 1.5, "{before} {after}");
    }
    // `within` counts from the write in each sample, so the spread of `load` does not endanger it.
    assert!(minutes_between(&load["end_p10"], &load["end_p90"]) > 10.0, "{load}");
    assert!((9.0..15.0).contains(&minutes_between(&load["end_p50"], &sum["deadline"])), "{sum}");
    assert!(sum["on_time_probability"].as_f64().unwrap() > 0.85, "{sum}");
    assert!(send["deadline"].as_str().unwrap().starts_with("2026-03-21T01:55"), "{send}");
    assert!(send["on_time_probability"].as_f64().unwrap() < 0.1, "{send}");
    assert!(only("books")["start_p50"].is_null() && rows_of(&rows, "call").is_empty(), "{rows:#}");
}

#[test]
fn a_run_that_has_begun_is_not_expected_again() {
    // On that night `load` ends at 01:33, `sum` at 01:43, and `send` runs from 02:13 to 02:23.
    let sandbox = project();
    for (time, counts) in
        [("01:10", [1, 1]), ("01:35", [1, 1]), ("01:50", [0, 1]), ("02:30", [0, 0])]
    {
        let rows = forecast(&sandbox, &format!("2026-03-20T{time}:00Z"), "1h");
        assert_eq!(["sum", "send"].map(|task| rows_of(&rows, task).len()), counts, "{time}");
        for send in rows_of(&rows, "send") {
            assert!(send["deadline"].as_str().unwrap().starts_with("2026-03-20T01:55"), "{send}");
        }
    }
}

#[test]
fn the_live_forecast_has_tonights_chain_and_starts_none_of_it() {
    let orders = format!(
        "{}tasks: {{other: {{shell: 'true', pool: db}}, load: {{shell: 'true', pool: db, writes: ods.orders}}}}",
        tonight()
    );
    let node = Node::with(&[
        ("orders", &orders),
        ("sales", "on: {table: ods.orders}\ntasks: {sum: {shell: 'true'}}"),
        ("mail", "on: {workflow: sales}\ntasks: {send: {shell: 'true', sla: {within: 1h}}}"),
    ]);
    import_history(&node, &[("other", 1800), ("load", 1800)]);
    let is_learned = |row: &Value| row["task"] == "load" && row["guess"] == false;
    node.wait_for_item("forecast", is_learned);
    let rows = node.get("forecast")["items"].take();
    let [other, load, send] = ["other", "load", "send"].map(|task| rows_of(&rows, task)[0]);
    assert!(load["priority"].as_u64() > other["priority"].as_u64(), "{load} {other}");
    assert!(minutes_between(&load["end_p50"], &send["start_p50"]) > 0.0, "{load} {send}");
    assert!(minutes_between(&load["end_p50"], &send["deadline"]) > 55.0, "{load} {send}");
    assert_eq!(node.json("runs"), Value::Array(Vec::new()));
}

#[test]
fn a_failed_writer_puts_the_sla_of_the_run_that_it_would_start_at_risk() {
    let by = (Timestamp::now() + jiff::SignedDuration::from_hours(2)).strftime("%H:%M").to_string();
    let sales = format!(
        "on: {{table: ods.orders}}\ntimezone: UTC\ntasks: {{sum: {{shell: 'true', sla: {{by: '{by}'}}}}}}"
    );
    let orders = "tasks: {load: {shell: test -e $HERE/open, writes: ods.orders}}";
    let mut node = Node::with(&[("orders", orders), ("sales", &sales)]);
    assert_eq!(node.run("trigger orders --wait").status, 1);
    node.crash();
    node.restart();
    let alert = node.wait_for_alert("SlaAtRisk", ("workflow", "sales"));
    assert!(alert.to_string().contains("orders/load"), "{alert}");
    node.sandbox.write("open", "");
    node.ask("POST clear", serde_json::json!({"run": 1}));
    node.wait_for_item("runs", |run| run["workflow"] == "sales" && run["state"] == "success");
    node.wait_for_item("incidents", |incident| incident["state"] == "closed");
    let incident = node.get("incidents/1").to_string();
    assert!(incident.contains("sum") && !incident.contains(r#""landed_at":null"#), "{incident}");
}

#[test]
fn a_deadline_that_passes_before_the_run_exists_is_missed_because_of_the_writer() {
    let sales = |sla: &str| {
        format!("on: {{table: ods.orders}}\ntimezone: UTC\ntasks: {{sum: {{shell: 'true'{sla}}}}}")
    };
    let orders = "tasks: {load: {shell: test -e $HERE/open, writes: ods.orders}}";
    let board = "tasks: {draw: {shell: 'true', needs: sales/sum}}";
    let node = Node::with(&[("orders", orders), ("sales", &sales("")), ("board", board)]);
    assert_eq!(node.run("trigger orders --ds 2026-02-27 --wait").status, 1);
    let tick: Timestamp = node.get("runs/1")["scheduled_at"].as_str().unwrap().parse().unwrap();
    let due = tick + jiff::SignedDuration::from_secs(2);
    let sla = format!(", sla: {{by: '{}'}}", due.strftime("%H:%M:%S"));
    node.sandbox.write("workflows/sales.yaml", sales(&sla));
    node.wait_for_item("incidents", |incident| incident["slas"] == 1 && Timestamp::now() > due);
    node.output("trigger board --ds 2026-02-27");
    assert!(node.output("why board").contains("it waits for sales/sum"));

    node.sandbox.write("open", "");
    node.ask("POST clear", serde_json::json!({"run": 1}));
    node.wait_for_states("board", &["success"]);
    let outcome = node.wait_for_item("sla-outcomes", |outcome| !outcome["cause"].is_null());
    assert_eq!((&outcome["met"], &outcome["cause"]), (&false.into(), &"orders/load".into()));
    let incident = node.wait_for_item("incidents", |incident| incident["state"] == "closed");
    assert_eq!((&incident["slas"], &incident["misses"]), (&1.into(), &1.into()), "{incident}");
}
