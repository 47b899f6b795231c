//! A pool or a queue, by name.

use landfall_scheduler::plan::{InstanceId, LimitId, Plan};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
#[schema(as = SlotLimit)]
#[serde(rename_all = "snake_case")]
pub enum Limit {
    Pool(String),
    Queue(String),
}

impl Limit {
    /// The limits of an instance, each with its size and the slots that the instance takes.
    pub(crate) fn of(plan: &Plan, instance: InstanceId) -> impl Iterator<Item = (Self, u32, u32)> {
        plan.limits_of(instance)
            .map(|(id, taken)| (Self::named(plan, id), plan.limit(id).slots, taken))
    }

    pub(crate) fn named(plan: &Plan, id: LimitId) -> Self {
        match id {
            LimitId::Pool(pool) => Self::Pool(plan.pool(pool).name.clone()),
            LimitId::Queue(queue) => Self::Queue(plan.queue(queue).name.clone()),
        }
    }
}
