//! One task's recent successes with their features, from which curves are fitted.

use landfall_model::time::{Millis, Moment};
use serde::{Deserialize, Serialize};

use super::compact::make_room;
use super::curve::{MIN_ROWS, Table};
use super::days::CalendarFeature;
use super::inputs::{Input, Inputs, encode_value};

const MAX_ROWS: usize = 256;
const MAX_ROWS_WITHOUT_FEATURES: usize = 128;
pub const MAX_FEATURES: usize = FeatureMask::BITS as usize;
/// Over a shorter span, a weekday effect looks the same as a temporary change of level.
const MIN_CALENDAR_SPAN: Millis = Millis::days(20);

/// Which of a task's features an instance has, one bit for each.
pub type FeatureMask = u32;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Samples {
    /// Oldest first.
    rows: Vec<Sample>,
    /// By feature, then row. A missing value is NaN.
    columns: Vec<(Input, Vec<f32>)>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Sample {
    seconds: f32,
    run: u32,
    /// By [`CalendarFeature`].
    categories: [u8; CalendarFeature::ALL.len()],
    /// Since the Unix epoch.
    hour: i32,
}

impl Samples {
    pub fn push(&mut self, seconds: f32, run: u32, tick: Moment, inputs: Inputs<'_>) {
        for input in inputs.features.iter().map(Input::of) {
            if self.columns.len() < MAX_FEATURES
                && self.columns.iter().all(|column| column.0 != input)
            {
                self.columns.reserve_exact(1);
                self.columns.push((input, vec![f32::NAN; self.rows.len()]));
            }
        }
        let max_rows = if self.columns.is_empty() { MAX_ROWS_WITHOUT_FEATURES } else { MAX_ROWS };
        let surplus = (self.rows.len() + 1).saturating_sub(max_rows);
        self.rows.drain(..surplus);
        let hour = (tick.0 / Millis::hours(1).0) as i32;
        let categories = CalendarFeature::ALL.map(|feature| inputs.day.category(feature));
        make_room(&mut self.rows);
        self.rows.push(Sample { seconds, run, categories, hour });
        self.columns.retain_mut(|(input, values)| {
            values.drain(..surplus);
            make_room(values);
            values.push(inputs.get(*input).unwrap_or(f32::NAN));
            values.iter().rev().any(|value| !value.is_nan())
        });
    }

    /// Returns the features that an instance has. An unseen category counts as missing.
    pub fn feature_mask(&self, inputs: Inputs<'_>) -> FeatureMask {
        let has = |(input, values): &(Input, Vec<f32>)| {
            let feature = inputs.features.iter().find(|feature| Input::of(feature) == *input);
            feature.is_some_and(|(_, value)| {
                matches!(input, Input::Number(_)) || values.contains(&encode_value(value))
            })
        };
        self.columns
            .iter()
            .enumerate()
            .map(|(bit, column)| FeatureMask::from(has(column)) << bit)
            .sum()
    }

    /// Each numeric feature with the median of its latest values.
    pub fn expected_numbers(&self) -> impl Iterator<Item = (u32, f32)> {
        self.columns.iter().filter_map(|(input, values)| {
            let Input::Number(name) = input else { return None };
            let latest = values.iter().rev().filter(|value| !value.is_nan()).take(7);
            let mut latest: Vec<f32> = latest.copied().collect();
            latest.sort_by(f32::total_cmp);
            Some((*name, latest[latest.len() / 2]))
        })
    }

    /// Returns the rows that have all features in the mask, dropping a feature if too few rows do.
    pub fn table(&self, mask: FeatureMask) -> Table {
        let wanted = self.columns.iter().enumerate().filter(|(bit, _)| mask >> bit & 1 == 1);
        let mut wanted: Vec<_> = wanted.map(|(_, column)| column).collect();
        wanted
            .sort_by_cached_key(|(_, values)| values.iter().filter(|value| value.is_nan()).count());
        let mut kept: Vec<usize> = (0..self.rows.len()).collect();
        let mut min_rows = MIN_ROWS;
        wanted.retain(|(_, values)| {
            let rest: Vec<usize> =
                kept.iter().copied().filter(|&row| !values[row].is_nan()).collect();
            let varies = rest.iter().any(|&row| values[row] != values[rest[0]]);
            let is_useful = varies && rest.len() >= min_rows;
            if is_useful {
                min_rows = min_rows.max(rest.len() / 2);
                kept = rest;
            }
            is_useful
        });
        let rows = || kept.iter().map(|&row| self.rows[row]);
        let mut table = Table::new(rows().map(|row| (row.seconds, row.run)));
        for (input, values) in wanted {
            table.add(*input, kept.iter().map(|&row| values[row]).collect());
        }
        let hours = || rows().map(|row| i64::from(row.hour));
        let span = hours().max().zip(hours().min()).map_or(0, |(last, first)| last - first);
        if Millis::hours(span) >= MIN_CALENDAR_SPAN {
            for feature in CalendarFeature::ALL {
                let categories = rows().map(|row| row.categories[feature as usize].into());
                table.add(Input::Calendar(feature), categories.collect());
            }
        }
        table
    }
}
