//! The models learned from attempts: durations, start delays, failures and their correlations,
//! and also contention, repairs, arrivals, branches, fan-outs and progress.
//!
//! Attempts are learned one at a time in the order of their ends, so the models as of any moment
//! are the same whether they were fitted at once or kept up to date.

mod arrival;
pub(crate) mod bootstrap;
mod branches;
mod breakdown;
mod carry_over;
mod compact;
mod complexity;
mod contention;
pub(crate) mod correlation;
mod curve;
mod days;
mod distribution;
mod duration;
mod expectation;
mod failure;
mod fan_out;
mod fit_cache;
mod inputs;
mod learning;
mod logistic;
mod memory;
mod method;
mod profile;
mod progress;
mod repair;
mod samples;
mod series;
mod similar;
mod task_key;

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use landfall_model::time::Moment;
use landfall_scheduler::fan_out::{item_name, split_item_name};
use landfall_scheduler::workflow::SharedResource;
use serde::{Deserialize, Serialize};

use crate::history::FeatureValue;
use crate::limit::Limit;
pub(crate) use arrival::Arrival;
use arrival::ArrivalModel;
pub(crate) use branches::Branch;
pub use breakdown::{Awaited, Effect, EstimateBreakdown};
use complexity::ComplexityModel;
use contention::Speeds;
pub use contention::{Contention, Member, Resource, Span};
use correlation::CorrelationModel;
use days::Day;
pub use days::Days;
pub(crate) use distribution::Distribution;
pub(crate) use duration::DurationFit;
use duration::DurationModel;
pub(crate) use expectation::Subject;
use failure::{DecayingRate, FailureModel, RetryEstimator};
pub(crate) use fan_out::ExpectedItems;
use fan_out::{FanOutModel, MAX_ITEM_MODELS};
pub use inputs::Features;
pub use learning::Observation;
use logistic::{Logistic, RecentFailureRate};
use memory::Peaks;
pub use method::Method;
pub use profile::{ModelSettings, TaskProfile};
use progress::ProgressModel;
pub use progress::ProgressReport;
use repair::RepairModel;
pub(crate) use repair::RepairTime;
use series::Series;
pub use task_key::TaskKey;

/// How many recent runs per workflow are tracked, to group attempts by run.
const MAX_RECENT_RUNS: usize = 256;

/// A clone is cheap: it shares each task's and workflow's model until one of the two changes that.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Models {
    #[serde(skip)]
    days: Days,
    #[serde(skip)]
    shared_resources: Vec<SharedResource>,
    profiles: IndexSet<Arc<TaskProfile>>,
    owners: IndexSet<String>,
    contention: Contention,
    speeds: Speeds,
    repairs: RepairModel,
    feature_names: IndexSet<String>,
    connections: IndexMap<String, RecentFailureRate>,
    tasks: Vec<Arc<TaskModel>>,
    /// By the task that has the list.
    fan_outs: HashMap<TaskKey, FanOutModel>,
    workflows: Vec<Arc<WorkflowModel>>,
    workflow_numbers: Arc<HashMap<String, u32>>,
    /// By name, the tasks that have succeeded, in order of first success.
    tasks_by_name: Arc<HashMap<String, Vec<TaskKey>>>,
    /// The first duration of each task.
    first_durations: Series,
    complexity: ComplexityModel,
    first_delays: Series,
    first_failures: DecayingRate,
    logistic: Logistic,
    /// Of first, second and later retries.
    retry_failures: [DecayingRate; 3],
    /// How long failed attempts lasted, as a share of their task's median duration.
    failure_lengths: Series,
    retry_estimator: RetryEstimator,
    pub(crate) duration_correlation: CorrelationModel,
    pub(crate) delay_correlation: CorrelationModel,
    workflows_learned: u32,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct TaskModel {
    name: String,
    workflow: u32,
    /// Position in [`Models::profiles`].
    profile: Option<u32>,
    /// For an item, the task that has the list.
    item_of: Option<TaskKey>,
    /// Position in [`Models::owners`], from 1. 0 for none.
    owner: u16,
    /// On a shared resource, this learns the task's work.
    duration: DurationModel,
    /// On a shared resource, the seconds that its last ten successes really took.
    slowed_durations: VecDeque<f32>,
    arrivals: ArrivalModel,
    progress: ProgressModel,
    /// The numbers of the recent runs in which it was skipped.
    skipped_runs: Vec<u32>,
    delay: Series,
    failure: FailureModel,
    /// Of its first retries.
    retry_failures: DecayingRate,
    /// Positions in [`Models::connections`].
    connections: Vec<u32>,
    peaks: Peaks,
    latest: Option<LatestSuccess>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct LatestSuccess {
    run: u64,
    started_at: Moment,
    release: Option<u64>,
    pub seconds: f32,
    /// The attempt was far shorter than nearly all earlier ones.
    pub suspiciously_fast: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct WorkflowModel {
    recent_failures: RecentFailureRate,
    tasks: HashMap<String, TaskKey>,
    /// In order of first success.
    succeeded_tasks: Vec<TaskKey>,
    /// In order of first skip.
    skipped_tasks: Vec<TaskKey>,
    /// The order in which the workflow was first learned. Sums over workflows use this order, so
    /// that workflows that have not run cannot change floating-point rounding.
    learn_order: Option<u32>,
    runs: VecDeque<RecentRun>,
    first_delays: Series,
    first_failures: DecayingRate,
    retry_estimator: RetryEstimator,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct RecentRun {
    key: u64,
    number: u32,
    day: Day,
    successes: u32,
    has_cancellation: bool,
}

impl Models {
    pub fn new(ModelSettings { days, shared_resources }: ModelSettings) -> Self {
        Self { days, shared_resources, ..Self::default() }
    }

    /// Completes deserialised models with the settings that they were fitted under.
    pub fn with_settings(self, ModelSettings { days, shared_resources }: ModelSettings) -> Self {
        Self { days, shared_resources, ..self }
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

    /// Gives a task's definition. Without it, the task is on no shared resource.
    pub fn describe(&mut self, key: TaskKey, profile: TaskProfile) {
        if profile.fans_out {
            for item in self.fan_outs.entry(key).or_default().items.clone() {
                self.describe(item, TaskProfile { fans_out: false, ..profile.clone() });
            }
        } else if !self.fan_outs.is_empty() {
            self.fan_outs.remove(&key);
        }
        let profile = Arc::new(profile);
        let (number, _) = self.profiles.insert_full(profile);
        if self.model_of(key).profile == Some(number as u32) {
            return;
        }
        let (profile, task) = (&self.profiles[number], Arc::make_mut(&mut self.tasks[key.index()]));
        let numbers = profile.systems().into_iter().map(|name| {
            let known = self.connections.get_index_of(name);
            known.unwrap_or_else(|| {
                self.connections.insert_full(name.into(), RecentFailureRate::default()).0
            })
        });
        task.connections = numbers.map(|number| number as u32).collect();
        let owner = profile.owner.clone().map(|owner| self.owners.insert_full(owner).0 + 1);
        task.owner = owner.and_then(|owner| owner.try_into().ok()).unwrap_or(0);
        task.profile = Some(number as u32);
        self.contention.assign(key, profile);
    }

    pub(crate) fn feature(&mut self, name: &str) -> u32 {
        let known = self.feature_names.get_index_of(name);
        known.unwrap_or_else(|| self.feature_names.insert_full(name.to_owned()).0) as u32
    }

    /// Returns a task's key, creating it if needed.
    pub fn task(&mut self, workflow: &str, task: &str) -> TaskKey {
        let workflow = self.workflow_number(workflow);
        if let Some(&key) = self.workflows[workflow].tasks.get(task) {
            return key;
        }
        let list = self.task_with_item(workflow, task);
        match list.filter(|list| self.fan_outs[list].items.len() >= MAX_ITEM_MODELS) {
            Some(list) => self.add_task(workflow, &item_name(&self.model_of(list).name, "*")),
            None => self.add_task(workflow, task),
        }
    }

    fn task_with_item(&self, workflow: usize, item: &str) -> Option<TaskKey> {
        let list = self.workflows[workflow].tasks.get(split_item_name(item)?.0)?;
        self.fan_outs.contains_key(list).then_some(*list)
    }

    fn workflow_number(&mut self, workflow: &str) -> usize {
        self.workflow_numbers.get(workflow).copied().unwrap_or_else(|| {
            Arc::make_mut(&mut self.workflow_numbers)
                .insert(workflow.to_owned(), self.workflows.len() as u32);
            self.workflows.push(Arc::default());
            self.workflows.len() as u32 - 1
        }) as usize
    }

    fn add_task(&mut self, workflow: usize, task: &str) -> TaskKey {
        if let Some(&key) = self.workflows[workflow].tasks.get(task) {
            return key;
        }
        let (key, item_of) =
            (TaskKey(self.tasks.len() as u32), self.task_with_item(workflow, task));
        Arc::make_mut(&mut self.workflows[workflow]).tasks.insert(task.to_owned(), key);
        let (name, workflow) = (task.to_owned(), workflow as u32);
        self.tasks.push(Arc::new(TaskModel { name, workflow, item_of, ..TaskModel::default() }));
        if let Some(list) = item_of {
            self.fan_outs.entry(list).or_default().items.push(key);
            let profile = self.profile_of(list).cloned().unwrap_or_default();
            self.describe(key, TaskProfile { fans_out: false, ..profile });
        }
        key
    }

    fn profile_of(&self, task: TaskKey) -> Option<&TaskProfile> {
        Some(&self.profiles[self.model_of(task).profile? as usize])
    }

    pub fn task_count(&self) -> usize {
        self.tasks.len()
    }

    /// Clears all learned state. Task keys and feature ids stay valid.
    pub fn reset(&mut self, settings: Option<ModelSettings>) {
        let old = std::mem::take(self);
        let kept = ModelSettings { days: old.days, shared_resources: old.shared_resources };
        *self = Self { feature_names: old.feature_names, ..Self::new(settings.unwrap_or(kept)) };
        let mut names = vec![""; old.workflow_numbers.len()];
        old.workflow_numbers.iter().for_each(|(name, &number)| names[number as usize] = name);
        for task in old.tasks {
            let workflow = self.workflow_number(names[task.workflow as usize]);
            let key = self.add_task(workflow, &task.name);
            if let Some(number) = task.profile {
                self.describe(key, TaskProfile::clone(&old.profiles[number as usize]));
            }
        }
    }

    /// Fits contention to ended attempts, given in the order of their ends.
    pub fn fit_contention(&self, spans: &[Span]) -> Contention {
        let window = Contention::window(self.described_tasks());
        let profile = |task| self.profile_of(task);
        Contention::fit(
            &spans[spans.len().saturating_sub(window)..],
            profile,
            &self.shared_resources,
        )
    }

    /// Unless the new fit [is like](Contention::is_like) the old, all attempts must be learned anew.
    pub fn set_contention(&mut self, contention: Contention) {
        self.contention = contention;
        for (task, key) in self.tasks.iter().zip(0..) {
            if let Some(number) = task.profile {
                self.contention.assign(TaskKey(key), &self.profiles[number as usize]);
            }
        }
    }

    pub fn contention(&self) -> &Contention {
        &self.contention
    }

    /// Gives every attempt that overlaps those which are running or are about to be learned.
    pub fn set_activity(&mut self, spans: &[Span]) {
        self.speeds = Speeds::new(&self.contention, spans);
    }

    /// The seconds that a task's running between two moments would have taken at full speed.
    pub fn work(&self, task: TaskKey, from: Moment, to: Moment) -> f32 {
        self.speeds.work(&self.contention, task, from, to) as f32
    }

    /// The most slots of a pool or queue that were ever in use at once, if that is known.
    pub fn peak_slots(&self, limit: &Limit) -> Option<u32> {
        self.contention.peak_slots(limit)
    }

    pub fn described_tasks(&self) -> usize {
        self.tasks.iter().filter(|task| task.profile.is_some()).count()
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
        let TaskModel { slowed_durations: slowed, duration, .. } = self.model_of(task);
        match slowed.len() {
            0 => duration.history.mean_of_last(10),
            count => Some(slowed.iter().sum::<f32>() / count as f32),
        }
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
    fn recent_run(&mut self, key: u64, day: impl FnOnce() -> Day) -> &mut RecentRun {
        let position = self.runs.iter().rposition(|run| run.key == key).unwrap_or_else(|| {
            let number = self.runs.back().map_or(0, |latest| latest.number + 1);
            if self.runs.len() == MAX_RECENT_RUNS {
                self.runs.pop_front();
            }
            self.runs.push_back(RecentRun {
                key,
                number,
                day: day(),
                successes: 0,
                has_cancellation: false,
            });
            self.runs.len() - 1
        });
        &mut self.runs[position]
    }
}
