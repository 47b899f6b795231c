//! Starts a scheduler, and stops it.

use std::pin::pin;

use landfall_project::Sources;
use landfall_store::{LetterKey, SoleUse, Store};
use tokio::task::JoinHandle;

use crate::engine::Request;
use crate::error::Result;
use crate::leader::Leader;
use crate::worker::Worker;
use crate::{Actor, Command, Engine, EngineError, Mode, Publication, Published, Role, Settings};

/// A running scheduler with its local worker. Dropping it stops both at once.
pub struct Service {
    engine: Engine,
    leader: JoinHandle<Result<()>>,
    first_publication: Option<LetterKey>,
    _sole_use: Option<SoleUse>,
}

impl Service {
    /// Opens the store, ends any process that an earlier worker left, and starts the loop.
    ///
    /// `sources` are published before anything ticks, so that no missed tick takes a stale release.
    pub async fn start(settings: Settings, sources: Option<&Sources>) -> Result<Self> {
        let sole_use = settings.location.claim()?;
        let store = Store::open(&settings.location).await?;
        let worker = Worker::open(&settings).await?;
        let over_rollback = settings.mode == Mode::Foreground;
        let (engine, requests) = Engine::new(settings, store);
        let mut first_publication = None;
        if let Some(sources) = sources {
            let note = engine.settings().first_note.clone();
            let publication = Publication { note, over_rollback };
            let command = Command::Publish { files: engine.stage(sources).await?, publication };
            first_publication = Some(engine.post(Actor::unrestricted("landfall"), command).await?);
        }
        let leader = tokio::spawn(Leader::new(engine.clone(), requests, worker).run());
        Ok(Self { engine, leader, first_publication, _sole_use: sole_use })
    }

    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// Waits for what became of the sources given at the start, if any were.
    pub async fn first_publication(&self) -> Result<Option<Published>> {
        match self.first_publication {
            Some(letter) => self.engine.published(letter).await.map(Some),
            None => Ok(None),
        }
    }

    /// Waits until the loop has ended by itself, which only a failure brings about.
    /// [`Service::stop`] then gives the cause.
    pub async fn failed(&self) {
        let _ = self.engine.health_changes().wait_for(|it| it.role == Role::Stopped).await;
    }

    /// Starts nothing more, and waits for running attempts until `impatience` completes. Those
    /// that are left are then killed, and count as lost.
    pub async fn stop(mut self, impatience: impl Future<Output = ()>) -> Result<()> {
        self.engine.request(Request::Drain);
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

impl Drop for Service {
    fn drop(&mut self) {
        self.leader.abort();
    }
}
