//! The `sql` task. Each test runs on SQLite and, under `tests/services.sh`, on real servers.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use landfall_connections::{Connection, SecretSource};
use landfall_model::state::AttemptStatus;
use landfall_spec::{Action, Attempt, AttemptResult, Preview, SqlTask, ValidationContext};
use serde_json::{Value, from_value};

use super::{Worker, wait_until};

pub(super) const AWKWARD: &str = "O'Neil \\'; DROP TABLE t; -- \"$1\" ? 数据🦀\n";

macro_rules! on_each_database {
    ($($story:ident),*) => {$(
        mod $story {
            #[tokio::test]
            async fn sqlite() {
                super::$story("sqlite").await;
            }

            #[tokio::test]
            #[ignore = "needs PostgreSQL"]
            async fn postgres() {
                super::$story("postgres").await;
            }

            #[tokio::test]
            #[ignore = "needs MySQL"]
            async fn mysql() {
                super::$story("mysql").await;
            }
        }
    )*};
}
pub(super) use on_each_database;

on_each_database!(
    values_stay_values_and_names_are_built,
    a_failed_check_fails_the_task_and_undoes_its_transaction,
    a_preview_is_capped_and_counts_every_row,
    a_kill_ends_the_query
);

/// A worker with a fresh database behind each connection, which is named for its kind.
pub(super) struct Databases {
    pub worker: Worker,
    pub connections: BTreeMap<String, Connection>,
}

impl Databases {
    pub async fn open(kinds: &[&str]) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let mut this = Self { worker: Worker::open().await, connections: BTreeMap::new() };
        for &kind in kinds {
            let url = "sqlite:mart.db".to_owned();
            let mut connection = Connection { url, ..Connection::default() };
            if kind != "sqlite" {
                let variable = format!("LANDFALL_TEST_{}_URL", kind.to_uppercase());
                let url = std::env::var(&variable).expect(&variable);
                let (login, address) = url.split_once('@').unwrap();
                let is_trino = url.starts_with("trino:");
                let (user, password) =
                    if is_trino { (login, "") } else { login.rsplit_once(':').unwrap() };
                this.worker.sandbox.write(kind, password);
                connection.password = (!is_trino).then(|| SecretSource::File(kind.into()));
                connection.url = format!("{user}@{address}");
                this.connections.insert(kind.to_owned(), connection.clone());
                let count = COUNT.fetch_add(1, Ordering::Relaxed);
                let name = format!("tasks_{}_{count}", std::process::id());
                let object = if is_trino { "SCHEMA" } else { "DATABASE" };
                this.rows(kind, &format!("CREATE {object} {name}")).await;
                connection.url = format!("{}/{name}", connection.url.rsplit_once('/').unwrap().0);
            }
            this.connections.insert(kind.to_owned(), connection);
        }
        this
    }

    pub fn attempt(&self, action: Action) -> Attempt {
        let mut attempt = self.worker.attempt(action);
        attempt.connections = Arc::new(self.connections.clone());
        attempt.params = [("name".into(), AWKWARD.into()), ("most".into(), "5".into())].into();
        attempt
    }

    pub fn connect(&mut self, name: &str, connection: Value) {
        self.connections.insert(name.to_owned(), from_value(connection).unwrap());
        assert_eq!(self.connections[name].validate(&self.connections), []);
    }

    /// Builds and validates an attempt from an action in workflow file syntax.
    pub fn task(&self, action: &Value) -> Attempt {
        let attempt = self.attempt(from_value(action.clone()).unwrap());
        let Attempt { connections, params, env, folder, .. } = &attempt;
        let read_file = &|path: &str| std::fs::read_to_string(folder.join(path));
        let context = ValidationContext {
            connections,
            owner: None,
            params,
            env,
            upstream: &[],
            has_item: false,
            read_file,
        };
        assert_eq!(attempt.action.validate(&context), [], "{action}");
        attempt
    }

    /// Runs the action as a new instance and expects success.
    pub async fn expect_success(&mut self, action: &Value) -> AttemptResult {
        static RUNS: AtomicU32 = AtomicU32::new(100);
        let run = RUNS.fetch_add(1, Ordering::Relaxed).to_string();
        self.worker.succeed(Attempt { run, ..self.task(action) }).await.ended
    }

    pub async fn expect_failure(&mut self, action: &Value, expected_text: &str) -> AttemptResult {
        self.worker.fail(self.task(action), expected_text).await.ended
    }

    /// Opens a direct connection to one of the servers.
    pub async fn direct(&self, kind: &str) -> sqlx::AnyConnection {
        let password = std::fs::read_to_string(self.worker.sandbox.path(kind)).unwrap();
        let url = self.connections[kind].url.replace('@', &format!(":{password}@"));
        sqlx::any::install_default_drivers();
        <sqlx::AnyConnection as sqlx::Connection>::connect(&url).await.unwrap()
    }

    fn sql(&self, kind: &str, query: &str, adjust: impl FnOnce(&mut SqlTask)) -> Attempt {
        let (connection, query) = (kind.to_owned(), Some(query.to_owned()));
        let mut task = SqlTask { connection, query, ..SqlTask::default() };
        adjust(&mut task);
        self.attempt(Action::Sql(task))
    }

    async fn preview(&mut self, kind: &str, query: &str) -> Preview {
        let attempt = self.sql(kind, query, |_| {});
        self.worker.succeed(attempt).await.ended.preview.unwrap_or_default()
    }

    /// Each row of the result, with `|` between its values.
    pub async fn rows(&mut self, kind: &str, query: &str) -> Vec<String> {
        let rows = self.preview(kind, query).await.rows;
        let line = |row: &Vec<Option<String>>| {
            row.iter().map(|cell| cell.as_deref().unwrap_or("NULL")).collect::<Vec<_>>().join("|")
        };
        rows.iter().map(line).collect()
    }
}

pub(super) fn variable(name: &str) -> String {
    std::env::var(format!("LANDFALL_TEST_{name}")).expect("run tests/services.sh")
}

async fn values_stay_values_and_names_are_built(kind: &str) {
    let mut databases = Databases::open(&[kind]).await;
    let script = "\u{feff}-- It's for {{ params.name }}; really.\r
        {% set table = ('t_' ~ ds_nodash) | identifier %}\r
        CREATE TABLE {{ table }} (id INT, day DATE DEFAULT {{ ds }}, name VARCHAR(99), code CHAR(3));\r
        INSERT INTO {{ table }} VALUES\r
            ({{ 1 }}, {{ ds | add_days(1) }}, {{ params.name }}, {{ 'abc' }}),\r
            (2, '{{ ds | add_days(-1) }}', '<''{{ params.name }}>', {{ none }});\r
        INSERT INTO {{ table }} (id) VALUES (2-{{ -1 }});\r
        CREATE TABLE copied AS SELECT * FROM {{ table }} WHERE name = {{ params.name }};\r\n";
    databases.worker.sandbox.write("sql/load.sql", script);
    let from_file =
        |task: &mut SqlTask| (task.query, task.file) = (None, Some("sql/load.sql".into()));
    let finished = databases.worker.succeed(databases.sql(kind, "", from_file)).await;
    assert_eq!(finished.ended.rows, Some(if kind == "sqlite" { 3 } else { 4 }), "{finished:?}");

    let query =
        "SELECT * FROM t_{{ ds_nodash | identifier }} WHERE id IN ({{ [1, 2, 3] }}) ORDER BY id";
    let first = format!("1|2026-03-29|{AWKWARD}|abc");
    let expected = [&first, &format!("2|2026-03-27|<'{AWKWARD}>|NULL"), "3|2026-03-28|NULL|NULL"];
    assert_eq!(databases.rows(kind, query).await, expected);
    let keyword = if kind == "sqlite" { "" } else { "DATE" };
    let query = format!("SELECT * FROM copied WHERE day > {keyword} '{{{{ ds }}}}'");
    assert_eq!(databases.rows(kind, &query).await, [first]);

    let attempt = databases.sql(kind, "SELECT * FROM {{ params.name | identifier }}", |_| {});
    databases.worker.fail(attempt, "cannot be in a name").await;
    let attempt = databases.sql(kind, "SELECT 1;\n\nSELECT * FROM nowhere", |_| {});
    let reason =
        databases.worker.fail(attempt, "the statement on line 3 failed").await.ended.reason;
    assert!(reason.contains("nowhere"), "{reason}");
}

async fn a_failed_check_fails_the_task_and_undoes_its_transaction(kind: &str) {
    let mut databases = Databases::open(&[kind]).await;
    databases.rows(kind, "CREATE TABLE t (amount DECIMAL(10, 2))").await;
    let query = "INSERT INTO t VALUES (2.25), (4.5);
        SELECT sum(amount) AS total, count(*) AS n, NULL AS nothing_yet FROM t";
    let checked = |check: &str| {
        databases
            .sql(kind, query, |task| (task.check, task.transaction) = (Some(check.into()), true))
    };
    let [too_much, null, fine] = [
        "row.total <= params.most",
        "row.nothing_yet < 5",
        "rows == 1 and changed == 2 and row.n == 2 and row.total > 6.7 and row.nothing_yet is none",
    ]
    .map(checked);
    let failed = databases.worker.fail(too_much, "failed: rows = 1, row.total = 6.75").await.ended;
    assert!(failed.preview.is_some() && failed.outputs.is_empty());
    databases.worker.fail(null, "missing or NULL").await;
    let outputs = databases.worker.succeed(fine).await.ended.outputs;
    assert_eq!(outputs, [("total".into(), "6.75".into()), ("n".into(), "2".into())].into());

    let query = "SELECT 1; SELECT amount FROM t WHERE amount > {{ 9 }}";
    let attempt = databases.sql(kind, query, |task| task.check = Some("rows > 0".into()));
    let failed = databases.worker.fail(attempt, "rows = 0").await.ended;
    assert_eq!(failed.preview.unwrap().to_csv(), "amount\n");
}

async fn a_preview_is_capped_and_counts_every_row(kind: &str) {
    let mut databases = Databases::open(&[kind]).await;
    let query = "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 500)
        SELECT -i AS number, '=1+1' AS note FROM n";
    let preview = databases.preview(kind, query).await;
    assert_eq!((preview.rows.len(), preview.total_rows), (100, 500));
    assert!(preview.to_csv().starts_with("number,note\n-1,'=1+1\n"), "{preview:?}");
}

async fn a_kill_ends_the_query(kind: &str) {
    let mut databases = Databases::open(&[kind]).await;
    let (slow, running) = match kind {
        "postgres" => (
            "SET client_connection_check_interval = 0; SELECT pg_sleep(600)",
            "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'",
        ),
        "mysql" => (
            "SELECT 1; SELECT BENCHMARK(1e12, sha2(rand(), 256))",
            "SELECT thread_id FROM performance_schema.threads
             WHERE processlist_db = DATABASE() AND processlist_info LIKE 'SELECT BENCH%'",
        ),
        _ => (
            "SELECT 1; WITH RECURSIVE n (i) AS (VALUES (1) UNION ALL SELECT i FROM n) SELECT sum(i) FROM n",
            "",
        ),
    };
    let mut other = Worker::open().await;
    other.runner.start(databases.sql(kind, slow, |_| {}));
    other.log_until("line 1").await;
    if !running.is_empty() {
        wait_until(async || databases.rows(kind, running).await.len() == 1).await;
    }
    other.runner.kill(1);
    let finished = other.finish().await;
    assert!(
        finished.ended.outcome == AttemptStatus::Cancelled && finished.log.contains("SIGTERM"),
        "{finished:?}"
    );
    if !running.is_empty() {
        assert!(finished.log.contains("is cancelled"), "{finished:?}");
        assert_eq!(databases.rows(kind, running).await, [""; 0]);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn any_postgres_type_can_be_previewed() {
    let mut databases = Databases::open(&["postgres"]).await;
    let query = r#"CREATE TYPE mood AS ENUM ('ok');
        SELECT {{ 'ok' }}::mood, 1234567890123456789012345678.0123456789, true, ARRAY[1, NULL],
            '\x00ff'::bytea, {{ period_end }}::timestamptz, INTERVAL '{{ 2 }} days', '{"a": 1}'::jsonb,
            point(1, 2), 'NaN'::float8, DATE '{{ ds }}' - {{ 1 }}"#;
    let expected = "ok|1234567890123456789012345678.0123456789|true|{1,NULL}|0x00ff|\
        2026-03-29 01:00:00+01|2 days|{\"a\": 1}|(1,2)|NaN|2026-03-27";
    assert_eq!(databases.rows("postgres", query).await, [expected]);
}

#[tokio::test]
#[ignore = "needs MySQL"]
async fn any_mysql_type_can_be_previewed_with_and_without_parameters() {
    let mut databases = Databases::open(&["mysql"]).await;
    let setup = "SET sql_mode = '';
        CREATE TABLE t (a BIGINT UNSIGNED, b MEDIUMINT, c DECIMAL(38, 10), d DATE, e DATETIME(6),
            f TIME, g YEAR, h BIT(9), i ENUM('x'), j JSON, k BLOB, l VARCHAR(9) COLLATE utf8mb4_bin,
            m FLOAT, n BOOLEAN, o DATE, p SET('y', 'z'));
        INSERT INTO t VALUES (18446744073709551615, -5, 0.1, '0000-00-00', '2026-01-02 03:04:05.000006',
            '-100:02:03', 2026, 257, 'x', '[1]', 'ab', 'é', 0.1, 1, NULL, 'y,z')";
    databases.rows("mysql", setup).await;
    let expected = "18446744073709551615|-5|0.1000000000|0000-00-00|2026-01-02 03:04:05.000006|\
        -100:02:03|2026|257|x|[1]|0x6162|é|0.1|1|NULL|y,z";
    for query in ["SELECT * FROM t", "SELECT * FROM t WHERE b < {{ 0 }}"] {
        assert_eq!(databases.rows("mysql", query).await, [expected], "{query}");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MySQL"]
async fn a_refused_login_names_the_cause_and_a_password_is_never_shown() {
    let mut databases = Databases::open(&["postgres", "mysql"]).await;
    for (kind, cause) in
        [("postgres", "password authentication failed"), ("mysql", "Access denied")]
    {
        let password = std::fs::read_to_string(databases.worker.sandbox.path(kind)).unwrap();
        for query in [format!("SELECT '{password}' AS a"), format!("SELECT * FROM t{password}")] {
            let shown =
                format!("{:?}", databases.worker.run(databases.sql(kind, &query, |_| {})).await);
            assert!(shown.contains("***") && !shown.contains(&password), "{shown}");
        }
        databases.worker.sandbox.write(kind, "wrong-guess");
        let failed = databases.worker.fail(databases.sql(kind, "SELECT 1", |_| {}), cause).await;
        assert!(!format!("{failed:?}").contains("wrong-guess"));
    }
}

#[tokio::test]
async fn a_connection_serves_only_its_owners_and_never_a_test_run() {
    let mut databases = Databases::open(&["sqlite"]).await;
    databases.connections.get_mut("sqlite").unwrap().owners = Some(vec!["trade".into()]);
    let attempt = databases.sql("sqlite", "CREATE TABLE t (a)", |_| {});
    let by = |owner: &str| Attempt { owner: Some(owner.into()), ..attempt.clone() };
    databases.worker.fail(by("ads"), "owner `ads` may not use connection `sqlite`").await;
    databases.worker.fail(Attempt { test_run: true, ..by("trade") }, "has no `test`").await;
    assert!(!databases.worker.sandbox.path("mart.db").exists());
    databases.worker.succeed(by("trade")).await;
    assert!(databases.worker.sandbox.path("mart.db").exists());
}

#[tokio::test]
async fn a_sqlite_query_is_repeated_after_its_table_gains_a_column() {
    let script = "CREATE TABLE t AS SELECT 1 AS a; SELECT * FROM t;
                  ALTER TABLE t ADD COLUMN b DEFAULT 2; SELECT * FROM t";
    assert_eq!(Databases::open(&["sqlite"]).await.rows("sqlite", script).await, ["1|2"]);
}
