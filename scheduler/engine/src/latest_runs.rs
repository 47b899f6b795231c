//! Finds the run that stands for a workflow in lists, and in commands that name no run.

use jiff::civil::Date;
use landfall_model::time::Moment;
use landfall_project::Project;
use landfall_scheduler::workflow::Workflow;
use landfall_store::{Run, Store, StoreError};

use crate::now;

/// Returns each workflow's latest run. One for a future date counts only if there is no other, so
/// that a mistyped date does not hide the real runs until then.
pub async fn latest_runs(
    store: &Store,
    project: Option<&Project>,
    names: &[&str],
) -> Result<Vec<Run>, StoreError> {
    let now = now();
    let last_dates = names.iter().map(|&name| {
        let workflow = project.and_then(|project| project.definitions.workflows.get(name));
        (name, workflow.map_or(Date::MAX, |workflow| last_current_date(workflow, now)))
    });
    store.latest_runs(&Vec::from_iter(last_dates)).await
}

/// Returns the last business date that is not in the future: today, or the latest tick's date if
/// `ds_offset` puts that later.
pub(crate) fn last_current_date(workflow: &Workflow, now: Moment) -> Date {
    let timetable = &workflow.timetable;
    timetable.manual_tick(now, None).ds.max(now.date(timetable.zone()))
}
