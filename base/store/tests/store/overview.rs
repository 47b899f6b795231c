//! The queries behind lists, which the two databases write differently.

use jiff::civil::date;
use landfall_model::state::{InstanceState, RunState};
use landfall_model::time::{Millis, Moment};
use landfall_store::*;

use crate::fixture::{Fixture, attempt, instance, run};

on_both!(
    the_latest_run_and_open_failures_go_by_business_date,
    any_part_of_a_name_is_found_in_any_case,
    a_reopened_run_keeps_its_time_and_its_backfills_count,
);

async fn the_latest_run_and_open_failures_go_by_business_date(fixture: Fixture) {
    let (state, ended_at) = (RunState::Failed, Some(Moment(5)));
    let today = Run { ds: date(2026, 1, 2), state, ended_at, ..run(1) };
    let failed = Instance { state: InstanceState::Failed, ..instance(1, "load", 0) };
    let stopped = Attempt { stop: Some(Stop::Kill), ..attempt(1, 2, "load") };
    fixture
        .commit([
            Change::AddRun(today.clone(), vec![failed]),
            Change::AddRun(run(2), vec![instance(2, "load", 0)]),
            Change::StartAttempt(stopped),
        ])
        .await;
    let (store, names, ids) = (&fixture.store, || vec!["orders".to_owned()], [1, 2].map(RunKey));
    for (last, id) in [(today.ds, 1), (date(2026, 1, 1), 2), (date(2025, 1, 1), 1)] {
        assert_eq!(store.latest_runs(&[("orders", last)]).await.unwrap()[0].id, RunKey(id));
    }
    let by_date = RunFilter { by_date: true, among: Some(names()), ..RunFilter::default() };
    assert_eq!(store.runs(&by_date, Some(ids[0]), 9).await.unwrap(), [run(2)]);
    assert_eq!(store.open_failures(names()).await.unwrap()[0].run, ids[0]);
    let failed = InstanceState::Failed;
    assert_eq!(store.instance_counts(&ids[..1]).await.unwrap(), [(ids[0], failed, 1)]);
    let found = store.tasks_in_states(&ids, &[failed]).await.unwrap();
    assert_eq!(found, [("load".to_owned(), failed, today.ds)]);
    assert_eq!(store.instance_states(&ids, vec!["load".into()]).await.unwrap().len(), 2);
    assert_eq!(store.stopping_instances().await.unwrap(), [(ids[1], "load".to_owned())]);
    assert_eq!(store.attempts_of_tasks(ids[1], vec!["load".into()], 1).await.unwrap().len(), 1);
    assert_eq!(store.stopping_runs().await.unwrap(), []);

    let again = Run { id: RunKey(3), origin: Origin::Hand, state: RunState::Success, ..today };
    fixture.commit([Change::AddRun(again, Vec::new())]).await;
    assert_eq!(store.open_failures(names()).await.unwrap(), []);
    for (ended_at, open) in [(None, 1), (Some(Moment(9)), 0)] {
        let labels = [("alertname", "TaskFailed"), ("run", "1")];
        let alert = AlertRecord {
            id: "a".into(),
            labels: labels.map(|(name, value)| (name.to_owned(), value.to_owned())).into(),
            annotations: Default::default(),
            since: Moment(5),
            ended_at,
            is_open: true,
            routing: Default::default(),
        };
        let changes = AlertChanges { alerts: vec![alert], ..AlertChanges::default() };
        store.commit_alerts(fixture.term, changes).await.unwrap();
        assert_eq!(store.open_failures(names()).await.unwrap().len(), open);
    }
}

async fn any_part_of_a_name_is_found_in_any_case(fixture: Fixture) {
    let names = ["Étape", "copy[a.b]", "50%_*?^\\", "订单"];
    let all = names.iter().zip(0..).map(|(name, at)| instance(1, name, at)).collect();
    fixture.commit([Change::AddRun(run(1), all)]).await;
    for (text, at) in [("RS/éT", 0), ("[A.B]", 1), (".", 1), ("*", 2), ("%_*?^\\", 2), ("单", 3)]
    {
        let filter = InstanceFilter { search: Some(text.into()), ..InstanceFilter::default() };
        let found = fixture.store.instances(&filter, None, 9).await.unwrap();
        assert_eq!(found, [instance(1, names[at], at as u32)], "{text}");
    }
    let search = Some(("x".to_owned(), vec!["orders/load".to_owned()]));
    let filter = OutcomeFilter { search, ..OutcomeFilter::default() };
    assert_eq!(fixture.store.sla_outcomes(&filter, None, 9).await.unwrap(), []);
}

async fn a_reopened_run_keeps_its_time_and_its_backfills_count(fixture: Fixture) {
    let (key, backfills) = (RunKey(1), [1, 2].map(BackfillKey));
    fixture
        .commit([
            Change::AddRun(Run { backfill: Some(backfills[0]), ..run(1) }, Vec::new()),
            Change::StartRun(key, Moment(10)),
            Change::EndRun(key, RunState::Failed, Moment(15)),
            Change::ReopenRun {
                run: key,
                release: ReleaseKey(1),
                backfill: Some(backfills[1]),
                ran_for: Some(Millis(5)),
                instances: Vec::new(),
            },
            Change::StartRun(key, Moment(1000)),
            Change::EndRun(key, RunState::Success, Moment(1002)),
        ])
        .await;
    assert_eq!(fixture.store.run(key).await.unwrap().unwrap().duration(), Some(Millis(7)));
    let mut progress = fixture.store.backfill_progress(&backfills).await.unwrap();
    progress.sort();
    assert_eq!(
        progress,
        [(backfills[0], RunState::Failed, 1), (backfills[1], RunState::Success, 1)]
    );
    let first = RunFilter { backfill: Some(backfills[0]), ..RunFilter::default() };
    assert_eq!(fixture.store.runs(&first, None, 9).await.unwrap().len(), 1);
}
