//! Operating workflows from the command line.

use std::io::Read as _;
use std::process::Stdio;

use landfall_testing::eventually_blocking;
use serde_json::{Value, json};

use super::node::*;

/// The first two tasks each run until the file `open-TASK` exists.
const GATED: &str = "
name: gated
tasks:
  first:
    shell: printf 'begun 数'; until [ -e $HERE/open-first ]; do sleep 0.05; done; echo 据
    pool: db
  second:
    shell: until [ -e $HERE/open-second ]; do sleep 0.05; done
    pool: db
  last: {shell: echo the end, needs: [first]}
";

#[test]
fn a_triggered_run_survives_a_crash_and_can_be_inspected() {
    let mut node = Node::with(&[("orders", ORDERS)]);
    let (status, run) = node.call(ADMIN, "POST workflows/orders/runs", json!({}));
    assert_eq!((status, &run["id"], &run["created_by"]), (201, &json!(1), &json!("@admin")));
    assert!(run["scheduled_at"].as_str().unwrap().ends_with("+08:00"), "{run}");
    node.crash();
    node.restart();
    eventually_blocking("success", || (node.get("runs/1")["state"] == "success").then_some(()));

    let heading = node.output("trigger orders --ds 2026-01-05 --param region=south --wait");
    assert!(
        heading.starts_with("Run 2 of orders for 2026-01-05") && heading.ends_with("success\n")
    );
    assert_eq!(node.output("logs orders/extract --ds 2026-01-05"), "extracting south\n");
    assert_eq!(node.json("logs orders/extract --run 1")["line"], "extracting north");
    assert_eq!(column(&node.json("runs orders --to 2026-01-05"), "id"), ["2"]);
    assert_eq!(column(&node.json("instances orders/report --state success"), "run"), ["2", "1"]);
    assert_eq!(column(&node.json("attempts --run 2"), "exit_code"), ["0", "0"]);
    assert_eq!(node.json("workflows orders")[1]["needs"], json!(["extract"]));
    for (line, text) in
        [("workflows", "trade"), ("instances", "orders/report"), ("attempts orders", "success")]
    {
        assert!(node.output(line).contains(text), "{line}");
    }
    node.output("trigger orders --ds 2026-01-05");
    for (line, text) in [
        ("kill orders --ds 2026-01-05", "several runs for 2026-01-05"),
        ("why orders --ds 2020-01-01", "no run for 2020-01-01"),
        ("kill other --run 1", "run 1 is of `orders`"),
        ("kill orders/..", "WORKFLOW/TASK"),
        ("attempts orders/nothing", "no task named `nothing`"),
        ("logs orders", "name a task"),
        ("logs orders/extract --run 2 --attempt 2", "no attempt 2"),
        ("trigger orders --param regoin=x", "regoin"),
        ("pause nothing", "no workflow named `nothing`"),
    ] {
        assert_fails(node.run(line), 2, text);
    }
}

#[test]
fn a_failed_run_exits_with_1() {
    let node = Node::with(&[(
        "bad",
        "name: bad\ntasks: {a: {shell: exit 3}, b: {shell: 'true', needs: [a]}}",
    )]);
    assert_fails(node.run("trigger bad --wait"), 1, "run 1 did not succeed");
    assert_eq!(node.json("why bad/b")[0]["why"]["reason"], "upstream_failed");
    assert_fails(node.run("logs bad/b --follow"), 1, "blocked by bad/a");
    node.output("mark bad/a --as success");
    node.wait_for_states("bad", &["success", "success"]);
}

#[test]
fn why_names_the_wait_and_kill_and_pause_take_effect() {
    let node = Node::with(&[("gated", GATED)]);
    assert_eq!(node.json("pause gated")["paused"], true);
    node.output("trigger gated");
    assert!(node.output("why gated/first").contains("its workflow is paused"));
    assert_eq!(node.json("status")["paused"], json!(["gated"]));
    node.output("boost gated/second --for 10m");
    assert!(node.output("status").contains("gated/second until"));
    node.output("resume gated");
    node.wait_for_states("gated", &["waiting", "running", "waiting"]);
    let why = node.json("why gated");
    assert_eq!(
        (&why[0]["why"]["reason"], &why[0]["why"]["pool"]),
        (&json!("pool_full"), &json!("db"))
    );
    assert_eq!(column(&why[2]["why"]["instances"], "task"), ["first"]);
    node.output("boost gated/second --end");
    let status = node.json("status");
    assert_eq!((&status["boosts"], &status["pools"][0]["in_use"]), (&json!([]), &json!(1)));

    assert_eq!(column(&node.json("kill gated/second")["affected"], "effect"), ["cancelled"]);
    node.wait_for_states("gated", &["running", "cancelled", "waiting"]);
    node.output("kill --run 1");
    eventually_blocking("the end", || (node.get("runs/1")["state"] == "cancelled").then_some(()));
}

#[test]
fn a_log_is_followed_from_before_its_start_to_its_end() {
    let node = Node::with(&[("gated", GATED)]);
    node.output("trigger gated");
    let follow = |task: &str| {
        let mut command = node.command(&format!("logs gated/{task} --follow"));
        command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    };
    let (mut first, mut last) = (follow("first"), follow("last"));
    let mut begun = [0; "begun 数".len()];
    first.stdout.as_mut().unwrap().read_exact(&mut begun).unwrap();
    assert_eq!(begun, "begun 数".as_bytes());
    assert_eq!(node.output("logs gated/first"), "begun 数");
    last.stderr.as_mut().unwrap().read_exact(&mut [0; 1]).unwrap();
    node.sandbox.write("open-first", "");
    for (child, rest) in [(first, "据\n"), (last, "the end\n")] {
        let output = child.wait_with_output().unwrap();
        assert_eq!((output.status.code(), &output.stdout[..]), (Some(0), rest.as_bytes()));
    }
    assert_eq!(node.get("attempts/1/log?offset=6"), "数据\n");
}

#[test]
fn a_log_of_many_pieces_arrives_whole() {
    let node = Node::with(&[("long", "name: long\ntasks: {count: {shell: seq 100000}}")]);
    node.output("trigger long --wait");
    let expected: String = (1..=100_000).map(|number| format!("{number}\n")).collect();
    assert!(node.output("logs long/count") == expected);
}

#[test]
fn a_result_stays_text_in_a_terminal_and_a_spreadsheet() {
    let sales = r#"
name: sales
tasks:
  top:
    sql:
      connection: mart
      query: select '=1+1' as note, -5 as change union all select char(27) || '[2J', null union all select 'c', 1
      preview_rows: 2
  plain: {shell: 'true'}
"#;
    let node = Node::with(&[("sales", sales)]);
    node.output("trigger sales --wait");
    let rows = json!([["=1+1", "-5"], ["\u{1b}[2J", null]]);
    let expected = json!({"columns": ["note", "change"], "rows": rows, "total_rows": 3});
    assert_eq!(node.json("result sales/top"), expected);
    let shown = node.run("result sales/top");
    assert_eq!(shown.stdout, "note       change\n=1+1       -5\n\\u{1b}[2J  NULL\n");
    assert!(shown.stderr.contains("the first 2 of 3 rows"));
    assert_eq!(node.output("result sales/top --csv"), "note,change\n'=1+1,-5\n\u{1b}[2J,\n");
    assert_fails(node.run("result sales/plain"), 2, "has no result");
}

#[test]
fn a_clear_lists_then_reruns_the_downstream_in_other_workflows() {
    let billing = "
name: billing
owner: finance
tasks:
  invoice: {shell: 'true', needs: [orders/report], rerun: confirm}
  send: {shell: 'true', needs: [invoice], rerun: never}
";
    let node = Node::with(&[("orders", ORDERS), ("billing", billing)]);
    node.output("trigger orders --ds 2026-01-05 --wait");
    node.output("trigger billing --ds 2026-01-05 --wait");
    let clear = |options| format!("clear orders/report --ds 2026-01-05 --downstream {options}");
    let effects = |options| {
        let affected = &node.json(&clear(options))["affected"];
        let pairs = column(affected, "task").into_iter().zip(column(affected, "effect"));
        let mut pairs: Vec<_> = pairs.map(|(task, effect)| format!("{task} {effect}")).collect();
        pairs.sort();
        pairs
    };
    assert_eq!(effects("--dry-run"), ["invoice needs_confirmation", "report rerun", "send never"]);
    for filter in ["--dry-run --except-workflow billing", "--dry-run --only-owner trade"] {
        assert_eq!(effects(filter), ["report rerun"]);
    }
    assert_fails(node.run(&clear("--release latest")), 2, "billing/invoice; add --confirm");
    let body = json!({"run": 1, "downstream": true, "confirm": true});
    assert_refused(
        node.call(&node.token("operator:trade"), "POST clear", body),
        403,
        "billing/invoice",
    );
    assert_eq!(column(&node.json("instances"), "attempts"), ["1", "1", "1", "1"]);

    assert!(node.output(&clear("--confirm")).contains("billing/invoice"));
    node.wait_for_states("billing", &["success", "success"]);
    assert_eq!(column(&node.json("instances"), "attempts"), ["2", "1", "1", "2"]);
}

#[test]
fn a_clear_with_an_outdated_preview_is_previewed_again() {
    let source = "name: source\ntasks: {load: {shell: 'true'}}";
    let reader = "name: reader\ntasks: {read: {shell: 'true', needs: [source/load]}}";
    let node = Node::with(&[("source", source), ("reader", reader)]);
    node.output("trigger source --ds 2026-01-05 --wait");
    let clear = "clear source/load --downstream";
    let preview = node.json(&format!("{clear} --dry-run"))["preview"].clone();
    node.output("trigger reader --ds 2026-01-05 --wait");

    let refused = node.run(&format!("{clear} --confirm"));
    assert!(refused.stdout.contains("reader/read"), "{}", refused.stdout);
    assert_fails(refused, 1, "the effects have changed since the preview");
    let body = json!({"run": 1, "downstream": true, "preview": preview});
    assert_refused(node.call(&node.token("operator"), "POST clear", body), 409, "new preview");
    assert_eq!(column(&node.json("instances"), "attempts"), ["1", "1"]);
    assert!(node.output(&format!("{clear} --confirm")).contains("reader/read"));
}

#[test]
fn a_backfill_is_previewed_run_listed_and_cancelled() {
    let daily = "name: daily\nschedule: 0 1 * * *\nstart: 2026-01-01\nend: 2026-01-31\n\
                 catch_up: none\ntasks: {day: {shell: echo $LANDFALL_DS}}";
    let node = Node::with(&[("daily", daily)]);
    let backfill = "backfill daily --from 2026-01-05 --to 2026-01-07";
    assert!(node.output(&format!("{backfill} --dry-run")).starts_with("Dry run: 3 new runs"));
    assert_eq!(node.json("backfills"), json!([]));
    assert_eq!(node.json(backfill)["id"], 1);
    let is_done = || node.get("backfills/1")["runs"] == json!({"success": 3});
    eventually_blocking("the backfill", || is_done().then_some(()));
    assert_eq!(node.output("logs daily/day --ds 2026-01-06"), "2026-01-06\n");
    assert!(node.output("backfills list").contains("3 success"));

    node.output("pause daily");
    let second = node.json("backfill daily --from 2026-01-07 --to 2026-01-09 --existing keep");
    assert_eq!((&second["new_runs"], &second["kept_runs"]), (&json!(2), &json!(1)));
    node.output("backfills cancel 2");
    assert_eq!(column(&node.json("runs daily"), "state"), ["success"; 3]);
    assert_ne!(node.get("backfills/2")["cancelled_at"], Value::Null);
    assert_eq!(node.run("backfill daily --from 2026-01-07 --to 2026-01-05").status, 2);
}
