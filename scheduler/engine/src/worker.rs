//! The local worker: takes orders once they are committed, and keeps results until they are.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File, Permissions, TryLockError};
use std::os::unix::fs::PermissionsExt as _;
use std::path::{Path, PathBuf};
use std::time::Instant;

use landfall_executors::{Attempt, Ended, Event, Events, Outcome, Runner, RunnerSettings};
use landfall_scheduler::time::Millis;
use landfall_store::{
    AttemptEnd, AttemptKey, AttemptStatus, Location, LogChunk, ReleaseKey, Store, private_folder,
};

use crate::error::Result;
use crate::releases::Unpacked;
use crate::{EngineError, Settings, now};

/// The name that attempts record.
pub(crate) const NAME: &str = "local";
/// With this much log waiting for the store, tasks that print are slowed down.
const MOST_UNSTORED: usize = 16 << 20;
const LARGEST_CHUNK: usize = 64 << 10;

pub(crate) enum Order {
    /// Its `folder` is filled in from the release.
    Start(Box<Attempt>, ReleaseKey),
    Kill(AttemptKey),
}

pub(crate) struct Worker {
    runner: Runner,
    events: Events,
    unpacked: Unpacked,
    state_folder: PathBuf,
    /// The attempts whose end is not stored yet, each with the length of its log.
    held: HashMap<AttemptKey, u64>,
    logs: Vec<LogChunk>,
    /// How many of `logs` have been offered to the store.
    offered: usize,
    pub ends: Vec<(AttemptKey, AttemptEnd)>,
    unstored: usize,
    /// The runner has stopped, and all its events are in.
    pub is_gone: bool,
    _lock: File,
}

impl Worker {
    pub async fn open(settings: &Settings) -> Result<Self> {
        let state_folder = Location::state_folder(&settings.project_folder);
        private_folder(&state_folder)?;
        let (folder, lock) = claim_folder(&state_folder)?;
        let mut runner = RunnerSettings::new(&folder);
        runner.program = settings.program.clone().unwrap_or(runner.program);
        let (runner, events) = Runner::open(runner).await?;
        Ok(Self {
            runner,
            events,
            unpacked: Unpacked::new(folder.join("releases")),
            state_folder,
            held: HashMap::new(),
            logs: Vec::new(),
            offered: 0,
            ends: Vec::new(),
            unstored: 0,
            is_gone: false,
            _lock: lock,
        })
    }

    pub fn holds(&self, attempt: AttemptKey) -> bool {
        self.held.contains_key(&attempt)
    }

    pub fn is_idle(&self) -> bool {
        self.held.is_empty()
    }

    /// Whether results are waiting that should be stored without delay.
    pub fn is_pressing(&self) -> bool {
        !self.ends.is_empty() || self.unstored >= 4 * LARGEST_CHUNK
    }

    /// Waits for one event, and takes those that came with it. It is safe to use in `select!`.
    pub async fn listen(&mut self) -> Result<()> {
        if self.is_gone || self.unstored >= MOST_UNSTORED {
            return std::future::pending().await;
        }
        let Some(event) = self.events.next().await else {
            self.is_gone = true;
            return Ok(());
        };
        self.hear(event?);
        while self.unstored < MOST_UNSTORED
            && let Some(event) = self.events.try_next()
        {
            self.hear(event?);
        }
        Ok(())
    }

    /// Does what can fail for want of disk before the orders are committed.
    pub async fn prepare(&mut self, store: &Store, orders: &mut [Order]) -> Result<()> {
        for order in orders {
            let Order::Start(attempt, release) = order else { continue };
            attempt.folder = self.unpacked.folder_of(store, *release).await?;
            if attempt.account.is_some() {
                // Another user must pass through to the release. The files here stay private.
                fs::set_permissions(&self.state_folder, Permissions::from_mode(0o711))
                    .map_err(EngineError::at(&self.state_folder))?;
            }
        }
        Ok(())
    }

    pub fn obey(&mut self, order: Order) {
        match order {
            Order::Start(attempt, _) => {
                self.held.insert(AttemptKey(attempt.id as i64), 0);
                self.runner.start(*attempt);
            }
            Order::Kill(attempt) => self.runner.kill(attempt.0 as u64),
        }
    }

    pub fn has_logs(&self) -> bool {
        !self.logs.is_empty()
    }

    /// The logs to store. They are kept until [`Self::forget_results`].
    pub fn offer_logs(&mut self) -> Vec<LogChunk> {
        self.offered = self.logs.len();
        self.logs.clone()
    }

    /// Lets go of the logs and ends that have been stored, or that nobody wants.
    pub fn forget_results(&mut self) {
        for (attempt, _) in self.ends.drain(..) {
            self.held.remove(&attempt);
        }
        self.logs.clear();
        (self.unstored, self.offered) = (0, 0);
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
        self.unpacked.keep_only(releases).await;
    }

    fn hear(&mut self, event: Event) {
        match event {
            Event::Began { .. } => {}
            Event::Log { id, text } => self.append(AttemptKey(id as i64), text),
            Event::Ended { id, ended } => self.ends.push((AttemptKey(id as i64), end_of(*ended))),
        }
    }

    fn append(&mut self, attempt: AttemptKey, text: String) {
        let Some(length) = self.held.get_mut(&attempt) else { return };
        let start = std::mem::replace(length, *length + text.len() as u64);
        self.unstored += text.len();
        // A chunk that was offered to the store must not grow: it may have been written.
        let last = self.logs[self.offered..].iter_mut().rfind(|chunk| chunk.attempt == attempt);
        match last.filter(|chunk| chunk.bytes.len() < LARGEST_CHUNK) {
            Some(chunk) => chunk.bytes.extend(text.as_bytes()),
            None => {
                self.logs.push(LogChunk { attempt, start, written_at: now(), bytes: text.into() });
            }
        }
    }
}

/// The first working folder that no other worker has. After a crash that is the one which
/// records the processes to end.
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

fn end_of(ended: Ended) -> AttemptEnd {
    let Ended { outcome, reason, exit_status, usage, outputs, preview, rows } = ended;
    let is_measured = usage.peak_memory > 0;
    AttemptEnd {
        status: match outcome {
            Outcome::Succeeded => AttemptStatus::Success,
            Outcome::Failed => AttemptStatus::Failed,
            Outcome::TimedOut => AttemptStatus::TimedOut,
            Outcome::Killed => AttemptStatus::Cancelled,
            Outcome::Lost => AttemptStatus::Lost,
        },
        at: now(),
        exit_code: exit_status,
        message: Some(reason).filter(|reason| !reason.is_empty()),
        peak_memory: is_measured.then_some(usage.peak_memory),
        cpu_time: is_measured.then_some(Millis(usage.cpu_time.as_millis() as i64)),
        row_count: rows,
        outputs,
        preview: preview.and_then(|preview| serde_json::to_value(preview).ok()),
    }
}
