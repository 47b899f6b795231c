//! How much memory and time a large copy from MySQL takes, beside a pipe between the two clients.
//!
//! Run it with `tests/services.sh --only mysql,postgres,clickhouse cargo bench --bench sync`. `ROWS` sets the
//! size of the synthetic table. Times are those of the whole attempt, and memory is its peak.

mod targets;

use std::path::Path;
use std::process::{Command, ExitCode};
use std::sync::Arc;
use std::time::Instant;

use landfall_model::state::AttemptStatus;
use landfall_runner::{Runner, RunnerEvent, RunnerSettings};
use landfall_spec::Attempt;
use serde_json::{Value, from_value, json};

use targets::Targets;

const ROUNDS: usize = 3;
const MAX_MEBIBYTES: f64 = 150.0;

/// The two clients, with their logins in the environment.
const CLIENTS: &str = r#"set -eo pipefail
login=${LANDFALL_TEST_MYSQL_URL%@*} place=${LANDFALL_TEST_MYSQL_URL##*:}
my() { MYSQL_PWD=${login##*:} "$LANDFALL_TEST_MYSQL_CLIENT" --no-defaults -h 127.0.0.1 -P "${place%/*}" \
    -u landfall --default-character-set=utf8mb4 --ssl-mode=DISABLED -BN landfall "$@"; }
pg() { psql -qX -v ON_ERROR_STOP=1 "$LANDFALL_TEST_POSTGRES_URL" "$@"; }
account=${LANDFALL_TEST_CLICKHOUSE_URL%@*}
ch() { clickhouse-client -h 127.0.0.1 --port "$LANDFALL_TEST_CLICKHOUSE_NATIVE_PORT" -u landfall \
    --password "${account##*:}" -q "$1"; }
"#;

const PIPE_TO_POSTGRES: &str = r#"my --quick -e 'SELECT * FROM bench_orders' | pg -c "COPY bench_orders FROM STDIN (NULL 'NULL')""#;
/// MySQL's client prints NULL as a word, which ClickHouse takes as text, at no other cost.
const PIPE_TO_CLICKHOUSE: &str = "my --quick -e 'SELECT * FROM bench_orders' | ch 'INSERT INTO bench_orders FORMAT TabSeparated'";

fn main() -> ExitCode {
    let rows: u64 =
        std::env::var("ROWS").map_or(5_000_000, |text| text.parse().expect("ROWS is a number"));
    create(rows);
    let folder = tempfile::tempdir().unwrap();
    let mut targets = Targets::default();
    let [postgres, clickhouse] =
        ["postgres", "clickhouse"].map(|name| json!({"connection": name, "table": "bench_orders"}));
    let parquet = json!({"path": "orders.parquet"});
    for (name, sink) in
        [("Parquet", &parquet), ("PostgreSQL", &postgres), ("ClickHouse", &clickhouse)]
    {
        let [(_, fifth), (seconds, whole)] =
            [rows / 5, rows].map(|rows| copy(folder.path(), sink, rows));
        let text = format!(
            "{rows} rows to {name} in {seconds:.1} s: {whole:.0} MiB, and {fifth:.0} MiB for a fifth"
        );
        targets.check(
            text + " (under 150, and at most a quarter more)",
            whole < MAX_MEBIBYTES && whole <= 1.25 * fifth,
        );
    }
    for (name, sink, script, limit) in [
        ("PostgreSQL", &postgres, PIPE_TO_POSTGRES, 1.0),
        ("ClickHouse", &clickhouse, PIPE_TO_CLICKHOUSE, 1.3),
    ] {
        let (mut ours, mut pipe) = (Vec::new(), Vec::new());
        for _ in 0..ROUNDS {
            ours.push(copy(folder.path(), sink, rows).0);
            empty_sink();
            let began = Instant::now();
            shell(script);
            pipe.push(began.elapsed().as_secs_f64());
        }
        let [ours, pipe] = [ours, pipe].map(|mut times| {
            times.sort_by(f64::total_cmp);
            times[ROUNDS / 2]
        });
        let text =
            format!("To {name}: {ours:.1} s, the pipe {pipe:.1} s, {:.2} times", ours / pipe);
        targets.check(format!("{text} (at most {limit})"), ours / pipe <= limit);
    }
    shell(
        "my -e 'DROP TABLE bench_orders'; pg -c 'DROP TABLE bench_orders'; ch 'DROP TABLE bench_orders'",
    );
    targets.status()
}

fn shell(script: &str) {
    let status = Command::new("bash").arg("-c").arg([CLIENTS, script].concat()).status().unwrap();
    assert!(status.success(), "run it under tests/services.sh");
}

/// Eight columns, and about 120 bytes a row. The sink has no index, which would hide a slow copy.
/// ClickHouse 18 has no fractions of a second, so there `created` is text.
fn create(rows: u64) {
    shell(&format!(
        r#"my -e "SET sql_log_bin = 0, cte_max_recursion_depth = {rows}; DROP TABLE IF EXISTS bench_orders;
            CREATE TABLE bench_orders (id BIGINT PRIMARY KEY, customer INT, amount DECIMAL(12, 2), weight DOUBLE,
                status VARCHAR(12), note VARCHAR(80), day DATE, created DATETIME(6));
            INSERT INTO bench_orders
            WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {rows})
            SELECT i, i * 7919 % 1000003, i % 99991 / 100, i % 977 / 8, ELT(i % 3 + 1, 'new', 'paid', 'shipped'),
                IF(i % 10 = 0, NULL, CONCAT('note ', LEFT(SHA2(i, 256), 40))), DATE '2026-01-01' + INTERVAL i % 365 DAY,
                TIMESTAMP '2026-01-01 00:00:00' + INTERVAL i * 1000003 MICROSECOND FROM n"
        pg -c 'CREATE TABLE IF NOT EXISTS bench_orders (id bigint, customer int, amount numeric(12, 2), weight float8,
            status varchar(12), note varchar(80), day date, created timestamp)'
        ch 'CREATE TABLE IF NOT EXISTS bench_orders (id Int64, customer Int32, amount Decimal(12, 2), weight Float64,
            status String, note Nullable(String), day Date, created String) ENGINE = MergeTree ORDER BY id' "#
    ));
}

fn empty_sink() {
    shell(
        "pg -c 'TRUNCATE bench_orders' -c CHECKPOINT; ch 'TRUNCATE TABLE bench_orders'; ch 'DROP TABLE IF EXISTS landfall_appends'",
    );
}

/// Copies the first `rows`, and returns the seconds and peak MiB used.
#[tokio::main(flavor = "current_thread")]
async fn copy(folder: &Path, sink: &Value, rows: u64) -> (f64, f64) {
    let url = |name| std::env::var(format!("LANDFALL_TEST_{name}_URL")).unwrap();
    let clickhouse = url("CLICKHOUSE");
    let (login, address) = clickhouse.split_once('@').unwrap();
    let (user, password) = login.rsplit_once(':').unwrap();
    std::fs::write(folder.join("password"), password).unwrap();
    let clickhouse = json!({"url": format!("{user}@{address}"), "password": {"file": "password"}});
    // Disable TLS, as in the pipe baseline.
    let connections = json!({"mysql": {"url": url("MYSQL") + "?ssl-mode=disabled"}, "postgres": {"url": url("POSTGRES")},
        "clickhouse": clickhouse});
    let from =
        json!({"connection": "mysql", "table": "bench_orders", "where": format!("id <= {rows}")});
    let attempt = Attempt {
        connections: Arc::new(from_value(connections).unwrap()),
        ..Attempt::new(1, from_value(json!({"sync": {"from": from, "to": sink}})).unwrap(), folder)
    };
    let settings = RunnerSettings {
        folder: folder.join("runner"),
        program: env!("CARGO_BIN_EXE_landfall").into(),
        hidden: Vec::new(),
    };
    let (runner, mut events) = Runner::open(settings).await.unwrap();
    empty_sink();
    let began = Instant::now();
    runner.start(attempt);
    let mut measured = None;
    while let Some(event) = events.next().await {
        if let RunnerEvent::Ended { result: ended, .. } = event.unwrap() {
            assert_eq!(
                (ended.outcome, ended.rows),
                (AttemptStatus::Success, Some(rows)),
                "{}",
                ended.reason
            );
            measured = Some((
                began.elapsed().as_secs_f64(),
                ended.usage.peak_memory as f64 / f64::from(1 << 20),
            ));
            runner.stop();
        }
    }
    measured.unwrap()
}
