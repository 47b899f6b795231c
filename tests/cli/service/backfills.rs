//! Backfills.

use landfall_engine::*;
use landfall_model::state::InstanceState;
use landfall_store::Instance;

use super::fixture::*;

on_both!(
    a_backfill_makes_what_is_missing_and_treats_the_rest_as_told,
    cancelling_leaves_the_dates_that_had_not_begun_as_they_were
);

const DAILY: &str = "name: daily\nschedule: $DAILY\ntasks: {load: {shell: $NOTE}}";

fn counts(reply: Reply) -> [u32; 3] {
    let Reply::Backfill { new_runs, reopened_runs, kept_runs, .. } = reply else { panic!() };
    [new_runs, reopened_runs, kept_runs]
}

#[tokio::test]
async fn a_backfill_ranks_below_twenty_ordinary_runs_but_has_its_share() {
    let ordinary = "name: ordinary\ntasks: {work: {shell: '$GATE; $NOTE'}}";
    let node = TestNode::begin(Database::Sqlite, 1, "", &[DAILY, ordinary]).await;
    for _ in 0..20 {
        node.trigger("ordinary").await;
    }
    let backfill =
        Backfill { oldest_first: true, ..Backfill::of("daily", days_ago(12), days_ago(3)) };
    node.submit(Command::Backfill(backfill)).await;
    node.project.open_gate();
    node.all_ended().await;
    let order: String = node.project.ran().iter().map(|name| &name[..1]).collect();
    assert_eq!(order, "oooodoooodoooodoooodoooodddddd");
    let dates: Vec<_> =
        node.project.journal().into_iter().filter(|text| text.starts_with('d')).collect();
    assert!(dates.is_sorted(), "{dates:?}");
}

async fn a_backfill_makes_what_is_missing_and_treats_the_rest_as_told(database: Database) {
    let node = TestNode::begin(database, 1, "", &[DAILY]).await;
    let backfill = async |first, existing, dry_run| {
        let backfill =
            Backfill { existing, dry_run, ..Backfill::of("daily", days_ago(first), days_ago(3)) };
        let counts = counts(node.submit(Command::Backfill(backfill)).await);
        node.all_ended().await;
        counts
    };
    assert_eq!(backfill(9, Existing::Rerun, true).await, [7, 0, 0]);
    assert_eq!(backfill(4, Existing::Rerun, false).await, [2, 0, 0]);
    assert_eq!(backfill(5, Existing::Keep, false).await, [1, 0, 2]);
    let run = node.runs("daily").await[1].id;
    node.submit(Command::Mark { run, task: "load".into(), state: Mark::Failed, reason: None })
        .await;
    assert_eq!(backfill(5, Existing::Failed, false).await, [0, 1, 2]);
    assert_eq!(backfill(4, Existing::Rerun, false).await, [0, 2, 0]);
    let expected = [3, 4, 5, 4, 3, 4].map(|days| format!("daily/load {}", days_ago(days)));
    assert_eq!(node.project.journal(), expected);
}

#[tokio::test]
async fn a_backfill_can_be_cancelled_and_has_limits() {
    let slow = "name: slow\ntasks: {hold: {shell: '$GATE'}}";
    let often = "name: often\nschedule: '* * * * *'\ntasks: {quick: {shell: 'true'}}";
    let node = TestNode::begin(Database::Sqlite, 1, "", &[slow, often]).await;
    let backfill =
        |name, first, last| Command::Backfill(Backfill::of(name, days_ago(first), days_ago(last)));
    let Reply::Backfill { id: Some(id), .. } = node.submit(backfill("slow", 5, 3)).await else {
        panic!()
    };
    node.submit(Command::CancelBackfill { backfill: id }).await;
    let [begun] = &node.runs("slow").await[..] else { panic!("the others are removed") };
    assert_eq!(node.end_of(begun.id).await, "cancelled");
    assert!(node.store().backfill(id).await.unwrap().unwrap().cancelled_at.is_some());

    let refusal = async |command| node.refusal(admin(), command).await.to_string();
    assert_eq!(refusal(backfill("often", 9000, 3)).await, "a backfill has at most 10000 runs");
    assert!(refusal(backfill("slow", 3, 5)).await.contains("is before the first"));
    assert!(refusal(backfill("often", -3, -5)).await.contains("has no past tick"));
}

#[tokio::test]
async fn a_snapshot_is_not_filed_under_a_past_date_unasked() {
    let daily = "name: daily\nschedule: $DAILY\ntasks:
  snapshot: {sync: {from: {path: $HERE/now.csv}, to: {path: '$HERE/{{ ds }}.csv'}}}
  waived: {sync: {from: {path: $HERE/now.csv}, to: {path: '$HERE/{{ ds }}.jsonl'}}, rerun: allow}";
    let node = TestNode::begin(Database::Sqlite, 1, "", &[daily]).await;
    node.project.sandbox.write("now.csv", "id\n1\n");
    let backfill = || Backfill::of("daily", days_ago(3), days_ago(3));
    let tried = node.submit(Command::Backfill(Backfill { dry_run: true, ..backfill() })).await;
    assert!(
        matches!(tried, Reply::Backfill { unconfirmed, .. } if unconfirmed == ["daily/snapshot"])
    );
    let refusal = node.refusal(admin(), Command::Backfill(backfill())).await;
    assert_eq!(refusal, Refusal::NeedsConfirmation(vec!["daily/snapshot".into()]));
    node.submit(Command::Backfill(Backfill { confirm: true, ..backfill() })).await;
    node.all_ended().await;
    assert!(node.project.sandbox.path(format!("{}.csv", days_ago(3))).exists());
    assert_eq!(node.refusal(admin(), Command::Backfill(backfill())).await, refusal);
}

async fn cancelling_leaves_the_dates_that_had_not_begun_as_they_were(database: Database) {
    let daily = "name: daily\nschedule: $DAILY\ntasks: {load: {shell: '$GATE; $FIXED'}}";
    let reader = "name: reader\ntasks: {read: {shell: $NOTE, needs: [daily/fetch]}}";
    let mut node = TestNode::begin(database, 1, "", &[daily]).await;
    let backfill =
        |first, last| Command::Backfill(Backfill::of("daily", days_ago(first), days_ago(last)));
    node.project.open_gate();
    node.submit(backfill(6, 6)).await;
    node.all_ended().await;
    node.project.fix();
    node.submit(backfill(5, 3)).await;
    node.all_ended().await;
    let before = node.runs("daily").await;
    let instance = node.store().instances_of(before[1].id).await.unwrap().remove(0);

    std::fs::remove_file(node.project.sandbox.path("gate")).unwrap();
    let Reply::Backfill { id: Some(id), .. } = node.submit(backfill(7, 3)).await else { panic!() };
    node.reaches(before[3].id, "load", InstanceState::Running).await;
    node.stop().await;
    node.project.define(&daily.replace("{load: {", "{fetch: {renamed_from: load, "));
    node.project.define(reader);
    node.start().await;
    node.submit(Command::CancelBackfill { backfill: id }).await;
    node.all_ended().await;

    let after = node.runs("daily").await;
    assert_eq!(after[..3], before[..3]);
    assert_eq!((after.len(), after[3].state.word()), (4, "cancelled"));
    let renamed = Instance { task: "fetch".into(), ..instance };
    assert_eq!(node.store().instances_of(before[1].id).await.unwrap(), [renamed]);
    for days in [5, 7] {
        let run = node.trigger_for("reader", Some(days_ago(days))).await;
        assert_eq!(node.end_of(run).await, "success");
    }
}

#[tokio::test]
async fn a_backfill_does_what_was_previewed_or_nothing() {
    let node = TestNode::begin(Database::Sqlite, 1, "", &[DAILY]).await;
    let backfill = Backfill::of("daily", days_ago(5), days_ago(3));
    let dry_run = Command::Backfill(Backfill { dry_run: true, ..backfill.clone() });
    assert_eq!(counts(node.submit(dry_run.clone()).await), [3, 0, 0]);
    node.submit(Command::Backfill(Backfill::of("daily", days_ago(4), days_ago(4)))).await;
    node.all_ended().await;
    let backfill = Command::Backfill(backfill);
    assert_eq!(node.refusal(admin(), backfill.clone()).await, Refusal::PreviewOutdated);
    assert_eq!(counts(node.submit(dry_run).await), [2, 1, 0]);
    assert_eq!(counts(node.submit(backfill).await), [2, 1, 0]);
}
