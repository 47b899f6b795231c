//! One virtual clock for each shared resource, which runs at the speed that its load allows.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use landfall_model::time::{Millis, Moment};
use landfall_scheduler::plan::InstanceId;

use crate::model::{Member, Resource};

pub struct SharedClocks<'a> {
    resources: &'a [Resource],
    clocks: Vec<Clock>,
    now: Moment,
}

#[derive(Clone, Default)]
struct Clock {
    /// The milliseconds of work that an attempt running from the beginning would have done.
    served: f64,
    load: f64,
    /// The load of work that is not in the plan.
    unplanned_load: f64,
    speed: f64,
    running: BinaryHeap<Reverse<Attempt>>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Attempt {
    /// The clock's `served` at which the attempt ends.
    done_at: i64,
    instance: InstanceId,
    fails: bool,
    demand_bits: u32,
}

impl<'a> SharedClocks<'a> {
    pub fn new(resources: &'a [Resource], now: Moment) -> Self {
        Self { resources, clocks: vec![Clock::default(); resources.len()], now }
    }

    pub fn reset(&mut self, now: Moment) {
        self.now = now;
        for clock in &mut self.clocks {
            (clock.served, clock.load, clock.unplanned_load) = (0.0, 0.0, 0.0);
            clock.running.clear();
        }
    }

    /// Starts an attempt now, which needs `work` seconds at full speed.
    pub fn start(&mut self, instance: InstanceId, member: Member, work: f32, fails: bool) {
        let clock = &mut self.clocks[member.resource];
        let done_at = (clock.served + f64::from(work) * 1000.0) as i64;
        let demand_bits = member.demand.to_bits();
        clock.running.push(Reverse(Attempt { done_at, instance, fails, demand_bits }));
        clock.add_load(member.demand, &self.resources[member.resource]);
    }

    /// Removes an attempt before its end, if it is on a clock.
    pub fn stop(&mut self, instance: InstanceId, member: Member) {
        let clock = &mut self.clocks[member.resource];
        let before = clock.running.len();
        clock.running.retain(|attempt| attempt.0.instance != instance);
        if clock.running.len() < before {
            clock.add_load(-member.demand, &self.resources[member.resource]);
        }
    }

    pub fn add_unplanned_load(&mut self, resource: usize, demand: f32) {
        self.clocks[resource].unplanned_load += f64::from(demand);
        self.clocks[resource].add_load(0.0, &self.resources[resource]);
    }

    /// When the first attempt ends, if no other starts before then.
    #[inline]
    pub fn next_end(&self) -> Option<Moment> {
        let ends = self.clocks.iter().filter_map(|clock| {
            let left = (clock.running.peek()?.0.done_at as f64 - clock.served) / clock.speed;
            Some(self.now + Millis(left.ceil().clamp(0.0, 1e14) as i64))
        });
        ends.min()
    }

    /// Moves on to `now`, which must not be past [`Self::next_end`].
    #[inline]
    pub fn advance(&mut self, now: Moment) {
        for clock in &mut self.clocks {
            clock.served += clock.speed * (now - self.now).0 as f64;
        }
        self.now = now;
    }

    /// Takes an attempt whose work is done, with whether it fails.
    #[inline]
    pub fn pop_ended(&mut self) -> Option<(InstanceId, bool)> {
        self.clocks.iter_mut().zip(self.resources).find_map(|(clock, resource)| {
            clock.running.peek().filter(|next| next.0.done_at as f64 <= clock.served + 0.5)?;
            let Reverse(ended) = clock.running.pop()?;
            clock.add_load(-f32::from_bits(ended.demand_bits), resource);
            Some((ended.instance, ended.fails))
        })
    }
}

impl Clock {
    fn add_load(&mut self, demand: f32, resource: &Resource) {
        self.load = if self.running.is_empty() { 0.0 } else { self.load + f64::from(demand) };
        self.speed = resource.speed(self.load + self.unplanned_load).max(1e-6);
    }
}
