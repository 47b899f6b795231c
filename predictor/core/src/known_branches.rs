//! Which instances are certain to be skipped or to run, because of the date or of what has happened.

use landfall_model::state::InstanceState;
use landfall_scheduler::dispatch::{Dispatcher, Progress};
use landfall_scheduler::instance_graph::InstanceGraph;
use landfall_scheduler::plan::InstanceId;
use landfall_scheduler::workflow::FanOutRole;

/// Returns whether each instance is skipped. `None` if only history can tell, as for one on no
/// branch.
pub(crate) fn known_skips(graph: &InstanceGraph, dispatcher: &Dispatcher) -> Vec<Option<bool>> {
    let plan = graph.plan();
    let mut skips = vec![None; plan.instance_count()];
    for &instance in plan.upstream_first() {
        let role = plan.branch_role(instance);
        if !role.has_condition && !role.follows_branch {
            continue;
        }
        let is_skipped = |parent: InstanceId| match dispatcher.progress(parent) {
            Progress::Ended { ending: InstanceState::Skipped, .. } => Some(true),
            _ => skips[parent.index()],
        };
        let parents = Vec::from_iter(plan.branches_before(instance).map(is_skipped));
        let is_reached = match () {
            () if !role.follows_branch || parents.is_empty() || parents.contains(&Some(false)) => {
                Some(true)
            }
            () => (!parents.contains(&None)).then_some(false),
        };
        let is_met = match graph.task(instance).condition() {
            Some(_) if plan.fan_out_role(instance) == Some(FanOutRole::Expanded) => Some(true),
            Some(condition) if !dispatcher.is_condition_met(instance) => {
                condition.by_date.as_ref().and_then(|rule| rule(&graph.run_of(instance).tick))
            }
            _ => Some(true),
        };
        skips[instance.index()] = match (is_reached, is_met) {
            (Some(false), _) | (_, Some(false)) => Some(true),
            (Some(true), Some(true)) => Some(false),
            _ => None,
        };
    }
    skips
}
