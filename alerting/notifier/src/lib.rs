//! Runs alerting on the leader, over the store.
//!
//! `landfall-alerting` decides and sends, and knows no database. This crate gives it the clock,
//! stores each decision before anything is sent, and restores it all after a restart or a takeover.

mod records;
mod session;
mod unstored;

use std::path::PathBuf;
use std::sync::Arc;

use landfall_alerting::Config;
use landfall_store::Store;
use tokio::sync::watch;

pub use self::records::{delivery, muting, tracked};

/// What alerting runs on.
#[derive(Clone)]
pub struct Notifier {
    pub store: Store,
    /// The current release's settings. A change takes effect at once, and loses nothing.
    pub config: watch::Receiver<Arc<Config>>,
    /// Where the relative paths of secrets start.
    pub folder: PathBuf,
}
