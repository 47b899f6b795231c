//! What a pause does to SLAs, and an SLA's record.

use landfall_testing::eventually_blocking;
use serde_json::{Value, json};

use super::node::{Node, assert_fails};

const OFTEN: &str = "
name: sync
schedule: '*/2 * * * * ?'
owner: trade
tasks:
  copy: {shell: 'true', sla: {within: 1s}}
";

fn page(node: &Node, path: &str) -> String {
    node.get(path).as_str().unwrap().to_owned()
}

fn without_a_run(node: &Node) -> Vec<Value> {
    let outcomes = node.json("slas --missed").as_array().unwrap().clone();
    outcomes.into_iter().filter(|outcome| outcome["run"].is_null()).collect()
}

#[test]
fn deadlines_during_a_pause_are_missed_once_and_shown() {
    let node = Node::with(&[("sync", OFTEN)]);
    node.output("pause sync");
    let missed = eventually_blocking("two misses", || {
        Some(without_a_run(&node)).filter(|all| all.len() >= 2)
    });
    assert_eq!(
        (&missed[0]["cause"], &missed[0]["cause_owner"]),
        (&json!("workflow:sync"), &json!("trade"))
    );
    eventually_blocking("the pause on Tonight", || {
        page(&node, "/").contains(" paused<").then_some(())
    });

    node.output("resume sync");
    eventually_blocking("their runs", || without_a_run(&node).is_empty().then_some(()));
    let outcomes = node.json("slas --missed");
    let same =
        outcomes.as_array().unwrap().iter().filter(|own| own["deadline"] == missed[0]["deadline"]);
    assert_eq!(same.count(), 1, "{outcomes}");
}

#[test]
fn a_pause_can_end_by_itself_and_waive_its_slas() {
    let node = Node::with(&[("sync", OFTEN)]);
    assert_fails(node.run("pause sync --for 0s"), 2, "longer than zero");
    let paused = node.json("pause sync --for 7s --waive-slas");
    let until: jiff::Timestamp = paused["paused_until"].as_str().unwrap().parse().unwrap();
    let deadlines = eventually_blocking("an outcome after the pause", || {
        let outcomes = node.json("slas").as_array().unwrap().clone();
        let deadlines =
            outcomes.iter().map(|own| own["deadline"].as_str().unwrap().parse().unwrap());
        let seconds: Vec<i64> =
            deadlines.map(|at: jiff::Timestamp| at.as_second() - until.as_second()).collect();
        seconds.iter().any(|&after| after > 2).then_some(seconds)
    });
    assert!(!deadlines.iter().any(|after| (-5..0).contains(after)), "{deadlines:?}");
    assert_eq!(node.get("workflows/sync")["paused"], false);
}

#[test]
fn an_slas_record_counts_the_runs_that_never_landed_and_accuracy_no_guess() {
    let once = "tasks: {copy: {shell: 'mkdir $HERE/once', sla: {within: 5s}}}";
    let node = Node::with(&[("sync", once)]);
    for _ in 0..7 {
        node.run("trigger sync --wait");
    }
    eventually_blocking("seven outcomes", || node.json("slas").get(6).map(drop));
    assert!(page(&node, "/slas/sync/copy").contains("On time in 1 of its last 7 runs"));
    assert!(page(&node, "/accuracy").contains("No attempt that was forecast has succeeded yet"));
}
