//! Keeps the models up to date: fitted from the store once, then taught each attempt as it ends.

use std::collections::HashMap;
use std::hash::{BuildHasher as _, BuildHasherDefault, DefaultHasher};
use std::pin::pin;

use futures_util::{StreamExt as _, TryStreamExt as _};
use landfall_engine::AttemptNotice;
use landfall_predictor::history::{FeatureValue, Status};
use landfall_predictor::model::{Days, Models, Observation, TaskKey};
use landfall_scheduler::time::{Millis, Moment};
use landfall_scheduler::workflow::Definitions;
use landfall_store::{AttemptStatus, Lesson, Origin, PastStatus, Store};
use tokio::task::spawn_blocking;

use crate::{MonitorError, records};

/// As many as the models remember of a task.
const RUNS_LEARNED: u32 = 128;
const LESSONS_AT_ONCE: usize = 4096;
/// An attempt that comes later than this after a failure is a repair, not a retry.
const LONGEST_RETRY: Millis = Millis::days(1);

pub struct Learner {
    pub models: Models,
    basis: Basis,
    /// Attempts that had ended by then came from the store.
    fitted_until: Moment,
    /// For each instance whose last attempt failed: its failures so far, and when the last ended.
    failing: HashMap<(u64, TaskKey), (u16, Moment)>,
}

/// What a fit depends on, besides the attempts. When it changes, the models are fitted again.
#[derive(Debug, PartialEq)]
pub struct Basis {
    last_import: Option<Moment>,
    days: Days,
    /// Today's names by former ones, for history that was imported under those.
    workflows: HashMap<String, String>,
    tasks: HashMap<(String, String), (String, String)>,
}

impl Learner {
    pub async fn fit(store: &Store, basis: Basis, until: Moment) -> Result<Self, MonitorError> {
        let (models, failing) = (Models::new(basis.days.clone()), HashMap::new());
        let mut learner = Self { models, basis, fitted_until: until, failing };
        let lessons = store.lessons(RUNS_LEARNED, until).await?;
        let mut batches = pin!(lessons.try_chunks(LESSONS_AT_ONCE));
        while let Some(batch) = batches.next().await {
            let batch = batch.map_err(|error| error.1)?;
            learner = spawn_blocking(move || learner.taught(batch)).await?;
        }
        Ok(learner)
    }

    pub fn rests_on(&self, basis: &Basis) -> bool {
        self.basis == *basis
    }

    /// The lesson in an attempt that has ended, unless it is known already or was only a test.
    pub fn lesson(&self, AttemptNotice { run, attempt, .. }: &AttemptNotice) -> Option<Lesson> {
        let ended_at = attempt.ended_at.filter(|&at| at > self.fitted_until)?;
        (run.origin != Origin::Test).then(|| Lesson {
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
        })
    }

    pub fn taught(mut self, lessons: Vec<Lesson>) -> Self {
        let Some(latest) = lessons.last().map(|lesson| lesson.ended_at) else { return self };
        lessons.into_iter().for_each(|lesson| self.learn(lesson));
        self.failing.retain(|_, (_, failed_at)| latest - *failed_at < LONGEST_RETRY);
        self
    }

    fn learn(&mut self, lesson: Lesson) {
        let Some(status) = records::status(lesson.status) else { return };
        let run = match lesson.run.parse() {
            Ok(id) if !lesson.imported => id,
            _ => BuildHasherDefault::<DefaultHasher>::new()
                .hash_one((lesson.scheduled_at, &lesson.run)),
        };
        let (workflow, task) = self.basis.current_name(lesson.workflow, lesson.task);
        let task = self.models.task(&workflow, &task);
        let retry = self.failing.remove(&(run, task));
        if status == Status::Failed {
            let failures = retry.map_or(1, |(failures, _)| failures.saturating_add(1));
            self.failing.insert((run, task), (failures, lesson.ended_at));
        }
        let named = lesson.features.iter().map(|(name, text)| (name, FeatureValue::of_text(text)));
        let features = self.models.features(named);
        self.models.learn(&Observation {
            task,
            run,
            tick: lesson.scheduled_at,
            started_at: lesson.started_at,
            ended_at: lesson.ended_at,
            status,
            retry,
            // Landfall starts a task as soon as it can, whatever the scheduler before it did.
            start_delay: None,
            features: &features,
            release: None,
            peak_memory: lesson.peak_memory,
        });
    }
}

impl Basis {
    pub fn of(definitions: &Definitions, days: Days, last_import: Option<Moment>) -> Self {
        let (mut workflows, mut tasks) = (HashMap::new(), HashMap::new());
        let is_in_use = |workflow: &str, task: &str| {
            let workflow = definitions.workflows.get(workflow);
            workflow.is_some_and(|it| it.tasks.iter().any(|it| it.name == task))
        };
        for (name, workflow) in &definitions.workflows {
            let formers = workflow.renamed_from.iter();
            let formers = formers.filter(|former| !definitions.workflows.contains_key(*former));
            workflows.extend(formers.map(|former| (former.clone(), name.clone())));
            for task in &workflow.tasks {
                for former in &task.renamed_from {
                    let (old_workflow, old_task) = former.split_once('/').unwrap_or((name, former));
                    if !is_in_use(old_workflow, old_task) {
                        let former = (old_workflow.to_owned(), old_task.to_owned());
                        tasks.insert(former, (name.clone(), task.name.clone()));
                    }
                }
            }
        }
        Self { last_import, days, workflows, tasks }
    }

    fn current_name(&self, workflow: String, task: String) -> (String, String) {
        let mut name = (workflow, task);
        if !self.tasks.contains_key(&name)
            && let Some(workflow) = self.workflows.get(&name.0)
        {
            name.0.clone_from(workflow);
        }
        self.tasks.get(&name).cloned().unwrap_or(name)
    }
}
