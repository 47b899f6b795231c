//! What the models expect of one instance, before tonight's evidence.

use landfall_scheduler::time::Moment;
use landfall_scheduler::workflow::Retry;

use super::donors::{self, Donors};
use super::duration::Basis;
use super::inputs::Inputs;
use super::logistic::Signs;
use super::memory::NextPeak;
use super::series::{Mix, Series};
use super::{Distribution, Features, Latest, Models, TaskKey, TaskModel, WorkflowModel, similar};

/// The most tasks that a new one is compared with, of its workflow and of its name each.
const MOST_LENDERS: usize = 200;
/// A connection is named as a cause from this much trouble on.
const NOTABLE_TROUBLE: f32 = 0.2;

/// An instance, as the models are asked about it.
#[derive(Clone, Copy, Debug)]
pub struct Subject<'a> {
    pub task: TaskKey,
    pub features: &'a Features,
    pub release: Option<u64>,
    pub tick: Moment,
    /// The earliest that it may start.
    pub from: Moment,
}

#[derive(Clone, Debug)]
pub struct Expectation {
    pub duration: Distribution,
    pub basis: Basis,
    pub delay: Distribution,
    pub first_failure: f32,
    pub retry_failure: f32,
}

/// What speaks for an instance's failing.
#[derive(Clone, Copy, Debug)]
pub struct Omens<'a> {
    /// Of its task's latest first attempts.
    pub failures: u32,
    pub attempts: u32,
    pub streak: u32,
    pub new_release: bool,
    pub troubled_connection: Option<&'a str>,
}

impl Models {
    pub(crate) fn expect(&self, subject: &Subject<'_>) -> Expectation {
        let (task, workflow) = (self.model_of(subject.task), self.workflow_of(subject.task));
        let signs = self.signs(subject.task, subject.release, subject.from);
        let first_failure = match task.does_nothing() {
            true => 0.0,
            false => task
                .failure
                .allowing_for_breakage(signs.own_rate, self.logistic.probability(&signs)),
        };
        let usual_retry_failure = self.retry_failures.towards(0.2, 3.0).max(first_failure);
        let delays = [&task.delay, &workflow.first_delays, &self.first_delays];
        let (duration, basis) = (task.duration.predict(self.inputs(subject)))
            .unwrap_or_else(|| (self.borrow(task, subject.features), Basis::HISTORY));
        Expectation {
            duration,
            basis,
            delay: delays.iter().find_map(|it| it.distribution()).unwrap_or(Distribution::ZERO),
            first_failure,
            retry_failure: task.retry_failures.towards(usual_retry_failure, 4.0),
        }
    }

    /// The same on a night of which nothing is known, not even its date, and with nothing broken.
    pub(crate) fn expect_usually(&self, subject: &Subject<'_>) -> Expectation {
        let (task, tonight) = (self.model_of(subject.task), self.expect(subject));
        let usual = if task.does_nothing() { 0.0 } else { self.usual_failure(subject.task) };
        let first_failure = task.failure.lasting_rate(usual);
        let retry_failure = task.retry_failures.towards(self.retry_failures.towards(0.2, 3.0), 4.0);
        let duration = task.duration.usual().unwrap_or(tonight.duration);
        Expectation { duration, basis: Basis::HISTORY, first_failure, retry_failure, ..tonight }
    }

    /// The median of a task's recent durations, in seconds.
    pub(crate) fn usual_duration(&self, task: TaskKey) -> Option<f32> {
        Some(self.model_of(task).duration.usual()?.median())
    }

    pub(crate) fn successes(&self, task: TaskKey) -> u32 {
        self.model_of(task).duration.history.count()
    }

    /// A task's latest success, if that was in this run.
    pub(crate) fn success_in(&self, task: TaskKey, run: u64) -> Option<Latest> {
        self.model_of(task).latest.filter(|latest| latest.run == run)
    }

    pub(crate) fn next_peak(&self, task: TaskKey) -> Option<NextPeak> {
        self.model_of(task).peaks.next()
    }

    pub(crate) fn omens(&self, subject: &Subject<'_>) -> Omens<'_> {
        let task = self.model_of(subject.task);
        let (failures, attempts) = task.failure.record();
        let worst = self.worst_connection(task, subject.from);
        Omens {
            failures,
            attempts,
            streak: task.failure.streak(),
            new_release: task.is_new(subject.release),
            troubled_connection: worst.filter(|it| it.1 >= NOTABLE_TROUBLE).map(|it| it.0),
        }
    }

    /// The retries that a task seems to get, judging by its workflow or else by all.
    pub(crate) fn retry_habit(&self, task: TaskKey) -> Retry {
        let own = &self.workflow_of(task).retry_habit;
        if own.failures >= 5 { own.policy() } else { self.retry_habit.policy() }
    }

    /// How long a failed attempt lasts, as a share of its task's median duration.
    pub(crate) fn failure_length(&self) -> Distribution {
        let learned = (self.failure_lengths.values().len() >= 3).then_some(&self.failure_lengths);
        learned.and_then(Series::distribution).unwrap_or_else(|| {
            Distribution::from_scores(|score| crate::normal::share_below(score.into()) as f32)
        })
    }

    /// A run's workflow and its number there, as [`Together`](super::Together) knows them.
    pub(crate) fn run_numbers(&self, task: TaskKey, run: u64) -> (u32, Option<u32>) {
        let workflow = self.workflow_of(task);
        let number = workflow.runs.iter().rev().find(|it| it.key == run).map(|it| it.number);
        (workflow.seniority.unwrap_or(u32::MAX), number)
    }

    /// The recent runs of the tasks' workflow that went through nearly whole.
    pub(crate) fn donors(&self, tasks: &[(TaskKey, &Basis)]) -> Donors {
        let Some(&(task, _)) = tasks.first() else { return Donors::default() };
        let mut mix = Mix::default();
        for &(task, basis) in tasks {
            self.series(task, basis).iter().for_each(|(series, _)| mix.add(series));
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

    /// What an instance's duration and start delay rest on, each with the factor to apply.
    pub(crate) fn series<'a>(&'a self, task: TaskKey, basis: &'a Basis) -> [(&'a Series, f32); 2] {
        let task = self.model_of(task);
        let durations = basis.fit.as_ref().map_or(&task.duration.history, |fit| &fit.residuals);
        [(durations, basis.factor), (&task.delay, 1.0)]
    }

    pub(super) fn inputs<'a>(&self, subject: &Subject<'a>) -> Inputs<'a> {
        Inputs { features: subject.features, day: self.days.of(subject.tick) }
    }

    pub(super) fn signs(&self, key: TaskKey, release: Option<u64>, start: Moment) -> Signs {
        let (task, usual_rate) = (self.model_of(key), self.usual_failure(key));
        Signs {
            own_rate: task.failure.rate(usual_rate),
            usual_rate,
            failed_last_time: task.failure.streak() > 0,
            new_release: task.is_new(release),
            connection: self.worst_connection(task, start).map_or(0.0, |(_, trouble)| trouble),
            workflow: self.workflow_of(key).trouble.at(start),
        }
    }

    pub(super) fn model_of(&self, task: TaskKey) -> &TaskModel {
        &self.tasks[task.0 as usize]
    }

    fn usual_failure(&self, task: TaskKey) -> f32 {
        self.workflow_of(task)
            .first_failures
            .towards(self.first_failures.towards(0.01, 10.0), 100.0)
    }

    fn worst_connection(&self, task: &TaskModel, at: Moment) -> Option<(&str, f32)> {
        let used =
            task.connections.iter().filter_map(|&it| self.connections.get_index(it as usize));
        let troubles = used.map(|(name, trouble)| (name.as_str(), trouble.at(at)));
        troubles.max_by(|one, other| one.1.total_cmp(&other.1))
    }

    fn borrow(&self, task: &TaskModel, features: &Features) -> Distribution {
        let siblings = self.workflows[task.workflow as usize].proven.iter().rev();
        let namesakes = self.namesakes.get(&task.name).into_iter().flatten().rev();
        let lenders = siblings.take(MOST_LENDERS).chain(namesakes.take(MOST_LENDERS));
        let lenders = lenders.filter_map(|&key| {
            let lender = self.model_of(key);
            Some((lender.name.as_str(), lender.duration.history.mean_of_last(5)?))
        });
        match (self.complexity.predict(features), similar::borrow(&task.name, lenders)) {
            (Some(by_features), Some(by_name)) => similar::combine(&by_features, &by_name),
            (one, other) => (one.or(other))
                .or_else(|| Some(similar::loosen(&self.first_durations.distribution()?)))
                .unwrap_or_else(similar::blind_guess),
        }
    }

    fn workflow_of(&self, task: TaskKey) -> &WorkflowModel {
        &self.workflows[self.model_of(task).workflow as usize]
    }
}
