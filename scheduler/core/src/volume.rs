//! How many rows a task writes: the plain data that passes between the scheduler and a model.

use jiff::civil::Date;
use serde::Deserialize;

/// How many runs before the checked one a model is given.
pub const RUNS_LEARNED: usize = 56;

/// Returns the bounds for a business date, or `None` if the past does not tell.
pub type VolumeModel = fn(past: &[PastVolume], ds: Date) -> Option<VolumeBounds>;

/// The rows of a successful instance. Lists of these are sorted by date, oldest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PastVolume {
    pub ds: Date,
    pub rows: u64,
    /// Whether it failed for its volume, and someone then marked it as a success.
    pub is_confirmed: bool,
}

/// A count below `least` or above `most` is an anomaly.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct VolumeBounds {
    pub least: u64,
    pub usual: u64,
    pub most: u64,
}

/// What follows when an attempt succeeds with an unusual count of rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnVolumeAnomaly {
    #[default]
    Alert,
    Fail,
    Ignore,
}

impl VolumeBounds {
    pub fn contains(self, rows: u64) -> bool {
        (self.least..=self.most).contains(&rows)
    }
}
