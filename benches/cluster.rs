//! How fast two schedulers and eleven workers get through 60,000 tasks, and how soon a standby
//! takes over.
//!
//! Run it with `tests/services.sh --only postgres cargo bench --bench cluster`. Everything,
//! PostgreSQL too, shares this machine. Arguments pick parts: `empty`, `full` and `takeover`.

mod targets;

use std::fs;
use std::process::{Child, Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

use landfall_store::{Location, Store};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use sqlx::{AssertSqlSafe, PgPool};
use tempfile::TempDir;

use targets::Targets;

const LANDFALL: &str = env!("CARGO_BIN_EXE_landfall");
const TASKS_PER_WORKFLOW: i64 = 20;
const WORKERS: usize = 11;
/// Of 60,000 tasks, that is 5,040,000 attempts.
const PAST_DAYS: i64 = 84;
const TAKEOVERS: usize = 3;

struct Cluster {
    /// Declared first, so that they are dropped (and killed) first.
    processes: Vec<Process>,
    folder: TempDir,
    url: String,
    database: PgPool,
}

struct Process(Child);

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let parts: Vec<_> =
        std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let is_wanted = |part: &str| parts.is_empty() || parts.iter().any(|argument| argument == part);
    let tasks = std::env::var("LANDFALL_BENCH_TASKS").map_or(60_000, |text| text.parse().unwrap());
    let mut targets = Targets::default();
    let bare = bare_rate();
    println!("`xargs -P16` starts {bare:.0} a second here.");
    for (part, days) in [("empty", 0), ("full", PAST_DAYS)] {
        if is_wanted(part) {
            let (rate, past) = (rate(tasks, days).await, tasks * days);
            let share = 100.0 * rate / bare;
            let text = format!(
                "{tasks} tasks after {past} attempts: {rate:.0} a second, {share:.0}% of xargs"
            );
            targets.check(text + " (at least 300)", rate >= 300.0);
        }
    }
    if is_wanted("takeover") {
        let [stopped, killed] = takeovers(tasks.min(7000)).await;
        targets.check(
            format!("Takeover after a clean stop: {stopped:.2} s at worst (within 2)"),
            stopped <= 2.0,
        );
        targets.check(
            format!("Takeover after SIGKILL: {killed:.2} s at worst (within 15)"),
            killed <= 15.0,
        );
    }
    targets.status()
}

fn bare_rate() -> f64 {
    let began = Instant::now();
    let mut xargs = Command::new("sh");
    xargs
        .env_clear()
        .env("PATH", "/usr/bin:/bin")
        .args(["-c", "seq 4000 | xargs -P16 -n1 sh -c true"]);
    assert!(xargs.status().unwrap().success());
    4000.0 / began.elapsed().as_secs_f64()
}

/// Returns tasks per second from the first start to the last end, with the forecast running.
async fn rate(tasks: i64, past_days: i64) -> f64 {
    let mut cluster = Cluster::new(tasks, "true").await;
    let past = cluster.add_history(tasks / TASKS_PER_WORKFLOW, past_days).await;
    cluster.add_scheduler();
    cluster.wait_until("SELECT count(*) FROM runs WHERE ended_at IS NULL").await;
    cluster.add_scheduler();
    (0..WORKERS).for_each(|number| cluster.add_worker(number));
    cluster
        .wait_until(
            "SELECT CAST(CAST(count(*) = 0 AS INT) AS BIGINT) FROM runs WHERE ended_at IS NULL",
        )
        .await;
    let new = format!("FROM attempts WHERE id > {past} AND status = 'success'");
    assert_eq!(cluster.number(&format!("SELECT count(*) {new}")).await, tasks);
    assert_eq!(
        cluster.number(&format!("SELECT count(DISTINCT worker) {new}")).await,
        WORKERS as i64
    );
    let took = cluster.number(&format!("SELECT max(ended_at) - min(started_at) {new}")).await;
    tasks as f64 * 1000.0 / took as f64
}

/// The longest times from SIGTERM and from SIGKILL to the next leader's first start, with default
/// settings, in the middle of a night of so many tasks.
async fn takeovers(tasks: i64) -> [f64; 2] {
    let (mut cluster, mut worst) = (Cluster::new(tasks, "sleep 0.5").await, [0.0_f64; 2]);
    cluster.add_worker(0);
    cluster.add_scheduler();
    cluster.wait_until("SELECT count(*) FROM attempts").await;
    for round in 0..2 * TAKEOVERS {
        let node_file = cluster.folder.path().join(".landfall/server.json");
        let standby = cluster.add_scheduler();
        while !fs::read_to_string(&node_file)
            .is_ok_and(|text| text.contains(&format!("\"pid\":{standby}")))
        {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        let (leader, began) = (cluster.processes.remove(1), Instant::now());
        kill(Pid::from_raw(leader.0.id() as i32), [Signal::SIGTERM, Signal::SIGKILL][round % 2])
            .unwrap();
        let last = cluster
            .wait_until(&format!(
                "SELECT coalesce(max(last_attempt), 0) FROM lease WHERE holder LIKE '%:{standby}'"
            ))
            .await;
        cluster.wait_until(&format!("SELECT last_attempt - {last} FROM lease")).await;
        worst[round % 2] = worst[round % 2].max(began.elapsed().as_secs_f64());
    }
    worst
}

impl Cluster {
    /// Creates a project of daily workflows, each a tree of tasks, whose latest ticks are due.
    async fn new(tasks: i64, command: &str) -> Self {
        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        fs::create_dir(folder.path().join("workflows")).unwrap();
        fs::write(folder.path().join("landfall.yaml"), "").unwrap();
        let hour = (jiff::Timestamp::now().as_second() / 3600 + 12) % 24;
        let task = |task: i64| {
            let needs = if task == 0 { String::new() } else { format!("t{}", (task - 1) / 2) };
            format!("  t{task}: {{shell: '{command}', needs: [{needs}]}}\n")
        };
        let body: String = (0..TASKS_PER_WORKFLOW).map(task).collect();
        for number in 0..tasks / TASKS_PER_WORKFLOW {
            let text = format!("schedule: '0 {hour} * * *'\nstart: 2020-01-01\ntasks:\n{body}");
            fs::write(folder.path().join(format!("workflows/w{number}.yaml")), text).unwrap();
        }
        let server =
            std::env::var("LANDFALL_TEST_POSTGRES_URL").expect("run it by tests/services.sh");
        let name = format!("bench_{}", jiff::Timestamp::now().as_millisecond());
        let create = sqlx::raw_sql(AssertSqlSafe(format!("CREATE DATABASE {name}")));
        create.execute(&PgPool::connect(&server).await.unwrap()).await.unwrap();
        let url = format!("{}/{name}", server.rsplit_once('/').unwrap().0);
        Store::open(&Location::Postgres(url.clone())).await.unwrap().close().await;
        Self { processes: Vec::new(), folder, database: PgPool::connect(&url).await.unwrap(), url }
    }

    /// Synthetic runs of the same workflows on earlier days. Returns how many attempts they have.
    async fn add_history(&self, workflows: i64, days: i64) -> i64 {
        let (runs, now) = (workflows * days, jiff::Timestamp::now().as_millisecond());
        let tasks = format!("runs, generate_series(0, {TASKS_PER_WORKFLOW} - 1) n");
        for statement in [
            format!(
                "INSERT INTO runs (id, workflow, tick, period_start, ds, origin, release, params,
                                   state, created_at, started_at, ended_at)
                 SELECT n + 1, 'w' || n % {workflows}, tick, tick - 86400000,
                        to_char(to_timestamp(tick / 1000 - 86400), 'YYYY-MM-DD'), 'schedule', 1,
                        '{{}}', 'success', tick, tick, tick + 1000
                 FROM generate_series(0, {runs} - 1) n,
                      LATERAL (SELECT {now} - ({days} + 2 - n / {workflows}) * CAST(86400000 AS BIGINT) AS tick) t"
            ),
            format!(
                "INSERT INTO instances (run, task, position, upstream, state, attempts, failures, ended_at)
                 SELECT id, 't' || n, n, '[]', 'success', 1, 0, ended_at FROM {tasks}"
            ),
            format!(
                "INSERT INTO attempts (id, run, task, number, release, worker, status, ready_at,
                                       started_at, ended_at, exit_code, outputs, features)
                 SELECT (id - 1) * {TASKS_PER_WORKFLOW} + n + 1, id, 't' || n, 1, 1, 'w0', 'success', tick,
                        tick + 40 * n, tick + 40 * n + 10 + (id + n) % 30, 0, '{{}}', '{{}}'
                 FROM {tasks}"
            ),
            format!("UPDATE lease SET last_run = {runs}, last_attempt = {runs} * {TASKS_PER_WORKFLOW}"),
            "VACUUM ANALYZE runs, instances, attempts".to_owned(),
            "CHECKPOINT".to_owned(),
        ].into_iter().filter(|_| days > 0) {
            sqlx::raw_sql(AssertSqlSafe(statement)).execute(&self.database).await.unwrap();
        }
        runs * TASKS_PER_WORKFLOW
    }

    fn add_scheduler(&mut self) -> u32 {
        self.spawn(&["serve", "--listen", "127.0.0.1:0", "--slots", "0"])
    }

    fn add_worker(&mut self, number: usize) {
        let name = format!("w{number}");
        self.spawn(&["worker", &format!(".landfall/{name}"), "--name", &name]);
    }

    fn spawn(&mut self, arguments: &[&str]) -> u32 {
        let mut command = Command::new(LANDFALL);
        command.env_clear().env("PATH", "/usr/bin:/bin").env("LANDFALL_DATABASE", &self.url);
        command.args(arguments).current_dir(self.folder.path()).stderr(Stdio::null());
        self.processes.push(Process(command.spawn().unwrap()));
        self.processes.last().unwrap().0.id()
    }

    async fn number(&self, query: &str) -> i64 {
        sqlx::query_scalar(AssertSqlSafe(query)).fetch_one(&self.database).await.unwrap()
    }

    /// Polls with backoff until the query returns a positive number.
    async fn wait_until(&mut self, query: &str) -> i64 {
        let began = Instant::now();
        loop {
            match self.number(query).await {
                ..=0 => tokio::time::sleep(Duration::from_millis(10) + began.elapsed() / 100).await,
                number => return number,
            }
            assert!(began.elapsed() < Duration::from_mins(20), "timed out waiting for: {query}");
            assert!(
                self.processes.iter_mut().all(|process| process.0.try_wait().unwrap().is_none())
            );
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
