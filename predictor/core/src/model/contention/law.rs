//! How much a shared resource slows its tasks at each load.

use serde::{Deserialize, Serialize};

/// The slowdown is `(1 + (load / capacity) ^ sharpness) ^ (exponent / sharpness)`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Law {
    pub capacity: f64,
    pub shape: Shape,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shape {
    /// Infinite if nothing slows down below the capacity. At 1, every task adds the same delay.
    sharpness: f64,
    /// At 1, throughput is constant past the capacity. Below 1 it still grows; above, it falls.
    exponent: f64,
}

impl Shape {
    /// Full speed up to the capacity, which is then shared equally, as processors are.
    pub const EQUAL_SHARES: Self = Self::new(f64::INFINITY, 1.0);
    pub const LINEAR: Self = Self::new(1.0, 1.0);
    pub const ALL: [Self; 7] = [
        Self::EQUAL_SHARES,
        Self::LINEAR,
        Self::new(4.0, 1.0),
        Self::new(f64::INFINITY, 0.5),
        Self::new(f64::INFINITY, 1.5),
        Self::new(2.0, 0.5),
        Self::new(2.0, 2.0),
    ];

    const fn new(sharpness: f64, exponent: f64) -> Self {
        Self { sharpness, exponent }
    }
}

impl Law {
    /// The share of full speed at which tasks progress under a load.
    #[inline]
    pub fn speed(&self, load: f64) -> f64 {
        let (ratio, Shape { sharpness, exponent }) = (load.max(0.0) / self.capacity, self.shape);
        match sharpness.is_finite() {
            true => (1.0 + ratio.powf(sharpness)).powf(-exponent / sharpness),
            false if ratio <= 1.0 => 1.0,
            false if exponent == 1.0 => ratio.recip(),
            false => ratio.powf(-exponent),
        }
    }
}
