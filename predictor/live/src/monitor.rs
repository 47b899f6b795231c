//! Starts the forecast's loops, and gives access to their results.

use std::sync::Arc;
use std::time::Duration;

use landfall_engine::{Engine, EngineError};
use tokio::sync::{Mutex, Semaphore, mpsc, oneshot, watch};
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::background::{self, Work};
use crate::basis::Basis;
use crate::forecaster::{BasisRequest, Outputs};
use crate::questions::{Answerer, PendingQuestion};
use crate::{
    Answer, Finding, LiveForecast, Question, Readings, forecast_recorder, forecaster, publisher,
    sla_recorder, upkeep,
};

const ANSWER_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_PENDING_QUESTIONS: usize = 64;

/// Reads the latest forecast, and asks questions about it. Cheap to clone.
#[derive(Clone)]
pub struct Monitor {
    engine: Engine,
    live_forecasts: watch::Receiver<Option<Arc<LiveForecast>>>,
    bases: watch::Receiver<Option<Arc<Basis>>>,
    basis_requests: mpsc::Sender<BasisRequest>,
    pending_questions: Arc<Semaphore>,
    answerer: Arc<Mutex<Answerer>>,
    /// Where preflight checks publish their findings. It holds `None` until their first round.
    pub findings: watch::Sender<Option<Arc<Vec<Finding>>>>,
    /// Where probes publish their readings.
    pub readings: watch::Sender<Arc<Readings>>,
}

impl Monitor {
    /// Starts the loops, which run until the returned tasks are dropped. Every node forecasts, and
    /// only the leader records.
    pub fn start(engine: &Engine) -> (Self, JoinSet<()>) {
        let (published, live_forecasts) = watch::channel(None);
        let (outputs, mut tasks) = (Outputs::default(), JoinSet::new());
        let (simulated, bases) = (outputs.forecasts.subscribe(), outputs.bases.subscribe());
        let (findings, readings) = (watch::Sender::default(), watch::Sender::default());
        let (basis_requests, receiver) = mpsc::channel(1);
        let inputs = forecaster::Inputs {
            findings: findings.subscribe(),
            readings: readings.subscribe(),
            requests: Arc::new(Mutex::new(receiver)),
        };
        tasks.spawn(engine.supervise("forecaster", move |engine| {
            forecaster::run(engine, inputs.clone(), outputs.clone())
        }));
        let forecasts = simulated.clone();
        tasks.spawn(engine.supervise("forecast_publisher", move |engine| {
            publisher::run(engine, forecasts.clone(), published.clone())
        }));
        let own = bases.clone();
        tasks.spawn(engine.supervise("forecast_upkeep", move |_| upkeep::run(own.clone())));
        tasks.spawn(engine.supervise("forecast_recorder", move |engine| {
            forecast_recorder::run(engine, simulated.clone())
        }));
        tasks.spawn(engine.supervise("sla_recorder", sla_recorder::run));
        let monitor = Self {
            engine: engine.clone(),
            live_forecasts,
            bases,
            basis_requests,
            pending_questions: Arc::new(Semaphore::new(MAX_PENDING_QUESTIONS)),
            answerer: Arc::default(),
            findings,
            readings,
        };
        (monitor, tasks)
    }

    /// Answers a question with the latest forecast's input and random draws, one at a time. Its
    /// simulations pause while a forecast is being refreshed.
    pub async fn ask(&self, question: Question) -> Result<Answer, EngineError> {
        let unavailable = |cause: &str| EngineError::Unavailable(cause.to_owned());
        let pending = PendingQuestion::prepare(&self.engine, question).await?;
        let _place = (self.pending_questions.try_acquire())
            .map_err(|_| unavailable("too many questions are waiting; try again shortly"))?;
        let answer = timeout(ANSWER_TIMEOUT, async {
            let mut answerer = Arc::clone(&self.answerer).lock_owned().await;
            let basis = self.current_basis().await?;
            let answer = move || answerer.answer(pending, &basis);
            background::run(Work::Question, answer).await.ok()
        });
        Ok(answer.await.ok().flatten().ok_or_else(|| {
            unavailable("there is no forecast to answer from; try again shortly")
        })??)
    }

    /// Waits for a refresh that is due only if that is quick, or will show a failure.
    async fn current_basis(&self) -> Option<Arc<Basis>> {
        let is_provisional = self.latest().is_some_and(|latest| latest.provisional_at.is_some());
        let latest = self.bases.borrow().clone();
        if let Some(basis) = latest.filter(|basis| !basis.forecast.is_cheap() && !is_provisional) {
            return Some(basis);
        }
        let (request, basis) = oneshot::channel();
        self.basis_requests.send(request).await.ok()?;
        basis.await.ok()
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
