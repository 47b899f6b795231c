//! Learns how many rows a task usually writes: a level, a trend, and a factor for each weekday.
//!
//! Counts are compared as logarithms. Every estimate is a median or a quantile, because the past
//! holds anomalies too.

use jiff::civil::Date;
use landfall_scheduler::volume::{PastVolume, VolumeBounds};

const MIN_RUNS: usize = 5;
/// The level is the median of this many runs, the nearest in time.
const LEVEL_RUNS: usize = 9;
/// This many unusual runs in a row are a new level.
const SHIFT_RUNS: usize = 3;
/// With fewer runs on a weekday, one anomaly could pass for its factor.
const MIN_WEEKDAY_RUNS: usize = 3;
/// No count within this factor of the usual one is an anomaly.
const MIN_FACTOR: f64 = 3.0;
/// Nor is one within this many standard deviations.
const DEVIATIONS: f64 = 4.0;
/// Added to each count, so that zero has a logarithm.
const ADDED_ROWS: f64 = 3.0;
/// The third quartile of the distance between two standard normal draws.
const QUARTILE_OF_STEPS: f64 = 1.627;
/// Runs further away than this, and than three of the usual gaps, say nothing about a date.
const MAX_DISTANCE_DAYS: f64 = 35.0;

struct Point {
    /// Days after the checked date.
    day: f64,
    weekday: usize,
    value: f64,
    is_confirmed: bool,
}

/// A [`VolumeModel`](landfall_scheduler::volume::VolumeModel).
pub fn bounds(past: &[PastVolume], ds: Date) -> Option<VolumeBounds> {
    if past.len() < MIN_RUNS {
        return None;
    }
    let weekday = |date: Date| date.weekday().to_monday_zero_offset() as usize;
    let points = past.iter().map(|run| Point {
        day: (run.ds.duration_since(ds).as_hours() / 24) as f64,
        weekday: weekday(run.ds),
        value: (run.rows as f64 + ADDED_ROWS).ln(),
        is_confirmed: run.is_confirmed,
    });
    let mut points: Vec<_> = points.collect();
    let gap = quantile(points.windows(2).map(|pair| pair[1].day - pair[0].day), 0.5);
    if points.iter().all(|point| point.day.abs() > MAX_DISTANCE_DAYS.max(3.0 * gap)) {
        return None;
    }
    remove_trend(&mut points);
    let offsets = if gap < 7.0 { remove_weekdays(&mut points, weekday(ds))? } else { vec![0.0] };

    // Steps from run to run measure the noise, whatever the level has done.
    let steps = points.windows(2).map(|pair| (pair[1].value - pair[0].value).abs());
    let noise = quantile(steps, 0.75) / QUARTILE_OF_STEPS * (1.0 + 1.0 / points.len() as f64);
    // The nearest first, and the latest among those of one date.
    points.reverse();
    points.sort_by(|one, other| one.day.abs().total_cmp(&other.day.abs()));
    let level = quantile(points.iter().take(LEVEL_RUNS).map(|point| point.value), 0.5);
    // Small counts also vary by chance, as a Poisson count does.
    let margin = |expected: f64| {
        (DEVIATIONS * (noise * noise + (-expected).exp()).sqrt()).max(MIN_FACTOR.ln())
    };
    let levels = [Some(level), new_level(&points, level, margin(level))];
    let expected =
        levels.iter().flatten().flat_map(|level| offsets.iter().map(move |by| level + by));
    let (low, high) = (quantile(expected.clone(), 0.0), quantile(expected, 1.0));
    let rows = |value: f64| (value.exp() - ADDED_ROWS).round() as u64;
    Some(VolumeBounds {
        least: rows(low - margin(low)),
        usual: rows(levels[1].unwrap_or(level) + offsets[0]),
        most: rows(high + margin(high)),
    })
}

/// Moves each point along the trend to the checked date. Runs that are seven apart share a weekday
/// if they are daily, and a change of level affects only a few such pairs.
fn remove_trend(points: &mut [Point]) {
    let pairs = points.iter().zip(points.iter().skip(7)).filter(|(from, to)| to.day > from.day);
    let slopes: Vec<_> =
        pairs.map(|(from, to)| (to.value - from.value) / (to.day - from.day)).collect();
    // Unless most pairs agree on its direction, a slope is noise or a change of level.
    let quantile = |share| quantile(slopes.iter().copied(), share);
    if slopes.len() >= MIN_RUNS && quantile(0.25) * quantile(0.75) > 0.0 {
        let slope = quantile(0.5);
        points.iter_mut().for_each(|point| point.value -= slope * point.day);
    }
}

/// Takes each weekday's offset out of its points. Returns the offsets that `wanted` may have, the
/// likeliest first, or `None` if the task has never run on that weekday.
fn remove_weekdays(points: &mut [Point], wanted: usize) -> Option<Vec<f64>> {
    let mut by_weekday: [Vec<f64>; 7] = Default::default();
    for (at, point) in points.iter().enumerate() {
        let week =
            points[at.saturating_sub(3).min(points.len().saturating_sub(7))..].iter().take(7);
        by_weekday[point.weekday].push(point.value - quantile(week.map(|near| near.value), 0.5));
    }
    let offsets = by_weekday
        .each_ref()
        .map(|seen| (seen.len() >= MIN_WEEKDAY_RUNS).then(|| quantile(seen.iter().copied(), 0.5)));
    points.iter_mut().for_each(|point| point.value -= offsets[point.weekday].unwrap_or(0.0));
    match (offsets[wanted], &by_weekday[wanted]) {
        (Some(offset), _) => Some(vec![offset]),
        (None, seen) if seen.is_empty() => None,
        (None, seen) => Some(seen.iter().rev().copied().chain([0.0]).collect()),
    }
}

/// Returns the level of the latest runs, if they have left `level` for long enough, or if someone
/// has confirmed one of them.
fn new_level(nearest: &[Point], level: f64, margin: f64) -> Option<f64> {
    let side = (nearest[0].value - level).signum();
    let away = nearest.iter().take_while(|point| (point.value - level) * side > margin / 2.0);
    (away.clone().count() >= SHIFT_RUNS || away.clone().any(|point| point.is_confirmed))
        .then(|| quantile(away.map(|point| point.value), 0.5))
}

/// Interpolates between the nearest values, of which there must be at least one.
fn quantile(values: impl Iterator<Item = f64>, share: f64) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    let at = share * (values.len() - 1) as f64;
    let (below, above) = (values[at.floor() as usize], values[at.ceil() as usize]);
    below + (above - below) * at.fract()
}

#[cfg(test)]
mod tests {
    use jiff::ToSpan as _;
    use landfall_scheduler::volume::RUNS_LEARNED;

    use super::*;

    /// Day 0 is a Monday.
    fn date(day: usize) -> Date {
        Date::constant(2026, 3, 2) + (day as i64).days()
    }

    fn past(rows: impl IntoIterator<Item = u64>) -> Vec<PastVolume> {
        let runs = rows.into_iter().enumerate();
        runs.map(|(day, rows)| PastVolume { ds: date(day), rows, is_confirmed: false }).collect()
    }

    /// The days on which each run, compared with those before it, is an anomaly.
    fn anomalies(days: usize, rows: impl Fn(usize) -> u64) -> Vec<usize> {
        let runs = past((0..days).map(|day| rows(day) * [100, 93, 108, 97, 104][day % 5] / 100));
        let is_anomaly = |&day: &usize| {
            bounds(&runs[day.saturating_sub(RUNS_LEARNED)..day], date(day))
                .is_some_and(|bounds| !bounds.contains(runs[day].rows))
        };
        (0..days).filter(is_anomaly).collect()
    }

    #[test]
    fn a_count_is_judged_by_its_weekday() {
        let rows = |day| match day {
            30 => 500,
            40 => 10_000,
            _ if day % 7 >= 5 => 500,
            _ => 10_000,
        };
        assert_eq!(anomalies(60, rows), [30, 40]);
    }

    #[test]
    fn fast_growth_is_followed() {
        let rows =
            |day| (1000.0 * 1.15_f64.powi(day as i32)) as u64 / if day == 50 { 5 } else { 1 };
        assert_eq!(anomalies(60, rows), [50]);
    }

    #[test]
    fn a_new_level_is_usual_after_three_runs_or_one_confirmation() {
        assert_eq!(anomalies(90, |day| if day < 40 { 10_000 } else { 700 }), [40, 41, 42]);
        let mut runs = past([10_000; 28].into_iter().chain([700]));
        let accepts = |runs: &[_]| {
            [700, 10_000, 50].map(|rows| bounds(runs, date(29)).unwrap().contains(rows))
        };
        assert_eq!(accepts(&runs), [false, true, false]);
        runs[28].is_confirmed = true;
        assert_eq!(accepts(&runs), [true, true, false]);
    }

    #[test]
    fn small_or_erratic_counts_are_no_anomalies() {
        assert_eq!(anomalies(60, |day| [0, 2, 0, 0, 9, 1, 0, 0, 0, 0, 4][day % 11]), [0; 0]);
        assert_eq!(anomalies(60, |day| [5000, 0, 80_000, 300][day % 4]), [0; 0]);
        assert_eq!(anomalies(30, |day| if day == 20 { 0 } else { 40 }), [20]);
    }

    #[test]
    fn few_or_distant_runs_give_no_bounds() {
        let runs = past([u64::MAX; 14]);
        assert_eq!(bounds(&runs[..4], date(7)), None);
        assert_eq!(bounds(&runs, date(100)), None);
        assert!(bounds(&runs, date(14)).unwrap().contains(u64::MAX));
    }
}
