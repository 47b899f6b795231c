//! Starts a worker on PostgreSQL, and stops it.

use std::pin::pin;
use std::time::Duration;

use landfall_executors::Runner;
use landfall_store::{Store, StoreError};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::Worker;
use super::member::Member;
use super::membership::Membership;
use crate::error::Result;
use crate::host::Gauge;
use crate::{EngineError, Settings};

/// How long a worker that has killed its tasks tries to say so.
const LAST_WORDS: Duration = Duration::from_secs(10);

/// A running worker. Dropping it kills its tasks.
pub struct WorkerService {
    name: String,
    runner: Runner,
    is_leaving: watch::Sender<bool>,
    task: JoinSet<Result<()>>,
}

impl WorkerService {
    /// Ends any process that an earlier worker left in the same folder, and registers.
    pub async fn start(settings: &Settings, store: Store) -> Result<Self> {
        let (worker, gauge) = (Worker::open(settings).await?, Gauge::new(settings));
        let mut record = worker.record(gauge.read());
        record.name = settings.worker.name.clone().unwrap_or_default();
        let (runner, lease) = (worker.runner.clone(), settings.worker.lease);
        let membership = Membership { store: store.clone(), runner: runner.clone(), gauge, lease };
        let session = membership.join(&mut record).await?;
        let (name, is_leaving) = (record.name.clone(), watch::Sender::new(false));
        let mut task = JoinSet::new();
        task.spawn(
            Member::new(store, worker, is_leaving.subscribe()).run(membership, record, session),
        );
        Ok(Self { name, runner, is_leaving, task })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Waits until the loop has ended by itself, which only a failure brings about.
    /// [`WorkerService::stop`] then gives the cause.
    pub async fn failed(&self) {
        self.is_leaving.closed().await;
    }

    /// Takes nothing more, and waits for running attempts until `impatience` completes. Those that
    /// are left are then killed, and count as lost.
    pub async fn stop(mut self, impatience: impl Future<Output = ()>) -> Result<()> {
        self.is_leaving.send_replace(true);
        let ended = tokio::select! {
            ended = self.task.join_next() => ended,
            () = pin!(impatience) => {
                self.runner.stop();
                timeout(LAST_WORDS, self.task.join_next()).await.map_err(|_| StoreError::Silent)?
            }
        };
        ended
            .expect("it has one task")
            .map_err(|panic| EngineError::Unavailable(panic.to_string()))?
    }
}
