//! Tasks with an `if`, and the tasks that follow or join them.

use landfall_testing::eventually_blocking;
use serde_json::Value;

use super::node::*;
use super::questions::tonight;
use crate::sandbox::Sandbox;

const BRANCHES: &str = r#"
name: orders
defaults: {params: {rows: '5', gate: 'open'}}
tasks:
  count: {shell: 'echo rows={{ params.rows }} >> "$LANDFALL_OUTPUT"'}
  large: {if: outputs.count.rows >= 10, needs: count, shell: 'true'}
  after_large: {needs: large, shell: 'true'}
  small:
    if: outputs.count.rows < 10
    needs: count
    shell: until [ {{ params.gate }} = open -o -e $HERE/open ]; do sleep 0.02; done
  join: {needs: [after_large, small], shell: 'true'}
  close: {if: ds == (ds | month_end), needs: join, shell: 'true'}
"#;

#[test]
fn one_arm_runs_and_the_join_follows_it_also_across_a_crash() {
    let others = "name: report\ntasks: {after: {needs: orders/large, shell: 'true'}, both: {needs: [orders/large, orders/small], shell: 'true'}}";
    let mut node = Node::with(&[("orders", BRANCHES), ("report", others)]);
    node.output("trigger orders --ds 2026-02-27 --param gate=closed");
    node.wait_for_states(
        "orders",
        &["success", "skipped", "skipped", "running", "waiting", "waiting"],
    );
    node.crash();
    node.sandbox.write("open", "");
    node.restart();
    node.wait_for_states(
        "orders",
        &["success", "skipped", "skipped", "success", "success", "skipped"],
    );
    assert_eq!(node.get("runs/1")["state"], "success");
    let why = node.output("why orders");
    assert!(why.contains("its condition `outputs.count.rows >= 10` was false"), "{why}");
    assert!(why.contains("it was skipped with orders/large of run 1"), "{why}");
    node.output("trigger report --ds 2026-02-27");
    node.wait_for_states("report", &["skipped", "success"]);

    node.output("trigger orders --ds 2026-02-28 --param rows=12 --wait");
    node.wait_for_states(
        "orders",
        &["success", "success", "success", "skipped", "success", "success"],
    );
}

#[test]
fn the_forecast_learns_the_arm_that_runs_take() {
    let mut node = Node::with(&[("orders", &(BRANCHES.to_owned() + &tonight()))]);
    let starts = |node: &Node, task: &str| {
        let rows = node.get("forecast")["items"].take();
        rows.as_array()?
            .iter()
            .find(|row| row["task"] == task)
            .map(|row| row["start_p50"] != Value::Null)
    };
    eventually_blocking("a forecast", || {
        (node.run("forecast").status == 0 && starts(&node, "large")?).then_some(())
    });
    node.output("trigger orders --wait");
    for _ in 0..2 {
        eventually_blocking("a forecast without the other arm", || {
            let is_ready = node.run("forecast").status == 0;
            (is_ready && !starts(&node, "large")? && starts(&node, "join")?).then_some(())
        });
        node.crash();
        node.restart();
    }
}

#[test]
fn a_condition_that_cannot_be_evaluated_is_an_error_and_skips_nothing() {
    let project = |condition: &str| {
        let workflow = format!(
            "tasks:\n  a: {{shell: 'true'}}\n  b: {{needs: a, shell: 'true', if: \"{condition}\"}}"
        );
        Sandbox::with(&[("landfall.yaml", ""), ("workflows/w.yaml", &workflow)])
    };
    for (condition, error) in [
        ("{{ ds }} > 1", "without `{{ }}`"),
        ("dss == 1", "did you mean `ds`?"),
        ("params.full", "no parameter `full`"),
        ("outputs.c.rows > 0", "`c` is not a task that this one needs"),
        ("ds | monthend", "monthend"),
    ] {
        assert_fails(project(condition).run(&["validate"]), 2, error);
    }
    let ran = project("outputs.a.rows > 0").run(&["run", "w"]);
    assert_fails(ran, 1, "the condition `outputs.a.rows > 0` cannot be evaluated");
}
