//! Past runs, attempts and forecasts, as plain records for charts and timelines.
//!
//! None of these records holds free text, so nothing here needs masking.

use landfall_model::state::AttemptStatus;
use landfall_model::time::Moment;
use landfall_store::{
    Attempt, Instance, InstanceFilter, Landing, OutcomeFilter, RunKey, SlaOutcome, StoredForecast,
};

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
    let attempts = call.store().attempts(run, Some(task), None, limit).await?.into_iter();
    let times = attempts.map(|Attempt { status, ready_at, started_at, ended_at, .. }| {
        AttemptTimes { status, ready_at, started_at, ended_at }
    });
    Ok(times.collect())
}

pub async fn latest_run(call: &Call<Viewer>, workflow: &str) -> Result<Option<RunKey>> {
    Ok(call.store().latest_run(workflow).await?.map(|run| run.id))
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
