//! The live forecast, SLA outcomes, and history going in and out of the store.

use std::fmt::Write as _;

use landfall_engine::now;
use landfall_model::time::{Millis, Moment};
use landfall_testing::eventually_blocking;
use serde_json::{Value, json};

use super::node::{ADMIN, Node, answer, column};

/// `extract` runs until a file `open` appears, and fails if that says so.
const GATED: &str = "
name: orders
owner: trade
tasks:
  extract:
    shell: until [ -s $HERE/open ]; do sleep 0.05; done; grep -q pass $HERE/open
    renamed_from: pull
  report: {shell: 'true', needs: [extract], sla: {within: 1h}}
";

/// Twenty runs in which a task named `first` took this long, and `report` a minute.
fn history(first: &str, seconds: u32) -> String {
    let mut file = String::from("workflow,task,scheduled_at,duration_s,feature.rows\n");
    for day in 1..=20 {
        writeln!(file, "orders,{first},2026-03-{day:02},{},{day}", seconds + day % 3).unwrap();
        writeln!(file, "orders,report,2026-03-{day:02},60,").unwrap();
    }
    file
}

fn import(node: &Node, history: &str) -> String {
    node.sandbox.write("copy/history.csv", history);
    let ran = node.run("import . --history copy/history.csv");
    assert_eq!(ran.status, 0, "{ran:?}");
    ran.stderr
}

/// Waits until the forecast has a row for a task that passes a check.
fn wait_for_row(node: &Node, task: &str, check: impl Fn(&Value) -> bool) -> Value {
    eventually_blocking(&format!("a forecast of {task}"), || {
        let page = node.get(&format!("forecast?task={task}"));
        page["items"].as_array().unwrap().iter().find(|row| check(row)).cloned()
    })
}

fn chance(row: &Value) -> f64 {
    row["on_time_probability"].as_f64().unwrap()
}

#[test]
fn a_failure_puts_the_sla_at_risk_and_a_rerun_saves_it() {
    let node = Node::with(&[("orders", GATED)]);
    import(&node, &history("extract", 600));
    node.ask("POST workflows/orders/runs", json!({}));
    let row = wait_for_row(&node, "report", |row| row["duration_p50"] == 60.0 && chance(row) > 0.9);
    assert_eq!((&row["run"], &row["owner"]), (&json!("1"), &json!("trade")));
    assert!(node.output("forecast").contains("(Asia/Shanghai)\n\nSLAs, worst first: 0 of 1"));
    assert!(node.output("forecast").contains("at risk (under 70%)"));
    assert_eq!(column(&node.json("forecast"), "task"), ["extract", "report", ""]);

    node.sandbox.write("open", "fail");
    let row = wait_for_row(&node, "report", |row| chance(row) == 0.0);
    assert!(row["end_p50"].is_null());
    let risk = &node.json("risks")[0];
    assert_eq!((&risk["cause"], &risk["tasks"][0]["task"]), (&json!("failed"), &json!("extract")));
    assert_eq!(column(&risk["slas"], "task"), ["report"]);
    assert_eq!(node.get("risks?owner=nobody")["items"], json!([]));

    node.sandbox.write("open", "pass");
    node.output("clear orders --downstream");
    let outcomes = eventually_blocking("an outcome", || {
        Some(node.json("slas")).filter(|entry| entry[0] != json!(null))
    });
    assert_eq!((&outcomes[0]["task"], &outcomes[0]["met"]), (&json!("report"), &json!(true)));
    let kept = node.output("export --forecasts");
    assert!(kept.lines().filter(|line| line.contains(",report,")).count() >= 2, "{kept}");
}

#[test]
fn an_sla_is_recorded_as_missed_while_its_task_still_waits() {
    let node = Node::with(&[("orders", &GATED.replace("1h", "1s"))]);
    node.output("trigger orders");
    let missed = eventually_blocking("a miss", || node.json("slas --missed").get(0).cloned());
    assert!(missed["landed_at"].is_null());
    node.sandbox.write("open", "pass");
    eventually_blocking("a landing", || {
        node.json("slas --missed")[0]["landed_at"].as_str().map(drop)
    });
}

#[test]
fn history_imported_under_a_former_name_is_learned_while_serving() {
    let node = Node::with(&[("orders", GATED)]);
    node.output("trigger orders");
    wait_for_row(&node, "report", |row| chance(row) > 0.5);
    import(&node, &history("pull", 7200));
    wait_for_row(&node, "report", |row| chance(row) < 0.05);
}

#[test]
fn learned_durations_survive_a_restart() {
    let mut node = Node::with(&[("orders", GATED)]);
    node.sandbox.write("open", "pass");
    node.output("trigger orders --wait");
    node.sandbox.write("open", "");
    node.output("trigger orders");
    // A task that has never run is guessed to take minutes.
    let is_quick = |row: &Value| row["run"] == "2" && row["duration_p50"].as_f64() < Some(60.0);
    wait_for_row(&node, "report", is_quick);
    node.crash();
    node.restart();
    wait_for_row(&node, "report", is_quick);
}

/// The `db` pool has one slot, which `gate` holds until a file `open` appears.
const CONTENDED: &str = "
name: orders
defaults: {pool: db}
tasks:
  gate: {shell: 'until [ -e $HERE/open ]; do sleep 0.05; done'}
  model: {shell: 'true', needs: [gate], priority: 9, sla: {within: 12h}}
  report: {shell: 'true', needs: [gate], sla: {within: 1h}}
";

#[test]
fn the_dispatcher_takes_the_order_that_saves_an_sla() {
    let node = Node::with(&[("orders", CONTENDED)]);
    import(&node, &history("model", 7200));
    import(&node, &history("gate", 60));
    node.output("trigger orders");
    // In graph order `model` would go first, and take two hours.
    wait_for_row(&node, "report", |row| row["duration_p50"] == 60.0 && chance(row) > 0.8);
    let promotion = eventually_blocking("a promotion", || {
        node.get("priorities?task=report")["items"][0]["promotion"].get("sla").cloned()
    });
    assert_eq!(promotion["task"], "report");
    node.sandbox.write("open", "");
    node.wait_for_states("orders", &["success"; 3]);
    assert_eq!(column(&node.json("attempts orders"), "task"), ["gate", "report", "model"]);
}

#[test]
fn all_pages_come_from_one_forecast() {
    let node = Node::with(&[("orders", GATED)]);
    node.output("trigger orders");
    wait_for_row(&node, "report", |_| true);
    let first = node.get("priorities?limit=1");
    node.sandbox.write("open", "fail");
    wait_for_row(&node, "report", |row| chance(row) == 0.0);
    let second = node.get(&format!("priorities?cursor={}", first["next"].as_str().unwrap()));
    let (extract, report) = (&first["items"][0], &second["items"][0]);
    assert_eq!((&report["task"], &report["as_of"]), (&json!("report"), &extract["as_of"]));
    assert!(extract["priority"].as_u64() > report["priority"].as_u64());
}

#[test]
fn a_second_import_adds_nothing_and_an_export_holds_everything() {
    let mut node = Node::with(&[("orders", GATED)]);
    node.sandbox.write("open", "pass");
    node.output("trigger orders --wait");
    assert!(import(&node, &history("extract", 600)).contains("Added 40 rows of 40"));
    assert!(import(&node, &history("extract", 600)).contains("Added 0 rows of 40"));
    let exported = node.output("export");
    assert_eq!(exported.lines().count(), 43);
    assert!(import(&node, &exported).contains("Added 0 rows of 42"));

    let other = Node::with(&[("orders", GATED)]);
    import(&other, &exported);
    assert_eq!(other.output("export"), exported);

    // With no service, the forecast uses the store's history like a history file.
    node.sandbox.write("workflows/orders.yaml", format!("schedule: '@daily'{GATED}"));
    assert_eq!(node.stop(), Some(0));
    let rows = node.json("forecast --at 2026-03-21T23:00");
    assert_eq!(rows[1]["duration_p50"], 60.0, "{rows}");
}

#[test]
fn import_works_with_invalid_settings_and_forecast_after_a_crash() {
    let mut node = Node::with(&[("orders", GATED)]);
    let settings = std::fs::read(node.sandbox.path("landfall.yaml")).unwrap();
    node.sandbox.write("landfall.yaml", "bogus: 1");
    eventually_blocking("a refusal", || node.output("status").contains("bogus").then_some(()));
    assert!(import(&node, &history("extract", 600)).contains("Added 40 rows"));

    node.crash();
    node.sandbox.write("landfall.yaml", settings);
    assert!(node.output("forecast").contains("Forecast as of"));
}

/// Every row of the forecast that passes these filters.
fn rows(node: &Node, filters: &str) -> Vec<Value> {
    let (mut rows, mut cursor) = (Vec::new(), String::new());
    loop {
        let page = node.get(&format!("forecast?limit=1000&{filters}{cursor}"));
        rows.extend(page["items"].as_array().unwrap().iter().cloned());
        let Some(next) = page["next"].as_str() else { return rows };
        cursor = format!("&cursor={next}");
    }
}

/// A large first forecast may take longer than one request waits.
fn wait_for_forecast(node: &Node) {
    let is_ready = || (node.call(ADMIN, "GET forecast", Value::Null).0 == 200).then_some(());
    eventually_blocking("a forecast", is_ready);
}

fn moment(time: &Value) -> Moment {
    time.as_str().unwrap().parse::<jiff::Timestamp>().unwrap().into()
}

#[test]
fn a_workflow_that_ticks_each_minute_is_forecast_for_a_whole_day() {
    let often = "name: often\nschedule: '* * * * *'\ntasks: {a: {shell: 'true'}}";
    let node = Node::with(&[("often", often)]);
    wait_for_forecast(&node);
    let rows = rows(&node, "task=a");
    let last = rows.last().unwrap();
    assert!(moment(&last["scheduled_at"]) - moment(&last["as_of"]) >= Millis::hours(24));
    assert!(rows.len() >= 1440, "{}", rows.len());
    assert_eq!(node.get("forecast")["stops_short"], json!([]));
    assert!(!node.run("forecast").stderr.contains("stops at"));
}

#[test]
fn a_forecast_says_where_it_stops_and_keeps_the_ticks_that_a_daily_sla_needs() {
    // The report ticks in about 20 hours, and needs the ticks of that day up to its end.
    let tick = (now() + Millis::hours(20)).timestamp().in_tz("UTC").unwrap();
    let often =
        "name: often\ntimezone: UTC\nschedule: '*/20 * * * * ?'\ntasks: {a: {shell: 'true'}}";
    let daily = format!(
        "name: daily\ntimezone: UTC\nschedule: '0 {} * * *'\nds_offset: 0\n\
         tasks: {{report: {{shell: 'true', needs: often/a, sla: {{within: 30h}}}}}}",
        tick.hour()
    );
    let node = Node::with(&[("often", often), ("daily", &daily)]);
    wait_for_forecast(&node);
    let page = node.get("forecast?task=report");
    let (stop, report) = (&page["stops_short"][0], &page["items"][0]);
    assert_eq!(column(&page["stops_short"], "workflow"), ["often"]);
    let reach = moment(&stop["at"]) - moment(&report["as_of"]);
    assert!((Millis::hours(11)..Millis::hours(12)).contains(&reach), "{reach}");

    let midnight = Moment::from(tick.start_of_day().unwrap().tomorrow().unwrap().timestamp());
    assert!(moment(&report["start_p50"]) >= midnight, "{report}");
    let ticks = rows(&node, "task=a");
    assert!(ticks.iter().any(|row| moment(&row["scheduled_at"]) == midnight));

    let warning = node.run("forecast").stderr;
    assert!(warning.contains("the forecast of `often` stops at 2"), "{warning}");
    let (_, tonight) = answer(node.request("GET /").bearer_auth(ADMIN));
    assert!(tonight.as_str().unwrap().contains("The forecast of often stops short"));
}
