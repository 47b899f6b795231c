//! Decides whether a run has no rows because a failure blocked it, or was just not recorded.

use std::collections::HashMap;

use landfall_model::state::InstanceState;
use landfall_model::time::{Moment, Tick};
use landfall_scheduler::calendar::{Binding, upstream_ticks};
use landfall_scheduler::dispatch::Progress;
use landfall_scheduler::workflow::{Need, When};

use super::matching::{ProjectMatch, RecordedRun};
use super::open_runs::{MAX_UPSTREAM_WAIT, progress_of};
use super::progress;
use crate::history::History;

/// The limit on unrecorded runs visited in one search.
const MAX_SEARCHED_RUNS: usize = 256;

/// Returns whether an unresolved failure blocks every task of a tick with no rows by `at`.
pub fn was_blocked(
    history: &History,
    project: &ProjectMatch<'_>,
    workflow: usize,
    tick: Tick,
    at: Moment,
) -> bool {
    Search { history, project, at, seen: HashMap::new() }.blocks_all(workflow, tick)
}

struct Search<'a> {
    history: &'a History,
    project: &'a ProjectMatch<'a>,
    at: Moment,
    seen: HashMap<(usize, Moment), bool>,
}

impl Search<'_> {
    fn blocks_all(&mut self, workflow: usize, tick: Tick) -> bool {
        if let Some(&blocked) = self.seen.get(&(workflow, tick.at)) {
            return blocked;
        }
        if self.at - tick.at >= MAX_UPSTREAM_WAIT || self.seen.len() >= MAX_SEARCHED_RUNS {
            return false;
        }
        self.seen.insert((workflow, tick.at), false);
        let project = self.project;
        let blocked = project.workflows[workflow].definition.tasks.iter().all(|task| {
            task.when == When::AllSucceeded
                && task.needs.iter().any(|need| self.is_unmet(workflow, &tick, need))
        });
        self.seen.insert((workflow, tick.at), blocked);
        blocked
    }

    fn is_unmet(&mut self, own: usize, tick: &Tick, need: &Need) -> bool {
        // A task of the same run is blocked if all are.
        let Need::OtherRuns { workflow, task, window } = need else { return true };
        let (project, at) = (self.project, self.at);
        let Some(number) = project.number(workflow) else { return false };
        let upstream = &project.workflows[number];
        let Some(&position) = upstream.positions.get(task.as_str()) else { return false };
        let (ours, theirs) =
            (&project.workflows[own].definition.timetable, &upstream.definition.timetable);
        let Binding::Ticks(ticks) = upstream_ticks(ours, tick, false, theirs, *window) else {
            return false;
        };
        ticks.into_iter().filter(|tick| tick.at <= at).any(|tick| {
            let has_started = |run: &&RecordedRun| {
                let rows = &self.history.runs[run.index as usize];
                run.tick.at <= at && progress::last_activity(self.history, rows, at).is_some()
            };
            match upstream.runs_for(&tick).iter().rfind(has_started) {
                Some(run) => self.has_failed(number, run, position as usize),
                None => self.blocks_all(number, tick),
            }
        })
    }

    /// Returns whether a task failed permanently, or never started in a run that had a failure.
    fn has_failed(&self, workflow: usize, run: &RecordedRun, position: usize) -> bool {
        let tasks = progress_of(self.history, self.project, workflow, run, self.at);
        let failed = |task: &Progress| {
            matches!(
                task,
                Progress::Ended { ending: InstanceState::Failed | InstanceState::Cancelled, .. }
            )
        };
        failed(&tasks[position]) || (tasks[position] == Progress::FRESH && tasks.iter().any(failed))
    }
}
