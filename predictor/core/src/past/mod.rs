//! A history as it was known at any moment: the models as of then, and the scene to forecast.
//!
//! Whatever is decided here as of a moment reads only the starts and ends up to that moment.

mod blocked;
mod calendar_scene;
mod lessons;
mod matching;
mod open_runs;
mod progress;
mod recorded_scene;

use jiff::tz::TimeZone;
use landfall_scheduler::plan::TooManyInstances;
use landfall_scheduler::time::{Millis, Moment};
use landfall_scheduler::workflow::Definitions;

use crate::forecast::{Forecast, Sampling, TooManySamples, forecast};
use crate::history::History;
use crate::model::{Days, Models, TaskKey};
use crate::scene::Scene;
use lessons::Lesson;
use matching::Matching;

pub struct Past<'a> {
    history: &'a History,
    project: Option<Matching<'a>>,
    models: Models,
    /// By task of the history.
    keys: Vec<TaskKey>,
    /// In the order of their ends.
    lessons: Vec<Lesson>,
    learned: usize,
}

#[derive(Debug, thiserror::Error)]
pub enum TooLarge {
    #[error("{0}: ask for a shorter horizon")]
    Instances(TooManyInstances),
    #[error(transparent)]
    Samples(#[from] TooManySamples),
}

// Not derived: that would make it the source too, and a chain of causes would say it twice.
impl From<TooManyInstances> for TooLarge {
    fn from(error: TooManyInstances) -> Self {
        Self::Instances(error)
    }
}

/// Which runs a forecast reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scope {
    /// All that is unfinished, or ticks within this time.
    Horizon(Millis),
    /// The same and, without a project, a run of each workflow that starts now.
    HorizonAndSpecimens(Millis),
    /// The recorded runs that tick at this very moment.
    Tick,
}

/// A scene, and where its instances are in the history.
pub(crate) struct Staged<'a> {
    pub scene: Scene<'a>,
    /// By instance of the scene.
    pub recorded: Vec<Option<u32>>,
}

/// The key of a run that the history does not have.
const UNRECORDED: u64 = u64::MAX;

/// What [`Past::strangers`] gives, without learning anything.
pub fn strangers(history: &History, definitions: &Definitions) -> Vec<String> {
    Matching::new(history, definitions).strangers(history)
}

impl<'a> Past<'a> {
    pub fn new(history: &'a History, definitions: Option<&'a Definitions>) -> Self {
        let zone = definitions.map_or(TimeZone::UTC, |project| project.timezone.clone());
        let mut models = Models::new(Days::new(zone, &[]));
        for name in &history.feature_names {
            models.feature(name);
        }
        let project = definitions.map(|definitions| Matching::new(history, definitions));
        let keys = (history.tasks.iter().enumerate())
            .map(|(index, task)| match project.as_ref().and_then(|it| it.task(index as u32)) {
                Some((workflow, task)) => {
                    let key = models.task(&workflow.name, &task.name);
                    // A pool usually stands for a database, and is all that definitions show of one.
                    models.connect(key, task.pool_names());
                    key
                }
                None => models.task(&history.workflows[task.workflow as usize], &task.name),
            })
            .collect();
        let lessons = lessons::of(history, project.as_ref());
        Self { history, project, models, keys, lessons, learned: 0 }
    }

    /// Gives the calendar's named days, which definitions do not have.
    pub fn with_days(mut self, days: Days) -> Self {
        self.models.start_over(Some(days));
        Self { learned: 0, ..self }
    }

    /// The scene that [`forecast`](Self::forecast) would simulate, and the models as of then.
    pub fn scene(&mut self, at: Moment, horizon: Millis) -> Result<(Scene<'a>, &Models), TooLarge> {
        Ok((self.stage(at, Scope::HorizonAndSpecimens(horizon))?.scene, &self.models))
    }

    /// All that is unfinished at `at`, or ticks before `horizon` has passed.
    pub fn forecast(
        &mut self,
        at: Moment,
        horizon: Millis,
        sampling: Sampling,
    ) -> Result<Forecast, TooLarge> {
        let (scene, models) = self.scene(at, horizon)?;
        Ok(forecast(&scene, models, sampling)?)
    }

    /// The history's workflows and tasks that the project does not have, and so has no forecast of.
    pub fn strangers(&self) -> Vec<String> {
        self.project.as_ref().map_or_else(Vec::new, |project| project.strangers(self.history))
    }

    /// The end of the latest attempt that a forecast as of `at` learns from.
    pub fn latest_end(&self, at: Moment) -> Option<Moment> {
        let known = self.lessons.partition_point(|lesson| lesson.ended_at <= at);
        Some(self.lessons[known.checked_sub(1)?].ended_at)
    }

    pub(crate) fn history(&self) -> &'a History {
        self.history
    }

    pub(crate) fn models(&self) -> &Models {
        &self.models
    }

    pub(crate) fn stage(&mut self, at: Moment, scope: Scope) -> Result<Staged<'a>, TooLarge> {
        self.learn_until(at);
        Ok(match &self.project {
            Some(project) => {
                calendar_scene::stage(self.history, project, &mut self.models, at, scope)?
            }
            None => recorded_scene::stage(self.history, &self.keys, &self.models, at, scope)?,
        })
    }

    fn learn_until(&mut self, at: Moment) {
        let known = self.lessons.partition_point(|lesson| lesson.ended_at <= at);
        if known < self.learned {
            self.models.start_over(None);
            self.learned = 0;
        }
        for lesson in &self.lessons[self.learned..known] {
            self.models.learn(&lesson.observation(self.history, &self.keys));
        }
        self.learned = known;
    }
}
