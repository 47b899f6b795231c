//! The models learned from attempts: durations, start delays, failures and their correlations.
//!
//! Attempts are learned one at a time in the order of their ends, so the models as of any moment
//! are the same whether they were fitted at once or kept up to date.

pub(crate) mod bootstrap;
mod breakdown;
mod complexity;
pub(crate) mod correlation;
mod curve;
mod days;
mod distribution;
mod duration;
mod expectation;
mod failure;
mod inputs;
mod logistic;
mod memory;
mod method;
mod samples;
mod series;
mod similar;

use std::collections::{HashMap, VecDeque};

use indexmap::{IndexMap, IndexSet};
use landfall_model::state::AttemptStatus;
use landfall_model::time::{Millis, Moment};

use crate::history::FeatureValue;
pub use breakdown::{Awaited, Effect, EstimateBreakdown};
use complexity::ComplexityModel;
use correlation::CorrelationModel;
pub use days::Days;
pub(crate) use distribution::Distribution;
pub(crate) use duration::DurationFit;
use duration::DurationModel;
pub(crate) use expectation::Subject;
use failure::{DecayingRate, FailureModel, RetryEstimator};
pub use inputs::Features;
use inputs::Inputs;
use logistic::{Logistic, RecentFailureRate};
use memory::Peaks;
pub use method::Method;
use series::Series;

/// How many recent runs per workflow are tracked, to group attempts by run.
const MAX_RECENT_RUNS: usize = 256;

#[derive(Debug, Default)]
pub struct Models {
    days: Days,
    feature_names: IndexSet<String>,
    connections: IndexMap<String, RecentFailureRate>,
    tasks: Vec<TaskModel>,
    workflows: Vec<WorkflowModel>,
    workflow_numbers: HashMap<String, u32>,
    /// By name, the tasks that have succeeded, in order of first success.
    tasks_by_name: HashMap<String, Vec<TaskKey>>,
    /// The first duration of each task.
    first_durations: Series,
    complexity: ComplexityModel,
    first_delays: Series,
    first_failures: DecayingRate,
    logistic: Logistic,
    retry_failures: DecayingRate,
    /// How long failed attempts lasted, as a share of their task's median duration.
    failure_lengths: Series,
    retry_estimator: RetryEstimator,
    pub(crate) duration_correlation: CorrelationModel,
    pub(crate) delay_correlation: CorrelationModel,
    workflows_learned: u32,
}

/// A task in one [`Models`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TaskKey(u32);

/// An attempt that has ended.
#[derive(Clone, Copy, Debug)]
pub struct Observation<'a> {
    pub task: TaskKey,
    /// Identifies the run within its workflow.
    pub run: u64,
    /// The run's tick, from which calendar features are derived.
    pub tick: Moment,
    pub started_at: Moment,
    pub ended_at: Moment,
    pub status: AttemptStatus,
    /// For a retry: how many attempts failed before it, and when the last of them ended.
    pub retry: Option<(u16, Moment)>,
    /// The time from being ready with a slot to starting, if known.
    pub start_delay: Option<Millis>,
    pub features: &'a Features,
    /// A version that changes with the task's definition or files.
    pub release: Option<u64>,
    /// In bytes.
    pub peak_memory: Option<u64>,
}

#[derive(Debug, Default)]
struct TaskModel {
    name: String,
    workflow: u32,
    duration: DurationModel,
    delay: Series,
    failure: FailureModel,
    retry_failures: DecayingRate,
    /// Positions in [`Models::connections`].
    connections: Vec<u32>,
    peaks: Peaks,
    latest: Option<LatestSuccess>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct LatestSuccess {
    run: u64,
    started_at: Moment,
    release: Option<u64>,
    pub seconds: f32,
    /// The attempt was far shorter than nearly all earlier ones.
    pub suspiciously_fast: bool,
}

#[derive(Debug, Default)]
struct WorkflowModel {
    recent_failures: RecentFailureRate,
    tasks: HashMap<String, TaskKey>,
    /// In order of first success.
    succeeded_tasks: Vec<TaskKey>,
    /// The order in which the workflow was first learned. Sums over workflows use this order, so
    /// that workflows that have not run cannot change floating-point rounding.
    learn_order: Option<u32>,
    runs: VecDeque<RecentRun>,
    first_delays: Series,
    first_failures: DecayingRate,
    retry_estimator: RetryEstimator,
}

#[derive(Clone, Copy, Debug)]
struct RecentRun {
    key: u64,
    number: u32,
    successes: u32,
    has_cancellation: bool,
}

impl Models {
    /// Creates empty models with a calendar. The default calendar is UTC with no named days.
    pub fn new(days: Days) -> Self {
        Self { days, ..Self::default() }
    }

    /// Interns feature names for observations and simulation inputs. Drops non-finite numbers.
    pub fn features<Name: AsRef<str>>(
        &mut self,
        named: impl IntoIterator<Item = (Name, FeatureValue)>,
    ) -> Vec<(u32, FeatureValue)> {
        let is_valid = |value: &FeatureValue| !matches!(value, FeatureValue::Number(number) if !number.is_finite());
        let valid = named.into_iter().filter(|(_, value)| is_valid(value));
        valid.map(|(name, value)| (self.feature(name.as_ref()), value)).collect()
    }

    /// Sets a task's connections, so that failures on one raise the risk of its other tasks.
    pub fn set_connections<'a>(
        &mut self,
        task: TaskKey,
        connections: impl IntoIterator<Item = &'a str>,
    ) {
        let numbers = connections.into_iter().map(|name| {
            let known = self.connections.get_index_of(name);
            known.unwrap_or_else(|| {
                self.connections.insert_full(name.into(), RecentFailureRate::default()).0
            })
        });
        self.tasks[task.0 as usize].connections = numbers.map(|number| number as u32).collect();
    }

    pub(crate) fn feature(&mut self, name: &str) -> u32 {
        let known = self.feature_names.get_index_of(name);
        known.unwrap_or_else(|| self.feature_names.insert_full(name.to_owned()).0) as u32
    }

    /// Returns a task's key, creating it if needed.
    pub fn task(&mut self, workflow: &str, task: &str) -> TaskKey {
        let workflow = self.workflow_numbers.get(workflow).copied().unwrap_or_else(|| {
            self.workflow_numbers.insert(workflow.to_owned(), self.workflows.len() as u32);
            self.workflows.push(WorkflowModel::default());
            self.workflows.len() as u32 - 1
        });
        let known = &mut self.workflows[workflow as usize].tasks;
        known.get(task).copied().unwrap_or_else(|| {
            let key = TaskKey(self.tasks.len() as u32);
            known.insert(task.to_owned(), key);
            self.tasks.push(TaskModel { name: task.to_owned(), workflow, ..TaskModel::default() });
            key
        })
    }

    pub fn task_count(&self) -> usize {
        self.tasks.len()
    }

    /// Clears all learned state. Task keys and feature ids stay valid.
    pub(crate) fn reset(&mut self, days: Option<Days>) {
        let old = std::mem::take(self);
        (self.days, self.feature_names) = (days.unwrap_or(old.days), old.feature_names);
        self.connections =
            old.connections.into_keys().map(|name| (name, RecentFailureRate::default())).collect();
        let mut names = vec![""; old.workflow_numbers.len()];
        old.workflow_numbers.iter().for_each(|(name, &number)| names[number as usize] = name);
        for task in old.tasks {
            let key = self.task(names[task.workflow as usize], &task.name);
            self.tasks[key.0 as usize].connections = task.connections;
        }
    }

    pub fn learn(&mut self, attempt: &Observation<'_>) {
        let features = self.failure_features(attempt.task, attempt.release, attempt.started_at);
        let task = &mut self.tasks[attempt.task.0 as usize];
        let workflow = &mut self.workflows[task.workflow as usize];
        let learn_order = *workflow.learn_order.get_or_insert_with(|| {
            self.workflows_learned += 1;
            self.workflows_learned - 1
        });
        let run = workflow.recent_run(attempt.run);
        run.successes += u32::from(attempt.status == AttemptStatus::Success);
        run.has_cancellation |= attempt.status == AttemptStatus::Cancelled;
        let run = run.number;
        if let Some(delay) = attempt.start_delay.map(|delay| delay.as_seconds().max(0.0) as f32) {
            if task.delay.values().is_empty() {
                workflow.first_delays.learn(delay, 0);
                self.first_delays.learn(delay, 0);
            }
            if let Some(score) = task.delay.learn(delay, run) {
                self.delay_correlation.learn(learn_order, run, score, attempt.ended_at);
            }
        }
        let seconds = (attempt.ended_at - attempt.started_at).as_seconds().max(0.0) as f32;
        let failed = match attempt.status {
            AttemptStatus::Success => false,
            AttemptStatus::Failed => true,
            _ => return,
        };
        if let Some((failures, failed_at)) = attempt.retry {
            task.retry_failures.learn(failed, 30.0);
            self.retry_failures.learn(failed, 500.0);
            for estimator in [&mut workflow.retry_estimator, &mut self.retry_estimator] {
                estimator.learn_retry(failures, attempt.started_at - failed_at);
            }
        } else {
            // Do not train the shared models on a broken task.
            if task.failure.streak() < 2 {
                self.logistic.learn(&features, failed);
                workflow.recent_failures.learn(failed, attempt.ended_at);
            }
            for &connection in &task.connections {
                self.connections[connection as usize].learn(failed, attempt.ended_at);
            }
            task.failure.learn(failed);
            workflow.first_failures.learn(failed, 1000.0);
            self.first_failures.learn(failed, 10_000.0);
        }
        if failed {
            workflow.retry_estimator.failures += 1;
            self.retry_estimator.failures += 1;
            if let Some(usual) = task.duration.history.mean_of_last(10).filter(|&mean| mean > 0.0) {
                self.failure_lengths.learn((seconds / usual).min(3.0), 0);
            }
            return;
        }
        if task.duration.history.values().is_empty() {
            workflow.succeeded_tasks.push(attempt.task);
            self.tasks_by_name.entry(task.name.clone()).or_default().push(attempt.task);
            self.first_durations.learn(seconds, 0);
            self.complexity.learn(attempt.features, seconds);
        }
        attempt.peak_memory.into_iter().for_each(|bytes| task.peaks.learn(bytes));
        let suspiciously_fast = task.duration.is_far_below_usual(seconds);
        let Observation { release, started_at, .. } = *attempt;
        task.latest = Some(LatestSuccess {
            run: attempt.run,
            started_at,
            release,
            seconds,
            suspiciously_fast,
        });
        let inputs = Inputs { features: attempt.features, day: self.days.of(attempt.tick) };
        if let Some(score) = task.duration.learn(seconds, run, attempt.tick, inputs) {
            self.duration_correlation.learn(learn_order, run, score, attempt.ended_at);
        }
    }

    /// Returns the start time of the task's latest successful attempt.
    pub fn last_success(&self, task: TaskKey) -> Option<Moment> {
        self.model_of(task).latest.map(|latest| latest.started_at)
    }

    /// Returns the task's usual seconds, if its latest success was in `run` and suspiciously fast.
    pub fn suspiciously_fast(&self, task: TaskKey, run: u64) -> Option<f32> {
        self.success_in(task, run)
            .filter(|success| success.suspiciously_fast)
            .and(self.usual_duration(task))
    }

    /// Returns the mean seconds of the last ten successes, which is the backtest's baseline.
    pub fn mean_of_last_ten(&self, task: TaskKey) -> Option<f32> {
        self.tasks[task.0 as usize].duration.history.mean_of_last(10)
    }
}

impl TaskModel {
    /// Returns whether the task is an instant marker that has not failed. Many such tasks must not
    /// add up to a risk.
    fn is_no_op(&self) -> bool {
        self.failure.recent_counts().0 == 0
            && self.duration.history.mean_of_last(10).is_some_and(|seconds| seconds < 0.0005)
    }

    fn is_new(&self, release: Option<u64>) -> bool {
        self.latest
            .and_then(|latest| latest.release)
            .zip(release)
            .is_some_and(|(was, is)| was != is)
    }
}

impl WorkflowModel {
    fn recent_run(&mut self, key: u64) -> &mut RecentRun {
        let position = self.runs.iter().rposition(|run| run.key == key).unwrap_or_else(|| {
            let number = self.runs.back().map_or(0, |latest| latest.number + 1);
            if self.runs.len() == MAX_RECENT_RUNS {
                self.runs.pop_front();
            }
            self.runs.push_back(RecentRun { key, number, successes: 0, has_cancellation: false });
            self.runs.len() - 1
        });
        &mut self.runs[position]
    }
}
