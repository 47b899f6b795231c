//! Tells when a change would put more load on a pool or queue than the history has seen.

use std::collections::{BTreeMap, HashMap};

use landfall_scheduler::plan::InstanceId;

use crate::limit::Limit;
use crate::simulation::map_samples;
use crate::simulator::Simulator;

const SAMPLES: usize = 5;

/// A limit of which a simulation uses more slots than were ever in use.
pub struct Extrapolation {
    limit: Limit,
    slots: u32,
    seen: u32,
    /// Its tasks run on a shared resource that is already full.
    is_saturated: bool,
}

impl Extrapolation {
    pub fn describe(&self) -> String {
        let (Self { slots, seen, .. }, name) = (
            self,
            match &self.limit {
                Limit::Pool(name) => format!("pool `{name}`"),
                Limit::Queue(_) => "the workers".to_owned(),
            },
        );
        let outlook = match self.is_saturated {
            true => "Its tasks already slow each other down",
            false => "Its tasks may slow each other down",
        };
        format!(
            "This extrapolates: it uses {slots} slots of {name} at once, and the history has at \
             most {seen}. {outlook}."
        )
    }
}

impl Simulator<'_> {
    /// The pools and queues whose tasks mostly run on a shared resource that is already full, so
    /// that more slots would add no throughput.
    pub fn saturated_limits(&self) -> Vec<Limit> {
        let mut majorities = BTreeMap::<Limit, i64>::new();
        let resources = &self.tables.resources;
        for instance in self.input.plan().instances().filter(|_| !resources.is_empty()) {
            let member = self.tables.member(instance);
            let is_full = member.is_some_and(|member| resources[member.resource].is_saturated());
            for (limit, ..) in Limit::of(self.input.plan(), instance) {
                *majorities.entry(limit).or_default() += if is_full { 1 } else { -1 };
            }
        }
        majorities
            .into_iter()
            .filter(|&(_, majority)| majority > 0)
            .map(|(limit, _)| limit)
            .collect()
    }

    /// Checks the limits that are larger in `after`.
    pub(super) fn extrapolations(&self, after: &Simulator<'_>) -> Vec<Extrapolation> {
        let (before, plan) = (self.input.plan(), after.input.plan());
        let limits = before.instances().flat_map(|instance| Limit::of(before, instance));
        let sizes: HashMap<Limit, u32> = limits.map(|(limit, size, _)| (limit, size)).collect();
        let mut users = BTreeMap::<(Limit, u32), Vec<(InstanceId, u32)>>::new();
        for instance in plan.instances() {
            let polls = after.tables.arrival(instance).is_some_and(|arrival| arrival.frees_slots);
            for (limit, size, taken) in Limit::of(plan, instance).filter(|_| !polls) {
                if sizes.get(&limit).is_some_and(|&earlier| size > earlier) {
                    users.entry((limit, size)).or_default().push((instance, taken));
                }
            }
        }
        let found = users.into_iter().filter_map(|((limit, size), users)| {
            let seen = self.models.peak_slots(&limit)?;
            let slots = after.peak_use(&users).min(size);
            (slots > seen.max(sizes[&limit])).then(|| {
                let is_saturated = self.saturated_limits().contains(&limit);
                Extrapolation { limit, slots, seen, is_saturated }
            })
        });
        found.collect()
    }

    /// The median over a few samples of the most slots that some instances take at once.
    fn peak_use(&self, users: &[(InstanceId, u32)]) -> u32 {
        let mut peaks = map_samples(&self.setup(), SAMPLES, |sample| {
            let spans = users.iter().filter_map(|&(instance, slots)| {
                let (start, end) = sample.start(instance).zip(sample.end(instance))?;
                Some([(start, i64::from(slots)), (end, -i64::from(slots))])
            });
            let mut changes: Vec<_> = spans.flatten().collect();
            changes.sort_unstable();
            let used = changes.iter().scan(0, |used, (_, change)| {
                *used += change;
                Some(*used)
            });
            used.max().unwrap_or(0)
        });
        peaks.sort_unstable();
        peaks[SAMPLES / 2].try_into().unwrap_or(u32::MAX)
    }
}
