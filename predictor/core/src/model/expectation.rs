//! What the models expect of one instance, before tonight's evidence.

use landfall_model::time::Moment;
use landfall_scheduler::workflow::Retry;

use super::arrival::Arrival;
use super::bootstrap::{self, BootstrapRuns};
use super::days::Day;
use super::duration::DurationFit;
use super::fan_out::{ExpectedItems, FanOutModel};
use super::inputs::Inputs;
use super::logistic::FailureFeatures;
use super::memory::NextPeak;
use super::progress::ProgressModel;
use super::repair::RepairTime;
use super::series::{Mix, Series};
use super::{
    Distribution, Features, LatestSuccess, Models, TaskKey, TaskModel, WorkflowModel, similar,
};

/// The limit on comparison tasks for a new task, applied separately by workflow and by name.
const MAX_SIMILAR_TASKS: usize = 200;
/// The recent failure rate from which a connection is reported as a cause.
const CONNECTION_FAILURE_THRESHOLD: f32 = 0.2;

/// The models' input for one instance.
#[derive(Clone, Copy, Debug)]
pub struct Subject<'a> {
    pub task: TaskKey,
    pub features: &'a Features,
    pub release: Option<u64>,
    pub tick: Moment,
    /// The earliest possible start.
    pub from: Moment,
}

#[derive(Clone, Debug)]
pub struct Expectation {
    pub duration: Distribution,
    pub duration_fit: DurationFit,
    pub delay: Distribution,
    pub first_failure: f32,
    pub retry_failure: f32,
}

/// The evidence that an instance may fail.
#[derive(Clone, Copy, Debug)]
pub struct FailureEvidence<'a> {
    /// Counted over the task's latest first attempts.
    pub failures: u32,
    pub attempts: u32,
    pub streak: u32,
    pub new_release: bool,
    pub failing_connection: Option<&'a str>,
}

impl Models {
    pub(crate) fn expect(&self, subject: &Subject<'_>) -> Expectation {
        let (task, workflow) = (self.model_of(subject.task), self.workflow_of(subject.task));
        let features = self.failure_features(subject.task, subject.release, subject.from);
        let first_failure = match task.is_no_op() {
            _ if let Some(items) = self.fan_outs.get(&subject.task) => {
                items.first_failures.shrink_towards(self.usual_failure(subject.task), 10.0)
            }
            true => 0.0,
            false => task
                .failure
                .adjust_for_streak(features.own_rate, self.logistic.probability(&features)),
        };
        let usual_retry_failure = self.first_retry_failure().max(first_failure);
        let delays = [&task.delay, &workflow.first_delays, &self.first_delays];
        let (duration, duration_fit) = (task.duration.predict(self.inputs(subject)))
            .unwrap_or_else(|| {
                (self.estimate_from_similar(task, subject.features), DurationFit::HISTORY)
            });
        Expectation {
            duration,
            duration_fit,
            delay: delays
                .iter()
                .find_map(|series| series.distribution())
                .unwrap_or(Distribution::ZERO),
            first_failure,
            retry_failure: task.retry_failures.shrink_towards(usual_retry_failure, 4.0),
        }
    }

    /// Like [`Self::expect`], for a typical night: no date, no evidence and nothing broken.
    pub(crate) fn expect_typical(&self, subject: &Subject<'_>) -> Expectation {
        let (task, tonight) = (self.model_of(subject.task), self.expect(subject));
        let usual = if task.is_no_op() { 0.0 } else { self.usual_failure(subject.task) };
        let first_failure = task.failure.long_term_rate(usual);
        let retry_failure = task.retry_failures.shrink_towards(self.first_retry_failure(), 4.0);
        let duration = task.duration.usual().unwrap_or(tonight.duration);
        Expectation {
            duration,
            duration_fit: DurationFit::HISTORY,
            first_failure,
            retry_failure,
            ..tonight
        }
    }

    /// What a task with a run-time list will have to do, if its earlier runs tell.
    pub(crate) fn expect_items(
        &self,
        subject: &Subject<'_>,
        is_typical: bool,
    ) -> Option<ExpectedItems> {
        self.fan_outs.get(&subject.task)?.expect((!is_typical).then(|| self.inputs(subject)))
    }

    /// The model of the list that a task has, or that it is an item of.
    pub(super) fn fan_out_of(&self, task: TaskKey) -> Option<&FanOutModel> {
        self.fan_outs.get(&self.model_of(task).item_of.unwrap_or(task))
    }

    /// The median of a task's recent durations, in seconds.
    pub(crate) fn usual_duration(&self, task: TaskKey) -> Option<f32> {
        Some(self.model_of(task).duration.usual()?.median() * self.usual_slowdown(task))
    }

    /// The factor by which contention has lately lengthened a task.
    pub(crate) fn usual_slowdown(&self, task: TaskKey) -> f32 {
        let TaskModel { slowed_durations: slowed, duration, .. } = self.model_of(task);
        if slowed.is_empty() {
            return 1.0;
        }
        let work = duration.history.mean_of_last(slowed.len() as u32).filter(|&work| work > 0.0);
        work.map_or(1.0, |work| (slowed.iter().sum::<f32>() / slowed.len() as f32 / work).max(1.0))
    }

    /// `None` for a task that ends after a duration.
    pub(crate) fn arrival(&self, task: TaskKey) -> Option<Arrival> {
        let arrival = self.model_of(task).arrivals.arrival(self.is_sensor(task));
        arrival.filter(|_| !self.fan_outs.contains_key(&task))
    }

    pub(crate) fn is_sensor(&self, task: TaskKey) -> bool {
        self.profile_of(task).is_some_and(|profile| profile.waits)
    }

    pub(crate) fn progress(&self, task: TaskKey) -> &ProgressModel {
        &self.model_of(task).progress
    }

    /// By [`Self::owner`]. Empty until someone has repaired something.
    pub(crate) fn repair_times(&self, now: Moment) -> Vec<RepairTime> {
        self.repairs.times(self.owners.len() + 1, now)
    }

    pub(crate) fn owner(&self, task: TaskKey) -> u16 {
        self.model_of(task).owner
    }

    pub(crate) fn day(&self, tick: Moment) -> Day {
        self.days.of(tick)
    }

    /// The chances that any task's second and later retries fail. They are higher than a first
    /// retry's where tasks break for good.
    pub(crate) fn later_retry_failures(&self) -> [f32; 2] {
        let second = self.retry_failures[1].shrink_towards(self.first_retry_failure(), 3.0);
        [second, self.retry_failures[2].shrink_towards(second, 3.0)]
    }

    fn first_retry_failure(&self) -> f32 {
        self.retry_failures[0].shrink_towards(0.2, 3.0)
    }

    /// An item counts those of the other items too.
    pub(crate) fn successes(&self, task: TaskKey) -> u32 {
        let of_items = self.fan_out_of(task).map_or(0, |list| list.item_work.count());
        self.model_of(task).duration.history.count().max(of_items)
    }

    /// A task's latest success, if that was in this run.
    pub(crate) fn success_in(&self, task: TaskKey, run: u64) -> Option<LatestSuccess> {
        self.model_of(task).latest.filter(|latest| latest.run == run)
    }

    pub(crate) fn next_peak(&self, task: TaskKey) -> Option<NextPeak> {
        self.model_of(task).peaks.next()
    }

    pub(crate) fn failure_evidence(&self, subject: &Subject<'_>) -> FailureEvidence<'_> {
        let task = self.model_of(subject.task);
        let (failures, attempts) = task.failure.recent_counts();
        let worst = self.worst_connection(task, subject.from);
        FailureEvidence {
            failures,
            attempts,
            streak: task.failure.streak(),
            new_release: task.is_new(subject.release),
            failing_connection: worst
                .filter(|connection| connection.1 >= CONNECTION_FAILURE_THRESHOLD)
                .map(|connection| connection.0),
        }
    }

    /// Infers a task's retry policy from its workflow's history, or else from all workflows.
    pub(crate) fn inferred_retry(&self, task: TaskKey) -> Retry {
        let own = &self.workflow_of(task).retry_estimator;
        if own.failures >= 5 { own.policy() } else { self.retry_estimator.policy() }
    }

    /// How long a failed attempt lasts, as a share of its task's median duration.
    pub(crate) fn failure_length(&self) -> Distribution {
        let learned = (self.failure_lengths.values().len() >= 3).then_some(&self.failure_lengths);
        learned.and_then(Series::distribution).unwrap_or_else(|| {
            Distribution::from_scores(|score| crate::normal::cdf(score.into()) as f32)
        })
    }

    /// Returns a run's workflow index and run number, as the correlation model uses them.
    pub(crate) fn run_numbers(&self, task: TaskKey, run: u64) -> (u32, Option<u32>) {
        let workflow = self.workflow_of(task);
        let number =
            workflow.runs.iter().rev().find(|recent| recent.key == run).map(|recent| recent.number);
        (workflow.learn_order.unwrap_or(u32::MAX), number)
    }

    /// Returns the recent runs of the tasks' workflow in which nearly all tasks succeeded.
    pub(crate) fn bootstrap_runs(&self, tasks: &[(TaskKey, &DurationFit)]) -> BootstrapRuns {
        let Some(&(task, _)) = tasks.first() else { return BootstrapRuns::default() };
        let mut mix = Mix::default();
        for &(task, duration_fit) in tasks {
            self.series(task, duration_fit).iter().for_each(|series| mix.add(series));
        }
        let runs = &self.workflow_of(task).runs;
        let recent = || runs.iter().rev().take(2 * bootstrap::MAX_BOOTSTRAP_RUNS);
        let mut sizes: Vec<u32> = recent().map(|run| run.successes).collect();
        sizes.sort_unstable();
        // With branches, the runs that skipped some tasks are whole too.
        let has_branches = !self.workflow_of(task).skipped_tasks.is_empty();
        let whole =
            sizes.get(sizes.len() * 3 / 4).filter(|_| !has_branches).map_or(0, |&size| size);
        let usable =
            recent().filter(|run| !run.has_cancellation && run.successes * 10 >= whole * 9);
        let mut numbers: Vec<u32> =
            usable.take(bootstrap::MAX_BOOTSTRAP_RUNS).map(|run| run.number).collect();
        numbers.reverse();
        BootstrapRuns::new(numbers, &mix)
    }

    /// Returns the series behind an instance's duration and start delay.
    pub(crate) fn series<'a>(
        &'a self,
        task: TaskKey,
        duration_fit: &'a DurationFit,
    ) -> [&'a Series; 2] {
        let task = self.model_of(task);
        let durations =
            duration_fit.fit.as_ref().map_or(&task.duration.history, |fit| &fit.residuals);
        [durations, &task.delay]
    }

    pub(super) fn inputs<'a>(&self, subject: &Subject<'a>) -> Inputs<'a> {
        Inputs { features: subject.features, day: self.days.of(subject.tick) }
    }

    pub(super) fn failure_features(
        &self,
        key: TaskKey,
        release: Option<u64>,
        start: Moment,
    ) -> FailureFeatures {
        let (task, usual_rate) = (self.model_of(key), self.usual_failure(key));
        FailureFeatures {
            own_rate: task.failure.rate(usual_rate),
            usual_rate,
            failed_last_time: task.failure.streak() > 0,
            new_release: task.is_new(release),
            connection: self
                .worst_connection(task, start)
                .map_or(0.0, |(_, failure_rate)| failure_rate),
            workflow: self.workflow_of(key).recent_failures.at(start),
        }
    }

    pub(super) fn model_of(&self, task: TaskKey) -> &TaskModel {
        &self.tasks[task.0 as usize]
    }

    fn usual_failure(&self, task: TaskKey) -> f32 {
        self.workflow_of(task)
            .first_failures
            .shrink_towards(self.first_failures.shrink_towards(0.01, 10.0), 100.0)
    }

    fn worst_connection(&self, task: &TaskModel, at: Moment) -> Option<(&str, f32)> {
        let used =
            task.connections.iter().filter_map(|&index| self.connections.get_index(index as usize));
        let failure_rates = used.map(|(name, failure_rate)| (name.as_str(), failure_rate.at(at)));
        failure_rates.max_by(|one, other| one.1.total_cmp(&other.1))
    }

    fn estimate_from_similar(&self, task: &TaskModel, features: &Features) -> Distribution {
        let list = task.item_of.and_then(|list| self.fan_outs.get(&list));
        if let Some(other_items) = list.and_then(|list| list.item_work.distribution()) {
            return other_items;
        }
        let siblings = self.workflows[task.workflow as usize].succeeded_tasks.iter().rev();
        let same_name = self.tasks_by_name.get(&task.name).into_iter().flatten().rev();
        let similar_tasks =
            siblings.take(MAX_SIMILAR_TASKS).chain(same_name.take(MAX_SIMILAR_TASKS));
        let similar_tasks = similar_tasks.filter_map(|&key| {
            let other = self.model_of(key);
            Some((other.name.as_str(), other.duration.history.mean_of_last(5)?))
        });
        match (
            self.complexity.predict(features),
            similar::estimate_by_name(&task.name, similar_tasks),
        ) {
            (Some(by_features), Some(by_name)) => similar::combine(&by_features, &by_name),
            (one, other) => (one.or(other))
                .or_else(|| Some(similar::widen(&self.first_durations.distribution()?)))
                .unwrap_or_else(similar::default_prior),
        }
    }

    pub(super) fn workflow_of(&self, task: TaskKey) -> &WorkflowModel {
        &self.workflows[self.model_of(task).workflow as usize]
    }
}
