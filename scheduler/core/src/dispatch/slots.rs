//! Gives the slots of pools and queues to ready instances, the most urgent first.
//!
//! An instance that does not fit gathers slots, so that smaller ones cannot starve it: it closes
//! each pool that it is short of, and sets its share aside in its other pools unless a more urgent
//! one already has. Queue slots are never gathered, so a full pool holds up no other.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::Decision;
use crate::plan::{InstanceId, Lane, Plan, PoolId, Resource};
use crate::time::Moment;

/// A backfill gets the next slot of a full pool or queue after this many went to others.
const TURNS_BETWEEN_BACKFILLS: u8 = 4;

/// Rank, time ready, seniority and id in one number, so that a heap compares once. Lower is first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Urgency(u128);

#[derive(Clone, Debug)]
pub(super) struct Slots {
    pub pools: Vec<Supply>,
    pub queues: Vec<Supply>,
    /// By lane.
    pub ready: Vec<BinaryHeap<Reverse<Urgency>>>,
    /// Groups of lanes in which something may be able to start.
    touched: Vec<u32>,
    is_touched: Vec<bool>,
    /// By queue, the lanes that found it full.
    starved: Vec<Vec<u32>>,
    is_starved: Vec<bool>,
    /// The most urgent instance of each lane being filled.
    heads: BinaryHeap<Reverse<(Urgency, u32)>>,
    gathering: Vec<PoolId>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Supply {
    /// Negative after a limit was lowered below what is running.
    pub free: i64,
    /// Set aside for more urgent instances, during one filling.
    gathered: i64,
    /// How often its last slot has gone to an ordinary run since a backfill had one.
    passed_over: u8,
}

impl Urgency {
    const ID_BITS: u32 = 24;
    const TIME_BITS: u32 = 52;
    const RANK_SHIFT: u32 = 2 * Self::ID_BITS + Self::TIME_BITS;

    #[inline]
    pub fn new(rank: u32, ready_since: Moment, seniority: u32, instance: InstanceId) -> Self {
        let half = 1 << (Self::TIME_BITS - 1);
        let time = (ready_since.0.clamp(-half, half - 1) + half) as u128;
        let ids = u128::from(seniority) << Self::ID_BITS | u128::from(instance.0);
        Self(u128::from(rank + 1) << Self::RANK_SHIFT | time << (2 * Self::ID_BITS) | ids)
    }

    #[inline]
    pub fn instance(self) -> InstanceId {
        InstanceId(self.0 as u32 & ((1 << Self::ID_BITS) - 1))
    }

    /// Ahead of every rank.
    fn promoted(self) -> Self {
        Self(self.0 & ((1 << Self::RANK_SHIFT) - 1))
    }
}

impl Slots {
    pub fn new(plan: &Plan) -> Self {
        let unused = |resource: &Resource| Supply {
            free: i64::from(resource.slots),
            gathered: 0,
            passed_over: 0,
        };
        Self {
            pools: plan.pools.iter().map(unused).collect(),
            queues: plan.queues.iter().map(unused).collect(),
            ready: vec![BinaryHeap::new(); plan.lanes.len()],
            touched: Vec::new(),
            is_touched: vec![false; plan.groups.len()],
            starved: vec![Vec::new(); plan.queues.len()],
            is_starved: vec![false; plan.lanes.len()],
            heads: BinaryHeap::new(),
            gathering: Vec::new(),
        }
    }

    /// Starts all that fits in the groups that events have touched.
    #[inline]
    pub fn fill(&mut self, plan: &Plan, decisions: &mut Vec<Decision>) {
        while let Some(group) = self.touched.pop() {
            self.is_touched[group as usize] = false;
            match plan.groups[group as usize][..] {
                // It shares no pool, so it has nobody to gather against.
                [lane] if !self.pools_have_room(&plan.lanes[lane as usize]) => {}
                [lane] if self.is_unrivalled(&plan.lanes[lane as usize]) => {
                    self.fill_alone(plan, lane, decisions);
                }
                ref lanes => lanes.iter().for_each(|&lane| self.push_head(plan, lane)),
            }
            if self.touched.is_empty() && !self.heads.is_empty() {
                self.fill_by_urgency(plan, decisions);
            }
        }
    }

    #[inline]
    pub fn enqueue(&mut self, plan: &Plan, instance: InstanceId, urgency: Urgency) {
        let lane = plan.nodes[instance.index()].lane as usize;
        self.ready[lane].push(Reverse(urgency));
        self.touch(plan.lanes[lane].group);
    }

    /// Takes back an instance that was enqueued, with any slots that were being gathered for it.
    pub fn dequeue(&mut self, plan: &Plan, instance: InstanceId) {
        let lane = plan.nodes[instance.index()].lane as usize;
        self.ready[lane].retain(|Reverse(urgency)| urgency.instance() != instance);
        self.touch(plan.lanes[lane].group);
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
        self.touch(lane.group);
        if let Some(queue) = lane.queue {
            self.queues[queue.index()].free += 1;
            while let Some(starved) = self.starved[queue.index()].pop() {
                self.is_starved[starved as usize] = false;
                self.touch(plan.lanes[starved as usize].group);
            }
        }
    }

    pub fn forget_ready(&mut self) {
        self.ready.iter_mut().for_each(BinaryHeap::clear);
    }

    pub fn keep_shares_of(&mut self, plan: &Plan, earlier: &Self, earlier_plan: &Plan) {
        let pools = (&mut self.pools, &plan.pools, &earlier.pools, &earlier_plan.pools);
        let queues = (&mut self.queues, &plan.queues, &earlier.queues, &earlier_plan.queues);
        for (supplies, resources, earlier_supplies, earlier_resources) in [pools, queues] {
            for (supply, resource) in supplies.iter_mut().zip(resources) {
                let same = earlier_resources.iter().position(|other| other.name == resource.name);
                supply.passed_over = same.map_or(0, |index| earlier_supplies[index].passed_over);
            }
        }
    }

    pub fn reset_to(&mut self, original: &Self) {
        self.pools.clone_from(&original.pools);
        self.queues.clone_from(&original.queues);
        self.ready.clone_from(&original.ready);
        self.touched.clone_from(&original.touched);
        self.is_touched.clone_from(&original.is_touched);
        self.starved.clone_from(&original.starved);
        self.is_starved.clone_from(&original.is_starved);
    }

    /// A lane's most urgent instance, ahead of all others if it is a backfill's turn.
    pub fn head(&self, plan: &Plan, number: u32) -> Option<Urgency> {
        let &Reverse(urgency) = self.ready[number as usize].peek()?;
        let lane = &plan.lanes[number as usize];
        let pools = lane.pools.iter().map(|(pool, _)| &self.pools[pool.index()]);
        let mut supplies = pools.chain(lane.queue.map(|queue| &self.queues[queue.index()]));
        let owed = lane.backfill && supplies.any(|it| it.passed_over >= TURNS_BETWEEN_BACKFILLS);
        Some(if owed { urgency.promoted() } else { urgency })
    }

    /// Whether no other lane can want its queue's slots in this filling.
    #[inline]
    fn is_unrivalled(&self, lane: &Lane) -> bool {
        lane.queue.is_none() || !lane.backfill && self.touched.is_empty() && self.heads.is_empty()
    }

    /// The quick way for a lane that competes with no other.
    #[inline]
    fn fill_alone(&mut self, plan: &Plan, number: u32, decisions: &mut Vec<Decision>) {
        let lane = &plan.lanes[number as usize];
        while self.pools_have_room(lane)
            && let Some(&Reverse(urgency)) = self.ready[number as usize].peek()
            && self.finds_queue_slot(lane, number)
        {
            self.ready[number as usize].pop();
            self.take(lane);
            decisions.push(Decision::Start(urgency.instance()));
        }
    }

    fn fill_by_urgency(&mut self, plan: &Plan, decisions: &mut Vec<Decision>) {
        while let Some(Reverse((urgency, number))) = self.heads.pop() {
            let lane = &plan.lanes[number as usize];
            if self.finds_queue_slot(lane, number) && self.pools_have_room(lane) {
                self.ready[number as usize].pop();
                self.take(lane);
                decisions.push(Decision::Start(urgency.instance()));
                self.push_head(plan, number);
                if lane.backfill {
                    // Other backfills may have lost their turn, and with it what they gathered.
                    plan.backfill_groups.iter().for_each(|&group| self.touch(group));
                }
                continue;
            }
            if plan.could_ever_fit(lane) {
                self.gather(lane);
            }
        }
        while let Some(pool) = self.gathering.pop() {
            self.pools[pool.index()].gathered = 0;
        }
    }

    /// A lane that finds its queue full is looked at again when that has a slot.
    #[inline]
    fn finds_queue_slot(&mut self, lane: &Lane, number: u32) -> bool {
        let full = lane.queue.filter(|queue| self.queues[queue.index()].free <= 0);
        let Some(queue) = full else { return true };
        if !std::mem::replace(&mut self.is_starved[number as usize], true) {
            self.starved[queue.index()].push(number);
        }
        false
    }

    fn gather(&mut self, lane: &Lane) {
        for &(pool, slots) in &lane.pools {
            let supply = &mut self.pools[pool.index()];
            if supply.gathered == 0 {
                self.gathering.push(pool);
            } else if supply.has_room(slots) {
                continue;
            }
            supply.gathered += i64::from(slots);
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
    fn touch(&mut self, group: u32) {
        if !std::mem::replace(&mut self.is_touched[group as usize], true) {
            self.touched.push(group);
        }
    }
}

impl Supply {
    #[inline]
    fn has_room(&self, slots: u32) -> bool {
        self.free - self.gathered >= i64::from(slots)
    }

    #[inline]
    fn take(&mut self, slots: u32, backfill: bool) {
        self.free -= i64::from(slots);
        let was_last = u8::from(self.free <= 0);
        self.passed_over = if backfill { 0 } else { self.passed_over.saturating_add(was_last) };
    }
}
