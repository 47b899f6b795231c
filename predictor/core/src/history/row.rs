//! One attempt as plain data, validated the same way for files and the store.

use std::ops::Range;

use landfall_model::time::Moment;

use super::report::{Location, Problem, quoted};
use super::{FeatureValue, History, PastAttempt, PastInstance};

const MAX_NAME_BYTES: usize = 4096;

/// The years 1900 to 2999. Times outside them are usually database placeholders for null.
const PLAUSIBLE_TIMES: Range<Moment> = Moment(-2_208_988_800_000)..Moment(32_503_680_000_000);

/// One attempt, or an instance that has not started: a row of a history file.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Row {
    pub workflow: String,
    /// Distinguishes runs with the same workflow and tick. Often empty.
    pub run: String,
    pub scheduled_at: Moment,
    pub task: String,
    /// `None` for an instance that has not started.
    pub attempt: Option<PastAttempt>,
    /// Each is a task of the same run, or else `workflow/task`.
    pub upstream: Vec<String>,
    pub pool: Option<String>,
    pub deadline: Option<Moment>,
    pub row_count: Option<u64>,
    /// By the name that follows `feature.`.
    pub features: Vec<(String, FeatureValue)>,
}

impl Row {
    /// Returns the row's validation errors.
    pub(super) fn problems(&self, location: Location) -> Vec<Problem> {
        let mut problems = Vec::new();
        let mut reject = |column: &str, cause: Option<String>| {
            problems.extend(cause.map(|cause| Problem::in_column(location, column, cause)));
        };
        reject("workflow", name_error(&self.workflow));
        reject("task", name_error(&self.task));
        if !self.run.is_empty() {
            reject("run", name_error(&self.run));
        }
        reject("pool", self.pool.as_deref().and_then(name_error));
        reject("upstream", self.upstream.iter().any(String::is_empty).then(no_name));
        reject("scheduled_at", time_error(self.scheduled_at));
        reject("deadline", self.deadline.and_then(time_error));

        if let Some(PastAttempt { number, started_at, end, timed }) = self.attempt {
            reject("attempt", (number == 0).then(|| "attempts are numbered from 1".into()));
            let is_off_tick = started_at != self.scheduled_at;
            let untimed = || Some("an untimed attempt starts at `scheduled_at`".into());
            match (timed, is_off_tick) {
                (true, _) => reject("started_at", time_error(started_at)),
                (false, true) => reject("started_at", untimed()),
                (false, false) => {}
            }
            match end.map(|end| end.at) {
                Some(at) if at < started_at => {
                    let cause = format!("the attempt ends {} before it starts", started_at - at);
                    reject("ended_at", Some(cause));
                }
                Some(at) => reject(if timed { "ended_at" } else { "duration_s" }, time_error(at)),
                None => {}
            }
        }

        for (name, value) in &self.features {
            let error = name_error(name).or_else(|| match value {
                FeatureValue::Number(number) if number.is_finite() => None,
                FeatureValue::Number(number) => Some(format!("{number} is not a finite number")),
                FeatureValue::Category(category) => name_error(category),
            });
            if error.is_some() {
                reject(&format!("feature.{name}"), error);
            }
        }
        if self.features.len() > 1 {
            let mut names: Vec<_> = self.features.iter().map(|(name, _)| name).collect();
            names.sort_unstable();
            if let Some(pair) = names.windows(2).find(|pair| pair[0] == pair[1]) {
                reject(&format!("feature.{}", pair[0]), Some("it is given twice".into()));
            }
        }
        problems
    }
}

fn no_name() -> String {
    "a name is required".into()
}

fn name_error(name: &str) -> Option<String> {
    match name.len() {
        0 => Some(no_name()),
        1..=MAX_NAME_BYTES => None,
        _ => Some(format!("{} is longer than the limit of {MAX_NAME_BYTES} bytes", quoted(name))),
    }
}

fn time_error(time: Moment) -> Option<String> {
    (!PLAUSIBLE_TIMES.contains(&time)).then(|| "the time is outside the years 1900 to 2999".into())
}

impl History {
    /// Returns rows from which a [`HistoryBuilder`](super::HistoryBuilder) rebuilds this history.
    pub fn rows(&self) -> impl Iterator<Item = Row> + Clone {
        self.instances.iter().flat_map(|instance| self.rows_of(instance))
    }

    /// Like [`Self::rows`], sorted by workflow, then by tick.
    pub fn rows_by_workflow(&self) -> impl Iterator<Item = Row> {
        let mut runs = Vec::from_iter(&self.runs);
        runs.sort_by_key(|run| run.workflow);
        let positions = runs.into_iter().flat_map(|run| run.instances.clone());
        positions.flat_map(|position| self.rows_of(&self.instances[position as usize]))
    }

    fn rows_of(&self, instance: &PastInstance) -> impl Iterator<Item = Row> + Clone {
        let unstarted = instance.attempts.is_empty().then_some(None);
        let attempts = instance.attempts.iter().copied().map(Some).chain(unstarted);
        attempts.map(move |attempt| self.row(instance, attempt))
    }

    /// `workflow/task`.
    pub(super) fn full_name(&self, task: u32) -> String {
        let task = &self.tasks[task as usize];
        format!("{}/{}", self.workflows[task.workflow as usize], task.name)
    }

    fn row(&self, instance: &PastInstance, attempt: Option<PastAttempt>) -> Row {
        let run = &self.runs[instance.run as usize];
        let upstream = instance.upstream.iter().map(|&position| {
            let parent = &self.instances[position as usize];
            if parent.run == instance.run {
                self.tasks[parent.task as usize].name.clone()
            } else {
                self.full_name(parent.task)
            }
        });
        let features = instance.features.iter();
        Row {
            workflow: self.workflows[run.workflow as usize].clone(),
            run: run.label.clone(),
            scheduled_at: run.scheduled_at,
            task: self.tasks[instance.task as usize].name.clone(),
            attempt,
            upstream: upstream.collect(),
            pool: instance.pool.map(|pool| self.pools[pool as usize].clone()),
            deadline: instance.deadline,
            row_count: instance.row_count.filter(|_| attempt.as_ref() == instance.attempts.last()),
            features: features
                .map(|(name, value)| (self.feature_names[*name as usize].clone(), value.clone()))
                .collect(),
        }
    }
}
