//! Edge-case values must survive every kind of copy, or fail with an error naming the column.

use serde_json::{Value, json};

use super::sql::Databases;

const COLUMNS: &str = "(
    id INT PRIMARY KEY, note TEXT, amount DECIMAL(38, 10), huge BIGINT UNSIGNED, small MEDIUMINT,
    day DATE, local DATETIME(6), instant TIMESTAMP(6) NULL, document JSON, mood ENUM('ok', 'it''s'),
    raw BLOB, ratio DOUBLE)";

const IN_POSTGRES: &str = "(id int, note text, amount numeric(38, 10), huge numeric(20), small int, day date,
    local timestamp, instant timestamptz, document jsonb, mood text, raw bytea, ratio float8, PRIMARY KEY (id))";

/// Row 9 has the zero date, which few stores can hold.
pub const ROWS: &str = r#"
    (1, CONCAT('🦀 "数据", ', CHAR(10, 9, 1, 13, 92 USING utf8mb4), 'N ; '''), '-9999999999999999999999999999.0123456789',
        18446744073709551615, -5, '1999-12-31', '2026-03-29 02:30:00.000001', '2026-03-29 09:30:00.999999',
        '{"a": [1, null, "é"], "bb": 1.5}', 'it''s', x'00ff0a5c', 0.30000000000000004),
    (2, '', '0.0000000001', 0, -8388608, '1970-01-01', '1900-01-01 00:00:00', '1970-01-01 08:00:01', '[]', 'ok', '', -1e300),
    (3, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL),
    (4, 'NULL', 0, 9223372036854775808, 8388607, '9999-12-30', NULL, NULL, '"null"', NULL, 'text', 0),
    (9, ' ', NULL, NULL, NULL, '0000-00-00', NULL, NULL, NULL, NULL, NULL, NULL)"#;

/// The times of [`ROWS`] are written in this session's zone.
pub const SESSION: &str = "SET sql_mode = '', time_zone = '+08:00'";

/// Creates the table `awkward` with its rows, and the empty table `returned`.
pub async fn create(databases: &mut Databases, kind: &str) {
    let sql = format!(
        "{SESSION}; CREATE TABLE awkward {COLUMNS}; CREATE TABLE returned {COLUMNS};
         INSERT INTO awkward VALUES {ROWS}"
    );
    databases.rows(kind, &sql).await;
}

pub fn source(holds_zeros: bool) -> Value {
    json!({"connection": "mysql", "table": "awkward", "where": if holds_zeros { "true" } else { "id < 9" }})
}

/// Copies `awkward` from MySQL to a sink, and from there into `returned`, and compares the two.
pub async fn round_trip(databases: &mut Databases, to: Value, from: Value, holds_zeros: bool) {
    // Elasticsearch holds only instants, and the tests' zone skips one of the local times.
    let zone = to.get("index").map(|_| "UTC");
    let copy =
        |from: Value, to: &Value| json!({"sync": {"from": from, "to": to, "timezone": zone}});
    if !holds_zeros {
        databases.expect_failure(&copy(source(true), &to), "column `day`").await;
    }
    let there = databases.expect_success(&copy(source(holds_zeros), &to)).await;
    assert_eq!(there.rows, Some(4 + u64::from(holds_zeros)));
    let back = json!({"connection": "mysql", "table": "returned", "mode": "replace"});
    databases.expect_success(&copy(from, &back)).await;
    assert_returned(databases, holds_zeros, &to).await;
}

pub async fn assert_returned(databases: &mut Databases, holds_zeros: bool, path: &Value) {
    let mut tables = Vec::new();
    for table in ["awkward", "returned"] {
        let query = format!(
            "SELECT *, note IS NULL FROM {table} WHERE id < 9 OR {holds_zeros} ORDER BY id"
        );
        tables.push(databases.rows("mysql", &query).await);
    }
    assert_eq!(tables[0], tables[1], "through {path}");
}

#[tokio::test]
#[ignore = "needs MySQL, MariaDB and PostgreSQL"]
async fn edge_values_pass_through_every_database() {
    let mut databases = Databases::open(&["mysql", "mariadb", "postgres", "sqlite"]).await;
    create(&mut databases, "mysql").await;
    let sqlite = "(id INTEGER PRIMARY KEY, note TEXT, amount TEXT, huge TEXT, small INT, day DATE,
        local DATETIME, instant DATETIME, document TEXT, mood TEXT, raw BLOB, ratio REAL)";
    for (kind, columns) in [("mariadb", COLUMNS), ("postgres", IN_POSTGRES), ("sqlite", sqlite)] {
        databases.rows(kind, &format!("CREATE TABLE t {columns}")).await;
        for mode in ["upsert", "replace"] {
            let from = json!({"connection": kind, "table": "t"});
            let to = json!({"connection": kind, "table": "t", "mode": mode});
            round_trip(&mut databases, to, from, kind != "postgres").await;
        }
    }
    let instant = "SELECT instant = '2026-03-29 01:30:00.999999+00', local FROM t WHERE id = 1";
    assert_eq!(databases.rows("postgres", instant).await, ["true|2026-03-29 02:30:00.000001"]);
}

#[tokio::test]
#[ignore = "needs MySQL, ClickHouse and chdb"]
async fn edge_values_pass_through_clickhouse() {
    let mut databases = Databases::open(&["mysql", "clickhouse", "chdb"]).await;
    create(&mut databases, "mysql").await;
    for kind in ["clickhouse", "chdb"] {
        let table = json!({"connection": kind, "table": "t"});
        let copy = json!({"sync": {"from": source(false), "to": table, "timezone": "UTC"}});
        databases.expect_failure(&copy, "cannot hold \"9999-12-30\": it is out of range").await;
    }
    databases.rows("mysql", "UPDATE awkward SET day = '2105-12-31' WHERE id = 4").await;
    for kind in ["clickhouse", "chdb"] {
        through_warehouse(&mut databases, kind).await;
    }
}

#[tokio::test]
#[ignore = "needs MySQL and Trino"]
async fn edge_values_pass_through_trino() {
    let mut databases = Databases::open(&["mysql", "iceberg"]).await;
    create(&mut databases, "mysql").await;
    through_warehouse(&mut databases, "iceberg").await;
}

/// Copies into a table that the copy creates, and back.
async fn through_warehouse(databases: &mut Databases, kind: &str) {
    let table = json!({"connection": kind, "table": "t"});
    let back = json!({"connection": "mysql", "table": "returned", "mode": "replace"});
    for (from, to) in [(&source(false), &table), (&table, &back)] {
        let copy = json!({"sync": {"from": from, "to": to, "timezone": "UTC"}});
        assert_eq!(databases.expect_success(&copy).await.rows, Some(4));
    }
    assert_returned(databases, false, &table).await;
}

#[tokio::test]
#[ignore = "needs MySQL and PostgreSQL"]
async fn edge_values_pass_through_the_binary_log() {
    let mut databases = Databases::open(&["mysql", "postgres"]).await;
    create(&mut databases, "mysql").await;
    databases.rows("mysql", "CREATE TABLE t LIKE awkward; INSERT INTO t (id) VALUES (0)").await;
    databases.rows("postgres", &format!("CREATE TABLE t {IN_POSTGRES}")).await;
    let [from, to] = ["mysql", "postgres"].map(|kind| json!({"connection": kind, "table": "t"}));
    let follow = json!({"binlog": {"from": from, "to": to}});
    databases.expect_success(&follow).await;
    let changes = "DELETE FROM t; INSERT INTO t SELECT * FROM awkward WHERE id < 9";
    databases.rows("mysql", changes).await;
    assert_eq!(databases.expect_success(&follow).await.rows, Some(5));
    let back = json!({"connection": "mysql", "table": "returned"});
    databases.expect_success(&json!({"sync": {"from": to, "to": back}})).await;
    assert_returned(&mut databases, false, &follow).await;
    let zeros = format!("{SESSION}; INSERT INTO t SELECT * FROM awkward WHERE id = 9");
    databases.rows("mysql", &zeros).await;
    databases.expect_failure(&follow, "column `day`").await;
}

#[tokio::test]
#[ignore = "needs MySQL and PostgreSQL"]
async fn a_column_that_would_change_a_value_is_named() {
    let mut databases = Databases::open(&["mysql", "postgres", "sqlite"]).await;
    create(&mut databases, "mysql").await;
    for (kind, column, declared) in [
        ("postgres", "amount", "numeric(38, 2)"),
        ("postgres", "huge", "bigint"),
        ("postgres", "local", "timestamp(3)"),
        ("postgres", "raw", "text"),
        ("postgres", "note", "varchar(3)"),
        ("sqlite", "amount", "DECIMAL(38, 10)"),
        ("sqlite", "huge", "BIGINT"),
        ("mysql", "instant", "DATETIME"),
        ("mysql", "note", "TEXT CHARACTER SET utf8mb3"),
        ("mysql", "small", "INT UNSIGNED"),
    ] {
        databases
            .rows(kind, &format!("DROP TABLE IF EXISTS t; CREATE TABLE t ({column} {declared})"))
            .await;
        let from = json!({"connection": "mysql", "table": "awkward", "columns": column});
        databases
            .expect_failure(
                &json!({"sync": {"from": from, "to": {"connection": kind, "table": "t"}}}),
                column,
            )
            .await;
    }
}

#[tokio::test]
#[ignore = "needs MySQL"]
async fn edge_values_pass_through_every_format() {
    let mut databases = Databases::open(&["mysql"]).await;
    create(&mut databases, "mysql").await;
    for path in ["a.csv", "a.tsv.gz", "a.jsonl", "a.parquet"] {
        let file = json!({"path": format!("out/{path}")});
        round_trip(&mut databases, file.clone(), file, path != "a.parquet").await;
    }
    assert_eq!(std::fs::read_dir(databases.worker.sandbox.path("out")).unwrap().count(), 4);
}
