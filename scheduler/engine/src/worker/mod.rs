//! A worker: runs committed attempts, and keeps their results until those are committed too.

mod assignment;
mod registration;
mod service;
mod settings_cache;
mod worker_loop;

use std::collections::{HashMap, HashSet};
use std::fs::{self, File, Permissions, TryLockError};
use std::os::unix::fs::{MetadataExt as _, PermissionsExt as _};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use landfall_model::state::AttemptStatus;
use landfall_model::time::{Millis, Moment};
use landfall_runner::{Runner, RunnerEvent, RunnerEvents};
use landfall_spec::{Attempt, AttemptResult};
use landfall_store::{
    AttemptEnd, AttemptKey, Change, HostUsage, Location, LogChunk, ReleaseKey, Session, Store,
    WorkerRecord, WorkerState, private_folder,
};

use self::assignment::AttemptEnvironment;
pub(crate) use self::assignment::{Assignment, Job};
pub(crate) use self::registration::HEARTBEAT;
pub use self::service::WorkerService;
use crate::error::Result;
use crate::releases::ReleaseFolders;
use crate::{EngineError, Settings, host_name, now};

/// How long log lines are buffered, so that they share a commit.
pub(crate) const LOG_DELAY: Duration = Duration::from_millis(150);
/// Above this much unstored log, tasks that print are throttled.
const MAX_BUFFERED_LOG_BYTES: usize = 16 << 20;
const MAX_CHUNK_BYTES: usize = 64 << 10;

pub(crate) enum Order {
    Start { job: Box<Job>, worker: Session },
    Kill { attempt: AttemptKey, worker: String },
}

pub(crate) struct Worker {
    runner: Runner,
    events: RunnerEvents,
    release_folders: ReleaseFolders,
    settings: Settings,
    folder: PathBuf,
    /// Keyed by a job's own release and the current release.
    environment: HashMap<(ReleaseKey, ReleaseKey), AttemptEnvironment>,
    /// The attempts whose end is not stored yet, each with the length of its log.
    held: HashMap<AttemptKey, u64>,
    logs: Vec<LogChunk>,
    /// How many of `logs` have been offered to the store.
    offered: usize,
    pub ends: Vec<(AttemptKey, AttemptEnd)>,
    buffered_bytes: usize,
    /// Whether the runner has stopped and all its events were received.
    pub has_stopped: bool,
    killed: HashSet<AttemptKey>,
    lock: File,
}

impl Worker {
    pub async fn open(settings: &Settings) -> Result<Self> {
        let state_folder = Location::state_folder(&settings.project_folder);
        private_folder(&state_folder)?;
        let (folder, lock) = claim_folder(&state_folder)?;
        let (runner, events) = Runner::open(settings.runner(&folder)).await?;
        if let Some(cause) = &runner.isolation_error {
            eprintln!("warning: {cause}; give each owner a `run_as`");
            let _ = settings.worker.isolation_error.set(cause.clone());
        }
        Ok(Self {
            runner,
            events,
            release_folders: ReleaseFolders::new(folder.join("releases")),
            settings: settings.clone(),
            folder,
            environment: HashMap::new(),
            held: HashMap::new(),
            logs: Vec::new(),
            offered: 0,
            ends: Vec::new(),
            buffered_bytes: 0,
            has_stopped: false,
            killed: HashSet::new(),
            lock,
        })
    }

    pub fn record(&self, usage: HostUsage) -> WorkerRecord {
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        let inode =
            self.lock.metadata().map(|metadata| format!("{}:{}", metadata.dev(), metadata.ino()));
        let folder = self.folder.canonicalize().unwrap_or_else(|_| self.folder.clone());
        WorkerRecord {
            place: format!("{}:{}", boot.trim(), inode.unwrap_or_else(|_| now().0.to_string())),
            folder: folder.to_string_lossy().into_owned(),
            ..record(&self.settings, usage)
        }
    }

    pub fn held(&self) -> impl Iterator<Item = AttemptKey> {
        self.held.keys().copied()
    }

    /// Returns the attempts that have not ended.
    pub fn running(&self) -> impl Iterator<Item = AttemptKey> {
        self.held().filter(|id| self.ends.iter().all(|(ended, _)| ended != id))
    }

    pub fn is_idle(&self) -> bool {
        self.held.is_empty()
    }

    /// Whether results are waiting that should be stored without delay.
    pub fn has_urgent_results(&self) -> bool {
        !self.ends.is_empty() || self.buffered_bytes >= 4 * MAX_CHUNK_BYTES
    }

    /// Waits for an event, and handles any others that are queued. Cancel-safe.
    pub async fn listen(&mut self) -> Result<()> {
        if self.has_stopped || self.buffered_bytes >= MAX_BUFFERED_LOG_BYTES {
            return std::future::pending().await;
        }
        let Some(event) = self.events.next().await else {
            self.has_stopped = true;
            // These attempts were started while the runner was stopping.
            self.running()
                .collect::<Vec<_>>()
                .into_iter()
                .for_each(|attempt| self.abandon(attempt));
            return Ok(());
        };
        self.on_event(event?);
        self.drain_events()
    }

    /// Handles the queued events without waiting.
    pub fn drain_events(&mut self) -> Result<()> {
        while self.buffered_bytes < MAX_BUFFERED_LOG_BYTES
            && let Some(event) = self.events.try_next()
        {
            self.on_event(event?);
        }
        Ok(())
    }

    /// Does the work that can fail on a full disk. `unstored` are changes about to be committed.
    pub async fn prepare(
        &mut self,
        store: &Store,
        job: &Job,
        uncommitted: &[Change],
    ) -> Result<Attempt> {
        let Assignment { release, current_release, .. } = job.assignment;
        let folder = self.release_folders.folder_of(store, release).await?;
        let environment = self.environment.entry((release, current_release));
        let environment = environment.or_insert_with(|| job.environment(&self.settings));
        let mut attempt = job.attempt(environment, &folder);
        if attempt.action.uses_checkpoints() {
            job.add_checkpoints(&mut attempt, store, uncommitted).await?;
        }
        if attempt.action.is_remote() && job.assignment.is_repeat {
            attempt.resumes = job.first_lost_attempt(store, uncommitted).await?;
        }
        if attempt.account.is_some() {
            // Other users need to traverse this folder to reach the release. Its files stay
            // private.
            let state_folder = Location::state_folder(&self.settings.project_folder);
            fs::set_permissions(&state_folder, Permissions::from_mode(0o711))
                .map_err(EngineError::at(state_folder))?;
        }
        Ok(attempt)
    }

    pub fn start(&mut self, attempt: Attempt) {
        if self.has_stopped {
            return self.abandon(AttemptKey(attempt.id as i64));
        }
        self.held.insert(AttemptKey(attempt.id as i64), 0);
        self.runner.start(attempt);
    }

    /// Ends an attempt without starting it.
    pub fn decline(&mut self, attempt: AttemptKey, status: AttemptStatus, reason: String) {
        self.held.insert(attempt, 0);
        let end = AttemptEnd::without_usage(status, now(), Some(reason));
        self.ends.push((attempt, AttemptEnd { is_unstarted: true, ..end }));
    }

    pub fn kill(&mut self, attempt: AttemptKey) {
        if self.held.contains_key(&attempt) && self.killed.insert(attempt) {
            self.runner.kill(attempt.0 as u64);
        }
    }

    pub fn has_logs(&self) -> bool {
        !self.logs.is_empty()
    }

    /// The logs to store. They are kept until [`Self::clear_results`].
    pub fn logs_to_store(&mut self) -> Vec<LogChunk> {
        self.offered = self.logs.len();
        self.logs.clone()
    }

    /// Discards the logs and results that are stored or no longer needed.
    pub fn clear_results(&mut self) {
        for (attempt, _) in self.ends.drain(..) {
            self.held.remove(&attempt);
            self.killed.remove(&attempt);
        }
        self.logs.clear();
        (self.buffered_bytes, self.offered) = (0, 0);
    }

    pub fn kill_all(&self) {
        self.held.keys().for_each(|attempt| self.runner.kill(attempt.0 as u64));
    }

    pub fn lease_until(&self, end: Instant) {
        self.runner.lease_until(end);
    }

    pub fn stop(&self) {
        self.runner.stop();
    }

    pub async fn keep_only(&mut self, releases: HashSet<ReleaseKey>) {
        self.environment.clear();
        self.release_folders.keep_only(releases).await;
    }

    fn abandon(&mut self, attempt: AttemptKey) {
        self.decline(attempt, AttemptStatus::Lost, "the worker was stopping".to_owned());
    }

    fn on_event(&mut self, event: RunnerEvent) {
        match event {
            RunnerEvent::Began { .. } => {}
            RunnerEvent::Log { id, text } => self.append(AttemptKey(id as i64), text),
            // The event may be read late, during a database outage.
            RunnerEvent::Ended { id, result: ended, at } => {
                let at = now() - Millis(at.elapsed().as_millis() as i64);
                self.ends.push((AttemptKey(id as i64), AttemptEnd { at, ..end_of(*ended) }));
            }
        }
    }

    fn append(&mut self, attempt: AttemptKey, text: String) {
        let Some(length) = self.held.get_mut(&attempt) else { return };
        let start = std::mem::replace(length, *length + text.len() as u64);
        self.buffered_bytes += text.len();
        // A chunk that was offered to the store must not grow: it may have been written.
        let last = self.logs[self.offered..].iter_mut().rfind(|chunk| chunk.attempt == attempt);
        match last.filter(|chunk| chunk.bytes.len() < MAX_CHUNK_BYTES) {
            Some(chunk) => chunk.bytes.extend(text.as_bytes()),
            None => {
                self.logs.push(LogChunk { attempt, start, written_at: now(), bytes: text.into() });
            }
        }
    }
}

/// Returns the current record of a worker with these settings. A scheduler's own is `local`.
pub(crate) fn record(settings: &Settings, usage: HostUsage) -> WorkerRecord {
    let now = now();
    WorkerRecord {
        name: "local".to_owned(),
        session: now,
        host: host_name(),
        folder: String::new(),
        place: String::new(),
        version: env!("CARGO_PKG_VERSION").to_owned(),
        slots: settings.slots.0.clone(),
        least_memory: settings.worker.min_memory.unwrap_or((usage.memory_total / 20).min(1 << 30)),
        state: WorkerState::Active,
        drained_by: None,
        fault: None,
        fault_at: None,
        heard_at: now,
        expires_at: now,
        usage,
        read_at: now,
    }
}

/// Locks the first free working folder. After a crash it lists the processes to kill.
fn claim_folder(state_folder: &Path) -> Result<(PathBuf, File)> {
    let mut number = 1;
    loop {
        let folder = state_folder.join(format!("worker-{number}"));
        fs::create_dir_all(&folder).map_err(EngineError::at(&folder))?;
        fs::set_permissions(&folder, Permissions::from_mode(0o711))
            .map_err(EngineError::at(&folder))?;
        let lock = File::open(&folder).map_err(EngineError::at(&folder))?;
        match lock.try_lock() {
            Ok(()) => return Ok((folder, lock)),
            Err(TryLockError::WouldBlock) => number += 1,
            Err(TryLockError::Error(cause)) => return Err(EngineError::at(folder)(cause)),
        }
    }
}

fn end_of(ended: AttemptResult) -> AttemptEnd {
    let AttemptResult {
        outcome,
        reason,
        exit_status,
        usage,
        outputs,
        preview,
        rows,
        mark,
        wait,
        ran_for,
        artifacts,
    } = ended;
    let again_at = wait.and_then(|wait| wait.again_at).map(Moment::from);
    // The process that follows remote work uses none of that work's memory or processor time.
    let is_measured = usage.peak_memory > 0 && ran_for.is_none();
    AttemptEnd {
        status: match outcome {
            AttemptStatus::Success if again_at.is_some() => AttemptStatus::Deferred,
            other => other,
        },
        at: now(),
        is_unstarted: false,
        exit_code: exit_status,
        message: Some(reason).filter(|reason| !reason.is_empty()),
        peak_memory: is_measured.then_some(usage.peak_memory),
        cpu_time: is_measured.then_some(Millis(usage.cpu_time.as_millis() as i64)),
        row_count: rows,
        outputs,
        preview: preview.and_then(|preview| serde_json::to_value(preview).ok()),
        mark,
        again_at,
        since: wait.map(|wait| wait.since.into()),
        ran_for: ran_for.map(|length| Millis(length.as_millis() as i64)),
        features: None,
        artifacts,
    }
}
