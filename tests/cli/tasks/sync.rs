//! The `sync` task, within SQLite and, under `tests/services.sh`, between every pair of databases.

use std::time::{Duration, Instant};

use landfall_spec::Attempt;
use serde_json::json;

use super::sql::Databases;

const NUMBERS: &str =
    "WITH RECURSIVE n (i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < 149)";

/// `source` is a table or a query.
fn sync(databases: &Databases, [from, to]: [&str; 2], source: &str, mode: &str) -> Attempt {
    let key = if source.contains(' ') { "query" } else { "table" };
    let to = json!({"connection": to, "table": "copy_{{ ds_nodash }}", "mode": mode});
    databases.task(&json!({"sync": {"from": {"connection": from, key: source}, "to": to}}))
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
            let (append, replace) = (copy("orders", "append"), copy("orders", "replace"));
            let (upsert, broken) = (copy(&many, "upsert"), copy(&broken, "replace"));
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
        databases.worker.succeed(sync(&databases, ends, source, "append")).await;
    }
    let rows = databases.rows("postgres", "SELECT * FROM copy_20260328").await;
    assert_eq!(rows, ["2026-01-01 01:00:00+01|true"]);
}

#[tokio::test]
async fn a_copy_that_names_only_its_tables_creates_the_sink_and_can_run_again() {
    let mut databases = Databases::open(&["sqlite"]).await;
    databases.connect("mart", json!({"url": "sqlite:new.db"}));
    let fill = "CREATE TABLE orders (id INTEGER PRIMARY KEY); INSERT INTO orders VALUES (1)";
    let change = "ALTER TABLE orders ADD note TEXT; INSERT INTO orders VALUES (2, 'new')";
    let [from, to] = ["sqlite", "mart"].map(|name| json!({"connection": name, "table": "orders"}));
    for (sql, logged) in [(fill, "CREATE TABLE `orders`"), (change, "ADD COLUMN `note` TEXT")] {
        databases.rows("sqlite", sql).await;
        let copy = databases.task(&json!({"sync": {"from": from, "to": to}}));
        let log = databases.worker.succeed(copy).await.log;
        assert!(log.contains(logged), "{log}");
    }
    assert_eq!(databases.rows("mart", "SELECT max(note), count(*) FROM orders").await, ["new|2"]);
}

#[tokio::test]
async fn a_copy_that_does_not_fit_says_why() {
    let mut databases = Databases::open(&["sqlite"]).await;
    for (setup, source, expected_text) in [
        ("CREATE TABLE orders AS SELECT 1 AS amount", "orders", "`upsert` needs a `key` to create"),
        (
            "CREATE TABLE copy_20260328 (amounts)",
            "orders",
            "no column `amount`; did you mean `amounts`?",
        ),
        ("ALTER TABLE copy_20260328 ADD amount", "orders", "needs a primary key"),
        ("DROP TABLE orders", "orders", "has no table `orders`"),
    ] {
        databases.rows("sqlite", setup).await;
        databases
            .worker
            .fail(sync(&databases, ["sqlite"; 2], source, "upsert"), expected_text)
            .await;
    }
}

async fn copies_some_rows_of_many_shards(kind: &str) {
    let mut databases = Databases::open(&[kind]).await;
    let number = "SELECT a.i * 150 + b.i - 500 AS id, {{ params.name }} AS name FROM n a, n b WHERE a.i < 10";
    let setup = format!(
        "CREATE TABLE part_08 (id BIGINT PRIMARY KEY, name TEXT);
         CREATE TABLE part_09 (name TEXT, id BIGINT PRIMARY KEY);
         CREATE TABLE whole (code BIGINT, name TEXT, day DATE);
         INSERT INTO part_08 {NUMBERS} {number};
         INSERT INTO part_09 VALUES ({{{{ params.name }}}}, 9223372036854775807), ('other', 5000);
         INSERT INTO whole VALUES (1, 'stays', '2026-03-27'), (2, 'goes', '2026-03-28')"
    );
    databases.rows(kind, &setup).await;
    let mut copy = json!({"sync": {
        "from": {"connection": kind, "table": "part_[08-09]", "where": "name = {{ params.name }} -- only",
                 "parallel": 3, "split_by": "id"},
        "to": {"connection": kind, "table": "whole", "mode": "replace", "partition": {"day": "{{ ds }}"}},
        "rename": {"id": "code"},
    }});
    let days = "SELECT day, count(*), count(DISTINCT code), min(code) FROM whole GROUP BY day ORDER BY day";
    for _ in 0..2 {
        assert_eq!(databases.expect_success(&copy).await.rows, Some(1501));
        assert_eq!(
            databases.rows(kind, days).await,
            ["2026-03-27|1|1|1", "2026-03-28|1501|1501|-500"]
        );
    }
    copy["sync"]["from"] =
        json!({"connection": kind, "query": "SELECT id, name FROM part_09 WHERE id = {{ 5000 }}"});
    copy["sync"]["to"]["where"] = json!("code < {{ 0 }}");
    databases.expect_failure(&copy, "only 0 of the 1 rows meet the sink's `where`").await;
    copy["sync"]["to"]["where"] = json!("code < {{ 0 }} OR code = 5000");
    databases.expect_success(&copy).await;
    assert_eq!(databases.rows(kind, days).await[1], "2026-03-28|1002|1002|0");
    copy["sync"]["from"] = json!({"connection": kind, "table": "part_[08-10]"});
    databases.expect_failure(&copy, "has the shard `part_10`").await;
}

async fn keeps_bad_rows_up_to_a_limit(kind: &str) {
    let mut databases = Databases::open(&[kind]).await;
    databases.rows(kind, "CREATE TABLE t (id INT PRIMARY KEY, n INT NOT NULL)").await;
    databases.worker.sandbox.write("in.csv", "id,n\n1,1\n2,two\n3,3\n3,33\n4\n5,\n6,6\n");
    let mut copy = json!({"sync": {
        "from": {"path": "in.csv"}, "to": {"connection": kind, "table": "t"},
        "bad_rows_file": {"path": "bad/{{ ds }}.jsonl"},
    }});
    databases.expect_failure(&copy, "line 6 has 1 fields, not 2").await;
    copy["sync"]["max_bad_rows"] = json!(3);
    databases.expect_failure(&copy, "more than 3 rows are bad").await;
    assert_eq!(databases.rows(kind, "SELECT count(*) FROM t").await, ["0"]);
    copy["sync"]["max_bad_rows"] = json!(4);
    let ended = databases.expect_success(&copy).await;
    assert_eq!((ended.rows, &*ended.outputs["bad_rows"]), (Some(3), "4"));
    assert_eq!(databases.rows(kind, "SELECT * FROM t ORDER BY id").await, ["1|1", "3|3", "6|6"]);
    assert!(ended.preview.unwrap().to_csv().contains("cannot hold \"\"two\"\""));
    let bad_rows =
        std::fs::read_to_string(databases.worker.sandbox.path("bad/2026-03-28.jsonl")).unwrap();
    assert!(bad_rows.lines().count() == 4 && bad_rows.contains(r#"\"n\":33"#), "{bad_rows}");
}

async fn an_upsert_changes_nothing_but_its_own_rows_and_columns(kind: &str) {
    let mut databases = Databases::open(&[kind]).await;
    let setup = "CREATE TABLE t (id INT PRIMARY KEY, email VARCHAR(9) UNIQUE, n INT, note TEXT);
        CREATE TABLE child (parent INT, FOREIGN KEY (parent) REFERENCES t (id) ON DELETE CASCADE);
        INSERT INTO t VALUES (1, 'a', 0, 'kept'); INSERT INTO child VALUES (1)";
    databases.rows(kind, setup).await;
    let copy = |key: &str| {
        let to = json!({"connection": kind, "table": "t", "mode": "upsert", "key": key});
        json!({"sync": {"from": {"path": "in.csv"}, "to": to, "max_bad_rows": 1}})
    };
    databases.worker.sandbox.write("in.csv", "id,email,n\n1,a,1\n2,a,2\n3,c,3\n");
    assert_eq!(databases.expect_success(&copy("id")).await.outputs["bad_rows"], "1");
    databases.worker.sandbox.write("in.csv", "id,email,n\n3,c,4\n");
    databases.expect_success(&copy("email")).await;
    databases.expect_failure(&copy("n"), "column `note` would be lost").await;
    databases.worker.sandbox.write("in.csv", "id,email,n,note\n1,a,1,new\n");
    databases.expect_failure(&copy("n"), "a foreign key would then change `child`").await;
    let all = "SELECT id, n, coalesce(note, ''), (SELECT count(*) FROM child) FROM t ORDER BY id";
    assert_eq!(databases.rows(kind, all).await, ["1|1|kept|1", "3|4||1"]);
}

super::sql::on_each_database!(
    copies_some_rows_of_many_shards,
    keeps_bad_rows_up_to_a_limit,
    an_upsert_changes_nothing_but_its_own_rows_and_columns
);

#[tokio::test]
#[ignore = "needs MySQL and MariaDB"]
async fn shards_on_several_servers_have_a_watermark_each() {
    let mut databases = Databases::open(&["mysql", "mariadb", "sqlite"]).await;
    for (kind, table, id) in [("mysql", "t_0", 100), ("mariadb", "t_1", 1), ("sqlite", "t", 0)] {
        databases
            .rows(
                kind,
                &format!("CREATE TABLE {table} (id INT); INSERT INTO {table} VALUES ({id})"),
            )
            .await;
    }
    let copy = json!({"sync": {
        "from": {"connection": ["mysql", "mariadb"], "table": "t_[0-1]", "parallel": 2},
        "to": {"connection": "sqlite", "table": "t"}, "incremental": {"column": "id"},
    }});
    let latest = databases.expect_success(&copy).await.mark;
    databases.rows("mariadb", "INSERT INTO t_1 VALUES (2)").await;
    let mut next = databases.task(&copy);
    next.checkpoints.latest = latest;
    databases.worker.succeed(next).await;
    assert_eq!(
        databases.rows("sqlite", "SELECT * FROM t ORDER BY id").await,
        ["0", "1", "2", "100"]
    );
}

#[tokio::test]
async fn a_rate_limit_holds_a_copy_back() {
    let mut databases = Databases::open(&["sqlite"]).await;
    databases.rows("sqlite", "SELECT 1").await;
    let from = json!({"connection": "sqlite", "query": format!("{NUMBERS} SELECT i FROM n")});
    let began = Instant::now();
    databases
        .expect_success(
            &json!({"sync": {"from": from, "to": {"path": "a.csv"}, "max_rows_per_second": 150}}),
        )
        .await;
    assert!(began.elapsed() >= Duration::from_secs(1));
}

#[tokio::test]
async fn a_copy_prints_its_progress_against_the_rows_of_its_last_success() {
    let mut databases = Databases::open(&["sqlite"]).await;
    databases.rows("sqlite", "CREATE TABLE other (id)").await;
    let copy = |databases: &Databases, rate: u32| {
        let from = json!({"connection": "sqlite", "query": format!("{NUMBERS} SELECT i FROM n")});
        let to = json!({"path": "numbers.csv"});
        databases.task(&json!({"sync": {"from": from, "to": to, "max_rows_per_second": rate}}))
    };
    let first = databases.worker.succeed(copy(&databases, 100_000)).await;
    let mut second = copy(&databases, 50);
    second.checkpoints.latest = first.ended.mark;
    let log = databases.worker.succeed(second).await.log;
    let shares = log.lines().filter_map(|line| line.strip_prefix("progress=")?.parse::<f64>().ok());
    let rows = Vec::from_iter(shares.map(|share| (share * 150.0).round() as u32));
    // A batch has five rows.
    assert!(!rows.is_empty() && rows.is_sorted() && rows.iter().all(|rows| rows % 5 == 0), "{log}");
}
