//! The order in which ready instances get slots.

use landfall_model::time::Moment;

use super::Decision;
use crate::plan::InstanceId;

/// Sort key that packs rank, ready time, seniority and id into one integer. Lower goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Urgency(u128);

impl Urgency {
    const ID_BITS: u32 = 24;
    const TIME_BITS: u32 = 52;
    const RANK_SHIFT: u32 = 2 * Self::ID_BITS + Self::TIME_BITS;
    /// The seniority of work that is not in the plan. No instance has one this high.
    const UNPLANNED: u32 = (1 << Self::ID_BITS) - 1;

    #[inline]
    pub fn new(rank: u32, ready_since: Moment, seniority: u32, instance: InstanceId) -> Self {
        let half = 1 << (Self::TIME_BITS - 1);
        let time = (ready_since.0.clamp(-half, half - 1) + half) as u128;
        let ids = u128::from(seniority) << Self::ID_BITS | u128::from(instance.0);
        Self(u128::from(rank + 1) << Self::RANK_SHIFT | time << (2 * Self::ID_BITS) | ids)
    }

    #[inline]
    pub fn instance(self) -> InstanceId {
        InstanceId(self.0 as u32 & ((1 << Self::ID_BITS) - 1))
    }

    /// Equal for keys of the same rank.
    #[inline]
    pub fn rank_bits(self) -> u32 {
        (self.0 >> Self::RANK_SHIFT) as u32
    }

    pub fn unplanned(rank: u32, ready_since: Moment, like: InstanceId) -> Self {
        Self::new(rank, ready_since, Self::UNPLANNED, like)
    }

    #[inline]
    pub fn start(self) -> Decision {
        match (self.0 >> Self::ID_BITS) as u32 & Self::UNPLANNED {
            Self::UNPLANNED => Decision::StartUnplanned(self.instance()),
            _ => Decision::Start(self.instance()),
        }
    }

    #[inline]
    pub fn is_from_rank(self, rank: u32) -> bool {
        self.0 >> Self::RANK_SHIFT > u128::from(rank)
    }

    /// Returns a key that sorts before every rank.
    pub fn promoted(self) -> Self {
        Self(self.0 & ((1 << Self::RANK_SHIFT) - 1))
    }
}
