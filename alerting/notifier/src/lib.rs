//! Runs alerting on the leader, over the store.
//!
//! `landfall-alerting` routes and sends without a database. This crate supplies the clock, stores
//! each decision before sending, and restores the state after a restart or failover.

mod records;
mod session;
mod unstored;

use std::path::PathBuf;
use std::sync::Arc;

use landfall_alerting::Config;
use landfall_store::Store;
use tokio::sync::watch;

pub use self::records::{delivery, muting, silence, tracked};

/// The dependencies of the alerting loop.
#[derive(Clone)]
pub struct Notifier {
    pub store: Store,
    /// The current release's settings. Changes apply immediately, without losing state.
    pub config: watch::Receiver<Arc<Config>>,
    /// The base folder for relative secret paths.
    pub folder: PathBuf,
}
