//! Finds instances that cannot run: failed, paused, or waiting for something that never comes.

use indexmap::IndexMap;
use landfall_model::state::InstanceState;
use landfall_scheduler::dispatch::Progress;
use landfall_scheduler::plan::{InstanceId, Obstacle};

use super::Cause;
use crate::input::{KnownFailureCause, SimulationInput};

/// Returns one failure cause for each distinct finding.
pub fn failure_causes(input: &SimulationInput<'_>) -> impl Iterator<Item = KnownFailureCause> {
    let mut causes = IndexMap::<_, Vec<InstanceId>>::new();
    for instance in input.plan().instances() {
        if let Some(finding) = finding(input, instance) {
            causes.entry(finding).or_default().push(instance);
        }
    }
    let failure_cause = |((cause, evidence), instances)| KnownFailureCause {
        cause,
        finding: None,
        evidence,
        probability: 1.0,
        instances,
    };
    causes.into_iter().map(failure_cause)
}

fn finding(input: &SimulationInput<'_>, instance: InstanceId) -> Option<(Cause, String)> {
    let (plan, run) = (input.plan(), input.plan().run_of(instance));
    let workflow = &input.runs[run.index()].workflow;
    let task = &input.instances[instance.index()].name;
    match input.dispatcher.progress(instance) {
        Progress::Ended { ending: InstanceState::Failed, .. } => {
            return Some((
                Cause::Failed,
                format!("`{workflow}/{task}` has failed, with no retry left"),
            ));
        }
        Progress::Ended { ending: InstanceState::Cancelled, .. } => {
            return Some((Cause::Failed, format!("`{workflow}/{task}` was cancelled")));
        }
        Progress::Ended { .. } | Progress::Running { .. } => return None,
        Progress::Waiting { .. } => {}
    }
    if let Some(obstacle) = plan.obstacles(instance).first() {
        let evidence = match obstacle {
            Obstacle::MissingRun { workflow, task, ds } => {
                format!("it needs `{workflow}/{task}` for {ds}, which is not going to run")
            }
            Obstacle::Cycle => "it depends on itself".to_owned(),
        };
        return Some((Cause::NeverRuns, evidence));
    }
    if plan.settings(run).paused {
        return Some((Cause::Paused, format!("`{workflow}` is paused")));
    }
    let mut pools = plan.pools_of(instance).iter().map(|&(pool, slots)| (plan.pool(pool), slots));
    if let Some((pool, slots)) = pools.find(|(pool, slots)| pool.slots < *slots) {
        let evidence =
            format!("it needs {slots} of pool `{}`, which has {}", pool.name, pool.slots);
        return Some((Cause::PoolTooSmall, evidence));
    }
    let queue =
        plan.queue_of(instance).map(|id| plan.queue(id)).filter(|queue| queue.slots == 0)?;
    Some((Cause::NoWorker, format!("no worker serves queue `{}`", queue.name)))
}
