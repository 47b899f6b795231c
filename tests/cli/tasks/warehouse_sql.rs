//! `sql`, `wait`, probes and preflight checks on ClickHouse and Trino.

use landfall_connectors::{DatabaseInspector, InspectionError, MissingObject};
use landfall_model::state::AttemptStatus;
use landfall_spec::{Action, SqlTask};
use serde_json::json;

use super::sql::{AWKWARD, Databases};
use super::{Worker, wait_until};

/// Makes a test of each story for each of the servers that are named first.
macro_rules! on_warehouses {
    ($servers:tt: $($story:ident),*) => {$(on_warehouses!(@story $story $servers);)*};
    (@story $story:ident [$($name:ident: $kind:literal),*]) => {
        mod $story {$(
            #[tokio::test]
            #[ignore = "needs ClickHouse, chdb or Trino"]
            async fn $name() {
                super::$story($kind).await;
            }
        )*}
    };
}
pub(super) use on_warehouses;

on_warehouses!([clickhouse: "clickhouse", clickhouse_chdb: "chdb", trino: "trino"]:
    values_stay_values,
    an_error_after_many_rows_fails_the_task,
    a_wait_and_a_probe_see_the_table,
    preflight_finds_what_is_missing
);
on_warehouses!([clickhouse: "clickhouse", trino: "trino"]: a_kill_ends_the_query);

pub(super) fn is_trino(kind: &str) -> bool {
    matches!(kind, "trino" | "iceberg")
}

/// Creates a table with the columns `id`, `ds` and `note`, by default with a partition for each month.
pub(super) async fn create(databases: &mut Databases, kind: &str, table: &str, engine: &str) {
    let definition = match is_trino(kind) {
        true => "(id integer, ds date, note varchar)".to_owned(),
        false => format!(
            "(id Int32, ds Date, note Nullable(String)) ENGINE = {engine} PARTITION BY toYYYYMM(ds) ORDER BY id"
        ),
    };
    databases.rows(kind, &format!("CREATE TABLE {table} {definition}")).await;
}

async fn values_stay_values(kind: &str) {
    let databases = &mut Databases::open(&[kind]).await;
    create(databases, kind, "t", "MergeTree").await;
    let script = "-- It's for {{ params.name }}; really.
        INSERT INTO t SELECT {{ 1 }}, CAST({{ ds }} AS Date), {{ params.name }};
        INSERT INTO t SELECT 1-{{ -1 }}, CAST('{{ ds }}' AS Date), '<''{{ params.name }}>'";
    let ended =
        databases.expect_success(&json!({"sql": {"connection": kind, "query": script}})).await;
    // Neither ClickHouse 18 nor the front of chdb says how many rows it wrote.
    assert!(!is_trino(kind) || ended.rows == Some(2), "{ended:?}");
    let query = "SELECT * FROM t WHERE id IN ({{ [1, 2] }}) AND id NOT IN ({{ [] }}) AND {{ true }} ORDER BY id";
    let expected = [format!("1|2026-03-28|{AWKWARD}"), format!("2|2026-03-28|<'{AWKWARD}>")];
    assert_eq!(databases.rows(kind, query).await, expected);

    let empty = json!({"sql": {"connection": kind, "query": "SELECT id FROM t WHERE id IN ({{ [] }})", "check": "rows > 0"}});
    assert_eq!(
        databases.expect_failure(&empty, "rows = 0").await.preview.unwrap().to_csv(),
        "id\n"
    );
    let (setting, name) = match is_trino(kind) {
        true => ("SET TIME ZONE 'Asia/Tokyo'; SELECT current_timezone()", "Asia/Tokyo"),
        false => (
            "SET max_threads = 7; SELECT value FROM system.settings WHERE name = 'max_threads'",
            "7",
        ),
    };
    assert_eq!(databases.rows(kind, setting).await, [name]);
}

async fn an_error_after_many_rows_fails_the_task(kind: &str) {
    let databases = &mut Databases::open(&[kind]).await;
    let query = match is_trino(kind) {
        true => {
            "SELECT IF(a = 300, fail('boom'), 'text') AS n FROM UNNEST(sequence(1, 300)) x (a), UNNEST(sequence(1, 999)) y (b)"
        }
        false => "SELECT toString(number + throwIf(number = 900000)) AS n FROM system.numbers",
    };
    let cause = if is_trino(kind) { "boom" } else { "throwIf" };
    let copy =
        json!({"sync": {"from": {"connection": kind, "query": query}, "to": {"path": "a.csv"}}});
    databases.expect_failure(&copy, cause).await;
    assert!(!databases.worker.sandbox.path("a.csv").exists());
}

async fn a_wait_and_a_probe_see_the_table(kind: &str) {
    let databases = &mut Databases::open(&[kind]).await;
    create(databases, kind, "t", "MergeTree").await;
    let wait = json!({"wait": {"connection": kind, "query": "SELECT max(ds) FROM t"}});
    assert!(databases.expect_success(&wait).await.wait.unwrap().again_at.is_some());
    databases.rows(kind, "INSERT INTO t SELECT 1, CAST('2026-01-01' AS Date), 'a'").await;
    assert_eq!(databases.expect_success(&wait).await.wait.unwrap().again_at, None);

    let query = Some("SELECT count(*) AS n FROM t".to_owned());
    let probe =
        SqlTask { connection: kind.to_owned(), query, is_read_only: true, ..SqlTask::default() };
    let ended = databases.worker.succeed(databases.attempt(Action::Sql(probe))).await.ended;
    assert_eq!(ended.outputs["n"], "1");
}

async fn preflight_finds_what_is_missing(kind: &str) {
    let databases = &mut Databases::open(&[kind]).await;
    create(databases, kind, "t", "MergeTree").await;
    let (mut connection, base) =
        (databases.connections[kind].clone(), databases.worker.sandbox.path(""));
    let mut inspector = DatabaseInspector::open(kind, &connection, &base).await.unwrap();
    let columns = inspector.columns("t").await.unwrap();
    assert_eq!((columns.len(), columns["ds"].as_str()), (3, "date"));
    assert!(inspector.columns("gone").await.unwrap().is_empty());
    for (sql, expected) in [
        ("SELECT id FROM t", "nothing"),
        ("-- A comment.\nINSERT INTO t (id) SELECT 1", "nothing"),
        ("SELECT lost FROM t", "column"),
        ("INSERT INTO t (lost) VALUES (1)", "column"),
        ("INSERT INTO t (id) SELECT lost FROM t", "column"),
        ("SELECT id FROM gone", "table"),
        ("INSERT INTO gone VALUES (1)", "table"),
    ] {
        let found = match inspector.find_missing(sql).await.unwrap() {
            Some(MissingObject::Column(_)) => "column",
            Some(MissingObject::Table(_)) => "table",
            None => "nothing",
        };
        assert_eq!(found, expected, "{sql}");
    }
    inspector.close().await;
    assert_eq!(databases.rows(kind, "SELECT count(*) FROM t").await, ["0"]);

    databases.worker.sandbox.write("wrong", "not-the-password");
    connection.password = Some(landfall_connections::SecretSource::File("wrong".into()));
    let refused = DatabaseInspector::open(kind, &connection, &base).await.err();
    assert!(matches!(refused, Some(InspectionError::LoginRefused(_))), "{refused:?}");
}

async fn a_kill_ends_the_query(kind: &str) {
    let databases = &mut Databases::open(&[kind]).await;
    let (slow, running) = match is_trino(kind) {
        true => (
            "SELECT max(a * b + c) AS endless FROM UNNEST(sequence(1, 9999)) x (a), UNNEST(sequence(1, 9999)) y (b), UNNEST(sequence(1, 9999)) z (c)",
            "SELECT 1 FROM system.runtime.queries WHERE state = 'RUNNING' AND query LIKE '%end' || 'less%'",
        ),
        false => (
            "SELECT sum(sleep(0.1)) AS endless FROM system.numbers",
            "SELECT 1 FROM system.processes WHERE query LIKE concat('%end', 'less%')",
        ),
    };
    let mut other = Worker::open().await;
    other.runner.start(databases.task(&json!({"sql": {"connection": kind, "query": slow}})));
    wait_until(async || databases.rows(kind, running).await.len() == 1).await;
    other.runner.kill(1);
    let finished = other.finish().await;
    assert!(
        finished.ended.outcome == AttemptStatus::Cancelled && finished.log.contains("is cancelled"),
        "{finished:?}"
    );
    wait_until(async || databases.rows(kind, running).await.is_empty()).await;
}

#[tokio::test]
#[ignore = "needs Trino"]
async fn a_transaction_in_trino_must_be_committed() {
    let databases = &mut Databases::open(&["trino"]).await;
    let script = |end: &str| json!({"sql": {"connection": "trino", "query": format!("START TRANSACTION; PREPARE one FROM SELECT 1; EXECUTE one; {end}")}});
    databases.expect_failure(&script(""), "ends within a transaction").await;
    databases.expect_success(&script("COMMIT")).await;
}
