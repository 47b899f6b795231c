//! Counter-based random numbers: each draw is a hash of its purpose.
//!
//! A draw depends only on the seed, the sample, a stable key and the attempt. So neither threads
//! nor event order change it, and two inputs can be compared with common random numbers.

use std::sync::LazyLock;

use crate::normal::inverse_cdf;

pub const LEVELS: usize = 4096;

/// Equally likely normal scores, in ascending order.
pub static SCORES: LazyLock<[f32; LEVELS]> = LazyLock::new(|| {
    std::array::from_fn(|level| inverse_cdf((level as f64 + 0.5) / LEVELS as f64) as f32)
});

/// 64 random bits. Each accessor uses a different range of them.
#[derive(Clone, Copy, Debug)]
pub struct Draw(u64);

impl Draw {
    pub fn seeded(seed: u64) -> Self {
        Self(0).of(seed)
    }

    /// Derives a child draw from `key`, using the SplitMix64 mixer.
    #[inline]
    pub fn of(self, key: u64) -> Self {
        let bits = (self.0 ^ key).wrapping_add(0x9E37_79B9_7F4A_7C15);
        let bits = (bits ^ (bits >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let bits = (bits ^ (bits >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
        Self(bits ^ (bits >> 31))
    }

    pub fn of_name(self, name: &str) -> Self {
        name.bytes().fold(self.of(name.len() as u64), |draw, byte| draw.of(byte.into()))
    }

    pub fn key(self) -> u64 {
        self.0
    }

    #[inline]
    pub fn duration_level(self) -> usize {
        self.0 as usize % LEVELS
    }

    #[inline]
    pub fn delay_level(self) -> usize {
        (self.0 >> 12) as usize % LEVELS
    }

    #[inline]
    pub fn failure_length_level(self) -> usize {
        (self.0 >> 24) as usize % LEVELS
    }

    /// Returns a uniform value in `0..1`.
    #[inline]
    pub fn share(self) -> f32 {
        (self.0 >> 40) as f32 / (1 << 24) as f32
    }
}
