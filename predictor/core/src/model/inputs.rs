//! An instance's features and its day, as the numbers that curves read.

use serde::{Deserialize, Serialize};

use super::days::{CalendarFeature, Day};
use crate::history::FeatureValue;

/// An instance's features, keyed by the ids from `Models::features`.
pub type Features = [(u32, FeatureValue)];

/// Products of a few values must stay finite.
const MAX_MAGNITUDE: f64 = 1e30;

/// A model input. A feature with both numeric and categorical values counts as two inputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Input {
    Number(u32),
    Category(u32),
    Calendar(CalendarFeature),
}

/// The inputs known before an instance starts.
#[derive(Clone, Copy, Debug)]
pub struct Inputs<'a> {
    pub features: &'a Features,
    pub day: Day,
}

impl Input {
    pub fn of((name, value): &(u32, FeatureValue)) -> Self {
        match value {
            FeatureValue::Number(_) => Self::Number(*name),
            FeatureValue::Category(_) => Self::Category(*name),
        }
    }
}

impl Inputs<'_> {
    pub fn get(&self, input: Input) -> Option<f32> {
        match input {
            Input::Calendar(kind) => Some(self.day.category(kind).into()),
            _ => self
                .features
                .iter()
                .find(|feature| Input::of(feature) == input)
                .map(|feature| encode_value(&feature.1)),
        }
    }
}

/// Encodes a value as an `f32`. A category becomes its FNV-1a hash, folded to 24 bits.
pub fn encode_value(value: &FeatureValue) -> f32 {
    match value {
        FeatureValue::Number(number) => number.clamp(-MAX_MAGNITUDE, MAX_MAGNITUDE) as f32,
        FeatureValue::Category(name) => {
            let step = |hash: u32, byte: u8| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
            let hash = name.bytes().fold(0x811C_9DC5, step);
            ((hash >> 24) ^ (hash & 0xFF_FFFF)) as f32
        }
    }
}
