//! How busy each pool and queue is going to be.

use std::collections::BTreeMap;

use landfall_model::time::{Millis, Moment};
use landfall_scheduler::dispatch::Progress;
use landfall_scheduler::plan::InstanceId;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::limit::Limit;
use crate::simulation::{SampleTimes, Samples};
use crate::simulator::Simulator;

/// A pool's load is a sum over many tasks, so a few samples estimate its mean well.
const SAMPLES: usize = 16;
const STEPS: usize = 96;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Load {
    pub from: Moment,
    /// The time span of each value in a series.
    pub step: Millis,
    /// The pools and queues that some instance uses.
    pub series: Vec<Series>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Series {
    pub limit: Limit,
    pub slots: u32,
    /// Mean slots in use. A task counts from its first start to its success.
    pub busy: Vec<f32>,
    /// Mean slots wanted by tasks that are ready and have not started. Each counts only under the
    /// fullest of its pools and queue.
    pub waiting: Vec<f32>,
}

impl Simulator<'_> {
    /// Forecasts the load from now until `horizon`.
    pub(crate) fn load(&self, samples: &Samples<'_>, horizon: Millis) -> Load {
        let (input, plan) = (self.input, self.input.plan());
        let (mut series_indices, mut by_id, mut uses) =
            (BTreeMap::new(), BTreeMap::new(), Vec::new());
        for instance in plan.instances().filter(|&instance| input.is_unfinished(instance)) {
            for (id, taken) in plan.limits_of(instance) {
                let (size, next) = (plan.limit(id).slots, series_indices.len());
                let index = *by_id.entry(id).or_insert_with(|| {
                    *series_indices.entry((Limit::named(plan, id), size)).or_insert(next)
                });
                uses.push((instance, index, taken as f32, size.max(1) as f32));
            }
        }
        let step = Millis((horizon.0 / STEPS as i64).max(1));
        let at = |moment: Moment| (moment - input.as_of).0 as f32 / step.0 as f32;
        let mut unplanned = vec![[[0.0; STEPS]; 2]; series_indices.len()];
        for job in &self.tables.unplanned.jobs {
            let end = job.ready + self.tables.unplanned.lengths[&job.like];
            for (id, taken) in plan.limits_of(job.like) {
                if let Some(&index) = by_id.get(&id) {
                    spread(&mut unplanned[index][0], at(job.ready), at(end), taken as f32);
                }
            }
        }
        let samples = Vec::from_iter(samples.with_starts().take(SAMPLES));
        let samples = samples.par_iter().map(|sample| {
            let mut sums = unplanned.clone();
            for &(instance, index, slots, _) in &uses {
                if let Some((start, end)) = sample.start(instance).zip(sample.end(instance)) {
                    spread(&mut sums[index][0], at(start), at(end), slots);
                }
            }
            for own in uses.chunk_by(|one, other| one.0 == other.0) {
                let Some(start) = sample.start(own[0].0).map(at) else { continue };
                let ready = at(self.ready(sample, own[0].0));
                let step = (ready.midpoint(start) as usize).min(STEPS - 1);
                let utilization =
                    |&(_, index, _, limit): &(_, usize, _, f32)| sums[index][0][step] / limit;
                let fullest =
                    own.iter().max_by(|one, other| utilization(one).total_cmp(&utilization(other)));
                if let Some(&(_, index, slots, _)) = fullest {
                    spread(&mut sums[index][1], ready, start, slots);
                }
            }
            sums
        });
        let samples: Vec<_> = samples.collect();
        let series = series_indices.into_iter().map(|((limit, slots), index)| {
            let mean = |kind: usize, step: usize| {
                samples.iter().map(|sums| sums[index][kind][step]).sum::<f32>()
                    / samples.len() as f32
            };
            Series {
                limit,
                slots,
                busy: (0..STEPS).map(|step| mean(0, step).min(slots as f32)).collect(),
                waiting: (0..STEPS).map(|step| mean(1, step)).collect(),
            }
        });
        Load { from: input.as_of, step, series: series.collect() }
    }

    fn ready(&self, sample: &SampleTimes<'_>, instance: InstanceId) -> Moment {
        let plan = self.input.plan();
        let due = match self.input.dispatcher.progress(instance) {
            Progress::Waiting { not_before, .. } => not_before,
            _ => None,
        };
        let upstream = plan.upstream(instance).iter().filter_map(|&parent| sample.end(parent));
        upstream
            .chain(due)
            .fold(plan.tick(plan.run_of(instance)).max(self.input.as_of), Moment::max)
    }
}

/// Adds `slots` to each step, by the share of it that lies between `from` and `to`.
fn spread(steps: &mut [f32; STEPS], from: f32, to: f32, slots: f32) {
    for (step, sum) in steps.iter_mut().enumerate().take(to.ceil() as usize).skip(from as usize) {
        *sum += slots * (to.min(step as f32 + 1.0) - from.max(step as f32)).max(0.0);
    }
}
