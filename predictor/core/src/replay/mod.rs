//! Replays a history to any moment, giving the models and the simulation input as of then.
//!
//! A replay to a moment reads only the starts and ends up to that moment.

mod blocked;
mod calendar_input;
mod event_causes;
mod matching;
mod open_runs;
mod progress;
mod recorded_input;
mod scope;
mod training_rows;

use std::collections::HashSet;

use jiff::tz::TimeZone;
use landfall_model::time::{Millis, Moment};
use landfall_scheduler::fan_out::{item_name, split_item_name};
use landfall_scheduler::plan::TooManyInstances;
use landfall_scheduler::workflow::{Definitions, Task, Workflow};

use crate::forecast::{Forecast, Sampling, TooManySamples, forecast};
use crate::history::History;
use crate::input::SimulationInput;
use crate::model::{Contention, Days, ModelSettings, Models, TaskKey, TaskProfile};
pub(crate) use matching::ProjectMatch;
pub(crate) use scope::{ReplayInput, Scope};
use training_rows::TrainingRow;

pub struct HistoryReplay<'a> {
    history: &'a History,
    project: Option<ProjectMatch<'a>>,
    models: Models,
    /// By task of the history.
    keys: Vec<TaskKey>,
    /// In the order of their ends.
    training_rows: Vec<TrainingRow>,
    learned: usize,
    /// How many of the rows contention was fitted to.
    fit_point: Option<usize>,
}

#[derive(Debug, thiserror::Error)]
pub enum TooLarge {
    #[error("{0}: ask for a shorter horizon")]
    Instances(TooManyInstances),
    #[error(transparent)]
    Samples(#[from] TooManySamples),
}

// Not derived, because `#[from]` also sets the source, which would print the error twice.
impl From<TooManyInstances> for TooLarge {
    fn from(error: TooManyInstances) -> Self {
        Self::Instances(error)
    }
}

/// Like [`HistoryReplay::unmatched_names`], without training the models.
pub fn unmatched_names(history: &History, definitions: &Definitions) -> Vec<String> {
    ProjectMatch::new(history, definitions).unmatched_names(history)
}

impl<'a> HistoryReplay<'a> {
    pub fn new(history: &'a History, definitions: Option<&'a Definitions>) -> Self {
        let zone = definitions.map_or(TimeZone::UTC, |project| project.timezone.clone());
        let mut models =
            Models::new(ModelSettings { days: Days::new(zone, &[]), ..Default::default() });
        for name in &history.feature_names {
            models.feature(name);
        }
        let project = definitions.map(|definitions| ProjectMatch::new(history, definitions));
        let mut described_lists = HashSet::new();
        let keys = (history.tasks.iter().enumerate())
            .map(|(index, task)| {
                let list =
                    project.as_ref().and_then(|project| project.task_with_item(index as u32));
                if let Some(((workflow, list), (_, label))) = list.zip(split_item_name(&task.name))
                {
                    // The models know an item only as part of a list that they have been told of.
                    if described_lists.insert((&workflow.name, &list.name)) {
                        let key = models.task(&workflow.name, &list.name);
                        models.describe(key, TaskProfile::of(list));
                    }
                    return models.task(&workflow.name, &item_name(&list.name, label));
                }
                match project.as_ref().and_then(|project| project.task(index as u32)) {
                    Some((workflow, task)) => models.task(&workflow.name, &task.name),
                    None => models.task(&history.workflows[task.workflow as usize], &task.name),
                }
            })
            .collect();
        let training_rows = training_rows::of(history, project.as_ref());
        let mut replay =
            Self { history, project, models, keys, training_rows, learned: 0, fit_point: None };
        replay.describe_tasks(|_, task| TaskProfile::of(task));
        replay
    }

    /// Adds what a project knows beyond its definitions.
    pub fn with_settings(
        mut self,
        settings: ModelSettings,
        profile: impl Fn(&Workflow, &Task) -> TaskProfile,
    ) -> Self {
        self.models.reset(Some(settings));
        self.describe_tasks(profile);
        Self { learned: 0, fit_point: None, ..self }
    }

    /// Returns the input that [`forecast`](Self::forecast) would simulate, and the models at `at`.
    pub fn input_at(
        &mut self,
        at: Moment,
        horizon: Millis,
    ) -> Result<(SimulationInput<'a>, &Models), TooLarge> {
        Ok((self.build_input(at, Scope::HorizonAndSyntheticRuns(horizon))?.input, &self.models))
    }

    /// Returns the models at `at`, for an input that is built elsewhere. They know each run by its
    /// position in the history.
    pub fn models_at(&mut self, at: Moment) -> &mut Models {
        self.learn_until(at);
        &mut self.models
    }

    /// Forecasts the runs that are unfinished at `at` or that tick within `horizon`.
    pub fn forecast(
        &mut self,
        at: Moment,
        horizon: Millis,
        sampling: Sampling,
    ) -> Result<Forecast, TooLarge> {
        let (input, models) = self.input_at(at, horizon)?;
        Ok(forecast(&input, models, sampling)?)
    }

    /// Returns the history's workflows and tasks that are not in the project.
    pub fn unmatched_names(&self) -> Vec<String> {
        self.project.as_ref().map_or_else(Vec::new, |project| project.unmatched_names(self.history))
    }

    /// The end of the latest attempt that a forecast as of `at` learns from.
    pub fn latest_end(&self, at: Moment) -> Option<Moment> {
        let known = self.training_rows.partition_point(|row| row.ended_at <= at);
        Some(self.training_rows[known.checked_sub(1)?].ended_at)
    }

    /// Fits only contention. Returns the models, and the key of each task of the history.
    pub(crate) fn into_contention(mut self, at: Moment) -> (Models, Vec<TaskKey>) {
        let known = self.training_rows.partition_point(|row| row.ended_at <= at);
        if let Some(contention) = self.fit_contention(known) {
            self.set_contention(contention);
        }
        (self.models, self.keys)
    }

    pub(crate) fn history(&self) -> &'a History {
        self.history
    }

    pub(crate) fn models(&self) -> &Models {
        &self.models
    }

    pub(crate) fn build_input(
        &mut self,
        at: Moment,
        scope: Scope,
    ) -> Result<ReplayInput<'a>, TooLarge> {
        self.learn_until(at);
        Ok(match &self.project {
            Some(project) => {
                calendar_input::build_input(self.history, project, &mut self.models, at, scope)?
            }
            None => recorded_input::build_input(self.history, &self.keys, &self.models, at, scope)?,
        })
    }

    fn describe_tasks(&mut self, profile: impl Fn(&Workflow, &Task) -> TaskProfile) {
        for workflow in
            self.project.iter().flat_map(|project| project.definitions.workflows.values())
        {
            for task in &workflow.tasks {
                let key = self.models.task(&workflow.name, &task.name);
                self.models.describe(key, profile(workflow, task));
            }
        }
    }

    /// Without a project, slots are unlimited and loads mean nothing, so durations stay as they were.
    fn fit_contention(&mut self, known: usize) -> Option<Contention> {
        let tasks = self.project.as_ref().map(|_| self.models.described_tasks())?;
        let point = Contention::fit_point(known, tasks);
        let rows = &self.training_rows[point.saturating_sub(Contention::window(tasks))..point];
        (self.fit_point.replace(point) != Some(point)).then(|| {
            let spans = rows.iter().filter_map(|row| row.span(self.history, &self.keys));
            self.models.fit_contention(&spans.collect::<Vec<_>>())
        })
    }

    fn set_contention(&mut self, contention: Contention) {
        self.models.set_contention(contention);
        if !self.models.contention().is_empty() {
            // The speed at a moment depends only on what had started and ended by then.
            let spans = self.history.instances.iter().flat_map(|instance| {
                let task = self.keys[instance.task as usize];
                instance
                    .attempts
                    .iter()
                    .filter_map(move |attempt| training_rows::span(attempt, task))
            });
            self.models.set_activity(&spans.collect::<Vec<_>>());
        }
    }

    fn learn_until(&mut self, at: Moment) {
        let known = self.training_rows.partition_point(|row| row.ended_at <= at);
        let is_earlier = known < self.learned;
        self.fit_point.take_if(|_| is_earlier);
        let contention = self.fit_contention(known);
        let changes_work =
            |new: &Contention| !(new.is_empty() && self.models.contention().is_empty());
        if is_earlier || contention.as_ref().is_some_and(changes_work) {
            self.models.reset(None);
            self.learned = 0;
        }
        if let Some(contention) = contention {
            self.set_contention(contention);
        }
        for row in &self.training_rows[self.learned..known] {
            self.models.learn(&row.observation(self.history, &self.keys));
        }
        self.learned = known;
    }
}
