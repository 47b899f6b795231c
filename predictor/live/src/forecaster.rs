//! Forecasts the live state again whenever that is due, and answers questions in between.

use std::sync::Arc;
use std::time::Duration;

use landfall_engine::features::Features;
use landfall_engine::{
    AttemptEvent, ChangeCounters, Engine, EngineEvent, Snapshot, with_heap_trim,
};
use landfall_model::time::Moment;
use landfall_predictor::priority_planner::PriorityPlanner;
use landfall_scheduler::dispatch::Progress;
use landfall_store::{AttemptKey, Store, StoreError, Term, TrainingRow};
use tokio::sync::broadcast::error::{RecvError, TryRecvError};
use tokio::sync::{Mutex, broadcast, mpsc, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::evidence::Evidence;
use crate::learner::{Learner, RefitKey};
use crate::questions::PendingQuestion;
use crate::records::skip_rows;
use crate::refresh_interval::{RefreshTrigger, refresh_interval};
use crate::remedies::Remedies;
use crate::{
    Answer, Finding, ForecastError, LiveForecast, Question, Readings, background, progress,
};

/// How often to check the store for history imported by another process.
const IMPORT_POLL_INTERVAL: Duration = Duration::from_secs(3);
const ERROR_BACKOFF: Duration = Duration::from_secs(10);
/// A forecast faster than this is refreshed for each question, and waits for its remedies.
const CHEAP_FORECAST_TIME: Duration = Duration::from_millis(250);
const MAX_CACHED_ANSWERS: usize = 16;

/// Slower fits are logged.
const SLOW_FIT: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct Inputs {
    pub findings: watch::Receiver<Option<Arc<Vec<Finding>>>>,
    pub readings: watch::Receiver<Arc<Readings>>,
    /// Shared, so that it outlives a forecaster that crashes.
    pub questions: Arc<Mutex<mpsc::Receiver<PendingQuestion>>>,
}

struct Forecaster {
    engine: Engine,
    inputs: Inputs,
    events: broadcast::Receiver<EngineEvent>,
    change_counters: watch::Receiver<ChangeCounters>,
    /// `None` when the models must be fitted from the store.
    state: Option<ForecasterState>,
    /// The epoch of the leader term in which the models last learned.
    epoch: i64,
    last_import: Option<Moment>,
    pending_rows: Vec<TrainingRow>,
    /// The rows of attempts whose logs are yet to be searched for progress reports.
    unsearched_rows: Vec<(AttemptKey, TrainingRow)>,
    /// Attempt events may have been missed, so the store must be queried for them.
    has_missed_events: bool,
    /// Attempt features, including probe readings and progress reports, that are not yet stored.
    unsaved_features: Vec<(AttemptKey, Features)>,
    /// A question that arrived when a refresh was due anyway.
    postponed: Option<PendingQuestion>,
}

/// The state that the forecaster keeps between refreshes, and moves to a background thread.
struct ForecasterState {
    learner: Learner,
    planner: PriorityPlanner,
    evidence: Evidence,
    remedies: Remedies,
}

pub async fn run(
    engine: Engine,
    inputs: Inputs,
    live_forecasts: watch::Sender<Option<Arc<LiveForecast>>>,
) {
    let (events, change_counters) = (engine.events(), engine.change_counters());
    let (state, epoch, last_import, pending_rows, unsaved_features, postponed) = Default::default();
    let mut forecaster = Forecaster {
        engine,
        inputs,
        events,
        change_counters,
        state,
        epoch,
        last_import,
        pending_rows,
        unsearched_rows: Vec::new(),
        has_missed_events: false,
        unsaved_features,
        postponed,
    };
    loop {
        let seen = *forecaster.change_counters.borrow_and_update();
        match forecaster.refresh().await {
            Ok(Some(forecast)) => {
                let live_forecast = Arc::new(forecast);
                live_forecasts.send_replace(Some(Arc::clone(&live_forecast)));
                forecaster.wait(seen, Some(live_forecast)).await;
            }
            Ok(None) => {
                live_forecasts.send_if_modified(|latest| latest.take().is_some());
                forecaster.wait(seen, None).await;
            }
            Err(error) => {
                tracing::warn!("cannot forecast: {error}");
                sleep(ERROR_BACKOFF).await;
            }
        }
    }
}

impl Forecaster {
    /// `None` while there is nothing to forecast.
    async fn refresh(&mut self) -> Result<Option<LiveForecast>, ForecastError> {
        let Some(mut snapshot) = self.engine.view().await? else { return Ok(None) };
        let store = self.engine.store().clone();
        self.last_import = store.last_import().await?;
        let refit_key = RefitKey::of(&snapshot.project, self.last_import);
        // A standby learns from the store, and so keeps its models when it takes over.
        let is_same_term = [Term::NONE.epoch, snapshot.term.epoch].contains(&self.epoch);
        let is_usable = |state: &ForecasterState| {
            state.learner.is_usable(&refit_key, &snapshot.project, snapshot.at)
        };
        if !(is_same_term && self.state.as_ref().is_some_and(is_usable)) {
            self.fit(&store, &snapshot, refit_key).await?;
            // Fitting is slow, so take a new snapshot. Other changes wait for the next refresh, or
            // a busy service would never forecast.
            let Some(later) = self.engine.view().await? else { return Ok(None) };
            snapshot = later;
        }
        for _ in 0..self.events.len() {
            match self.events.try_recv() {
                Ok(event) => self.on_event(Ok(event)),
                Err(TryRecvError::Lagged(count)) => self.on_event(Err(RecvError::Lagged(count))),
                Err(_) => break,
            }
        }
        self.add_progress_reports(&store).await?;
        self.store_features(&store, snapshot.term).await;
        let Some(state) = &mut self.state else { return Ok(None) };
        if self.has_missed_events || self.epoch == Term::NONE.epoch {
            // Rows from events include probe readings, so they go before the store's copies.
            self.pending_rows.extend(state.learner.catch_up(&store, snapshot.at).await?);
            state.evidence.forget_outputs();
        }
        self.pending_rows.sort_by_key(|row| row.ended_at);
        (self.epoch, self.has_missed_events) = (snapshot.term.epoch, false);
        state.evidence.findings = self.inputs.findings.borrow_and_update().clone();
        state.evidence.readings = self.inputs.readings.borrow_and_update().clone();
        state.evidence.refresh(&store, &snapshot).await?;
        let rows = std::mem::take(&mut self.pending_rows);
        let made = self.run_in_background(
            move |ForecasterState { learner, planner, evidence, remedies }| {
                learner.sync_project(&snapshot.project, snapshot.at);
                learner.learn_all(rows, Some(&snapshot));
                learner.set_complete_until(snapshot.at);
                let mut forecast =
                    LiveForecast::of(snapshot, &mut learner.models, planner, evidence)?;
                forecast.fast_successes.clone_from(&learner.fast_successes);
                remedies.refresh(&forecast, &learner.models, forecast.took < CHEAP_FORECAST_TIME);
                Ok::<_, ForecastError>(forecast)
            },
        );
        let Some(forecast) = made.await?.transpose()? else { return Ok(None) };
        if let Some(priorities) = &forecast.priority_plan {
            self.engine.prioritize(&forecast.snapshot.graph, priorities.order.clone());
        }
        Ok(Some(forecast))
    }

    async fn fit(
        &mut self,
        store: &Store,
        snapshot: &Snapshot,
        refit_key: RefitKey,
    ) -> Result<(), ForecastError> {
        let planner = self.state.take().map(|state| state.planner).unwrap_or_default();
        // The fit reads the store, so that must first have all that events have brought.
        self.add_progress_reports(store).await?;
        self.store_features(store, snapshot.term).await;
        (self.pending_rows, self.has_missed_events) = (Vec::new(), false);
        self.events = self.events.resubscribe();
        let began = Instant::now();
        let fitting = Learner::fit(store, &snapshot.project, refit_key, landfall_engine::now());
        let mut fitting = std::pin::pin!(fitting);
        let learner = match timeout(SLOW_FIT, &mut fitting).await {
            Ok(fitted) => fitted?,
            Err(_) => {
                tracing::info!("learning from the history; the next forecast waits for that");
                let learner = fitting.await?;
                tracing::info!("learned from the history in {} s", began.elapsed().as_secs());
                learner
            }
        };
        let (evidence, remedies) = Default::default();
        self.state = Some(ForecasterState { learner, planner, evidence, remedies });
        self.epoch = snapshot.term.epoch;
        Ok(())
    }

    /// Moves the unsearched rows to the pending ones, each with the reports in its log.
    async fn add_progress_reports(&mut self, store: &Store) -> Result<(), StoreError> {
        while let Some((attempt, row)) = self.unsearched_rows.last_mut() {
            let span = (row.started_at, row.ended_at);
            if let Some(reports) = progress::to_store(store, *attempt, span).await? {
                row.features.insert(progress::STORED_REPORTS.to_owned(), reports);
                self.unsaved_features.push((*attempt, row.features.clone()));
            }
            self.pending_rows.extend(self.unsearched_rows.pop().map(|(_, row)| row));
        }
        Ok(())
    }

    /// Stores the unsaved features. On failure, the next refresh retries.
    async fn store_features(&mut self, store: &Store, term: Term) {
        let stored = match term {
            Term::NONE => Err(StoreError::LeaseLost),
            term => store.set_features(term, &self.unsaved_features).await,
        };
        match stored {
            Ok(()) | Err(StoreError::LeaseLost) => self.unsaved_features.clear(),
            Err(error) => tracing::warn!("cannot store features, will retry: {error}"),
        }
    }

    /// `None` if the models must first be fitted again.
    async fn run_in_background<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut ForecasterState) -> T + Send + 'static,
    ) -> Result<Option<T>, ForecastError> {
        let Some(mut state) = self.state.take() else { return Ok(None) };
        let job = move || (with_heap_trim(|| work(&mut state)), state);
        let (result, state) = background::run(job).await?;
        self.state = Some(state);
        Ok(Some(result))
    }

    /// Waits until the next forecast is due, based on the changes since `seen`.
    async fn wait(&mut self, seen: ChangeCounters, live_forecast: Option<Arc<LiveForecast>>) {
        let (began, mut answers) = (Instant::now(), Vec::new());
        let mut next_poll = began + IMPORT_POLL_INTERVAL;
        let (mut trigger, took) =
            live_forecast.as_ref().map_or((RefreshTrigger::Running, Duration::ZERO), |latest| {
                (idle_trigger(latest), latest.took)
            });
        if let Some(live_forecast) = &live_forecast {
            if let Some(pending) = self.postponed.take() {
                self.answer(pending, live_forecast, &mut answers).await;
            }
            if took >= CHEAP_FORECAST_TIME
                && self.change_counters.borrow().failures == seen.failures
            {
                let own = Arc::clone(live_forecast);
                let _ = self
                    .run_in_background(move |state| {
                        state.remedies.refresh(&own, &state.learner.models, true)
                    })
                    .await;
            }
        }
        if !self.unsaved_features.is_empty() {
            trigger = trigger.max(RefreshTrigger::Running);
        }
        let questions = Arc::clone(&self.inputs.questions);
        let mut questions = questions.lock().await;
        loop {
            let counters = *self.change_counters.borrow_and_update();
            if counters.failures != seen.failures {
                trigger = RefreshTrigger::Failure;
            } else if counters.changes != seen.changes
                || self.state.is_none() && live_forecast.is_some()
            {
                trigger = trigger.max(RefreshTrigger::Change);
            }
            let can_answer = live_forecast.is_some() && self.state.is_some();
            tokio::select! {
                biased;
                () = sleep_until(began + refresh_interval(trigger, took)) => return,
                event = self.events.recv() => self.on_event(event),
                Ok(()) = self.change_counters.changed() => {}
                Ok(()) = self.inputs.findings.changed() => trigger = trigger.max(RefreshTrigger::Change),
                Ok(()) = self.inputs.readings.changed() => trigger = trigger.max(RefreshTrigger::Change),
                Some(pending) = questions.recv(), if can_answer => match &live_forecast {
                    Some(live_forecast) if trigger < RefreshTrigger::Change || took >= CHEAP_FORECAST_TIME => {
                        self.answer(pending, live_forecast, &mut answers).await;
                    }
                    _ => return self.postponed = Some(pending),
                },
                () = sleep_until(next_poll) => {
                    next_poll += IMPORT_POLL_INTERVAL;
                    let last_import = self.engine.store().last_import().await;
                    if last_import.is_ok_and(|last| last != self.last_import) {
                        trigger = trigger.max(RefreshTrigger::Change);
                    }
                }
            }
        }
    }

    /// Answers a question. `cache` holds this forecast's answers, since pages repeat questions.
    async fn answer(
        &mut self,
        pending: PendingQuestion,
        forecast: &Arc<LiveForecast>,
        cache: &mut Vec<(Question, Answer)>,
    ) {
        if let Some((_, answer)) = cache.iter().find(|(question, _)| *question == pending.question)
        {
            return drop(pending.reply.send(Ok(answer.clone())));
        }
        if pending.reply.is_closed() {
            return;
        }
        let forecast = Arc::clone(forecast);
        let work = self.run_in_background(move |state| {
            (pending.answer(&forecast, &mut state.learner.models, &state.evidence), pending)
        });
        if let Ok(Some((answer, PendingQuestion { question, reply, .. }))) = work.await {
            cache.truncate(MAX_CACHED_ANSWERS - 1);
            cache.splice(..0, answer.iter().map(|answer| (question.clone(), answer.clone())));
            drop(reply.send(answer));
        }
    }

    fn on_event(&mut self, event: Result<EngineEvent, RecvError>) {
        match (event, &mut self.state) {
            (Ok(EngineEvent::AttemptEnded(ended)), Some(state)) => {
                let (AttemptEvent { run, attempt, .. }, readings) =
                    (&*ended, self.inputs.readings.borrow());
                state.evidence.on_attempt_ended(&ended);
                let Some(mut row) = state.learner.training_row(&ended) else { return };
                if let Some(read) =
                    readings.get(&attempt.run).and_then(|tasks| tasks.get(&attempt.task))
                {
                    row.features.extend(read.clone());
                    self.unsaved_features.push((attempt.id, row.features.clone()));
                }
                match run.source.is_none() && progress::may_have_reports(attempt) {
                    true => self.unsearched_rows.push((attempt.id, row)),
                    false => self.pending_rows.push(row),
                }
            }
            (Ok(EngineEvent::Skipped(skipped)), Some(_)) => {
                self.pending_rows.extend(skip_rows(&skipped));
            }
            (Ok(_), _) => {}
            (Err(_), _) => self.has_missed_events = true,
        }
    }
}

fn idle_trigger(forecast: &LiveForecast) -> RefreshTrigger {
    let dispatcher = &forecast.snapshot.dispatcher;
    let is_running = |instance| matches!(dispatcher.progress(instance), Progress::Running { .. });
    if dispatcher.plan().instances().any(is_running) {
        RefreshTrigger::Running
    } else {
        RefreshTrigger::None
    }
}
