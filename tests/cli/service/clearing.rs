//! Clearing, across workflows.

use landfall_engine::*;
use landfall_store::{InstanceState, RunKey};
use landfall_testing::eventually;

use super::night::*;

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
async fn two_days(database: Database) -> (Night, Clear) {
    let mut night = Night::begin(database, 4, "", &[HOURLY, DAILY, MAIL]).await;
    for workflow in ["sync", "mart", "mail"] {
        night.order(Command::Backfill(Backfill::of(workflow, days_ago(5), days_ago(4)))).await;
    }
    night.all_ended().await;
    night.stop().await;
    night.start().await;
    night.project.sandbox.write("journal", "");
    let clear = Clear::of(Runs::One(night.runs("sync").await[1].id));
    (night, Clear { tasks: vec!["copy".into()], downstream: true, ..clear })
}

/// Those of past days, since the real clock may bring a tick of its own.
fn rerun(night: &Night) -> Vec<String> {
    let journal = night.project.journal();
    let of = |days| format!(" {}", days_ago(days));
    assert!(!journal.iter().any(|line| line.ends_with(&of(4))));
    journal.iter().filter_map(|line| line.strip_suffix(&of(5))).map(str::to_owned).collect()
}

async fn a_clear_reaches_exactly_the_downstream_runs_in_dependency_order(database: Database) {
    let (night, clear) = two_days(database).await;
    let listed = night.order(Command::Clear(Clear { dry_run: true, ..clear.clone() })).await;
    let expected = ["sync/copy rerun", "mail/send rerun", "mart/build rerun", "mart/check rerun"];
    assert_eq!(effects(&listed), expected);
    assert_eq!(rerun(&night), [""; 0]);

    assert_eq!(effects(&night.order(Command::Clear(clear)).await), expected);
    night.all_ended().await;
    assert_eq!(rerun(&night), ["sync/copy", "mart/build", "mart/check", "mail/send"]);
}

#[tokio::test]
async fn filters_and_owners_narrow_a_clear() {
    let (night, clear) = two_days(Database::Sqlite).await;
    let listed = async |actor, clear| {
        let command = Command::Clear(Clear { dry_run: true, ..clear });
        effects(&night.engine().submit(actor, command).await.unwrap()).join(", ")
    };
    let except = Clear { except_workflows: vec!["mart".into()], ..clear.clone() };
    assert_eq!(listed(admin(), except).await, "sync/copy rerun, mail/send rerun");
    let only = Clear { only_workflows: vec!["mail".into()], ..clear.clone() };
    assert_eq!(listed(admin(), only).await, "sync/copy rerun, mail/send rerun");
    let until = Clear { until_ds: Some(days_ago(6)), ..clear.clone() };
    assert_eq!(listed(admin(), until).await, "sync/copy rerun");

    let platform = || member_of("platform");
    assert!(listed(platform(), clear.clone()).await.ends_with("mart/check forbidden"));
    let refusal = night.refusal(platform(), Command::Clear(clear.clone())).await;
    assert!(matches!(refusal, Refusal::Forbidden(_)), "{refusal}");
    assert_eq!(rerun(&night), [""; 0]);
    let own = Clear { only_owners: vec!["platform".into()], ..clear };
    night.engine().submit(platform(), Command::Clear(own)).await.unwrap();
    night.all_ended().await;
    assert_eq!(rerun(&night), ["sync/copy"]);
}

#[tokio::test]
async fn a_clear_follows_a_tasks_own_past() {
    let total = "name: total
schedule: $DAILY
tasks: {add: {shell: $NOTE, needs: [{task: total/add, offset: -1}]}}";
    let night = Night::begin(Database::Sqlite, 4, "", &[total]).await;
    night.order(Command::Backfill(Backfill::of("total", days_ago(8), days_ago(4)))).await;
    night.all_ended().await;
    let runs = Runs::Dates { workflow: "total".into(), first: days_ago(6), last: days_ago(6) };
    night.order(Command::Clear(Clear { downstream: true, ..Clear::of(runs) })).await;
    night.all_ended().await;
    let expected = [8, 7, 6, 5, 4, 6, 5, 4].map(|days| format!("total/add {}", days_ago(days)));
    assert_eq!(night.project.journal(), expected);
}

fn clear(run: RunKey, tasks: &[&str]) -> Clear {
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
    let night = Night::begin(Database::Sqlite, 2, "", &[pay]).await;
    let run = night.trigger("pay").await;
    night.end_of(run).await;
    let refusal = night.refusal(admin(), Command::Clear(clear(run, &[]))).await;
    assert_eq!(refusal, Refusal::NeedsConfirmation(vec!["pay/mail".into()]));
    let refusal = night.refusal(admin(), Command::Clear(clear(run, &["wire"]))).await;
    assert_eq!(refusal.to_string(), "there is nothing to clear: `pay/wire` says `rerun: never`");

    let reply = night.order(Command::Clear(Clear { confirm: true, ..clear(run, &[]) })).await;
    assert_eq!(effects(&reply), ["pay/sum rerun", "pay/mail rerun", "pay/wire never"]);
    assert_eq!(night.end_of(run).await, "success");
    assert_eq!(night.project.ran()[3..], ["pay/sum", "pay/mail"]);
}

#[tokio::test]
async fn clearing_a_failure_frees_what_it_blocked_whoever_owns_that() {
    let source = "name: source\nowner: a\ntasks: {load: {shell: $MENDED}, fine: {shell: $NOTE}}";
    let report = "name: report\nowner: b\ntasks: {write: {shell: $NOTE, needs: [source/load]}}";
    let night = Night::begin(Database::Sqlite, 2, "", &[source, report]).await;
    let (source, report) = (night.trigger("source").await, night.trigger("report").await);
    night.all_ended().await;
    night.project.mend();
    let command = Command::Clear(Clear { only_failed: true, ..clear(source, &[]) });
    let reply = night.engine().submit(member_of("a"), command).await.unwrap();
    assert_eq!(effects(&reply), ["source/load rerun", "report/write unblocked"]);
    assert_eq!(night.end_of(report).await, "success");
    assert_eq!(night.project.ran(), ["source/fine", "report/write"]);
}

#[tokio::test]
async fn a_running_instance_is_stopped_before_it_runs_again() {
    let holder = "name: holder\ntasks: {hold: {shell: '$GATE'}}";
    let night = Night::begin(Database::Sqlite, 2, "", &[holder]).await;
    let run = night.trigger("holder").await;
    night.order(Command::Clear(clear(run, &[]))).await;
    eventually("a second attempt", async || night.attempts(run).await.get(1).cloned()).await;
    night.project.open_gate();
    assert_eq!(night.reaches(run, "hold", InstanceState::Success).await.attempts, 2);
    let attempts = night.attempts(run).await;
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
    let night = Night::begin(Database::Sqlite, 4, "", &[total]).await;
    night.order(Command::Pause { workflow: "total".into() }).await;
    night.order(Command::Backfill(Backfill::of("total", days_ago(6), days_ago(4)))).await;
    let runs = night.runs("total").await;
    for task in ["add", "open"] {
        night
            .order(Command::Mark { run: runs[0].id, task: task.into(), state: Mark::Skipped })
            .await;
    }
    night.order(Command::Resume { workflow: "total".into() }).await;
    night.all_ended().await;
    assert_eq!(night.states(runs[0].id).await, ["skipped", "skipped", "skipped", "success"]);
    assert_eq!(night.states(runs[1].id).await, ["success", "success", "success", "skipped"]);
    assert_eq!(night.states(runs[2].id).await, ["success"; 4]);
}

const PAY: &str = "name: pay
tasks:
  sum: {shell: '$GATE; $MENDED && $NOTE'}
  wire: {shell: $NOTE, needs: [sum], rerun: never}
  book: {shell: $NOTE, needs: [wire]}";
const AUDIT: &str = "name: audit\ntasks: {read: {shell: $NOTE, needs: [pay/wire]}}";

/// Both workflows have run, and the gate is closed again.
async fn paid(database: Database) -> (Night, RunKey, RunKey) {
    let night = Night::begin(database, 4, "", &[PAY, AUDIT]).await;
    night.project.open_gate();
    night.project.mend();
    let (pay, audit) = (night.trigger("pay").await, night.trigger("audit").await);
    night.all_ended().await;
    std::fs::remove_file(night.project.sandbox.path("gate")).unwrap();
    night.project.sandbox.write("journal", "");
    (night, pay, audit)
}

async fn order_is_kept_through_a_task_that_is_never_rerun(database: Database) {
    let (mut night, pay, audit) = paid(database).await;
    night.order(Command::Clear(Clear { downstream: true, ..clear(pay, &["sum"]) })).await;
    night.stop().await;
    std::fs::remove_file(night.project.sandbox.path("mended")).unwrap();
    night.start().await;
    for (run, task) in [(pay, "book"), (audit, "read")] {
        assert_eq!(night.why(run, task).await, format!("it waits for pay/sum of run {pay}"));
    }
    night.project.open_gate();
    night.all_ended().await;
    assert_eq!(night.states(pay).await, ["failed", "success", "blocked"]);
    assert_eq!(night.states(audit).await, ["blocked"]);

    night.project.mend();
    let reply = night.order(Command::Clear(clear(pay, &["sum"]))).await;
    assert_eq!(effects(&reply), ["pay/sum rerun", "pay/book unblocked", "audit/read unblocked"]);
    night.all_ended().await;
    let mut ran = night.project.ran();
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
        let (night, pay, _) = paid(Database::Sqlite).await;
        night.order(command).await;
        assert_eq!(night.why(pay, "book").await, format!("it waits for pay/sum of run {pay}"));
        night.project.open_gate();
        night.all_ended().await;
        assert_eq!(night.project.ran(), ["pay/sum", "pay/book"]);
    }
}

async fn a_clear_does_what_was_previewed_or_nothing(database: Database) {
    let (night, pay, _) = paid(database).await;
    night.project.open_gate();
    let clear = Clear { downstream: true, ..clear(pay, &["sum"]) };
    let dry_run = async || {
        let reply = night.order(Command::Clear(Clear { dry_run: true, ..clear.clone() })).await;
        let Reply::Previewed { preview, .. } = reply else { panic!("{reply:?}") };
        Command::Clear(Clear { preview: Some(preview), ..clear.clone() })
    };
    let outdated = dry_run().await;
    night.end_of(night.trigger("audit").await).await;
    let unnamed = Command::Clear(clear.clone());
    assert_eq!(night.refusal(admin(), unnamed).await, Refusal::PreviewOutdated);
    let renewed = dry_run().await;
    assert_eq!(night.refusal(admin(), outdated).await, Refusal::PreviewOutdated);
    assert_eq!(night.project.ran(), ["audit/read"]);
    assert_eq!(effects(&night.order(renewed).await).len(), 5);
}

#[tokio::test]
async fn a_failure_does_not_block_across_a_task_that_runs_after_failures() {
    let tidy = "name: tidy
tasks:
  load: {shell: '$NOTE; exit 1'}
  sweep: {shell: 'true', needs: [load], when: all_done}
  report: {shell: '$MENDED && $NOTE', needs: [sweep]}";
    let night = Night::begin(Database::Sqlite, 2, "", &[tidy]).await;
    let run = night.trigger("tidy").await;
    night.end_of(run).await;
    night.project.mend();
    night.order(Command::Clear(Clear { only_failed: true, ..clear(run, &[]) })).await;
    night.end_of(run).await;
    assert_eq!(night.project.ran(), ["tidy/load", "tidy/load", "tidy/report"]);
}
