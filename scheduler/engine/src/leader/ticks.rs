//! Creates exactly one run per tick, and applies `catch_up` to missed ticks.

use std::collections::HashMap;

use landfall_model::time::{Millis, Moment, Tick};
use landfall_scheduler::workflow::{CatchUp, Workflow};
use landfall_store::{Change, Origin, Run};

use super::{RunDefinition, SchedulerState, effective_catch_up, skip_through};

/// A tick that is noticed within this long has not been missed.
pub(super) const MISSED_TICK_THRESHOLD: Millis = Millis::minutes(1);
/// At this limit a workflow ticks only as its runs end, so that a stuck or lagging workflow cannot
/// starve the others.
const MAX_OPEN_RUNS: usize = 2000;
const MAX_OPEN_INSTANCES: usize = 100_000;
const EPSILON: Millis = Millis(1);

impl SchedulerState {
    /// Returns whether a tick has yet to be run or skipped.
    pub fn is_outstanding(&self, workflow: &Workflow, tick: &Tick) -> bool {
        self.workflows.get(&workflow.name).is_some_and(|state| {
            // A daily schedule that is moved to later in the day must not run that day again.
            let is_repeat = workflow.timetable.at_most_daily() && state.cursor_ds >= Some(tick.ds);
            let is_ahead = || self.backfilled_ahead.contains(&(workflow.name.clone(), tick.at));
            let is_expected = workflow.resumes_at().is_none_or(|at| at <= tick.at);
            tick.at > state.cursor
                && is_expected
                && !is_repeat
                && (self.backfilled_ahead.is_empty() || !is_ahead())
        })
    }

    /// Returns the outstanding ticks in `from..=to`.
    pub fn outstanding<'a>(
        &'a self,
        workflow: &'a Workflow,
        from: Moment,
        to: Moment,
    ) -> impl Iterator<Item = Tick> + 'a {
        let cursor = self.workflows.get(&workflow.name).map_or(to, |state| state.cursor);
        let ticks = workflow.expected_ticks(from.max(cursor + EPSILON), to + EPSILON);
        ticks.filter(|tick| self.is_outstanding(workflow, tick))
    }

    /// Returns whether the workflow has due ticks without a run.
    pub fn is_behind(&self, workflow: &Workflow, now: Moment) -> bool {
        self.outstanding(workflow, Moment(i64::MIN), now).next().is_some()
    }

    pub fn run_tick(&mut self, source: RunDefinition, tick: Tick, now: Moment) -> &Run {
        let workflow = &source.version.workflow;
        if let Some(state) = self.workflows.get_mut(&workflow.name) {
            state.cursor_ds = workflow.timetable.at_most_daily().then_some(tick.ds);
        }
        self.advance_cursor(&workflow.name, tick.at);
        let run = self.new_run(&workflow.name, tick, Origin::Schedule, now);
        self.add_run(run, source)
    }

    /// How many more runs each workflow's schedule may open.
    pub fn open_run_allowances(&self) -> HashMap<String, usize> {
        let versions = self.current.iter().flat_map(|current| &current.versions);
        let mut allowances: HashMap<_, _> = versions
            .map(|(name, version)| (name.clone(), open_run_limit(version.workflow.tasks.len())))
            .collect();
        for run in self.runs.values().map(|live| &live.run) {
            let counts = run.is_open() && run.origin == Origin::Schedule && run.backfill.is_none();
            if let Some(allowance) = allowances.get_mut(&run.workflow).filter(|_| counts) {
                *allowance = allowance.saturating_sub(1);
            }
        }
        allowances
    }

    /// Runs or skips every tick up to `now`, in all unpaused workflows.
    pub fn catch_up_all(&mut self, leading_since: Moment, now: Moment) {
        let Some(current) = self.current.clone() else { return };
        let allowances = self.open_run_allowances();
        let unpaused = current.versions.iter().filter(|(name, _)| !self.is_paused(name));
        let unpaused: Vec<_> = unpaused.map(|(name, version)| (name, &version.workflow)).collect();
        let behind = unpaused.iter().filter(|(_, workflow)| self.is_behind(workflow, now)).count();
        for (name, workflow) in unpaused {
            let Ok(source) = RunDefinition::of(&current, name) else { continue };
            // A quick restart across a tick is no outage, so the latest tick is only late.
            let latest = workflow.timetable.last_at_or_before(now).map_or(now, |tick| tick.at);
            let missed_through =
                leading_since.min(latest - EPSILON).max(now - MISSED_TICK_THRESHOLD);
            if let Some(through) = skip_through(&current.project, workflow, missed_through) {
                self.skip_ticks(&source, through, behind, now);
            }
            let due = self.outstanding(workflow, Moment(i64::MIN), now);
            let mut due: Vec<_> = due.take(allowances[name]).collect();
            if due.len() > 1
                && due[0].at <= leading_since
                && effective_catch_up(&current.project, workflow) == CatchUp::Latest
            {
                self.skip_ticks(&source, due.remove(0).at, behind, now);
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

/// How many runs a workflow's schedule, and likewise its events, may keep open.
pub(super) fn open_run_limit(tasks: usize) -> usize {
    (MAX_OPEN_INSTANCES / tasks.max(1)).clamp(2, MAX_OPEN_RUNS)
}
