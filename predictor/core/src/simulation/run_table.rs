//! The tables of each run: how its attempts vary together, and which branches it may take.

use std::collections::HashMap;

use landfall_model::state::InstanceState;
use landfall_model::time::Moment;
use landfall_scheduler::dispatch::Progress;
use landfall_scheduler::plan::{InstanceId, RunId};
use landfall_scheduler::workflow::When;
use rayon::prelude::*;

use super::draws::Draw;
use super::expected_runs::add_unstarted;
use crate::input::SimulationInput;
use crate::model::bootstrap::{BootstrapRuns, QuantizedScore};
use crate::model::correlation::ScoreSpread;
use crate::model::{Branch, Distribution, DurationFit, Models};

/// The weight of parametric sampling against bootstrapping, in past runs.
const PARAMETRIC_WEIGHT: f32 = 4.0;

#[derive(Debug)]
pub struct RunTable {
    pub key: u64,
    pub duration_spread: ScoreSpread,
    pub delay_spread: ScoreSpread,
    /// The share of samples that follow a past run.
    pub bootstrap_share: f32,
    pub bootstrap_runs: BootstrapRuns,
    /// By past run, then position in the run: the scores of the duration and the start delay.
    pub bootstrap_scores: Vec<[QuantizedScore; 2]>,
}

/// The ways in which one branch of a run may go.
#[derive(Debug)]
pub struct BranchTable {
    pub key: u64,
    /// Each outcome's cumulative probability, and the instances that it skips.
    outcomes: Vec<(f32, Vec<InstanceId>)>,
}

impl BranchTable {
    pub fn at(&self, quantile: f32) -> &[InstanceId] {
        let outcome = self.outcomes.partition_point(|outcome| outcome.0 <= quantile);
        &self.outcomes[outcome.min(self.outcomes.len() - 1)].1
    }

    /// Each outcome's skipped instances, with its probability.
    pub fn chances(&self) -> impl Iterator<Item = (&[InstanceId], f32)> {
        let before = std::iter::once(0.0).chain(self.outcomes.iter().map(|outcome| outcome.0));
        self.outcomes.iter().zip(before).map(|(own, before)| (&own.1[..], own.0 - before))
    }
}

/// Returns a stable key for each run. Labels are excluded, since they may be set at the start.
pub fn run_keys(input: &SimulationInput<'_>) -> Vec<u64> {
    let mut duplicates = HashMap::new();
    let keys = input.plan().runs().zip(&input.runs).map(|(run, subject)| {
        let key = Draw::seeded(input.plan().tick(run).0 as u64).of_name(&subject.workflow);
        key.of(*duplicates.entry(key.key()).and_modify(|count| *count += 1).or_insert(0)).key()
    });
    keys.collect()
}

/// `now` is the moment up to which ended attempts count as evidence.
pub fn run_tables<'a>(
    input: &SimulationInput<'_>,
    models: &Models,
    now: Moment,
    keys: &[u64],
    duration_fits: &[DurationFit],
    distributions: impl Fn(InstanceId) -> [Option<&'a Distribution>; 2] + Sync,
) -> Vec<RunTable> {
    let plan = input.plan();
    let (duration_spread, delay_spread) = (&models.duration_correlation, &models.delay_correlation);
    let (slow_night, late_night) = (duration_spread.night(now), delay_spread.night(now));
    let tables = keys.par_iter().enumerate().map(|(index, &key)| {
        let run = RunId(index as u32);
        let task = |instance: InstanceId| (input.task(instance), &duration_fits[instance.index()]);
        let tasks: Vec<_> = plan.instances_of(run).map(task).collect();
        let (workflow, number) = tasks
            .first()
            .map_or((0, None), |&(task, _)| models.run_numbers(task, input.runs[index].key));
        let number = number.filter(|_| now == input.as_of);
        let bootstrap_runs = models.bootstrap_runs(&tasks);
        let count = bootstrap_runs.shares.len();
        let mut bootstrap_scores = vec![[QuantizedScore::MISSING; 2]; count * tasks.len()];
        for (position, (instance, &(task, duration_fit))) in
            plan.instances_of(run).zip(&tasks).enumerate()
        {
            for (part, series) in models.series(task, duration_fit).into_iter().enumerate() {
                if let Some(present) = distributions(instance)[part].filter(|own| !own.is_zero()) {
                    let take = |run_index: usize, score| {
                        bootstrap_scores[run_index * tasks.len() + position][part] = score
                    };
                    bootstrap_runs.for_each_score(series, present, tasks.len(), take);
                }
            }
        }
        let duration_spread = duration_spread.spread(&slow_night, workflow, number, plan.tick(run));
        // A past run brings its own night's slowness, which is wrong once tonight's is known.
        let past_weight = count as f32 * duration_spread.night_unknown.powi(2);
        RunTable {
            key,
            duration_spread,
            delay_spread: delay_spread.spread(&late_night, workflow, number, plan.tick(run)),
            bootstrap_share: past_weight / (past_weight + PARAMETRIC_WEIGHT),
            bootstrap_runs,
            bootstrap_scores,
        }
    });
    tables.collect()
}

/// Returns the branches that may skip something, in all runs.
pub fn branch_tables(
    input: &SimulationInput<'_>,
    models: &Models,
    keys: &[u64],
) -> Vec<BranchTable> {
    let (plan, mut by_workflow, mut tables) = (input.plan(), HashMap::new(), Vec::new());
    let is_certain = |&instance: &InstanceId| {
        input.instances[instance.index()].is_skipped == Some(true) && input.is_unfinished(instance)
    };
    let certain = Vec::from_iter(plan.instances().filter(is_certain));
    tables.extend(
        (!certain.is_empty()).then(|| BranchTable { key: 0, outcomes: vec![(1.0, certain)] }),
    );
    for (run, own) in plan.runs().zip(&input.runs) {
        let Some(first) = plan.instances_of(run).next().map(|first| input.task(first)) else {
            continue;
        };
        let branches = by_workflow.entry(&own.workflow).or_insert_with(|| models.branches(first));
        for (branch, number) in branches.iter().zip(0..) {
            let key = Draw::seeded(keys[run.index()]).of(number).key();
            tables.extend(branch_table(input, models, run, branch, key));
        }
    }
    if plan.expected_starts().next().is_some() {
        let outcomes = tables.iter_mut().flat_map(|table| &mut table.outcomes);
        outcomes.for_each(|(_, skipped)| add_unstarted(plan, skipped));
    }
    tables
}

fn branch_table(
    input: &SimulationInput<'_>,
    models: &Models,
    run: RunId,
    branch: &Branch,
    key: u64,
) -> Option<BranchTable> {
    let plan = input.plan();
    // The dispatcher itself skips a task that runs only after a failure.
    let optional =
        plan.instances_of(run).filter(|&instance| plan.when(instance) != When::AnyFailed);
    let by_task: HashMap<_, _> =
        optional.map(|instance| (input.task(instance), instance)).collect();
    let instances: Vec<_> = branch.tasks.iter().map(|task| by_task.get(task).copied()).collect();
    let (_, number) = models.run_numbers(branch.tasks[0], input.runs[run.index()].key);
    let known = instances.iter().map(|&instance| match input.dispatcher.progress(instance?) {
        Progress::FRESH | Progress::Ended { ending: InstanceState::Blocked, .. } => None,
        Progress::Ended { ending: InstanceState::Skipped, .. } => Some(true),
        Progress::Ended { .. } => {
            Some(models.was_skipped(input.task(instance?), number?) == Some(true))
        }
        _ => Some(false),
    });
    let certain = |instance: InstanceId| input.instances[instance.index()].is_skipped;
    let known = known.zip(&instances).map(|(shown, instance)| shown.or(certain((*instance)?)));
    let known: Vec<_> = known.collect();
    let day = models.day(plan.tick(run));
    let mut outcomes = branch.outcomes(day, number, &known);
    if outcomes.is_empty() {
        // No past run had this date's branches, but the others still follow their history.
        let undecided = known
            .iter()
            .zip(&instances)
            .map(|(known, instance)| known.filter(|_| instance.and_then(certain).is_none()));
        outcomes = branch.outcomes(day, number, &Vec::from_iter(undecided));
    }
    let (total, mut sum) = (outcomes.iter().map(|outcome| outcome.1).sum::<f32>(), 0.0);
    let outcomes = outcomes.into_iter().map(|(is_skipped, weight)| {
        sum += weight / total;
        let skipped =
            instances.iter().zip(is_skipped).filter_map(|(instance, &is)| instance.filter(|_| is));
        (
            sum,
            skipped
                .filter(|&instance| input.is_unfinished(instance) && certain(instance).is_none())
                .collect::<Vec<_>>(),
        )
    });
    let outcomes: Vec<_> = outcomes.collect();
    outcomes.iter().any(|outcome| !outcome.1.is_empty()).then_some(BranchTable { key, outcomes })
}
