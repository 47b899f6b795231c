//! The live loop beside the scheduler: it learns from attempts as they end, forecasts the leader's
//! snapshots, hands priorities back, and records what was forecast and how each SLA came out.
//! A [`Watcher`] turns all that into alerts and reports.
//!
//! Scheduling never waits for it. If it fails or lags, graph priorities take over.

mod airflow;
mod alerts;
mod background;
mod bulletin;
mod clusters;
mod evidence;
mod fleet;
mod forecaster;
mod heartbeat;
mod keeper;
mod learner;
pub mod logs;
mod machines;
mod outlook;
mod pace;
mod preflight;
mod prober;
mod questions;
pub mod records;
mod remedies;
mod reports;
mod settler;
mod watcher;

use std::sync::Arc;

use landfall_engine::Engine;
use tokio::sync::{Mutex, mpsc, watch};
use tokio::task::JoinSet;

pub use alerts::{RootCause, Standing, Verdict, dispatch_paused};
pub use outlook::Outlook;
pub use questions::{Answer, Draft, Question, Supposition};
pub use watcher::{Watcher, standings_in};

const MOST_QUESTIONS_WAITING: usize = 64;

/// Where the latest forecast is read, and questions about it are asked. Cheap to clone.
#[derive(Clone)]
pub struct Monitor {
    engine: Engine,
    inquiries: mpsc::Sender<questions::Inquiry>,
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
    Engine(#[from] landfall_engine::EngineError),
    #[error(transparent)]
    Runner(#[from] landfall_executors::RunnerError),
    #[error(transparent)]
    File(#[from] std::io::Error),
    #[error(transparent)]
    Crash(#[from] tokio::task::JoinError),
}

impl Monitor {
    /// The loops run until the returned tasks are dropped. Every node forecasts, and only the
    /// leader checks ahead, probes, reads Airflow and records.
    pub fn start(engine: &Engine) -> (Self, JoinSet<()>) {
        let (sender, outlooks) = watch::channel(None);
        let mut tasks = JoinSet::new();
        let (findings, readings) = (watch::Sender::default(), watch::Sender::default());
        let (inquiries, asked) = mpsc::channel(MOST_QUESTIONS_WAITING);
        let inputs = forecaster::Inputs {
            findings: findings.subscribe(),
            readings: readings.subscribe(),
            inquiries: Arc::new(Mutex::new(asked)),
        };
        tasks.spawn(engine.supervise("forecaster", move |engine| {
            forecaster::run(engine, inputs.clone(), sender.clone())
        }));
        let (found, read, forecasts) = (findings.clone(), readings.clone(), outlooks.clone());
        tasks.spawn(engine.supervise("preflight_sharing", move |engine| {
            bulletin::share(engine, "findings", found.clone())
        }));
        tasks.spawn(engine.supervise("probe_sharing", move |engine| {
            bulletin::share(engine, "readings", read.clone())
        }));
        tasks.spawn(
            engine.supervise("preflight", move |engine| preflight::run(engine, findings.clone())),
        );
        tasks
            .spawn(engine.supervise("prober", move |engine| prober::run(engine, readings.clone())));
        tasks.spawn(
            engine.supervise("forecast_recorder", move |engine| {
                keeper::run(engine, forecasts.clone())
            }),
        );
        tasks.spawn(engine.supervise("sla_recorder", settler::run));
        tasks.spawn(engine.supervise("sources", airflow::run));
        (Self { engine: engine.clone(), inquiries, outlooks }, tasks)
    }

    /// `None` until the first forecast.
    pub fn latest(&self) -> Option<Arc<Outlook>> {
        self.outlooks.borrow().clone()
    }

    /// Wakes at each new forecast.
    pub fn outlooks(&self) -> watch::Receiver<Option<Arc<Outlook>>> {
        self.outlooks.clone()
    }
}
