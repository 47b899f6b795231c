//! Keeps the models up to date: fitted from the store once, then taught each attempt as it ends.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::hash::{BuildHasher as _, BuildHasherDefault, DefaultHasher, Hash};
use std::pin::pin;
use std::sync::{Arc, Weak};

use futures_util::{StreamExt as _, TryStreamExt as _};
use landfall_engine::AttemptNotice;
use landfall_predictor::former_names::FormerNames;
use landfall_predictor::history::Status;
use landfall_predictor::model::{Days, Models, Observation, TaskKey};
use landfall_project::Project;
use landfall_scheduler::time::{Millis, Moment};
use landfall_store::{AttemptStatus, Lesson, Origin, PastStatus, RunKey, Store};

use crate::alerts::LATELY;
use crate::evidence::interned;
use crate::outlook::Haste;
use crate::{MonitorError, background, records};

/// As many as the models remember of a task.
const RUNS_LEARNED: u32 = 128;
const LESSONS_AT_ONCE: usize = 4096;
/// An attempt that comes later than this after a failure is a repair, not a retry.
const LONGEST_RETRY: Millis = Millis::days(1);
/// An end may be committed this long after the time that it bears.
const OVERLAP: Millis = Millis::minutes(2);
/// A fit leaves out older attempts of tasks that the project no longer has. Until then they are
/// examples for new tasks, and a rollback finds them.
const DELETED_TASKS_KEPT: Millis = Millis::days(35);
/// Models are fitted anew, which drops those of deleted tasks, once there are a quarter more than
/// after the last fit, and at least so many more.
const LEAST_GROWTH_FOR_REFIT: usize = 100;

pub struct Learner {
    pub models: Models,
    basis: Basis,
    /// That whose connections the models know.
    project: Weak<Project>,
    /// The names of other schedulers' workflows. `None` if the project has no sources.
    observed: Option<BTreeSet<String>>,
    pub hasty: Vec<Haste>,
    fitted_at: Moment,
    tasks_after_fit: usize,
    /// The hashes of the deleted tasks whose attempts the fit left out.
    left_out: HashSet<u64>,
    /// Every attempt that had been committed by then is learned.
    complete_until: Moment,
    /// The ends and hashes of the attempts that may yet come again, from a notice or the store.
    recent: BTreeSet<(Moment, u64)>,
    /// For each instance whose last attempt failed: its failures so far, and when the last ended.
    failing: HashMap<(u64, TaskKey), (u16, Moment)>,
}

/// What a fit depends on, besides the attempts. When it changes, the models are fitted again.
#[derive(Debug, PartialEq)]
pub struct Basis {
    last_import: Option<Moment>,
    days: Days,
    /// For history that was imported under those.
    names: FormerNames,
}

impl Learner {
    pub async fn fit(
        store: &Store,
        project: &Arc<Project>,
        basis: Basis,
        until: Moment,
    ) -> Result<Self, MonitorError> {
        let (models, failing) = (Models::new(basis.days.clone()), HashMap::new());
        let mut learner = Self {
            models,
            basis,
            project: Weak::new(),
            observed: None,
            hasty: Vec::new(),
            fitted_at: until,
            tasks_after_fit: 0,
            left_out: HashSet::new(),
            complete_until: until,
            recent: BTreeSet::new(),
            failing,
        };
        learner.follow(project, until);
        let lessons = store.lessons(RUNS_LEARNED, until).await?;
        let mut batches = pin!(lessons.try_chunks(LESSONS_AT_ONCE));
        let current: HashSet<_> = task_hashes(project).collect();
        while let Some(batch) = batches.next().await {
            let mut batch = batch.map_err(|error| error.1)?;
            batch.retain(|lesson| {
                let task = hash(learner.basis.names.task(&lesson.workflow, &lesson.task));
                let is_kept =
                    current.contains(&task) || until - lesson.ended_at < DELETED_TASKS_KEPT;
                learner.left_out.extend((!is_kept).then_some(task));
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

    /// Takes in which connections each task uses now, and forgets what is no longer news.
    pub fn follow(&mut self, project: &Arc<Project>, now: Moment) {
        self.hasty.retain(|it| now - it.ended_at < LATELY);
        if std::mem::replace(&mut self.project, Arc::downgrade(project)).ptr_eq(&self.project) {
            return;
        }
        let observed = project.definitions.workflows.values().filter(|it| it.observed.is_some());
        let has_sources = !project.settings.sources.is_empty();
        self.observed = has_sources.then(|| observed.map(|it| it.name.clone()).collect());
        for workflow in project.definitions.workflows.values() {
            for task in &workflow.tasks {
                let used = project
                    .task(&workflow.name, &task.name)
                    .into_iter()
                    .flat_map(|it| &it.uses.connections);
                let mut names: Vec<&str> = used.map(|it| it.name.as_str()).collect();
                // A script names no connection, but its pool usually stands for one.
                if names.is_empty() {
                    names.extend(task.pool_names());
                }
                let key = self.models.task(&workflow.name, &task.name);
                self.models.connect(key, names);
            }
        }
    }

    /// Whether the models can go on learning, or must be fitted anew.
    pub fn is_usable(&self, basis: &Basis, project: &Arc<Project>, now: Moment) -> bool {
        let allowed = self.tasks_after_fit + LEAST_GROWTH_FOR_REFIT.max(self.tasks_after_fit / 4);
        let has_grown =
            self.models.task_count() > allowed && now - self.fitted_at >= Millis::days(1);
        let is_task_back = !self.project.ptr_eq(&Arc::downgrade(project))
            && task_hashes(project).any(|task| self.left_out.contains(&task));
        self.basis == *basis && !has_grown && !is_task_back
    }

    /// For a node that has not heard of every attempt: the lessons that it may lack.
    pub async fn catch_up(
        &self,
        store: &Store,
        until: Moment,
    ) -> Result<Vec<Lesson>, MonitorError> {
        Ok(store.new_lessons(self.complete_until - OVERLAP, until).await?)
    }

    pub fn note_complete_until(&mut self, until: Moment) {
        self.complete_until = self.complete_until.max(until);
        self.recent = self.recent.split_off(&(self.complete_until - OVERLAP, 0));
    }

    /// The lesson in an attempt that has ended, unless the fit had it or it was only a test.
    pub fn lesson(&self, AttemptNotice { run, attempt, .. }: &AttemptNotice) -> Option<Lesson> {
        let ended_at =
            attempt.ended_at.filter(|&at| at > self.fitted_at - OVERLAP || run.source.is_some())?;
        // Only a wait's last look tells how long it lasted.
        let is_over = attempt.status != AttemptStatus::Deferred;
        (is_over && run.origin != Origin::Test).then(|| Lesson {
            workflow: run.workflow.clone(),
            task: attempt.task.clone(),
            scheduled_at: run.tick,
            run: run.id.to_string(),
            imported: false,
            started_at: attempt.started_at,
            ended_at,
            status: match attempt.status {
                AttemptStatus::Success => PastStatus::Success,
                AttemptStatus::Failed | AttemptStatus::TimedOut => PastStatus::Failed,
                _ => PastStatus::Cancelled,
            },
            features: attempt.features.clone(),
            peak_memory: attempt.peak_memory,
            start_delay: Some(attempt.started_at - attempt.ready_at),
        })
    }

    pub fn learn_all(&mut self, lessons: Vec<Lesson>) {
        let Some(latest) = lessons.last().map(|lesson| lesson.ended_at) else { return };
        lessons.into_iter().for_each(|lesson| self.learn(lesson));
        self.failing.retain(|_, (_, failed_at)| latest - *failed_at < LONGEST_RETRY);
    }

    /// Landfall starts a task as soon as it can, whatever the scheduler before it did. Beside other
    /// schedulers that is learned too, or else its tasks would borrow their delays.
    fn start_delay(&self, workflow: &str, recorded: Option<Millis>) -> Option<Millis> {
        let observed = self.observed.as_ref()?;
        if observed.contains(workflow) { recorded } else { Some(Millis::ZERO) }
    }

    fn learn(&mut self, lesson: Lesson) {
        let Some(status) = records::status(lesson.status) else { return };
        let identity = hash((&lesson.run, &lesson.task, lesson.started_at));
        let may_come_twice = !lesson.imported && lesson.ended_at >= self.complete_until - OVERLAP;
        if may_come_twice && !self.recent.insert((lesson.ended_at, identity)) {
            return;
        }
        let run = match lesson.run.parse() {
            Ok(id) if !lesson.imported => id,
            _ => hash((lesson.scheduled_at, &lesson.run)),
        };
        let (workflow, name) = self.basis.names.task(&lesson.workflow, &lesson.task);
        let task = self.models.task(workflow, name);
        let retry = self.failing.remove(&(run, task));
        if status == Status::Failed {
            let failures = retry.map_or(1, |(failures, _)| failures.saturating_add(1));
            self.failing.insert((run, task), (failures, lesson.ended_at));
        }
        let start_delay = self.start_delay(workflow, lesson.start_delay);
        let (features, release) = interned(&lesson.features, &mut self.models);
        self.models.learn(&Observation {
            task,
            run,
            tick: lesson.scheduled_at,
            started_at: lesson.started_at,
            ended_at: lesson.ended_at,
            status,
            retry,
            start_delay,
            features: &features,
            release,
            peak_memory: lesson.peak_memory,
        });
        let is_news = status == Status::Success
            && !lesson.imported
            && self.complete_until - lesson.ended_at < LATELY;
        if let Some(usual) = is_news.then(|| self.models.suspiciously_fast(task, run)).flatten() {
            let project = self.project.upgrade();
            let tasks = project
                .iter()
                .filter_map(|it| it.definitions.workflows.get(workflow))
                .flat_map(|it| &it.tasks);
            self.hasty.push(Haste {
                run: RunKey(run as i64),
                workflow: workflow.to_owned(),
                task: name.to_owned(),
                owner: { tasks }.find(|it| it.name == name).and_then(|it| it.owner.clone()),
                took: lesson.ended_at - lesson.started_at,
                usual: Millis::from_seconds(usual.into()),
                ended_at: lesson.ended_at,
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

impl Basis {
    pub fn of(project: &Project, last_import: Option<Moment>) -> Self {
        let days = Days::new(project.definitions.timezone.clone(), &project.settings.calendars);
        Self { last_import, days, names: FormerNames::of(&project.definitions) }
    }
}

#[cfg(test)]
mod tests;
