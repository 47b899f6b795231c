//! The estimate that teams use today: the mean of the last ten durations, added along the graph.

use landfall_scheduler::dispatch::Progress;
use landfall_scheduler::time::{Millis, Moment};

use crate::model::Models;
use crate::scene::Scene;

/// Each instance's end, if slots were unlimited and nothing failed.
pub fn ends(scene: &Scene<'_>, models: &Models) -> Vec<Moment> {
    let plan = scene.plan();
    let mut ends = vec![scene.as_of; plan.instance_count()];
    for &instance in plan.upstream_first() {
        let start = match scene.dispatcher.progress(instance) {
            Progress::Ended { at, .. } => {
                ends[instance.index()] = at;
                continue;
            }
            Progress::Running { since, .. } => since,
            Progress::Waiting { .. } => {
                let upstream = plan.upstream(instance).iter().map(|it| ends[it.index()]);
                upstream.fold(plan.tick(plan.run_of(instance)).max(scene.as_of), Moment::max)
            }
        };
        let usual = models.mean_of_last_ten(scene.instances[instance.index()].task).unwrap_or(0.0);
        ends[instance.index()] = (start + Millis::from_seconds(usual.into())).max(scene.as_of);
    }
    ends
}
