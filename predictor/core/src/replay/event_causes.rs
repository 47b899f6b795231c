//! Infers from a history which events have yet to start their runs.

use landfall_model::state::{AttemptStatus, InstanceState};
use landfall_model::time::{Millis, Moment};
use landfall_scheduler::dispatch::Progress;
use landfall_scheduler::instance_graph::PlannedRun;
use landfall_scheduler::workflow::{When, Workflow};

use super::matching::{ProjectMatch, RecordedRun};
use super::progress;
use crate::history::History;

/// An event that has had no run for this long after its burst is taken to get none.
const MAX_START_DELAY: Millis = Millis::hours(2);
/// A history's times may be rounded, so a run can seem to tick just before its cause ended.
const ROUNDING: Millis = Millis::seconds(1);

/// Whether a run's task, or with `None` its end, has yet to start a run of `subscriber` at `at`.
pub fn is_awaited(
    history: &History,
    project: &ProjectMatch<'_>,
    (run, task): (&PlannedRun, Option<usize>),
    subscriber: &Workflow,
    at: Moment,
) -> bool {
    let numbers = project.number(&run.workflow.name).zip(project.number(&subscriber.name));
    let (Some((own, other)), Ok(index)) = (numbers, u32::try_from(run.key)) else { return true };
    let recorded = project.instances_by_position(history, own, index);
    let mut last_end = run.tick.at;
    for position in task.map_or_else(|| run.workflow.deciding_tasks(), |task| vec![task]) {
        let Some(instance) = recorded[position].map(|index| &history.instances[index as usize])
        else {
            // A task that only a failure starts has no row in a run that succeeded.
            match task.is_none() && run.workflow.tasks[position].when == When::AnyFailed {
                true => continue,
                false => return true,
            }
        };
        let last = progress::started_attempts(instance, at).last();
        let end = last.and_then(|attempt| progress::end_by(attempt, at));
        if task.is_some() && end.is_some_and(|end| end.status == AttemptStatus::Skipped) {
            return false;
        }
        match progress::as_of(instance, at, run.workflow.tasks[position].retry) {
            Progress::Ended { ending: InstanceState::Success, at } => last_end = last_end.max(at),
            Progress::Ended { ending: InstanceState::Cancelled, .. } => return false,
            Progress::Ended { at: failed_at, .. } => {
                return !has_started(history, project, other, failed_at, at);
            }
            Progress::Waiting { .. } | Progress::Running { .. } => return true,
        }
    }
    let gathering =
        subscriber.on.as_ref().and_then(|on| on.gather).map_or(Millis::ZERO, |own| own.at_most);
    at < last_end + gathering + MAX_START_DELAY
        && !has_started(history, project, other, last_end, at)
}

/// Whether a workflow has a run that ticked since `since`, and had begun by `at`.
fn has_started(
    history: &History,
    project: &ProjectMatch<'_>,
    workflow: usize,
    since: Moment,
    at: Moment,
) -> bool {
    let runs = &project.workflows[workflow].runs;
    let later = runs[runs.partition_point(|run| run.tick.at < since - ROUNDING)..].iter();
    let has_begun = |run: &RecordedRun| {
        progress::last_activity(history, &history.runs[run.index as usize], at).is_some()
    };
    later.take_while(|run| run.tick.at <= at).any(has_begun)
}
