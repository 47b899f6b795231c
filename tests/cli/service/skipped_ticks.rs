//! Ticks that `catch_up` skips: they are listed, can be backfilled, and block nothing.

use landfall_engine::*;
use landfall_model::time::Millis;

use super::fixture::*;
use super::schedules::{hourly, outage, settle};

on_both!(
    passed_over_ticks_are_listed_and_one_command_runs_exactly_those,
    the_ticks_that_another_run_needs_are_run,
);

/// Oldest first.
async fn states(node: &TestNode, workflow: &str) -> Vec<&'static str> {
    node.runs(workflow).await.iter().map(|run| run.state.word()).collect()
}

fn passed_over(workflow: &str) -> Command {
    let all = Backfill::of(workflow, days_ago(30), days_ago(0));
    Command::Backfill(Backfill { passed_over: true, ..all })
}

async fn passed_over_ticks_are_listed_and_one_command_runs_exactly_those(database: Database) {
    let mut node = TestNode::begin(database, 1, "", &[&hourly("sync", "latest")]).await;
    node.submit(Command::Pause { workflow: "sync".into(), terms: Default::default() }).await;
    outage(&mut node, Millis::hours(3)).await;
    node.submit(Command::Resume { workflow: "sync".into() }).await;
    settle(&node).await;
    assert_eq!(states(&node, "sync").await, ["passed_over", "passed_over", "success"]);
    let first = node.runs("sync").await[0].id;
    let refusal = node.refusal(admin(), Command::Clear(Clear::of(Runs::One(first)))).await;
    assert!(refusal.to_string().ends_with("`landfall backfill sync --passed-over` runs it"));

    node.submit(Command::Pause { workflow: "sync".into(), terms: Default::default() }).await;
    let Reply::Backfill { id: Some(id), .. } = node.submit(passed_over("sync")).await else {
        panic!()
    };
    node.submit(Command::CancelBackfill { backfill: id }).await;
    node.submit(Command::Resume { workflow: "sync".into() }).await;
    assert_eq!(states(&node, "sync").await, ["passed_over", "passed_over", "success"]);

    node.submit(passed_over("sync")).await;
    node.all_ended().await;
    assert_eq!(states(&node, "sync").await, ["success"; 3]);
    assert_eq!(node.project.ran(), ["sync/a"; 3]);
    assert!(node.refusal(admin(), passed_over("sync")).await.to_string().contains("has no passed"));
}

async fn the_ticks_that_another_run_needs_are_run(database: Database) {
    let needing =
        |name, need: &str| hourly(name, "all").replace("$NOTE", &format!("$NOTE, needs: [{need}]"));
    let middle = needing("middle", "source/a").replace("catch_up: all", "");
    let total = needing("total", "{task: a, offset: -1}").replace("catch_up: all", "");
    let workflows = [&*hourly("source", "latest"), &middle, &needing("report", "middle/a"), &total];
    let mut node = TestNode::begin(database, 2, "", &workflows).await;
    outage(&mut node, Millis::hours(3)).await;
    for workflow in ["source", "middle", "report", "total"] {
        assert_eq!(states(&node, workflow).await, ["success"; 3], "{workflow}");
    }
}

#[tokio::test]
async fn a_run_that_opens_later_gets_the_ticks_that_it_needs_unless_catch_up_is_off() {
    let [latest, none] = ["latest", "none"].map(|policy| hourly(policy, policy));
    let report = "name: report
tasks: {a: {shell: 'true', needs: [latest/a]}, b: {shell: 'true', needs: [none/a]}}";
    let mut node = TestNode::begin(Database::Sqlite, 2, "", &[&latest, &none, report]).await;
    outage(&mut node, Millis::hours(3)).await;
    let ds = node.runs("latest").await[0].ds;
    let run = node.trigger_for("report", Some(ds)).await;
    assert_eq!(node.end_of(node.runs("latest").await[0].id).await, "success");
    assert_eq!(states(&node, "none").await, ["passed_over"; 3]);
    let advice = format!("`landfall backfill none --from {ds} --to {ds} --existing keep`");
    assert!(node.why(run, "b").await.contains(&advice));

    let keep = Backfill { existing: Existing::Keep, ..Backfill::of("none", ds, ds) };
    node.submit(Command::Backfill(keep)).await;
    assert_eq!(node.end_of(node.runs("none").await[0].id).await, "success");
    assert!(!node.why(run, "b").await.contains("has no run"));
}

#[tokio::test]
async fn ticks_that_were_never_promised_are_not_listed() {
    let from_2020 = hourly("old", "latest") + "\nstart: 2020-01-01";
    let yearly = "name: changed\nschedule: 0 0 0 1 1 ? 2200\ntasks: {a: {shell: 'true'}}";
    let mut node = TestNode::begin(Database::Sqlite, 2, "", &[yearly]).await;
    outage(&mut node, Millis::hours(5)).await;
    node.project.define(&from_2020);
    node.project.define(&hourly("changed", "latest"));
    node.publish().await;
    settle(&node).await;
    assert_eq!([states(&node, "old").await, states(&node, "changed").await], [["success"]; 2]);
}

#[tokio::test]
async fn a_dated_snapshot_is_not_taken_for_a_passed_over_tick_unasked() {
    let snapshot = "sync: {from: {path: $HERE/now.csv}, to: {path: '$HERE/{{ ds }}.csv'}}";
    let users = hourly("users", "latest").replace("shell: $NOTE", snapshot);
    let report = "name: report\ntasks: {a: {shell: 'true', needs: [users/a]}}";
    let mut node = TestNode::begin(Database::Sqlite, 2, "", &[&users, report]).await;
    node.project.sandbox.write("now.csv", "id\n1\n");
    outage(&mut node, Millis::hours(2)).await;
    node.trigger_for("report", Some(node.runs("users").await[0].ds)).await;
    assert_eq!(states(&node, "users").await, ["passed_over", "success"]);
    let refusal = node.refusal(admin(), passed_over("users")).await;
    assert_eq!(refusal, Refusal::NeedsConfirmation(vec!["users/a".into()]));
}
