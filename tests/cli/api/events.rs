//! Runs that a table, a workflow's end, a file or a webhook starts.

use hmac::{Hmac, KeyInit as _, Mac as _};
use landfall_testing::{connect, eventually_blocking, execute};
use serde_json::{Value, json};
use sha2::Sha256;

use super::node::*;

const INGEST: &str = "
schedule: '0 1 1 1 *'
tasks:
  load: {shell: 'test {{ params.ok }} = yes', params: {ok: yes}, writes: ods.orders}
  rest: {shell: 'true', needs: load}
";
const SALES: &str = "
on: {table: ods.orders}
tasks: {sum: {shell: 'echo {{ event.table }} $LANDFALL_EVENT_TASK {{ ds }}', sla: {within: 1h}}}
";
const NOTHING: &str = "\ntasks: {only: {shell: 'true'}}";

/// Waits until a workflow has this many runs and all have ended. The oldest comes first.
fn ended_runs(node: &Node, workflow: &str, count: usize) -> Value {
    eventually_blocking(&format!("{count} runs of {workflow}"), || {
        let mut runs = node.get(&format!("runs?workflow={workflow}"))["items"].take();
        let all = runs.as_array_mut().unwrap();
        assert!(all.len() <= count, "{all:?}");
        all.reverse();
        (all.len() == count && all.iter().all(|run| !run["ended_at"].is_null())).then_some(runs)
    })
}

fn log(node: &Node, task: &str, run: &Value) -> String {
    node.output(&format!("logs {task} --run {}", run["id"]))
}

#[test]
fn tables_and_ends_start_runs_for_the_date_of_their_cause() {
    let mail = "on: {workflow: sales}\ntasks: {send: {shell: 'true', rerun: confirm}}";
    let page = format!("on: {{workflow: ingest, ends: [failed, cancelled]}}{NOTHING}");
    let node = Node::with(&[("ingest", INGEST), ("sales", SALES), ("mail", mail), ("page", &page)]);
    node.output("trigger ingest --ds 2026-02-27");
    let run = &ended_runs(&node, "sales", 1)[0];
    let cause = "table ods.orders, written by ingest/load in run 1";
    assert_eq!((&run["origin"], &run["started_by"]), (&json!("event"), &json!(cause)));
    assert_eq!(log(&node, "sales/sum", run), "ods.orders load 2026-02-27\n");
    assert_eq!(run["period_start"], node.get("runs/1")["period_start"]);
    for shown in [node.output("runs sales"), node.output("why sales"), node.page("/runs/2")] {
        assert!(shown.contains(cause), "{shown}");
    }
    assert_eq!(column(&ended_runs(&node, "mail", 1), "ds"), ["2026-02-27"]);

    // A failure writes nothing, until someone marks it as a success.
    assert_eq!(node.run("trigger ingest --ds 2026-02-28 --param ok=no --wait").status, 1);
    assert_eq!(ended_runs(&node, "page", 1)[0]["events"][0]["state"], "failed");
    ended_runs(&node, "sales", 1);
    node.output("mark ingest/load --as success");
    ended_runs(&node, "mail", 2);

    // A clear writes the table again. The run waits for the end of a pause.
    node.output("pause sales");
    node.ask("POST clear", json!({"run": 1, "tasks": ["load"]}));
    eventually_blocking("a paused run", || {
        let newest = node.json("runs sales")[0]["id"].take();
        node.output(&format!("why --run {newest}")).contains("is paused").then_some(())
    });
    node.output("resume sales");
    ended_runs(&node, "mail", 3);

    // A backfill starts runs too, without SLAs, but not those that are unsafe to repeat.
    node.output("backfill ingest --from 2024-12-31 --to 2024-12-31");
    let runs = ended_runs(&node, "sales", 4);
    assert_eq!(column(&runs, "ds"), ["2026-02-27", "2026-02-28", "2026-02-27", "2024-12-31"]);
    let deadline =
        |run: &Value| node.get(&format!("runs/{}/instances/sum", run["id"]))["deadline"].take();
    assert_eq!((deadline(&runs[0]).is_null(), deadline(&runs[3]).is_null()), (false, true));
    node.output("trigger page --wait");
    ended_runs(&node, "mail", 3);
}

#[test]
fn each_event_starts_one_run_through_many_kills() {
    let tasks = String::from_iter((0..12).map(|number| {
        format!("\n  load{number}: {{shell: 'sleep 0.05', pool: db, writes: ods.orders}}")
    }));
    let (ingest, last) = (format!("tasks:{tasks}"), format!("on: {{workflow: sales}}{NOTHING}"));
    let mut node = Node::with(&[("ingest", &ingest), ("sales", SALES), ("last", &last)]);
    node.output("trigger ingest");
    for runs in [1, 4, 7, 10] {
        let has_runs = || (node.json("runs sales").as_array().unwrap().len() >= runs).then_some(());
        eventually_blocking("more runs", has_runs);
        node.crash();
        node.restart();
    }
    ended_runs(&node, "ingest", 1);
    for workflow in ["sales", "last"] {
        let mut causes = column(&ended_runs(&node, workflow, 12), "started_by");
        causes.sort();
        causes.dedup();
        assert_eq!(causes.len(), 12, "{causes:?}");
    }
}

#[test]
fn a_file_starts_one_run_once_it_is_complete_and_none_after_a_restart() {
    let files = "on: {file: 'copy/in/*', stable_for: 200ms}\ntasks: {read: {shell: 'cat {{ event.path }}'}}";
    let slow = format!("on: {{file: 'copy/in/*', stable_for: 1h}}{NOTHING}");
    let mut node = Node::with(&[("files", files), ("slow", &slow)]);
    node.sandbox.write("copy/in/b.csv.part", "second");
    node.sandbox.write("copy/in/a $(echo x) 'y'.csv", "first");
    assert_eq!(log(&node, "files/read", &ended_runs(&node, "files", 1)[0]).trim(), "first");
    node.crash();
    let [part, whole] = ["copy/in/b.csv.part", "copy/in/b.csv"].map(|name| node.sandbox.path(name));
    std::fs::rename(part, whole).unwrap();
    node.restart();
    assert_eq!(log(&node, "files/read", &ended_runs(&node, "files", 2)[1]).trim(), "second");
    ended_runs(&node, "slow", 0);
}

fn call(
    node: &Node,
    workflow: &str,
    [secret, id]: [&str; 2],
    age: i64,
    body: &[u8],
) -> (u16, Value) {
    use base64::Engine as _;
    let timestamp = (jiff::Timestamp::now().as_second() - age).to_string();
    let signer = Hmac::<Sha256>::new_from_slice(secret.as_bytes()).unwrap();
    let tag = signer.chain_update(format!("{id}.{timestamp}.")).chain_update(body).finalize();
    let signature = base64::engine::general_purpose::STANDARD.encode(tag.into_bytes());
    let request = node.request(&format!("POST hooks/workflows/{workflow}")).body(body.to_vec());
    let request = request.header("webhook-id", id).header("webhook-timestamp", timestamp);
    answer(request.header("webhook-signature", format!("v1,{signature}")))
}

#[test]
fn a_signed_call_starts_one_run_and_its_body_stays_text() {
    let hook = r#"
on: {webhook: {secret: {env: SHOP_PASSWORD}}}
tasks:
  show: {shell: 'printf "%s|%s" {{ event.body }} "$LANDFALL_EVENT_BODY"', if: event.kind == 'webhook'}
"#;
    let mut node = Node::with(&[("hook", hook), ("orders", ORDERS)]);
    let body = r#"{"note": "<b>$(echo x) `echo y` {{ ds }} it's"}"#;
    let send = |node: &Node| call(node, "hook", [SECRET, "<i>1"], 0, body.as_bytes());
    assert_eq!(send(&node), (202, json!({"duplicate": false, "run": 1})));
    let run = &ended_runs(&node, "hook", 1)[0];
    assert_eq!(log(&node, "hook/show", run).trim(), format!("{body}|{body}"));
    let page = node.page("/runs/1");
    assert!(page.contains("webhook delivery") && !page.contains("<i>1"), "{page}");
    node.crash();
    node.restart();
    assert_eq!(send(&node), (202, json!({"duplicate": true, "run": null})));

    assert_refused(call(&node, "hook", ["another", "2"], 0, b""), 401, "does not match");
    assert_refused(call(&node, "orders", [SECRET, "2"], 0, b""), 401, "does not match");
    assert_refused(node.call(ADMIN, "POST hooks/workflows/hook", json!({})), 401, "does not match");
    for age in [900, -900] {
        assert_refused(call(&node, "hook", [SECRET, "2"], age, b""), 401, "within 5 minutes");
    }
    assert_refused(call(&node, "hook", [SECRET, "2.1"], 0, b""), 400, "webhook-id");
    assert_refused(call(&node, "hook", [SECRET, "2"], 0, b"\xff"), 400, "UTF-8");
    assert_refused(call(&node, "hook", [SECRET, "2"], 0, &[b' '; 65_537]), 413, "limit");
    assert_eq!(call(&node, "hook", [SECRET, "2"], 0, &[b'x'; 65_536]).0, 202);
    node.output("trigger hook --wait");
    assert_eq!(column(&ended_runs(&node, "hook", 3), "state"), ["success"; 3]);
    node.wait_for_states("hook", &["skipped"]);
}

#[test]
fn a_burst_is_gathered_across_a_crash_and_is_forecast_meanwhile() {
    let hook = "
on: {webhook: {secret: {env: SHOP_PASSWORD}}, gather: {quiet: 1h}}
tasks: {show: {shell: 'echo {% for each in events %} {{ each.body }} {% endfor %}'}}";
    let mut node = Node::with(&[("hook", hook)]);
    for id in ["a", "b", "c"] {
        assert_eq!(call(&node, "hook", [SECRET, id], 0, id.as_bytes()).1["run"], Value::Null);
    }
    node.wait_for_item("forecast", |row| row["task"] == "show" && !row["start_p50"].is_null());
    node.crash();
    // An hour passes.
    let store = format!("sqlite://{}", node.sandbox.path(".landfall/landfall.db").display());
    let earlier =
        "UPDATE pending_events SET event = json_set(event, '$.at', event ->> 'at' - 3600000)";
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async { execute(&mut connect(&store).await, earlier).await });
    node.restart();
    let run = &ended_runs(&node, "hook", 1)[0];
    assert_eq!(log(&node, "hook/show", run), "a b c\n");
    assert_eq!(run["started_by"], "3 events, the last of them webhook delivery c");
}
