//! What daily operation needs of the API and the commands: the latest run, search, who stopped
//! what, and dry runs.

use landfall_testing::eventually_blocking;
use serde_json::{Value, json};

use super::node::*;

const DATED: &str = "
name: Dated
tasks:
  Étape: {shell: 'test $LANDFALL_DS != 2026-03-02 -o -e $HERE/open-fix', params: {region: north}}
  after: {shell: 'true', needs: [Étape], params: {region: south}}
";

fn ended(node: &Node, run: u32) -> Value {
    eventually_blocking("the run's end", || {
        Some(node.get(&format!("runs/{run}"))).filter(|run| run["ended_at"].is_string())
    })
}

#[test]
fn a_failure_is_open_until_its_date_succeeds() {
    let node = Node::with(&[("dated", DATED)]);
    for (run, ds) in [(1, "2026-03-02"), (2, "2026-03-01")] {
        node.output(&format!("trigger Dated --ds {ds}"));
        ended(&node, run);
    }
    assert_eq!(node.get("workflows/Dated")["latest_run"]["id"], 1);
    assert_eq!(node.get("runs/1")["instances"], json!({"blocked": 1, "failed": 1}));
    assert_eq!(column(&node.json("runs --by-date"), "id"), ["1", "2"]);
    node.output("trigger Dated --ds 2026-03-03 --wait");
    assert_eq!(node.get("workflows/Dated")["failed_runs"], json!([{"id": 1, "ds": "2026-03-02"}]));
    assert!(node.output("workflows").contains("2026-03-02"));
    node.sandbox.write("open-fix", "");
    node.output("trigger Dated --ds 2026-03-02 --wait");
    wait_for_no_failure(&node, "Dated");
}

fn wait_for_no_failure(node: &Node, workflow: &str) {
    let is_ended = || node.get(&format!("workflows/{workflow}"))["open_failures"] == 0;
    eventually_blocking("the failure's end", || is_ended().then_some(()));
}

#[test]
fn a_failure_that_holds_up_an_sla_stays_open_after_a_new_run() {
    let daily = "schedule: '@daily'\nstart: 2026-03-01\ncatch_up: latest
tasks: {load: {shell: 'test -e $HERE/open-fix', sla: {within: 48h}}}";
    let node = Node::with(&[("daily", daily)]);
    let firing =
        |name: &str| node.get(&format!("alerts?alertname={name}"))["items"].get(0).cloned();
    let alert = eventually_blocking("the alert", || firing("TaskFailed"));
    eventually_blocking("the risk", || firing("SlaAtRisk"));
    let run = alert["labels"]["run"].as_str().unwrap();
    let advice = format!("`landfall clear --run {run}` does");
    assert!(node.output("trigger daily --dry-run").contains(&advice));
    assert!(!node.output("trigger daily --ds 2026-01-01 --dry-run").contains(&advice));
    node.sandbox.write("open-fix", "");
    node.output("trigger daily --wait");
    assert_eq!(column(&node.get("workflows/daily")["failed_runs"], "id"), [run]);
    assert!(firing("TaskFailed").is_some());
    node.output(&format!("clear --run {run}"));
    wait_for_no_failure(&node, "daily");
    eventually_blocking("the alert's end", || firing("TaskFailed").is_none().then_some(()));
}

#[test]
fn a_run_for_a_future_date_does_not_hide_the_latest() {
    let tasks = "tasks: {only: {shell: 'true'}}";
    let ahead = format!("schedule: '@daily'\nds_offset: 5\n{tasks}");
    let node = Node::with(&[("plain", tasks), ("ahead", &ahead)]);
    for name in ["plain", "ahead"] {
        let latest = || node.get(&format!("workflows/{name}"))["latest_run"]["ds"].clone();
        let usual = node.json(&format!("trigger {name} --dry-run"));
        assert_eq!(usual["in_future"], false);
        let mistyped = format!("trigger {name} --ds 2999-03-01");
        assert!(node.output(&format!("{mistyped} --dry-run")).contains("is in the future"));
        node.output(&format!("{mistyped} --wait"));
        assert_eq!(latest(), "2999-03-01");
        let ds = usual["ds"].as_str().unwrap();
        node.output(&format!("trigger {name} --ds {ds} --wait"));
        node.output(&format!("trigger {name} --ds 2026-03-01 --wait"));
        assert_eq!(latest(), ds);
        for command in [format!("why {name}"), format!("clear {name} --dry-run")] {
            assert!(node.output(&command).contains(ds), "{command}");
        }
    }
}

#[test]
fn a_rollback_or_a_resume_that_would_do_more_than_its_preview_is_refused() {
    let often = "schedule: '* * * * * ?'\ncatch_up: latest\ntasks: {tick: {shell: 'true'}}";
    let node = Node::with(&[("often", often)]);
    let dry_run = |line| node.ask(line, json!({"dry_run": true}));
    let confirm =
        |line, shown: &Value| node.call(ADMIN, line, json!({"preview": shown["preview"]}));
    let publish = |name: &str| {
        node.sandbox.write(&format!("workflows/{name}.yaml"), "tasks: {only: {shell: 'true'}}");
        node.output("publish");
    };
    let (rollback, resume) = ("POST releases/1/rollback", "POST workflows/often/resume");
    let none_dropped = dry_run(resume);
    node.output("pause often");
    publish("first");
    let shown = dry_run(rollback);
    publish("second");
    assert_refused(confirm(rollback, &shown), 409, "what its preview showed");
    assert_eq!(confirm(rollback, &dry_run(rollback)).0, 201);

    let dropped_beyond = |count: u64| {
        eventually_blocking("a tick to pass over", || {
            let shown = dry_run(resume);
            let ticks = shown["effect"]["ticks_passed_over"].as_u64().unwrap();
            (ticks > count).then_some((shown, ticks))
        })
    };
    let (shown, ticks) = dropped_beyond(0);
    dropped_beyond(ticks);
    for outdated in [none_dropped, json!({"preview": format!("0-{ticks}")})] {
        assert_refused(confirm(resume, &outdated), 409, "what its preview showed");
    }
    for line in [rollback, resume] {
        assert_refused(confirm(line, &json!({"preview": "x"})), 400, "returned by a dry run");
    }
    assert_eq!(confirm(resume, &shown).1["paused"], false);
}

#[test]
fn lists_are_searched_by_any_part_of_a_name_in_any_case() {
    let node = Node::with(&[("dated", DATED), ("orders", ORDERS)]);
    node.output("trigger Dated --ds 2026-03-01 --wait");
    node.output("trigger orders --wait");
    for text in ["Dated/Étape", "ed/éT", "TAPE"] {
        let found = |list: &str, key| column(&node.json(&format!("{list} --search {text}")), key);
        assert_eq!(found("workflows", "name"), ["Dated"], "{text}");
        assert_eq!(found("runs", "id"), ["1"], "{text}");
        assert_eq!(found("instances", "task"), ["Étape"], "{text}");
    }
    assert_eq!(node.json("instances --search *"), json!([]));
    assert_eq!(node.get("runs?workflow=order")["items"], json!([]));
    assert_eq!(column(&node.json("audit --search DATED"), "action"), ["trigger_run"]);
    let long = format!("GET runs?search={}", "x".repeat(1001));
    assert_refused(node.call(ADMIN, &long, Value::Null), 400, "over 1000 characters");
}

#[test]
fn a_mark_keeps_its_author_its_reason_and_the_runs_duration() {
    let mut node = Node::with(&[("one", "tasks: {only: {shell: 'false'}}")]);
    node.output("trigger one");
    let before = ended(&node, 1);
    node.output("mark one/only --as success --reason loaded-by-hand");
    eventually_blocking("success", || (node.get("runs/1")["state"] == "success").then_some(()));
    node.crash();
    node.restart();
    assert!(before["duration_s"].is_f64());
    assert_eq!(node.get("runs/1")["duration_s"], before["duration_s"]);
    let instance = node.get("runs/1/instances/only");
    assert_eq!(instance["intervention"]["marked"], "success");
    assert_eq!(instance["attempt_superseded"], true);
    let why = node.output("why one");
    assert!(why.contains("marked by ") && why.contains(": loaded-by-hand"), "{why}");
    node.output("clear one");
    assert_eq!(ended(&node, 1)["state"], "failed");
    let instance = node.get("runs/1/instances/only");
    assert_eq!(
        (&instance["intervention"], &instance["attempt_superseded"]),
        (&Value::Null, &json!(false))
    );
}

#[test]
fn an_earlier_backfill_keeps_its_counts_and_its_runs() {
    let node = Node::with(&[("dated", DATED)]);
    let reaches = |id: u32, runs: Value| {
        let is_reached = || node.get(&format!("backfills/{id}"))["runs"] == runs;
        eventually_blocking("the counts", || is_reached().then_some(()));
    };
    node.output("backfill Dated --from 2026-03-01 --to 2026-03-03");
    reaches(1, json!({"failed": 1, "success": 2}));
    node.sandbox.write("open-fix", "");
    node.output("backfill Dated --from 2026-03-02 --to 2026-03-04");
    reaches(2, json!({"success": 3}));
    // A later backfill that is undone leaves no trace in the counts.
    node.output("pause Dated");
    assert!(node.output("backfill Dated --from 2026-03-01 --to 2026-03-04").contains("is paused"));
    node.output("backfills cancel 3");
    assert_eq!(node.get("backfills/1")["runs"], json!({"failed": 1, "success": 2}));
    assert_eq!(node.get("backfills/2")["runs"], json!({"success": 3}));
    assert_eq!(column(&node.json("runs --backfill 1"), "id"), ["3", "2", "1"]);
}

#[test]
fn dry_runs_say_what_would_happen_and_change_nothing() {
    let often = "schedule: '* * * * * ?'\ncatch_up: latest\ntasks: {tick: {shell: 'true'}}";
    let node = Node::with(&[("dated", DATED), ("often", often)]);
    node.output("pause Dated");
    let preview = node.json("trigger Dated --ds 2026-03-01 --param region=east --dry-run");
    let region = json!([{"name": "region", "defaults": ["north", "south"], "value": "east"}]);
    assert_eq!((&preview["params"], &preview["held_by_pause"]), (&region, &json!(true)));
    assert_fails(node.run("trigger Dated --param regoin=x --dry-run"), 2, "regoin");
    assert_eq!(node.json("runs Dated"), json!([]));

    assert!(node.output("resume often --dry-run").contains("is not paused"));
    node.output("pause often");
    eventually_blocking("a tick to pass over", || {
        let effect = node.json("resume often --dry-run")["effect"].clone();
        (effect["ticks_passed_over"].as_u64() >= Some(1)).then_some(())
    });
    let effect = node.json("resume often")["effect"].clone();
    let passed_over = node.json("runs often --state passed_over").as_array().unwrap().len();
    assert_eq!(
        (&effect["ticks_passed_over"], &effect["ticks_run"]),
        (&json!(passed_over), &json!(1))
    );

    node.sandbox.write("workflows/new.yaml", "tasks: {only: {shell: 'true'}}");
    node.output("publish");
    assert_eq!(node.json("rollback 1 --dry-run")["effect"]["removed"], json!(["new"]));
    assert_eq!(node.json("rollback 2 --dry-run")["effect"]["unchanged"], true);
    assert_eq!(column(&node.json("releases"), "id"), ["2", "1"]);
}
