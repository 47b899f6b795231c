//! Turns the ticks that a plan leaves out into jobs.

use std::collections::{HashMap, HashSet};

use landfall_model::time::{Millis, Moment};
use landfall_scheduler::plan::{InstanceId, Plan};

use super::results::map_samples;
use super::setup::Setup;
use super::tables::Tables;
use super::unplanned_work::{UnplannedJob, UnplannedWork};
use crate::input::{SimulationInput, UnplannedTicks};

/// The samples from which the chance that a task runs at all is estimated.
const CHANCE_SAMPLES: usize = 16;
/// Short jobs are merged into fewer and longer ones, as long as a full pool still frees a slot
/// about this often.
const RELEASE_INTERVAL: Millis = Millis::minutes(1);
const MAX_MERGED_LENGTH: Millis = Millis::minutes(15);
/// Multiples of this are spread evenly over `0..1`, so that merged jobs do not all come at once.
const GOLDEN_FRACTION: f64 = 0.618_033_988_749_895;

/// How an instance runs on average, when nothing holds it up.
#[derive(Clone, Copy)]
struct MeanInstance {
    /// Counts retries and the items of a list, and is less for a task that does not always run.
    attempts: f64,
    /// Of one attempt.
    length: Millis,
    /// From the start of its run.
    start: Millis,
    end: Millis,
}

impl UnplannedWork {
    pub fn of(input: &SimulationInput<'_>, tables: &Tables) -> Self {
        let (plan, mut work) = (input.plan(), Self::default());
        if input.unplanned.is_empty() {
            return work;
        }
        let mean = mean_instances(input, tables);
        for unplanned in &input.unplanned {
            let ends = plan.instances_of(unplanned.like).map(|like| mean[&like].end);
            let starts = run_starts(plan, unplanned, ends.max().unwrap_or_default());
            for like in plan.instances_of(unplanned.like) {
                if plan.limits_of(like).next().is_some() || tables.member(like).is_some() {
                    work.add(plan, like, mean[&like], unplanned.ticks.iter().zip(&starts));
                }
            }
        }
        work.jobs.sort_by_key(|job| job.ready);
        work
    }

    /// Adds as many jobs as take the slot time of all the attempts that they stand for.
    fn add<'a>(
        &mut self,
        plan: &Plan,
        like: InstanceId,
        mean: MeanInstance,
        ticks_and_starts: impl Iterator<Item = (&'a Moment, &'a Moment)>,
    ) {
        let at_once = plan.limits_of(like).map(|(id, slots)| plan.limit(id).slots / slots.max(1));
        let merged = at_once.map(|count| Millis(RELEASE_INTERVAL.0 * i64::from(count.max(1))));
        let length = mean.length.max(merged.fold(MAX_MERGED_LENGTH, Millis::min));
        let share = mean.attempts * mean.length.as_seconds() / length.as_seconds();
        let mut owed = (self.lengths.len() as f64 * GOLDEN_FRACTION).fract();
        self.lengths.insert(like, length);
        for (&tick, &start) in ticks_and_starts {
            owed += share;
            while owed >= 1.0 {
                owed -= 1.0;
                let later_by = tick - plan.tick(plan.run_of(like));
                self.jobs.push(UnplannedJob { ready: start + mean.start, like, later_by });
            }
        }
    }
}

/// Describes each instance of the runs that the unplanned ticks are like.
fn mean_instances(
    input: &SimulationInput<'_>,
    tables: &Tables,
) -> HashMap<InstanceId, MeanInstance> {
    let (plan, runs) =
        (input.plan(), HashSet::<_>::from_iter(input.unplanned.iter().map(|own| own.like)));
    let instances = plan.upstream_first().iter().copied();
    let instances = Vec::from_iter(instances.filter(|&own| runs.contains(&plan.run_of(own))));
    let mut dispatcher = input.dispatcher.clone();
    dispatcher.drive_observed_runs();
    let started =
        map_samples(&Setup::new(&dispatcher, tables, input.as_of), CHANCE_SAMPLES, |own| {
            Vec::from_iter(instances.iter().map(|&instance| own.start(instance).is_some()))
        });
    let mut mean = HashMap::<InstanceId, MeanInstance>::new();
    for (position, &instance) in instances.iter().enumerate() {
        let upstream = plan.upstream(instance).iter();
        let upstream = upstream.filter(|&&parent| plan.run_of(parent) == plan.run_of(instance));
        let ends = upstream.filter_map(|parent| Some(mean.get(parent)?.end));
        let is_idle = tables.arrival(instance).is_some_and(|arrival| arrival.frees_slots);
        let seconds = if is_idle { 0.0 } else { tables.tonight(input, instance).trimmed_mean() };
        let list = tables.fan_outs.binary_search_by_key(&instance, |table| table.instance);
        let (items, each) = list.map_or((1.0, seconds), |at| tables.fan_outs[at].means());
        let chance =
            started.iter().filter(|own| own[position]).count() as f64 / CHANCE_SAMPLES as f64;
        let times = chance * mean_attempts(plan, tables, instance);
        let start = ends.max().unwrap_or_default();
        let own = MeanInstance {
            attempts: times * f64::from(items),
            length: Millis::from_seconds(each.into()),
            start,
            end: Millis::from_seconds(start.as_seconds() + times * f64::from(seconds)),
        };
        mean.insert(instance, own);
    }
    mean
}

fn mean_attempts(plan: &Plan, tables: &Tables, instance: InstanceId) -> f64 {
    let (retries, mut chance, mut attempts) = (plan.retry(instance).retries, 1.0, 1.0);
    for failures in 0..retries {
        chance *= f64::from(tables.failure(instance, failures, retries));
        attempts += chance;
    }
    attempts
}

/// When the run of each tick starts, under the workflow's `max_active_runs`.
fn run_starts(plan: &Plan, unplanned: &UnplannedTicks, length: Millis) -> Vec<Moment> {
    let mut starts = unplanned.ticks.clone();
    let limit = plan.max_active_runs(unplanned.like).map_or(usize::MAX, |limit| limit as usize);
    for position in limit..starts.len() {
        starts[position] = starts[position].max(starts[position - limit] + length);
    }
    starts
}
