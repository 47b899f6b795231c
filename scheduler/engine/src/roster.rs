//! The workers as people see and command them.

use std::collections::BTreeMap;

use landfall_scheduler::time::Millis;
use landfall_store::{HostUsage, WorkerRecord, WorkerState};

use crate::error::Result;
use crate::worker::{self, HEARTBEAT};
use crate::{Engine, Refusal, Role};

/// A worker that has missed three signs of life is given nothing until the next.
const LONGEST_SILENCE: Millis = Millis(3 * HEARTBEAT.0);
/// How long a worker that could not start an attempt is left alone.
const REST_AFTER_FAULT: Millis = Millis::seconds(30);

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
    /// It has lately failed to start an attempt.
    Faulty,
    /// It has not been heard from, though its lease has not run out.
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
            _ if now - worker.heard_at > LONGEST_SILENCE => Self::Silent,
            WorkerState::Stopping => Self::Stopping,
            _ if worker.drained_by.is_some() => Self::Drained,
            _ if worker.fault_at.is_some_and(|at| now - at < REST_AFTER_FAULT) => Self::Faulty,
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
    /// By name. On SQLite there is only this node's own.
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
        let found = self.workers().await?.into_iter().find(|it| it.record.name == name);
        Ok(found.ok_or_else(|| Refusal::NotFound(format!("no worker named `{name}`")))?)
    }

    /// Once this returns, the worker is given nothing new. With nobody named, it takes work again.
    pub async fn drain_worker(&self, name: &str, by: Option<&str>) -> Result<WorkerStatus> {
        self.worker(name).await?;
        if self.store().is_embedded() {
            let text = "on SQLite the only worker is the service's own; SIGTERM drains both";
            return Err(Refusal::Conflict(text.to_owned()).into());
        }
        self.store().drain_worker(name, by).await?;
        self.worker(name).await
    }

    /// Takes a worker that has stopped or is lost off the list.
    pub async fn forget_worker(&self, name: &str) -> Result<WorkerStatus> {
        let worker = self.worker(name).await?;
        match self.store().forget_worker(name).await? {
            true => Ok(worker),
            false => Err(Refusal::Conflict(format!("worker `{name}` has not stopped")).into()),
        }
    }

    /// The name of this node's own worker, or nothing if it has none.
    pub fn own_worker(&self) -> &str {
        self.shared.own_worker.get().map_or("", String::as_str)
    }

    /// How busy this node's own machine is.
    pub fn host(&self) -> HostUsage {
        self.shared.gauge.read()
    }
}
