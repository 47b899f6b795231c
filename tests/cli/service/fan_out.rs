//! `for_each` over an output.

use landfall_engine::*;
use landfall_model::state::InstanceState;
use landfall_store::RunKey;

use super::clearing::clear;
use super::fixture::*;

on_both!(
    items_fail_and_are_cleared_one_by_one_and_a_dependant_reads_all_outputs,
    a_run_follows_a_list_that_is_made_again_also_under_a_new_name
);

const REGIONS: &str = r#"name: regions
tasks:
  list: {shell: 'echo "all=$(cat $HERE/list)" >> $LANDFALL_OUTPUT'}
  each:
    for_each: "{{ outputs.list.all }}"
    needs: list
    max_active_items: 1
    shell: '$NOTE; $GATE; test {{ item }} != bad || $FIXED; echo "size=${#LANDFALL_ITEM}" >> $LANDFALL_OUTPUT'
  close: {needs: each, shell: 'echo {{ outputs.each.item }} {{ outputs.each.size | default("[]") | from_json | sum }} > $HERE/seen'}"#;

async fn begin(database: Database, list: &str) -> (TestNode, RunKey) {
    let node = TestNode::begin(database, 4, "", &[REGIONS]).await;
    node.project.sandbox.write("list", list);
    let run = node.trigger("regions").await;
    (node, run)
}

fn seen(node: &TestNode) -> String {
    std::fs::read_to_string(node.project.sandbox.path("seen")).unwrap().trim().to_owned()
}

async fn items_fail_and_are_cleared_one_by_one_and_a_dependant_reads_all_outputs(
    database: Database,
) {
    let (node, run) = begin(database, r#"["north", "bad", "a b"]"#).await;
    node.reaches(run, "each[north]", InstanceState::Running).await;
    assert_eq!(
        node.why(run, "each[bad]").await,
        "its task is at `max_active_items`, with 1 running"
    );
    node.project.open_gate();
    assert_eq!(node.end_of(run).await, "failed");
    assert_eq!(
        node.states(run).await,
        ["success", "blocked", "blocked", "success", "failed", "success"]
    );
    node.project.fix();
    node.submit(Command::Clear(clear(run, &["each[bad]"]))).await;
    assert_eq!(node.end_of(run).await, "success");
    assert_eq!(
        node.project.ran(),
        ["north]", "bad]", "a", "bad]"].map(|end| format!("regions/each[{end}"))
    );
    assert_eq!(seen(&node), r#"["north","bad","a b"] 11"#);
    std::fs::remove_file(node.project.sandbox.path("fixed")).unwrap();
    node.submit(Command::Clear(clear(run, &["each[bad]"]))).await;
    assert_eq!(node.end_of(run).await, "failed");
    assert_eq!(node.states(run).await[1], "blocked");
}

async fn a_run_follows_a_list_that_is_made_again_also_under_a_new_name(database: Database) {
    let (mut node, run) = begin(database, r#"["a", "b"]"#).await;
    node.project.open_gate();
    assert_eq!(node.end_of(run).await, "success");
    let renamed = REGIONS.replace("  each:", "  every:\n    renamed_from: each");
    node.project
        .define(&renamed.replace("needs: each", "needs: every").replace(".each.", ".every."));
    node.stop().await;
    node.project.sandbox.write("list", r#"["c", "b"]"#);
    assert_eq!(node.start().await.release.problems, []);
    node.submit(Command::Clear(Clear { downstream: true, ..clear(run, &["list"]) })).await;
    assert_eq!(node.end_of(run).await, "success");
    assert_eq!(node.why(run, "every[a]").await, "it is no longer in its task's list");
    assert_eq!(node.reaches(run, "every[b]", InstanceState::Success).await.attempts, 2);
    assert_eq!((node.project.ran().len(), &*seen(&node)), (4, r#"["c","b"] 2"#));
}

#[tokio::test]
async fn an_empty_list_succeeds_and_a_bad_or_long_one_says_why() {
    let (node, run) = begin(Database::Sqlite, "[]").await;
    assert_eq!((node.end_of(run).await, &*seen(&node)), ("success", "[] 0"));
    let long = format!("{:?}", Vec::from_iter(0..10_001));
    for (list, cause) in [
        ("north,south", "must be a JSON array"),
        (&long, "has 10001 items, and the limit is 10,000"),
    ] {
        node.project.sandbox.write("list", list);
        let run = node.trigger("regions").await;
        assert_eq!(node.end_of(run).await, "failed");
        assert_eq!(node.states(run).await, ["success", "failed", "blocked"]);
        let attempt = node.attempts(run).await.into_iter().find(|attempt| attempt.task == "each");
        assert!(attempt.unwrap().message.unwrap().contains(cause));
    }
}

#[tokio::test]
async fn a_kill_or_a_mark_of_the_task_reaches_its_items() {
    let (node, run) = begin(Database::Sqlite, r#"["a", "b"]"#).await;
    node.reaches(run, "each[a]", InstanceState::Running).await;
    node.submit(Command::Kill { run, task: Some("each".to_owned()), reason: None }).await;
    assert_ne!(node.end_of(run).await, "success");
    assert_eq!(node.states(run).await[3..], ["cancelled", "cancelled"]);
    node.submit(Command::Mark { run, task: "each".to_owned(), state: Mark::Skipped, reason: None })
        .await;
    assert_eq!(node.end_of(run).await, "success");
    assert_eq!(node.states(run).await, ["success", "skipped", "skipped", "skipped", "skipped"]);
}
