//! Seeded rounds of concurrent writers and killed runs, after which each sink equals the source.
//!
//! `LANDFALL_TEST_ROUNDS` sets the number of rounds and `LANDFALL_TEST_SEED` the seed.

use std::time::Duration;

use futures_util::future::{join, join_all};
use landfall_model::state::AttemptStatus;
use landfall_runner::RunnerEvent;
use landfall_testing::execute;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};
use serde_json::json;
use sqlx::{AnyConnection, AssertSqlSafe};

use super::series::{RunSeries, ids_in_files, numbers};
use super::sql::Databases;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(format!("LANDFALL_TEST_{name}")).map_or(default, |text| text.parse().unwrap())
}

fn random(stream: u64) -> TestRng {
    let seed = [setting("SEED", 1), stream, 0, 0].map(u64::to_le_bytes).concat();
    TestRng::from_seed(RngAlgorithm::ChaCha, &seed)
}

struct Writer {
    number: u64,
    connection: AnyConnection,
    is_open: bool,
    random: TestRng,
    /// The time in whole seconds, so that rows tie.
    now: &'static str,
}

impl Writer {
    async fn act(&mut self) {
        let Self { number, now, .. } = *self;
        let insert = |count| {
            format!(
                "INSERT INTO source (writer, version, created, changed)
                 SELECT {number}, 0, {now}, {now} FROM ({}) new_rows",
                numbers(1, count)
            )
        };
        for _ in 0..self.random.random_range(0..4) {
            tokio::time::sleep(Duration::from_millis(self.random.random_range(0..30))).await;
            // Each writer keeps its transactions open longer than the one before it.
            let ends = self.random.random_range(0..2 + 4 * number) == 0;
            let sql = match self.random.random_range(0..100) {
                choice if ends && self.is_open => {
                    self.is_open = false;
                    (if choice < 10 { "ROLLBACK" } else { "COMMIT" }).to_owned()
                }
                0..30 if !self.is_open => {
                    self.is_open = true;
                    "BEGIN".to_owned()
                }
                // More rows than the margin, so that only open transactions keep the floor down.
                97.. => insert(1200),
                70.. => {
                    let newest =
                        format!("SELECT coalesce(max(id), 0) FROM source WHERE writer = {number}");
                    let newest = sqlx::query_scalar(AssertSqlSafe(newest));
                    let id: i64 = newest.fetch_one(&mut self.connection).await.unwrap();
                    format!(
                        "UPDATE source SET version = version + 1, changed = {now} WHERE id = {id} AND id > 0"
                    )
                }
                _ => insert(self.random.random_range(1..4)),
            };
            execute(&mut self.connection, &sql).await;
        }
    }
}

/// One copy, on a worker of its own.
struct Copy {
    series: RunSeries,
    databases: Databases,
    random: TestRng,
    killed: u64,
}

impl Copy {
    /// A run whose attempts may be killed, or may succeed without the scheduler learning of it.
    async fn run_with_faults(&mut self) {
        self.series.last_run += 1;
        let (run, is_file) =
            (self.series.last_run, self.series.task["sync"]["to"]["path"].is_string());
        let mut must_succeed = false;
        loop {
            let attempt = self.series.attempt(&self.databases, run);
            let worker = &mut self.databases.worker;
            worker.runner.start(attempt);
            let RunnerEvent::Began { pid, .. } = worker.event().await else { panic!() };
            let fault = self.random.random_range(0..10);
            let lifetime = Duration::from_millis(if fault < 3 {
                self.random.random_range(0..900)
            } else {
                600_000
            });
            let ended = match tokio::time::timeout(lifetime, worker.finish()).await {
                Ok(finished) => finished.ended,
                Err(_) => {
                    let _ = kill(Pid::from_raw(pid as i32), Signal::SIGKILL);
                    worker.finish().await.ended
                }
            };
            let is_unreported = fault == 3;
            self.series
                .checkpoints
                .extend(ended.mark.filter(|_| !is_unreported).map(|mark| (run, mark)));
            if ended.outcome == AttemptStatus::Success && !is_unreported {
                return;
            }
            // A killed attempt's commit can still arrive, which makes its retry fail.
            let is_expected = ["SIGKILL", "wrote to the table meanwhile"]
                .iter()
                .any(|expected_text| ended.reason.contains(expected_text));
            assert!(ended.outcome == AttemptStatus::Success || is_expected, "{}", ended.reason);
            self.killed += u64::from(ended.outcome != AttemptStatus::Success);
            // The scheduler retries a lost attempt. Only file sinks rely on that.
            must_succeed |= is_unreported && is_file;
            if !must_succeed && self.random.random_bool(0.5) {
                return;
            }
        }
    }
}

async fn nothing_is_lost_or_doubled(kind: &str) {
    let mut databases = Databases::open(&[kind]).await;
    let (serial, time, now) = match kind {
        "postgres" => ("BIGSERIAL", "TIMESTAMPTZ", "date_trunc('second', now())"),
        _ => ("BIGINT AUTO_INCREMENT", "TIMESTAMP NULL", "now()"),
    };
    let columns = format!("writer INT, version INT, created {time}, changed {time}");
    let setup = format!(
        "CREATE TABLE source (id {serial} PRIMARY KEY, {columns});
         CREATE INDEX by_writer ON source (writer, id);
         CREATE INDEX by_creation ON source (created); CREATE INDEX by_change ON source (changed);
         CREATE TABLE by_id (id BIGINT, {columns}); CREATE TABLE by_created (id BIGINT, {columns});
         CREATE TABLE by_changed (id BIGINT PRIMARY KEY, {columns})"
    );
    databases.rows(kind, &setup).await;
    let (mut writers, mut copies) = (Vec::new(), Vec::new());
    for number in 0..4 {
        let connection = databases.direct(kind).await;
        writers.push(Writer { number, connection, is_open: false, random: random(number), now });
    }
    let sinks = [
        ("id", json!({"connection": kind, "table": "by_id"})),
        ("created", json!({"connection": kind, "table": "by_created"})),
        ("changed", json!({"connection": kind, "table": "by_changed", "mode": "upsert"})),
        ("created", json!({"path": databases.worker.sandbox.path("files/{{ run }}.csv")})),
    ];
    for ((column, to), stream) in sinks.into_iter().zip(10..) {
        let mut own = Databases::open(&[]).await;
        own.worker.sandbox.write(kind, std::fs::read(databases.worker.sandbox.path(kind)).unwrap());
        own.connections = databases.connections.clone();
        let from = json!({"connection": kind, "table": "source"});
        let series =
            RunSeries::of(json!({"from": from, "to": to, "incremental": {"column": column}}));
        copies.push(Copy { series, databases: own, random: random(stream), killed: 0 });
    }
    let rounds = setting("ROUNDS", 25);
    for _ in 0..rounds {
        let writing = join_all(writers.iter_mut().map(Writer::act));
        join(writing, join_all(copies.iter_mut().map(Copy::run_with_faults))).await;
    }
    for writer in &mut writers {
        execute(&mut writer.connection, "COMMIT").await;
    }
    for copy in &mut copies {
        copy.series.run(&mut copy.databases).await;
    }

    let mut connection = databases.direct(kind).await;
    let mut read = async |table: &str, version: &str| {
        let sql = format!("SELECT id, {version} FROM {table} ORDER BY id");
        let rows = sqlx::query_as::<_, (i64, i32)>(AssertSqlSafe(sql));
        rows.fetch_all(&mut connection).await.unwrap()
    };
    for (table, compared) in
        [("by_id", "writer"), ("by_created", "writer"), ("by_changed", "version")]
    {
        assert!(read(table, compared).await == read("source", compared).await, "{table} differs");
    }
    let ids: Vec<_> = read("source", "writer").await.into_iter().map(|(id, _)| id).collect();
    assert!(ids_in_files(&databases, "files") == ids, "the files differ");
    let killed: u64 = copies.iter().map(|copy| copy.killed).sum();
    assert!(killed > 0 && ids.len() > 1000);
    println!("{kind}: {rounds} rounds, {} rows, {killed} attempts killed", ids.len());
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn nothing_is_lost_or_doubled_on_postgres() {
    nothing_is_lost_or_doubled("postgres").await;
}

#[tokio::test]
#[ignore = "needs MySQL"]
async fn nothing_is_lost_or_doubled_on_mysql() {
    nothing_is_lost_or_doubled("mysql").await;
}
