//! When an instance lands on a typical night, and which deadline it could safely meet.

use std::sync::Arc;

use jiff::Timestamp;
use landfall_model::time::{Millis, Moment};
use landfall_scheduler::dispatch::{Dispatcher, Progress};
use landfall_scheduler::plan::InstanceId;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::path::CriticalPaths;
use crate::input::SimulationInput;
use crate::simulation::{Scenario, round_to_second};
use crate::simulator::Simulator;

const SAFE_DEADLINE_QUANTILE: f64 = 0.95;

/// The forecast for a typical night, shifted to the instance's own run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = UsualNight)]
pub struct Usual {
    /// The 10th, 50th and 90th percentile of the end time, if the task succeeds.
    #[schema(value_type = Option<Vec<String>>)]
    pub end: Option<[Timestamp; 3]>,
    /// The mean wait for slots along the critical path.
    pub slot_seconds: Option<f64>,
    pub success_probability: f64,
    pub on_time_probability: Option<f64>,
    /// The earliest deadline (to the minute) met on 95% of nights. Empty if over 5% fail.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub safe_deadline: Option<Timestamp>,
}

impl Simulator<'_> {
    pub fn usual(&self, instance: InstanceId) -> Usual {
        let (input, plan) = (self.input, self.input.plan());
        let tick = |instance| plan.tick(plan.run_of(instance));
        // Finished upstream runs may have left the input, so a future run is used instead.
        let task = input.task(instance);
        let upcoming = plan.instances().filter(|&other| {
            input.task(other) == task && tick(other) > input.as_of && input.is_reported(other)
        });
        let proxy =
            upcoming.min_by_key(|&other| tick(other)).filter(|_| tick(instance) <= input.as_of);
        let proxy = proxy.unwrap_or(instance);
        let (ranks, offset) = (input.dispatcher.ranks().clone(), tick(proxy) - tick(instance));
        let fresh = SimulationInput {
            as_of: plan.runs().map(|run| plan.tick(run)).min().unwrap_or(input.as_of),
            dispatcher: Dispatcher::restore(Arc::clone(input.dispatcher.plan()), ranks, |_| {
                Progress::FRESH
            }),
            ..input.clone()
        };
        let paths = CriticalPaths::of(&self.with_input(&fresh, Scenario::Usual), proxy);
        let minute = Millis::minutes(1).0;
        let rounded_up = |end: Moment| Moment((end.0 + minute - 1).div_euclid(minute) * minute);
        Usual {
            end: paths.quantiles().map(|ends| ends.map(|end| round_to_second(end - offset))),
            slot_seconds: paths.time().map(|time| time.slot_seconds),
            success_probability: paths.share_by(Moment(i64::MAX)),
            on_time_probability: plan
                .sla_deadline(instance)
                .map(|sla| paths.share_by(sla.deadline + offset)),
            safe_deadline: paths
                .end_quantile(SAFE_DEADLINE_QUANTILE)
                .map(|end| rounded_up(end - offset).timestamp()),
        }
    }
}
