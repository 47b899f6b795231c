//! What is learned from attempts: durations, start delays, failures, and slowness shared.
//!
//! Attempts are learned one at a time in the order of their ends, so the models as of any moment
//! are the same whether they were fitted at once or kept up to date.

mod distribution;
pub(crate) mod donors;
mod duration;
mod failure;
mod series;
mod similar;
pub(crate) mod together;

use std::collections::{HashMap, VecDeque};

use landfall_scheduler::time::{Millis, Moment};
use landfall_scheduler::workflow::Retry;

use crate::history::{FeatureValue, Status};
pub(crate) use distribution::Distribution;
use donors::Donors;
use duration::DurationModel;
use failure::{FailureModel, Rate, RetryHabit};
use series::{Mix, Series};
use together::Together;

/// An instance's features, by number, in ascending order.
pub type Features = [(u32, FeatureValue)];

/// The most tasks that a new one is compared with, of its workflow and of its name each.
const MOST_LENDERS: usize = 200;
/// The latest runs of a workflow whose attempts are recognised as belonging together.
const RUNS_REMEMBERED: usize = 256;

#[derive(Debug, Default)]
pub struct Models {
    tasks: Vec<TaskModel>,
    workflows: Vec<WorkflowModel>,
    workflow_numbers: HashMap<String, u32>,
    /// The tasks of each name that have succeeded, in the order in which they first did.
    namesakes: HashMap<String, Vec<TaskKey>>,
    /// The first duration of each task.
    first_durations: Series,
    first_delays: Series,
    first_failures: Rate,
    retry_failures: Rate,
    /// How long failed attempts lasted, as a share of their task's median duration.
    failure_lengths: Series,
    retry_habit: RetryHabit,
    pub(crate) slow_together: Together,
    pub(crate) late_together: Together,
    workflows_learned: u32,
}

/// A task in one [`Models`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TaskKey(u32);

/// An attempt that has ended.
#[derive(Clone, Copy, Debug)]
pub struct Observation<'a> {
    pub task: TaskKey,
    /// Any number that tells its run from the other runs of its workflow.
    pub run: u64,
    pub started_at: Moment,
    pub ended_at: Moment,
    pub status: Status,
    /// For a retry: how many attempts failed before it, and when the last of them ended.
    pub retry: Option<(u16, Moment)>,
    /// How long after it was ready and had a slot it started, where that is known.
    pub start_delay: Option<Millis>,
    pub features: &'a Features,
}

#[derive(Debug)]
struct TaskModel {
    name: String,
    workflow: u32,
    duration: DurationModel,
    delay: Series,
    failure: FailureModel,
    retry_failures: Rate,
}

#[derive(Debug, Default)]
struct WorkflowModel {
    tasks: HashMap<String, TaskKey>,
    /// Those that have succeeded, in the order in which they first did.
    proven: Vec<TaskKey>,
    /// Its place in the order in which workflows were first learned from. Sums over workflows go
    /// in this order, so that workflows which have yet to run cannot change their rounding.
    seniority: Option<u32>,
    runs: VecDeque<RecentRun>,
    first_delays: Series,
    first_failures: Rate,
    retry_habit: RetryHabit,
}

#[derive(Clone, Copy, Debug)]
struct RecentRun {
    key: u64,
    number: u32,
    successes: u32,
    spoiled: bool,
}

/// What the models expect of one instance, before tonight's evidence.
#[derive(Clone, Debug)]
pub(crate) struct Expectation {
    pub duration: Distribution,
    pub delay: Distribution,
    pub first_failure: f32,
    pub retry_failure: f32,
}

impl Models {
    /// The key of a task, which need not have run.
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
            self.tasks.push(TaskModel {
                name: task.to_owned(),
                workflow,
                duration: DurationModel::default(),
                delay: Series::default(),
                failure: FailureModel::default(),
                retry_failures: Rate::default(),
            });
            key
        })
    }

    /// Forgets all that was learned. Keys stay valid.
    pub fn forget(&mut self) {
        let (tasks, numbers) =
            (std::mem::take(&mut self.tasks), std::mem::take(&mut self.workflow_numbers));
        *self = Self::default();
        let mut names = vec![""; numbers.len()];
        numbers.iter().for_each(|(name, &number)| names[number as usize] = name);
        for task in &tasks {
            self.task(names[task.workflow as usize], &task.name);
        }
    }

    pub fn learn(&mut self, attempt: &Observation<'_>) {
        let task = &mut self.tasks[attempt.task.0 as usize];
        let workflow = &mut self.workflows[task.workflow as usize];
        let seniority = *workflow.seniority.get_or_insert_with(|| {
            self.workflows_learned += 1;
            self.workflows_learned - 1
        });
        let run = workflow.remember(attempt.run);
        run.successes += u32::from(attempt.status == Status::Success);
        run.spoiled |= attempt.status == Status::Cancelled;
        let run = run.number;
        if let Some(delay) = attempt.start_delay.map(|delay| delay.as_seconds().max(0.0) as f32) {
            if task.delay.values().is_empty() {
                workflow.first_delays.learn(delay, 0);
                self.first_delays.learn(delay, 0);
            }
            if let Some(score) = task.delay.learn(delay, run) {
                self.late_together.learn(seniority, run, score, attempt.ended_at);
            }
        }
        let seconds = (attempt.ended_at - attempt.started_at).as_seconds().max(0.0) as f32;
        let failed = match attempt.status {
            Status::Success => false,
            Status::Failed => true,
            Status::Cancelled | Status::Skipped => return,
        };
        if let Some((failures, failed_at)) = attempt.retry {
            task.retry_failures.learn(failed, 30.0);
            self.retry_failures.learn(failed, 500.0);
            for habit in [&mut workflow.retry_habit, &mut self.retry_habit] {
                habit.learn_retry(failures, attempt.started_at - failed_at);
            }
        } else {
            task.failure.learn(failed);
            workflow.first_failures.learn(failed, 1000.0);
            self.first_failures.learn(failed, 10_000.0);
        }
        if failed {
            workflow.retry_habit.failures += 1;
            self.retry_habit.failures += 1;
            if let Some(usual) = task.duration.history.mean_of_last(10).filter(|&it| it > 0.0) {
                self.failure_lengths.learn((seconds / usual).min(3.0), 0);
            }
            return;
        }
        if task.duration.history.values().is_empty() {
            workflow.proven.push(attempt.task);
            self.namesakes.entry(task.name.clone()).or_default().push(attempt.task);
            self.first_durations.learn(seconds, 0);
        }
        if let Some(score) = task.duration.learn(seconds, run, attempt.features) {
            self.slow_together.learn(seniority, run, score, attempt.ended_at);
        }
    }

    /// The mean of a task's last ten successful durations, in seconds: the usual estimate, which a
    /// backtest shows for comparison.
    pub fn mean_of_last_ten(&self, task: TaskKey) -> Option<f32> {
        self.tasks[task.0 as usize].duration.history.mean_of_last(10)
    }

    /// The retries that a task seems to get, judging by its workflow or else by all.
    pub(crate) fn retry_habit(&self, task: TaskKey) -> Retry {
        let own = &self.workflow_of(task).retry_habit;
        if own.failures >= 5 { own.policy() } else { self.retry_habit.policy() }
    }

    pub(crate) fn expect(&self, key: TaskKey, features: &Features) -> Expectation {
        let (task, workflow) = (&self.tasks[key.0 as usize], self.workflow_of(key));
        let usual_failure = self.first_failures.towards(0.01, 10.0);
        let usual_failure = workflow.first_failures.towards(usual_failure, 100.0);
        let first_failure = task.failure.probability(usual_failure);
        let usual_retry_failure = self.retry_failures.towards(0.2, 3.0).max(first_failure);
        let delays = [&task.delay, &workflow.first_delays, &self.first_delays];
        Expectation {
            duration: task.duration.predict(features).unwrap_or_else(|| self.borrow(task)),
            delay: delays.iter().find_map(|it| it.distribution()).unwrap_or(Distribution::ZERO),
            first_failure,
            retry_failure: task.retry_failures.towards(usual_retry_failure, 4.0),
        }
    }

    /// How long a failed attempt lasts, as a share of its task's median duration.
    pub(crate) fn failure_length(&self) -> Distribution {
        let learned = (self.failure_lengths.values().len() >= 3).then_some(&self.failure_lengths);
        learned.and_then(Series::distribution).unwrap_or_else(|| {
            Distribution::from_scores(|score| crate::normal::share_below(score.into()) as f32)
        })
    }

    /// A run's workflow and its number there, as [`Together`] knows them.
    pub(crate) fn run_numbers(&self, task: TaskKey, run: u64) -> (u32, Option<u32>) {
        let workflow = self.workflow_of(task);
        let number = workflow.runs.iter().rev().find(|it| it.key == run).map(|it| it.number);
        (workflow.seniority.unwrap_or(u32::MAX), number)
    }

    /// The recent runs of the tasks' workflow that went through nearly whole.
    pub(crate) fn donors(&self, tasks: &[TaskKey]) -> Donors {
        let Some(&task) = tasks.first() else { return Donors::default() };
        let mut mix = Mix::default();
        for task in tasks.iter().map(|task| &self.tasks[task.0 as usize]) {
            mix.add(&task.duration.history);
            mix.add(&task.delay);
        }
        let runs = &self.workflow_of(task).runs;
        let recent = || runs.iter().rev().take(2 * donors::MOST_DONORS);
        let mut sizes: Vec<u32> = recent().map(|run| run.successes).collect();
        sizes.sort_unstable();
        let whole = sizes.get(sizes.len() * 3 / 4).map_or(0, |&size| size);
        let usable = recent().filter(|run| !run.spoiled && run.successes * 10 >= whole * 9);
        let mut numbers: Vec<u32> = usable.take(donors::MOST_DONORS).map(|it| it.number).collect();
        numbers.reverse();
        Donors::new(numbers, &mix)
    }

    /// What a task's past is made of: its durations, and its start delays.
    pub(crate) fn series(&self, task: TaskKey) -> [&Series; 2] {
        let task = &self.tasks[task.0 as usize];
        [&task.duration.history, &task.delay]
    }

    fn borrow(&self, task: &TaskModel) -> Distribution {
        let siblings = self.workflows[task.workflow as usize].proven.iter().rev();
        let namesakes = self.namesakes.get(&task.name).into_iter().flatten().rev();
        let lenders = siblings.take(MOST_LENDERS).chain(namesakes.take(MOST_LENDERS));
        let lenders = lenders.filter_map(|key| {
            let lender = &self.tasks[key.0 as usize];
            Some((lender.name.as_str(), lender.duration.history.mean_of_last(5)?))
        });
        similar::borrow(&task.name, lenders)
            .or_else(|| Some(similar::loosen(&self.first_durations.distribution()?)))
            .unwrap_or_else(similar::blind_guess)
    }

    fn workflow_of(&self, task: TaskKey) -> &WorkflowModel {
        &self.workflows[self.tasks[task.0 as usize].workflow as usize]
    }
}

impl WorkflowModel {
    fn remember(&mut self, key: u64) -> &mut RecentRun {
        let place = self.runs.iter().rposition(|run| run.key == key).unwrap_or_else(|| {
            let number = self.runs.back().map_or(0, |latest| latest.number + 1);
            if self.runs.len() == RUNS_REMEMBERED {
                self.runs.pop_front();
            }
            self.runs.push_back(RecentRun { key, number, successes: 0, spoiled: false });
            self.runs.len() - 1
        });
        &mut self.runs[place]
    }
}
