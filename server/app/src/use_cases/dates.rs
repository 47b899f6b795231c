//! A task's state for a business date, for outside systems that wait for it.

use landfall_model::state::InstanceState;
use landfall_scheduler::workflow::parse_mapped_name;
use landfall_store::{Run, RunFilter};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::access::policy::Viewer;
use crate::parse::date;
use crate::{AppError, Call, Result};

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct TaskForDate {
    /// The worst state among the date's instances: `failed`, `cancelled`, `blocked`, `running`,
    /// `waiting`, `skipped` or `success`. Also `waiting` if a run does not exist yet.
    pub state: String,
    /// The ids of the runs that the state is based on.
    pub runs: Vec<i64>,
}

pub async fn get_task_for_date(
    call: &Call<Viewer>,
    (name, task, ds): (String, String, String),
) -> Result<TaskForDate> {
    let (ds, current) = (date("ds", &ds)?, call.engine().current_release().await?);
    let workflow =
        current.as_ref().and_then(|loaded| loaded.project.definitions.workflows.get(&name));
    let workflow = workflow.ok_or(AppError::not_found(format!("no workflow named `{name}`")))?;
    let matches_task = |candidate: &str| {
        candidate == task || parse_mapped_name(candidate).is_some_and(|(base, _)| base == task)
    };
    if !workflow.tasks.iter().any(|candidate| matches_task(&candidate.name)) {
        return Err(AppError::not_found(format!("no task named `{task}` in workflow `{name}`")));
    }
    let (first_ds, last_ds) = (Some(ds), Some(ds));
    let filter = RunFilter { workflow: Some(name), first_ds, last_ds, ..RunFilter::default() };
    let all = call.store().runs(&filter, None, u32::MAX).await?;
    let mut runs: Vec<&Run> = all.iter().filter(|run| run.origin.is_on_schedule()).collect();
    let timetable = &workflow.timetable;
    let mut ticks = timetable.ticks_for_dates(ds, ds);
    let has_all_runs = if timetable.at_most_daily() {
        // As with dependencies, a manual run does not replace a future tick.
        if runs.is_empty() && ticks.all(|tick| tick.at <= landfall_engine::now()) {
            runs.extend(all.first());
        }
        !runs.is_empty()
    } else {
        let created: std::collections::HashSet<_> = runs.iter().map(|run| run.tick).collect();
        !runs.is_empty() && ticks.all(|tick| created.contains(&tick.at))
    };
    let mut states = Vec::from_iter((!has_all_runs).then_some(InstanceState::Waiting));
    for run in &runs {
        let instances = call.store().instances_of(run.id).await?;
        let own = instances.iter().filter(|instance| matches_task(&instance.task));
        states.extend(own.map(|instance| instance.state));
    }
    let worst =
        states.into_iter().max_by_key(|&state| (state.is_failure(), !state.has_ended(), state));
    let state = worst.unwrap_or(InstanceState::Waiting).to_string();
    Ok(TaskForDate { state, runs: runs.iter().rev().map(|run| run.id.0).collect() })
}
