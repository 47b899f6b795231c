//! Keeps the models up to date: fitted from the store once, then updated as each attempt ends.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::hash::{BuildHasher as _, BuildHasherDefault, DefaultHasher, Hash};
use std::pin::pin;
use std::sync::{Arc, Weak};

use futures_util::{StreamExt as _, TryStreamExt as _};
use landfall_engine::AttemptEvent;
use landfall_model::state::AttemptStatus;
use landfall_model::time::{Millis, Moment};
use landfall_predictor::former_names::FormerNames;
use landfall_predictor::model::{Days, Models, Observation, TaskKey};
use landfall_project::Project;
use landfall_store::{Origin, RunKey, Store, TrainingRow};

use crate::evidence::interned;
use crate::live_forecast::{EVENT_FIRING_WINDOW, FastSuccess};
use crate::{ForecastError, background};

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

pub struct Learner {
    pub models: Models,
    refit_key: RefitKey,
    /// The project from which the models last read each task's connections.
    project: Weak<Project>,
    /// The names of observed workflows. `None` if the project has no sources.
    observed: Option<BTreeSet<String>>,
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
#[derive(Debug, PartialEq)]
pub struct RefitKey {
    last_import: Option<Moment>,
    days: Days,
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
        let (models, failing) = (Models::new(refit_key.days.clone()), HashMap::new());
        let mut learner = Self {
            models,
            refit_key,
            project: Weak::new(),
            observed: None,
            fast_successes: Vec::new(),
            fitted_at: until,
            tasks_after_fit: 0,
            excluded_tasks: HashSet::new(),
            complete_until: until,
            recent: BTreeSet::new(),
            failing,
        };
        learner.sync_project(project, until);
        let rows = store.training_rows(TRAINING_RUNS_PER_TASK, until).await?;
        let mut batches = pin!(rows.try_chunks(TRAINING_BATCH_SIZE));
        let current: HashSet<_> = task_hashes(project).collect();
        while let Some(batch) = batches.next().await {
            let mut batch = batch.map_err(|error| error.1)?;
            batch.retain(|row| {
                let task = hash(learner.refit_key.names.task(&row.workflow, &row.task));
                let is_kept =
                    current.contains(&task) || until - row.ended_at < DELETED_TASK_RETENTION;
                learner.excluded_tasks.extend((!is_kept).then_some(task));
                is_kept
            });
            learner = background::run(move || {
                learner.learn_all(batch);
                learner
            })
            .await?;
        }
        learner.tasks_after_fit = learner.models.task_count();
        Ok(learner)
    }

    /// Updates each task's connections, and drops old fast successes.
    pub fn sync_project(&mut self, project: &Arc<Project>, now: Moment) {
        self.fast_successes.retain(|success| now - success.ended_at < EVENT_FIRING_WINDOW);
        if std::mem::replace(&mut self.project, Arc::downgrade(project)).ptr_eq(&self.project) {
            return;
        }
        let observed =
            project.definitions.workflows.values().filter(|workflow| workflow.observed.is_some());
        let has_sources = !project.settings.sources.is_empty();
        self.observed =
            has_sources.then(|| observed.map(|workflow| workflow.name.clone()).collect());
        for workflow in project.definitions.workflows.values() {
            for task in &workflow.tasks {
                let used = project
                    .task(&workflow.name, &task.name)
                    .into_iter()
                    .flat_map(|details| &details.uses.connections);
                let mut names: Vec<&str> =
                    used.map(|connection| connection.name.as_str()).collect();
                // A script names no connection, but its pool usually stands for one.
                if names.is_empty() {
                    names.extend(task.pool_names());
                }
                let key = self.models.task(&workflow.name, &task.name);
                self.models.set_connections(key, names);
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
        self.refit_key == *refit_key && !has_grown && !is_task_back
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

    pub fn learn_all(&mut self, rows: Vec<TrainingRow>) {
        let Some(latest) = rows.last().map(|row| row.ended_at) else {
            return;
        };
        rows.into_iter().for_each(|row| self.learn(row));
        self.failing.retain(|_, (_, failed_at)| latest - *failed_at < MAX_RETRY_GAP);
    }

    /// Returns the start delay to learn. Landfall's own tasks learn zero, so that they do not
    /// inherit the delays of observed workflows.
    fn start_delay(&self, workflow: &str, recorded: Option<Millis>) -> Option<Millis> {
        let observed = self.observed.as_ref()?;
        if observed.contains(workflow) { recorded } else { Some(Millis::ZERO) }
    }

    fn learn(&mut self, row: TrainingRow) {
        let status = row.status;
        if status == AttemptStatus::Running {
            return;
        }
        let identity = hash((&row.run, &row.task, row.started_at));
        let may_be_duplicate = !row.imported && row.ended_at >= self.complete_until - OVERLAP;
        if may_be_duplicate && !self.recent.insert((row.ended_at, identity)) {
            return;
        }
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
        let start_delay = self.start_delay(workflow, row.start_delay);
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

impl RefitKey {
    pub fn of(project: &Project, last_import: Option<Moment>) -> Self {
        let days = Days::new(project.definitions.timezone.clone(), &project.settings.calendars);
        Self { last_import, days, names: FormerNames::of(&project.definitions) }
    }
}

#[cfg(test)]
mod tests;
