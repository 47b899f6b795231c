//! The `binlog` task mirrors each kind of table that MySQL and MariaDB have, or refuses it by name.

use serde_json::json;

use super::binlog::{MARIADB, mirror};
use super::sql::Databases;

const CHANGES: &str = "INSERT INTO t (id, n) VALUES (4, 4); UPDATE t SET n = n + 10;
    DELETE FROM t WHERE id = 2; UPDATE t SET id = 15 WHERE id = 3";

/// Each case has the DDL after `id` and `n`, the columns to compare, and an extra change.
async fn mirrors(kind: &str, cases: &[(&str, &str, &str)]) {
    for (rest, compared, further) in cases {
        let mut databases = Databases::open(&[kind, "sqlite"]).await;
        let gives_key =
            if rest.contains("KEY") { "" } else { "SET sql_generate_invisible_primary_key = ON;" };
        let setup = format!(
            "{gives_key} CREATE TABLE t (id INT NOT NULL, n INT{rest}; CREATE TABLE mirror LIKE t;
             INSERT INTO t (id, n) VALUES (1, 1), (2, 2), (3, 3)"
        );
        databases.rows(kind, &setup).await;
        let plain = compared.replace(',', " INT,") + " INT";
        databases.rows("sqlite", &format!("CREATE TABLE mirror ({plain})")).await;
        for change in ["SELECT 1", CHANGES, further] {
            databases.rows(kind, change).await;
            let query = |table| format!("SELECT {compared} FROM {table} ORDER BY id");
            let expected = databases.rows(kind, &query("t")).await;
            for sink in [kind, "sqlite"] {
                let log = databases.worker.succeed(databases.task(&mirror(kind, sink))).await.log;
                assert!(change != CHANGES || !log.contains("snapshot"), "{rest}: {log}");
                assert_eq!(
                    databases.rows(sink, &query("mirror")).await,
                    expected,
                    "{rest}, in {sink}, after {change}"
                );
            }
        }
    }
}

const IN_BOTH: [(&str, &str, &str); 6] = [
    (
        ", PRIMARY KEY (id)) PARTITION BY RANGE (id) (PARTITION low VALUES LESS THAN (10), PARTITION high VALUES LESS THAN MAXVALUE)",
        "id, n",
        "ALTER TABLE t TRUNCATE PARTITION low",
    ),
    (
        ", twice INT AS (n * 2), hidden INT DEFAULT 7 INVISIBLE, later INT AS (n + 1) STORED, PRIMARY KEY (id))",
        "id, n, twice, hidden, later",
        "UPDATE t SET hidden = id",
    ),
    (", PRIMARY KEY (id)) ENGINE = MyISAM", "id, n", "BEGIN; DELETE FROM t WHERE id = 1; ROLLBACK"),
    (", PRIMARY KEY (id)) ENGINE = MEMORY", "id, n", "DELETE FROM t; INSERT INTO t VALUES (9, 9)"),
    (", PRIMARY KEY (id)) ROW_FORMAT = COMPRESSED", "id, n", "OPTIMIZE TABLE t"),
    (", UNIQUE KEY (id))", "id, n", "REPLACE INTO t VALUES (1, 0)"),
];

#[tokio::test]
#[ignore = "needs MySQL"]
async fn each_kind_of_mysql_table_is_mirrored() {
    mirrors("mysql", &IN_BOTH).await;
    let own = [
        (")", "my_row_id, id, n", "UPDATE t SET n = 0"),
        (", PRIMARY KEY (id), INDEX ((n + 1)))", "id, n", "UPDATE t SET n = 0"),
    ];
    mirrors("mysql", &own).await;
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn each_kind_of_mariadb_table_is_mirrored() {
    let _guard = MARIADB.lock().await;
    mirrors("mariadb", &IN_BOTH).await;
    let own = [
        (", PRIMARY KEY (id)) ENGINE = Aria", "id, n", "UPDATE t SET n = 0"),
        (", PRIMARY KEY (id)) WITH SYSTEM VERSIONING", "id, n", "DELETE HISTORY FROM t"),
        (
            ", note TEXT UNIQUE, PRIMARY KEY (id)) WITH SYSTEM VERSIONING",
            "id, n, note",
            "REPLACE INTO t (id, n) VALUES (1, 0)",
        ),
        (
            ", since TIMESTAMP(6) AS ROW START, until TIMESTAMP(6) AS ROW END, later INT,
                PERIOD FOR SYSTEM_TIME (since, until), PRIMARY KEY (id)) WITH SYSTEM VERSIONING",
            "id, n, later",
            "UPDATE t SET later = id",
        ),
    ];
    mirrors("mariadb", &own).await;
}

#[tokio::test]
#[ignore = "needs MySQL and MariaDB"]
async fn a_table_whose_changes_the_log_lacks_is_refused() {
    let _guard = MARIADB.lock().await;
    let by_transaction = "CREATE TABLE t (id INT PRIMARY KEY, a BIGINT UNSIGNED AS ROW START,
        b BIGINT UNSIGNED AS ROW END, PERIOD FOR SYSTEM_TIME (a, b)) WITH SYSTEM VERSIONING";
    let merge = "CREATE TABLE part (id INT PRIMARY KEY) ENGINE = MyISAM;
        CREATE TABLE t (id INT PRIMARY KEY) ENGINE = MERGE UNION = (part)";
    for (kind, setup, expected_text) in [
        ("mysql", "CREATE VIEW t AS SELECT 1 AS id", "`t` is a view"),
        (
            "mysql",
            "CREATE TABLE t (id INT PRIMARY KEY) ENGINE = BLACKHOLE",
            "`t` has the engine BLACKHOLE",
        ),
        ("mariadb", merge, "`t` has the engine MRG_MyISAM"),
        ("mariadb", "CREATE SEQUENCE t", "`t` is a sequence"),
        (
            "mariadb",
            "CREATE TABLE t (id INT PRIMARY KEY, note TEXT COMPRESSED)",
            "COMPRESSED column `note`",
        ),
        ("mariadb", by_transaction, "`t` is versioned by transaction"),
    ] {
        let mut databases = Databases::open(&[kind]).await;
        databases.rows(kind, &format!("{setup}; CREATE TABLE mirror (id INT)")).await;
        databases.expect_failure(&mirror(kind, kind), expected_text).await;
    }
}

#[tokio::test]
#[ignore = "needs MySQL"]
async fn a_mirror_keeps_a_column_or_rows_that_its_source_has_lost_until_that_is_accepted() {
    let mut databases = Databases::open(&["mysql", "sqlite"]).await;
    let setup =
        "SET time_zone = '+00:00'; CREATE TABLE t (id INT PRIMARY KEY, at TIMESTAMP, discount INT);
        INSERT INTO t VALUES (1, '2026-03-01 07:00:00', 5)";
    databases.rows("mysql", setup).await;
    databases.rows("sqlite", "CREATE TABLE mirror (id INT, at DATETIME, discount INT)").await;
    let mut task = mirror("mysql", "sqlite");
    databases.expect_success(&task).await;
    databases.rows("mysql", "ALTER TABLE t DROP discount").await;
    databases.expect_failure(&task, "column `discount` was copied before").await;
    // The time is in the workflow's zone.
    assert_eq!(databases.rows("sqlite", "SELECT * FROM mirror").await, ["1|2026-03-01 08:00:00|5"]);
    task["binlog"]["from"]["columns"] = json!(["id", "at"]);
    databases.expect_success(&task).await;

    databases.rows("mysql", "TRUNCATE t").await;
    databases.expect_failure(&task, "table `t` is empty, so `mirror` keeps its rows").await;
    assert_eq!(databases.rows("sqlite", "SELECT id FROM mirror").await, ["1"]);
    task["binlog"]["allow_empty"] = json!(true);
    databases.expect_success(&task).await;
    assert_eq!(databases.rows("sqlite", "SELECT id FROM mirror").await, [""; 0]);
}
