//! The order in which ready instances get slots, under each `prioritize` policy.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use landfall_model::time::{Millis, Moment};

use crate::plan::{InstanceId, Plan, RunSettings};
use crate::prefetch::prefetch;
use crate::workflow::Prioritize;

/// A rank for each instance of one plan. Lower goes first, and equals are ties.
#[derive(Clone, Debug)]
pub struct Ranks {
    by_instance: Arc<[u32]>,
    /// The first rank that is held back, and from what.
    hold_back: Option<(u32, Arc<HoldBack>)>,
    /// By instance, what a forecast ranked by. Empty under other policies.
    latest_starts: Arc<[Option<Moment>]>,
}

/// Ranks are equal if they dispatch alike, whatever they were made from.
impl PartialEq for Ranks {
    fn eq(&self, other: &Self) -> bool {
        self.by_instance == other.by_instance && self.hold_back == other.hold_back
    }
}

/// Keeps unimportant work off a busy shared resource: it starts only while its pools and queue have
/// fewer than these slots in use, by name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HoldBack {
    pub pools: BTreeMap<String, u32>,
    pub queues: BTreeMap<String, u32>,
}

/// What a forecast tells the dispatcher.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ForecastOrder {
    /// By instance. `None` for one that leads to no SLA.
    pub latest_starts: Vec<Option<Moment>>,
    /// By instance, its demand on a shared resource that SLAs need. May be empty.
    pub demands: Vec<f32>,
    pub hold_back: HoldBack,
}

impl ForecastOrder {
    /// Instances with no latest start come last: the lightest first, since they slow the others
    /// least, and otherwise as in `base`.
    pub fn ranks(&self, plan: &Plan, base: &Ranks) -> Ranks {
        let latest_start = |id: InstanceId| self.latest_starts[id.index()];
        let demand = |id: InstanceId| self.demands.get(id.index()).map_or(0, |own| own.to_bits());
        let ranks = Ranks::by(plan, |id| match latest_start(id) {
            Some(latest) => (latest, 0, base.of(id)),
            None => (Moment(i64::MAX), demand(id), base.of(id)),
        });
        let ranks = Ranks { latest_starts: self.latest_starts[..].into(), ..ranks };
        ranks.holding_back(plan, &self.hold_back, |id| latest_start(id).is_some())
    }
}

/// Descendant counts are exact below this number, and estimated above it.
const SKETCH_SIZE: usize = 64;

impl Ranks {
    /// The ranks under a policy while there is no forecast.
    pub fn without_forecast(plan: &Plan, policy: Prioritize) -> Self {
        match policy {
            Prioritize::Declared => Self::declared(plan),
            Prioritize::Graph | Prioritize::Forecast => Self::graph(plan),
        }
    }

    /// Ranks by the declared `priority`.
    pub fn declared(plan: &Plan) -> Self {
        Self::by(plan, |instance| Reverse(plan.details[instance.index()].priority))
    }

    /// By the highest importance downstream, then the highest priority, then the most descendants.
    pub fn graph(plan: &Plan) -> Self {
        let mut inherited: Vec<(u8, i32)> = (plan.details.iter())
            .map(|details| (details.sla_deadline.map_or(0, |sla| sla.importance), details.priority))
            .collect();
        plan.relative_slas().for_each(|sla| inherited[sla.instance.index()].0 = sla.importance);
        for &instance in plan.upstream_first().iter().rev() {
            for child in plan.downstream(instance) {
                let (own, below) = (inherited[instance.index()], inherited[child.index()]);
                inherited[instance.index()] = (own.0.max(below.0), own.1.max(below.1));
            }
        }
        let descendants = count_descendants(plan);
        Self::by(plan, |id| Reverse((inherited[id.index()], descendants[id.index()])))
    }

    /// Puts some instances and all of their upstream ahead of the rest.
    pub fn boosted(&self, plan: &Plan, instances: impl IntoIterator<Item = InstanceId>) -> Self {
        let mut boosted = vec![false; plan.instance_count()];
        let mut unvisited: Vec<InstanceId> = instances.into_iter().collect();
        while let Some(instance) = unvisited.pop() {
            if !std::mem::replace(&mut boosted[instance.index()], true) {
                unvisited.extend(plan.upstream(instance));
            }
        }
        self.reordered(plan, |instance| (!boosted[instance.index()], self.of(instance)))
    }

    /// Holds back the instances that rank after all important ones, if there are any of those.
    fn holding_back(
        self,
        plan: &Plan,
        limits: &HoldBack,
        is_important: impl Fn(InstanceId) -> bool,
    ) -> Self {
        if *limits == HoldBack::default() {
            return self;
        }
        let is_own = |&id: &InstanceId| !plan.settings(plan.run_of(id)).observed;
        let important = plan.instances().filter(is_own).filter(|&id| is_important(id));
        let last = important.map(|id| self.of(id)).max();
        Self { hold_back: last.map(|last| (last + 1, Arc::new(limits.clone()))), ..self }
    }

    pub(crate) fn hold_back(&self) -> Option<(u32, &HoldBack)> {
        self.hold_back.as_ref().map(|(first_rank, limits)| (*first_rank, &**limits))
    }

    /// Orders observed runs as their own schedulers do. They share no slots with other runs, so
    /// only their relative order matters.
    pub(crate) fn as_observed(&self, plan: &Plan) -> Self {
        if !plan.runs.iter().any(|run| run.settings.observed) {
            return self.clone();
        }
        self.reordered(plan, |id| match plan.runs[plan.run_of(id).index()].settings {
            RunSettings { observed: true, steered: false, .. } => {
                (true, -i64::from(plan.details[id.index()].priority))
            }
            _ => (false, self.of(id).into()),
        })
    }

    #[inline]
    pub fn of(&self, instance: InstanceId) -> u32 {
        self.by_instance[instance.index()]
    }

    /// The ranks that copies of some instances would have, if their runs ticked that much later. A
    /// forecast would give each a later latest start. Other policies ignore the tick.
    pub fn of_later_copies(
        &self,
        plan: &Plan,
        copies: impl ExactSizeIterator<Item = (InstanceId, Millis)>,
    ) -> Vec<u32> {
        if copies.len() == 0 {
            return Vec::new();
        }
        let latest_start = |id: InstanceId| {
            let RunSettings { observed, steered, backfill, .. } = plan.settings(plan.run_of(id));
            let is_ranked_by_it = backfill.is_none() && (steered || !observed);
            self.latest_starts.get(id.index())?.filter(|_| is_ranked_by_it)
        };
        // For each latest start, the last rank of the instances that must start by then.
        let mut last_ranks = Vec::from_iter(
            plan.instances().filter_map(|id| Some((latest_start(id)?, self.of(id)))),
        );
        last_ranks.sort_unstable();
        for position in 1..last_ranks.len() {
            last_ranks[position].1 = last_ranks[position].1.max(last_ranks[position - 1].1);
        }
        let ranks = copies.map(|(like, later_by)| match latest_start(like) {
            Some(latest) => {
                let latest = latest.max(latest + later_by);
                last_ranks[last_ranks.partition_point(|own| own.0 <= latest) - 1].1
            }
            None => self.of(like),
        });
        ranks.collect()
    }

    #[inline]
    pub(crate) fn prefetch(&self, instance: InstanceId) {
        prefetch(&self.by_instance, instance.index());
    }

    /// The ranks as priorities from 1 up, higher first.
    pub fn priorities(&self) -> Vec<u32> {
        let last = self.by_instance.iter().max().map_or(0, |&rank| rank + 1);
        self.by_instance.iter().map(|rank| last - rank).collect()
    }

    /// Ranks by `key`, with backfills last.
    fn by<K: Ord>(plan: &Plan, key: impl Fn(InstanceId) -> K) -> Self {
        Self::dense(plan, |id| (plan.runs[plan.run_of(id).index()].settings.backfill, key(id)))
    }

    /// Ranks by `key`, and keeps holding back what still ranks last.
    fn reordered<K: Ord>(&self, plan: &Plan, key: impl Fn(InstanceId) -> K) -> Self {
        let ranks = Self { latest_starts: self.latest_starts.clone(), ..Self::dense(plan, key) };
        match self.hold_back() {
            Some((first, limits)) => ranks.holding_back(plan, limits, |id| self.of(id) < first),
            None => ranks,
        }
    }

    fn dense<K: Ord>(plan: &Plan, key: impl Fn(InstanceId) -> K) -> Self {
        let mut keyed: Vec<(K, InstanceId)> = plan.instances().map(|id| (key(id), id)).collect();
        keyed.sort_unstable();
        let mut ranks = vec![0; keyed.len()];
        for (rank, equals) in keyed.chunk_by(|one, other| one.0 == other.0).enumerate() {
            equals.iter().for_each(|(_, instance)| ranks[instance.index()] = rank as u32);
        }
        Self { by_instance: ranks.into(), hold_back: None, latest_starts: Arc::default() }
    }
}

/// Estimates descendant counts with a k-minimum-values sketch, because exact sets would take
/// quadratic time.
fn count_descendants(plan: &Plan) -> Vec<u32> {
    let mut sketches = vec![Vec::<u32>::new(); plan.instance_count()];
    let mut readers: Vec<usize> = plan.instances().map(|id| plan.upstream(id).len()).collect();
    let mut counts = vec![0; plan.instance_count()];
    for &instance in plan.upstream_first().iter().rev() {
        let mut sketch = vec![scramble(plan.nodes[instance.index()].seniority)];
        let mut max_child_count = 0;
        for child in plan.downstream(instance) {
            sketch.extend(&sketches[child.index()]);
            max_child_count = max_child_count.max(counts[child.index()] + 1);
            readers[child.index()] -= 1;
            if readers[child.index()] == 0 {
                sketches[child.index()] = Vec::new();
            }
        }
        sketch.sort();
        sketch.dedup();
        let count = match sketch.get(SKETCH_SIZE) {
            None => sketch.len() as u32 - 1,
            Some(&hash) => {
                let estimate = ((SKETCH_SIZE as u64) << 32) / u64::from(hash.max(1));
                estimate.clamp(SKETCH_SIZE as u64, plan.instance_count() as u64) as u32
            }
        };
        counts[instance.index()] = count.max(max_child_count);
        sketch.truncate(SKETCH_SIZE + 1);
        sketch.shrink_to_fit();
        sketches[instance.index()] = sketch;
    }
    counts
}

/// A one-to-one scramble, so that two instances never share a hash.
fn scramble(number: u32) -> u32 {
    let mixed = number.wrapping_add(1).wrapping_mul(0x9E37_79B1);
    let mixed = (mixed ^ (mixed >> 15)).wrapping_mul(0x85EB_CA6B);
    mixed ^ (mixed >> 13)
}
