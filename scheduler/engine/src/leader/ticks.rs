//! Turns ticks into runs, each once, and applies `catch_up` to those that were missed.

use std::collections::HashMap;

use landfall_scheduler::calendar::Tick;
use landfall_scheduler::time::{Millis, Moment};
use landfall_scheduler::workflow::{CatchUp, Workflow};
use landfall_store::{Change, Origin, Run};

use super::{Ledger, Source, catch_up_of, unwanted_through};

/// A tick that is noticed within this long has not been missed.
pub(super) const LATENESS: Millis = Millis::minutes(1);
/// A workflow with this much open ticks again only as runs end, so that one that is stuck or far
/// behind cannot crowd out the others.
const MOST_OPEN_RUNS: usize = 2000;
const MOST_OPEN_INSTANCES: usize = 100_000;
const INSTANT: Millis = Millis(1);

impl Ledger {
    /// Whether a tick is still to be run or passed over.
    pub fn is_outstanding(&self, workflow: &Workflow, tick: &Tick) -> bool {
        self.workflows.get(&workflow.name).is_some_and(|state| {
            // A daily schedule that is moved to later in the day must not run that day again.
            let is_repeat = workflow.timetable.at_most_daily() && state.cursor_ds >= Some(tick.ds);
            let is_ahead = || self.ahead.contains(&(workflow.name.clone(), tick.at));
            let is_expected = workflow.resumes_at().is_none_or(|at| at <= tick.at);
            tick.at > state.cursor
                && is_expected
                && !is_repeat
                && (self.ahead.is_empty() || !is_ahead())
        })
    }

    /// The ticks that are outstanding from `from` on, up to and including `to`.
    pub fn outstanding<'a>(
        &'a self,
        workflow: &'a Workflow,
        from: Moment,
        to: Moment,
    ) -> impl Iterator<Item = Tick> + 'a {
        let cursor = self.workflows.get(&workflow.name).map_or(to, |state| state.cursor);
        let ticks = workflow.expected_ticks(from.max(cursor + INSTANT), to + INSTANT);
        ticks.filter(|tick| self.is_outstanding(workflow, tick))
    }

    /// Whether it has ticks that are due and have no run yet.
    pub fn is_behind(&self, workflow: &Workflow, now: Moment) -> bool {
        self.outstanding(workflow, Moment(i64::MIN), now).next().is_some()
    }

    pub fn run_tick(&mut self, source: Source, tick: Tick, now: Moment) -> &Run {
        let workflow = &source.version.workflow;
        if let Some(state) = self.workflows.get_mut(&workflow.name) {
            state.cursor_ds = workflow.timetable.at_most_daily().then_some(tick.ds);
        }
        self.advance_cursor(&workflow.name, tick.at);
        let run = self.new_run(&workflow.name, tick, Origin::Schedule, now);
        self.add_run(run, source)
    }

    /// How many more runs each workflow's schedule may open.
    pub fn rooms(&self) -> HashMap<String, usize> {
        let versions = self.current.iter().flat_map(|current| &current.versions);
        let most = |tasks: usize| (MOST_OPEN_INSTANCES / tasks.max(1)).clamp(2, MOST_OPEN_RUNS);
        let mut rooms: HashMap<_, _> =
            versions.map(|(name, it)| (name.clone(), most(it.workflow.tasks.len()))).collect();
        for run in self.runs.values().map(|live| &live.run) {
            let counts = run.is_open() && run.origin == Origin::Schedule && run.backfill.is_none();
            if let Some(room) = rooms.get_mut(&run.workflow).filter(|_| counts) {
                *room = room.saturating_sub(1);
            }
        }
        rooms
    }

    /// Deals with every tick up to `now` of every workflow that is not paused.
    pub fn catch_up_all(&mut self, leading_since: Moment, now: Moment) {
        let Some(current) = self.current.clone() else { return };
        let rooms = self.rooms();
        let unpaused = current.versions.iter().filter(|(name, _)| !self.is_paused(name));
        let unpaused: Vec<_> = unpaused.map(|(name, version)| (name, &version.workflow)).collect();
        let behind = unpaused.iter().filter(|(_, workflow)| self.is_behind(workflow, now)).count();
        for (name, workflow) in unpaused {
            let Ok(source) = Source::of(&current, name) else { continue };
            // A quick restart across a tick is no outage, so the latest tick is only late.
            let latest = workflow.timetable.last_at_or_before(now).map_or(now, |tick| tick.at);
            let missed_through = leading_since.min(latest - INSTANT).max(now - LATENESS);
            if let Some(through) = unwanted_through(&current.project, workflow, missed_through) {
                self.pass_over(&source, through, behind, now);
            }
            let due = self.outstanding(workflow, Moment(i64::MIN), now);
            let mut due: Vec<_> = due.take(rooms[name]).collect();
            if due.len() > 1
                && due[0].at <= leading_since
                && catch_up_of(&current.project, workflow) == CatchUp::Latest
            {
                self.pass_over(&source, due.remove(0).at, behind, now);
            }
            for tick in due {
                self.run_tick(source.clone(), tick, now);
            }
        }
    }

    pub fn advance_cursor(&mut self, workflow: &str, to: Moment) {
        if let Some(state) = self.workflows.get_mut(workflow).filter(|state| state.cursor < to) {
            state.cursor = to;
            let workflow = workflow.to_owned();
            self.batch.changes.push(Change::AdvanceCursor { workflow, to, ds: state.cursor_ds });
        }
    }
}
