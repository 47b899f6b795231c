//! Round trips, filtering and paging of records.

use landfall_model::state::{AttemptStatus, InstanceState};
use landfall_model::time::{Millis, Moment};
use landfall_store::*;

use crate::fixture::{Fixture, attempt, chunk, instance, release, run, workflow};

on_both!(
    runs_and_instances_are_filtered_and_paged,
    an_attempt_ends_once,
    row_counts_are_read_near_a_date_or_at_ticks,
    losses_are_counted_since_the_last_other_end,
    a_log_is_read_from_any_offset,
    a_release_names_its_files_by_content,
    a_cursor_never_moves_back,
    only_recent_checkpoints_keep_their_details,
);

async fn runs_and_instances_are_filtered_and_paged(fixture: Fixture) {
    let tasks = |run| (0..70).map(|at| instance(run, &format!("t{at}"), at)).collect::<Vec<_>>();
    let test = Run { origin: Origin::Test, ..run(3) };
    fixture
        .commit([run(1), run(2), test].map(|run| Change::AddRun(run.clone(), tasks(run.id.0))))
        .await;
    let (store, all) = (&fixture.store, RunFilter::default());
    assert_eq!(store.runs(&all, None, 1).await.unwrap(), [run(2)]);
    assert_eq!(store.runs(&all, Some(RunKey(2)), 9).await.unwrap(), [run(1)]);
    let early = RunFilter { workflow: Some("orders".into()), last_tick: Some(Moment(1)), ..all };
    assert_eq!(store.runs(&early, None, 9).await.unwrap(), [run(1)]);
    assert_eq!(store.latest_runs(&[("orders", run(2).ds)]).await.unwrap(), [run(2)]);

    let filter = InstanceFilter { workflow: Some("orders".into()), ..InstanceFilter::default() };
    let page = store.instances(&filter, Some((RunKey(2), 68)), 2).await.unwrap();
    assert_eq!(page, [instance(2, "t69", 69), instance(1, "t0", 0)]);
    assert_eq!(store.instances(&filter, None, 999).await.unwrap().len(), 140);
    assert_eq!(store.instances_of(RunKey(3)).await.unwrap(), tasks(3));
}

async fn losses_are_counted_since_the_last_other_end(fixture: Fixture) {
    use AttemptStatus::{Failed, Lost, Running};
    fixture.commit([Change::AddRun(run(1), vec![instance(1, "extract", 0)])]).await;
    for (status, number) in [Lost, Failed, Lost, Lost, Running].into_iter().zip(1..) {
        let started = Attempt { number, ..attempt(number.into(), 1, "extract") };
        let end =
            Change::EndAttempt(started.id, AttemptEnd::without_usage(status, Moment(9), None));
        fixture.commit([Change::StartAttempt(started)]).await;
        if status != Running {
            fixture.commit([end]).await;
        }
    }
    assert_eq!(
        fixture.store.consecutive_losses().await.unwrap(),
        [(RunKey(1), "extract".into(), 2)]
    );
}

async fn row_counts_are_read_near_a_date_or_at_ticks(fixture: Fixture) {
    use AttemptStatus::{Failed, Success};
    for (id, status) in (1..).zip([Success, Success, Failed, Failed]) {
        let end = AttemptEnd::without_usage(status, Moment(9), None);
        let state = if status == Success { InstanceState::Success } else { InstanceState::Failed };
        let progress = InstanceProgress::ended(state, Moment(9));
        fixture
            .commit([
                Change::AddRun(run(id), vec![instance(id, "extract", 0)]),
                Change::StartAttempt(attempt(id, id, "extract")),
                Change::EndAttempt(
                    AttemptKey(id),
                    AttemptEnd { row_count: Some(id as u64), ..end },
                ),
                Change::SetInstance { run: RunKey(id), task: "extract".into(), progress },
            ])
            .await;
    }
    let anomaly = VolumeAnomaly {
        attempt: AttemptKey(4),
        written_at: Moment(9),
        row_count: 4,
        least_rows: 30,
        usual_rows: 90,
        most_rows: 270,
    };
    fixture.commit([Change::AddVolumeAnomaly(anomaly)]).await;
    let store = &fixture.store;
    let by_date = RunsNear::Date { ds: run(4).ds, at: Moment(4), earlier: 3 };
    for near in [by_date, RunsNear::Ticks([2, 3, 4].map(Moment).into())] {
        let counted = store.counted_attempts("orders", "extract", &near).await.unwrap();
        let counts = counted.iter().map(|attempt| (attempt.row_count, attempt.has_failed));
        assert_eq!(Vec::from_iter(counts), [(2, false), (4, true)]);
        assert_eq!(store.imported_counts("orders", "extract", &near).await.unwrap(), []);
    }
    let [anomaly] = &store.volume_anomalies(Moment(9)).await.unwrap()[..] else { panic!() };
    assert_eq!((anomaly.run, anomaly.usual_rows, anomaly.has_failed), (RunKey(4), 90, true));
}

async fn an_attempt_ends_once(fixture: Fixture) {
    let (store, id) = (&fixture.store, AttemptKey(5));
    let started = Change::StartAttempt(attempt(5, 1, "extract"));
    fixture.commit([Change::AddRun(run(1), vec![instance(1, "extract", 0)]), started]).await;
    assert_eq!(store.running_attempts().await.unwrap(), [attempt(5, 1, "extract")]);
    let end = AttemptEnd {
        peak_memory: Some(5 << 32),
        cpu_time: Some(Millis(12)),
        outputs: [("rows".into(), "3".into())].into(),
        preview: Some(serde_json::json!({"rows": [[1]]})),
        artifacts: [("a.sql".into(), "é\0".into())].into(),
        ..AttemptEnd::without_usage(AttemptStatus::Success, Moment(9), Some("a\0b".into()))
    };
    let progress = InstanceProgress::ended(InstanceState::Success, Moment(9));
    fixture
        .commit([
            Change::EndAttempt(id, end.clone()),
            Change::SetInstance { run: RunKey(1), task: "extract".into(), progress },
            Change::EndAttempt(id, AttemptEnd { status: AttemptStatus::Lost, ..end.clone() }),
        ])
        .await;
    assert_eq!(store.artifacts(id).await.unwrap(), [("a.sql".into(), 3)]);
    assert_eq!(store.artifact(id, "a.sql").await.unwrap().unwrap(), "é\0".as_bytes());
    let stored = store.attempt(id).await.unwrap().unwrap();
    assert_eq!((stored.status, stored.peak_memory), (AttemptStatus::Success, Some(5 << 32)));
    assert_eq!(store.attempts(RunKey(1), Some("extract"), None, 9).await.unwrap(), [stored]);
    assert_eq!(store.outputs_of(RunKey(1)).await.unwrap(), [("extract".into(), end.outputs)]);
    assert_eq!(store.preview(id).await.unwrap(), end.preview);
}

async fn a_log_is_read_from_any_offset(Fixture { store, .. }: Fixture) {
    let chunks = [chunk(1, 0, "one "), chunk(1, 4, "two "), chunk(1, 8, "three"), chunk(2, 0, "x")];
    store.append_logs(&chunks).await.unwrap();
    store.append_logs(&chunks[1..]).await.unwrap();
    for (offset, limit, text) in
        [(0, 99, "one two three"), (2, 4, "e tw"), (8, 1, "t"), (20, 9, "")]
    {
        let part = store.log(AttemptKey(1), offset, limit).await.unwrap();
        assert_eq!(part, LogPart { bytes: text.into(), next: offset + text.len() as u64 });
    }
    assert_eq!(store.log_size(AttemptKey(1)).await.unwrap(), 13);
}

async fn a_release_names_its_files_by_content(fixture: Fixture) {
    let store = &fixture.store;
    let digests = store.stage(&[b"\xff\0", b"", b"\xff\0"], Moment(1)).await.unwrap();
    let file = |(path, digest): (&str, &String)| ReleaseFile {
        path: path.into(),
        digest: digest.clone(),
        size: 2,
        executable: true,
    };
    let files: Vec<_> = ["B", "a", "c"].into_iter().zip(&digests).map(file).collect();
    let draft = Change::AddRelease(Release { draft: true, ..release(2) }, Vec::new());
    fixture.commit([Change::AddRelease(release(1), files.clone()), draft]).await;
    assert_eq!(store.releases(None, 9).await.unwrap(), [release(1)]);
    assert_eq!(store.release_files(ReleaseKey(1)).await.unwrap(), files);
    assert_eq!(store.contents(&digests[2]).await.unwrap().unwrap(), b"\xff\0");
    assert_eq!(store.contents(&digests[1]).await.unwrap().unwrap(), b"");
}

async fn a_cursor_never_moves_back(fixture: Fixture) {
    let to = |at| Change::AdvanceCursor { workflow: "orders".into(), to: Moment(at), ds: None };
    fixture.commit([Change::PutWorkflow(workflow("orders")), to(5), to(3)]).await;
    fixture.commit([4, 6].map(|id| Change::AddRun(run(id), Vec::new()))).await;
    assert_eq!(fixture.store.workflow_states().await.unwrap()[0].cursor, Moment(5));
    assert_eq!(fixture.store.ticks_past_cursors().await.unwrap(), [("orders".into(), Moment(6))]);
}

async fn only_recent_checkpoints_keep_their_details(fixture: Fixture) {
    let body = r#"{"details":[1],"to":0.1}"#;
    let checkpoint = |id| {
        let (workflow, task) = ("orders".to_owned(), "copy".to_owned());
        TaskCheckpoint { workflow, task, tick: Moment(id), run: RunKey(id), body: body.to_owned() }
    };
    fixture.commit((1..=101).map(checkpoint).map(Change::PutCheckpoint).collect::<Vec<_>>()).await;
    let checkpoints = fixture.store.checkpoints("orders", "copy", RunKey(1)).await.unwrap();
    let bodies: Vec<_> = checkpoints.iter().map(|checkpoint| &checkpoint.body).collect();
    assert_eq!(bodies, [r#"{"to":0.1}"#, body, body]);
}
