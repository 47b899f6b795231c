//! Builds the assignment that a worker needs to run one attempt.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use landfall_connections::SecretSource;
use landfall_model::state::InstanceState;
use landfall_scheduler::plan::InstanceId;
use landfall_scheduler::workflow::{Need, Rerun};
use landfall_spec::Outputs;
use landfall_store::{Attempt, AttemptKey, Origin};

use super::SchedulerState;
use super::active_plan::ActivePlan;
use super::scheduler_state::LiveRun;
use crate::releases::name_of;
use crate::worker::{Assignment, Job};

/// An item gets no larger output, or each of a long list's items would carry the whole list.
const MAX_OUTPUT_BYTES_FOR_ITEM: usize = 64 * 1024;

/// Returns the job, or why the attempt fails without starting.
pub(super) fn job(
    scheduler: &SchedulerState,
    active: &ActivePlan,
    instance: InstanceId,
    record: &Attempt,
) -> Result<Job, String> {
    is_condition_met(scheduler, active, instance)?;
    let item = match active.list_owner(instance).and_then(|owner| active.lists.get(&owner)) {
        Some(Err(problem)) => return Err(problem.clone()),
        Some(Ok(Some(items))) => items.get(&record.task).map(|(_, item)| item.clone()),
        Some(Ok(None)) | None => None,
    };
    let (live, position) = (&scheduler.runs[&record.run], active.graph.plan().position(instance));
    let mut job = without_inputs(scheduler, live, position, record.id).ok_or_else(|| {
        format!("release {} cannot be read; clear it to take the latest", record.release)
    })?;
    job.assignment.upstream_outputs = upstream_outputs(scheduler, active, live, instance);
    job.assignment.item = item;
    Ok(job)
}

/// Returns the job of an instance's latest attempt, without its item and upstream outputs.
pub(super) fn without_inputs(
    scheduler: &SchedulerState,
    live: &LiveRun,
    position: usize,
    id: AttemptKey,
) -> Option<Job> {
    let (run, version) = (&live.run, &live.source.version);
    let (own, current) = (version.project.as_ref()?, scheduler.current.as_ref()?);
    let (details, task) = (version.details(position)?, &version.workflow.tasks[position]);
    let secrets = current.project.named_secrets.iter();
    let assignment = Assignment {
        attempt: id,
        release: version.release,
        current_release: current.release.id,
        action: details.action.clone(),
        env: details.env.clone(),
        params: details.params.clone().into_iter().chain(run.params.clone()).collect(),
        events: run.event_values(),
        zone: version.workflow.timetable.zone().clone(),
        workflow: run.workflow.clone(),
        task: live.instances[position].task.clone(),
        owner: details.acts_for.clone(),
        timeout: task.timeout,
        run: run.id,
        is_test: run.origin == Origin::Test,
        number: live.instances[position].attempts,
        is_repeat: false,
        forbids_repeat: task.rerun != Rerun::Allow,
        is_cleanup: false,
        tick: run.tick,
        period_start: run.period_start,
        period_end: run.period_end,
        ds: run.ds,
        upstream_outputs: BTreeMap::new(),
        item: None,
        secret_files: secrets
            .filter(|secret| matches!(secret, SecretSource::File(_)))
            .cloned()
            .collect(),
    };
    Some(Job { assignment, own: Arc::clone(own), current: Arc::clone(&current.project) })
}

/// Evaluates an instance's condition. That of a tick without a run counts as met for now.
pub(super) fn is_condition_met(
    scheduler: &SchedulerState,
    active: &ActivePlan,
    instance: InstanceId,
) -> Result<bool, String> {
    let Some((run, position)) = active.locate(instance) else { return Ok(true) };
    let live = &scheduler.runs[&run];
    let outputs = || upstream_outputs(scheduler, active, live, instance);
    live.source.version.is_condition_met(position, &live.run, outputs)
}

/// Collects upstream outputs. For a dependency on several runs, uses the latest run's.
pub(super) fn upstream_outputs(
    scheduler: &SchedulerState,
    active: &ActivePlan,
    live: &LiveRun,
    instance: InstanceId,
) -> BTreeMap<String, Outputs> {
    if live.run.origin == Origin::Test {
        return live.outputs.clone().into_iter().collect();
    }
    let is_item = active.graph.task(instance).item_of().is_some();
    let of = |live: &LiveRun, position: usize| {
        let instance = &live.instances[position];
        let outputs = live.outputs.get(&instance.task);
        let outputs = outputs.filter(|_| instance.state == InstanceState::Success).into_iter();
        let outputs =
            outputs.flatten().filter(|own| !is_item || own.1.len() <= MAX_OUTPUT_BYTES_FOR_ITEM);
        Outputs::from_iter(outputs.map(|(name, text)| (name.clone(), text.clone())))
    };
    let plan = active.graph.plan();
    let others = plan.upstream(instance).iter().filter_map(|&upstream| active.locate(upstream));
    let mut others: Vec<_> = others.filter(|(run, _)| *run != live.run.id).collect();
    others.sort_by_key(|(run, _)| scheduler.runs[run].run.tick);
    let last: HashMap<(&str, &str), _> = (others.into_iter())
        .map(|(run, position)| (&scheduler.runs[&run], position))
        .map(|(other, position)| {
            ((&*other.run.workflow, &*other.instances[position].task), (other, position))
        })
        .collect();
    let (version, position) = (&live.source.version, plan.position(instance));
    let needs = version.workflow.tasks[position].needs.iter();
    let needs = needs.zip(&version.written.tasks[position].needs);
    let needs = needs.filter(|(need, _)| !version.workflow.is_need_on_item(need));
    let outputs = needs.map(|(need, written)| {
        let place = match need {
            Need::SameRun { task } => Some((live, *task)),
            Need::OtherRuns { workflow, task, .. } => last.get(&(&**workflow, &**task)).copied(),
        };
        let outputs = place.map(|(live, position)| of(live, position));
        (name_of(written, &version.written), outputs.unwrap_or_default())
    });
    outputs.collect()
}
