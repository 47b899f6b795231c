//! Gives the slots of pools and queues to ready instances, the most urgent first.
//!
//! An instance that does not fit reserves slots, so that smaller ones cannot starve it: it closes
//! each pool that is too full for it, and reserves its share of its other pools unless a more
//! urgent instance already has. Queue slots are never reserved, so a full pool blocks no other.
//! Ranks may also hold the least urgent instances back from a part of a pool or queue.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::Decision;
use super::ready_queue::ReadyQueue;
use super::urgency::Urgency;
use crate::plan::{InstanceId, Lane, Plan, PoolId, Resource};
use crate::priority::Ranks;

/// A backfill gets the next slot of a full pool or queue after this many went to others.
const BACKFILL_SLOT_INTERVAL: u8 = 4;

#[derive(Clone, Debug)]
pub(super) struct Slots {
    pub pools: Vec<Capacity>,
    pub queues: Vec<Capacity>,
    /// By lane.
    pub ready: Vec<ReadyQueue>,
    /// Groups of lanes in which something may be able to start.
    dirty: Vec<u32>,
    is_dirty: Vec<bool>,
    /// By queue, the lanes that are waiting for one of its slots.
    starved: Vec<Vec<u32>>,
    is_starved: Vec<bool>,
    /// The most urgent instance of each lane being filled.
    heads: BinaryHeap<Reverse<(Urgency, u32)>>,
    reserved_pools: Vec<PoolId>,
    /// Instances from this rank on may not take the slots that are kept free.
    first_held_rank: u32,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Capacity {
    /// Negative after a limit was lowered below what is running.
    pub free: i64,
    /// Reserved for more urgent instances during one `fill`.
    reserved: i64,
    /// The slots that instances which are held back may not take.
    kept_free: i64,
    /// Times that the last free slot went to a regular run since a backfill got a slot.
    grants_since_backfill: u8,
}

impl Slots {
    pub fn new(plan: &Plan, ranks: &Ranks) -> Self {
        let unused = |resource: &Resource| Capacity {
            free: i64::from(resource.slots),
            reserved: 0,
            kept_free: 0,
            grants_since_backfill: 0,
        };
        let mut slots = Self {
            pools: plan.pools.iter().map(unused).collect(),
            queues: plan.queues.iter().map(unused).collect(),
            ready: vec![ReadyQueue::default(); plan.lanes.len()],
            dirty: Vec::new(),
            is_dirty: vec![false; plan.groups.len()],
            starved: vec![Vec::new(); plan.queues.len()],
            is_starved: vec![false; plan.lanes.len()],
            heads: BinaryHeap::new(),
            reserved_pools: Vec::new(),
            first_held_rank: u32::MAX,
        };
        slots.hold_back(plan, ranks);
        slots
    }

    pub fn hold_back(&mut self, plan: &Plan, ranks: &Ranks) {
        let none = Default::default();
        let (first_rank, limits) = ranks.hold_back().unwrap_or((u32::MAX, &none));
        self.first_held_rank = first_rank;
        let pools = (&mut self.pools, &plan.pools, &limits.pools);
        let queues = (&mut self.queues, &plan.queues, &limits.queues);
        for (capacities, resources, limits) in [pools, queues] {
            for (capacity, resource) in capacities.iter_mut().zip(resources) {
                let allowed = limits.get(&resource.name).map_or(u32::MAX, |&slots| slots.max(1));
                capacity.kept_free = resource.slots.saturating_sub(allowed).into();
            }
        }
    }

    /// Returns whether an instance must leave the free slots of its pools or queue unused.
    #[inline]
    pub fn is_held_back(&self, lane: &Lane, urgency: Urgency) -> bool {
        let pools = lane.pools.iter().map(|(pool, _)| &self.pools[pool.index()]);
        let mut capacities = pools.chain(lane.queue.map(|queue| &self.queues[queue.index()]));
        urgency.is_from_rank(self.first_held_rank)
            && capacities.any(|own| own.kept_free > 0 && own.free <= own.kept_free)
    }

    /// Starts every instance that fits in the dirty groups.
    #[inline]
    pub fn fill(&mut self, plan: &Plan, decisions: &mut Vec<Decision>) {
        while let Some(group) = self.dirty.pop() {
            self.is_dirty[group as usize] = false;
            match plan.groups[group as usize][..] {
                // The lane shares no pool, so it need not reserve slots.
                [lane] if !self.pools_have_room(&plan.lanes[lane as usize]) => {}
                [lane] if self.is_uncontended(&plan.lanes[lane as usize]) => {
                    self.fill_uncontended(plan, lane, decisions);
                }
                ref lanes => lanes.iter().for_each(|&lane| self.push_head(plan, lane)),
            }
            if self.dirty.is_empty() && !self.heads.is_empty() {
                self.fill_by_urgency(plan, decisions);
            }
        }
    }

    #[inline]
    pub fn enqueue(&mut self, plan: &Plan, instance: InstanceId, urgency: Urgency) {
        let lane = plan.nodes[instance.index()].lane as usize;
        self.ready[lane].push(urgency);
        self.mark_dirty(plan.lanes[lane].group);
    }

    /// Removes an enqueued instance, and frees any slots reserved for it.
    pub fn dequeue(&mut self, plan: &Plan, instance: InstanceId) {
        let lane = plan.nodes[instance.index()].lane as usize;
        self.ready[lane].retain(|urgency| urgency.start() != Decision::Start(instance));
        self.mark_dirty(plan.lanes[lane].group);
    }

    #[inline]
    pub fn take(&mut self, lane: &Lane) {
        for &(pool, slots) in &lane.pools {
            self.pools[pool.index()].take(slots, lane.backfill);
        }
        if let Some(queue) = lane.queue {
            self.queues[queue.index()].take(1, lane.backfill);
        }
    }

    #[inline]
    pub fn release(&mut self, plan: &Plan, instance: InstanceId) {
        let lane = plan.lane_of(instance);
        for &(pool, slots) in &lane.pools {
            self.pools[pool.index()].free += i64::from(slots);
        }
        self.mark_dirty(lane.group);
        if let Some(queue) = lane.queue {
            self.queues[queue.index()].free += 1;
            while let Some(starved) = self.starved[queue.index()].pop() {
                self.is_starved[starved as usize] = false;
                self.mark_dirty(plan.lanes[starved as usize].group);
            }
        }
    }

    pub fn clear_ready(&mut self) {
        self.ready.iter_mut().for_each(ReadyQueue::clear);
    }

    pub fn carry_over_backfill_usage(&mut self, plan: &Plan, earlier: &Self, earlier_plan: &Plan) {
        let pools = (&mut self.pools, &plan.pools, &earlier.pools, &earlier_plan.pools);
        let queues = (&mut self.queues, &plan.queues, &earlier.queues, &earlier_plan.queues);
        for (capacities, resources, earlier_capacities, earlier_resources) in [pools, queues] {
            for (capacity, resource) in capacities.iter_mut().zip(resources) {
                let same = earlier_resources.iter().position(|other| other.name == resource.name);
                capacity.grants_since_backfill =
                    same.map_or(0, |index| earlier_capacities[index].grants_since_backfill);
            }
        }
    }

    pub fn reset_to(&mut self, original: &Self) {
        self.pools.clone_from(&original.pools);
        self.queues.clone_from(&original.queues);
        self.ready.clone_from(&original.ready);
        self.dirty.clone_from(&original.dirty);
        self.is_dirty.clone_from(&original.is_dirty);
        self.starved.clone_from(&original.starved);
        self.is_starved.clone_from(&original.is_starved);
        self.first_held_rank = original.first_held_rank;
    }

    /// Returns a lane's most urgent instance, promoted if a backfill is owed a slot.
    pub fn head(&self, plan: &Plan, lane_index: u32) -> Option<Urgency> {
        let urgency = self.ready[lane_index as usize].peek()?;
        let lane = &plan.lanes[lane_index as usize];
        let pools = lane.pools.iter().map(|(pool, _)| &self.pools[pool.index()]);
        let mut capacities = pools.chain(lane.queue.map(|queue| &self.queues[queue.index()]));
        let owed = lane.backfill
            && capacities.any(|capacity| capacity.grants_since_backfill >= BACKFILL_SLOT_INTERVAL);
        Some(if owed { urgency.promoted() } else { urgency })
    }

    /// Returns whether no other lane competes for this lane's queue in this `fill`.
    #[inline]
    fn is_uncontended(&self, lane: &Lane) -> bool {
        lane.queue.is_none() || !lane.backfill && self.dirty.is_empty() && self.heads.is_empty()
    }

    /// The fast path for a lane that competes with no other.
    #[inline]
    fn fill_uncontended(&mut self, plan: &Plan, lane_index: u32, decisions: &mut Vec<Decision>) {
        let lane = &plan.lanes[lane_index as usize];
        while self.pools_have_room(lane)
            && let Some(urgency) = self.ready[lane_index as usize].peek()
            && self.has_queue_slot(lane, lane_index)
        {
            if self.is_held_back(lane, urgency) {
                return self.wait_for_queue(lane, lane_index);
            }
            self.ready[lane_index as usize].pop();
            self.take(lane);
            decisions.push(urgency.start());
        }
    }

    fn fill_by_urgency(&mut self, plan: &Plan, decisions: &mut Vec<Decision>) {
        while let Some(Reverse((urgency, lane_index))) = self.heads.pop() {
            let lane = &plan.lanes[lane_index as usize];
            if self.is_held_back(lane, urgency) {
                self.wait_for_queue(lane, lane_index);
                continue;
            }
            if self.has_queue_slot(lane, lane_index) && self.pools_have_room(lane) {
                self.ready[lane_index as usize].pop();
                self.take(lane);
                decisions.push(urgency.start());
                self.push_head(plan, lane_index);
                if self.is_at_item_limit(lane) && !self.reserved_pools.is_empty() {
                    // Another item of the list may have reserved slots that it now gives up.
                    self.mark_dirty(lane.group);
                }
                if lane.backfill {
                    // Other backfills may have lost their promotion, and so their reservations.
                    plan.backfill_groups.iter().for_each(|&group| self.mark_dirty(group));
                }
                continue;
            }
            if plan.could_ever_fit(lane) && !self.is_at_item_limit(lane) {
                self.reserve(lane);
            }
        }
        while let Some(pool) = self.reserved_pools.pop() {
            self.pools[pool.index()].reserved = 0;
        }
    }

    /// Returns whether the lane's queue has a free slot. If not, marks the lane as starved.
    #[inline]
    fn has_queue_slot(&mut self, lane: &Lane, lane_index: u32) -> bool {
        let is_full = lane.queue.is_some_and(|queue| self.queues[queue.index()].free <= 0);
        if is_full {
            self.wait_for_queue(lane, lane_index);
        }
        !is_full
    }

    /// Revisits the lane when a slot of its queue is next freed.
    fn wait_for_queue(&mut self, lane: &Lane, lane_index: u32) {
        if let Some(queue) = lane.queue
            && !std::mem::replace(&mut self.is_starved[lane_index as usize], true)
        {
            self.starved[queue.index()].push(lane_index);
        }
    }

    /// Such a lane reserves nothing, because the item that ends next frees all that it needs.
    #[inline]
    pub fn is_at_item_limit(&self, lane: &Lane) -> bool {
        lane.item_limit().is_some_and(|limit| self.pools[limit.index()].free <= 0)
    }

    fn reserve(&mut self, lane: &Lane) {
        for &(pool, slots) in lane.declared_pools() {
            let capacity = &mut self.pools[pool.index()];
            if capacity.reserved == 0 {
                self.reserved_pools.push(pool);
            } else if capacity.has_room(slots) {
                continue;
            }
            capacity.reserved += i64::from(slots);
        }
    }

    #[inline]
    fn pools_have_room(&self, lane: &Lane) -> bool {
        lane.pools.iter().all(|&(pool, slots)| self.pools[pool.index()].has_room(slots))
    }

    fn push_head(&mut self, plan: &Plan, lane: u32) {
        if let Some(urgency) = self.head(plan, lane) {
            self.heads.push(Reverse((urgency, lane)));
        }
    }

    #[inline]
    fn mark_dirty(&mut self, group: u32) {
        if !std::mem::replace(&mut self.is_dirty[group as usize], true) {
            self.dirty.push(group);
        }
    }
}

impl Capacity {
    #[inline]
    fn has_room(&self, slots: u32) -> bool {
        self.free - self.reserved >= i64::from(slots)
    }

    #[inline]
    fn take(&mut self, slots: u32, backfill: bool) {
        self.free -= i64::from(slots);
        let was_last = u8::from(self.free <= 0);
        self.grants_since_backfill =
            if backfill { 0 } else { self.grants_since_backfill.saturating_add(was_last) };
    }
}
