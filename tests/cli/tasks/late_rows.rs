//! Incremental copies of rows that tie with the watermark, commit late, or follow an absurd value.

use landfall_testing::execute;
use serde_json::{Value, json};

use super::series::{RunSeries, connect_limited_user, ids_in_files, numbers};
use super::sql::{Databases, on_each_database};

on_each_database!(
    ties_and_rows_without_a_value_are_copied_once,
    an_absurd_value_hides_no_later_row,
    a_row_far_below_the_watermark_is_copied_or_reported,
    a_clear_writes_each_row_once,
    a_change_in_place_is_not_appended_again
);

const TEN: &str = "'2026-03-01 10:00:00'";

/// Creates `source` with ids 1 to `count`, all with the time 10:00.
async fn open(kind: &str, count: i64) -> Databases {
    let mut databases = Databases::open(&[kind]).await;
    let time = if kind.starts_with('m') { "DATETIME" } else { "TIMESTAMP" };
    let columns = |key: &str| format!("(id BIGINT {key}, at {time} NULL, name VARCHAR(9))");
    let sql = format!(
        "CREATE TABLE source {0}; CREATE TABLE upserted {0}; CREATE TABLE appended {1}",
        columns("PRIMARY KEY"),
        columns("")
    );
    databases.rows(kind, &sql).await;
    add(&mut databases, kind, (1, count), TEN).await;
    databases
}

async fn add(databases: &mut Databases, kind: &str, (first, last): (i64, i64), at: &str) {
    let rows = numbers(first, last);
    let sql = format!("INSERT INTO source (id, at) SELECT i, {at} FROM ({rows}) new_rows");
    databases.rows(kind, &sql).await;
}

/// Returns three copies: an append, an upsert, and one that writes a file per run.
fn every_mode(kind: &str, from: &str, column: &str) -> [RunSeries; 3] {
    let sinks = [
        json!({"connection": kind, "table": "appended"}),
        json!({"connection": kind, "table": "upserted", "mode": "upsert"}),
        json!({"path": "files/{{ ds }}.csv"}),
    ];
    let from = json!({"connection": from, "table": "source"});
    sinks
        .map(|to| RunSeries::of(json!({"from": from, "to": to, "incremental": {"column": column}})))
}

async fn run_all(copies: &mut [RunSeries], databases: &mut Databases) -> Vec<u64> {
    let mut counts = Vec::new();
    for copy in copies {
        counts.push(copy.run(databases).await);
    }
    counts
}

async fn assert_all_equal_source(databases: &mut Databases, kind: &str) {
    let totals =
        |table| format!("SELECT count(*), count(DISTINCT id), sum(id % 1000) FROM {table}");
    let expected = databases.rows(kind, &totals("source")).await;
    for table in ["appended", "upserted"] {
        assert_eq!(databases.rows(kind, &totals(table)).await, expected, "{table}");
    }
    let mut ids = ids_in_files(databases, "files");
    let (count, sum) = (ids.len(), ids.iter().map(|id| id % 1000).sum::<i64>());
    ids.dedup();
    assert_eq!([format!("{count}|{}|{sum}", ids.len())], *expected);
}

async fn ties_and_rows_without_a_value_are_copied_once(kind: &str) {
    let databases = &mut open(kind, 2500).await;
    let copies = &mut every_mode(kind, kind, "at");
    assert_eq!(run_all(copies, databases).await, [2500; 3]);
    for (id, at) in [(0, TEN), (3000, "NULL"), (3001, "NULL"), (3002, "'2026-03-01 10:00:01'")] {
        add(databases, kind, (id, id), at).await;
        assert_eq!(run_all(copies, databases).await, [1; 3], "{id}");
    }
    assert_eq!(run_all(copies, databases).await, [0; 3]);
    assert_all_equal_source(databases, kind).await;
}

async fn an_absurd_value_hides_no_later_row(kind: &str) {
    let far = match kind {
        "postgres" => "'infinity'",
        "mysql" => "'9999-12-31 23:59:59'",
        _ => "'unknown'",
    };
    for column in ["id", "at"] {
        let databases = &mut open(kind, 1500).await;
        add(databases, kind, (9_000_000_000_000_000_000, 9_000_000_000_000_000_000), far).await;
        if column == "at" {
            add(databases, kind, (5001, 6500), "'2099-01-01 00:00:00'").await;
        }
        // SQLite's column would refuse the text, so its copies leave that out.
        let copies = &mut every_mode(kind, kind, column);
        for copy in copies.iter_mut().filter(|_| kind == "sqlite") {
            copy.task["sync"]["from"]["columns"] = json!(["id", "name"]);
        }
        run_all(copies, databases).await;
        for (range, at) in
            [((1501, 3000), "'2026-03-02 00:00:00'"), ((3001, 3001), "'2026-03-03 00:00:00'")]
        {
            add(databases, kind, range, at).await;
            assert_eq!(run_all(copies, databases).await, [(range.1 - range.0 + 1) as u64; 3]);
        }
        assert_all_equal_source(databases, kind).await;
    }
}

async fn a_row_far_below_the_watermark_is_copied_or_reported(kind: &str) {
    let databases = &mut open(kind, 2500).await;
    let [append, upsert, _] = &mut every_mode(kind, kind, "id");
    // On a shared MySQL server, other tests' transactions can keep the row within the margin.
    let has_floor = |copy: &RunSeries| {
        let checkpoint: Value = serde_json::from_str(&copy.checkpoints[&1]).unwrap();
        !checkpoint["details"]["margins"]["to"][format!("{kind}/source")]["floor"].is_null()
    };
    for copy in [&mut *append, &mut *upsert] {
        copy.run(databases).await;
    }
    assert!(has_floor(append) || kind == "mysql");
    add(databases, kind, (0, 0), TEN).await;
    upsert.run(databases).await;
    if has_floor(append) {
        append.fail(databases, "1 new rows have a `id` of 1499 or less").await;
        assert_eq!(append.refresh(databases).await, 2501);
    }
    append.run(databases).await;
    for table in ["appended", "upserted"] {
        let counts = format!("SELECT count(*), count(DISTINCT id) FROM {table}");
        assert_eq!(databases.rows(kind, &counts).await, ["2501|2501"]);
    }
}

async fn a_clear_writes_each_row_once(kind: &str) {
    let databases = &mut open(kind, 2).await;
    let copies = &mut every_mode(kind, kind, "at");
    run_all(copies, databases).await;
    add(databases, kind, (3, 3), TEN).await;
    add(databases, kind, (4, 4), "'2026-03-01 11:00:00'").await;
    run_all(copies, databases).await;
    // This row arrives late for the second run's range and has not been copied yet.
    add(databases, kind, (5, 5), "'2026-03-01 10:30:00'").await;
    databases.rows(kind, "UPDATE source SET name = 'mended'").await;
    for run in [1, 2] {
        for copy in copies.iter_mut() {
            copy.clear(databases, run).await;
        }
    }
    let mended = "SELECT id FROM appended WHERE name = 'mended' ORDER BY id";
    assert_eq!(databases.rows(kind, mended).await.concat(), "1234");
    let second = std::fs::read_to_string(databases.worker.sandbox.path("files/2026-01-02.csv"));
    assert_eq!(second.unwrap().matches("mended").count(), 2);
    run_all(copies, databases).await;
    for copy in copies.iter_mut() {
        copy.clear(databases, 2).await;
    }
    assert_all_equal_source(databases, kind).await;
}

async fn a_change_in_place_is_not_appended_again(kind: &str) {
    let databases = &mut open(kind, 2).await;
    let copy = |name: &str, selection: &str| {
        RunSeries::of(json!({
            "from": {"connection": kind, "query": format!("SELECT {selection} FROM source")},
            "to": {"path": format!("{name}/{{{{ ds }}}}.csv")}, "incremental": {"column": "at"},
        }))
    };
    let (mut keyed, mut keyless) =
        (copy("keyed", "id, at, name"), copy("bare", "id AS n, at, name"));
    keyed.run(databases).await;
    keyless.run(databases).await;
    databases.rows(kind, "UPDATE source SET name = 'changed' WHERE id = 1").await;
    assert_eq!(keyed.run(databases).await, 0);
    keyless.fail(databases, "under `incremental.key`").await;
    keyless.task["sync"]["incremental"]["key"] = json!("n");
    assert_eq!(keyless.run(databases).await, 0);
    add(databases, kind, (3, 3), TEN).await;
    assert_eq!([keyed.run(databases).await, keyless.run(databases).await], [1, 1]);
}

/// A transaction stays open over several runs, while far more rows than any margin commit.
async fn a_late_commit_is_copied(kind: &str, is_limited: bool) {
    for column in ["id", "at"] {
        let databases = &mut open(kind, 1).await;
        let mut from = kind;
        if is_limited {
            connect_limited_user(databases, kind, &["SELECT ON source"]).await;
            from = "limited";
        }
        let copies = &mut every_mode(kind, from, column);
        let mut writer = databases.direct(kind).await;
        execute(&mut writer, "BEGIN").await;
        execute(&mut writer, "INSERT INTO source (id, at) VALUES (2, '2026-03-01 10:00:01')").await;
        for (range, at) in
            [((3, 1500), "'2026-03-02 00:00:00'"), ((1501, 3000), "'2026-03-03 00:00:00'")]
        {
            add(databases, kind, range, at).await;
            run_all(copies, databases).await;
        }
        execute(&mut writer, "COMMIT").await;
        assert_eq!(run_all(copies, databases).await, [1; 3]);
        assert_all_equal_source(databases, kind).await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_late_commit_is_copied_from_postgres() {
    a_late_commit_is_copied("postgres", true).await;
}

#[tokio::test]
#[ignore = "needs MySQL"]
async fn a_late_commit_is_copied_from_mysql() {
    a_late_commit_is_copied("mysql", false).await;
}

#[tokio::test]
#[ignore = "needs MySQL"]
async fn a_late_commit_is_copied_by_a_user_who_cannot_see_transactions() {
    a_late_commit_is_copied("mysql", true).await;
}

#[tokio::test]
#[ignore = "needs MySQL and MariaDB"]
async fn innodb_names_the_transactions_that_hold_the_floor_back() {
    let _guard = super::binlog::MARIADB.lock().await;
    for kind in ["mysql", "mariadb"] {
        let databases = &mut open(kind, 1500).await;
        let mut writer = databases.direct(kind).await;
        execute(&mut writer, "BEGIN").await;
        execute(&mut writer, "INSERT INTO source (id) VALUES (0)").await;
        let [append, ..] = &mut every_mode(kind, kind, "id");
        // Other tests read the server's list too, which can leave it stale for one run.
        let mut named = Value::Null;
        while !named.is_array() {
            assert!(append.last_run < 10, "{kind} never listed its transactions");
            append.checkpoints.clear();
            databases.rows(kind, "DELETE FROM appended").await;
            append.run(databases).await;
            let checkpoint: Value =
                serde_json::from_str(&append.checkpoints[&append.last_run]).unwrap();
            let margin = &checkpoint["details"]["margins"]["to"][format!("{kind}/source")];
            named = margin["pending"]["transactions"].clone();
        }
        assert_ne!(named, json!([]));
    }
}

#[tokio::test]
async fn a_checkpoint_of_the_first_release_is_continued() {
    let databases = &mut open("sqlite", 1500).await;
    let copies = &mut every_mode("sqlite", "sqlite", "at");
    run_all(copies, databases).await;
    for copy in copies.iter_mut() {
        let mut checkpoint: Value = serde_json::from_str(&copy.checkpoints[&1]).unwrap();
        let released = ["definition", "run", "repeats", "serial", "scope", "from", "to", "rows"];
        checkpoint.as_object_mut().unwrap().retain(|key, _| released.contains(&key.as_str()));
        copy.checkpoints.insert(1, checkpoint.to_string());
    }
    add(databases, "sqlite", (1501, 1501), "'2026-03-01 11:00:00'").await;
    run_all(copies, databases).await;
    add(databases, "sqlite", (1502, 1502), "'2026-03-01 11:00:00'").await;
    assert_eq!(run_all(copies, databases).await, [1; 3]);
    for copy in copies.iter_mut() {
        copy.clear(databases, 1).await;
        copy.clear(databases, 1).await;
    }
    assert_all_equal_source(databases, "sqlite").await;
}

#[tokio::test]
async fn a_legacy_checkpoint_keeps_rows_in_the_replace_scope() {
    let databases = &mut open("sqlite", 3).await;
    databases.rows("sqlite", "CREATE TABLE scoped (id INTEGER)").await;
    let mut copy = RunSeries::of(json!({
        "from": {"connection": "sqlite", "table": "source", "columns": ["id"]},
        "to": {"connection": "sqlite", "table": "scoped", "mode": "replace", "where": "id > -{{ params.most }}"},
        "incremental": {"column": "id"},
    }));
    copy.run(databases).await;
    let mut checkpoint: Value = serde_json::from_str(&copy.checkpoints[&1]).unwrap();
    checkpoint
        .as_object_mut()
        .unwrap()
        .retain(|key, _| !["source", "margins", "details"].contains(&&**key));
    checkpoint["scope"] = "0123456789abcdef01234567".into();
    copy.checkpoints.insert(1, checkpoint.to_string());
    add(databases, "sqlite", (4, 4), "'2026-03-01 11:00:00'").await;
    copy.run(databases).await;
    assert_eq!(databases.rows("sqlite", "SELECT count(*) FROM scoped").await, ["4"]);
}

#[tokio::test]
async fn a_source_that_is_loaded_anew_is_not_appended_again() {
    let databases = &mut open("sqlite", 3).await;
    let copies = &mut every_mode("sqlite", "sqlite", "id");
    run_all(copies, databases).await;
    databases.rows("sqlite", "DELETE FROM source").await;
    run_all(copies, databases).await;
    add(databases, "sqlite", (1, 4), TEN).await;
    run_all(copies, databases).await;
    assert_all_equal_source(databases, "sqlite").await;
}

#[tokio::test]
async fn copied_rows_are_not_silently_duplicated_or_replaced() {
    let databases = &mut open("sqlite", 3).await;
    let [append, _, files] = &mut every_mode("sqlite", "sqlite", "id");
    files.run(databases).await;
    files.run(databases).await;
    let mut first_date_again = files.next_attempt(databases);
    first_date_again.ds = jiff::civil::date(2026, 1, 1);
    databases.worker.fail(first_date_again, "would replace them with only the new ones").await;
    append.run(databases).await;
    for copy in [&mut *append, files] {
        copy.task["sync"]["incremental"]["column"] = json!("at");
        copy.fail(databases, "would be copied again").await;
    }
    assert_eq!(append.refresh(databases).await, 3);
    assert_eq!(append.run(databases).await, 0);
    assert_eq!(databases.rows("sqlite", "SELECT id FROM appended").await.concat(), "123");
}
