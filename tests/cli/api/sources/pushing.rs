//! A scheduler that pushes its structure and attempts.

use landfall_testing::eventually_blocking;
use serde_json::{Value, json};

use super::{seconds_ago, time};
use crate::api::node::{ADMIN, Node, assert_refused};

const SETTINGS: &str = "
sources:
  cron:
    workflows:
      orders:
        owner: trade
        tasks: {report: {sla: {within: 1h}}}
";

const PUSH: &str = "POST sources/cron/push";

fn orders() -> Value {
    json!({"name": "orders", "tasks": [
        {"name": "extract", "retries": 1},
        {"name": "report", "needs": ["extract"]},
    ]})
}

/// Builds an attempt. `from` and `to` are in seconds ago.
fn attempt(number: u32, status: &str, from: i64, to: Option<i64>) -> Value {
    json!({"number": number, "status": status, "started_at": seconds_ago(from), "ended_at": to.map(seconds_ago)})
}

fn run(id: &str, tick: i64, instances: &[(&str, Vec<Value>)]) -> Value {
    let instances =
        instances.iter().map(|(task, attempts)| json!({"task": task, "attempts": attempts}));
    json!({"workflow": "orders", "id": id, "scheduled_at": seconds_ago(tick), "instances": Vec::from_iter(instances)})
}

/// Twenty days on which each task started two minutes after it could, and took ten.
fn past_runs() -> Vec<Value> {
    let day = |tick: i64| {
        let step = |began| vec![attempt(1, "success", began - 120, Some(began - 720))];
        run(&format!("past {tick}"), tick, &[("extract", step(tick)), ("report", step(tick - 720))])
    };
    (2..22).map(|days| day(days * 86_400)).collect()
}

#[test]
fn pushes_may_repeat_or_arrive_out_of_order_and_survive_a_crash() {
    let mut node = Node::with_settings(SETTINGS, &[]);
    let failed = attempt(1, "failed", 50, Some(40));
    let early = json!({"workflows": [orders()], "runs": [run("a", 60, &[("extract", vec![failed.clone()])])]});
    let tries = vec![failed, attempt(2, "running", 30, None)];
    let late = json!({"runs": [run("a", 60, &[("extract", tries)])]});
    let counts = |node: &Node, push: &Value| {
        let pushed = node.ask(PUSH, push.clone());
        ["workflows", "runs", "attempts"].map(|attempt| pushed[attempt].as_u64().unwrap())
    };
    assert_eq!(counts(&node, &early), [1, 1, 1]);
    assert_eq!(counts(&node, &early), [0, 0, 0]);
    assert_eq!(counts(&node, &late), [0, 1, 1]);
    node.crash();
    node.restart();
    assert_eq!(counts(&node, &early), [0, 0, 0]);
    assert_eq!(node.pairs("runs/1/attempts", ["number", "status"]), ["1 failed", "2 running"]);

    let done = vec![attempt(2, "success", 30, Some(20))];
    node.ask(PUSH, json!({"runs": [run("a", 60, &[("extract", done)])]}));
    let report = eventually_blocking("a reason", || {
        Some(node.get("runs/1/instances/report"))
            .filter(|entry| entry["why"]["reason"] == "observed")
    });
    assert_eq!((&report["owner"], &report["attempts"]), (&json!("trade"), &json!(0)));
}

#[test]
fn a_running_task_that_turns_out_to_be_a_sensor_keeps_its_attempt() {
    let node = Node::with_settings(SETTINGS, &[]);
    let mut known = orders();
    known["tasks"][0]["sensor"] = json!(true);
    let (open, done) = (attempt(1, "running", 50, None), attempt(1, "success", 50, Some(20)));
    for (workflow, attempt) in [(orders(), open.clone()), (known.clone(), open), (known, done)] {
        let runs = [run("a", 60, &[("extract", vec![attempt])])];
        node.ask(PUSH, json!({"workflows": [workflow], "runs": runs}));
    }
    assert_eq!(node.pairs("runs/1/attempts", ["number", "status"]), ["1 success"]);
}

#[test]
fn an_older_push_neither_ends_a_run_nor_reopens_it() {
    let node = Node::with_settings(SETTINGS, &[]);
    let (mut waiting, failed) = (run("a", 60, &[]), attempt(1, "failed", 50, Some(40)));
    waiting["instances"] = json!([{"task": "extract", "state": "waiting"}]);
    let mut ended = run("a", 60, &[("extract", vec![failed])]);
    ended["ended_at"] = json!(seconds_ago(40));
    let rerun = run("a", 60, &[("extract", vec![attempt(2, "running", 30, None)])]);
    let done = |number| vec![attempt(number, "success", 30, Some(20))];
    let done = run("a", 60, &[("extract", done(2)), ("report", done(1))]);
    let states = [&waiting, &ended, &rerun, &ended, &done, &waiting].map(|run| {
        node.ask(PUSH, json!({"workflows": [orders()], "runs": [run]}));
        node.get("runs/1")["state"].clone()
    });
    assert_eq!(states[3..], ["running", "success", "success"]);
}

#[test]
fn a_bad_push_is_refused_whole() {
    let node = Node::with_settings(SETTINGS, &[]);
    let reversed = run("a", 60, &[("extract", vec![attempt(1, "success", 10, Some(20))])]);
    let lost = json!({"name": "orders", "tasks": [{"name": "report", "needs": ["extrct"]}]});
    for (push, text) in [
        (json!({"workflows": [orders()], "runs": [reversed]}), "ends before it starts"),
        (json!({"runs": [run("a", 60, &[])]}), "has no workflow `orders`"),
        (json!({"workflows": [lost]}), "needs `extrct`"),
        (json!({"workflows": [orders(), orders()]}), "given twice"),
        (json!({"workflows": [{"name": "a", "schedule": "daily", "tasks": []}]}), "5 fields"),
    ] {
        assert_refused(node.call(ADMIN, PUSH, push), 400, text);
    }
    assert_refused(node.call(ADMIN, "POST sources/nope/push", json!({})), 404, "declare it");
    assert_eq!(node.call(&node.token("viewer"), PUSH, json!({})).0, 403);
    assert_eq!(node.get("workflows")["items"], json!([]));
}

#[test]
fn its_start_delay_is_learned_and_a_slow_task_puts_the_sla_at_risk() {
    let node = Node::with_settings(SETTINGS, &[]);
    let mut runs = past_runs();
    runs.push(run("fresh", 0, &[]));
    node.ask(PUSH, json!({"workflows": [orders()], "runs": runs}));
    let report = node.wait_for_item("forecast?task=report", |entry| entry["duration_p50"] == 600.0);
    let length = time(&report["end_p50"]).duration_since(time(&report["scheduled_at"]));
    assert!((23..=26).contains(&length.as_mins()), "{report}");
    assert!(report["on_time_probability"].as_f64() > Some(0.9), "{report}");
    assert_eq!(node.get("alerts")["items"], json!([]));

    let slow = run("slow", 3000, &[("extract", vec![attempt(1, "running", 2900, None)])]);
    node.ask(PUSH, json!({"runs": [slow]}));
    let alert = node.wait_for_alert("SlaAtRisk", ("task", "report"));
    assert_eq!(alert["labels"]["owner"], "trade");
    let weight = |id: &str| {
        let row = node.wait_for_item("priorities?weighted=true&task=report", |entry| {
            entry["external_id"] == id
        });
        i32::try_from(row["weight"].as_i64().unwrap()).unwrap()
    };
    assert!(weight("slow") > weight("fresh"));
}

/// A run of `orders` in which `extract` takes two hours, is skipped, or is not part of the run.
fn branching_run(id: &str, tick: i64, extract: &str) -> Value {
    let end = if extract == "slow" { tick - 7200 } else { tick - 1 };
    let mut run = run(id, tick, &[("report", vec![attempt(1, "success", end, Some(end - 1))])]);
    run["ended_at"] = json!(seconds_ago(end - 2));
    run["instances"].as_array_mut().unwrap().extend(match extract {
        "slow" => {
            Some(json!({"task": "extract", "attempts": [attempt(1, "success", tick, Some(end))]}))
        }
        "skipped" => {
            Some(json!({"task": "extract", "state": "skipped", "ended_at": seconds_ago(end)}))
        }
        _ => None,
    });
    run
}

#[test]
fn skips_are_learned_as_they_happen_and_after_a_restart_but_absent_tasks_are_not() {
    let mut node = Node::with_settings(SETTINGS, &[]);
    let mut workflow = orders();
    workflow["tasks"][1]["when"] = json!("all_done");
    let past = (2..42).map(|days| {
        let extract = if days % 2 == 0 { "slow" } else { "absent" };
        branching_run(&format!("past {days}"), days * 86_400, extract)
    });
    let runs = Vec::from_iter(past.chain([run("tonight", 0, &[])]));
    node.ask(PUSH, json!({"workflows": [workflow], "runs": runs}));
    let on_time = |node: &Node, runs: u32| {
        node.wait_for_item("forecast?task=report", |_| true);
        eventually_blocking("all runs to be learned", || {
            (node.get("estimate?task=orders/report")["runs"] == runs).then_some(())
        });
        node.get("forecast?task=report")["items"][0]["on_time_probability"].as_f64().unwrap()
    };
    assert!(on_time(&node, 40) < 0.1);

    let recent =
        (0..40).map(|number| branching_run(&format!("new {number}"), 50 - number, "skipped"));
    node.ask(PUSH, json!({"runs": Vec::from_iter(recent)}));
    let live = on_time(&node, 80);
    assert!(live > 0.5, "{live}");
    node.crash();
    node.restart();
    let refitted = on_time(&node, 80);
    assert!(refitted > 0.5, "{refitted}");
}

#[test]
fn a_task_that_waits_is_forecast_to_end_at_its_usual_time_however_late_it_starts() {
    let node = Node::with_settings(SETTINGS, &[]);
    let mut workflow = orders();
    workflow["tasks"][1]["waits"] = json!(true);
    let step = |from, to| vec![attempt(1, "success", from, to)];
    let past = (2..22).map(|days| days * 86_400).map(|tick| {
        let (extract, report) = (step(tick, Some(tick - 60)), step(tick - 60, Some(tick - 3000)));
        run(&format!("past {tick}"), tick, &[("extract", extract), ("report", report)])
    });
    let late = run("late", 1800, &[("extract", step(1800, Some(1)))]);
    node.ask(PUSH, json!({"workflows": [workflow], "runs": Vec::from_iter(past.chain([late]))}));
    node.wait_for_item("forecast?task=report", |row| {
        let end = row["end_p50"].is_string().then(|| time(&row["end_p50"]));
        end.is_some_and(|end| {
            (48..=52).contains(&end.duration_since(time(&row["scheduled_at"])).as_mins())
        })
    });
}

#[test]
fn the_simulation_follows_its_pools_and_its_own_priorities() {
    let node = Node::with_settings(SETTINGS, &[]);
    let first_to_start = |takes_weights: bool, first: &str| {
        let workflow = json!({"name": "orders", "takes_weights": takes_weights, "tasks": [
            {"name": "extract", "pools": {"db": 1}, "priority": 9},
            {"name": "report", "pools": {"db": 1}},
        ]});
        node.ask(PUSH, json!({"pools": {"db": 1}, "workflows": [workflow]}));
        node.ask(PUSH, json!({"runs": ([past_runs(), vec![run("now", 0, &[])]].concat())}));
        eventually_blocking(&format!("{first} to go first"), || {
            let rows = node.get("forecast")["items"].as_array()?.clone();
            let mut rows: Vec<_> = rows.iter().filter(|row| row["duration_p50"] == 600.0).collect();
            rows.sort_by_key(|row| time(&row["start_p50"]));
            let gap = time(&rows.get(1)?["start_p50"]).duration_since(time(&rows[0]["start_p50"]));
            (rows[0]["task"] == first && gap.as_mins() >= 9).then_some(())
        });
    };
    first_to_start(false, "extract");
    first_to_start(true, "report");
}

#[test]
fn a_native_task_waits_for_an_observed_one_and_resumes_when_it_recovers() {
    let mart = "name: mart\ntasks: {build: {shell: 'true', needs: [orders/extract]}}";
    let node = Node::with_settings(SETTINGS, &[("mart", mart)]);
    let push = |attempts| {
        let mut run = run("a", 60, &[("extract", attempts)]);
        run["ds"] = "2026-03-01".into();
        node.ask(PUSH, json!({"workflows": [orders()], "runs": [run]}));
    };
    let built = || node.get("workflows/mart/tasks/build/dates/2026-03-01")["state"].clone();
    push(vec![attempt(1, "running", 50, None)]);
    assert_eq!(built(), "waiting");
    node.output("trigger mart --ds 2026-03-01");
    node.wait_for_item("runs/2/instances", |entry| entry["why"]["reason"] == "upstream");
    push(vec![attempt(1, "failed", 50, Some(40)), attempt(2, "failed", 30, Some(20))]);
    node.wait_for_states("mart", &["blocked"]);
    node.wait_for_alert("TaskFailed", ("task", "extract"));
    assert_eq!(built(), "blocked");
    push(vec![attempt(3, "success", 10, Some(5))]);
    node.wait_for_states("mart", &["success"]);
    assert_eq!(built(), "success");
    let typo = node.call(ADMIN, "GET workflows/mart/tasks/biuld/dates/2026-03-01", Value::Null);
    assert_refused(typo, 404, "no task named `biuld`");
}

#[test]
fn an_observed_workflow_is_marked_and_cannot_be_operated_until_it_is_moved() {
    let node = Node::with_settings(SETTINGS, &[]);
    let running = run("<b>a", 60, &[("extract", vec![attempt(1, "running", 50, None)])]);
    node.ask(PUSH, json!({"workflows": [orders()], "runs": [running]}));
    for (line, body) in [
        ("workflows/orders/runs", json!({})),
        ("workflows/orders/pause", Value::Null),
        ("workflows/orders/tasks/report/boost", json!({})),
        ("workflows/orders/backfills", json!({"from": "2026-03-01", "to": "2026-03-01"})),
        ("runs/1/kill", Value::Null),
        ("runs/1/instances/report/mark", json!({"state": "success"})),
        ("clear", json!({"run": 1})),
    ] {
        assert_refused(node.call(ADMIN, &format!("POST {line}"), body), 409, "is run by `cron`");
    }
    assert!(node.output("workflows").contains("orders (in cron)"));
    eventually_blocking("a card", || node.page("/").contains("run by cron").then_some(()));
    let pages = "/workflows /workflows/orders /workflows/orders/tasks/report /runs/1 \
                 /runs/1/tasks/extract /slas/orders/report";
    for path in pages.split(' ') {
        let page = node.page(path);
        assert!(page.contains("Run by cron") && !page.contains("<b>a"), "{path}");
        for control in ["/api/v1/workflows/", "/api/v1/runs/", "/api/v1/clear", "/edit?workflow"] {
            assert!(!page.contains(control), "{path} has {control}");
        }
    }
    let base = node.get("status")["release"]["id"].clone();
    let native = "name: orders\ntasks: {report: {shell: 'true'}}";
    let edits = json!([{"path": "workflows/orders.yaml", "text": native}]);
    let check = node.ask("POST draft/check", json!({"base": base, "edits": edits}));
    assert_eq!(check["diff"]["workflows"][0]["change"], "added", "{check}");

    node.sandbox.write("workflows/orders.yaml", native);
    node.wait_for_item("workflows", |entry| entry["source"].is_null());
    node.output("trigger orders --wait");
    assert!(node.page("/workflows/orders").contains("/api/v1/workflows/"));
    assert_eq!(node.ask(PUSH, json!({"runs": [run("b", 9, &[])]}))["ignored"], json!(["orders"]));
    assert!(node.output("status").contains("both may be running"));
}
