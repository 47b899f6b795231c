//! Pushes each deadline upstream, to the latest moment at which each instance may start.

use std::collections::HashSet;

use landfall_model::time::{Millis, Moment};
use landfall_scheduler::dispatch::Progress;
use landfall_scheduler::plan::InstanceId;
use landfall_scheduler::priority::ForecastOrder;

use crate::input::SimulationInput;
use crate::normal::P90;
use crate::simulation::Tables;

const IMPORTANCE_STEP: f64 = 0.04;

/// By instance; `None` if the instance leads to no open SLA.
pub struct LatestStarts {
    pub moments: Vec<Option<Moment>>,
    /// The instance whose SLA sets the moment.
    pub binding_sla: Vec<Option<InstanceId>>,
    /// As in [`ForecastOrder::demands`].
    demands: Vec<f32>,
}

impl LatestStarts {
    pub fn of(input: &SimulationInput<'_>, tables: &Tables) -> Self {
        let plan = input.plan();
        let step = importance_step(input);
        let mut latest = vec![None::<(Moment, InstanceId)>; plan.instance_count()];
        for &instance in plan.upstream_first().iter().rev() {
            let ended = matches!(input.dispatcher.progress(instance), Progress::Ended { .. });
            if ended || !plan.obstacles(instance).is_empty() {
                continue;
            }
            let own = plan.sla_deadline(instance).map(|sla| {
                let steps = i64::from(sla.importance.saturating_sub(1));
                (sla.deadline - Millis(step.0 * steps), instance)
            });
            let inherited =
                plan.downstream(instance).iter().filter_map(|child| latest[child.index()]);
            latest[instance.index()] = inherited.chain(own).min().map(|(latest_end, sla)| {
                // Starting earlier does not bring an arrival forward.
                let duration = match tables.arrival(instance) {
                    Some(_) => tables.durations[instance.index()].median(),
                    None => tables.duration(input, instance).at(P90),
                };
                let delay = tables.delay(instance).median();
                (latest_end - Millis::from_seconds((duration + delay).into()), sla)
            });
        }
        let (moments, binding_sla): (Vec<_>, _) = latest.into_iter().map(Option::unzip).unzip();
        let important = plan.instances().filter(|instance| moments[instance.index()].is_some());
        let needed: HashSet<usize> =
            important.filter_map(|instance| Some(tables.member(instance)?.resource)).collect();
        let demands = plan.instances().filter(|_| !needed.is_empty()).map(|instance| {
            let member = tables.member(instance).filter(|member| needed.contains(&member.resource));
            member.map_or(0.0, |member| member.demand)
        });
        Self { demands: demands.collect(), moments, binding_sla }
    }

    /// The order for these latest starts. Without any, it is `graph` order.
    pub fn order(&self, latest_starts: Vec<Option<Moment>>) -> ForecastOrder {
        let has_slas = latest_starts.iter().any(Option::is_some);
        let demands = if has_slas { self.demands.clone() } else { Vec::new() };
        ForecastOrder { latest_starts, demands, ..ForecastOrder::default() }
    }
}

/// Returns how much earlier each importance level moves a deadline. It scales with the median SLA
/// window, to suit both nightly and minutely schedules.
fn importance_step(input: &SimulationInput<'_>) -> Millis {
    let plan = input.plan();
    let mut allowed: Vec<Millis> = (plan.instances())
        .filter_map(|instance| {
            Some(plan.sla_deadline(instance)?.deadline - plan.tick(plan.run_of(instance)))
        })
        .collect();
    allowed.sort_unstable();
    let usual = allowed.get(allowed.len() / 2).map_or(0.0, |usual| usual.as_seconds().max(0.0));
    Millis::from_seconds(usual * IMPORTANCE_STEP)
}
