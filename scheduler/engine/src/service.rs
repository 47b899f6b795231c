//! Starts a scheduler, and stops it.

use std::pin::pin;
use std::time::Duration;

use landfall_project::Sources;
use landfall_store::{CommandKey, ExclusiveLock, Store, StoreError};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{sleep, timeout};

use crate::engine::Request;
use crate::error::Result;
use crate::file_events::watch_files;
use crate::leader::{Leader, WorkerBackend};
use crate::worker::{Worker, WorkerService};
use crate::{Actor, Command, Engine, EngineError, Mode, Publication, Published, Role, Settings};

/// How long shutdown waits for an unresponsive database when nothing is left to record.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);
const WAIT_LOG_INTERVAL: Duration = Duration::from_secs(5);
const PROBE_INTERVAL: Duration = Duration::from_millis(500);

/// A running scheduler with its local worker. Dropping it stops both at once.
pub struct Service {
    engine: Engine,
    leader: JoinHandle<Result<()>>,
    /// On PostgreSQL, the local worker is an ordinary worker, independent of the leader.
    worker: Option<WorkerService>,
    first_publication: Option<CommandKey>,
    _loops: JoinSet<()>,
    _lock: Option<ExclusiveLock>,
}

impl Service {
    /// Opens the store, kills processes left by an earlier worker, and starts the loop.
    ///
    /// `sources` are published before anything ticks, so that no missed tick takes a stale release.
    pub async fn start(settings: Settings, sources: Option<&Sources>) -> Result<Self> {
        let lock = settings.location.lock_exclusively()?;
        let store = Store::open(&settings.location).await?;
        let over_rollback = settings.mode == Mode::Foreground;
        if settings.mode == Mode::Foreground
            && !store.is_embedded()
            && store.has_active_node().await?
        {
            return Err(StoreError::SchedulerActive.into());
        }
        let (engine, requests) = Engine::new(settings, store);
        let (settings, store) = (engine.settings(), engine.store());
        let (backend, worker) = match () {
            () if has_in_process_worker(&engine) => {
                (WorkerBackend::local(Worker::open(settings).await?, &engine), None)
            }
            () if settings.slots.total() == 0 => (WorkerBackend::remote(), None),
            () => (
                WorkerBackend::remote(),
                Some(WorkerService::start(settings, store.clone()).await?),
            ),
        };
        let local_worker = worker.as_ref().map(WorkerService::name).or(backend.local_name());
        engine.shared.local_worker.get_or_init(|| local_worker.unwrap_or_default().to_owned());
        let mut first_publication = None;
        if let Some(sources) = sources {
            let note = engine.settings().first_note.clone();
            let publication = Publication { note, over_rollback, ..Publication::default() };
            let actor = Actor::unrestricted("landfall");
            let command =
                Command::Publish { files: engine.stage(&actor, sources).await?, publication };
            first_publication = Some(engine.enqueue(actor, command).await?);
        }
        let leader = tokio::spawn(Leader::new(engine.clone(), requests, backend).run());
        let mut loops = JoinSet::new();
        loops.spawn(engine.supervise("database_probe", probe_database));
        if engine.settings().mode == Mode::Service {
            loops.spawn(engine.supervise("file_events", watch_files));
        }
        Ok(Self { engine, leader, worker, first_publication, _loops: loops, _lock: lock })
    }

    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// Waits for the result of publishing the sources given at the start, if there were any.
    ///
    /// There is no time limit: a node that starts during an outage may be the next leader.
    pub async fn first_publication(&self) -> Result<Option<Published>> {
        let Some(id) = self.first_publication else { return Ok(None) };
        loop {
            match timeout(WAIT_LOG_INTERVAL, self.engine.wait_for_published(id, None)).await {
                Ok(Err(EngineError::Store(error))) if !self.engine.store().is_embedded() => {
                    tracing::warn!("waiting for the database to publish the project: {error}");
                    sleep(WAIT_LOG_INTERVAL).await;
                }
                Ok(published) => return published.map(Some),
                Err(_) => tracing::warn!("waiting for a leader to publish the project"),
            }
        }
    }

    /// Waits until the loop fails. [`Service::stop`] then returns the cause.
    pub async fn failed(&self) {
        let mut health = self.engine.health_changes();
        tokio::select! {
            _ = health.wait_for(|health| health.role == Role::Stopped) => {}
            Some(()) = async { self.worker.as_ref()?.failed().await; Some(()) } => {}
        }
    }

    /// Drains the local worker until `force_stop` completes, then kills the remaining attempts,
    /// which count as lost. On PostgreSQL it first releases the lease, so another node takes over.
    pub async fn stop(mut self, force_stop: impl Future<Output = ()>) -> Result<()> {
        self.engine.request(Request::Drain);
        if !has_in_process_worker(&self.engine) {
            let stopped = match self.worker.take() {
                Some(worker) => worker.stop(force_stop).await,
                None => Ok(()),
            };
            self.engine.request(Request::Stop);
            let closing = async {
                let ended = (&mut self.leader).await;
                self.engine.store().close().await;
                ended.map_err(|panic| EngineError::Unavailable(panic.to_string()))?
            };
            return stopped.and(timeout(SHUTDOWN_TIMEOUT, closing).await.unwrap_or(Ok(())));
        }
        let ended = tokio::select! {
            ended = &mut self.leader => ended,
            () = pin!(force_stop) => {
                self.engine.request(Request::Stop);
                (&mut self.leader).await
            }
        };
        self.engine.store().close().await;
        ended.map_err(|panic| EngineError::Unavailable(panic.to_string()))?
    }
}

/// Detects a database outage far sooner than the leader's connection pool times out.
async fn probe_database(engine: Engine) {
    let Some(mut probe) = engine.store().probe() else { return };
    loop {
        let error = probe.check().await.err();
        engine.shared.health.report_database(error.map(|error| error.to_string()));
        sleep(PROBE_INTERVAL).await;
    }
}

fn has_in_process_worker(engine: &Engine) -> bool {
    engine.store().is_embedded() || engine.settings().mode == Mode::Foreground
}

impl Drop for Service {
    fn drop(&mut self) {
        self.leader.abort();
    }
}
