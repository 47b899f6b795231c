//! A forecast: when each instance of a scene starts and ends, and how likely it is to be on time.

use std::collections::HashMap;

use landfall_scheduler::dispatch::{Ending, Progress};
use landfall_scheduler::plan::{InstanceId, RunId};
use landfall_scheduler::time::Moment;
use landfall_scheduler::workflow::When;

use crate::model::Models;
use crate::normal::P90;
use crate::row::Row;
use crate::scene::Scene;
use crate::simulation::{Perils, Setup, Summaries, Summary, Tables, simulate};
use crate::study::Study;

/// The most samples times instances in one forecast. Each takes 8 bytes.
pub const MAX_SAMPLED_INSTANCES: usize = 500_000_000;
/// With more instances, the times of those that seldom succeed rest on a quarter of the samples.
const LARGE: usize = 15_000;

#[derive(Clone, Copy, Debug, Default)]
pub struct Sampling {
    /// By default 1,000, falling to 200 for the largest scenes.
    pub samples: Option<u32>,
    pub seed: u64,
}

/// How many samples some purpose gets, so that its cost is bounded in a large scene.
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    /// Samples times instances.
    pub work: usize,
    pub fewest: usize,
    pub most: usize,
}

impl Budget {
    pub fn samples(self, scene: &Scene<'_>) -> usize {
        (self.work / scene.plan().instance_count().max(1)).clamp(self.fewest, self.most)
    }

    /// One seed throughout, so that a result moves only when something has happened.
    pub fn sampling(self, scene: &Scene<'_>) -> Sampling {
        Sampling { samples: Some(self.samples(scene) as u32), seed: 0 }
    }
}

#[derive(Clone, Debug)]
pub struct Forecast {
    /// For each reported run by tick, then workflow: its unfinished instances, then its end.
    pub rows: Vec<Row>,
    /// The instance behind each row, or its run for a run's end.
    pub subjects: Vec<(RunId, Option<InstanceId>)>,
    /// The SLAs of reported runs whose tasks have failed for good. These are finished, so they are
    /// not among the rows.
    pub broken: Vec<Row>,
    /// By instance of the scene.
    pub latest_starts: Vec<Option<Moment>>,
    pub samples: u32,
    /// By row.
    pub(crate) perils: Vec<Perils>,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "{samples} samples of {instances} task instances are more than {MAX_SAMPLED_INSTANCES} in all: \
     ask for fewer samples or a shorter horizon"
)]
pub struct TooManySamples {
    pub(crate) samples: usize,
    pub(crate) instances: usize,
}

pub fn forecast(
    scene: &Scene<'_>,
    models: &Models,
    sampling: Sampling,
) -> Result<Forecast, TooManySamples> {
    Ok(Study::new(scene, models, sampling)?.forecast())
}

impl Forecast {
    /// The chance of being on time, for each unfinished instance with an SLA.
    pub(crate) fn chances(&self) -> HashMap<InstanceId, f64> {
        let rows = self.subjects.iter().zip(&self.rows);
        rows.filter_map(|(&(_, instance), row)| instance.zip(row.on_time_probability)).collect()
    }
}

impl Study<'_> {
    pub fn forecast(&self) -> Forecast {
        let (scene, plan, tables, samples) =
            (self.scene, self.scene.plan(), &self.tables, self.samples);
        let priorities = self.ranks.priorities();
        let setup = |spares_last_attempts| Setup { spares_last_attempts, ..self.setup() };
        let subjects = subjects(scene);
        let sampled = simulate(&setup(false), samples);
        // A long chain of flaky tasks may succeed in too few samples to say when. Those rows take
        // their times from a second simulation, of the nights on which nothing fails for good.
        let rare = |summary: Summary| (summary.happened as usize) * 4 < samples;
        let is_large = plan.instance_count() > LARGE;
        let lucky_samples = if is_large { samples.div_ceil(4) } else { samples };
        let doomed = doomed(scene, tables);
        let lucky = (subjects.iter())
            .any(|&(run, instance)| {
                let hopeless = match instance {
                    Some(instance) => doomed[instance.index()],
                    None => plan.instances_of(run).any(|instance| doomed[instance.index()]),
                };
                !hopeless && rare(end_of(&sampled, run, instance))
            })
            .then(|| simulate(&setup(true), lucky_samples));
        let best = |read: &dyn Fn(&Summaries) -> Summary| {
            let (usual, lucky) = (read(&sampled), lucky.as_ref().map(read));
            lucky
                .filter(|it| rare(usual) && it.happened > usual.happened)
                .unwrap_or(usual)
                .quantiles
        };
        let perils = subjects.iter().map(|(_, it)| it.map(|it| tables.perils(scene, it)));
        let perils: Vec<Perils> = perils.map(Option::unwrap_or_default).collect();
        let rows = subjects.iter().zip(&perils).map(|(&(run, instance), perils)| {
            let mut row = blank_row(scene, run, instance);
            row.end = best(&|summaries| end_of(summaries, run, instance));
            let start = |instance| match scene.dispatcher.progress(instance) {
                Progress::Running { since, .. } => Some(since),
                _ => best(&|summaries| summaries.start(instance)).map(|[_, median, _]| median),
            };
            let Some(instance) = instance else { return row };
            let duration = tables.duration(scene, instance);
            row.start = start(instance);
            row.duration = Some([-P90, 0.0, P90].map(|score| duration.at(score).into()));
            row.failure_probability = Some(perils.any());
            row.on_time_probability =
                row.deadline.map(|_| f64::from(sampled.end(instance).on_time) / samples as f64);
            row.priority = Some(priorities[instance.index()]);
            row
        });
        let (rows, broken) = (rows.collect(), broken_promises(scene));
        let latest_starts = self.latest.moments.clone();
        Forecast { rows, subjects, broken, latest_starts, samples: samples as u32, perils }
    }
}

/// A row with all that needs no forecast.
fn blank_row(scene: &Scene<'_>, run: RunId, instance: Option<InstanceId>) -> Row {
    let promise = instance.and_then(|instance| scene.plan().promise(instance));
    let subject = instance.map(|instance| &scene.instances[instance.index()]);
    Row {
        as_of: scene.as_of,
        workflow: scene.runs[run.index()].workflow.clone(),
        run: scene.runs[run.index()].label.clone(),
        scheduled_at: scene.plan().tick(run),
        task: subject.map_or_else(String::new, |subject| subject.name.clone()),
        owner: subject.and_then(|subject| subject.owner.clone()),
        deadline: promise.map(|promise| promise.deadline),
        importance: promise.map(|promise| promise.importance),
        ..Row::default()
    }
}

fn broken_promises(scene: &Scene<'_>) -> Vec<Row> {
    let plan = scene.plan();
    let row = |instance| blank_row(scene, plan.run_of(instance), Some(instance));
    let broken = scene.open_slas().filter(|&instance| scene.has_failed(instance));
    broken.map(|instance| Row { on_time_probability: Some(0.0), ..row(instance) }).collect()
}

fn end_of(summaries: &Summaries, run: RunId, instance: Option<InstanceId>) -> Summary {
    instance.map_or_else(|| summaries.run_end(run), |instance| summaries.end(instance))
}

fn subjects(scene: &Scene<'_>) -> Vec<(RunId, Option<InstanceId>)> {
    let plan = scene.plan();
    let mut runs: Vec<RunId> = plan.runs().filter(|run| scene.runs[run.index()].reported).collect();
    runs.sort_by_key(|run| (plan.tick(*run), &scene.runs[run.index()].workflow));
    let mut subjects = Vec::new();
    for run in runs {
        let before = subjects.len();
        let unfinished = plan.instances_of(run).filter(|&instance| scene.is_unfinished(instance));
        subjects.extend(unfinished.map(|instance| (run, Some(instance))));
        if subjects.len() > before {
            subjects.push((run, None));
        }
    }
    subjects
}

/// The instances that luck cannot help, because they have failed or wait on what never comes.
fn doomed(scene: &Scene<'_>, tables: &Tables) -> Vec<bool> {
    let plan = scene.plan();
    let mut doomed = vec![false; plan.instance_count()];
    for &instance in plan.upstream_first() {
        doomed[instance.index()] = match scene.dispatcher.progress(instance) {
            Progress::Ended { ending, .. } => ending != Ending::Succeeded,
            Progress::Running { .. } => false,
            Progress::Waiting { .. } => match plan.when(instance) {
                When::AllDone => false,
                When::AnyFailed => true,
                When::AllSucceeded => {
                    !plan.obstacles(instance).is_empty()
                        || plan.settings(plan.run_of(instance)).paused
                        || tables.hazard(instance) >= 1.0
                        || plan.upstream(instance).iter().any(|it| doomed[it.index()])
                }
            },
        };
    }
    doomed
}
