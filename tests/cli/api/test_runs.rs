//! Test runs on the service: the outputs that they get, and the numbers that they leave alone.

use serde_json::json;

use super::node::*;

const COUNT: &str = r#"
tasks:
  load: {shell: 'printf "day=$LANDFALL_DS\nrows=7\n" >> "$LANDFALL_OUTPUT"'}
  show:
    shell: echo "got {{ outputs.load.rows }} for {{ outputs.load.day }}"
    needs: load
    if: outputs.load.rows > 5
"#;
const READER: &str = r#"
tasks: {read: {shell: "echo read {{ outputs['count/load'].rows }}", needs: count/load}}
"#;

#[test]
fn a_test_run_takes_the_last_real_outputs_or_typed_ones() {
    let node = Node::with(&[("count", COUNT), ("reader", READER)]);
    let test = |options: &str| node.run(&format!("test . count/show --on-worker{options}"));
    assert_fails(test(""), 1, "No recent success of load was found");
    for ds in ["2026-03-05", "2026-03-01"] {
        node.output(&format!("trigger count --ds {ds} --wait"));
    }
    // Its outputs must not count as real.
    node.output("test . count/load --on-worker --ds 2026-03-09");
    for (options, expected) in [
        ("", "got 7 for 2026-03-05"),
        ("", "The outputs of load come from run 2."),
        (" --ds 2026-03-03", "got 7 for 2026-03-01"),
        (" --ds 2020-01-01", "got 7 for 2026-03-05"),
        (" --output load.rows=2", "got 2 for 2026-03-05"),
        (" --output load.rows=2", "`outputs.load.rows > 5` is false, so a real run would skip it"),
    ] {
        assert_fails(test(options), 0, expected);
    }
    assert_fails(node.run("test . reader/read --on-worker"), 0, "read 7");
    assert_fails(test(" --output lod.rows=2"), 2, "a task that it needs: load");
    assert_fails(test(&format!(" --output load.rows={SECRET}")), 2, "one of the project's secrets");

    let here = node.run("test . count/show --output load.rows=9 --output load.day=x");
    assert!(here.stderr.contains("got 9 for x") && here.stderr.contains("ignores the task's `if`"));
}

#[test]
fn test_runs_take_no_release_numbers() {
    let mut node = Node::with(&[("orders", ORDERS)]);
    for id in 2..4 {
        node.output("test . orders/extract --on-worker");
        let edits = json!([{"path": "notes.txt", "text": id.to_string()}]);
        let published = node.ask("POST draft/publish", json!({"base": id - 1, "edits": edits}));
        assert_eq!(published["release"]["id"], id);
        node.crash();
        node.restart();
    }
    assert_eq!(column(&node.get("runs?origin=test")["items"], "release"), ["-2", "-1"]);
    assert_refused(node.call(ADMIN, "POST releases/-1/rollback", json!({})), 404, "no release");
}
