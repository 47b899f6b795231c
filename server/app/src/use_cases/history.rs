//! Past runs, attempts and forecasts, as plain records for charts and timelines.
//!
//! None of these records holds free text, so nothing here needs masking.

use std::collections::HashMap;

use landfall_model::state::AttemptStatus;
use landfall_model::time::Moment;
use landfall_store::{
    Attempt, Instance, InstanceFilter, Landing, OutcomeFilter, RunFilter, RunKey, SlaOutcome,
    StoredForecast,
};

use super::overview::latest_runs;
use crate::access::policy::Viewer;
use crate::{Call, Result};

/// When an attempt waited and ran, and how it ended.
pub struct AttemptTimes {
    pub status: AttemptStatus,
    pub ready_at: Moment,
    pub started_at: Moment,
    pub ended_at: Option<Moment>,
}

pub async fn attempt_times(
    call: &Call<Viewer>,
    run: RunKey,
    task: &str,
    limit: u32,
) -> Result<Vec<AttemptTimes>> {
    let mut by_task = attempt_times_by_task(call, run, vec![task.to_owned()], limit).await?;
    Ok(by_task.remove(task).unwrap_or_default())
}

/// Returns the first `limit` attempts of each of these tasks.
pub async fn attempt_times_by_task(
    call: &Call<Viewer>,
    run: RunKey,
    tasks: Vec<String>,
    limit: u32,
) -> Result<HashMap<String, Vec<AttemptTimes>>> {
    let mut by_task = HashMap::<_, Vec<_>>::new();
    for attempt in call.store().attempts_of_tasks(run, tasks, limit).await? {
        let Attempt { task, status, ready_at, started_at, ended_at, .. } = attempt;
        let times = AttemptTimes { status, ready_at, started_at, ended_at };
        by_task.entry(task).or_default().push(times);
    }
    Ok(by_task)
}

pub async fn latest_run(call: &Call<Viewer>, workflow: &str) -> Result<Option<RunKey>> {
    Ok(latest_runs(call, &[workflow]).await?.pop().map(|run| run.id))
}

/// Returns a run's instances, or one task's, that follow the position `after` in its file.
pub async fn instances_of(
    call: &Call<Viewer>,
    run: RunKey,
    task: Option<&str>,
    after: Option<u32>,
    limit: u32,
) -> Result<Vec<Instance>> {
    let task = task.map(str::to_owned);
    let filter = InstanceFilter { run: Some(run), task, ..InstanceFilter::default() };
    Ok(call.store().instances(&filter, after.map(|position| (run, position)), limit).await?)
}

/// Returns a task's instance, with its run's tick: in the run of `tick`, or else in the latest.
pub async fn instance_at(
    call: &Call<Viewer>,
    workflow: &str,
    task: &str,
    tick: Option<Moment>,
) -> Result<Option<(Moment, Instance)>> {
    let run = match tick {
        None => latest_runs(call, &[workflow]).await?.pop(),
        Some(_) => {
            let (workflow, first_tick, last_tick) = (Some(workflow.to_owned()), tick, tick);
            let filter = RunFilter { workflow, first_tick, last_tick, ..RunFilter::default() };
            call.store().runs(&filter, None, 1).await?.pop()
        }
    };
    let Some(run) = run else { return Ok(None) };
    let instance = instances_of(call, run.id, Some(task), None, 1).await?.pop();
    Ok(instance.map(|instance| (run.tick, instance)))
}

pub async fn sla_outcomes(
    call: &Call<Viewer>,
    filter: &OutcomeFilter,
    limit: u32,
) -> Result<Vec<SlaOutcome>> {
    Ok(call.store().sla_outcomes(filter, None, limit).await?)
}

/// Returns a task's latest successful attempts.
pub async fn landings_of(
    call: &Call<Viewer>,
    workflow: &str,
    task: &str,
    limit: u32,
) -> Result<Vec<Landing>> {
    Ok(call.store().landings_of(workflow, task, limit).await?)
}

/// Returns the latest stored forecasts of one instance.
pub async fn forecasts_of(
    call: &Call<Viewer>,
    workflow: &str,
    tick: Moment,
    task: &str,
    limit: u32,
) -> Result<Vec<StoredForecast>> {
    Ok(call.store().forecasts_of(workflow, tick, task, limit).await?)
}
