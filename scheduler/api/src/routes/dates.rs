//! Where a task stands for a business date, for whatever waits for it from outside.

use axum::extract::State;
use landfall_scheduler::workflow::copy_of;
use landfall_store::{InstanceState, Run, RunFilter};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use crate::Api;
use crate::access::Need;
use crate::error::{ApiError, Result};
use crate::extract::{Json, Path, date};
use crate::route::Route;

pub(super) fn routes() -> Vec<Route> {
    vec![Route::new(Need::Viewer, routes!(get_task_for_date))]
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct TaskForDate {
    /// The worst of its instances: `failed`, `cancelled`, `blocked`, `running`, `waiting`, `skipped`
    /// or `success`. It is `waiting` also while a run of that date has yet to be made.
    pub state: String,
    /// The ids of the runs that count.
    pub runs: Vec<i64>,
}

/// Show where a task stands for a business date
///
/// Every tick of that date counts, or else the last run started by hand for it.
#[utoipa::path(get, path = "/api/v1/workflows/{name}/tasks/{task}/dates/{ds}", tag = "workflows",
    params(("name" = String, Path), ("task" = String, Path), ("ds" = String, Path)),
    responses((status = OK, description = "As it is now", body = TaskForDate)))]
async fn get_task_for_date(
    State(api): State<Api>,
    Path((name, task, ds)): Path<(String, String, String)>,
) -> Result<Json<TaskForDate>> {
    let (ds, current) = (date("ds", &ds)?, api.engine().current_release().await?);
    let workflow = current.as_ref().and_then(|it| it.project.definitions.workflows.get(&name));
    let workflow = workflow.ok_or(ApiError::not_found(format!("no workflow named `{name}`")))?;
    let is_meant = |it: &str| it == task || copy_of(it).is_some_and(|(base, _)| base == task);
    if !workflow.tasks.iter().any(|it| is_meant(&it.name)) {
        return Err(ApiError::not_found(format!("no task named `{task}` in workflow `{name}`")));
    }
    let (first_ds, last_ds) = (Some(ds), Some(ds));
    let filter = RunFilter { workflow: Some(name), first_ds, last_ds, ..RunFilter::default() };
    let all = api.store().runs(&filter, None, u32::MAX).await?;
    let mut runs: Vec<&Run> = all.iter().filter(|it| it.origin.is_on_schedule()).collect();
    let timetable = &workflow.timetable;
    let mut ticks = timetable.ticks_for_dates(ds, ds);
    let is_whole = if timetable.at_most_daily() {
        // As for a dependency, a run by hand does not stand in for a tick that is still to come.
        if runs.is_empty() && ticks.all(|tick| tick.at <= landfall_engine::now()) {
            runs.extend(all.first());
        }
        !runs.is_empty()
    } else {
        let made: std::collections::HashSet<_> = runs.iter().map(|it| it.tick).collect();
        !runs.is_empty() && ticks.all(|tick| made.contains(&tick.at))
    };
    let mut states = Vec::from_iter((!is_whole).then_some(InstanceState::Waiting));
    for run in &runs {
        let instances = api.store().instances_of(run.id).await?;
        states.extend(instances.iter().filter(|it| is_meant(&it.task)).map(|it| it.state));
    }
    let worst = states.into_iter().max_by_key(|&it| (it.is_failure(), !it.has_ended(), it));
    let state = worst.unwrap_or(InstanceState::Waiting).to_string();
    Ok(Json(TaskForDate { state, runs: runs.iter().rev().map(|it| it.id.0).collect() }))
}
