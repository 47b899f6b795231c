//! Pushes each deadline upstream, to the latest moment at which each instance may start.

use landfall_scheduler::dispatch::Progress;
use landfall_scheduler::time::{Millis, Moment};

use crate::normal::P90;
use crate::scene::Scene;
use crate::simulation::Tables;

const IMPORTANCE_STEP: f64 = 0.04;

/// By instance; `None` for those that lead to no SLA that can still be met or shortened.
pub fn latest_starts(scene: &Scene<'_>, tables: &Tables) -> Vec<Option<Moment>> {
    let plan = scene.plan();
    let step = importance_step(scene);
    let mut latest = vec![None; plan.instance_count()];
    for &instance in plan.upstream_first().iter().rev() {
        let ended = matches!(scene.dispatcher.progress(instance), Progress::Ended { .. });
        if ended || !plan.obstacles(instance).is_empty() {
            continue;
        }
        let own = plan.promise(instance).map(|promise| {
            promise.deadline - Millis(step.0 * i64::from(promise.importance.saturating_sub(1)))
        });
        let inherited = plan.downstream(instance).iter().filter_map(|child| latest[child.index()]);
        latest[instance.index()] = inherited.chain(own).min().map(|latest_end: Moment| {
            let duration = tables.duration(scene, instance).at(P90);
            let delay = tables.delays[instance.index()].median();
            latest_end - Millis::from_seconds((duration + delay).into())
        });
    }
    latest
}

/// How much earlier each level of importance counts. It is a share of the time that SLAs usually
/// allow, so that it suits a night of hours and a schedule of minutes alike.
fn importance_step(scene: &Scene<'_>) -> Millis {
    let plan = scene.plan();
    let mut allowed: Vec<Millis> = (plan.instances())
        .filter_map(|it| Some(plan.promise(it)?.deadline - plan.tick(plan.run_of(it))))
        .collect();
    allowed.sort_unstable();
    let usual = allowed.get(allowed.len() / 2).map_or(0.0, |usual| usual.as_seconds().max(0.0));
    Millis::from_seconds(usual * IMPORTANCE_STEP)
}
