//! The end of a simulated attempt, as a key of a priority queue.

use landfall_model::time::Millis;
use landfall_scheduler::plan::{InstanceId, MAX_INSTANCES};

/// An attempt's end time, instance and failure flag, packed into one integer.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct EndEvent(u64);

impl EndEvent {
    const TIME_SHIFT: u32 = MAX_INSTANCES.ilog2() + 2;

    #[inline]
    pub fn new(after: Millis, instance: InstanceId, fails: bool) -> Self {
        let time = (after.0 as u64).min(u64::MAX >> Self::TIME_SHIFT);
        Self(time << Self::TIME_SHIFT | u64::from(instance.0) << 1 | u64::from(fails))
    }

    #[inline]
    pub fn after(self) -> Millis {
        Millis((self.0 >> Self::TIME_SHIFT) as i64)
    }

    #[inline]
    pub fn instance(self) -> InstanceId {
        InstanceId((self.0 as u32 & ((1 << Self::TIME_SHIFT) - 1)) >> 1)
    }

    #[inline]
    pub fn fails(self) -> bool {
        self.0 & 1 == 1
    }
}
