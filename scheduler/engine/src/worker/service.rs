//! Starts a worker on PostgreSQL, and stops it.

use std::pin::pin;
use std::time::Duration;

use landfall_runner::Runner;
use landfall_store::{Store, StoreError};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::Worker;
use super::registration::Registration;
use super::worker_loop::WorkerLoop;
use crate::error::Result;
use crate::host::HostMonitor;
use crate::{EngineError, Settings};

/// How long a worker tries to report after killing its tasks.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(10);

/// A running worker. Dropping it kills its tasks.
pub struct WorkerService {
    name: String,
    runner: Runner,
    is_leaving: watch::Sender<bool>,
    task: JoinSet<Result<()>>,
}

impl WorkerService {
    /// Kills processes left by an earlier worker in the same folder, and registers.
    pub async fn start(settings: &Settings, store: Store) -> Result<Self> {
        let (worker, host_monitor) = (Worker::open(settings).await?, HostMonitor::new(settings));
        let mut record = worker.record(host_monitor.read());
        record.name = settings.worker.name.clone().unwrap_or_default();
        let (runner, lease) = (worker.runner.clone(), settings.worker.lease);
        let registration =
            Registration { store: store.clone(), runner: runner.clone(), host_monitor, lease };
        let session = registration.join(&mut record).await?;
        let (name, is_leaving) = (record.name.clone(), watch::Sender::new(false));
        let mut task = JoinSet::new();
        task.spawn(WorkerLoop::new(store, worker, is_leaving.subscribe()).run(
            registration,
            record,
            session,
        ));
        Ok(Self { name, runner, is_leaving, task })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Waits until the loop fails. [`WorkerService::stop`] then returns the cause.
    pub async fn failed(&self) {
        self.is_leaving.closed().await;
    }

    /// Drains the worker until `force_stop` completes, then kills the remaining attempts as lost.
    pub async fn stop(mut self, force_stop: impl Future<Output = ()>) -> Result<()> {
        self.is_leaving.send_replace(true);
        let ended = tokio::select! {
            ended = self.task.join_next() => ended,
            () = pin!(force_stop) => {
                self.runner.stop();
                timeout(SHUTDOWN_TIMEOUT, self.task.join_next()).await.map_err(|_| StoreError::Timeout)?
            }
        };
        ended
            .expect("it has one task")
            .map_err(|panic| EngineError::Unavailable(panic.to_string()))?
    }
}
