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

    /// The draw of a sample's whole night. It moves every task at once, so its parts follow a
    /// low-discrepancy sequence, which covers their range evenly even with few samples.
    pub fn of_night(self, sample: u64) -> Self {
        // Each part's position, its bits, and its step: the fraction of the root of a prime.
        const PARTS: [(u32, u32, u64); 4] = [
            (0, 12, 0x6A09_E667),
            (12, 12, 0xBB67_AE85),
            (24, 12, 0x3C6E_F372),
            (40, 24, 0xA54F_F53A),
        ];
        let parts = PARTS.map(|(position, bits, step)| {
            let fraction = sample.wrapping_mul(step).wrapping_add(self.of(step).0) as u32;
            u64::from(fraction >> (32 - bits)) << position
        });
        Self(parts.into_iter().sum())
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
