//! Forecasts the live state again whenever that is due.

use std::sync::Arc;
use std::time::Duration;

use landfall_engine::features::Features;
use landfall_engine::{AttemptEvent, ChangeCounters, Engine, EngineEvent, Snapshot};
use landfall_model::time::Moment;
use landfall_predictor::priority_planner::PriorityPlanner;
use landfall_scheduler::dispatch::Progress;
use landfall_store::{AttemptKey, Location, Store, StoreError, Term, TrainingRow};
use tokio::sync::broadcast::error::{RecvError, TryRecvError};
use tokio::sync::{Mutex, broadcast, mpsc, oneshot, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::background::{self, Work};
use crate::basis::{Basis, LastingResults};
use crate::evidence::Evidence;
use crate::learner::{Learner, RefitKey};
use crate::model_cache::ModelCache;
use crate::records::skip_rows;
use crate::refresh_interval::{RefreshTrigger, refresh_interval};
use crate::{Finding, ForecastError, LiveForecast, Readings, progress};

/// How often to check the store for history imported by another process.
const IMPORT_POLL_INTERVAL: Duration = Duration::from_secs(3);
const ERROR_BACKOFF: Duration = Duration::from_secs(10);

/// Slower fits are logged.
const SLOW_FIT: Duration = Duration::from_secs(3);

/// A question's request for a forecast that is up to date.
pub type BasisRequest = oneshot::Sender<Arc<Basis>>;

#[derive(Clone, Default)]
pub struct Outputs {
    pub forecasts: watch::Sender<Option<Arc<LiveForecast>>>,
    /// Empty during a fit, so that the old models are freed.
    pub bases: watch::Sender<Option<Arc<Basis>>>,
}

#[derive(Clone)]
pub struct Inputs {
    pub findings: watch::Receiver<Option<Arc<Vec<Finding>>>>,
    pub readings: watch::Receiver<Arc<Readings>>,
    /// Shared, so that it outlives a forecaster that crashes.
    pub requests: Arc<Mutex<mpsc::Receiver<BasisRequest>>>,
}

struct Forecaster {
    engine: Engine,
    inputs: Inputs,
    outputs: Outputs,
    model_cache: ModelCache,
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
    /// Requests that wait for the next refresh.
    postponed: Vec<BasisRequest>,
}

/// The state that the forecaster keeps between refreshes, and moves to a background thread.
struct ForecasterState {
    learner: Learner,
    planner: PriorityPlanner,
    evidence: Evidence,
    results: Arc<LastingResults>,
}

pub async fn run(engine: Engine, inputs: Inputs, outputs: Outputs) {
    let model_cache = ModelCache::new(&Location::state_folder(&engine.settings().project_folder));
    let (events, change_counters) = (engine.events(), engine.change_counters());
    let (state, epoch, last_import, pending_rows, unsaved_features, postponed) = Default::default();
    let mut forecaster = Forecaster {
        engine,
        inputs,
        outputs,
        model_cache,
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
            Ok(basis) => {
                let basis = basis.map(Arc::new);
                let forecast = basis.as_ref().map(|basis| Arc::clone(&basis.forecast));
                forecaster.outputs.bases.send_replace(basis.clone());
                forecaster.outputs.forecasts.send_if_modified(|latest| {
                    std::mem::replace(latest, forecast).is_some() || latest.is_some()
                });
                forecaster.save_models().await;
                forecaster.wait(seen, basis).await;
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
    async fn refresh(&mut self) -> Result<Option<Basis>, ForecastError> {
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
            move |ForecasterState { learner, planner, evidence, results }| {
                learner.sync_project(&snapshot.project, snapshot.at);
                learner.learn_all(rows, Some(&snapshot));
                learner.set_complete_until(snapshot.at);
                let (budget, models) = (LiveForecast::budget(&snapshot), &mut learner.models);
                let (mut forecast, preparation) =
                    LiveForecast::with_preparation(budget, snapshot, models, planner, evidence)?;
                forecast.fast_successes.clone_from(&learner.fast_successes);
                results.remedies.publish(&forecast);
                if forecast.is_tiny() {
                    results.remedies.search(&forecast, models);
                    results.remedies.publish(&forecast);
                }
                Ok::<_, ForecastError>(Basis {
                    forecast: Arc::new(forecast),
                    models: models.clone(),
                    evidence: evidence.clone(),
                    preparation,
                    results: Arc::clone(results),
                })
            },
        );
        let Some(basis) = made.await?.transpose()? else { return Ok(None) };
        if let Some(priorities) = &basis.forecast.priority_plan {
            self.engine.prioritize(&basis.forecast.snapshot.graph, priorities.order.clone());
        }
        Ok(Some(basis))
    }

    async fn save_models(&mut self) {
        if let Some(state) = &self.state
            && let Err(error) =
                self.model_cache.save_if_due(self.engine.store(), &state.learner).await
        {
            tracing::warn!("cannot save the models, will retry: {error}");
        }
    }

    async fn fit(
        &mut self,
        store: &Store,
        snapshot: &Snapshot,
        refit_key: RefitKey,
    ) -> Result<(), ForecastError> {
        let planner = self.state.take().map(|state| state.planner).unwrap_or_default();
        self.outputs.bases.send_replace(None);
        // The fit reads the store, so that must first have all that events have brought.
        self.add_progress_reports(store).await?;
        self.store_features(store, snapshot.term).await;
        (self.pending_rows, self.has_missed_events) = (Vec::new(), false);
        self.events = self.events.resubscribe();
        let cached = self.model_cache.load(store, &refit_key, snapshot.at).await?;
        let cached = cached.filter(|own| own.is_usable(&refit_key, &snapshot.project, snapshot.at));
        self.has_missed_events = cached.is_some();
        let learner = match cached {
            Some(learner) => learner,
            None => {
                self.model_cache.expire();
                Self::fit_from_store(store, snapshot, refit_key).await?
            }
        };
        let (evidence, results) = Default::default();
        self.state = Some(ForecasterState { learner, planner, evidence, results });
        self.epoch = snapshot.term.epoch;
        Ok(())
    }

    async fn fit_from_store(
        store: &Store,
        snapshot: &Snapshot,
        refit_key: RefitKey,
    ) -> Result<Learner, ForecastError> {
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
        Ok(learner)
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
        let job = move || (work(&mut state), state);
        let (result, state) = background::run_supervised(Work::Forecast, job).await?;
        self.state = Some(state);
        Ok(Some(result))
    }

    /// Waits until the next forecast is due, based on the changes since `seen`.
    async fn wait(&mut self, seen: ChangeCounters, basis: Option<Arc<Basis>>) {
        let began = Instant::now();
        let mut next_poll = began + IMPORT_POLL_INTERVAL;
        let (mut trigger, took) =
            basis.as_ref().map_or((RefreshTrigger::Running, Duration::ZERO), |latest| {
                (idle_trigger(&latest.forecast), latest.forecast.took)
            });
        if let Some(basis) = &basis {
            self.postponed.drain(..).for_each(|request| drop(request.send(Arc::clone(basis))));
        }
        if !self.unsaved_features.is_empty() {
            trigger = trigger.max(RefreshTrigger::Running);
        }
        let requests = Arc::clone(&self.inputs.requests);
        let mut requests = requests.lock().await;
        loop {
            let counters = *self.change_counters.borrow_and_update();
            if counters.failures != seen.failures {
                trigger = RefreshTrigger::Failure;
            } else if counters.changes != seen.changes {
                trigger = trigger.max(RefreshTrigger::Change);
            }
            tokio::select! {
                biased;
                () = sleep_until(began + refresh_interval(trigger, took)) => return,
                event = self.events.recv() => self.on_event(event),
                Ok(()) = self.change_counters.changed() => {}
                Ok(()) = self.inputs.findings.changed() => trigger = trigger.max(RefreshTrigger::Change),
                Ok(()) = self.inputs.readings.changed() => trigger = trigger.max(RefreshTrigger::Change),
                Some(request) = requests.recv(), if basis.is_some() => {
                    let is_cheap = basis.as_ref().is_some_and(|basis| basis.forecast.is_cheap());
                    match (trigger, basis.clone()) {
                        (RefreshTrigger::Change | RefreshTrigger::Failure, _) if is_cheap => {
                            return self.postponed.push(request);
                        }
                        (RefreshTrigger::Failure, _) | (_, None) => self.postponed.push(request),
                        (_, Some(basis)) => drop(request.send(basis)),
                    }
                }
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
