//! Axes with ticks at round values. Times and durations are in milliseconds.

use jiff::ZonedDateTime;
use landfall_model::time::{Millis, Moment};
use landfall_web::Axis;

use crate::clock::{Clock, weekday};
use crate::text::duration;

/// In seconds.
const ROUND_TIMES: [i64; 20] = [
    1, 2, 5, 10, 20, 30, 60, 120, 180, 300, 600, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200,
    86_400, 172_800,
];

pub fn at(moment: Moment) -> f64 {
    moment.0 as f64
}

/// Returns an axis that spans these moments, with a small margin on each side.
pub fn time_axis(clock: &Clock, moments: impl IntoIterator<Item = Moment>) -> Axis {
    let (low, high) = extent(moments.into_iter().map(at)).unwrap_or((at(clock.now), at(clock.now)));
    let padding = ((high - low) * 0.015).max(500.0);
    let (low, high, first) = (low - padding, high + padding, Moment(low as i64));
    let step = round_time((high - low) / 7.0);
    let label = |at: ZonedDateTime| match step {
        ..60_000.0 => at.strftime("%T").to_string(),
        ..21_600_000.0 => at.strftime("%R").to_string(),
        ..86_400_000.0 => format!("{}{}", weekday(&at), at.strftime("%R")),
        _ => at.strftime(t!("%-d %b")).to_string(),
    };
    let offset = f64::from(clock.zoned(first).offset().seconds()) * 1000.0;
    let ticks = multiples(low + offset, high + offset, step)
        .map(|local| (local - offset, label(clock.zoned(Moment((local - offset) as i64)))));
    Axis {
        low,
        high,
        ticks: ticks.collect(),
        unit: t!("Times in {zone}", zone = clock.zone_at(first)),
    }
}

/// Returns a duration axis that starts at zero.
pub fn duration_axis(lengths: impl IntoIterator<Item = f64>) -> Axis {
    let high = lengths.into_iter().fold(1000.0, f64::max) * 1.08;
    let ticks = multiples(0.0, high, round_time(high / 5.0));
    let ticks = ticks.map(|length| (length, duration(Millis(length as i64))));
    Axis { low: 0.0, high, ticks: ticks.collect(), unit: String::new() }
}

/// Returns a count axis that starts at zero.
pub fn count_axis(counts: impl IntoIterator<Item = f64>) -> Axis {
    let high = counts.into_iter().fold(1.0, f64::max) * 1.08;
    let power = 10_f64.powf((high / 5.0).log10().floor().max(0.0));
    let step =
        [1.0, 2.0, 5.0].map(|factor| factor * power).into_iter().find(|step| high / step <= 5.0);
    let ticks = multiples(0.0, high, step.unwrap_or(10.0 * power));
    let ticks = ticks.map(|count| (count, count.to_string()));
    Axis { low: 0.0, high, ticks: ticks.collect(), unit: String::new() }
}

/// Returns an axis from 0% to 100%.
pub fn percent_axis() -> Axis {
    let ticks =
        [0, 25, 50, 75, 100].map(|percent| (f64::from(percent) / 100.0, format!("{percent}%")));
    Axis { low: 0.0, high: 1.0, ticks: ticks.into(), unit: String::new() }
}

/// Returns a logarithmic duration axis.
pub fn log_duration_axis(logarithms: impl IntoIterator<Item = f64>) -> Axis {
    let (low, high) = extent(logarithms).unwrap_or_default();
    let (low, high) = (low - 0.5, high + 0.5);
    let seconds = [0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 120.0, 600.0, 1800.0, 7200.0, 21_600.0];
    let ticks =
        seconds.map(Millis::from_seconds).map(|length| ((length.0 as f64).ln(), duration(length)));
    let ticks = ticks.into_iter().filter(|tick| (low..=high).contains(&tick.0));
    Axis { low, high, ticks: ticks.collect(), unit: String::new() }
}

fn extent(values: impl IntoIterator<Item = f64>) -> Option<(f64, f64)> {
    values
        .into_iter()
        .map(|value| (value, value))
        .reduce(|all, range| (all.0.min(range.0), all.1.max(range.1)))
}

fn round_time(minimum: f64) -> f64 {
    let week = Millis::days(7).0 as f64;
    let mut steps = ROUND_TIMES.into_iter().map(|seconds| seconds as f64 * 1000.0);
    steps.find(|&step| step >= minimum).unwrap_or((minimum / week).ceil() * week)
}

fn multiples(low: f64, high: f64, step: f64) -> impl Iterator<Item = f64> {
    ((low / step).ceil() as i64..=(high / step).floor() as i64)
        .map(move |count| count as f64 * step)
}
