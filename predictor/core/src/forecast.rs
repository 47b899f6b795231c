//! A forecast: when each instance starts and ends, and how likely it is to be on time.

use std::collections::HashMap;

use landfall_model::state::InstanceState;
use landfall_model::time::{Millis, Moment};
use landfall_scheduler::dispatch::Progress;
use landfall_scheduler::plan::{InstanceId, RunId};
use landfall_scheduler::table_graph;
use landfall_scheduler::workflow::When;
use rayon::prelude::*;

use crate::input::SimulationInput;
use crate::load::Load;
use crate::model::Models;
use crate::normal::P90;
use crate::row::Row;
pub use crate::sampling::{SampleBudget, Sampling, TooManySamples};
use crate::simulation::{FailureProbabilities, Samples, Setup, Subject, Summary, Tables};
use crate::simulator::Simulator;

/// Above this many instances, the simulation without failures uses a quarter of the samples.
const LARGE_INPUT_INSTANCES: usize = 15_000;

#[derive(Clone, Debug)]
pub struct Forecast {
    /// For each reported run by tick, then workflow: its unfinished instances, then its end.
    pub rows: Vec<Row>,
    /// The instance behind each row, or its run for a run's end.
    pub subjects: Vec<(RunId, Option<InstanceId>)>,
    /// The SLAs of reported runs whose tasks have used up their retries. These are not in `rows`.
    pub failed_slas: Vec<Row>,
    /// By instance of the input.
    pub latest_starts: Vec<Option<Moment>>,
    pub samples: u32,
    /// The instance behind each of `failed_slas`.
    pub failed_subjects: Vec<InstanceId>,
    /// By row.
    pub(crate) failure_probabilities: Vec<FailureProbabilities>,
}

pub fn forecast(
    input: &SimulationInput<'_>,
    models: &Models,
    sampling: Sampling,
) -> Result<Forecast, TooManySamples> {
    Ok(Simulator::new(input, models, sampling)?.forecast())
}

impl Forecast {
    /// The row of each open SLA.
    pub(crate) fn sla_rows(&self) -> HashMap<InstanceId, &Row> {
        let rows = self.subjects.iter().zip(&self.rows).filter(|(_, row)| row.deadline.is_some());
        let rows = rows.filter_map(|(&(_, instance), row)| Some((instance?, row)));
        rows.chain(self.failed_subjects.iter().copied().zip(&self.failed_slas)).collect()
    }
}

impl Simulator<'_> {
    pub fn forecast(&self) -> Forecast {
        self.forecast_and(|_, _| ()).0
    }

    /// Also forecasts the load up to the last expected end, from the same samples.
    pub fn forecast_with_load(&self) -> (Forecast, Load) {
        self.forecast_and(|samples, ends| {
            let ends = ends.iter().filter_map(|end| Some(end.quantiles?[1] - self.input.as_of));
            self.load(samples, ends.fold(Millis::minutes(1), Millis::max).min(Millis::days(1)))
        })
    }

    /// `read` gets the samples and the rows' ends. The samples are freed before rows are built.
    fn forecast_and<T>(&self, read: impl FnOnce(&Samples<'_>, &[Summary]) -> T) -> (Forecast, T) {
        let (input, plan, tables) = (self.input, self.input.plan(), &self.tables);
        let failed_subjects =
            Vec::from_iter(input.open_slas().filter(|&own| input.has_failed(own)));
        let mut subjects = subjects(input);
        let unfinished = subjects.len();
        subjects.extend(
            failed_subjects.iter().map(|&instance| (plan.run_of(instance), Some(instance))),
        );

        let samples = Samples::of(&self.setup(), self.samples);
        let mut ends = samples.ends(&subjects);
        let mut starts = samples.starts(&subjects, &ends);
        let is_simulated =
            |own: &InstanceId| tables.arrival(*own).is_some() || tables.member(*own).is_some();
        let simulated =
            Vec::from_iter(subjects.iter().filter_map(|own| own.1).filter(is_simulated));
        let lengths: HashMap<_, _> =
            simulated.iter().copied().zip(samples.lengths(&simulated)).collect();
        let result = read(&samples, &ends[..unfinished]);
        drop(samples);
        self.improve_rare_times(&subjects, unfinished, &mut starts, &mut ends);

        let (mend_by, guessed) = (self.mend_by(), guessed(input, self.models));
        let priorities = self.ranks.priorities();
        let failure_probabilities = subjects[..unfinished].par_iter().map(|(_, subject)| {
            subject
                .map(|instance| tables.failure_probabilities(input, instance))
                .unwrap_or_default()
        });
        let failure_probabilities: Vec<FailureProbabilities> = failure_probabilities.collect();
        let rows = subjects.par_iter().enumerate().map(|(index, &(run, instance))| {
            let mut row = blank_row(input, run, instance);
            row.end = ends[index].quantiles;
            let Some(instance) = instance else {
                row.is_guess = plan.instances_of(run).any(|instance| guessed[instance.index()]);
                return row;
            };
            row.start = match input.dispatcher.progress(instance) {
                Progress::Running { since, .. } => Some(since),
                _ => starts[index].quantiles.map(|[_, median, _]| median),
            };
            row.is_guess = guessed[instance.index()];
            row.is_waiting_for_arrival = tables.arrival(instance).is_some();
            row.duration = lengths.get(&instance).copied().flatten().or_else(|| {
                let duration = tables.duration(input, instance);
                Some([-P90, 0.0, P90].map(|score| duration.at(score).into()))
            });
            row.on_time_probability =
                row.deadline.map(|_| f64::from(ends[index].on_time) / self.samples as f64);
            row.mend_by = mend_by.get(&instance).copied();
            if let Some(failure) = failure_probabilities.get(index) {
                (row.failure_probability, row.priority) =
                    (Some(failure.any()), Some(priorities[instance.index()]));
            }
            row
        });
        let mut rows: Vec<Row> = rows.collect();
        subjects.truncate(unfinished);
        let forecast = Forecast {
            failed_slas: rows.split_off(unfinished),
            rows,
            subjects,
            failed_subjects,
            latest_starts: self.latest.moments.clone(),
            samples: self.samples as u32,
            failure_probabilities,
        };
        (forecast, result)
    }

    /// A long chain of flaky tasks may succeed in too few samples to estimate its times. Those use a
    /// second simulation, in which last attempts never fail. The first `unfinished` subjects decide
    /// whether that is needed.
    fn improve_rare_times(
        &self,
        subjects: &[Subject],
        unfinished: usize,
        starts: &mut [Summary],
        ends: &mut [Summary],
    ) {
        let plan = self.input.plan();
        let is_rare = |summary: &Summary| (summary.happened as usize) * 4 < self.samples;
        let rare = Vec::from_iter((0..subjects.len()).filter(|&index| is_rare(&ends[index])));
        let certain_to_fail = certain_to_fail(self.input, &self.tables);
        let can_succeed = |&index: &usize| match subjects[index] {
            (_, Some(instance)) => !certain_to_fail[instance.index()],
            (run, None) => {
                plan.instances_of(run).all(|instance| !certain_to_fail[instance.index()])
            }
        };
        if !rare.iter().filter(|&&index| index < unfinished).any(can_succeed) {
            return;
        }
        let is_large = plan.instance_count() > LARGE_INPUT_INSTANCES;
        let count = if is_large { self.samples.div_ceil(4) } else { self.samples };
        let samples = Samples::of(&Setup { last_attempts_succeed: true, ..self.setup() }, count);
        let subjects = Vec::from_iter(rare.iter().map(|&index| subjects[index]));
        let better_ends = samples.ends(&subjects);
        let better_starts = samples.starts(&subjects, &better_ends);
        for (summaries, better) in [(starts, better_starts), (ends, better_ends)] {
            for (&index, better) in rare.iter().zip(better) {
                if is_rare(&summaries[index]) && better.happened > summaries[index].happened {
                    summaries[index].quantiles = better.quantiles;
                }
            }
        }
    }
}

/// Returns a row with only the fields that need no forecast.
fn blank_row(input: &SimulationInput<'_>, run: RunId, instance: Option<InstanceId>) -> Row {
    let sla = instance.and_then(|instance| input.plan().sla_deadline(instance));
    let subject = instance.map(|instance| &input.instances[instance.index()]);
    Row {
        as_of: input.as_of,
        workflow: input.runs[run.index()].workflow.clone(),
        run: input.runs[run.index()].label.clone(),
        scheduled_at: input.plan().tick(run),
        task: subject.map_or_else(String::new, |subject| subject.name.clone()),
        owner: subject.and_then(|subject| subject.owner.clone()),
        tables: subject.map(|subject| table_graph::names(&subject.writes)).unwrap_or_default(),
        deadline: sla.map(|sla| sla.deadline),
        importance: sla.map(|sla| sla.importance),
        ..Row::default()
    }
}

fn subjects(input: &SimulationInput<'_>) -> Vec<Subject> {
    let plan = input.plan();
    let mut runs: Vec<RunId> = plan.runs().filter(|run| input.runs[run.index()].reported).collect();
    runs.sort_by_key(|run| (plan.tick(*run), &input.runs[run.index()].workflow));
    let mut subjects = Vec::new();
    for run in runs {
        let before = subjects.len();
        let unfinished = plan.instances_of(run).filter(|&instance| input.is_unfinished(instance));
        subjects.extend(unfinished.map(|instance| (run, Some(instance))));
        if subjects.len() > before {
            subjects.push((run, None));
        }
    }
    subjects
}

/// Flags the instances whose end depends on a task that has never succeeded.
fn guessed(input: &SimulationInput<'_>, models: &Models) -> Vec<bool> {
    let mut guessed = vec![false; input.plan().instance_count()];
    for &instance in input.plan().upstream_first().iter().filter(|&&own| input.is_unfinished(own)) {
        let mut upstream = input.plan().upstream(instance).iter();
        guessed[instance.index()] = models.successes(input.task(instance)) == 0
            || upstream.any(|parent| guessed[parent.index()]);
    }
    guessed
}

/// Flags the instances that have failed, or that wait for something that will never happen.
fn certain_to_fail(input: &SimulationInput<'_>, tables: &Tables) -> Vec<bool> {
    let plan = input.plan();
    let mut certain_to_fail = vec![false; plan.instance_count()];
    for &instance in plan.upstream_first() {
        certain_to_fail[instance.index()] = match input.dispatcher.progress(instance) {
            Progress::Ended { ending, .. } => ending != InstanceState::Success,
            Progress::Running { .. } => false,
            Progress::Waiting { .. } => match plan.when(instance) {
                When::AllDone => false,
                When::AnyFailed => true,
                When::AllSucceeded => {
                    !plan.obstacles(instance).is_empty()
                        || plan.settings(plan.run_of(instance)).paused
                        || tables.cause_probability(instance) >= 1.0
                        || plan
                            .upstream(instance)
                            .iter()
                            .any(|parent| certain_to_fail[parent.index()])
                }
            },
        };
    }
    certain_to_fail
}
