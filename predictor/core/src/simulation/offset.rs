//! A time within a sample, in four bytes.

use landfall_model::time::Millis;

/// Milliseconds after `as_of`, as the bits of an `f32`, which are ordered as integers. The sign bit
/// marks the end of an instance that was skipped, so those sort after all others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Offset(u32);

impl Offset {
    pub const ZERO: Self = Self(0);
    pub const NEVER: Self = Self(u32::MAX);
    const SKIPPED: u32 = 1 << 31;

    #[inline]
    pub fn new(after: Millis) -> Self {
        Self((after.0 as f32).to_bits())
    }

    pub fn skipped(self) -> Self {
        Self(self.0 | Self::SKIPPED)
    }

    /// False for a skip, and for `NEVER`.
    #[inline]
    pub fn has_run(self) -> bool {
        self.0 < Self::SKIPPED
    }

    /// Compares times, skipped or not. `NEVER` is after every limit.
    #[inline]
    pub fn is_by(self, limit: Self) -> bool {
        self.0 & !Self::SKIPPED <= limit.0
    }

    pub fn millis(self) -> Millis {
        Millis(f32::from_bits(self.0 & !Self::SKIPPED) as i64)
    }
}
