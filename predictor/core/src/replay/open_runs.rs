//! Infers from a history which of a project's past runs are still open.
//!
//! A history file does not show abandoned runs, and may be out of date. So an unfinished run is
//! open only if it is recent, was recently active, or may be waiting for such a run.

use std::collections::HashSet;

use landfall_model::time::{Millis, Moment, Tick};
use landfall_scheduler::calendar::{Binding, deadline, upstream_ticks};
use landfall_scheduler::dispatch::Progress;
use landfall_scheduler::workflow::{Need, Workflow};

use super::matching::{ProjectMatch, RecordedRun};
use super::progress;
use crate::history::History;

const RECENT_WINDOW: Millis = Millis::hours(12);
/// A run is assumed to wait no longer than this for its upstream.
pub const MAX_UPSTREAM_WAIT: Millis = Millis::days(7);

/// One workflow's runs that have ticked.
#[derive(Clone, Debug, Default)]
pub struct OpenRuns {
    pub recorded: Vec<RecordedRun>,
    /// Ticks with no started attempt.
    pub unstarted: Vec<Tick>,
    /// The tick of the latest started run.
    pub latest_started: Option<Moment>,
}

/// By workflow.
pub fn open_runs(history: &History, project: &ProjectMatch<'_>, at: Moment) -> Vec<OpenRuns> {
    let find_open = |number: usize, waits: bool| find_open(history, project, number, at, waits);
    let mut open: Vec<OpenRuns> =
        (0..project.workflows.len()).map(|number| find_open(number, false)).collect();
    let mut dependents = vec![Vec::new(); open.len()];
    for (number, workflow) in project.workflows.iter().enumerate() {
        for need in workflow.definition.tasks.iter().flat_map(|task| &task.needs) {
            if let Need::OtherRuns { workflow, .. } = need
                && let Some(upstream) = project.number(workflow)
            {
                dependents[upstream].push(number);
            }
        }
    }
    // Today's runs cannot delay earlier ones, so only runs from before today count.
    let is_behind = |number: &usize| {
        let workflow = project.workflows[*number].definition;
        let OpenRuns { recorded, unstarted, .. } = &open[*number];
        recorded.iter().any(|run| {
            !is_today(workflow, &run.tick, at)
                && !progress_of(history, project, *number, run, at).iter().all(has_ended)
        }) || unstarted.iter().any(|tick| {
            !is_today(workflow, tick, at) && needs_later_tick(project, workflow, tick, at)
        })
    };
    let mut unvisited: Vec<usize> = (0..open.len()).filter(is_behind).collect();
    let mut waits = vec![false; open.len()];
    while let Some(number) = unvisited.pop() {
        for &dependent in &dependents[number] {
            if !std::mem::replace(&mut waits[dependent], true) {
                open[dependent] = find_open(dependent, true);
                unvisited.push(dependent);
            }
        }
    }
    open
}

fn find_open(
    history: &History,
    project: &ProjectMatch<'_>,
    number: usize,
    at: Moment,
    waits: bool,
) -> OpenRuns {
    let matched = &project.workflows[number];
    let (workflow, mut open) = (matched.definition, OpenRuns::default());
    let timetable = &workflow.timetable;
    let ticked = &matched.runs[..matched.runs.partition_point(|run| run.tick.at <= at)];
    let is_current = |tick: &Tick| {
        at - tick.at < RECENT_WINDOW
            || is_today(workflow, tick, at)
            || (waits && at - tick.at < MAX_UPSTREAM_WAIT)
            || (at - tick.at < MAX_UPSTREAM_WAIT && is_due_later(workflow, tick, at))
    };
    let mut latest = None;
    for run in ticked {
        let recorded = &history.runs[run.index as usize];
        let Some(active) = progress::last_activity(history, recorded, at) else { continue };
        latest = Some(run.tick);
        let has_pending_work = || {
            let tasks = progress_of(history, project, number, run, at);
            let retries = |task: &Progress| matches!(*task, Progress::Waiting { not_before: Some(due), .. } if at - due < RECENT_WINDOW);
            tasks.iter().any(retries)
                || (!tasks.iter().all(has_ended)
                    && needs_later_tick(project, workflow, &run.tick, at))
        };
        let idle = at - active;
        if idle < RECENT_WINDOW
            || is_current(&run.tick)
            || (idle < MAX_UPSTREAM_WAIT && has_pending_work())
        {
            open.recorded.push(*run);
        }
    }
    let is_current =
        |tick: &Tick| is_current(tick) || needs_later_tick(project, workflow, tick, at);
    open.latest_started = latest.map(|tick| tick.at);
    let is_new = |tick: &Tick| {
        latest.is_none_or(|latest| match timetable.at_most_daily() {
            true => tick.ds > latest.ds,
            false => tick.at > latest.at,
        })
    };
    let Some(last) =
        timetable.last_at_or_before(at).filter(|tick| is_new(tick) && is_current(tick))
    else {
        return open;
    };
    // If the history ends long ago, assume that later ticks ran but were not recorded.
    let next = latest.and_then(|latest| timetable.next_after(latest.at)).filter(is_current);
    open.unstarted = match next {
        Some(next) => timetable.ticks(next.at, at + Millis(1)).filter(is_new).collect(),
        None => vec![last],
    };
    open
}

fn is_today(workflow: &Workflow, tick: &Tick, at: Moment) -> bool {
    let zone = workflow.timetable.zone();
    at - tick.at < Millis::days(2) && tick.at.date(zone) == at.date(zone)
}

fn is_due_later(workflow: &Workflow, tick: &Tick, at: Moment) -> bool {
    let mut slas = workflow.tasks.iter().filter_map(|task| task.sla);
    slas.any(|sla| deadline(sla.due, tick, workflow.timetable.zone()) > at)
}

/// Returns whether a daily or less frequent run needs a later tick that is recent or upcoming.
fn needs_later_tick(
    project: &ProjectMatch<'_>,
    workflow: &Workflow,
    tick: &Tick,
    at: Moment,
) -> bool {
    let own = &workflow.timetable;
    if !own.at_most_daily() || at - tick.at >= MAX_UPSTREAM_WAIT {
        return false;
    }
    let mut seen = HashSet::new();
    workflow.tasks.iter().flat_map(|task| &task.needs).any(|need| {
        let Need::OtherRuns { workflow: name, window, .. } = need else { return false };
        let Some(upstream) = project.number(name).filter(|&number| seen.insert((number, *window)))
        else {
            return false;
        };
        let theirs = &project.workflows[upstream].definition.timetable;
        let Binding::Ticks(ticks) = upstream_ticks(own, tick, !own.is_scheduled(), theirs, *window)
        else {
            return false;
        };
        ticks.last().is_some_and(|last| last.at > tick.at && at - last.at < RECENT_WINDOW)
    })
}

/// Returns the progress of each task of a recorded run, by position.
pub fn progress_of(
    history: &History,
    project: &ProjectMatch<'_>,
    workflow: usize,
    run: &RecordedRun,
    at: Moment,
) -> Vec<Progress> {
    let tasks = &project.workflows[workflow].definition.tasks;
    let recorded = project.instances_by_position(history, workflow, run.index);
    let progress = tasks.iter().zip(recorded).map(|(task, index)| {
        let instance = index.map(|index| &history.instances[index as usize]);
        instance.map_or(Progress::FRESH, |instance| progress::as_of(instance, at, task.retry))
    });
    progress.collect()
}

fn has_ended(progress: &Progress) -> bool {
    matches!(progress, Progress::Ended { .. })
}
