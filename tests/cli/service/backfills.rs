//! Backfills.

use landfall_engine::*;
use landfall_store::{Instance, InstanceState};

use super::night::*;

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
    let night = Night::begin(Database::Sqlite, 1, "", &[DAILY, ordinary]).await;
    for _ in 0..20 {
        night.trigger("ordinary").await;
    }
    let backfill =
        Backfill { oldest_first: true, ..Backfill::of("daily", days_ago(12), days_ago(3)) };
    night.order(Command::Backfill(backfill)).await;
    night.project.open_gate();
    night.all_ended().await;
    let order: String = night.project.ran().iter().map(|name| &name[..1]).collect();
    assert_eq!(order, "oooodoooodoooodoooodoooodddddd");
    let dates: Vec<_> =
        night.project.journal().into_iter().filter(|text| text.starts_with('d')).collect();
    assert!(dates.is_sorted(), "{dates:?}");
}

async fn a_backfill_makes_what_is_missing_and_treats_the_rest_as_told(database: Database) {
    let night = Night::begin(database, 1, "", &[DAILY]).await;
    let backfill = async |first, existing, dry_run| {
        let backfill =
            Backfill { existing, dry_run, ..Backfill::of("daily", days_ago(first), days_ago(3)) };
        let counts = counts(night.order(Command::Backfill(backfill)).await);
        night.all_ended().await;
        counts
    };
    assert_eq!(backfill(9, Existing::Rerun, true).await, [7, 0, 0]);
    assert_eq!(backfill(4, Existing::Rerun, false).await, [2, 0, 0]);
    assert_eq!(backfill(5, Existing::Keep, false).await, [1, 0, 2]);
    let run = night.runs("daily").await[1].id;
    night.order(Command::Mark { run, task: "load".into(), state: Mark::Failed }).await;
    assert_eq!(backfill(5, Existing::Failed, false).await, [0, 1, 2]);
    assert_eq!(backfill(4, Existing::Rerun, false).await, [0, 2, 0]);
    let expected = [3, 4, 5, 4, 3, 4].map(|days| format!("daily/load {}", days_ago(days)));
    assert_eq!(night.project.journal(), expected);
}

#[tokio::test]
async fn a_backfill_can_be_cancelled_and_has_limits() {
    let slow = "name: slow\ntasks: {hold: {shell: '$GATE'}}";
    let often = "name: often\nschedule: '* * * * *'\ntasks: {quick: {shell: 'true'}}";
    let night = Night::begin(Database::Sqlite, 1, "", &[slow, often]).await;
    let backfill =
        |name, first, last| Command::Backfill(Backfill::of(name, days_ago(first), days_ago(last)));
    let Reply::Backfill { id: Some(id), .. } = night.order(backfill("slow", 5, 3)).await else {
        panic!()
    };
    night.order(Command::CancelBackfill { backfill: id }).await;
    let [begun] = &night.runs("slow").await[..] else { panic!("the others are removed") };
    assert_eq!(night.end_of(begun.id).await, "cancelled");
    assert!(night.store().backfill(id).await.unwrap().unwrap().cancelled_at.is_some());

    let refusal = async |command| night.refusal(admin(), command).await.to_string();
    assert_eq!(refusal(backfill("often", 9000, 3)).await, "a backfill has at most 10000 runs");
    assert!(refusal(backfill("slow", 3, 5)).await.contains("is before the first"));
    assert!(refusal(backfill("often", -3, -5)).await.contains("has no past tick"));
}

#[tokio::test]
async fn a_snapshot_is_not_filed_under_a_past_date_unasked() {
    let daily = "name: daily\nschedule: $DAILY\ntasks:
  snapshot: {sync: {from: {path: $HERE/now.csv}, to: {path: '$HERE/{{ ds }}.csv'}}}
  waived: {sync: {from: {path: $HERE/now.csv}, to: {path: '$HERE/{{ ds }}.jsonl'}}, rerun: allow}";
    let night = Night::begin(Database::Sqlite, 1, "", &[daily]).await;
    night.project.sandbox.write("now.csv", "id\n1\n");
    let backfill = || Backfill::of("daily", days_ago(3), days_ago(3));
    let tried = night.order(Command::Backfill(Backfill { dry_run: true, ..backfill() })).await;
    assert!(
        matches!(tried, Reply::Backfill { unconfirmed, .. } if unconfirmed == ["daily/snapshot"])
    );
    let refusal = night.refusal(admin(), Command::Backfill(backfill())).await;
    assert_eq!(refusal, Refusal::NeedsConfirmation(vec!["daily/snapshot".into()]));
    night.order(Command::Backfill(Backfill { confirm: true, ..backfill() })).await;
    night.all_ended().await;
    assert!(night.project.sandbox.path(format!("{}.csv", days_ago(3))).exists());
    assert_eq!(night.refusal(admin(), Command::Backfill(backfill())).await, refusal);
}

async fn cancelling_leaves_the_dates_that_had_not_begun_as_they_were(database: Database) {
    let daily = "name: daily\nschedule: $DAILY\ntasks: {load: {shell: '$GATE; $MENDED'}}";
    let reader = "name: reader\ntasks: {read: {shell: $NOTE, needs: [daily/fetch]}}";
    let mut night = Night::begin(database, 1, "", &[daily]).await;
    let backfill =
        |first, last| Command::Backfill(Backfill::of("daily", days_ago(first), days_ago(last)));
    night.project.open_gate();
    night.order(backfill(6, 6)).await;
    night.all_ended().await;
    night.project.mend();
    night.order(backfill(5, 3)).await;
    night.all_ended().await;
    let before = night.runs("daily").await;
    let instance = night.store().instances_of(before[1].id).await.unwrap().remove(0);

    std::fs::remove_file(night.project.sandbox.path("gate")).unwrap();
    let Reply::Backfill { id: Some(id), .. } = night.order(backfill(7, 3)).await else { panic!() };
    night.reaches(before[3].id, "load", InstanceState::Running).await;
    night.stop().await;
    night.project.define(&daily.replace("{load: {", "{fetch: {renamed_from: load, "));
    night.project.define(reader);
    night.start().await;
    night.order(Command::CancelBackfill { backfill: id }).await;
    night.all_ended().await;

    let after = night.runs("daily").await;
    assert_eq!(after[..3], before[..3]);
    assert_eq!((after.len(), after[3].state.word()), (4, "cancelled"));
    let renamed = Instance { task: "fetch".into(), ..instance };
    assert_eq!(night.store().instances_of(before[1].id).await.unwrap(), [renamed]);
    for days in [5, 7] {
        let run = night.trigger_for("reader", Some(days_ago(days))).await;
        assert_eq!(night.end_of(run).await, "success");
    }
}

#[tokio::test]
async fn a_backfill_does_what_was_previewed_or_nothing() {
    let night = Night::begin(Database::Sqlite, 1, "", &[DAILY]).await;
    let backfill = Backfill::of("daily", days_ago(5), days_ago(3));
    let dry_run = Command::Backfill(Backfill { dry_run: true, ..backfill.clone() });
    assert_eq!(counts(night.order(dry_run.clone()).await), [3, 0, 0]);
    night.order(Command::Backfill(Backfill::of("daily", days_ago(4), days_ago(4)))).await;
    night.all_ended().await;
    let backfill = Command::Backfill(backfill);
    assert_eq!(night.refusal(admin(), backfill.clone()).await, Refusal::PreviewOutdated);
    assert_eq!(counts(night.order(dry_run).await), [2, 1, 0]);
    assert_eq!(counts(night.order(backfill).await), [2, 1, 0]);
}
