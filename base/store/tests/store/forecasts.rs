//! What the monitor reads and records: training rows, past forecasts and SLA outcomes.

use futures_util::TryStreamExt as _;
use landfall_model::state::{AttemptStatus, InstanceState};
use landfall_model::time::{Millis, Moment};
use landfall_store::*;

use crate::fixture::{Fixture, attempt, instance, run};

on_both!(
    training_rows_are_each_workflows_latest_runs_by_end_time,
    training_rows_of_overlapping_runs_are_complete_and_in_order,
    skips_are_training_rows_but_not_tasks_that_a_run_left_out,
    a_sensor_between_polls_is_running_and_not_learned,
    a_log_is_searched_from_an_offset,
    a_kept_forecast_gets_the_id_that_its_run_was_given,
    a_rerun_does_not_change_a_met_sla,
    a_miss_is_recorded_from_the_clock_and_its_landing_later,
    a_landing_is_set_beside_what_was_forecast_at_its_tick,
    a_deposed_leader_records_nothing,
);

fn row(as_of: i64, scheduled_at: i64) -> StoredForecast {
    StoredForecast {
        workflow: "orders".into(),
        scheduled_at: Moment(scheduled_at),
        run: String::new(),
        task: "extract".into(),
        as_of: Moment(as_of),
        start_p50: None,
        end_p10: None,
        end_p50: Some(Moment(9)),
        end_p90: None,
        duration_p10: None,
        duration_p50: Some(0.1),
        duration_p90: None,
        failure_probability: None,
        deadline: None,
        on_time_probability: Some(0.25),
        priority: Some(3),
        is_guess: false,
    }
}

async fn stored(store: &Store) -> Vec<StoredForecast> {
    store.stored_forecasts().try_collect().await.unwrap()
}

/// Run 1, whose `report` is due at 100.
async fn add_run_with_sla(fixture: &Fixture) {
    let report = Instance { deadline: Some(Moment(100)), ..instance(1, "report", 0) };
    fixture.commit([Change::AddRun(run(1), vec![report])]).await;
}

async fn land(fixture: &Fixture, at: i64) {
    let progress = InstanceProgress::ended(InstanceState::Success, Moment(at));
    fixture.commit([Change::SetInstance { run: RunKey(1), task: "report".into(), progress }]).await;
}

/// Records outcomes at `now`, and returns whether each SLA was met and when it landed.
async fn record_outcomes(fixture: &Fixture, now: i64) -> Vec<(bool, Option<i64>)> {
    fixture.store.record_sla_outcomes(fixture.term, Moment(now - 10), Moment(now)).await.unwrap();
    let outcomes = fixture.store.sla_outcomes(&OutcomeFilter::default(), None, 9).await.unwrap();
    outcomes.iter().map(|outcome| (outcome.is_met(), outcome.landed_at.map(|at| at.0))).collect()
}

async fn training_rows_are_each_workflows_latest_runs_by_end_time(fixture: Fixture) {
    let store = &fixture.store;
    for id in [10, 20, 30, 40] {
        fixture.finished_run(id).await;
    }
    let own: Vec<_> = store.past_attempts(None).await.unwrap().try_collect().await.unwrap();
    let older = own.into_iter().map(|attempt: PastAttempt| PastAttempt {
        run: "old".into(),
        ended_at: attempt.ended_at.map(|at| at - Millis(5)),
        ..attempt
    });
    store.import(&older.collect::<Vec<_>>(), Moment(50)).await.unwrap();
    let rows: Vec<TrainingRow> =
        store.training_rows(2, Moment(35)).await.unwrap().try_collect().await.unwrap();
    let ends: Vec<_> = rows.iter().map(|row| (row.ended_at.0, row.imported)).collect();
    assert_eq!(ends, [(25, true), (30, false), (35, true)]);
    assert_eq!(store.last_import().await.unwrap(), Some(Moment(50)));
}

async fn training_rows_of_overlapping_runs_are_complete_and_in_order(fixture: Fixture) {
    let mut changes = Vec::new();
    for id in 1..=300 {
        changes.push(Change::AddRun(Run { workflow: format!("w{}", id % 100), ..run(id) }, vec![]));
        for (key, task, status) in [
            (2 * id, "a \"b\"", AttemptStatus::TimedOut),
            (2 * id + 1, "数", AttemptStatus::Success),
        ] {
            let features = [("path".to_owned(), format!("c:\\{id}"))].into();
            let started = Attempt { features, ready_at: Moment(0), ..attempt(key, id, task) };
            let end = AttemptEnd::without_usage(status, Moment(id + key * 37 % 200), None);
            let end = AttemptEnd { peak_memory: Some(1 << 40), ..end };
            changes
                .extend([Change::StartAttempt(started), Change::EndAttempt(AttemptKey(key), end)]);
        }
    }
    fixture.commit(changes).await;
    let (store, until) = (&fixture.store, Moment(400));
    let rows: Vec<TrainingRow> =
        store.training_rows(3, until).await.unwrap().try_collect().await.unwrap();
    let mut plain = store.new_training_rows(Moment(0), until).await.unwrap();
    plain.sort_by_key(|row| (row.ended_at, row.workflow.clone(), row.task.clone()));
    assert!((500..600).contains(&plain.len()));
    assert_eq!(rows, plain);
}

/// Returns the rows up to time 100, which a fit and a catch-up must agree on.
async fn training_rows(store: &Store) -> Vec<TrainingRow> {
    let rows: Vec<TrainingRow> =
        store.training_rows(9, Moment(100)).await.unwrap().try_collect().await.unwrap();
    assert_eq!(rows, store.new_training_rows(Moment(0), Moment(100)).await.unwrap());
    rows
}

async fn skips_are_training_rows_but_not_tasks_that_a_run_left_out(fixture: Fixture) {
    let skipped = |run, task, position| {
        let progress = InstanceProgress::ended(InstanceState::Skipped, Moment(50));
        instance(run, task, position).with(progress)
    };
    let absent = Instance { not_before: Some(Moment(50)), ..skipped(1, "absent", 1) };
    let observed = Run { source: Some("airflow".into()), ..run(1) };
    fixture
        .commit([
            Change::AddRun(observed, vec![skipped(1, "slow", 0), absent]),
            Change::AddRun(run(2), vec![skipped(2, "own", 0)]),
        ])
        .await;
    let rows = training_rows(&fixture.store).await;
    let rows = Vec::from_iter(
        rows.iter().map(|row| (&*row.task, row.status, row.started_at.0, row.ended_at.0)),
    );
    assert_eq!(rows, ["own", "slow"].map(|task| (task, AttemptStatus::Skipped, 50, 50)));
}

async fn a_sensor_between_polls_is_running_and_not_learned(fixture: Fixture) {
    let poll = AttemptEnd::without_usage(AttemptStatus::Deferred, Moment(50), None);
    let (task, progress) = ("feed".to_owned(), InstanceProgress::INITIAL);
    fixture
        .commit([
            Change::AddRun(run(1), vec![instance(1, "feed", 0)]),
            Change::StartAttempt(attempt(1, 1, "feed")),
            Change::EndAttempt(AttemptKey(1), poll),
            Change::SetInstance { run: RunKey(1), task, progress },
        ])
        .await;
    assert_eq!(training_rows(&fixture.store).await, []);
    let past: Vec<PastAttempt> =
        fixture.store.past_attempts(None).await.unwrap().try_collect().await.unwrap();
    assert!(matches!(
        past[..],
        [PastAttempt { status: AttemptStatus::Running, ended_at: None, .. }]
    ));
}

async fn a_log_is_searched_from_an_offset(fixture: Fixture) {
    let chunks = [(0, "a=1\n"), (4, "b=2\n"), (8, "数 a=3\n")].map(|(start, text)| LogChunk {
        attempt: AttemptKey(1),
        start,
        written_at: Moment(1),
        bytes: text.into(),
    });
    fixture.store.append_logs(&chunks).await.unwrap();
    let found = fixture.store.log_chunks_with(AttemptKey(1), 4, "a=");
    assert_eq!(found.try_collect::<Vec<_>>().await.unwrap(), chunks[2..]);
}

async fn a_kept_forecast_gets_the_id_that_its_run_was_given(fixture: Fixture) {
    let store = &fixture.store;
    store.add_forecasts(fixture.term, &[row(1, 7), row(1, 7), row(2, 8)]).await.unwrap();
    fixture.finished_run(7).await;
    assert_eq!(stored(store).await, [StoredForecast { run: "7".into(), ..row(1, 7) }, row(2, 8)]);

    while store.prune_forecasts(fixture.term, Moment(2), Moment(0)).await.unwrap() {}
    assert_eq!(stored(store).await, [row(2, 8)]);
}

async fn a_rerun_does_not_change_a_met_sla(fixture: Fixture) {
    add_run_with_sla(&fixture).await;
    assert_eq!(record_outcomes(&fixture, 50).await, []);
    land(&fixture, 60).await;
    assert_eq!(record_outcomes(&fixture, 61).await, [(true, Some(60))]);
    land(&fixture, 500).await;
    assert_eq!(record_outcomes(&fixture, 501).await, [(true, Some(60))]);
}

async fn a_miss_is_recorded_from_the_clock_and_its_landing_later(fixture: Fixture) {
    add_run_with_sla(&fixture).await;
    assert_eq!(record_outcomes(&fixture, 101).await, [(false, None)]);
    land(&fixture, 130).await;
    assert_eq!(record_outcomes(&fixture, 131).await, [(false, Some(130))]);

    let list = async |met, after| {
        let filter = OutcomeFilter { met: Some(met), ..OutcomeFilter::default() };
        fixture.store.sla_outcomes(&filter, after, 9).await.unwrap().len()
    };
    assert_eq!((list(false, None).await, list(true, None).await), (1, 0));
    assert_eq!(list(false, Some((Moment(100), RunKey(1), "report"))).await, 0);
    assert_eq!(list(false, Some((Moment(100), RunKey(1), "z"))).await, 1);
    for (tasks, count) in [(&[][..], 0), (&["extract"], 0), (&["extract", "report"], 1)] {
        let among = tasks.iter().map(|&task| ("orders".to_owned(), task.to_owned())).collect();
        let filter = OutcomeFilter { among: Some(among), ..OutcomeFilter::default() };
        assert_eq!(fixture.store.sla_outcomes(&filter, None, 9).await.unwrap().len(), count);
    }
}

async fn a_deposed_leader_records_nothing(fixture: Fixture) {
    let store = &fixture.store;
    add_run_with_sla(&fixture).await;
    store.take_lease("second", Millis::hours(1), true).await.unwrap();
    let forecast_result = store.add_forecasts(fixture.term, &[row(1, 7)]).await;
    assert!(matches!(forecast_result, Err(StoreError::LeaseLost)));
    let outcome_result = store.record_sla_outcomes(fixture.term, Moment(0), Moment(200)).await;
    assert!(matches!(outcome_result, Err(StoreError::LeaseLost)));
    assert_eq!(stored(store).await, []);
}

async fn a_landing_is_set_beside_what_was_forecast_at_its_tick(fixture: Fixture) {
    let store = &fixture.store;
    fixture.finished_run(10).await;
    let own = store.landings_of("orders", "extract", 9).await.unwrap().remove(0);
    assert_eq!(own.duration_p50, None);
    let past: Vec<PastAttempt> =
        store.past_attempts(None).await.unwrap().try_collect().await.unwrap();
    let older = PastAttempt { run: "old".into(), scheduled_at: Moment(-99), ..past[0].clone() };
    store.import(&[older], Moment(50)).await.unwrap();
    let tick = own.scheduled_at.0;
    let rows = [-2, -1, 1].map(|offset| StoredForecast {
        duration_p50: Some(offset as f64),
        ..row(tick + offset, tick)
    });
    store.add_forecasts(fixture.term, &rows).await.unwrap();

    let summarize = |all: Vec<Landing>| {
        Vec::from_iter(all.iter().map(|landing| (landing.run, landing.duration_p50)))
    };
    let both = [(Some(RunKey(10)), Some(-1.0)), (None, None)];
    assert_eq!(summarize(store.landings_of("orders", "extract", 9).await.unwrap()), both);
    assert_eq!(store.last_landing_of("orders", "extract").await.unwrap(), Some(own.ended_at));
    assert_eq!(store.last_landing_of("orders", "other").await.unwrap(), None);
    assert_eq!(summarize(store.latest_landings(9).await.unwrap()), both[..1]);
    let latest = store.forecasts_of("orders", Moment(tick), "extract", 1).await.unwrap();
    assert_eq!(latest, rows[2..]);

    add_run_with_sla(&fixture).await;
    let tick = run(1).tick.0;
    let report = StoredForecast { task: "report".into(), ..row(tick - 1, tick) };
    store.add_forecasts(fixture.term, &[report]).await.unwrap();
    record_outcomes(&fixture, 101).await;
    let outcomes = store.forecasted_outcomes(9).await.unwrap();
    assert!(matches!(
        outcomes[..],
        [ForecastedOutcome { landed_at: None, on_time_probability: 0.25, .. }]
    ));
    assert!(!store.is_published("a.sql", "no such digest").await.unwrap());
}
