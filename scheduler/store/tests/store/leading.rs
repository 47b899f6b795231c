//! The lease, the fence and the inbox.

use landfall_scheduler::time::{Millis, Moment};
use landfall_store::*;

use crate::bench::{Bench, run};

on_both!(
    a_deposed_leaders_writes_are_refused,
    ids_only_move_forward,
    a_letter_is_answered_or_withdrawn_but_never_both,
    a_tick_cannot_run_twice_and_a_failed_batch_leaves_nothing,
);

async fn a_deposed_leaders_writes_are_refused(Bench { store, term, .. }: Bench) {
    let (keys, hour) = (LastKeys::default(), Millis::hours(1));
    assert_eq!(store.take_lease("second", hour, false).await.unwrap(), None);
    store.give_up_lease(term).await.unwrap();
    let next = store.take_lease("second", hour, false).await.unwrap().unwrap();
    let changes = [Change::AddRun(run(1), Vec::new())];
    assert!(matches!(store.commit(term, keys, &changes).await, Err(StoreError::Deposed)));
    store.give_up_lease(term).await.unwrap();
    assert_eq!(store.run(RunKey(1)).await.unwrap(), None);
    store.commit(next, keys, &changes).await.unwrap();
    assert_eq!(store.lease().await.unwrap().holder, "second");
}

async fn ids_only_move_forward(bench: Bench) {
    let keys = LastKeys { last_run: RunKey(7), last_attempt: AttemptKey(9), ..LastKeys::default() };
    bench.store.commit(bench.term, keys, &[]).await.unwrap();
    bench.commit([]).await;
    assert_eq!(bench.store.last_keys(bench.term).await.unwrap(), keys);
}

async fn a_letter_is_answered_or_withdrawn_but_never_both(bench: Bench) {
    let store = &bench.store;
    let (first, second) = (store.post("one").await.unwrap(), store.post("two").await.unwrap());
    assert_eq!(store.letters(1).await.unwrap(), [Letter { id: first, body: "one".into() }]);
    let answer = |letter| Change::Answer { letter, reply: "done".into(), at: Moment(1) };
    bench.commit([answer(first)]).await;
    assert!(!store.withdraw(first).await.unwrap());
    assert_eq!(store.reply_to(first).await.unwrap().as_deref(), Some("done"));

    assert!(store.withdraw(second).await.unwrap());
    let changes = [Change::AddRun(run(1), Vec::new()), answer(second)];
    let late = store.commit(bench.term, LastKeys::default(), &changes).await;
    assert!(matches!(late, Err(StoreError::Withdrawn)));
    assert_eq!(store.open_runs().await.unwrap(), []);
    assert!(store.post("three").await.unwrap() > second);
}

async fn a_tick_cannot_run_twice_and_a_failed_batch_leaves_nothing(bench: Bench) {
    let again = |origin| Change::AddRun(Run { id: RunKey(2), origin, ..run(1) }, Vec::new());
    let changes = [Change::AddRun(run(1), Vec::new()), again(Origin::Backfill)];
    bench.store.commit(bench.term, LastKeys::default(), &changes).await.unwrap_err();
    assert_eq!(bench.store.open_runs().await.unwrap(), []);
    bench.commit([Change::AddRun(run(1), Vec::new()), again(Origin::Hand)]).await;
}
