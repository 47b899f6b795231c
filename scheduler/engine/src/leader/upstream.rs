//! Which recorded runs answer a dependency on another workflow's ticks.

use std::collections::BTreeMap;

use jiff::civil::Date;
use landfall_scheduler::calendar::{Tick, Timetable};
use landfall_scheduler::instance_graph::Wanted;
use landfall_scheduler::time::{Millis, Moment};
use landfall_scheduler::workflow::Workflow;
use landfall_store::{Origin, Run, RunFilter, RunKey, RunState};

use super::Ledger;
use crate::error::Result;

/// A failed run that ended this lately is planned with its own upstream, to show the cause.
pub(super) const LATELY: Millis = Millis::days(2);

/// Some runs of one workflow.
#[derive(Default)]
pub(crate) struct RunIndex<'a> {
    made: Runs<'a>,
    passed_over: Runs<'a>,
}

#[derive(Default)]
struct Runs<'a> {
    on_schedule: BTreeMap<Moment, &'a Run>,
    by_date: BTreeMap<Date, Vec<&'a Run>>,
}

/// Whether `run`, of a workflow with this timetable, does the work that is wanted.
///
/// Dates and periods are compared, not ticks, so that runs outlast a change of schedule.
pub(crate) fn could_meet(timetable: &Timetable, wanted: Wanted, run: &Run) -> bool {
    match wanted {
        Wanted::ByHand { first, last } => (first..=last).contains(&run.ds),
        Wanted::Tick(tick) if timetable.at_most_daily() => run.ds == tick.ds,
        Wanted::Tick(tick) => {
            let overlaps = run.period_start < tick.at && tick.period_start < run.tick;
            run.origin.is_on_schedule() && (overlaps || run.tick == tick.at)
        }
    }
}

impl<'a> RunIndex<'a> {
    pub fn add(&mut self, run: &'a Run) {
        let runs = if run.is_passed_over() { &mut self.passed_over } else { &mut self.made };
        runs.add(run);
    }

    /// Runs that were passed over are given only if no other does the work. `will_tick` says that
    /// the schedule is still going to make the wanted run.
    pub fn matching(&self, timetable: &Timetable, wanted: Wanted, will_tick: bool) -> Vec<RunKey> {
        match self.made.matching(timetable, wanted, will_tick) {
            made if made.is_empty() => self.passed_over.matching(timetable, wanted, will_tick),
            made => made,
        }
    }
}

impl<'a> Runs<'a> {
    fn add(&mut self, run: &'a Run) {
        if run.origin.is_on_schedule() {
            self.on_schedule.insert(run.tick, run);
        }
        if run.origin != Origin::Test {
            self.by_date.entry(run.ds).or_default().push(run);
        }
    }

    fn matching(&self, timetable: &Timetable, wanted: Wanted, will_tick: bool) -> Vec<RunKey> {
        // Of several started by hand for one date, the last replaces the others.
        let last = |runs: &Vec<&Run>| runs.iter().map(|run| run.id).max();
        let tick = match wanted {
            Wanted::Tick(tick) => tick,
            Wanted::ByHand { first, last: to } => {
                return self.by_date.range(first..=to).filter_map(|(_, runs)| last(runs)).collect();
            }
        };
        if let Some(run) = self.on_schedule.get(&tick.at) {
            return vec![run.id];
        }
        if will_tick {
            return Vec::new();
        }
        if timetable.at_most_daily() {
            let Some(runs) = self.by_date.get(&tick.ds) else { return Vec::new() };
            let scheduled = runs.iter().filter(|run| run.origin.is_on_schedule());
            let scheduled: Vec<RunKey> = scheduled.map(|run| run.id).collect();
            return if scheduled.is_empty() { Vec::from_iter(last(runs)) } else { scheduled };
        }
        let later = self.on_schedule.range(tick.period_start + Millis(1)..).map(|(_, run)| run);
        later.take_while(|run| could_meet(timetable, wanted, run)).map(|run| run.id).collect()
    }
}

impl Ledger {
    /// Reads into memory the stored runs that answer what is wanted of a workflow.
    pub async fn hold_upstream(
        &mut self,
        workflow: &Workflow,
        mut wanted: Vec<Wanted>,
        now: Moment,
    ) -> Result<()> {
        let timetable = &workflow.timetable;
        wanted.sort_by_key(|&it| dates_of(it));
        let are_close =
            |one: &Wanted, next: &Wanted| (dates_of(*next).0 - dates_of(*one).1).get_days() < 2;
        for group in wanted.chunk_by(are_close) {
            let mut filter =
                RunFilter { workflow: Some(workflow.name.clone()), ..RunFilter::default() };
            if timetable.at_most_daily() {
                filter.first_ds = group.iter().map(|&it| dates_of(it).0).min();
                filter.last_ds = group.iter().map(|&it| dates_of(it).1).max();
            } else {
                let ticks = group.iter().filter_map(|&it| tick_of(it));
                filter.first_tick = ticks.clone().map(|tick| tick.period_start).min();
                filter.last_tick = ticks.map(|tick| tick.at + Millis::days(1)).max();
            }
            let stored = self.store().runs(&filter, None, u32::MAX).await?;
            let mut index = RunIndex::default();
            stored.iter().for_each(|run| index.add(run));
            let mut keys: Vec<_> =
                group.iter().flat_map(|&it| index.matching(timetable, it, false)).collect();
            keys.sort();
            for run in stored.into_iter().filter(|run| keys.binary_search(&run.id).is_ok()) {
                let is_recent = run.ended_at.is_some_and(|end| now - end < LATELY);
                let with_release =
                    is_recent && run.state != RunState::Success && !run.is_passed_over();
                self.hold(run, with_release).await?;
            }
        }
        Ok(())
    }
}

pub(super) fn tick_of(wanted: Wanted) -> Option<Tick> {
    match wanted {
        Wanted::Tick(tick) => Some(tick),
        Wanted::ByHand { .. } => None,
    }
}

fn dates_of(wanted: Wanted) -> (Date, Date) {
    match wanted {
        Wanted::Tick(tick) => (tick.ds, tick.ds),
        Wanted::ByHand { first, last } => (first, last),
    }
}
