//! A pool or a queue, by name.

use landfall_scheduler::plan::{InstanceId, Plan};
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
        let pools = plan.pools_of(instance).iter().map(|&(pool, taken)| (plan.pool(pool), taken));
        let pools = pools.map(|(pool, taken)| (Self::Pool(pool.name.clone()), pool.slots, taken));
        let queue = plan.queue_of(instance).map(|queue| plan.queue(queue));
        pools.chain(queue.map(|queue| (Self::Queue(queue.name.clone()), queue.slots, 1)))
    }
}
