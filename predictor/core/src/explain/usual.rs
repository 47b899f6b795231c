//! When an instance lands on a night of which nothing is known, and what could be promised of it.

use std::sync::Arc;

use jiff::Timestamp;
use landfall_scheduler::dispatch::{Dispatcher, Progress};
use landfall_scheduler::plan::InstanceId;
use landfall_scheduler::time::{Millis, Moment};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::path::Paths;
use crate::scene::Scene;
use crate::simulation::{Night, to_the_second};
use crate::study::Study;

const SAFE: f64 = 0.95;

/// A usual night, with its times moved to the instance's own run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = UsualNight)]
pub struct Usual {
    /// The 10th, 50th and 90th percentile, where it succeeds.
    #[schema(value_type = Option<Vec<String>>)]
    pub end: Option<[Timestamp; 3]>,
    /// The mean wait for slots along the critical path.
    pub slot_seconds: Option<f64>,
    pub success_probability: f64,
    pub on_time_probability: Option<f64>,
    /// The earliest whole minute that holds on 95% of nights. Empty if it fails on more than 5%.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub safe_deadline: Option<Timestamp>,
}

impl Study<'_> {
    pub fn usual(&self, instance: InstanceId) -> Usual {
        let (scene, plan) = (self.scene, self.scene.plan());
        let tick = |instance| plan.tick(plan.run_of(instance));
        // Upstream runs that are over may have left the scene, so a run still to come stands in.
        let task = scene.instances[instance.index()].task;
        let coming = plan.instances().filter(|&it| {
            scene.instances[it.index()].task == task
                && tick(it) > scene.as_of
                && scene.is_reported(it)
        });
        let twin = coming.min_by_key(|&it| tick(it)).filter(|_| tick(instance) <= scene.as_of);
        let twin = twin.unwrap_or(instance);
        let (ranks, lead) = (scene.dispatcher.ranks().clone(), tick(twin) - tick(instance));
        let fresh = Scene {
            as_of: plan.runs().map(|run| plan.tick(run)).min().unwrap_or(scene.as_of),
            dispatcher: Dispatcher::restore(Arc::clone(scene.dispatcher.plan()), ranks, |_| {
                Progress::FRESH
            }),
            ..scene.clone()
        };
        let paths = Paths::of(&self.alike(&fresh, Night::Usual), twin);
        let minute = Millis::minutes(1).0;
        let rounded_up = |end: Moment| Moment((end.0 + minute - 1).div_euclid(minute) * minute);
        Usual {
            end: paths.quantiles().map(|ends| ends.map(|end| to_the_second(end - lead))),
            slot_seconds: paths.time().map(|time| time.slot_seconds),
            success_probability: paths.share_by(Moment(i64::MAX)),
            on_time_probability: plan
                .promise(instance)
                .map(|it| paths.share_by(it.deadline + lead)),
            safe_deadline: paths.end_in(SAFE).map(|end| rounded_up(end - lead).timestamp()),
        }
    }
}
