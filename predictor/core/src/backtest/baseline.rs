//! The estimate that teams use today: the mean of the last ten durations, added along the graph.

use landfall_model::time::{Millis, Moment};
use landfall_scheduler::dispatch::Progress;
use landfall_scheduler::workflow::FanOutRole;

use crate::input::SimulationInput;
use crate::model::Models;

/// Each instance's end, if slots were unlimited and nothing failed.
pub fn ends(input: &SimulationInput<'_>, models: &Models) -> Vec<Moment> {
    let plan = input.plan();
    let mut ends = vec![input.as_of; plan.instance_count()];
    for &instance in plan.upstream_first() {
        let start = match input.dispatcher.progress(instance) {
            Progress::Ended { at, .. } => {
                ends[instance.index()] = at;
                continue;
            }
            Progress::Running { since, .. } => since,
            Progress::Waiting { .. } => {
                let upstream = plan.upstream(instance).iter().map(|parent| ends[parent.index()]);
                upstream.fold(plan.tick(plan.run_of(instance)).max(input.as_of), Moment::max)
            }
        };
        let has_items = plan.fan_out_role(instance) == Some(FanOutRole::Expanded);
        let usual =
            models.mean_of_last_ten(input.task(instance)).filter(|_| !has_items).unwrap_or(0.0);
        ends[instance.index()] = (start + Millis::from_seconds(usual.into())).max(input.as_of);
    }
    ends
}
