//! The lease, the fence and the inbox.

use landfall_model::time::{Millis, Moment};
use landfall_store::*;

use crate::fixture::{Fixture, run};

on_both!(
    a_deposed_leaders_writes_are_refused,
    ids_only_move_forward,
    a_command_is_answered_or_withdrawn_but_never_both,
    a_tick_cannot_run_twice_and_a_failed_batch_leaves_nothing,
);

async fn a_deposed_leaders_writes_are_refused(Fixture { store, term, .. }: Fixture) {
    let (keys, hour) = (LastKeys::default(), Millis::hours(1));
    assert_eq!(store.take_lease("second", hour, false).await.unwrap(), None);
    store.release_lease(term).await.unwrap();
    let next = store.take_lease("second", hour, false).await.unwrap().unwrap();
    let changes = [Change::AddRun(run(1), Vec::new())];
    assert!(matches!(store.commit(term, keys, &changes).await, Err(StoreError::LeaseLost)));
    store.release_lease(term).await.unwrap();
    assert_eq!(store.run(RunKey(1)).await.unwrap(), None);
    store.commit(next, keys, &changes).await.unwrap();
    assert_eq!(store.lease().await.unwrap().holder, "second");
}

async fn ids_only_move_forward(fixture: Fixture) {
    let keys = LastKeys { last_run: RunKey(7), last_attempt: AttemptKey(9), ..LastKeys::default() };
    fixture.store.commit(fixture.term, keys, &[]).await.unwrap();
    fixture.commit([]).await;
    assert_eq!(fixture.store.last_keys(fixture.term).await.unwrap(), keys);
}

async fn a_command_is_answered_or_withdrawn_but_never_both(fixture: Fixture) {
    let store = &fixture.store;
    let (first, second) =
        (store.enqueue_command("one").await.unwrap(), store.enqueue_command("two").await.unwrap());
    assert_eq!(
        store.queued_commands(1).await.unwrap(),
        [QueuedCommand { id: first, body: "one".into() }]
    );
    let answer = |command| Change::Reply { command, reply: "done".into(), at: Moment(1) };
    fixture.commit([answer(first)]).await;
    assert!(!store.withdraw(first).await.unwrap());
    assert_eq!(store.reply_to(first).await.unwrap().as_deref(), Some("done"));

    assert!(store.withdraw(second).await.unwrap());
    let changes = [Change::AddRun(run(1), Vec::new()), answer(second)];
    let late = store.commit(fixture.term, LastKeys::default(), &changes).await;
    assert!(matches!(late, Err(StoreError::Withdrawn)));
    assert_eq!(store.open_runs().await.unwrap(), []);
    assert!(store.enqueue_command("three").await.unwrap() > second);
}

async fn a_tick_cannot_run_twice_and_a_failed_batch_leaves_nothing(fixture: Fixture) {
    let again = |origin| Change::AddRun(Run { id: RunKey(2), origin, ..run(1) }, Vec::new());
    let changes = [Change::AddRun(run(1), Vec::new()), again(Origin::Backfill)];
    fixture.store.commit(fixture.term, LastKeys::default(), &changes).await.unwrap_err();
    assert_eq!(fixture.store.open_runs().await.unwrap(), []);
    fixture.commit([Change::AddRun(run(1), Vec::new()), again(Origin::Hand)]).await;
}
