//! Starts the forecast's loops, and gives access to their results.

use std::sync::Arc;
use std::time::Duration;

use landfall_engine::{Engine, EngineError};
use tokio::sync::{Mutex, mpsc, oneshot, watch};
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::questions::PendingQuestion;
use crate::{
    Answer, Finding, LiveForecast, Question, Readings, forecast_recorder, forecaster, sla_recorder,
};

const ANSWER_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_PENDING_QUESTIONS: usize = 64;

/// Reads the latest forecast, and asks questions about it. Cheap to clone.
#[derive(Clone)]
pub struct Monitor {
    engine: Engine,
    question_sender: mpsc::Sender<PendingQuestion>,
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

    /// Answers a question with the latest forecast's input and random draws, one at a time.
    pub async fn ask(&self, question: Question) -> Result<Answer, EngineError> {
        let unavailable = |cause: &str| EngineError::Unavailable(cause.to_owned());
        let (reply, answer) = oneshot::channel();
        let pending = PendingQuestion::prepare(&self.engine, question, reply).await?;
        self.question_sender
            .try_send(pending)
            .map_err(|_| unavailable("too many questions are waiting; try again shortly"))?;
        let answer = timeout(ANSWER_TIMEOUT, answer).await.ok().and_then(Result::ok);
        Ok(answer.ok_or_else(|| {
            unavailable("there is no forecast to answer from; try again shortly")
        })??)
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
