//! Tasks as real processes, through the runner and the built command's spawner.

mod awkward;
mod beeline;
pub mod binlog;
mod binlog_tables;
mod copy_guards;
mod database_logins;
mod email;
mod files;
mod hadoop;
mod hive;
mod late_rows;
mod late_rows_at_random;
mod listed_tables;
mod mail_logins;
pub mod mock_servers;
mod processes;
mod series;
mod shell;
mod shell_failures;
mod spark_standalone;
mod sql;
mod sql_scripts;
mod stores;
mod sync;
mod value_matrix;
mod warehouse_copies;
mod warehouse_sql;
mod watermarks;
mod web;

use std::time::Duration;

use jiff::tz::TimeZone;
use landfall_model::state::AttemptStatus;
use landfall_runner::{Runner, RunnerEvent, RunnerEvents, RunnerSettings};
use landfall_spec::{Action, Attempt, AttemptResult, ShellTask};

use crate::sandbox::Sandbox;

const TEST_TIMEOUT: Duration = Duration::from_secs(120);

struct Worker {
    runner: Runner,
    events: RunnerEvents,
    sandbox: Sandbox,
}

#[derive(Debug)]
struct Finished {
    log: String,
    ended: AttemptResult,
}

fn settings(sandbox: &Sandbox) -> RunnerSettings {
    RunnerSettings {
        folder: sandbox.path("runner"),
        program: env!("CARGO_BIN_EXE_landfall").into(),
        hidden: Vec::new(),
    }
}

impl Worker {
    async fn open() -> Self {
        let sandbox = Sandbox::with(&[]);
        let (runner, events) = Runner::open(settings(&sandbox)).await.unwrap();
        Self { runner, events, sandbox }
    }

    /// Builds an attempt for the day before daylight saving time starts in Berlin.
    fn attempt(&self, action: Action) -> Attempt {
        Attempt {
            workflow: "orders".to_owned(),
            task: "report".to_owned(),
            run: "7".to_owned(),
            tick: "2026-03-29T00:00:00Z".parse().unwrap(),
            period_start: "2026-03-28T00:00:00Z".parse().unwrap(),
            period_end: "2026-03-29T00:00:00Z".parse().unwrap(),
            ds: "2026-03-28".parse().unwrap(),
            zone: TimeZone::get("Europe/Berlin").unwrap(),
            ..Attempt::new(1, action, self.sandbox.path(""))
        }
    }

    fn shell(&self, command: &str) -> Attempt {
        self.attempt(Action::Shell(ShellTask { command: command.to_owned() }))
    }

    async fn event(&mut self) -> RunnerEvent {
        tokio::time::timeout(TEST_TIMEOUT, self.events.next()).await.unwrap().unwrap().unwrap()
    }

    /// Reads events until the log contains `expected`, and returns the log.
    async fn log_until(&mut self, expected: &str) -> String {
        let mut log = String::new();
        while !log.contains(expected) {
            match self.event().await {
                RunnerEvent::Began { .. } => {}
                RunnerEvent::Log { text, .. } => log += &text,
                RunnerEvent::Ended { result: ended, .. } => panic!("{ended:?} after {log:?}"),
            }
        }
        log
    }

    async fn finish(&mut self) -> Finished {
        let mut log = String::new();
        loop {
            match self.event().await {
                RunnerEvent::Began { .. } => {}
                RunnerEvent::Log { text, .. } => log += &text,
                RunnerEvent::Ended { result: ended, .. } => return Finished { log, ended: *ended },
            }
        }
    }

    async fn run(&mut self, attempt: Attempt) -> Finished {
        self.runner.start(attempt);
        self.finish().await
    }

    async fn succeed(&mut self, attempt: Attempt) -> Finished {
        let finished = self.run(attempt).await;
        assert_eq!(finished.ended.outcome, AttemptStatus::Success, "{finished:?}");
        finished
    }

    /// Expects a failure whose reason contains `expected`.
    async fn fail(&mut self, attempt: Attempt, expected: &str) -> Finished {
        let finished = self.run(attempt).await;
        assert_eq!(finished.ended.outcome, AttemptStatus::Failed, "{finished:?}");
        assert!(finished.ended.reason.contains(expected), "no {expected:?} in {finished:?}");
        finished
    }
}

async fn wait_until(mut condition: impl AsyncFnMut() -> bool) {
    landfall_testing::eventually("a condition", async || condition().await.then_some(())).await
}
