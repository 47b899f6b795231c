//! An instance's features and its day, as the numbers that curves read.

use super::days::{CalendarFeature, Day};
use crate::history::FeatureValue;

/// An instance's features, under the numbers that `Models::features` gives their names.
pub type Features = [(u32, FeatureValue)];

/// Products of a few values must stay finite.
const MAX_MAGNITUDE: f64 = 1e30;

/// One thing that a duration may depend on. A feature that has had both numbers and categories
/// for values counts as two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Input {
    Number(u32),
    Category(u32),
    Calendar(CalendarFeature),
}

/// All that is known of one instance in advance.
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
            Input::Calendar(calendar_feature) => Some(self.day.category(calendar_feature).into()),
            _ => self
                .features
                .iter()
                .find(|feature| Input::of(feature) == input)
                .map(|feature| encode_value(&feature.1)),
        }
    }
}

/// A category is known by its FNV-1a hash, cut to the 24 bits that an `f32` holds exactly.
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
