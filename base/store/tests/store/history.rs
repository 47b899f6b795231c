//! Past attempts: importing, renaming and retention.

use futures_util::TryStreamExt as _;
use landfall_model::state::AttemptStatus;
use landfall_model::time::Moment;
use landfall_store::*;

use crate::fixture::{Fixture, release, workflow};

on_both!(
    a_second_import_adds_nothing,
    history_follows_renames,
    retention_removes_history_but_not_the_cursor,
);

async fn past(store: &Store, since: Option<i64>) -> Vec<PastAttempt> {
    store.past_attempts(since.map(Moment)).await.unwrap().try_collect().await.unwrap()
}

/// Rows like the store's own first attempt, as another scheduler might have run them.
async fn foreign_rows(fixture: &Fixture, count: u32) -> Vec<PastAttempt> {
    let own = past(&fixture.store, None).await.remove(0);
    (1..=count).map(|attempt| PastAttempt { run: "old".into(), attempt, ..own.clone() }).collect()
}

async fn a_second_import_adds_nothing(fixture: Fixture) {
    let store = &fixture.store;
    fixture.finished_run(1).await;
    let ended = foreign_rows(&fixture, 40).await;
    let mut rows = [ended.clone(), ended.clone(), past(store, None).await].concat();
    (rows[0].ended_at, rows[0].status) = (None, AttemptStatus::Running);
    assert_eq!(store.import(&rows, Moment(10)).await.unwrap(), 40);
    assert_eq!(store.import(&rows, Moment(20)).await.unwrap(), 0);
    assert_eq!(store.import(&ended, Moment(30)).await.unwrap(), 1);
    assert_eq!(past(store, None).await.len(), 41);
    assert_eq!(past(store, Some(15)).await, ended[..1]);
}

async fn history_follows_renames(fixture: Fixture) {
    fixture.finished_run(1).await;
    fixture.store.import(&foreign_rows(&fixture, 1).await, Moment(1)).await.unwrap();
    let steps = [
        ("orders", None, "sales", None),
        ("sales", Some("extract"), "sales", Some("pull")),
        ("users", Some("snapshot"), "people", Some("copy")),
    ];
    for (step, (old_workflow, old_task, new_workflow, new_task)) in (0..).zip(steps) {
        let rename = Rename {
            release: ReleaseKey(2),
            step,
            old_workflow: old_workflow.into(),
            old_task: old_task.map(Into::into),
            new_workflow: new_workflow.into(),
            new_task: new_task.map(Into::into),
        };
        fixture.commit([Change::Rename(rename)]).await;
    }
    let rows = past(&fixture.store, None).await;
    let names: Vec<_> =
        rows.iter().map(|row| (&*row.workflow, &*row.task, &*row.upstream[0])).collect();
    assert_eq!(names, [("sales", "pull", "people/copy"); 2]);
}

async fn retention_removes_history_but_not_the_cursor(fixture: Fixture) {
    let store = &fixture.store;
    let keeper = Release { kept: [("users".into(), ReleaseKey(2))].into(), ..release(4) };
    let releases = [release(1), release(2), release(3), keeper];
    fixture.commit(releases.map(|release| Change::AddRelease(release, Vec::new()))).await;
    fixture.commit([Change::PutWorkflow(workflow("orders"))]).await;
    let unnamed = store.stage(&[b"never published"], Moment(1)).await.unwrap();
    for id in 1..=30 {
        fixture.finished_run(id).await;
    }
    let cutoffs = Cutoffs { history: Moment(29), logs: Moment(30), transient: Moment(30) };
    while store.prune(fixture.term, cutoffs).await.unwrap() {}

    assert_eq!(past(store, None).await.len(), 2);
    assert_eq!(store.log_size(AttemptKey(29)).await.unwrap(), 0);
    assert_eq!(store.log_size(AttemptKey(30)).await.unwrap(), 4);
    assert_eq!(store.workflow_states().await.unwrap()[0].pruned_through, Some(Moment(28)));
    let left: Vec<_> =
        store.releases(None, 9).await.unwrap().iter().map(|release| release.id.0).collect();
    assert_eq!(left, [4, 2, 1]);
    assert_eq!(store.contents(&unnamed[0]).await.unwrap(), None);
}
