//! The latest time by which a failure must be mended, for each SLA that it holds up.

use std::collections::HashMap;

use landfall_model::time::{Millis, Moment};
use landfall_scheduler::dispatch::Progress;
use landfall_scheduler::plan::InstanceId;
use landfall_scheduler::workflow::When;

use crate::simulation::{Setup, map_samples};
use crate::simulator::Simulator;

/// An SLA is simulated with a repair near its own limit, at one of this many times.
const TRIED_TIMES: usize = 3;
/// Times that differ by less than this share of the time until them are tried as one.
const SAME_TIME_SHARE: f64 = 0.01;
const SAMPLES: usize = 30;
/// Mended by then, the SLA holds on about this share of nights.
const CONFIDENCE: f64 = 0.85;

impl Simulator<'_> {
    /// Returns a time for each open SLA that cannot land until someone reruns a task. A time in the
    /// past means that even a rerun now is probably too late.
    pub(crate) fn mend_by(&self) -> HashMap<InstanceId, Moment> {
        let (as_of, mut slas) = (self.input.as_of, self.held_up_slas());
        if slas.is_empty() {
            return HashMap::new();
        }
        let at_once = self.latest_repairs(&slas, as_of);
        slas.retain(|sla| at_once.get(&sla.instance).is_some_and(|&latest| latest > as_of));
        slas.sort_by_key(|sla| sla.rough_limit);
        let mut times = at_once;
        // An early repair may not be what the SLA waits for last, and meets other loads.
        let mut groups = Vec::<(Moment, Vec<HeldUpSla>)>::new();
        for group in slas.chunks(slas.len().div_ceil(TRIED_TIMES).max(1)) {
            let tried = group[group.len() / 2].rough_limit.max(as_of);
            let tolerance = SAME_TIME_SHARE * (tried - as_of).as_seconds();
            match groups.last_mut() {
                Some((at, same)) if (tried - *at).as_seconds() <= tolerance => same.extend(group),
                _ => groups.push((tried, group.to_vec())),
            }
        }
        for (tried, group) in groups {
            for (instance, latest) in self.latest_repairs(&group, tried) {
                times.insert(instance, latest.max(as_of));
            }
        }
        times
    }

    /// Mends everything at `at`, and moves that time by each SLA's margin.
    fn latest_repairs(&self, slas: &[HeldUpSla], at: Moment) -> HashMap<InstanceId, Moment> {
        let targets = &Vec::from_iter(slas.iter().map(|sla| sla.instance));
        let setup =
            Setup { mended_at: Some(at), targets, last_attempts_succeed: true, ..self.setup() };
        let samples = map_samples(&setup, SAMPLES, |sample| {
            slas.iter().map(|sla| sample.end(sla.instance)).collect::<Vec<_>>()
        });
        let latest = slas.iter().enumerate().filter_map(|(index, sla)| {
            let mut ends: Vec<Moment> = samples.iter().filter_map(|ends| ends[index]).collect();
            ends.sort_unstable();
            let end = *ends.get((ends.len() as f64 * CONFIDENCE) as usize)?;
            Some((sla.instance, at + (sla.deadline - end)))
        });
        latest.collect()
    }

    fn held_up_slas(&self) -> Vec<HeldUpSla> {
        let (input, plan) = (self.input, self.input.plan());
        if self.tables.failed.is_empty() {
            return Vec::new();
        }
        // By instance: the time from the repair to its end, without waits for slots.
        let mut after = vec![None::<Millis>; plan.instance_count()];
        for &instance in plan.upstream_first() {
            let waits = input.is_unfinished(instance)
                && plan.when(instance) == When::AllSucceeded
                && !matches!(input.dispatcher.progress(instance), Progress::Running { .. });
            let parents = plan.upstream(instance).iter().filter(|_| waits);
            let start = parents.filter_map(|parent| after[parent.index()]).max();
            after[instance.index()] =
                start.or(input.has_failed(instance).then_some(Millis::ZERO)).map(|start| {
                    let own = self.tables.tonight(input, instance).median();
                    Millis(start.0 + Millis::from_seconds(own.into()).0)
                });
        }
        let slas = input.open_slas().filter_map(|instance| {
            let deadline = plan.sla_deadline(instance)?.deadline;
            Some(HeldUpSla { instance, deadline, rough_limit: deadline - after[instance.index()]? })
        });
        slas.collect()
    }
}

#[derive(Clone, Copy)]
struct HeldUpSla {
    instance: InstanceId,
    deadline: Moment,
    rough_limit: Moment,
}
