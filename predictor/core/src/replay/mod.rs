//! Replays a history to any moment, giving the models and the simulation input as of then.
//!
//! A replay to a moment reads only the starts and ends up to that moment.

mod blocked;
mod calendar_input;
mod matching;
mod open_runs;
mod progress;
mod recorded_input;
mod scope;
mod training_rows;

use jiff::tz::TimeZone;
use landfall_model::time::{Millis, Moment};
use landfall_scheduler::plan::TooManyInstances;
use landfall_scheduler::workflow::Definitions;

use crate::forecast::{Forecast, Sampling, TooManySamples, forecast};
use crate::history::History;
use crate::input::SimulationInput;
use crate::model::{Days, Models, TaskKey};
use matching::ProjectMatch;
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
        let mut models = Models::new(Days::new(zone, &[]));
        for name in &history.feature_names {
            models.feature(name);
        }
        let project = definitions.map(|definitions| ProjectMatch::new(history, definitions));
        let keys = (history.tasks.iter().enumerate())
            .map(|(index, task)| {
                match project.as_ref().and_then(|project| project.task(index as u32)) {
                    Some((workflow, task)) => {
                        let key = models.task(&workflow.name, &task.name);
                        // A pool usually represents a database, so use it as the connection.
                        models.set_connections(key, task.pool_names());
                        key
                    }
                    None => models.task(&history.workflows[task.workflow as usize], &task.name),
                }
            })
            .collect();
        let training_rows = training_rows::of(history, project.as_ref());
        Self { history, project, models, keys, training_rows, learned: 0 }
    }

    /// Sets the calendar's named days, which are not part of the definitions.
    pub fn with_days(mut self, days: Days) -> Self {
        self.models.reset(Some(days));
        Self { learned: 0, ..self }
    }

    /// Returns the input that [`forecast`](Self::forecast) would simulate, and the models at `at`.
    pub fn input_at(
        &mut self,
        at: Moment,
        horizon: Millis,
    ) -> Result<(SimulationInput<'a>, &Models), TooLarge> {
        Ok((self.build_input(at, Scope::HorizonAndSyntheticRuns(horizon))?.input, &self.models))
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

    fn learn_until(&mut self, at: Moment) {
        let known = self.training_rows.partition_point(|row| row.ended_at <= at);
        if known < self.learned {
            self.models.reset(None);
            self.learned = 0;
        }
        for row in &self.training_rows[self.learned..known] {
            self.models.learn(&row.observation(self.history, &self.keys));
        }
        self.learned = known;
    }
}
