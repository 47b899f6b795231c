//! How many samples a simulation takes, and its seed.

use crate::input::SimulationInput;

/// The most samples times instances in one forecast. Each takes up to 8 bytes.
pub const MAX_SAMPLED_INSTANCES: usize = 500_000_000;

#[derive(Clone, Copy, Debug, Default)]
pub struct Sampling {
    /// By default 1,000, falling to 200 for the largest inputs.
    pub samples: Option<u32>,
    pub seed: u64,
}

/// Limits the number of samples, so that the cost is bounded for a large input.
#[derive(Clone, Copy, Debug)]
pub struct SampleBudget {
    /// Samples times instances.
    pub work: usize,
    pub min: usize,
    pub max: usize,
}

impl SampleBudget {
    pub fn samples(self, input: &SimulationInput<'_>) -> usize {
        self.samples_of(input.plan().instance_count())
    }

    pub(crate) fn samples_of(self, instances: usize) -> usize {
        (self.work / instances.max(1)).clamp(self.min, self.max)
    }

    /// Uses a fixed seed, so that results change only when the input does.
    pub fn sampling(self, input: &SimulationInput<'_>) -> Sampling {
        Sampling { samples: Some(self.samples(input) as u32), seed: 0 }
    }
}

#[derive(Debug, thiserror::Error)]
#[error(
    "{samples} samples of {instances} task instances are more than {MAX_SAMPLED_INSTANCES} in all: \
     ask for fewer samples or a shorter horizon"
)]
pub struct TooManySamples {
    pub(crate) samples: usize,
    pub(crate) instances: usize,
}
