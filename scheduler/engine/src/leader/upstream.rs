//! Finds the recorded runs that satisfy a dependency on another workflow's ticks.

use std::collections::BTreeMap;

use jiff::civil::Date;
use landfall_model::state::RunState;
use landfall_model::time::{Millis, Moment, Tick};
use landfall_scheduler::calendar::Timetable;
use landfall_scheduler::instance_graph::UpstreamQuery;
use landfall_scheduler::workflow::Workflow;
use landfall_store::{Origin, Run, RunFilter, RunKey};

use super::SchedulerState;
use crate::error::Result;

/// A run that failed this recently is planned with its upstream, to show the cause.
pub(super) const RECENT_FAILURE_WINDOW: Millis = Millis::days(2);

/// An index of one workflow's runs, by tick and by date.
#[derive(Default)]
pub(crate) struct RunIndex<'a> {
    created: Runs<'a>,
    skipped: Runs<'a>,
}

#[derive(Default)]
struct Runs<'a> {
    on_schedule: BTreeMap<Moment, &'a Run>,
    by_date: BTreeMap<Date, Vec<&'a Run>>,
}

/// Returns whether `run` satisfies an upstream query on a workflow with this timetable.
///
/// Dates and periods are compared, not ticks, so that runs outlast a change of schedule.
pub(crate) fn satisfies(timetable: &Timetable, query: UpstreamQuery, run: &Run) -> bool {
    match query {
        UpstreamQuery::Manual { first, last } => (first..=last).contains(&run.ds),
        UpstreamQuery::Tick(tick) if timetable.at_most_daily() => run.ds == tick.ds,
        UpstreamQuery::Tick(tick) => {
            let overlaps = run.period_start < tick.at && tick.period_start < run.tick;
            run.origin.is_on_schedule() && (overlaps || run.tick == tick.at)
        }
    }
}

impl<'a> RunIndex<'a> {
    pub fn add(&mut self, run: &'a Run) {
        let runs = if run.is_skipped_tick() { &mut self.skipped } else { &mut self.created };
        runs.add(run);
    }

    /// Returns the matching runs, using skipped ticks only as a last resort. `will_tick` means that
    /// the schedule will still create the wanted run.
    pub fn matching(
        &self,
        timetable: &Timetable,
        query: UpstreamQuery,
        will_tick: bool,
    ) -> Vec<RunKey> {
        match self.created.matching(timetable, query, will_tick) {
            created if created.is_empty() => self.skipped.matching(timetable, query, will_tick),
            created => created,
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

    fn matching(
        &self,
        timetable: &Timetable,
        query: UpstreamQuery,
        will_tick: bool,
    ) -> Vec<RunKey> {
        // The last manual run for a date replaces the earlier ones.
        let last = |runs: &Vec<&Run>| runs.iter().map(|run| run.id).max();
        let tick = match query {
            UpstreamQuery::Tick(tick) => tick,
            UpstreamQuery::Manual { first, last: to } => {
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
        later.take_while(|run| satisfies(timetable, query, run)).map(|run| run.id).collect()
    }
}

impl SchedulerState {
    /// Loads the stored runs that satisfy dependencies on a workflow.
    pub async fn load_upstream(
        &mut self,
        workflow: &Workflow,
        mut query: Vec<UpstreamQuery>,
        now: Moment,
    ) -> Result<()> {
        let timetable = &workflow.timetable;
        query.sort_by_key(|&lookup| dates_of(lookup));
        let are_close = |one: &UpstreamQuery, next: &UpstreamQuery| {
            (dates_of(*next).0 - dates_of(*one).1).get_days() < 2
        };
        for group in query.chunk_by(are_close) {
            let mut filter =
                RunFilter { workflow: Some(workflow.name.clone()), ..RunFilter::default() };
            if timetable.at_most_daily() {
                filter.first_ds = group.iter().map(|&lookup| dates_of(lookup).0).min();
                filter.last_ds = group.iter().map(|&lookup| dates_of(lookup).1).max();
            } else {
                let ticks = group.iter().filter_map(|&lookup| tick_of(lookup));
                filter.first_tick = ticks.clone().map(|tick| tick.period_start).min();
                filter.last_tick = ticks.map(|tick| tick.at + Millis::days(1)).max();
            }
            let stored = self.store().runs(&filter, None, u32::MAX).await?;
            let mut index = RunIndex::default();
            stored.iter().for_each(|run| index.add(run));
            let mut keys: Vec<_> =
                group.iter().flat_map(|&lookup| index.matching(timetable, lookup, false)).collect();
            keys.sort();
            for run in stored.into_iter().filter(|run| keys.binary_search(&run.id).is_ok()) {
                let is_recent = run.ended_at.is_some_and(|end| now - end < RECENT_FAILURE_WINDOW);
                let with_release =
                    is_recent && run.state != RunState::Success && !run.is_skipped_tick();
                self.load_run(run, with_release).await?;
            }
        }
        Ok(())
    }
}

pub(super) fn tick_of(query: UpstreamQuery) -> Option<Tick> {
    match query {
        UpstreamQuery::Tick(tick) => Some(tick),
        UpstreamQuery::Manual { .. } => None,
    }
}

fn dates_of(query: UpstreamQuery) -> (Date, Date) {
    match query {
        UpstreamQuery::Tick(tick) => (tick.ds, tick.ds),
        UpstreamQuery::Manual { first, last } => (first, last),
    }
}
