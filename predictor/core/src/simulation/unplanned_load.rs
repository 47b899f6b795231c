//! The load of the ticks that a plan leaves out: their mean use of each pool, queue and shared
//! resource, by quarter of an hour.

use std::collections::{BTreeMap, HashMap};

use landfall_model::time::{Millis, Moment};
use landfall_scheduler::dispatch::Dispatcher;
use landfall_scheduler::plan::{InstanceId, LimitId};

use super::shared_clocks::SharedClocks;
use crate::input::SimulationInput;
use crate::model::Member;

const STEP: Millis = Millis::minutes(15);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Loaded {
    Limit(LimitId),
    /// By position in the shared resources.
    Resource(usize),
}

#[derive(Clone, Copy, Debug)]
pub struct LoadChange {
    pub at: Moment,
    pub loaded: Loaded,
    /// The mean slots in use, or the mean demand on a resource.
    pub before: f32,
    pub after: f32,
}

/// Returns the changes in the order of their times. `describe` gives the mean seconds for which an
/// instance holds its slots, and its shared resource.
pub fn load_changes(
    input: &SimulationInput<'_>,
    describe: impl Fn(InstanceId) -> (f32, Option<Member>),
) -> Vec<LoadChange> {
    let (plan, firsts) = (input.plan(), input.unplanned.iter().filter_map(|own| own.ticks.first()));
    let Some(&first) = firsts.min() else { return Vec::new() };
    let mut steps = BTreeMap::<Loaded, Vec<f32>>::new();
    for unplanned in &input.unplanned {
        let mut counts = Vec::<f32>::new();
        for &tick in &unplanned.ticks {
            let step = ((tick - first).0 / STEP.0) as usize;
            counts.resize(counts.len().max(step + 1), 0.0);
            counts[step] += 1.0;
        }
        for instance in plan.instances_of(unplanned.like) {
            let (seconds, member) = describe(instance);
            let limits =
                plan.limits_of(instance).map(|(id, slots)| (Loaded::Limit(id), slots as f32));
            let resource = member.map(|member| (Loaded::Resource(member.resource), member.demand));
            for (loaded, amount) in limits.chain(resource) {
                let (loads, each) =
                    (steps.entry(loaded).or_default(), amount * seconds / STEP.as_seconds() as f32);
                loads.resize(loads.len().max(counts.len() + 1), 0.0);
                loads.iter_mut().zip(&counts).for_each(|(load, count)| *load += each * count);
            }
        }
    }
    // The largest task of a pool must still fit, or it would wait for the end of the horizon.
    let mut largest = HashMap::<LimitId, u32>::new();
    for (limit, slots) in plan.instances().flat_map(|instance| plan.limits_of(instance)) {
        largest.entry(limit).and_modify(|most| *most = slots.max(*most)).or_insert(slots);
    }
    let mut changes = Vec::new();
    for (loaded, loads) in steps {
        let most = match loaded {
            Loaded::Limit(limit) => plan.limit(limit).slots.saturating_sub(largest[&limit]) as f32,
            Loaded::Resource(_) => f32::INFINITY,
        };
        let mut before = 0.0;
        for (after, step) in loads.into_iter().map(|load| load.min(most)).zip(0..) {
            let at = first + Millis(STEP.0 * step);
            changes.extend((after != before).then_some(LoadChange { at, loaded, before, after }));
            before = after;
        }
    }
    changes.sort_by_key(|change| change.at);
    changes
}

/// The changes that one sample has yet to apply.
#[derive(Default)]
pub struct SampledLoad<'a> {
    changes: &'a [LoadChange],
    /// Added before rounding down, so that the mean over all samples is the load.
    rounding: f32,
}

impl<'a> SampledLoad<'a> {
    pub fn new(changes: &'a [LoadChange], rounding: f32) -> Self {
        Self { changes, rounding: rounding.min(0.99) }
    }

    #[inline]
    pub fn next_change(&self) -> Option<Moment> {
        self.changes.first().map(|change| change.at)
    }

    #[inline]
    pub fn apply(
        &mut self,
        now: Moment,
        dispatcher: &mut Dispatcher,
        clocks: &mut SharedClocks<'_>,
    ) {
        while let [change, later @ ..] = self.changes
            && change.at <= now
        {
            let slots = |load: f32| (load + self.rounding) as i64;
            match change.loaded {
                Loaded::Limit(limit) => {
                    dispatcher.occupy(limit, slots(change.after) - slots(change.before))
                }
                Loaded::Resource(resource) => clocks.set_unplanned_load(resource, change.after),
            }
            self.changes = later;
        }
    }
}
