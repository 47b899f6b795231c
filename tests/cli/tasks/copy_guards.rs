//! Copies that would leave wrong data must fail and leave the sink unchanged.

use jiff::tz::TimeZone;
use landfall_spec::Attempt;
use landfall_testing::execute;
use serde_json::json;

use super::series::{RunSeries, connect_limited_user, numbers};
use super::sql::{Databases, on_each_database};

on_each_database!(
    a_column_that_is_gone_fails_until_the_change_is_accepted,
    an_empty_source_or_a_failed_check_keeps_the_old_rows,
    a_full_refresh_also_takes_deletions_over,
    a_replace_does_not_empty_another_table,
    a_clear_keeps_appended_rows_that_the_source_has_purged
);

async fn open(kind: &str) -> Databases {
    let mut databases = Databases::open(&[kind]).await;
    let sql = "CREATE TABLE orders (id INT PRIMARY KEY, discount INT);
        CREATE TABLE copy (id INT PRIMARY KEY, discount INT); INSERT INTO orders VALUES (1, 5), (2, 7)";
    databases.rows(kind, sql).await;
    databases
}

fn read(databases: &Databases, path: &str) -> String {
    std::fs::read_to_string(databases.worker.sandbox.path(path)).unwrap()
}

async fn a_column_that_is_gone_fails_until_the_change_is_accepted(kind: &str) {
    let databases = &mut open(kind).await;
    let table = json!({"connection": kind, "table": "orders"});
    let query = json!({"connection": kind, "query": "SELECT * FROM orders"});
    let into = |mode| json!({"connection": kind, "table": "copy", "mode": mode});
    let mut copies = [
        RunSeries::of(json!({"from": table, "to": into("replace")})),
        RunSeries::of(
            json!({"from": table, "to": into("upsert"), "incremental": {"column": "id"}}),
        ),
        RunSeries::of(json!({"from": query, "to": {"path": "copy.csv"}})),
        RunSeries::of(json!({"from": {"path": "copy.csv"}, "to": into("upsert")})),
    ];
    for copy in &mut copies {
        copy.run(databases).await;
    }
    databases.rows(kind, "ALTER TABLE orders DROP COLUMN discount").await;
    let [replace, upsert, to_file, from_file] = &mut copies;
    for copy in [&mut *replace, &mut *upsert, &mut *to_file] {
        for _ in 0..2 {
            copy.fail(databases, "no longer has the column `discount`").await;
        }
    }
    assert_eq!(read(databases, "copy.csv"), "id,discount\n1,5\n2,7\n");
    to_file.refresh(databases).await;
    to_file.run(databases).await;
    from_file.fail(databases, "no longer has the column `discount`").await;
    assert_eq!(databases.rows(kind, "SELECT sum(discount) FROM copy").await, ["12"]);

    replace.task["sync"]["from"]["columns"] = json!("id");
    replace.run(databases).await;
    databases.rows(kind, "ALTER TABLE copy DROP COLUMN discount").await;
    upsert.run(databases).await;
}

async fn an_empty_source_or_a_failed_check_keeps_the_old_rows(kind: &str) {
    let databases = &mut open(kind).await;
    let table = json!({"connection": kind, "table": "copy", "mode": "replace"});
    let files = ["copy.csv", "copy.jsonl", "copy.parquet"].map(|path| json!({"path": path}));
    for to in files.into_iter().chain([table]) {
        let from = json!({"connection": kind, "table": "orders"});
        let (mut copy, none) = (RunSeries::of(json!({"from": from, "to": to})), json!("id < 0"));
        // An empty source may replace an empty sink.
        copy.task["sync"]["from"]["where"] = none.clone();
        copy.run(databases).await;
        copy.run(databases).await;
        copy.task["sync"]["from"]["where"] = json!("id > 0");
        copy.task["sync"]["check"] = json!("rows == 2 and bad_rows == 0 and row.discount == 5");
        copy.run(databases).await;
        copy.task["sync"]["from"]["where"] = json!("id = 1");
        copy.fail(databases, "failed: rows = 1").await;
        copy.task["sync"]["check"] = json!(null);
        copy.task["sync"]["from"]["where"] = none;
        copy.fail(databases, "the source gave no rows").await;
        let mut back = to.clone();
        back.as_object_mut().unwrap().remove("mode");
        back["columns"] = json!("id");
        let count =
            json!({"sync": {"from": back, "to": {"path": "count.csv"}, "allow_empty": true}});
        assert_eq!(databases.expect_success(&count).await.rows, Some(2));
        copy.task["sync"]["allow_empty"] = json!(true);
        copy.run(databases).await;
        assert_eq!(databases.expect_success(&count).await.rows, Some(0));
    }
}

async fn a_full_refresh_also_takes_deletions_over(kind: &str) {
    let databases = &mut open(kind).await;
    let mut copy = RunSeries::of(json!({
        "from": {"connection": kind, "table": "orders"}, "incremental": {"column": "id", "after": "1"},
        "to": {"connection": kind, "table": "copy", "mode": "upsert"},
    }));
    assert_eq!(copy.run(databases).await, 1);
    databases.rows(kind, "DELETE FROM orders WHERE id = 2; INSERT INTO orders VALUES (3, 0)").await;
    assert_eq!([copy.refresh(databases).await, copy.run(databases).await], [2, 0]);
    assert_eq!(databases.rows(kind, "SELECT id FROM copy ORDER BY id").await, ["1", "3"]);
}

async fn a_replace_does_not_empty_another_table(kind: &str) {
    let databases = &mut open(kind).await;
    let setup =
        "CREATE TABLE child (id INT, FOREIGN KEY (id) REFERENCES copy (id) ON DELETE CASCADE);
        INSERT INTO copy VALUES (1, 0); INSERT INTO child VALUES (1)";
    databases.rows(kind, setup).await;
    let to = json!({"connection": kind, "table": "copy", "mode": "replace"});
    let copy = json!({"sync": {"from": {"connection": kind, "table": "orders"}, "to": to}});
    databases.expect_failure(&copy, "a foreign key would then change `child`").await;
    assert_eq!(databases.rows(kind, "SELECT count(*) FROM child").await, ["1"]);
}

async fn a_clear_keeps_appended_rows_that_the_source_has_purged(kind: &str) {
    let databases = &mut open(kind).await;
    let mut copy = RunSeries::of(json!({
        "from": {"connection": kind, "table": "orders"}, "incremental": {"column": "id"},
        "to": {"connection": kind, "table": "copy"},
    }));
    copy.run(databases).await;
    databases.rows(kind, "DELETE FROM orders WHERE id = 1").await;
    let again = copy.attempt(databases, 1);
    databases.worker.fail(again, "only 1 of this run's 2 rows").await;
    assert_eq!(databases.rows(kind, "SELECT count(*) FROM copy").await, ["2"]);
}

#[tokio::test]
#[ignore = "needs MySQL"]
async fn keys_that_collide_under_a_collation_are_rejected() {
    let databases = &mut Databases::open(&["mysql"]).await;
    databases.rows("mysql", "CREATE TABLE codes (code VARCHAR(9) PRIMARY KEY, n INT)").await;
    databases.worker.sandbox.write("codes.csv", "code,n\nab,1\nAB,2\n");
    let to = json!({"connection": "mysql", "table": "codes", "mode": "upsert"});
    databases
        .expect_failure(&json!({"sync": {"from": {"path": "codes.csv"}, "to": to}}), "collation")
        .await;
}

#[tokio::test]
#[ignore = "needs MySQL"]
async fn a_day_on_mysql_is_the_local_day_also_when_the_clocks_change() {
    let databases = &mut Databases::open(&["mysql"]).await;
    // Half an hour before and after each end of 2026-03-08 in New York, which has 23 hours.
    let setup = "SET time_zone = '+00:00'; CREATE TABLE t (id INT, at TIMESTAMP NULL, local DATETIME);
        INSERT INTO t VALUES (1, '2026-03-08 04:30', '2026-03-07 23:30'), (2, '2026-03-08 05:30', '2026-03-08 00:30'),
            (3, '2026-03-09 03:30', '2026-03-08 23:30'), (4, '2026-03-09 04:30', '2026-03-09 00:30')";
    databases.rows("mysql", setup).await;
    let copy = |filter: &str| {
        let from = json!({"connection": "mysql", "table": "t", "columns": ["id"], "where": filter});
        json!({"sync": {"from": from, "to": {"path": "day.csv"}, "timezone": "America/New_York"}})
    };
    for column in ["at", "local"] {
        for (start, end) in [
            ("2026-03-08", "2026-03-09"),
            ("2026-03-08T00:00:00-05:00", "2026-03-09T00:00:00-04:00"),
        ] {
            databases
                .expect_success(&copy(&format!("{column} >= '{start}' AND {column} < '{end}'")))
                .await;
            assert_eq!(read(databases, "day.csv"), "id\n2\n3\n", "{column} {start}");
        }
    }
    databases.expect_success(&copy("date(at) = '2026-03-07'")).await;
    assert_eq!(read(databases, "day.csv"), "id\n1\n");
    databases.expect_failure(&copy("date(at) = '2026-03-08'"), "the clocks change").await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MySQL"]
async fn an_append_without_receipts_fails_before_it_writes() {
    for kind in ["postgres", "mysql"] {
        let databases = &mut open(kind).await;
        connect_limited_user(databases, kind, &["SELECT, INSERT, UPDATE ON copy"]).await;
        let (from, to) = (
            json!({"connection": kind, "table": "orders"}),
            json!({"connection": "limited", "table": "copy"}),
        );
        let mut copy = json!({"sync": {"from": from, "to": to}});
        let reason = databases.expect_failure(&copy, "grant the user CREATE").await.reason;
        assert!(reason.contains("`mode: upsert`"), "{reason}");
        assert_eq!(databases.rows(kind, "SELECT count(*) FROM copy").await, ["0"]);
        copy["sync"]["to"]["mode"] = json!("upsert");
        assert_eq!(databases.expect_success(&copy).await.rows, Some(2));
    }
}

#[tokio::test]
#[ignore = "needs MySQL"]
async fn a_table_that_cannot_undo_a_copy_takes_only_upserts() {
    let databases = &mut open("mysql").await;
    databases.rows("mysql", "ALTER TABLE copy ENGINE = MyISAM").await;
    let copy = |mode| {
        let to = json!({"connection": "mysql", "table": "copy", "mode": mode});
        json!({"sync": {"from": {"connection": "mysql", "table": "orders"}, "to": to}})
    };
    for mode in ["append", "replace"] {
        databases.expect_failure(&copy(mode), "the engine MyISAM").await;
    }
    databases.expect_success(&copy("upsert")).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MySQL"]
async fn rows_that_move_between_parts_are_read_once() {
    for kind in ["postgres", "mysql"] {
        let databases = &mut Databases::open(&[kind]).await;
        let mut setup = "CREATE TABLE copy (id INT, spot INT);".to_owned();
        for shard in 0..4 {
            let rows = numbers(shard * 100, shard * 100 + 99);
            setup += &format!(
                "CREATE TABLE t_{shard} AS SELECT i AS id, i AS spot FROM ({rows}) new_rows;"
            );
        }
        databases.rows(kind, &setup).await;
        let mut mover = databases.direct(kind).await;
        for parallel in [1, 2] {
            // The first row is bad, so its log line shows that reading has started.
            databases.rows(kind, "UPDATE t_0 SET spot = NULL WHERE id = 0").await;
            let sink = if kind == "mysql" {
                "MODIFY spot INT NOT NULL"
            } else {
                "ALTER spot SET NOT NULL"
            };
            databases.rows(kind, &format!("ALTER TABLE copy {sink}")).await;
            let copy = json!({"sync": {
                "from": {"connection": kind, "table": "t_[0-3]", "parallel": parallel},
                "to": {"connection": kind, "table": "copy", "mode": "replace"},
                "max_rows_per_second": 200, "max_bad_rows": 1,
            }});
            databases.worker.runner.start(databases.task(&copy));
            let log = databases.worker.log_until("a bad row").await;
            assert!(!log.contains("one session"), "{log}");
            let moved = 300 + parallel;
            let sql =
                format!("INSERT INTO t_0 VALUES ({moved}, 1); DELETE FROM t_3 WHERE id = {moved}");
            execute(&mut mover, &sql).await;
            assert_eq!(databases.worker.finish().await.ended.rows, Some(399));
        }
    }
}

#[tokio::test]
#[ignore = "needs MySQL"]
async fn a_parallel_read_that_can_share_no_snapshot_says_why() {
    let databases = &mut open("mysql").await;
    connect_limited_user(databases, "mysql", &["SELECT ON orders"]).await;
    let from = json!({"connection": "limited", "table": "orders", "parallel": 2});
    let copy = databases.task(&json!({"sync": {"from": from, "to": {"path": "copy.csv"}}}));
    let log = databases.worker.succeed(copy).await.log;
    assert!(log.contains("is read in one session, since no snapshot could be shared"), "{log}");
    assert_eq!(read(databases, "copy.csv"), "id,discount\n1,5\n2,7\n");
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MySQL"]
async fn times_without_a_zone_use_the_project_time_zone() {
    for (kind, local, instant, epoch) in [
        ("postgres", "TIMESTAMP", "TIMESTAMPTZ", "extract(epoch FROM at)::bigint"),
        ("mysql", "DATETIME", "TIMESTAMP", "UNIX_TIMESTAMP(at)"),
    ] {
        let databases = &mut Databases::open(&[kind]).await;
        let setup = format!(
            "CREATE TABLE naive (id INT, at {local}); CREATE TABLE zoned (id INT, at {instant});
             CREATE TABLE back (id INT, at {local});
             INSERT INTO naive VALUES (1, '2026-03-01 07:00:00'), (2, '2026-02-28 23:00:00')"
        );
        databases.rows(kind, &setup).await;
        let in_shanghai =
            |attempt| Attempt { zone: TimeZone::get("Asia/Shanghai").unwrap(), ..attempt };
        let table = |name| json!({"connection": kind, "table": name});
        let there =
            databases.task(&json!({"sync": {"from": table("naive"), "to": table("zoned")}}));
        databases.worker.succeed(in_shanghai(there)).await;
        let first = format!("SELECT {epoch} FROM zoned WHERE id = 1");
        let expected: jiff::Timestamp = "2026-03-01T07:00:00+08:00".parse().unwrap();
        assert_eq!(databases.rows(kind, &first).await, [expected.as_second().to_string()]);

        let mut back = RunSeries::of(
            json!({"from": table("zoned"), "to": table("back"), "incremental": {"column": "at"}}),
        );
        back.task["sync"]["from"]["where"] = json!("at >= '2026-03-01'");
        for run in [1, 2, 1] {
            let attempt = in_shanghai(back.attempt(databases, run));
            back.succeed(databases, attempt).await;
            assert_eq!(databases.rows(kind, "SELECT * FROM back").await, ["1|2026-03-01 07:00:00"]);
        }
    }
}
