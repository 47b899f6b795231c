//! Worker status, and the commands that manage workers.

use std::collections::BTreeMap;

use landfall_model::time::Millis;
use landfall_store::{HostUsage, WorkerRecord, WorkerState};

use crate::error::Result;
use crate::worker::{self, HEARTBEAT};
use crate::{Engine, Refusal, Role};

/// A worker that misses three heartbeats gets no attempts until the next.
const HEARTBEAT_TIMEOUT: Millis = Millis(3 * HEARTBEAT.0);
/// How long a worker gets no assignments after failing to start an attempt.
const FAULT_COOLDOWN: Millis = Millis::seconds(30);

#[derive(Clone, Debug)]
pub struct WorkerStatus {
    pub record: WorkerRecord,
    pub condition: Condition,
    pub running: u32,
}

/// Only a worker that is `Ready` takes new attempts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    Ready,
    LowOnMemory,
    /// The worker recently failed to start an attempt.
    Faulty,
    /// The worker has missed heartbeats, but its lease has not expired.
    Silent,
    Drained,
    Stopping,
    Stopped,
    Lost,
}

impl Condition {
    pub fn of(worker: &WorkerRecord) -> Self {
        let now = worker.read_at;
        match worker.state {
            WorkerState::Lost => Self::Lost,
            WorkerState::Stopped => Self::Stopped,
            _ if now - worker.heard_at > HEARTBEAT_TIMEOUT => Self::Silent,
            WorkerState::Stopping => Self::Stopping,
            _ if worker.drained_by.is_some() => Self::Drained,
            _ if worker.fault_at.is_some_and(|at| now - at < FAULT_COOLDOWN) => Self::Faulty,
            _ if worker.usage.memory_free < worker.least_memory => Self::LowOnMemory,
            WorkerState::Active => Self::Ready,
        }
    }

    pub fn word(self) -> &'static str {
        match self {
            Self::Ready => "ready",
            Self::LowOnMemory => "low_on_memory",
            Self::Faulty => "faulty",
            Self::Silent => "silent",
            Self::Drained => "drained",
            Self::Stopping => "stopping",
            Self::Stopped => "stopped",
            Self::Lost => "lost",
        }
    }
}

impl Engine {
    /// Returns the workers, sorted by name. On SQLite there is only the local worker.
    pub async fn workers(&self) -> Result<Vec<WorkerStatus>> {
        let mut records = self.store().workers().await?;
        if self.store().is_embedded() && self.settings().slots.total() > 0 {
            let mut own = worker::record(self.settings(), self.host());
            if self.health().role == Role::Draining {
                own.state = WorkerState::Stopping;
            }
            records.push(own);
        }
        let mut running = BTreeMap::<_, u32>::new();
        for attempt in self.store().running_attempts().await? {
            *running.entry(attempt.worker).or_default() += 1;
        }
        let status = |record: WorkerRecord| WorkerStatus {
            condition: Condition::of(&record),
            running: running.get(&record.name).copied().unwrap_or(0),
            record,
        };
        Ok(records.into_iter().map(status).collect())
    }

    pub async fn worker(&self, name: &str) -> Result<WorkerStatus> {
        let found = self.workers().await?.into_iter().find(|worker| worker.record.name == name);
        Ok(found.ok_or_else(|| Refusal::NotFound(format!("no worker named `{name}`")))?)
    }

    /// Stops new assignments to a worker or, without an actor, resumes them.
    pub async fn drain_worker(&self, name: &str, by: Option<&str>) -> Result<WorkerStatus> {
        self.worker(name).await?;
        if self.store().is_embedded() {
            let text = "on SQLite the only worker is the service's own; SIGTERM drains both";
            return Err(Refusal::Conflict(text.to_owned()).into());
        }
        self.store().drain_worker(name, by).await?;
        self.worker(name).await
    }

    /// Removes a stopped or lost worker from the list.
    pub async fn forget_worker(&self, name: &str) -> Result<WorkerStatus> {
        let worker = self.worker(name).await?;
        match self.store().delete_worker(name).await? {
            true => Ok(worker),
            false => Err(Refusal::Conflict(format!("worker `{name}` has not stopped")).into()),
        }
    }

    /// Returns the local worker's name, or an empty string if there is none.
    pub fn local_worker(&self) -> &str {
        self.shared.local_worker.get().map_or("", String::as_str)
    }

    /// Returns the resource usage of this node's machine.
    pub fn host(&self) -> HostUsage {
        self.shared.host_monitor.read()
    }
}
