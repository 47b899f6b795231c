//! Clearing, across workflows.

use landfall_engine::*;
use landfall_model::state::InstanceState;
use landfall_store::RunKey;
use landfall_testing::eventually;

use super::fixture::*;

on_both!(
    a_clear_reaches_exactly_the_downstream_runs_in_dependency_order,
    order_is_kept_through_a_task_that_is_never_rerun,
    a_clear_does_what_was_previewed_or_nothing
);

const HOURLY: &str = "name: sync
schedule: '0 */6 * * *'
owner: platform
catch_up: none
tasks: {copy: {shell: $NOTE}, other: {shell: $NOTE}}";
const DAILY: &str = "name: mart
schedule: $DAILY
owner: trade
tasks:
  build: {shell: $NOTE, needs: [sync/copy]}
  check: {shell: $NOTE, needs: [build]}
  apart: {shell: $NOTE}";
const MAIL: &str = "name: mail
schedule: $DAILY
owner: ads
tasks: {send: {shell: $NOTE, needs: [mart/check]}}";

/// Two days of three workflows, all done, and a clear of the first day's second sync.
async fn two_days(database: Database) -> (TestNode, Clear) {
    let mut node = TestNode::begin(database, 4, "", &[HOURLY, DAILY, MAIL]).await;
    for workflow in ["sync", "mart", "mail"] {
        node.submit(Command::Backfill(Backfill::of(workflow, days_ago(5), days_ago(4)))).await;
    }
    node.all_ended().await;
    node.stop().await;
    node.start().await;
    node.project.sandbox.write("journal", "");
    let clear = Clear::of(Runs::One(node.runs("sync").await[1].id));
    (node, Clear { tasks: vec!["copy".into()], downstream: true, ..clear })
}

/// Returns only reruns of past days, since the real clock may add a new tick.
fn rerun(node: &TestNode) -> Vec<String> {
    let journal = node.project.journal();
    let of = |days| format!(" {}", days_ago(days));
    assert!(!journal.iter().any(|line| line.ends_with(&of(4))));
    journal.iter().filter_map(|line| line.strip_suffix(&of(5))).map(str::to_owned).collect()
}

async fn a_clear_reaches_exactly_the_downstream_runs_in_dependency_order(database: Database) {
    let (node, clear) = two_days(database).await;
    let listed = node.submit(Command::Clear(Clear { dry_run: true, ..clear.clone() })).await;
    let expected = ["sync/copy rerun", "mail/send rerun", "mart/build rerun", "mart/check rerun"];
    assert_eq!(effects(&listed), expected);
    assert_eq!(rerun(&node), [""; 0]);

    assert_eq!(effects(&node.submit(Command::Clear(clear)).await), expected);
    node.all_ended().await;
    assert_eq!(rerun(&node), ["sync/copy", "mart/build", "mart/check", "mail/send"]);
}

#[tokio::test]
async fn filters_and_owners_narrow_a_clear() {
    let (node, clear) = two_days(Database::Sqlite).await;
    let listed = async |actor, clear| {
        let command = Command::Clear(Clear { dry_run: true, ..clear });
        effects(&node.engine().submit(actor, command).await.unwrap()).join(", ")
    };
    let except = Clear { except_workflows: vec!["mart".into()], ..clear.clone() };
    assert_eq!(listed(admin(), except).await, "sync/copy rerun, mail/send rerun");
    let only = Clear { only_workflows: vec!["mail".into()], ..clear.clone() };
    assert_eq!(listed(admin(), only).await, "sync/copy rerun, mail/send rerun");
    let until = Clear { until_ds: Some(days_ago(6)), ..clear.clone() };
    assert_eq!(listed(admin(), until).await, "sync/copy rerun");

    let platform = || member_of("platform");
    assert!(listed(platform(), clear.clone()).await.ends_with("mart/check forbidden"));
    let refusal = node.refusal(platform(), Command::Clear(clear.clone())).await;
    assert!(matches!(refusal, Refusal::Forbidden(_)), "{refusal}");
    assert_eq!(rerun(&node), [""; 0]);
    let own = Clear { only_owners: vec!["platform".into()], ..clear };
    node.engine().submit(platform(), Command::Clear(own)).await.unwrap();
    node.all_ended().await;
    assert_eq!(rerun(&node), ["sync/copy"]);
}

#[tokio::test]
async fn a_clear_follows_a_tasks_own_past() {
    let total = "name: total
schedule: $DAILY
tasks: {add: {shell: $NOTE, needs: [{task: total/add, offset: -1}]}}";
    let node = TestNode::begin(Database::Sqlite, 4, "", &[total]).await;
    node.submit(Command::Backfill(Backfill::of("total", days_ago(8), days_ago(4)))).await;
    node.all_ended().await;
    let runs = Runs::Dates { workflow: "total".into(), first: days_ago(6), last: days_ago(6) };
    node.submit(Command::Clear(Clear { downstream: true, ..Clear::of(runs) })).await;
    node.all_ended().await;
    let expected = [8, 7, 6, 5, 4, 6, 5, 4].map(|days| format!("total/add {}", days_ago(days)));
    assert_eq!(node.project.journal(), expected);
}

pub fn clear(run: RunKey, tasks: &[&str]) -> Clear {
    Clear {
        tasks: tasks.iter().map(|&task| task.to_owned()).collect(),
        ..Clear::of(Runs::One(run))
    }
}

#[tokio::test]
async fn a_task_says_whether_it_may_be_repeated() {
    let pay = "name: pay
tasks:
  sum: {shell: $NOTE}
  mail: {shell: $NOTE, needs: [sum], rerun: confirm}
  wire: {shell: $NOTE, needs: [mail], rerun: never}";
    let node = TestNode::begin(Database::Sqlite, 2, "", &[pay]).await;
    let run = node.trigger("pay").await;
    node.end_of(run).await;
    let refusal = node.refusal(admin(), Command::Clear(clear(run, &[]))).await;
    assert_eq!(refusal, Refusal::NeedsConfirmation(vec!["pay/mail".into()]));
    let refusal = node.refusal(admin(), Command::Clear(clear(run, &["wire"]))).await;
    assert_eq!(refusal.to_string(), "there is nothing to clear: `pay/wire` says `rerun: never`");

    let reply = node.submit(Command::Clear(Clear { confirm: true, ..clear(run, &[]) })).await;
    assert_eq!(effects(&reply), ["pay/sum rerun", "pay/mail rerun", "pay/wire never"]);
    assert_eq!(node.end_of(run).await, "success");
    assert_eq!(node.project.ran()[3..], ["pay/sum", "pay/mail"]);
}

#[tokio::test]
async fn clearing_a_failure_frees_what_it_blocked_whoever_owns_that() {
    let source = "name: source\nowner: a\ntasks: {load: {shell: $FIXED}, fine: {shell: $NOTE}}";
    let report = "name: report\nowner: b\ntasks: {write: {shell: $NOTE, needs: [source/load]}}";
    let node = TestNode::begin(Database::Sqlite, 2, "", &[source, report]).await;
    let (source, report) = (node.trigger("source").await, node.trigger("report").await);
    node.all_ended().await;
    node.project.fix();
    let command = Command::Clear(Clear { only_failed: true, ..clear(source, &[]) });
    let reply = node.engine().submit(member_of("a"), command).await.unwrap();
    assert_eq!(effects(&reply), ["source/load rerun", "report/write unblocked"]);
    assert_eq!(node.end_of(report).await, "success");
    assert_eq!(node.project.ran(), ["source/fine", "report/write"]);
}

#[tokio::test]
async fn a_running_instance_is_stopped_before_it_runs_again() {
    let holder = "name: holder\ntasks: {hold: {shell: '$GATE'}}";
    let node = TestNode::begin(Database::Sqlite, 2, "", &[holder]).await;
    let run = node.trigger("holder").await;
    node.submit(Command::Clear(clear(run, &[]))).await;
    eventually("a second attempt", async || node.attempts(run).await.get(1).cloned()).await;
    node.project.open_gate();
    assert_eq!(node.reaches(run, "hold", InstanceState::Success).await.attempts, 2);
    let attempts = node.attempts(run).await;
    assert!(attempts[0].ended_at.is_some_and(|end| end <= attempts[1].started_at));
}

#[tokio::test]
async fn a_skipped_period_does_not_skip_the_later_ones_that_need_it() {
    let total = "name: total
schedule: $DAILY
tasks:
  add: {shell: 'true', needs: [{task: add, offset: -1}]}
  open: {shell: 'true', needs: [{task: close, offset: -1}]}
  close: {shell: 'true', needs: [open]}
  compare: {shell: 'true', needs: [{task: add, offset: -1}]}";
    let node = TestNode::begin(Database::Sqlite, 4, "", &[total]).await;
    node.submit(Command::Pause { workflow: "total".into(), terms: Default::default() }).await;
    node.submit(Command::Backfill(Backfill::of("total", days_ago(6), days_ago(4)))).await;
    let runs = node.runs("total").await;
    for task in ["add", "open"] {
        node.submit(Command::Mark {
            run: runs[0].id,
            task: task.into(),
            state: Mark::Skipped,
            reason: None,
        })
        .await;
    }
    node.submit(Command::Resume { workflow: "total".into() }).await;
    node.all_ended().await;
    assert_eq!(node.states(runs[0].id).await, ["skipped", "skipped", "skipped", "success"]);
    assert_eq!(node.states(runs[1].id).await, ["success", "success", "success", "skipped"]);
    assert_eq!(node.states(runs[2].id).await, ["success"; 4]);
}

const PAY: &str = "name: pay
tasks:
  sum: {shell: '$GATE; $FIXED && $NOTE'}
  wire: {shell: $NOTE, needs: [sum], rerun: never}
  book: {shell: $NOTE, needs: [wire]}";
const AUDIT: &str = "name: audit\ntasks: {read: {shell: $NOTE, needs: [pay/wire]}}";

/// Both workflows have run, and the gate is closed again.
async fn paid(database: Database) -> (TestNode, RunKey, RunKey) {
    let node = TestNode::begin(database, 4, "", &[PAY, AUDIT]).await;
    node.project.open_gate();
    node.project.fix();
    let (pay, audit) = (node.trigger("pay").await, node.trigger("audit").await);
    node.all_ended().await;
    std::fs::remove_file(node.project.sandbox.path("gate")).unwrap();
    node.project.sandbox.write("journal", "");
    (node, pay, audit)
}

async fn order_is_kept_through_a_task_that_is_never_rerun(database: Database) {
    let (mut node, pay, audit) = paid(database).await;
    node.submit(Command::Clear(Clear { downstream: true, ..clear(pay, &["sum"]) })).await;
    node.stop().await;
    std::fs::remove_file(node.project.sandbox.path("fixed")).unwrap();
    node.start().await;
    for (run, task) in [(pay, "book"), (audit, "read")] {
        assert_eq!(node.why(run, task).await, format!("it waits for pay/sum of run {pay}"));
    }
    node.project.open_gate();
    node.all_ended().await;
    assert_eq!(node.states(pay).await, ["failed", "success", "blocked"]);
    assert_eq!(node.states(audit).await, ["blocked"]);

    node.project.fix();
    let reply = node.submit(Command::Clear(clear(pay, &["sum"]))).await;
    assert_eq!(effects(&reply), ["pay/sum rerun", "pay/book unblocked", "audit/read unblocked"]);
    node.all_ended().await;
    let mut ran = node.project.ran();
    ran[1..].sort();
    assert_eq!(ran, ["pay/sum", "audit/read", "pay/book"]);
}

#[tokio::test]
async fn a_backfill_and_a_whole_clear_keep_that_order_too() {
    let today = days_ago(0);
    for command in [
        Command::Backfill(Backfill::of("pay", today, today)),
        Command::Clear(Clear::of(Runs::Latest { workflow: "pay".into() })),
    ] {
        let (node, pay, _) = paid(Database::Sqlite).await;
        node.submit(command).await;
        assert_eq!(node.why(pay, "book").await, format!("it waits for pay/sum of run {pay}"));
        node.project.open_gate();
        node.all_ended().await;
        assert_eq!(node.project.ran(), ["pay/sum", "pay/book"]);
    }
}

async fn a_clear_does_what_was_previewed_or_nothing(database: Database) {
    let (node, pay, _) = paid(database).await;
    node.project.open_gate();
    let clear = Clear { downstream: true, ..clear(pay, &["sum"]) };
    let dry_run = async || {
        let reply = node.submit(Command::Clear(Clear { dry_run: true, ..clear.clone() })).await;
        let Reply::Previewed { preview, .. } = reply else { panic!("{reply:?}") };
        Command::Clear(Clear { preview: Some(preview), ..clear.clone() })
    };
    let outdated = dry_run().await;
    node.end_of(node.trigger("audit").await).await;
    let unnamed = Command::Clear(clear.clone());
    assert_eq!(node.refusal(admin(), unnamed).await, Refusal::PreviewOutdated);
    let renewed = dry_run().await;
    assert_eq!(node.refusal(admin(), outdated).await, Refusal::PreviewOutdated);
    assert_eq!(node.project.ran(), ["audit/read"]);
    assert_eq!(effects(&node.submit(renewed).await).len(), 5);
}

#[tokio::test]
async fn a_failure_does_not_block_across_a_task_that_runs_after_failures() {
    let tidy = "name: tidy
tasks:
  load: {shell: '$NOTE; exit 1'}
  sweep: {shell: 'true', needs: [load], when: all_done}
  report: {shell: '$FIXED && $NOTE', needs: [sweep]}";
    let node = TestNode::begin(Database::Sqlite, 2, "", &[tidy]).await;
    let run = node.trigger("tidy").await;
    node.end_of(run).await;
    node.project.fix();
    node.submit(Command::Clear(Clear { only_failed: true, ..clear(run, &[]) })).await;
    node.end_of(run).await;
    assert_eq!(node.project.ran(), ["tidy/load", "tidy/load", "tidy/report"]);
}
