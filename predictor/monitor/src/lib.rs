//! The live loop beside the scheduler: it learns from attempts as they end, forecasts the leader's
//! snapshots, hands priorities back, and records what was forecast and how each SLA came out.
//! A [`Watcher`] turns all that into alerts and reports.
//!
//! Scheduling never waits for it. If it fails or lags, graph priorities take over.

mod airflow;
mod alerts;
mod background;
mod clusters;
mod evidence;
mod fleet;
mod forecast_recorder;
mod forecaster;
mod heartbeat;
mod learner;
mod live_forecast;
pub mod logs;
mod preflight;
mod prober;
mod questions;
pub mod records;
mod refresh_interval;
mod remedies;
mod reports;
mod service_health;
mod shared_state;
mod sla_recorder;
mod watcher;

use std::sync::Arc;

use landfall_engine::Engine;
use tokio::sync::{Mutex, mpsc, watch};
use tokio::task::JoinSet;

pub use alerts::{RootCause, SlaStatus, Verdict, dispatch_paused};
pub use live_forecast::LiveForecast;
pub use questions::{Answer, Draft, Question, WhatIfRequest};
pub use watcher::{Watcher, sla_statuses_in};

const MAX_PENDING_QUESTIONS: usize = 64;

/// Where the latest forecast is read, and questions about it are asked. Cheap to clone.
#[derive(Clone)]
pub struct Monitor {
    engine: Engine,
    question_sender: mpsc::Sender<questions::PendingQuestion>,
    live_forecasts: watch::Receiver<Option<Arc<LiveForecast>>>,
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
        let (sender, live_forecasts) = watch::channel(None);
        let mut tasks = JoinSet::new();
        let (findings, readings) = (watch::Sender::default(), watch::Sender::default());
        let (question_sender, receiver) = mpsc::channel(MAX_PENDING_QUESTIONS);
        let inputs = forecaster::Inputs {
            findings: findings.subscribe(),
            readings: readings.subscribe(),
            questions: Arc::new(Mutex::new(receiver)),
        };
        tasks.spawn(engine.supervise("forecaster", move |engine| {
            forecaster::run(engine, inputs.clone(), sender.clone())
        }));
        let (found, read, forecasts) = (findings.clone(), readings.clone(), live_forecasts.clone());
        tasks.spawn(engine.supervise("preflight_sharing", move |engine| {
            shared_state::share(engine, "findings", found.clone())
        }));
        tasks.spawn(engine.supervise("probe_sharing", move |engine| {
            shared_state::share(engine, "readings", read.clone())
        }));
        tasks.spawn(
            engine.supervise("preflight", move |engine| preflight::run(engine, findings.clone())),
        );
        tasks
            .spawn(engine.supervise("prober", move |engine| prober::run(engine, readings.clone())));
        tasks.spawn(engine.supervise("forecast_recorder", move |engine| {
            forecast_recorder::run(engine, forecasts.clone())
        }));
        tasks.spawn(engine.supervise("sla_recorder", sla_recorder::run));
        tasks.spawn(engine.supervise("sources", airflow::run));
        (Self { engine: engine.clone(), question_sender, live_forecasts }, tasks)
    }

    /// `None` until the first forecast.
    pub fn latest(&self) -> Option<Arc<LiveForecast>> {
        self.live_forecasts.borrow().clone()
    }

    /// Wakes at each new forecast.
    pub fn live_forecasts(&self) -> watch::Receiver<Option<Arc<LiveForecast>>> {
        self.live_forecasts.clone()
    }
}
