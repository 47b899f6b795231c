//! Keeps the models up to date: fitted from the store once, then updated as each attempt ends.

mod activity;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::hash::{BuildHasher as _, BuildHasherDefault, DefaultHasher, Hash};
use std::pin::pin;
use std::sync::{Arc, Weak};

use futures_util::{StreamExt as _, TryStreamExt as _};
use landfall_engine::features::START_DELAY;
use landfall_engine::{AttemptEvent, Snapshot};
use landfall_model::state::AttemptStatus;
use landfall_model::time::{Millis, Moment};
use landfall_predictor::former_names::FormerNames;
use landfall_predictor::model::{ModelSettings, Models, Observation, Span, TaskKey};
use landfall_project::Project;
use landfall_scheduler::dispatch::Progress;
use landfall_scheduler::fan_out::split_item_name;
use landfall_store::{Origin, RunKey, Store, TrainingRow};
use serde::{Deserialize, Serialize};

use crate::ForecastError;
use crate::background::{Work, run_supervised};
use crate::evidence::interned;
use crate::live_forecast::{EVENT_FIRING_WINDOW, FastSuccess};
use crate::profiles::{model_settings, task_profile};
use crate::progress::stored_reports;

use activity::Activity;

/// Matches the models' history window.
const TRAINING_RUNS_PER_TASK: u32 = 128;
const TRAINING_BATCH_SIZE: usize = 4096;
/// An attempt that starts longer than this after a failure is a manual rerun, not a retry.
const MAX_RETRY_GAP: Millis = Millis::days(1);
/// An attempt's end may be committed this long after its timestamp.
const OVERLAP: Millis = Millis::minutes(2);
/// How long attempts of deleted tasks stay in the training data, for new tasks and rollbacks.
const DELETED_TASK_RETENTION: Millis = Millis::days(35);
/// A refit drops deleted tasks. It runs once the task count grows by 25% and at least this much.
const MIN_GROWTH_FOR_REFIT: usize = 100;

#[derive(Clone, Serialize, Deserialize)]
pub struct Learner {
    pub models: Models,
    #[serde(skip)]
    refit_key: RefitKey,
    activity: Activity,
    /// What the models have learned as work no longer is.
    has_contention_changed: bool,
    /// The project from which the models last read each task's profile.
    #[serde(skip)]
    project: Weak<Project>,
    /// The names of observed workflows. `None` if no task of the project has a start delay.
    observed: Option<BTreeSet<String>>,
    /// The hashes of the tasks that a condition may skip.
    branch_tasks: HashSet<u64>,
    pub fast_successes: Vec<FastSuccess>,
    fitted_at: Moment,
    tasks_after_fit: usize,
    /// The hashes of the deleted tasks whose attempts the fit left out.
    excluded_tasks: HashSet<u64>,
    /// All attempts committed by this time have been learned.
    complete_until: Moment,
    /// The ends and hashes of attempts that may arrive again, from an event or the store.
    recent: BTreeSet<(Moment, u64)>,
    /// For each instance whose last attempt failed: its failures so far, and when the last ended.
    failing: HashMap<(u64, TaskKey), (u16, Moment)>,
}

/// What a fit depends on, besides the attempts. When it changes, the models are fitted again.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RefitKey {
    last_import: Option<Moment>,
    settings: ModelSettings,
    has_start_delays: bool,
    /// For history imported under old names.
    names: FormerNames,
}

impl Learner {
    pub async fn fit(
        store: &Store,
        project: &Arc<Project>,
        refit_key: RefitKey,
        until: Moment,
    ) -> Result<Self, ForecastError> {
        let (models, failing) = (Models::new(refit_key.settings.clone()), HashMap::new());
        let mut learner = Self {
            models,
            refit_key,
            activity: Activity::default(),
            has_contention_changed: false,
            project: Weak::new(),
            observed: None,
            branch_tasks: HashSet::new(),
            fast_successes: Vec::new(),
            fitted_at: until,
            tasks_after_fit: 0,
            excluded_tasks: HashSet::new(),
            complete_until: until,
            recent: BTreeSet::new(),
            failing,
        };
        learner.sync_project(project, until);
        learner = learner.read_history(store, project, Self::add_and_learn).await?;
        learner = run_supervised(Work::Forecast, move || learner.with_first_contention()).await?;
        // Work can be told from slowdown only once contention is known, so learn everything again.
        if !learner.models.contention().is_empty() {
            learner = learner.read_history(store, project, Self::learn_rows).await?;
        }
        learner.activity.trim(&learner.models);
        learner.tasks_after_fit = learner.models.task_count();
        Ok(learner)
    }

    /// Completes a deserialised learner with the key that it was fitted under.
    pub fn with_refit_key(self, refit_key: RefitKey) -> Self {
        Self { models: self.models.with_settings(refit_key.settings.clone()), refit_key, ..self }
    }

    pub fn refit_key(&self) -> &RefitKey {
        &self.refit_key
    }

    pub fn complete_until(&self) -> Moment {
        self.complete_until
    }

    pub fn learned_attempts(&self) -> usize {
        self.activity.count
    }

    async fn read_history(
        mut self,
        store: &Store,
        project: &Project,
        learn: fn(&mut Self, Vec<TrainingRow>),
    ) -> Result<Self, ForecastError> {
        let rows = store.training_rows(TRAINING_RUNS_PER_TASK, self.fitted_at).await?;
        let mut batches = pin!(rows.try_chunks(TRAINING_BATCH_SIZE));
        let mut next = batches.next().await;
        let current: HashSet<_> = task_hashes(project).collect();
        self.recent.clear();
        while let Some(batch) = next {
            let mut batch = batch.map_err(|error| error.1)?;
            batch.retain(|row| {
                let (workflow, task) = self.refit_key.names.task(&row.workflow, &row.task);
                let task = hash((workflow, project.task_with_item(workflow, task).unwrap_or(task)));
                let is_kept = current.contains(&task)
                    || self.fitted_at - row.ended_at < DELETED_TASK_RETENTION;
                self.excluded_tasks.extend((!is_kept).then_some(task));
                is_kept && self.is_new(row)
            });
            let learning = run_supervised(Work::Forecast, move || {
                learn(&mut self, batch);
                self
            });
            let learned;
            (learned, next) = tokio::join!(learning, batches.next());
            self = learned?;
        }
        Ok(self)
    }

    fn with_first_contention(mut self) -> Self {
        let contention = self.activity.fit(&self.models);
        if !contention.is_empty() {
            self.models.reset(None);
            (self.failing, self.fast_successes) = Default::default();
        }
        self.models.set_contention(contention);
        self.activity.report(&mut self.models, Moment(i64::MIN), &[]);
        self
    }

    /// Updates each task's profile, and drops old fast successes.
    pub fn sync_project(&mut self, project: &Arc<Project>, now: Moment) {
        self.fast_successes.retain(|success| now - success.ended_at < EVENT_FIRING_WINDOW);
        if std::mem::replace(&mut self.project, Arc::downgrade(project)).ptr_eq(&self.project) {
            return;
        }
        let observed =
            project.definitions.workflows.values().filter(|workflow| workflow.observed.is_some());
        let has_delays = has_start_delays(project);
        self.observed =
            has_delays.then(|| observed.map(|workflow| workflow.name.clone()).collect());
        self.branch_tasks.clear();
        for workflow in project.definitions.workflows.values() {
            for task in &workflow.tasks {
                self.branch_tasks
                    .extend(task.is_on_branch().then(|| hash((&*workflow.name, &*task.name))));
                let key = self.models.task(&workflow.name, &task.name);
                self.models.describe(key, task_profile(project, workflow, task));
            }
        }
    }

    /// Returns false if the models must be refitted.
    pub fn is_usable(&self, refit_key: &RefitKey, project: &Arc<Project>, now: Moment) -> bool {
        let allowed = self.tasks_after_fit + MIN_GROWTH_FOR_REFIT.max(self.tasks_after_fit / 4);
        let has_grown =
            self.models.task_count() > allowed && now - self.fitted_at >= Millis::days(1);
        let is_task_back = !self.project.ptr_eq(&Arc::downgrade(project))
            && task_hashes(project).any(|task| self.excluded_tasks.contains(&task));
        self.refit_key == *refit_key && !self.has_contention_changed && !has_grown && !is_task_back
    }

    /// Returns the training rows that a node may have missed.
    pub async fn catch_up(
        &self,
        store: &Store,
        until: Moment,
    ) -> Result<Vec<TrainingRow>, ForecastError> {
        Ok(store.new_training_rows(self.complete_until - OVERLAP, until).await?)
    }

    pub fn set_complete_until(&mut self, until: Moment) {
        self.complete_until = self.complete_until.max(until);
        self.recent = self.recent.split_off(&(self.complete_until - OVERLAP, 0));
    }

    /// Returns an ended attempt's training row, unless the fit included it or it was a test.
    pub fn training_row(
        &self,
        AttemptEvent { run, attempt, .. }: &AttemptEvent,
    ) -> Option<TrainingRow> {
        let ended_at =
            attempt.ended_at.filter(|&at| at > self.fitted_at - OVERLAP || run.source.is_some())?;
        // Only a sensor's last poke shows how long it waited.
        let is_over = attempt.status != AttemptStatus::Deferred;
        (is_over && run.origin != Origin::Test).then(|| TrainingRow {
            workflow: run.workflow.clone(),
            task: attempt.task.clone(),
            scheduled_at: run.tick,
            run: run.id.to_string(),
            imported: false,
            started_at: attempt.started_at,
            ended_at,
            status: attempt.status.in_history(),
            features: attempt.features.clone(),
            peak_memory: attempt.peak_memory,
            start_delay: Some(attempt.started_at - attempt.ready_at),
        })
    }

    /// Learns attempts that have just ended, beside those that `snapshot` shows running.
    pub fn learn_all(&mut self, mut rows: Vec<TrainingRow>, snapshot: Option<&Snapshot>) {
        rows.retain(|row| self.is_new(row));
        self.add_activity(&rows);
        if self.activity.is_fit_due(&self.models) {
            let contention = self.activity.fit(&self.models);
            match contention.is_like(self.models.contention()) {
                true => self.models.set_contention(contention),
                false => self.has_contention_changed = true,
            }
            self.activity.trim(&self.models);
        }
        let running = snapshot.map_or_else(Vec::new, |snapshot| self.running_spans(snapshot));
        let starts =
            rows.iter().map(|row| row.started_at).chain(running.iter().map(|span| span.start));
        if let Some(since) = starts.min() {
            self.activity.report(&mut self.models, since, &running);
        }
        self.learn_rows(rows);
    }

    fn running_spans(&mut self, Snapshot { graph, dispatcher, at, .. }: &Snapshot) -> Vec<Span> {
        let running = graph.plan().instances().filter_map(|instance| {
            let Progress::Running { since, .. } = dispatcher.progress(instance) else {
                return None;
            };
            let task =
                self.models.task(&graph.run_of(instance).workflow.name, &graph.task(instance).name);
            Some(Span { task, start: since, end: *at, succeeded: false })
        });
        running.collect()
    }

    /// Whether a skip is a branch that was not taken. Landfall's other skips follow from rules that
    /// the simulation applies, or from a user's mark.
    fn is_branch(&self, row: &TrainingRow) -> bool {
        let is_observed = self.observed.as_ref().is_some_and(|names| names.contains(&row.workflow));
        let task = || hash(self.refit_key.names.task(&row.workflow, &row.task));
        row.imported || is_observed || self.branch_tasks.contains(&task())
    }

    /// Returns whether a row is to be learned and has not been, and remembers it.
    fn is_new(&mut self, row: &TrainingRow) -> bool {
        if row.status == AttemptStatus::Skipped && !self.is_branch(row) {
            return false;
        }
        let may_be_duplicate = !row.imported && row.ended_at >= self.complete_until - OVERLAP;
        let identity = (row.ended_at, hash((&row.run, &row.task, row.started_at)));
        row.status != AttemptStatus::Running && (!may_be_duplicate || self.recent.insert(identity))
    }

    fn add_and_learn(&mut self, rows: Vec<TrainingRow>) {
        self.add_activity(&rows);
        self.learn_rows(rows);
    }

    fn add_activity(&mut self, rows: &[TrainingRow]) {
        for row in rows {
            let (workflow, name) = self.refit_key.names.task(&row.workflow, &row.task);
            let (task, succeeded) =
                (self.models.task(workflow, name), row.status == AttemptStatus::Success);
            self.activity.push(Span { task, start: row.started_at, end: row.ended_at, succeeded });
        }
    }

    fn learn_rows(&mut self, mut rows: Vec<TrainingRow>) {
        let Some(latest) = rows.last().map(|row| row.ended_at) else {
            return;
        };
        for tied in rows.chunk_by_mut(|one, next| one.ended_at == next.ended_at) {
            tied.sort_by_key(|row| split_item_name(&row.task).is_none());
        }
        rows.into_iter().for_each(|row| self.learn(row));
        self.failing.retain(|_, (_, failed_at)| latest - *failed_at < MAX_RETRY_GAP);
    }

    /// Returns the start delay to learn. Tasks on Landfall's own workers learn zero, so that they
    /// do not inherit the delays of observed workflows or of containers.
    fn start_delay(&self, workflow: &str, row: &TrainingRow) -> Option<Millis> {
        if self.observed.as_ref()?.contains(workflow) {
            return row.start_delay;
        }
        let pending = row.features.get(START_DELAY).and_then(|text| text.parse().ok());
        Some(pending.map_or(Millis::ZERO, Millis))
    }

    fn learn(&mut self, row: TrainingRow) {
        let status = row.status;
        let run = match row.run.parse() {
            Ok(id) if !row.imported => id,
            _ => hash((row.scheduled_at, &row.run)),
        };
        let (workflow, name) = self.refit_key.names.task(&row.workflow, &row.task);
        let task = self.models.task(workflow, name);
        let retry = self.failing.remove(&(run, task));
        if status == AttemptStatus::Failed {
            let failures = retry.map_or(1, |(failures, _)| failures.saturating_add(1));
            self.failing.insert((run, task), (failures, row.ended_at));
        }
        let start_delay = self.start_delay(workflow, &row);
        let (features, release) = interned(&row.features, &mut self.models);
        self.models.learn(&Observation {
            task,
            run,
            tick: row.scheduled_at,
            started_at: row.started_at,
            ended_at: row.ended_at,
            status,
            retry,
            start_delay,
            features: &features,
            release,
            peak_memory: row.peak_memory,
            progress: &stored_reports(&row.features),
        });
        let is_recent = status == AttemptStatus::Success
            && !row.imported
            && self.complete_until - row.ended_at < EVENT_FIRING_WINDOW;
        if let Some(usual) = is_recent.then(|| self.models.suspiciously_fast(task, run)).flatten() {
            let project = self.project.upgrade();
            let tasks = project
                .iter()
                .filter_map(|project| project.definitions.workflows.get(workflow))
                .flat_map(|definition| &definition.tasks);
            self.fast_successes.push(FastSuccess {
                run: RunKey(run as i64),
                workflow: workflow.to_owned(),
                task: name.to_owned(),
                owner: { tasks }
                    .find(|candidate| candidate.name == name)
                    .and_then(|candidate| candidate.owner.clone()),
                took: row.ended_at - row.started_at,
                usual: Millis::from_seconds(usual.into()),
                ended_at: row.ended_at,
            });
        }
    }
}

fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}

fn task_hashes(project: &Project) -> impl Iterator<Item = u64> {
    let workflows = project.definitions.workflows.values();
    workflows.flat_map(|workflow| {
        workflow.tasks.iter().map(|task| hash((workflow.name.as_str(), task.name.as_str())))
    })
}

fn has_start_delays(project: &Project) -> bool {
    let mut tasks = project.details.values().flat_map(|workflow| workflow.tasks.values());
    !project.settings.sources.is_empty() || tasks.any(|task| task.action.is_remote())
}

impl RefitKey {
    pub fn of(project: &Project, last_import: Option<Moment>) -> Self {
        Self {
            last_import,
            settings: model_settings(project),
            has_start_delays: has_start_delays(project),
            names: FormerNames::of(&project.definitions),
        }
    }
}

#[cfg(test)]
mod tests;
