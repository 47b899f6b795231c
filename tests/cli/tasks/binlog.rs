//! The `binlog` task, on real MySQL and MariaDB servers.

use std::time::Duration;

use landfall_model::state::AttemptStatus;
use landfall_runner::RunnerEvent;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};
use sqlx::{AnyConnection, AssertSqlSafe};
use tokio::sync::Mutex;

use super::awkward;
use super::sql::Databases;

/// Some tests change MariaDB's settings, and purge its log.
pub static MARIADB: Mutex<()> = Mutex::const_new(());

pub fn mirror(from: &str, to: &str) -> Value {
    json!({"binlog": {"from": {"connection": from, "table": "t"}, "to": {"connection": to, "table": "mirror"}}})
}

async fn assert_mirrored(databases: &mut Databases, [from, to]: [&str; 2]) {
    let source = databases.rows(from, "SELECT * FROM t ORDER BY id").await;
    assert_eq!(databases.rows(to, "SELECT * FROM mirror ORDER BY id").await, source);
}

#[tokio::test]
#[ignore = "needs MySQL and MariaDB"]
async fn every_kind_of_value_comes_out_of_the_log_as_it_went_in() {
    let _guard = MARIADB.lock().await;
    for kind in ["mysql", "mariadb"] {
        let mut databases = Databases::open(&[kind]).await;
        awkward::create(&mut databases, kind).await;
        let more = "ADD a TINYINT UNSIGNED, ADD b INT UNSIGNED, ADD c MEDIUMINT UNSIGNED, ADD d BIT(9), ADD e YEAR,
            ADD f TIME(6), ADD g SET('x', 'y', '🦀'), ADD h BINARY(4), ADD i VARCHAR(9) CHARACTER SET gbk,
            ADD j CHAR(9) CHARACTER SET latin1, ADD k FLOAT, ADD l TIMESTAMP NULL, ADD m TIME(3), ADD n BOOLEAN,
            ADD o VARCHAR(9) COLLATE utf8mb4_bin, ADD p TIME";
        let setup = format!(
            "CREATE TABLE t LIKE awkward; ALTER TABLE t {more}; CREATE TABLE mirror LIKE t; INSERT INTO t (id) VALUES (0)"
        );
        databases.rows(kind, &setup).await;
        databases.expect_success(&mirror(kind, kind)).await;
        let changes = format!(
            "{}; REPLACE INTO t (id, note, amount, huge, small, day, local, instant, document, mood, raw, ratio)
                 VALUES {};
             UPDATE t SET a = 255, b = 4000000000, c = 16777215, d = 257, e = 2026, f = '-838:59:58.000001',
                 g = 'x,🦀', h = x'0100', i = '数据', j = 'é€', k = 0.1, l = '0000-00-00', m = '-00:00:01.25', n = -1,
                 o = 'É', p = '-01:02:03' WHERE id = 1;
             UPDATE t SET e = 0, g = '', f = '00:00:00', m = '10:00:00.5' WHERE id = 2",
            awkward::SESSION,
            awkward::ROWS
        );
        databases.rows(kind, &changes).await;
        let finished = databases.worker.succeed(databases.task(&mirror(kind, kind))).await;
        assert!(
            finished.ended.rows == Some(7) && !finished.log.contains("snapshot"),
            "{finished:?}"
        );
        assert_mirrored(&mut databases, [kind; 2]).await;
    }
}

/// A seeded generator, so that a failure can be reproduced except for its timing.
struct Rng(u64);

impl Rng {
    fn below(&mut self, limit: u64) -> u64 {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) % limit
    }

    async fn transact(&mut self, source: &mut AnyConnection) {
        let mut sql = "BEGIN;".to_owned();
        for _ in 0..=self.below(4) {
            let [id, other, n] = [90, 90, 1_000_000].map(|limit| self.below(limit));
            sql += &match self.below(6) {
                0 | 1 => {
                    format!("REPLACE INTO t VALUES ({id}, 'k{}', {n}, REPEAT({n}, 5000));", id % 2)
                }
                2 => format!("UPDATE t SET n = n + 1 WHERE id BETWEEN {id} AND {id} + 9;"),
                3 => {
                    format!("UPDATE IGNORE t SET id = {other}, part = UPPER(part) WHERE id = {id};")
                }
                4 => format!("SAVEPOINT s; DELETE FROM t WHERE id < {id}; ROLLBACK TO s;"),
                _ => format!("DELETE FROM t WHERE id = {id};"),
            };
        }
        sql += ["ROLLBACK", "COMMIT; FLUSH BINARY LOGS", "COMMIT"][self.below(25).min(2) as usize];
        sqlx::raw_sql(AssertSqlSafe(sql)).execute(source).await.unwrap();
    }
}

async fn survives_kills(ends @ [from, to]: [&str; 2]) {
    let mut databases = Databases::open(&ends).await;
    let columns = "(id INT, part VARCHAR(9), n INT, filler TEXT, PRIMARY KEY (id, part))";
    databases.rows(from, &format!("CREATE TABLE t {columns}")).await;
    databases.rows(to, &format!("CREATE TABLE mirror {columns}")).await;
    let (mut source, mut rng, mut kills) = (databases.direct(from).await, Rng(7), 0);
    if from == "mysql" {
        sqlx::raw_sql("SET binlog_transaction_compression = ON")
            .execute(&mut source)
            .await
            .unwrap();
    }
    for round in 0..10 {
        for _ in 0..40 {
            rng.transact(&mut source).await;
        }
        databases.worker.runner.start(databases.task(&mirror(from, to)));
        let RunnerEvent::Began { pid, .. } = databases.worker.event().await else { panic!() };
        // The source keeps changing while the task runs, and the task is killed at a random point.
        for _ in 0..rng.below(6 * round + 1) {
            rng.transact(&mut source).await;
            tokio::time::sleep(Duration::from_millis(8)).await;
        }
        let _ = kill(Pid::from_raw(pid as i32), Signal::SIGKILL);
        let ended = databases.worker.finish().await.ended;
        assert!(
            ended.outcome == AttemptStatus::Success || ended.reason.contains("SIGKILL"),
            "{ended:?}"
        );
        kills += u32::from(ended.outcome != AttemptStatus::Success);
        // Otherwise a slow machine might never get past the snapshot.
        if round == 3 {
            databases.expect_success(&mirror(from, to)).await;
        }
    }
    let log = databases.worker.succeed(databases.task(&mirror(from, to))).await.log;
    assert!(kills > 0 && !log.contains("snapshot"), "{log}");
    let mut tables = Vec::new();
    for (kind, table) in [(from, "t"), (to, "mirror")] {
        let query =
            format!("SELECT id, part, n, length(filler), substr(filler, 1, 9) FROM {table}");
        let mut rows = databases.rows(kind, &query).await;
        rows.sort();
        tables.push(rows);
    }
    assert!((20..100).contains(&tables[0].len()), "{}", tables[0].len());
    assert_eq!(tables[0], tables[1]);
}

#[tokio::test]
#[ignore = "needs MySQL and PostgreSQL"]
async fn after_random_changes_and_kills_a_mirror_of_mysql_equals_it() {
    survives_kills(["mysql", "postgres"]).await;
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn after_random_changes_and_kills_a_mirror_of_mariadb_equals_it() {
    let _guard = MARIADB.lock().await;
    survives_kills(["mariadb", "sqlite"]).await;
}

async fn small(from: &str) -> Databases {
    let mut databases = Databases::open(&[from, "sqlite"]).await;
    databases
        .rows(
            from,
            "CREATE TABLE t (id INT PRIMARY KEY, n INT); INSERT INTO t VALUES (1, 1), (2, 2)",
        )
        .await;
    databases.rows("sqlite", "CREATE TABLE mirror (id INT PRIMARY KEY, n INT)").await;
    databases.expect_success(&mirror(from, "sqlite")).await;
    databases
}

#[tokio::test]
#[ignore = "needs MySQL"]
async fn a_change_without_row_events_triggers_a_snapshot() {
    let (mut databases, task) = (small("mysql").await, mirror("mysql", "sqlite"));
    databases.rows("mysql", "ALTER TABLE t ADD colour CHAR(3) DEFAULT 'red'").await;
    databases.expect_failure(&task, "table `mirror` has no column `colour`").await;
    databases.rows("sqlite", "ALTER TABLE mirror ADD colour TEXT").await;
    for (change, needs_snapshot) in [
        ("INSERT INTO t (id) VALUES (3)", true),
        (
            "ALTER TABLE t ADD INDEX (n); CREATE TABLE t2 (a INT); TRUNCATE t2; DELETE FROM t WHERE id = 1",
            false,
        ),
        ("SET binlog_format = STATEMENT; UPDATE t SET n = 7", true),
        (
            "CREATE VIEW v AS SELECT * FROM t; SET binlog_format = STATEMENT; UPDATE v SET n = 6",
            true,
        ),
        ("/* nightly */ TRUNCATE `t`; INSERT INTO t (id) VALUES (4)", true),
    ] {
        databases.rows("mysql", change).await;
        let log = databases.worker.succeed(databases.task(&task)).await.log;
        assert_eq!(log.contains("snapshot"), needs_snapshot, "{change}: {log}");
        assert_mirrored(&mut databases, ["mysql", "sqlite"]).await;
    }
    databases.rows("mysql", "SET binlog_row_image = MINIMAL; UPDATE t SET n = 8").await;
    databases.expect_failure(&task, "binlog_row_image=FULL").await;
    databases.rows("mysql", "ALTER TABLE t ADD lap TIME(2)").await;
    databases.expect_failure(&task, "column `lap` (time(2)) cannot be read from the log").await;
    databases.rows("mysql", "ALTER TABLE t DROP PRIMARY KEY").await;
    databases.expect_failure(&task, "no primary key").await;
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn a_purged_log_or_an_unusable_setting_is_a_clear_error() {
    let _guard = MARIADB.lock().await;
    let (mut databases, mut task) = (small("mariadb").await, mirror("mariadb", "sqlite"));
    for (setting, wrong, right) in
        [("binlog_format", "MIXED", "ROW"), ("log_bin_compress", "ON", "OFF")]
    {
        databases.rows("mariadb", &format!("SET GLOBAL {setting} = {wrong}")).await;
        let finished = databases.worker.run(databases.task(&task)).await;
        databases.rows("mariadb", &format!("SET GLOBAL {setting} = {right}")).await;
        assert!(finished.ended.reason.contains(&format!("{setting}='{wrong}'")), "{finished:?}");
    }
    let undone =
        "XA START 'x'; DELETE FROM t WHERE id = 1; XA END 'x'; XA PREPARE 'x'; XA ROLLBACK 'x'";
    databases.rows("mariadb", undone).await;
    databases.expect_success(&task).await;
    assert_mirrored(&mut databases, ["mariadb", "sqlite"]).await;
    let compressed = "SET GLOBAL log_bin_compress = ON, GLOBAL log_bin_compress_min_len = 10;
        INSERT INTO t VALUES (3, 3), (4, 4), (5, 5); UPDATE t SET n = 0; SET GLOBAL log_bin_compress = OFF";
    databases.rows("mariadb", compressed).await;
    databases.expect_failure(&task, "log_bin_compress=ON").await;
    // A file is kept until the engine has made its transactions durable.
    super::wait_until(async || {
        let purge = "FLUSH BINARY LOGS; PURGE BINARY LOGS BEFORE NOW() + INTERVAL 1 DAY";
        databases.rows("mariadb", purge).await;
        databases.worker.run(databases.task(&task)).await.ended.reason.contains("was purged")
    })
    .await;
    task["binlog"]["resnapshot"] = json!(true);
    databases.rows("mariadb", "RESET MASTER").await;
    databases.expect_success(&task).await;
    assert_mirrored(&mut databases, ["mariadb", "sqlite"]).await;

    // The new log reuses the name and grows past the checkpoint. Log times are in whole seconds.
    let now = "SELECT UNIX_TIMESTAMP()";
    let before = databases.rows("mariadb", now).await;
    super::wait_until(async || databases.rows("mariadb", now).await != before).await;
    let reset = "INSERT INTO t VALUES (6, 6); RESET MASTER; UPDATE t SET n = 1; INSERT INTO t VALUES (7, 7)";
    databases.rows("mariadb", reset).await;
    let log = databases.worker.succeed(databases.task(&task)).await.log;
    assert!(log.contains("the log was reset"), "{log}");
    assert_mirrored(&mut databases, ["mariadb", "sqlite"]).await;
}
