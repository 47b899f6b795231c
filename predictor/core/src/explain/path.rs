//! The critical path to one instance, traced back in each sample through whatever ended last.

use std::collections::BTreeMap;

use landfall_scheduler::dispatch::Progress;
use landfall_scheduler::plan::{InstanceId, Plan};
use landfall_scheduler::time::{Millis, Moment};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::simulation::{Played, map_samples};
use crate::study::Study;

/// Where the time from now to an instance's end goes. The parts are means, and add up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct TimeSplit {
    /// Until the path's first task may start at all: its tick, or the end of a retry's delay.
    pub until_due_seconds: f64,
    /// The tasks before it on the path run, and retry.
    pub upstream_seconds: f64,
    /// It and the tasks before it are ready, but have no slot.
    pub slot_seconds: f64,
    /// They start late for no reason that is simulated.
    pub delay_seconds: f64,
    /// It runs, and retries.
    pub running_seconds: f64,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[schema(as = SlotLimit)]
#[serde(rename_all = "snake_case")]
pub enum Limit {
    Pool(String),
    Queue(String),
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

pub struct Paths {
    as_of: Moment,
    samples: usize,
    /// For each sample in which the instance succeeds, in order of its end there: itself, then
    /// what it waited for.
    found: Vec<Vec<Leg>>,
}

#[derive(Clone, Copy)]
struct Leg {
    instance: InstanceId,
    slots: Millis,
    delay: Millis,
    running: Millis,
    end: Moment,
}

/// One instance's legs, averaged.
pub struct Visit {
    pub instance: InstanceId,
    pub share: f64,
    pub end: Moment,
    pub slot_seconds: f64,
    pub running_seconds: f64,
}

impl Paths {
    pub fn of(study: &Study<'_>, instance: InstanceId) -> Self {
        let traced = map_samples(&study.setup(), study.samples, |it| trace(study, it, instance));
        let mut found: Vec<Vec<Leg>> = traced.into_iter().filter(|it| !it.is_empty()).collect();
        found.sort_by_key(|legs| legs[0].end);
        Self { as_of: study.scene.as_of, samples: study.samples, found }
    }

    /// The share of all samples in which it has succeeded by then.
    pub fn share_by(&self, deadline: Moment) -> f64 {
        self.found.partition_point(|legs| legs[0].end <= deadline) as f64 / self.samples as f64
    }

    /// When it has succeeded in this share of all samples.
    pub fn end_in(&self, share: f64) -> Option<Moment> {
        let needed = (share * self.samples as f64).ceil() as usize;
        Some(self.found.get(needed.saturating_sub(1))?[0].end)
    }

    pub fn quantiles(&self) -> Option<[Moment; 3]> {
        let end = |tenths: usize| self.found[self.found.len() * tenths / 10][0].end;
        (!self.found.is_empty()).then(|| [1, 5, 9].map(end))
    }

    pub fn time(&self) -> Option<TimeSplit> {
        let mean = |part: &dyn Fn(&[Leg]) -> i64| {
            let total: f64 = self.found.iter().map(|legs| Millis(part(legs)).as_seconds()).sum();
            total / self.found.len() as f64
        };
        let sum =
            |legs: &[Leg], part: fn(&Leg) -> Millis| legs.iter().map(|it| part(it).0).sum::<i64>();
        let whole = |leg: &Leg| Millis(leg.slots.0 + leg.delay.0 + leg.running.0);
        (!self.found.is_empty()).then(|| TimeSplit {
            until_due_seconds: mean(&|legs| (legs[0].end - self.as_of).0 - sum(legs, whole)),
            upstream_seconds: mean(&|legs| sum(&legs[1..], |leg| leg.running)),
            slot_seconds: mean(&|legs| sum(legs, |leg| leg.slots)),
            delay_seconds: mean(&|legs| sum(legs, |leg| leg.delay)),
            running_seconds: mean(&|legs| legs[0].running.0),
        })
    }

    /// In the order of their starts.
    pub fn visits(&self) -> Vec<Visit> {
        let mut by_instance = BTreeMap::<InstanceId, Vec<&Leg>>::new();
        self.found
            .iter()
            .flatten()
            .for_each(|leg| by_instance.entry(leg.instance).or_default().push(leg));
        let visits = by_instance.into_iter().map(|(instance, legs)| {
            let mean = |part: &dyn Fn(&Leg) -> Millis| {
                legs.iter().map(|leg| part(leg).as_seconds()).sum::<f64>() / legs.len() as f64
            };
            Visit {
                instance,
                share: legs.len() as f64 / self.found.len() as f64,
                end: self.as_of + Millis::from_seconds(mean(&|leg| leg.end - self.as_of)),
                slot_seconds: mean(&|leg| leg.slots),
                running_seconds: mean(&|leg| leg.running),
            }
        });
        let mut visits: Vec<Visit> = visits.collect();
        visits.sort_by_key(|visit| visit.end - Millis::from_seconds(visit.running_seconds));
        visits
    }

    pub fn slot_waits(&self, plan: &Plan) -> Vec<SlotWait> {
        let mut totals = BTreeMap::<(Limit, u32), f64>::new();
        for visit in self.visits().iter().filter(|visit| visit.slot_seconds > 0.0) {
            let pools = plan.pools_of(visit.instance).iter().map(|&(pool, _)| plan.pool(pool));
            let pools = pools.map(|pool| (Limit::Pool(pool.name.clone()), pool.slots));
            let queue = plan.queue_of(visit.instance).map(|queue| plan.queue(queue));
            let queue = queue.filter(|queue| pools.clone().all(|(_, slots)| queue.slots < slots));
            for limit in pools.chain(queue.map(|it| (Limit::Queue(it.name.clone()), it.slots))) {
                *totals.entry(limit).or_default() += visit.share * visit.slot_seconds;
            }
        }
        let waits =
            totals.into_iter().map(|((limit, slots), seconds)| SlotWait { limit, slots, seconds });
        let mut waits: Vec<SlotWait> = waits.collect();
        waits.sort_by(|one, other| other.seconds.total_cmp(&one.seconds));
        waits
    }
}

fn trace(study: &Study<'_>, played: &Played<'_>, target: InstanceId) -> Vec<Leg> {
    let (scene, plan) = (study.scene, study.scene.plan());
    let (mut legs, mut next) = (Vec::new(), Some(target));
    while let Some(instance) = next.take() {
        let Some((start, end)) = played.start(instance).zip(played.end(instance)) else { break };
        let mut ready = plan.tick(plan.run_of(instance)).max(scene.as_of);
        if let Progress::Waiting { not_before: Some(due), .. } = scene.dispatcher.progress(instance)
        {
            ready = ready.max(due);
        }
        let ends = plan.upstream(instance).iter().filter_map(|&it| Some((played.end(it)?, it)));
        // Times are rounded in a sample's record, which must not send the path round a cycle.
        let last = ends.filter(|&(end, _)| ready < end && end <= start).max();
        if let Some((end, upstream)) = last.filter(|_| legs.len() < plan.instance_count()) {
            (ready, next) = (end, Some(upstream));
        }
        let wait = (start - ready).max(Millis::ZERO);
        let is_limited = !plan.pools_of(instance).is_empty() || plan.queue_of(instance).is_some();
        let usual_delay =
            Millis::from_seconds(study.tables.delays[instance.index()].median().into());
        let delay = if is_limited { wait.min(usual_delay) } else { wait };
        legs.push(Leg {
            instance,
            slots: Millis(wait.0 - delay.0),
            delay,
            running: end - start,
            end,
        });
    }
    legs
}
