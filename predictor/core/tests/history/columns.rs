//! What each column of a clean file means.

use landfall_model::state::AttemptStatus;
use landfall_predictor::history::{AttemptEnd, FeatureValue, PastAttempt, TaskName};

use crate::file::{at, load, notes, one_row};

#[test]
fn times_and_status_make_an_attempt() {
    use AttemptStatus::{Cancelled, Failed, Skipped, Success};
    let time = |clock: &str| at(&format!("2026-03-02T{clock}:00Z"));
    for (cells, start, end, timed) in [
        ("START,END,,", "01:05", Some(("01:15", Success)), true),
        ("START,END,,failed", "01:05", Some(("01:15", Failed)), true),
        ("START,END,1,", "01:05", Some(("01:15", Success)), true),
        ("START,,600,", "01:05", Some(("01:15", Success)), true),
        (",END,600,", "01:05", Some(("01:15", Success)), true),
        ("START,,,", "01:05", None, true),
        ("START,,,running", "01:05", None, true),
        ("START,,600,running", "01:05", None, true),
        (",,600,", "01:00", Some(("01:10", Success)), false),
        (",,0,failed", "01:00", Some(("01:00", Failed)), false),
        (",,,skipped", "01:00", Some(("01:00", Skipped)), false),
        (",,,canceled", "01:00", Some(("01:00", Cancelled)), false),
        (",END,,cancelled", "01:00", Some(("01:15", Cancelled)), false),
        (",,,running", "01:00", None, false),
    ] {
        let row = cells.replace("START", "2026-03-02T01:05Z").replace("END", "2026-03-02T01:15Z");
        let loaded = load(one_row("started_at,ended_at,duration_s,status", &row));
        let end = end.map(|(clock, status)| AttemptEnd { at: time(clock), status });
        let expected = PastAttempt { number: 1, started_at: time(start), end, timed };
        assert_eq!(*loaded.history.instances[0].attempts, [expected], "{cells}");
        assert_eq!(loaded.notes, [], "{cells}");
    }
}

#[test]
fn a_row_without_times_or_status_has_not_started() {
    let history = load(one_row("started_at,status,pool", ",,db")).history;
    assert!(history.instances[0].attempts.is_empty());
    assert_eq!(history.pools, ["db"]);
}

#[test]
fn an_empty_end_means_running_even_against_the_status() {
    let file = one_row("started_at,ended_at,status", "2026-03-02T01:05:00Z,,success");
    assert_eq!(load(&file).history.instances[0].attempts[0].end, None);
    assert_eq!(
        notes(&file),
        ["line 2: the status is `success`, but with no end it counts as still running"]
    );
}

#[test]
fn rows_are_grouped_and_sorted() {
    let history = load(
        "workflow,run,scheduled_at,task\n\
         users,,2026-03-02,b\n\
         orders,y,2026-03-02,a\n\
         users,,2026-03-01,b\n\
         orders,x,2026-03-02,a\n\
         users,,2026-03-02,a\n",
    )
    .history;
    assert_eq!(history.workflows, ["orders", "users"]);
    let task = |workflow, name: &str| TaskName { workflow, name: name.into() };
    assert_eq!(history.tasks, [task(0, "a"), task(1, "a"), task(1, "b")]);
    let runs: Vec<_> =
        history.runs.iter().map(|run| (run.workflow, &*run.label, run.instances.clone())).collect();
    assert_eq!(runs, [(1, "", 0..1), (0, "x", 1..2), (0, "y", 2..3), (1, "", 3..5)]);
    let instances: Vec<_> =
        history.instances.iter().map(|instance| (instance.run, instance.task)).collect();
    assert_eq!(instances, [(0, 2), (1, 0), (2, 0), (3, 1), (3, 2)]);
    assert_eq!(history.runs[0].scheduled_at, at("2026-03-01T00:00:00+01:00"));
}

#[test]
fn what_is_planned_comes_from_the_first_attempt_alone() {
    let history = load(
        "workflow,task,scheduled_at,attempt,duration_s,status,pool,deadline,upstream,feature.rows\n\
         w,b,2026-03-02,3,,,,,,\n\
         w,b,2026-03-02,2,5,success,big,2026-03-02T09:00Z,a,20\n\
         w,b,2026-03-02,1,3,failed,small,2026-03-02T07:00Z,,10\n\
         w,a,2026-03-02,1,1,success,,,,\n",
    )
    .history;
    let retried = &history.instances[1];
    assert_eq!(retried.attempts.iter().map(|attempt| attempt.number).collect::<Vec<_>>(), [1, 2]);
    assert_eq!((history.pools.as_slice(), retried.pool), (&["small".to_owned()][..], Some(0)));
    assert_eq!(retried.deadline, Some(at("2026-03-02T07:00:00Z")));
    assert_eq!(*retried.features, [(0, FeatureValue::Number(10.0))]);
    assert!(retried.upstream.is_empty());
}

#[test]
fn features_are_numbers_or_categories_or_absent() {
    let columns = "feature.z,feature.Region,feature.empty,feature.nan,feature.code,comment";
    let history = load(one_row(columns, "-1.5e3,eu west,,NaN,'007,ignored")).history;
    assert_eq!(history.feature_names, ["Region", "code", "z"]);
    let category = |text: &str| FeatureValue::Category(text.into());
    assert_eq!(
        *history.instances[0].features,
        [(0, category("eu west")), (1, category("007")), (2, FeatureValue::Number(-1500.0))]
    );
}

#[test]
fn text_among_numbers_is_noted() {
    let file = one_row("feature.size", "12") + "orders,copy,2026-03-02,12 GB\n";
    assert_eq!(
        notes(file),
        ["line 3: `12 GB` is read as a category, though feature `size` also has numbers"]
    );
}

#[test]
fn duplicates_count_once_and_their_notes_are_summarised() {
    let file = one_row("duration_s", "5");
    let repeated = file.clone() + &"orders,load,2026-03-02T02:00:00+01:00,5.0\n".repeat(8);
    assert_eq!(load(&repeated).history, load(&file).history);
    let notes = notes(&repeated);
    assert_eq!(notes.len(), 6);
    assert_eq!(notes[0], "line 3: repeats line 2; counted once");
    assert_eq!(notes[5], "duplicate rows: 3 more");
}

#[test]
fn a_retry_beside_a_live_attempt_is_noted() {
    let file = one_row("attempt,started_at", "1,2026-03-02T01:05Z")
        + "orders,load,2026-03-02T01:00Z,2,2026-03-02T01:09Z\n";
    assert_eq!(
        notes(file),
        ["line 3: attempt 2 of `orders/load` starts before the one before it ends"]
    );
}

#[test]
fn a_misspelt_optional_column_is_noted() {
    assert_eq!(
        notes(one_row("stauts,duration,feature_rows,owner", "failed,5,1,trade")),
        [
            "line 1: column `stauts` is ignored; did you mean `status`?",
            "line 1: column `duration` is ignored; did you mean `duration_s`?",
            "line 1: column `feature_rows` is ignored; did you mean `feature.rows`?",
        ]
    );
}

#[test]
fn a_tick_in_a_clock_change_is_when_the_calendar_fires() {
    for (local, fired) in [
        ("2026-03-29 02:30", "2026-03-29T03:00:00+02:00"),
        ("2026-10-25 02:30", "2026-10-25T02:30:00+02:00"),
    ] {
        let file = format!("workflow,task,scheduled_at\nw,a,{local}\n");
        assert_eq!(load(&file).history.runs[0].scheduled_at, at(fired));
        let note = format!("falls in a clock change in Europe/Berlin; read as {fired}");
        assert_eq!(notes(&file), [format!("line 2: `{local}` {note}")]);
    }
}
