//! The `sync` task, within SQLite and, under `tests/services.sh`, between every pair of databases.

use landfall_executors::{Action, Attempt, SyncMode, SyncSink, SyncSource, SyncTask};

use super::sql::Databases;

const NUMBERS: &str =
    "WITH RECURSIVE n (i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < 149)";

/// `source` is a table or a query.
fn sync(databases: &Databases, [from, to]: [&str; 2], source: &str, mode: SyncMode) -> Attempt {
    let (table, query) = match source.contains(' ') {
        true => (String::new(), Some(source.to_owned())),
        false => (source.to_owned(), None),
    };
    databases.attempt(Action::Sync(SyncTask {
        from: SyncSource { connection: from.to_owned(), table, query },
        to: SyncSink { connection: to.to_owned(), table: "copy_{{ ds_nodash }}".to_owned(), mode },
    }))
}

async fn create(databases: &mut Databases, kind: &str, table: &str) {
    let (amount, time, bytes) = match kind {
        "postgres" => ("NUMERIC(38, 10)", "TIMESTAMP", "BYTEA"),
        "mysql" => ("DECIMAL(38, 10)", "DATETIME(6)", "BLOB"),
        _ => ("TEXT", "TEXT", "BLOB"),
    };
    let sql = format!(
        "DROP TABLE IF EXISTS {table};
         CREATE TABLE {table} (id BIGINT PRIMARY KEY, name TEXT, amount {amount}, at {time},
             data {bytes}, ratio DOUBLE PRECISION)"
    );
    databases.rows(kind, &sql).await;
}

async fn copies_in_every_mode(kinds: &[&str]) {
    let mut databases = Databases::open(kinds).await;
    for &from in kinds {
        create(&mut databases, from, "orders").await;
        let bytes = if from == "postgres" { r"'\x00ff'" } else { "x'00ff'" };
        let fill = format!(
            "INSERT INTO orders VALUES (1, {{{{ params.name }}}}, '1234567890123456789012345678.0123456789',
                 '2026-01-02 03:04:05.000006', {bytes}, 0.30000000000000004),
                 (2, '', NULL, NULL, NULL, NULL), (-9223372036854775807, NULL, NULL, NULL, NULL, NULL)"
        );
        databases.rows(from, &fill).await;
        let original = databases.rows(from, "SELECT * FROM orders ORDER BY id").await;
        for &to in kinds {
            create(&mut databases, to, "copy_20260328").await;
            let copy = |source: &str, mode| sync(&databases, [from, to], source, mode);
            let many = format!(
                "{NUMBERS} SELECT a.i * 150 + b.i AS ID, {{{{ ds }}}} AS name FROM n a, n b"
            );
            let broken = format!("{many} UNION ALL SELECT 1, 'again'");
            let (append, replace) =
                (copy("orders", SyncMode::Append), copy("orders", SyncMode::Replace));
            let (upsert, broken) =
                (copy(&many, SyncMode::Upsert), copy(&broken, SyncMode::Replace));
            let all = "SELECT * FROM copy_20260328 ORDER BY id";

            assert_eq!(databases.worker.succeed(append).await.ended.rows, Some(3));
            databases.worker.fail(broken, &format!("on `{to}`")).await;
            assert_eq!(databases.rows(to, all).await, original, "{from} to {to}");
            assert_eq!(databases.worker.succeed(upsert).await.ended.outputs["rows"], "22500");
            let counts =
                "SELECT count(*), count(name), count(amount), min(name) FROM copy_20260328";
            assert_eq!(databases.rows(to, counts).await, ["22501|22500|1|2026-03-28"]);
            databases.worker.succeed(replace).await;
            assert_eq!(databases.rows(to, all).await, original, "{from} to {to}");
        }
    }
}

#[tokio::test]
async fn rows_are_copied_whole_or_not_at_all_within_sqlite() {
    copies_in_every_mode(&["sqlite"]).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MySQL"]
async fn rows_are_copied_whole_or_not_at_all_between_any_two_databases() {
    copies_in_every_mode(&["sqlite", "postgres", "mysql"]).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MySQL"]
async fn an_instant_stays_the_same_instant() {
    let mut databases = Databases::open(&["postgres", "mysql"]).await;
    databases.rows("mysql", "CREATE TABLE copy_20260328 (at TIMESTAMP, done BOOLEAN)").await;
    databases.rows("postgres", "CREATE TABLE copy_20260328 (at TIMESTAMPTZ, done BOOLEAN)").await;
    let query = "SELECT '2026-01-01 08:00:00+08'::timestamptz AS at, true AS done";
    for (ends, source) in [(["postgres", "mysql"], query), (["mysql", "postgres"], "copy_20260328")]
    {
        databases.worker.succeed(sync(&databases, ends, source, SyncMode::Append)).await;
    }
    let rows = databases.rows("postgres", "SELECT * FROM copy_20260328").await;
    assert_eq!(rows, ["2026-01-01 01:00:00+01|true"]);
}

#[tokio::test]
async fn a_copy_that_does_not_fit_says_why() {
    let mut databases = Databases::open(&["sqlite"]).await;
    for (setup, source, words) in [
        ("CREATE TABLE orders AS SELECT 1 AS amount", "orders", "has no table `copy_20260328`"),
        (
            "CREATE TABLE copy_20260328 (amounts)",
            "orders",
            "no column `amount`; did you mean `amounts`?",
        ),
        ("ALTER TABLE copy_20260328 ADD amount", "orders", "needs a primary key"),
        ("DROP TABLE orders", "orders", "no such table: orders"),
    ] {
        databases.rows("sqlite", setup).await;
        databases
            .worker
            .fail(sync(&databases, ["sqlite"; 2], source, SyncMode::Upsert), words)
            .await;
    }
}
