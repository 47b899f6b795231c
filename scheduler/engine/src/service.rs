//! Starts a scheduler, and stops it.

use std::pin::pin;
use std::time::Duration;

use landfall_project::Sources;
use landfall_store::{LetterKey, SoleUse, Store, StoreError};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{sleep, timeout};

use crate::engine::Request;
use crate::error::Result;
use crate::leader::{Hands, Leader};
use crate::worker::{Worker, WorkerService};
use crate::{Actor, Command, Engine, EngineError, Mode, Publication, Published, Role, Settings};

/// How long a node that has nothing left to record waits for a database that does not answer.
const LAST_WORDS: Duration = Duration::from_secs(5);
const WAIT_LOG_INTERVAL: Duration = Duration::from_secs(5);
const PROBE_INTERVAL: Duration = Duration::from_millis(500);

/// A running scheduler with its local worker. Dropping it stops both at once.
pub struct Service {
    engine: Engine,
    leader: JoinHandle<Result<()>>,
    /// On PostgreSQL the local worker is one like any other, whichever node leads.
    member: Option<WorkerService>,
    first_publication: Option<LetterKey>,
    _probe: JoinSet<()>,
    _sole_use: Option<SoleUse>,
}

impl Service {
    /// Opens the store, ends any process that an earlier worker left, and starts the loop.
    ///
    /// `sources` are published before anything ticks, so that no missed tick takes a stale release.
    pub async fn start(settings: Settings, sources: Option<&Sources>) -> Result<Self> {
        let sole_use = settings.location.claim()?;
        let store = Store::open(&settings.location).await?;
        let over_rollback = settings.mode == Mode::Foreground;
        if settings.mode == Mode::Foreground && !store.is_embedded() && store.is_attended().await? {
            return Err(StoreError::Attended.into());
        }
        let (engine, requests) = Engine::new(settings, store);
        let (settings, store) = (engine.settings(), engine.store());
        let (hands, member) = match () {
            () if has_own_worker(&engine) => {
                (Hands::own(Worker::open(settings).await?, &engine), None)
            }
            () if settings.slots.total() == 0 => (Hands::crew(), None),
            () => (Hands::crew(), Some(WorkerService::start(settings, store.clone()).await?)),
        };
        let own_worker = member.as_ref().map(WorkerService::name).or(hands.own_name());
        engine.shared.own_worker.get_or_init(|| own_worker.unwrap_or_default().to_owned());
        let mut first_publication = None;
        if let Some(sources) = sources {
            let note = engine.settings().first_note.clone();
            let publication = Publication { note, over_rollback, folder_digest: None };
            let command = Command::Publish { files: engine.stage(sources).await?, publication };
            first_publication = Some(engine.post(Actor::unrestricted("landfall"), command).await?);
        }
        let leader = tokio::spawn(Leader::new(engine.clone(), requests, hands).run());
        let mut probe = JoinSet::new();
        probe.spawn(engine.supervise("database_probe", probe_database));
        Ok(Self { engine, leader, member, first_publication, _probe: probe, _sole_use: sole_use })
    }

    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// Waits for the result of publishing the sources given at the start, if there were any.
    ///
    /// There is no time limit: a node that starts during an outage may be the next leader.
    pub async fn first_publication(&self) -> Result<Option<Published>> {
        let Some(letter) = self.first_publication else { return Ok(None) };
        loop {
            match timeout(WAIT_LOG_INTERVAL, self.engine.published(letter, None)).await {
                Ok(Err(EngineError::Store(error))) if !self.engine.store().is_embedded() => {
                    tracing::warn!("waiting for the database to publish the project: {error}");
                    sleep(WAIT_LOG_INTERVAL).await;
                }
                Ok(published) => return published.map(Some),
                Err(_) => tracing::warn!("waiting for a leader to publish the project"),
            }
        }
    }

    /// Waits until the loop has ended by itself, which only a failure brings about.
    /// [`Service::stop`] then gives the cause.
    pub async fn failed(&self) {
        let mut health = self.engine.health_changes();
        tokio::select! {
            _ = health.wait_for(|it| it.role == Role::Stopped) => {}
            Some(()) = async { self.member.as_ref()?.failed().await; Some(()) } => {}
        }
    }

    /// Starts nothing more, and waits for the local worker's attempts until `impatience` completes.
    /// Those that are left are then killed, and count as lost. On PostgreSQL it first gives up the
    /// lease, so that another node carries on meanwhile.
    pub async fn stop(mut self, impatience: impl Future<Output = ()>) -> Result<()> {
        self.engine.request(Request::Drain);
        if !has_own_worker(&self.engine) {
            let left = match self.member.take() {
                Some(member) => member.stop(impatience).await,
                None => Ok(()),
            };
            self.engine.request(Request::Stop);
            let closing = async {
                let ended = (&mut self.leader).await;
                self.engine.store().close().await;
                ended.map_err(|panic| EngineError::Unavailable(panic.to_string()))?
            };
            return left.and(timeout(LAST_WORDS, closing).await.unwrap_or(Ok(())));
        }
        let ended = tokio::select! {
            ended = &mut self.leader => ended,
            () = pin!(impatience) => {
                self.engine.request(Request::Stop);
                (&mut self.leader).await
            }
        };
        self.engine.store().close().await;
        ended.map_err(|panic| EngineError::Unavailable(panic.to_string()))?
    }
}

/// The leader's loop learns of an outage only when its pool gives up, which takes far longer.
async fn probe_database(engine: Engine) {
    let Some(mut probe) = engine.store().probe() else { return };
    loop {
        let error = probe.check().await.err();
        engine.shared.health.report_database(error.map(|error| error.to_string()));
        sleep(PROBE_INTERVAL).await;
    }
}

fn has_own_worker(engine: &Engine) -> bool {
    engine.store().is_embedded() || engine.settings().mode == Mode::Foreground
}

impl Drop for Service {
    fn drop(&mut self) {
        self.leader.abort();
    }
}
