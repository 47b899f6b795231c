//! Which of a project's past runs are still going, judging by a history.
//!
//! A file does not say that a run was abandoned, nor that the file itself is out of date. An
//! unfinished run therefore counts as open only while it is recent, shows signs of life, or may be
//! waiting for a run that does.

use landfall_scheduler::calendar::{Tick, deadline};
use landfall_scheduler::dispatch::Progress;
use landfall_scheduler::time::{Millis, Moment};
use landfall_scheduler::workflow::{Need, Workflow};

use super::matching::{Matched, Matching, RecordedRun};
use super::progress;
use crate::history::History;

const RECENT: Millis = Millis::hours(12);
/// The longest that a run is taken to wait for another.
const LONGEST_WAIT: Millis = Millis::days(7);

/// One workflow's runs that have ticked.
#[derive(Clone, Debug, Default)]
pub struct Open {
    pub recorded: Vec<RecordedRun>,
    /// Ticks of which no attempt has started.
    pub unstarted: Vec<Tick>,
    /// The tick of its latest run that has started.
    pub latest_started: Option<Moment>,
}

/// By workflow.
pub fn open_runs(history: &History, project: &Matching<'_>, at: Moment) -> Vec<Open> {
    let judge = |number: usize, waits: bool| judge(history, &project.workflows[number], at, waits);
    let mut open: Vec<Open> = (0..project.workflows.len()).map(|it| judge(it, false)).collect();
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
    // Tonight's work holds up no earlier run, so only work from before today counts.
    let is_behind = |number: &usize| {
        let workflow = project.workflows[*number].definition;
        open[*number].recorded.iter().any(|run| {
            !is_today(workflow, &run.tick, at) && is_unfinished(history, project, *number, run, at)
        })
    };
    let mut unvisited: Vec<usize> = (0..open.len()).filter(is_behind).collect();
    let mut waits = vec![false; open.len()];
    while let Some(number) = unvisited.pop() {
        for &dependent in &dependents[number] {
            if !std::mem::replace(&mut waits[dependent], true) {
                open[dependent] = judge(dependent, true);
                unvisited.push(dependent);
            }
        }
    }
    open
}

fn judge(history: &History, matched: &Matched<'_>, at: Moment, waits: bool) -> Open {
    let (workflow, mut open) = (matched.definition, Open::default());
    let timetable = &workflow.timetable;
    let ticked = &matched.runs[..matched.runs.partition_point(|run| run.tick.at <= at)];
    let is_current = |tick: &Tick| {
        at - tick.at < RECENT
            || is_today(workflow, tick, at)
            || (waits && at - tick.at < LONGEST_WAIT)
            || (at - tick.at < LONGEST_WAIT && is_due_later(workflow, tick, at))
    };
    let mut latest = None;
    for run in ticked {
        let recorded = &history.runs[run.index as usize];
        let Some(active) = progress::last_activity(history, recorded, at) else { continue };
        latest = Some(run.tick);
        if at - active < RECENT || is_current(&run.tick) {
            open.recorded.push(*run);
        }
    }
    open.latest_started = latest.map(|tick| tick.at);
    let is_new = |tick: &Tick| {
        latest.is_none_or(|latest| match timetable.at_most_daily() {
            true => tick.ds > latest.ds,
            false => tick.at > latest.at,
        })
    };
    let Some(last) = timetable.last_at_or_before(at).filter(|it| is_new(it) && is_current(it))
    else {
        return open;
    };
    // Where the history leaves off long ago, the ticks since were run, and just not recorded.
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

fn is_unfinished(
    history: &History,
    project: &Matching<'_>,
    workflow: usize,
    run: &RecordedRun,
    at: Moment,
) -> bool {
    let tasks = &project.workflows[workflow].definition.tasks;
    let recorded = project.lay_out(history, workflow, run.index);
    tasks.iter().zip(recorded).any(|(task, index)| {
        let instance = index.map(|index| &history.instances[index as usize]);
        let progress = instance.map(|instance| progress::as_of(instance, at, task.retry));
        !matches!(progress, Some(Progress::Ended { .. }))
    })
}
