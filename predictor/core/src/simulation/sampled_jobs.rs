//! Runs the unplanned jobs in one sample.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use landfall_model::time::Moment;
use landfall_scheduler::dispatch::Dispatcher;
use landfall_scheduler::plan::InstanceId;

use super::setup::Setup;
use super::shared_clocks::SharedClocks;
use super::tables::Tables;

pub struct SampledJobs<'a> {
    tables: &'a Tables,
    /// By job.
    ranks: Vec<u32>,
    /// The first job that is not ready yet.
    next: usize,
    waiting: usize,
    ends: BinaryHeap<Reverse<(Moment, InstanceId)>>,
}

impl<'a> SampledJobs<'a> {
    pub fn new(setup: &Setup<'a>) -> Self {
        let copies = setup.tables.unplanned.jobs.iter().map(|job| (job.like, job.later_by));
        let ranks = setup.dispatcher.ranks().of_later_copies(setup.dispatcher.plan(), copies);
        Self { tables: setup.tables, ranks, next: 0, waiting: 0, ends: BinaryHeap::new() }
    }

    pub fn reset(&mut self) {
        (self.next, self.waiting) = (0, 0);
        self.ends.clear();
    }

    /// The jobs that are ready and have no slots.
    pub fn waiting(&self) -> usize {
        self.waiting
    }

    #[inline]
    pub fn next_event(&self) -> Option<Moment> {
        let ready = self.tables.unplanned.jobs.get(self.next).map(|job| job.ready);
        ready.into_iter().chain(self.ends.peek().map(|end| end.0.0)).min()
    }

    pub fn start(&mut self, like: InstanceId, now: Moment, clocks: &mut SharedClocks<'_>) {
        self.waiting -= 1;
        self.ends.push(Reverse((now + self.tables.unplanned.lengths[&like], like)));
        if let Some(member) = self.tables.member(like) {
            clocks.add_unplanned_load(member.resource, member.demand);
        }
    }

    /// Applies the ends and the arrivals that are due.
    pub fn advance(
        &mut self,
        now: Moment,
        dispatcher: &mut Dispatcher,
        clocks: &mut SharedClocks<'_>,
    ) {
        while let Some(&Reverse((at, like))) = self.ends.peek()
            && at <= now
        {
            self.ends.pop();
            dispatcher.unplanned_ended(like);
            if let Some(member) = self.tables.member(like) {
                clocks.add_unplanned_load(member.resource, -member.demand);
            }
        }
        while let Some(job) = self.tables.unplanned.jobs.get(self.next)
            && job.ready <= now
        {
            dispatcher.enqueue_unplanned(job.like, self.ranks[self.next], now);
            (self.next, self.waiting) = (self.next + 1, self.waiting + 1);
        }
    }
}
