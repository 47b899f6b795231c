//! The live loop beside the scheduler: it learns from attempts as they end, forecasts the leader's
//! snapshots, hands priorities back, and records what was forecast and how each SLA came out.
//! A [`Watcher`] turns all that into alerts and reports.
//!
//! Scheduling never waits for it. If it fails or lags, graph priorities take over.

mod alerts;
mod forecaster;
mod heartbeat;
mod host;
mod keeper;
mod learner;
pub mod logs;
mod outlook;
mod pace;
pub mod records;
mod reports;
mod settler;
mod watcher;

use std::sync::Arc;

use landfall_engine::Engine;
use tokio::sync::watch;
use tokio::task::JoinSet;

pub use outlook::Outlook;
pub use watcher::Watcher;

/// Where the latest forecast is read. Cheap to clone.
#[derive(Clone)]
pub struct Monitor {
    outlooks: watch::Receiver<Option<Arc<Outlook>>>,
}

#[derive(Debug, thiserror::Error)]
enum MonitorError {
    #[error(transparent)]
    Store(#[from] landfall_store::StoreError),
    #[error(transparent)]
    Size(#[from] landfall_predictor::forecast::TooManySamples),
    #[error(transparent)]
    Alerting(#[from] landfall_alerting::Unavailable),
    #[error(transparent)]
    Crash(#[from] tokio::task::JoinError),
}

impl Monitor {
    /// The loops run whenever this node leads, until the returned tasks are dropped.
    pub fn start(engine: &Engine) -> (Self, JoinSet<()>) {
        let (sender, outlooks) = watch::channel(None);
        let mut tasks = JoinSet::new();
        tasks.spawn(forecaster::run(engine.clone(), sender));
        tasks.spawn(keeper::run(engine.clone(), outlooks.clone()));
        tasks.spawn(settler::run(engine.clone()));
        (Self { outlooks }, tasks)
    }

    /// `None` until the first forecast, and while this node does not lead.
    pub fn latest(&self) -> Option<Arc<Outlook>> {
        self.outlooks.borrow().clone()
    }

    /// Wakes at each new forecast.
    pub fn outlooks(&self) -> watch::Receiver<Option<Arc<Outlook>>> {
        self.outlooks.clone()
    }
}
