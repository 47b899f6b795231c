//! Copies into and out of ClickHouse and Trino, which have no transaction to undo a failure.

use std::sync::{Arc, Mutex};

use landfall_model::state::AttemptStatus;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::series::{RunSeries, numbers};
use super::sql::Databases;
use super::wait_until;
use super::warehouse_sql::{create, is_trino, on_warehouses};

on_warehouses!(
    [clickhouse: "clickhouse", clickhouse_chdb: "chdb", trino_memory: "trino", trino_iceberg: "iceberg"]:
    a_replace_changes_only_its_rows_and_a_failed_one_none,
    a_new_table_is_upserted_by_its_key
);
on_warehouses!([clickhouse: "clickhouse", clickhouse_chdb: "chdb", trino: "iceberg"]:
    an_interrupted_append_is_written_once,
    an_incremental_append_can_be_repeated,
    an_incremental_source_gives_each_row_once
);
on_warehouses!([clickhouse: "clickhouse", clickhouse_chdb: "chdb"]:
    half_an_append_is_completed,
    what_cannot_be_safe_is_refused,
    replaces_of_one_partition_take_turns,
    an_interrupted_replace_of_part_of_a_partition_deletes_nothing,
    a_replace_swaps_only_partitions_that_can_hold_no_other_rows
);

/// The source `orders` in SQLite, with rows in two months, and the empty sink `t`.
async fn open(kind: &str) -> Databases {
    let mut databases = Databases::open(&["sqlite", kind]).await;
    let orders = "CREATE TABLE orders (id INT PRIMARY KEY, ds DATE, note TEXT);
        INSERT INTO orders VALUES (1, '2026-01-01', 'a'), (2, '2026-01-02', NULL), (3, '2026-02-01', 'c')";
    databases.rows("sqlite", orders).await;
    create(&mut databases, kind, "t", "MergeTree").await;
    databases
}

fn copy(kind: &str, to: Value) -> RunSeries {
    let mut sync = json!({"from": {"connection": "sqlite", "table": "orders"}, "to": to});
    sync["to"]["connection"] = json!(kind);
    RunSeries::of(sync)
}

async fn contents(databases: &mut Databases, kind: &str, table: &str) -> String {
    databases.rows(kind, &format!("SELECT id, note FROM {table} ORDER BY id")).await.join(" ")
}

async fn stages(databases: &mut Databases, kind: &str) -> Vec<String> {
    databases.rows(kind, "SHOW TABLES LIKE 'landfall_stage%'").await
}

/// Adds the connection `flaky`, which breaks at a request that contains the returned text.
async fn connect_flaky(databases: &mut Databases, kind: &str) -> Arc<Mutex<Option<&'static str>>> {
    let mut connection = databases.connections[kind].clone();
    let server = connection.url.split(['@', '/']).nth(3).unwrap().to_owned();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    connection.url = connection.url.replace(&server, &listener.local_addr().unwrap().to_string());
    databases.connections.insert("flaky".to_owned(), connection);
    let breaks_at = Arc::new(Mutex::new(None::<&'static str>));
    let shared = Arc::clone(&breaks_at);
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let (mut answers, mut to_server) =
                TcpStream::connect(&server).await.unwrap().into_split();
            let ((mut requests, mut to_client), shared) =
                (client.into_split(), Arc::clone(&shared));
            let forward = async move {
                let mut buffer = vec![0; 1 << 16];
                while let Ok(length @ 1..) = requests.read(&mut buffer).await {
                    let text = String::from_utf8_lossy(&buffer[..length]);
                    let is_broken = shared.lock().unwrap().is_some_and(|part| text.contains(part));
                    if is_broken || to_server.write_all(&buffer[..length]).await.is_err() {
                        break;
                    }
                }
            };
            tokio::spawn(async move {
                tokio::select! { () = forward => {}, _ = tokio::io::copy(&mut answers, &mut to_client) => {} }
            });
        }
    });
    breaks_at
}

async fn a_replace_changes_only_its_rows_and_a_failed_one_none(kind: &str) {
    let databases = &mut open(kind).await;
    let mut whole = copy(kind, json!({"table": "t", "mode": "replace"}));
    whole.run(databases).await;
    databases
        .rows("sqlite", "UPDATE orders SET note = 'new'; DELETE FROM orders WHERE id = 3")
        .await;
    whole.task["sync"]["check"] = json!("rows > 2");
    whole.fail(databases, "rows = 2").await;

    let mut day =
        copy(kind, json!({"table": "t", "mode": "replace", "partition": {"ds": "2026-01-02"}}));
    day.task["sync"]["from"]["where"] = json!("id = 0");
    day.fail(databases, "the source gave no rows").await;
    day.task["sync"]["from"]["where"] = json!("id = 2");
    day.run(databases).await;
    copy(kind, json!({"table": "t", "mode": "replace", "where": "id = 1"}))
        .fail(databases, "1 of the 2 rows")
        .await;
    assert_eq!(contents(databases, kind, "t").await, "1|a 2|new 3|c");

    whole.task["sync"]["check"] = json!(null);
    whole.run(databases).await;
    assert_eq!(contents(databases, kind, "t").await, "1|new 2|new");
    assert_eq!(stages(databases, kind).await, [""; 0]);
}

async fn a_new_table_is_upserted_by_its_key(kind: &str) {
    let databases = &mut open(kind).await;
    let mut nightly = copy(kind, json!({"table": "copied"}));
    nightly.run(databases).await;
    databases
        .rows(
            "sqlite",
            "UPDATE orders SET id = 4 WHERE id = 3; UPDATE orders SET note = 'b' WHERE id = 2",
        )
        .await;
    // The memory connector cannot add a column.
    if kind != "trino" {
        databases.rows("sqlite", "ALTER TABLE orders ADD COLUMN tax INT DEFAULT 5").await;
    }
    nightly.run(databases).await;
    assert_eq!(contents(databases, kind, "copied").await, "1|a 2|b 3|c 4|c");
    if kind != "trino" {
        assert_eq!(databases.rows(kind, "SELECT id FROM copied WHERE tax IS NULL").await, ["3"]);
        return;
    }
    nightly.run(databases).await;
    assert_eq!(databases.rows(kind, "SELECT count(*) FROM copied").await, ["4"]);
}

async fn an_interrupted_append_is_written_once(kind: &str) {
    let databases = &mut open(kind).await;
    let breaks_at = connect_flaky(databases, kind).await;
    let publication = if is_trino(kind) { r#"INSERT INTO "t""# } else { "ATTACH PARTITION" };
    let mut series = copy("flaky", json!({"table": "t"}));
    // Each run appends the same three rows, so their presence alone proves nothing.
    for (run, step) in (1..).zip(["/done', ", publication, "/done', "]) {
        *breaks_at.lock().unwrap() = Some(step);
        databases.worker.fail(series.attempt(databases, run), "flaky").await;
        *breaks_at.lock().unwrap() = None;
        let attempt = series.attempt(databases, run);
        // The second time, the scheduler has not learned of the success.
        databases.worker.succeed(attempt.clone()).await;
        assert_eq!(series.succeed(databases, attempt).await.rows, Some(3));
        assert_eq!(
            databases.rows(kind, "SELECT count(*) FROM t").await,
            [(3 * run).to_string()],
            "{step}"
        );
    }
    assert_eq!(stages(databases, kind).await, [""; 0]);
}

async fn half_an_append_is_completed(kind: &str) {
    let databases = &mut open(kind).await;
    let breaks_at = connect_flaky(databases, kind).await;
    let series = copy("flaky", json!({"table": "t"}));
    *breaks_at.lock().unwrap() = Some("ATTACH PARTITION");
    databases.worker.fail(series.attempt(databases, 1), "flaky").await;
    *breaks_at.lock().unwrap() = None;
    let stage = stages(databases, kind).await.concat();
    databases.rows(kind, &format!("ALTER TABLE t ATTACH PARTITION 202601 FROM {stage}")).await;
    databases.worker.succeed(series.attempt(databases, 1)).await;
    assert_eq!(contents(databases, kind, "t").await, "1|a 2|NULL 3|c");
}

async fn an_incremental_append_can_be_repeated(kind: &str) {
    let databases = &mut open(kind).await;
    let mut series = copy(kind, json!({"table": "t"}));
    series.task["sync"]["incremental"] = json!({"column": "id"});
    series.run(databases).await;
    databases.rows("sqlite", "INSERT INTO orders VALUES (4, '2026-02-01', 'd')").await;
    assert_eq!(series.run(databases).await, 1);
    databases.rows("sqlite", "UPDATE orders SET note = 'new'").await;
    series.clear(databases, 2).await;
    assert_eq!(contents(databases, kind, "t").await, "1|a 2|NULL 3|c 4|new");
    assert_eq!([series.refresh(databases).await, series.run(databases).await], [4, 0]);
    assert_eq!(contents(databases, kind, "t").await, "1|new 2|new 3|new 4|new");
}

async fn an_incremental_source_gives_each_row_once(kind: &str) {
    let databases = &mut Databases::open(&["sqlite", kind]).await;
    let (table, insert) = match is_trino(kind) {
        true => (
            "(id bigint, seen timestamp(6) with time zone)",
            "SELECT i, from_unixtime(1767225600 + i) FROM UNNEST(sequence(FIRST, FIRST + 1499)) n (i)",
        ),
        false => (
            "(id Int64, seen DateTime) ENGINE = MergeTree ORDER BY id",
            "SELECT number + FIRST, toDateTime(1767225600 + number + FIRST) FROM numbers(1500)",
        ),
    };
    databases.rows(kind, &format!("CREATE TABLE events {table}")).await;
    let from = json!({"connection": kind, "table": "events"});
    let to = json!({"connection": "sqlite", "table": "events"});
    let mut series =
        RunSeries::of(json!({"from": from, "to": to, "incremental": {"column": "seen"}}));
    assert_eq!(series.run(databases).await, 0);
    for first in ["0", "1500"] {
        databases
            .rows(kind, &format!("INSERT INTO events {}", insert.replace("FIRST", first)))
            .await;
        assert_eq!([series.run(databases).await, series.run(databases).await], [1500, 0]);
    }
    let summary =
        databases.rows("sqlite", "SELECT count(DISTINCT id), min(seen) FROM events").await;
    assert_eq!(summary, ["3000|2026-01-01 01:00:00"]);
}

async fn what_cannot_be_safe_is_refused(kind: &str) {
    let databases = &mut open(kind).await;
    let upsert = |table: &str| copy(kind, json!({"table": table, "mode": "upsert", "key": "id"}));
    upsert("t").fail(databases, "needs a ReplacingMergeTree").await;
    create(databases, kind, "latest", "ReplacingMergeTree").await;
    upsert("latest").run(databases).await;
    databases.rows("sqlite", "UPDATE orders SET ds = '2026-03-01' WHERE id = 3").await;
    upsert("latest").fail(databases, "would move to another partition").await;

    let tables = "CREATE TABLE strict (id Int32, ds Date, note String) ENGINE = Log;
        CREATE MATERIALIZED VIEW seen ENGINE = Log AS SELECT id, note FROM t";
    databases.rows(kind, tables).await;
    copy(kind, json!({"table": "strict"}))
        .fail(databases, "column `note` (String) cannot hold \"NULL\"")
        .await;
    copy(kind, json!({"table": "strict", "mode": "replace"}))
        .fail(databases, "only a MergeTree")
        .await;
    copy(kind, json!({"table": "t", "mode": "replace"}))
        .fail(databases, "materialized views")
        .await;
    copy(kind, json!({"table": "t"})).run(databases).await;
    assert_eq!(contents(databases, kind, "seen").await, "1|a 2|NULL 3|c");
    assert_eq!(contents(databases, kind, "strict").await, "");
}

async fn a_replace_swaps_only_partitions_that_can_hold_no_other_rows(kind: &str) {
    let databases = &mut open(kind).await;
    let daily = "CREATE TABLE daily (id Int32, ds Date, note Nullable(String)) ENGINE = MergeTree PARTITION BY ds ORDER BY id";
    databases.rows(kind, daily).await;
    for (table, mutations) in [("daily", "0"), ("t", "1")] {
        copy(kind, json!({"table": table, "mode": "replace"})).run(databases).await;
        let mut day = copy(
            kind,
            json!({"table": table, "mode": "replace", "partition": {"ds": "2026-01-01"}}),
        );
        day.task["sync"]["from"] =
            json!({"connection": "sqlite", "query": "SELECT 4 AS id, 'd' AS note"});
        day.run(databases).await;
        assert_eq!(contents(databases, kind, table).await, "2|NULL 3|c 4|d");
        let query = format!(
            "SELECT count() FROM system.mutations WHERE database = currentDatabase() AND table = '{table}'"
        );
        assert_eq!(databases.rows(kind, &query).await, [mutations]);
    }
}

async fn an_interrupted_replace_of_part_of_a_partition_deletes_nothing(kind: &str) {
    let databases = &mut open(kind).await;
    copy(kind, json!({"table": "t", "mode": "replace"})).run(databases).await;
    *connect_flaky(databases, kind).await.lock().unwrap() = Some("ATTACH PARTITION");
    let mut part = copy("flaky", json!({"table": "t", "mode": "replace", "where": "id = 1"}));
    part.task["sync"]["from"]["where"] = json!("id = 1");
    part.fail(databases, "flaky").await;
    let mutations = "SELECT count() FROM system.mutations WHERE database = currentDatabase()";
    assert_eq!(databases.rows(kind, mutations).await, ["0"]);
    assert_eq!(contents(databases, kind, "t").await, "1|a 2|NULL 3|c");
}

async fn replaces_of_one_partition_take_turns(kind: &str) {
    let databases = &mut open(kind).await;
    let mut series =
        copy(kind, json!({"table": "t", "mode": "replace", "partition": {"ds": "{{ ds }}"}}));
    for note in ["old", "new"] {
        series.task["sync"]["from"] =
            json!({"connection": "sqlite", "query": format!("SELECT 1 AS id, '{note}' AS note")});
        for day in 1..=6 {
            let attempt = series.attempt(databases, day);
            databases.worker.runner.start(landfall_spec::Attempt { id: day.into(), ..attempt });
        }
        for _ in 1..=6 {
            let finished = databases.worker.finish().await;
            assert_eq!(finished.ended.outcome, AttemptStatus::Success, "{finished:?}");
        }
    }
    assert_eq!(databases.rows(kind, "SELECT note, count(*) FROM t GROUP BY note").await, ["new|6"]);
}

#[tokio::test]
#[ignore = "needs ClickHouse"]
async fn a_killed_copy_leaves_nothing_in_clickhouse() {
    let (kind, mut other) = ("clickhouse", super::Worker::open().await);
    let databases = &mut open(kind).await;
    let mut slow = copy(kind, json!({"table": "t"}));
    let query = format!("SELECT i AS id, '2026-01-01' AS ds FROM ({})", numbers(1, 9000));
    slow.task["sync"]["from"] = json!({"connection": "sqlite", "query": query});
    slow.task["sync"]["max_rows_per_second"] = json!(10);
    other.runner.start(slow.attempt(databases, 1));
    wait_until(async || stages(databases, kind).await.len() == 1).await;
    other.runner.kill(1);
    assert_eq!(other.finish().await.ended.outcome, AttemptStatus::Cancelled);
    assert_eq!(stages(databases, kind).await, [""; 0]);
    assert_eq!(contents(databases, kind, "t").await, "");
}

#[tokio::test]
#[ignore = "needs ClickHouse and chdb"]
async fn composite_values_pass_between_tables_of_clickhouse() {
    let databases = &mut Databases::open(&["clickhouse", "chdb"]).await;
    // A read-only user can change no setting.
    let mut reader = databases.connections["clickhouse"].clone();
    reader.url = reader.url.replace("landfall@", "reader@");
    databases.connections.insert("reader".to_owned(), reader);
    let common = r"['a\'\t', NULL] AS texts, [[0.1], [nan]] AS numbers, (1, 'x') AS pair";
    let newer = format!("{common}, map('k', [toDateTime64(1.5, 3)]) AS times");
    for (source, kind, values) in [("reader", "clickhouse", common), ("chdb", "chdb", &newer)] {
        let query = format!("SELECT {values}");
        let (from, to) = (
            json!({"connection": source, "query": query}),
            json!({"connection": kind, "table": "t"}),
        );
        databases.expect_success(&json!({"sync": {"from": from, "to": to}})).await;
        assert_eq!(
            databases.rows(kind, "SELECT * FROM t").await,
            databases.rows(kind, &query).await
        );
    }
}
