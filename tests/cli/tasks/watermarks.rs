//! Incremental copies, and what a retry does after an attempt committed without reporting it.

use landfall_runner::RunnerEvent;
use landfall_spec::{Attempt, AttemptResult, SavedCheckpoints};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

use super::sql::{Databases, on_each_database};

on_each_database!(
    an_append_happens_once_whatever_is_lost,
    an_upsert_follows_changes_and_late_rows,
    a_rerun_after_a_kill_gives_what_a_clean_run_does
);

/// Runs an attempt, given the run's own checkpoint and the latest one.
pub async fn run(
    databases: &mut Databases,
    task: &Value,
    run: u32,
    checkpoints: [Option<&AttemptResult>; 2],
) -> AttemptResult {
    let [own, latest] = checkpoints.map(|ended| ended?.mark.clone());
    let memory =
        SavedCheckpoints { is_overtaken: own.is_some() && own != latest, own, latest, next: None };
    let ds = jiff::civil::date(2026, 3, run as i8);
    let attempt = Attempt { run: run.to_string(), ds, checkpoints: memory, ..databases.task(task) };
    databases.worker.succeed(attempt).await.ended
}

async fn open(kind: &str) -> Databases {
    let mut databases = Databases::open(&[kind]).await;
    let time = if kind == "mysql" { "DATETIME" } else { "TIMESTAMP" };
    let sql = format!(
        "CREATE TABLE source (id INT, at {time}, name TEXT); CREATE TABLE sink (id INT, at {time}, name TEXT);
         INSERT INTO source VALUES (1, NULL, 'a'), (2, '2026-03-01 10:00:00', 'b')"
    );
    databases.rows(kind, &sql).await;
    databases
}

async fn ids(databases: &mut Databases, kind: &str) -> String {
    databases.rows(kind, "SELECT id FROM sink ORDER BY id").await.concat()
}

async fn an_append_happens_once_whatever_is_lost(kind: &str) {
    let databases = &mut open(kind).await;
    let [from, to] = ["source", "sink"].map(|table| json!({"connection": kind, "table": table}));
    let copy = &json!({"sync": {"from": from, "to": to, "incremental": {"column": "id"}}});
    let add = async |databases: &mut Databases, id| {
        databases.rows(kind, &format!("INSERT INTO source (id) VALUES ({id})")).await
    };

    // The first attempt's result never reaches the scheduler.
    run(databases, copy, 1, [None; 2]).await;
    add(databases, 3).await;
    let first = run(databases, copy, 1, [None; 2]).await;
    assert_eq!(
        (first.rows, &*first.outputs["watermark"], &*ids(databases, kind).await),
        (Some(2), "2", "12")
    );

    // The second run's result is lost too, and that run is not retried.
    run(databases, copy, 2, [None, Some(&first)]).await;
    add(databases, 4).await;
    let third = run(databases, copy, 3, [None, Some(&first)]).await;
    assert_eq!((third.rows, &*ids(databases, kind).await), (Some(1), "1234"));

    add(databases, 5).await;
    databases.rows(kind, "DELETE FROM sink WHERE id = 1").await;
    assert_eq!(run(databases, copy, 1, [Some(&first), Some(&third)]).await.rows, Some(2));
    assert_eq!(ids(databases, kind).await, "1234");

    let whole = &json!({"sync": {"from": from, "to": to}});
    for _ in 0..2 {
        assert_eq!(run(databases, whole, 4, [None; 2]).await.rows, Some(5));
    }
    assert_eq!(ids(databases, kind).await, "112233445");
}

async fn a_rerun_after_a_kill_gives_what_a_clean_run_does(kind: &str) {
    let databases = &mut open(kind).await;
    // The bad row is logged only after the rows before it have been sent.
    let rows: String =
        (1..=600).map(|id| format!("{id}{}\n", if id == 9 { ",bad" } else { "" })).collect();
    databases.worker.sandbox.write("in.csv", format!("id\n{rows}"));
    let table = |mode| json!({"connection": kind, "table": "sink", "mode": mode});
    for to in [table("append"), table("replace"), json!({"path": "out/a.csv"})] {
        let mut copy = json!({"sync": {"from": {"path": "in.csv"}, "to": to, "max_bad_rows": 1}});
        let again = Attempt { number: 2, ..databases.task(&copy) };
        let before = ids(databases, kind).await;
        copy["sync"]["max_rows_per_second"] = json!(10);
        databases.worker.runner.start(databases.task(&copy));
        let RunnerEvent::Began { pid, .. } = databases.worker.event().await else { panic!() };
        databases.worker.log_until("a bad row").await;
        kill(Pid::from_raw(pid as i32), Signal::SIGKILL).unwrap();
        assert!(databases.worker.finish().await.ended.reason.contains("SIGKILL"));
        assert!(
            ids(databases, kind).await == before
                && !databases.worker.sandbox.path("out/a.csv").exists()
        );
        assert_eq!(databases.worker.succeed(again).await.ended.rows, Some(599));
        let counts = databases.rows(kind, "SELECT count(*), count(DISTINCT id) FROM sink").await;
        assert_eq!(counts, ["599|599"]);
    }
    let files = std::fs::read_dir(databases.worker.sandbox.path("out")).unwrap();
    let files: Vec<_> =
        files.map(|entry| std::fs::read_to_string(entry.unwrap().path()).unwrap()).collect();
    assert_eq!(files, [format!("id\n{}", rows.replace("9,bad\n", ""))]);
}

async fn an_upsert_follows_changes_and_late_rows(kind: &str) {
    let databases = &mut open(kind).await;
    let copy = &json!({"sync": {
        "from": {"connection": kind, "query": "SELECT * FROM source WHERE id > {{ 0 }}"},
        "to": {"connection": kind, "table": "sink", "mode": "upsert", "key": "id"},
        "incremental": {"column": "at", "overlap": "5m"},
    }});
    let first = run(databases, copy, 1, [None; 2]).await;
    let changes = "UPDATE source SET name = 'c', at = '2026-03-01 11:00:00' WHERE id = 1;
        INSERT INTO source VALUES (3, '2026-03-01 09:56:00', 'late'), (4, '2026-03-01 09:54:00', 'later')";
    databases.rows(kind, changes).await;
    let second = run(databases, copy, 2, [None, Some(&first)]).await;
    assert_eq!(second.outputs["watermark"], "2026-03-01 11:00:00");
    assert_eq!(
        databases.rows(kind, "SELECT id, name FROM sink ORDER BY id").await,
        ["1|c", "2|b", "3|late", "4|later"]
    );
}

#[tokio::test]
async fn a_second_run_on_one_day_keeps_that_days_rows_in_its_file() {
    let databases = &mut open("sqlite").await;
    let copy = &json!({"sync": {
        "from": {"connection": "sqlite", "table": "source", "columns": "id"},
        "to": {"path": "{{ ds }}.csv"}, "incremental": {"column": "id", "after": "1"},
    }});
    let (mut latest, mut checkpoints) = (None, Vec::new());
    for (day, id) in [(1, 3), (1, 4), (2, 5)] {
        let ended = run(databases, copy, day, [None, latest.as_ref()]).await;
        checkpoints.push(latest.insert(ended).mark.clone());
        databases.rows("sqlite", &format!("INSERT INTO source (id) VALUES ({id})")).await;
    }
    let folder = databases.worker.sandbox.path("");
    let file = |day| std::fs::read_to_string(folder.join(format!("2026-03-0{day}.csv"))).unwrap();
    assert_eq!([file(1), file(2)], ["id\n2\n3\n", "id\n4\n"]);

    // The first run of a day is cleared, after the second has added to its file.
    let [own, next, latest] = checkpoints.try_into().unwrap();
    let memory = SavedCheckpoints { own, next, latest, is_overtaken: true };
    let again =
        Attempt { ds: jiff::civil::date(2026, 3, 1), checkpoints: memory, ..databases.task(copy) };
    databases.worker.succeed(again).await;
    assert_eq!(file(1), "id\n2\n3\n");
}

#[tokio::test]
async fn a_change_of_mode_or_connection_appends_nothing_twice() {
    let databases = &mut open("sqlite").await;
    let [from, to] =
        ["source", "sink"].map(|table| json!({"connection": "sqlite", "table": table}));
    let mut copy = json!({"sync": {"from": from, "to": to, "incremental": {"column": "id"}}});
    let mut latest = None;
    for (day, key) in [(1, None), (2, Some("id")), (3, None)] {
        copy["sync"]["to"]["mode"] = json!(if key.is_some() { "upsert" } else { "append" });
        copy["sync"]["to"]["key"] = json!(Vec::from_iter(key));
        latest = Some(run(databases, &copy, day, [None, latest.as_ref()]).await);
        databases.rows("sqlite", &format!("INSERT INTO source (id) VALUES ({})", day + 2)).await;
    }
    assert_eq!(ids(databases, "sqlite").await, "1234");

    databases.connect("renamed", json!({"url": "sqlite:mart.db"}));
    copy["sync"]["from"]["connection"] = json!("renamed");
    let mut renamed = databases.task(&copy);
    renamed.checkpoints.latest = latest.unwrap().mark;
    databases.worker.fail(renamed, "the watermark 4 is that of `sqlite/source`").await;
}
