//! The attempt that a worker gives the runner, and the events that it gets back.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use landfall_connections::{Connection, Masker};
use landfall_runner::Usage;
use serde::{Deserialize, Serialize};

use crate::{Action, Env, Params, Preview, SavedCheckpoints};

/// Small named values that a task hands downstream.
pub type Outputs = BTreeMap<String, String>;

/// One try at a task. Start from [`Attempt::new`], and set the fields that are known.
#[derive(Clone, Debug)]
pub struct Attempt {
    /// Identifies the attempt in events. Must be unique among a runner's live attempts.
    pub id: u64,
    pub action: Action,
    pub params: Params,
    pub env: Env,
    /// The release's files, and the task's working directory.
    pub folder: PathBuf,
    /// Where a relative path to a secret or an SQLite file starts, if not in `folder`.
    pub project_folder: Option<PathBuf>,
    pub connections: Arc<BTreeMap<String, Connection>>,
    /// Use each connection's `test` endpoint, and fail if it has none.
    pub test_run: bool,
    /// The task's owner, which connections may be restricted by.
    pub owner: Option<String>,
    /// The system user to run as, if not the worker's own.
    pub account: Option<String>,
    pub workflow: String,
    pub task: String,
    pub run: String,
    /// From 1.
    pub number: u32,
    pub tick: Timestamp,
    pub period_start: Timestamp,
    pub period_end: Timestamp,
    pub ds: Date,
    pub zone: TimeZone,
    /// By the name under `needs`: `task` or `workflow/task`.
    pub upstream_outputs: BTreeMap<String, Outputs>,
    /// What earlier attempts saved as [`AttemptResult::mark`], if the action uses checkpoints.
    pub memory: SavedCheckpoints,
    /// The task's runs that lost an attempt since its latest checkpoint, if it keeps a position.
    pub lost_runs: Vec<LostRun>,
    /// In bytes. A longer log keeps its start and its end.
    pub log_cap: usize,
    pub timeout: Option<Duration>,
    /// From SIGTERM to SIGKILL, when it is killed or times out.
    pub grace: Duration,
    /// Secrets to mask besides those that the attempt is given.
    pub masker: Masker,
}

impl Attempt {
    /// With no names, no timeout, a 10 MiB log, 10 seconds of grace, and all dates at 1970.
    pub fn new(id: u64, action: Action, folder: impl Into<PathBuf>) -> Self {
        Self {
            id,
            action,
            params: Params::new(),
            env: Env::new(),
            folder: folder.into(),
            project_folder: None,
            connections: Arc::default(),
            test_run: false,
            owner: None,
            account: None,
            workflow: String::new(),
            task: String::new(),
            run: String::new(),
            number: 1,
            tick: Timestamp::UNIX_EPOCH,
            period_start: Timestamp::UNIX_EPOCH,
            period_end: Timestamp::UNIX_EPOCH,
            ds: Date::constant(1970, 1, 1),
            zone: TimeZone::UTC,
            upstream_outputs: BTreeMap::new(),
            memory: SavedCheckpoints::default(),
            lost_runs: Vec::new(),
            log_cap: 10 << 20,
            timeout: None,
            grace: Duration::from_secs(10),
            masker: Masker::default(),
        }
    }
}

/// The template values of a run that may have written data without saving a checkpoint.
#[derive(Clone, Debug)]
pub struct LostRun {
    pub run: String,
    pub params: Params,
    pub tick: Timestamp,
    pub period_start: Timestamp,
    pub period_end: Timestamp,
    pub ds: Date,
}

impl LostRun {
    /// Returns `attempt` with this run's values.
    pub(crate) fn attempt_like(&self, attempt: &Attempt) -> Attempt {
        let Self { run, params, tick, period_start, period_end, ds } = self.clone();
        let params = attempt.params.clone().into_iter().chain(params).collect();
        Attempt { run, params, tick, period_start, period_end, ds, ..attempt.clone() }
    }
}

/// Every attempt that is started gets exactly one `Ended`, which is its last event.
#[derive(Clone, Debug)]
pub enum RunnerEvent {
    /// Omitted if no process could be started.
    Began { id: u64, pid: u32 },
    /// Standard output and standard error, masked. It holds no NUL, and may end within a line.
    Log { id: u64, text: String },
    /// None of the attempt's processes is left.
    Ended { id: u64, result: Box<AttemptResult>, at: std::time::Instant },
}

/// How an attempt ended. Its text is masked.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AttemptResult {
    pub outcome: Outcome,
    /// Such as `exited with status 3`. It is empty on success.
    pub reason: String,
    pub exit_status: Option<i32>,
    pub usage: Usage,
    /// Empty unless it succeeded.
    pub outputs: Outputs,
    /// The start of a query's result, also when its check failed.
    pub preview: Option<Preview>,
    /// Rows changed or copied or, if the task only read, returned.
    pub rows: Option<u64>,
    /// The checkpoint to save for later attempts.
    pub mark: Option<String>,
    pub wait: Option<WaitProgress>,
}

/// The progress of a task that waits by polling.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WaitProgress {
    /// The time of the first poll.
    pub since: Timestamp,
    /// The time of the next poll. If set, the task is still waiting despite a successful outcome.
    pub again_at: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Succeeded,
    /// Also when it could not start.
    Failed,
    TimedOut,
    /// By [`crate::Runner::kill`].
    Killed,
    /// Not the task's fault: the lease expired, the runner stopped, or the spawner died.
    Lost,
}

impl AttemptResult {
    pub fn new(outcome: Outcome, reason: impl Into<String>) -> Self {
        Self {
            outcome,
            reason: reason.into(),
            exit_status: None,
            usage: Usage::default(),
            outputs: Outputs::new(),
            preview: None,
            rows: None,
            mark: None,
            wait: None,
        }
    }
}
