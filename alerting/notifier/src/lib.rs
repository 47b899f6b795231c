//! Runs alerting on the leader, over the store.
//!
//! `landfall-alerting` decides and sends, and knows no database. This crate gives it the clock,
//! stores each decision before anything is sent, and restores it all after a restart or a takeover.

mod records;
mod session;
mod unstored;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use landfall_alerting::{Config, Request};
use landfall_store::{Store, StoreError, Term};
use tokio::sync::{mpsc, watch};

pub use self::records::{delivery, muting, tracked};
use self::session::Session;

const ERROR_BACKOFF: Duration = Duration::from_secs(1);

/// What alerting runs on.
#[derive(Clone)]
pub struct Notifier {
    pub store: Store,
    /// The current release's settings. A change takes effect at once, and loses nothing.
    pub config: watch::Receiver<Arc<Config>>,
    /// Where the relative paths of secrets start.
    pub folder: PathBuf,
}

impl Notifier {
    /// Answers an [`Alerter`](landfall_alerting::Alerter) and sends messages, until the term is over.
    ///
    /// The future may be dropped at any point: a message that was on its way is sent again by the
    /// next leader, with the same dedup key.
    pub async fn lead(&self, term: Term, requests: &mut mpsc::Receiver<Request>) {
        loop {
            // After a failed commit, memory is ahead of the store. So start again from the store.
            let session = async { Session::restore(self, term).await?.run(requests).await };
            let Err(error) = session.await;
            if let StoreError::LeaseLost = error {
                return;
            }
            tracing::warn!("alerting failed, and will reload its state from the database: {error}");
            while requests.try_recv().is_ok() {}
            tokio::time::sleep(ERROR_BACKOFF).await;
        }
    }
}
