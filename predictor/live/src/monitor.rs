//! Starts the forecast's loops, and gives access to their results.

use std::sync::Arc;

use landfall_engine::Engine;
use tokio::sync::{Mutex, mpsc, watch};
use tokio::task::JoinSet;

use crate::questions::PendingQuestion;
use crate::{Finding, LiveForecast, Readings, forecast_recorder, forecaster, sla_recorder};

const MAX_PENDING_QUESTIONS: usize = 64;

/// Reads the latest forecast, and asks questions about it. Cheap to clone.
#[derive(Clone)]
pub struct Monitor {
    pub(crate) engine: Engine,
    pub(crate) question_sender: mpsc::Sender<PendingQuestion>,
    live_forecasts: watch::Receiver<Option<Arc<LiveForecast>>>,
    /// Where preflight checks publish their findings. It holds `None` until their first round.
    pub findings: watch::Sender<Option<Arc<Vec<Finding>>>>,
    /// Where probes publish their readings.
    pub readings: watch::Sender<Arc<Readings>>,
}

impl Monitor {
    /// Starts the loops, which run until the returned tasks are dropped. Every node forecasts, and
    /// only the leader records.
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
        let forecasts = live_forecasts.clone();
        tasks.spawn(engine.supervise("forecast_recorder", move |engine| {
            forecast_recorder::run(engine, forecasts.clone())
        }));
        tasks.spawn(engine.supervise("sla_recorder", sla_recorder::run));
        (
            Self { engine: engine.clone(), question_sender, live_forecasts, findings, readings },
            tasks,
        )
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
