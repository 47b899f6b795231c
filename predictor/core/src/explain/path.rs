//! Traces an instance's critical path in each sample, through the upstream that ended last.

use std::collections::BTreeMap;

use landfall_model::time::{Millis, Moment};
use landfall_scheduler::dispatch::Progress;
use landfall_scheduler::plan::{InstanceId, Plan};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::limit::Limit;
use crate::simulation::{SampleResult, Setup, map_samples};
use crate::simulator::Simulator;

/// A breakdown of the time from now until an instance ends. The parts are means and sum to it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct TimeSplit {
    /// Time until the path's first task is due: its tick, or the end of a retry delay.
    pub until_due_seconds: f64,
    /// Run time of the upstream tasks on the path, including retries.
    pub upstream_seconds: f64,
    /// Time that tasks on the path are ready but have no slot.
    pub slot_seconds: f64,
    /// Start delays with no simulated cause.
    pub delay_seconds: f64,
    /// The task's own run time, including retries.
    pub running_seconds: f64,
    /// Time by which other tasks slow those on the path. It is not part of the run times.
    pub contention_seconds: f64,
    /// Time that a failed task on the path waits for someone to rerun it.
    pub repair_seconds: f64,
}

/// The path's mean wait for slots in tasks that use a pool or queue. A task counts under all of
/// its pools, and under its queue if it has no pool or the queue is the smaller.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct SlotWait {
    #[serde(flatten)]
    pub limit: Limit,
    pub slots: u32,
    pub seconds: f64,
}

pub struct CriticalPaths {
    as_of: Moment,
    samples: usize,
    /// The instance's end in each sample in which it succeeds, sorted. If the deadline differs by
    /// sample, each end is moved so that it is as far from the plan's deadline.
    ends: Vec<Moment>,
    /// One path for each of those or, if they are rare, for each sample in which no last attempt
    /// fails by chance. They are sorted by their ends, and each goes upstream from the instance.
    paths: Vec<Vec<Segment>>,
}

#[derive(Clone, Copy)]
struct Segment {
    instance: InstanceId,
    slots: Millis,
    delay: Millis,
    /// Without `contention` and `repair`.
    running: Millis,
    contention: Millis,
    repair: Millis,
    end: Moment,
}

/// One instance's segments, averaged over samples.
pub struct MeanSegment {
    pub instance: InstanceId,
    pub share: f64,
    pub end: Moment,
    pub slot_seconds: f64,
    /// Includes `contention_seconds`.
    pub running_seconds: f64,
    pub contention_seconds: f64,
}

impl CriticalPaths {
    pub fn of(simulator: &Simulator<'_>, instance: InstanceId) -> Self {
        let count = simulator.traced_samples;
        let traced = |last_attempts_succeed| {
            let setup = Setup { last_attempts_succeed, targets: &[instance], ..simulator.setup() };
            let samples = map_samples(&setup, count, |sample| {
                (trace(simulator, sample, instance), deadline_shift(simulator, sample, instance))
            });
            let (mut paths, mut ends) = (Vec::new(), Vec::new());
            for (path, shift) in samples.into_iter().filter(|(path, _)| !path.is_empty()) {
                ends.push(path[0].end + shift);
                paths.push(path);
            }
            paths.sort_by_key(|segments| segments[0].end);
            ends.sort_unstable();
            (paths, ends)
        };
        let (mut paths, ends) = traced(false);
        // As in a forecast's rows, so that both give the same landing time.
        if paths.len() * 4 < count {
            paths = Some(traced(true).0).filter(|more| more.len() > paths.len()).unwrap_or(paths);
        }
        Self { as_of: simulator.input.as_of, samples: count, ends, paths }
    }

    /// Returns the share of all samples in which the instance succeeds by `deadline`.
    pub fn share_by(&self, deadline: Moment) -> f64 {
        self.ends.partition_point(|&end| end <= deadline) as f64 / self.samples as f64
    }

    pub fn quantiles(&self) -> Option<[Moment; 3]> {
        let end = |tenths: usize| self.paths[self.paths.len() * tenths / 10][0].end;
        (!self.paths.is_empty()).then(|| [1, 5, 9].map(end))
    }

    pub fn time(&self) -> Option<TimeSplit> {
        let mean = |part: &dyn Fn(&[Segment]) -> i64| {
            let total: f64 =
                self.paths.iter().map(|segments| Millis(part(segments)).as_seconds()).sum();
            total / self.paths.len() as f64
        };
        let sum = |segments: &[Segment], part: fn(&Segment) -> Millis| {
            segments.iter().map(|segment| part(segment).0).sum::<i64>()
        };
        let whole = |own: &Segment| {
            Millis(
                [own.slots, own.delay, own.running, own.contention, own.repair]
                    .map(|part| part.0)
                    .iter()
                    .sum(),
            )
        };
        (!self.paths.is_empty()).then(|| TimeSplit {
            until_due_seconds: mean(&|segments| {
                (segments[0].end - self.as_of).0 - sum(segments, whole)
            }),
            upstream_seconds: mean(&|segments| sum(&segments[1..], |segment| segment.running)),
            slot_seconds: mean(&|segments| sum(segments, |segment| segment.slots)),
            delay_seconds: mean(&|segments| sum(segments, |segment| segment.delay)),
            running_seconds: mean(&|segments| segments[0].running.0),
            contention_seconds: mean(&|segments| sum(segments, |segment| segment.contention)),
            repair_seconds: mean(&|segments| sum(segments, |segment| segment.repair)),
        })
    }

    /// Returns the mean segments, sorted by start time.
    pub fn mean_segments(&self) -> Vec<MeanSegment> {
        let mut by_instance = BTreeMap::<InstanceId, Vec<&Segment>>::new();
        self.paths
            .iter()
            .flatten()
            .for_each(|segment| by_instance.entry(segment.instance).or_default().push(segment));
        let mean_segments = by_instance.into_iter().map(|(instance, segments)| {
            let mean = |part: &dyn Fn(&Segment) -> Millis| {
                segments.iter().map(|segment| part(segment).as_seconds()).sum::<f64>()
                    / segments.len() as f64
            };
            MeanSegment {
                instance,
                share: segments.len() as f64 / self.paths.len() as f64,
                end: self.as_of + Millis::from_seconds(mean(&|segment| segment.end - self.as_of)),
                slot_seconds: mean(&|segment| segment.slots),
                running_seconds: mean(&|segment| Millis(segment.running.0 + segment.contention.0)),
                contention_seconds: mean(&|segment| segment.contention),
            }
        });
        let mut mean_segments: Vec<MeanSegment> = mean_segments.collect();
        mean_segments.sort_by_key(|step| step.end - Millis::from_seconds(step.running_seconds));
        mean_segments
    }

    pub fn slot_waits(&self, plan: &Plan) -> Vec<SlotWait> {
        let mut totals = BTreeMap::<(Limit, u32), f64>::new();
        for step in self.mean_segments().iter().filter(|step| step.slot_seconds > 0.0) {
            let pools = plan.pools_of(step.instance).iter().map(|&(pool, _)| plan.pool(pool));
            let pools = pools.map(|pool| (Limit::Pool(pool.name.clone()), pool.slots));
            let queue = plan.queue_of(step.instance).map(|queue| plan.queue(queue));
            let queue = queue.filter(|queue| pools.clone().all(|(_, slots)| queue.slots < slots));
            for limit in pools
                .chain(queue.map(|resource| (Limit::Queue(resource.name.clone()), resource.slots)))
            {
                *totals.entry(limit).or_default() += step.share * step.slot_seconds;
            }
        }
        let waits =
            totals.into_iter().map(|((limit, slots), seconds)| SlotWait { limit, slots, seconds });
        let mut waits: Vec<SlotWait> = waits.collect();
        waits.sort_by(|one, other| other.seconds.total_cmp(&one.seconds));
        waits
    }
}

/// How much earlier than the plan's deadline the instance's own is in this sample.
pub fn deadline_shift(
    simulator: &Simulator<'_>,
    sample: &SampleResult<'_>,
    instance: InstanceId,
) -> Millis {
    let planned = simulator.input.plan().sla_deadline(instance);
    planned.zip(sample.deadline(instance)).map_or(Millis::ZERO, |(sla, own)| sla.deadline - own)
}

/// The wait for slots along the instance's critical path in this sample.
pub fn slot_wait(
    simulator: &Simulator<'_>,
    sample: &SampleResult<'_>,
    instance: InstanceId,
) -> Millis {
    Millis(trace(simulator, sample, instance).iter().map(|segment| segment.slots.0).sum())
}

fn trace(simulator: &Simulator<'_>, sample: &SampleResult<'_>, target: InstanceId) -> Vec<Segment> {
    let (input, plan) = (simulator.input, simulator.input.plan());
    let (mut segments, mut next) = (Vec::new(), Some(target));
    while let Some(instance) = next.take() {
        let Some(end) = sample.end(instance) else { break };
        // A skipped instance has no start.
        let start = sample.start(instance).unwrap_or(end);
        let mut ready = plan.tick(plan.run_of(instance)).max(input.as_of);
        if let Progress::Waiting { not_before: Some(due), .. } = input.dispatcher.progress(instance)
        {
            ready = ready.max(due);
        }
        let ends = plan
            .upstream(instance)
            .iter()
            .filter_map(|&parent| Some((sample.end(parent)?, parent)));
        // Sample times are rounded, so limit the path's length to avoid looping on a cycle.
        let last = ends.filter(|&(end, _)| ready < end && end <= start).max();
        if let Some((end, upstream)) = last.filter(|_| segments.len() < plan.instance_count()) {
            (ready, next) = (end, Some(upstream));
        }
        let (contention, repair) = (sample.contention(instance), sample.repair(instance));
        // A task that has already failed is repaired before its start, and any other after it.
        let early_repair = if input.has_failed(instance) { repair } else { Millis::ZERO };
        let wait = (start - early_repair - ready).max(Millis::ZERO);
        let is_limited = !plan.pools_of(instance).is_empty() || plan.queue_of(instance).is_some();
        let usual_delay = Millis::from_seconds(simulator.tables.delay(instance).median().into());
        let delay = if is_limited { wait.min(usual_delay) } else { wait };
        segments.push(Segment {
            instance,
            slots: Millis(wait.0 - delay.0),
            delay,
            running: Millis((end - start).0 - contention.0 - (repair.0 - early_repair.0)),
            contention,
            repair,
            end,
        });
    }
    segments
}
