//! Simulates a typical night: when an instance lands, and which deadline it could safely meet.

use std::collections::HashMap;
use std::sync::Arc;

use landfall_model::time::{Millis, Moment};
use landfall_scheduler::dispatch::{Dispatcher, Progress};
use landfall_scheduler::plan::InstanceId;

use super::path::{deadline_shift, slot_wait};
use crate::input::SimulationInput;
use crate::simulation::{Scenario, Setup, map_samples, round_to_second};
use crate::simulator::Simulator;
use crate::usual_night::{Usual, UsualNight};

const SAFE_DEADLINE_QUANTILE: f64 = 0.95;

/// An instance's success in one sample, in milliseconds.
#[derive(Clone, Copy)]
struct Landing {
    /// After the simulation's start.
    end: f32,
    deadline_shift: f32,
    slot_wait: f32,
}

impl Simulator<'_> {
    /// Simulates the usual night of every open SLA.
    pub fn usual_night(&self) -> UsualNight {
        let slas: Vec<_> = self.input.open_slas().collect();
        let keys = slas.iter().map(|&sla| (self.input.task(sla), self.input.tick(sla)));
        UsualNight(keys.zip(self.simulate_usual(&slas)).collect())
    }

    pub(super) fn usual(&self, instance: InstanceId) -> Usual {
        let key = (self.input.task(instance), self.input.tick(instance));
        let known = self.usual_night.as_ref().and_then(|night| night.0.get(&key));
        known.cloned().unwrap_or_else(|| self.simulate_usual(&[instance]).remove(0))
    }

    fn simulate_usual(&self, instances: &[InstanceId]) -> Vec<Usual> {
        if instances.is_empty() {
            return Vec::new();
        }
        let (input, plan, proxies) = (self.input, self.input.plan(), self.proxies(instances));
        let ranks = input.dispatcher.ranks().clone();
        let fresh = SimulationInput {
            as_of: plan.runs().map(|run| plan.tick(run)).min().unwrap_or(input.as_of),
            dispatcher: Dispatcher::restore(Arc::clone(input.dispatcher.plan()), ranks, |_| {
                Progress::FRESH
            }),
            ..input.clone()
        };
        let simulator = self.with_input(&fresh, Scenario::Usual);
        let sampled = simulator.landings(&proxies, false);
        let column = |rows: &[Vec<Option<Landing>>], index: usize| {
            Vec::from_iter(rows.iter().filter_map(|row| row[index]))
        };
        let is_rare = |index: usize| column(&sampled, index).len() * 4 < self.samples;
        // As in a forecast's rows, so that both give the same landing time.
        let no_failure =
            (0..proxies.len()).any(is_rare).then(|| simulator.landings(&proxies, true));
        let usual =
            instances.iter().zip(&proxies).enumerate().map(|(index, (&instance, &proxy))| {
                let origin = fresh.as_of - (input.tick(proxy) - input.tick(instance));
                let own = column(&sampled, index);
                let more =
                    no_failure.as_ref().filter(|_| is_rare(index)).map(|rows| column(rows, index));
                let timed =
                    more.filter(|more| more.len() > own.len()).unwrap_or_else(|| own.clone());
                let deadline = plan.sla_deadline(instance).map(|sla| sla.deadline);
                summarize(origin, deadline, self.samples, &own, &timed)
            });
        usual.collect()
    }

    /// Finished upstream runs may have left the input, so a task's next run stands in for one that
    /// has ticked.
    fn proxies(&self, instances: &[InstanceId]) -> Vec<InstanceId> {
        let (input, mut next) = (self.input, HashMap::new());
        let is_upcoming = |&own: &InstanceId| input.tick(own) > input.as_of;
        for own in
            input.plan().instances().filter(|own| is_upcoming(own) && input.is_reported(*own))
        {
            let earliest = next.entry(input.task(own)).or_insert(own);
            *earliest = std::cmp::min_by_key(*earliest, own, |&other| input.tick(other));
        }
        let proxy = |own: &InstanceId| next.get(&input.task(*own)).filter(|_| !is_upcoming(own));
        instances.iter().map(|own| *proxy(own).unwrap_or(own)).collect()
    }

    /// By sample, then target.
    fn landings(
        &self,
        targets: &[InstanceId],
        last_attempts_succeed: bool,
    ) -> Vec<Vec<Option<Landing>>> {
        map_samples(
            &Setup { targets, last_attempts_succeed, ..self.setup() },
            self.samples,
            |sample| {
                let landing = |&target: &InstanceId| {
                    Some(Landing {
                        end: (sample.end(target)? - self.input.as_of).0 as f32,
                        deadline_shift: deadline_shift(self, sample, target).0 as f32,
                        slot_wait: slot_wait(self, sample, target).0 as f32,
                    })
                };
                targets.iter().map(landing).collect()
            },
        )
    }
}

/// Chances come from the `landings` of all samples, and times from those in `timed`.
fn summarize(
    origin: Moment,
    deadline: Option<Moment>,
    samples: usize,
    landings: &[Landing],
    timed: &[Landing],
) -> Usual {
    let sorted = |landings: &[Landing], shifts: bool| {
        let shift = |own: &Landing| if shifts { own.deadline_shift as i64 } else { 0 };
        let mut ends =
            Vec::from_iter(landings.iter().map(|own| origin + Millis(own.end as i64 + shift(own))));
        ends.sort_unstable();
        ends
    };
    let (ends, times) = (sorted(landings, true), sorted(timed, false));
    let share = |count: usize| count as f64 / samples as f64;
    let minute = Millis::minutes(1).0;
    let rounded_up = |end: &Moment| Moment((end.0 + minute - 1).div_euclid(minute) * minute);
    let safe = ((SAFE_DEADLINE_QUANTILE * samples as f64).ceil() as usize).saturating_sub(1);
    let slot_wait = timed.iter().map(|own| f64::from(own.slot_wait) / 1000.0).sum::<f64>();
    Usual {
        end: (!times.is_empty())
            .then(|| [1, 5, 9].map(|tenths| round_to_second(times[times.len() * tenths / 10]))),
        slot_seconds: (!timed.is_empty()).then(|| slot_wait / timed.len() as f64),
        success_probability: share(ends.len()),
        on_time_probability: deadline
            .map(|deadline| share(ends.partition_point(|&end| end <= deadline))),
        safe_deadline: ends.get(safe).map(|end| rounded_up(end).timestamp()),
    }
}
