//! Pushes each deadline upstream, to the latest moment at which each instance may start.

use landfall_scheduler::dispatch::Progress;
use landfall_scheduler::plan::InstanceId;
use landfall_scheduler::time::{Millis, Moment};

use crate::normal::P90;
use crate::scene::Scene;
use crate::simulation::Tables;

const IMPORTANCE_STEP: f64 = 0.04;

/// By instance; `None` for those that lead to no SLA that can still be met or shortened.
pub struct LatestStarts {
    pub moments: Vec<Option<Moment>>,
    /// The instance whose SLA sets the moment.
    pub urged_by: Vec<Option<InstanceId>>,
}

impl LatestStarts {
    pub fn of(scene: &Scene<'_>, tables: &Tables) -> Self {
        let plan = scene.plan();
        let step = importance_step(scene);
        let mut latest = vec![None::<(Moment, InstanceId)>; plan.instance_count()];
        for &instance in plan.upstream_first().iter().rev() {
            let ended = matches!(scene.dispatcher.progress(instance), Progress::Ended { .. });
            if ended || !plan.obstacles(instance).is_empty() {
                continue;
            }
            let own = plan.promise(instance).map(|promise| {
                let steps = i64::from(promise.importance.saturating_sub(1));
                (promise.deadline - Millis(step.0 * steps), instance)
            });
            let inherited = plan.downstream(instance).iter().filter_map(|it| latest[it.index()]);
            latest[instance.index()] = inherited.chain(own).min().map(|(latest_end, sla)| {
                let duration = tables.duration(scene, instance).at(P90);
                let delay = tables.delays[instance.index()].median();
                (latest_end - Millis::from_seconds((duration + delay).into()), sla)
            });
        }
        let (moments, urged_by) = latest.into_iter().map(Option::unzip).unzip();
        Self { moments, urged_by }
    }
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
