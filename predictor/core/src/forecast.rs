//! A forecast: when each instance starts and ends, and how likely it is to be on time.

use std::collections::HashMap;

use landfall_model::state::InstanceState;
use landfall_model::time::Moment;
use landfall_scheduler::dispatch::Progress;
use landfall_scheduler::plan::{InstanceId, RunId};
use landfall_scheduler::table_graph;
use landfall_scheduler::workflow::When;

use crate::input::SimulationInput;
use crate::model::Models;
use crate::normal::P90;
use crate::row::Row;
pub use crate::sampling::{SampleBudget, Sampling, TooManySamples};
use crate::simulation::{FailureProbabilities, Setup, Summaries, Summary, Tables, simulate};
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
        let (input, plan, tables, samples) =
            (self.input, self.input.plan(), &self.tables, self.samples);
        let priorities = self.ranks.priorities();
        let setup = |succeed| Setup { last_attempts_succeed: succeed, ..self.setup() };
        let subjects = subjects(input);
        let sampled = simulate(&setup(false), samples);
        // A long chain of flaky tasks may succeed in too few samples to estimate its times. Those
        // rows use a second simulation, in which last attempts never fail.
        let rare = |summary: Summary| (summary.happened as usize) * 4 < samples;
        let is_large = plan.instance_count() > LARGE_INPUT_INSTANCES;
        let no_failure_samples = if is_large { samples.div_ceil(4) } else { samples };
        let certain_to_fail = certain_to_fail(input, tables);
        let no_failure = (subjects.iter())
            .any(|&(run, instance)| {
                let cannot_succeed = match instance {
                    Some(instance) => certain_to_fail[instance.index()],
                    None => {
                        plan.instances_of(run).any(|instance| certain_to_fail[instance.index()])
                    }
                };
                !cannot_succeed && rare(end_of(&sampled, run, instance))
            })
            .then(|| simulate(&setup(true), no_failure_samples));
        let best = |read: &dyn Fn(&Summaries) -> Summary| {
            let (usual, no_failure) = (read(&sampled), no_failure.as_ref().map(read));
            no_failure
                .filter(|summary| rare(usual) && summary.happened > usual.happened)
                .unwrap_or(usual)
                .quantiles
        };
        let failure_probabilities = subjects.iter().map(|(_, subject)| {
            subject.map(|instance| tables.failure_probabilities(input, instance))
        });
        let failure_probabilities: Vec<FailureProbabilities> =
            failure_probabilities.map(Option::unwrap_or_default).collect();
        let (mend_by, guessed) = (self.mend_by(), guessed(input, self.models));
        let row = |run, instance: Option<InstanceId>| {
            let mut row = blank_row(input, run, instance);
            row.end = best(&|summaries| end_of(summaries, run, instance));
            let Some(instance) = instance else {
                row.is_guess = plan.instances_of(run).any(|instance| guessed[instance.index()]);
                return row;
            };
            row.start = match input.dispatcher.progress(instance) {
                Progress::Running { since, .. } => Some(since),
                _ => best(&|summaries| summaries.start(instance)).map(|[_, median, _]| median),
            };
            row.is_guess = guessed[instance.index()];
            row.is_waiting_for_arrival = tables.arrival(instance).is_some();
            let is_simulated = row.is_waiting_for_arrival || tables.member(instance).is_some();
            row.duration = sampled.length(instance).filter(|_| is_simulated).or_else(|| {
                let duration = tables.duration(input, instance);
                Some([-P90, 0.0, P90].map(|score| duration.at(score).into()))
            });
            row.on_time_probability =
                row.deadline.map(|_| f64::from(sampled.end(instance).on_time) / samples as f64);
            row.mend_by = mend_by.get(&instance).copied();
            row
        };
        let rows =
            subjects.iter().zip(&failure_probabilities).map(|(&(run, instance), failure)| Row {
                failure_probability: instance.map(|_| failure.any()),
                priority: instance.map(|instance| priorities[instance.index()]),
                ..row(run, instance)
            });
        let failed = input.open_slas().filter(|&instance| input.has_failed(instance));
        let failed_subjects: Vec<_> = failed.collect();
        let failed_slas = failed_subjects
            .iter()
            .map(|&instance| row(plan.run_of(instance), Some(instance)))
            .collect();
        let rows = rows.collect();
        let latest_starts = self.latest.moments.clone();
        Forecast {
            rows,
            subjects,
            failed_slas,
            failed_subjects,
            latest_starts,
            samples: samples as u32,
            failure_probabilities,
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

fn end_of(summaries: &Summaries, run: RunId, instance: Option<InstanceId>) -> Summary {
    instance.map_or_else(|| summaries.run_end(run), |instance| summaries.end(instance))
}

fn subjects(input: &SimulationInput<'_>) -> Vec<(RunId, Option<InstanceId>)> {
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
