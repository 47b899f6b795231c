//! Infers a job's schedule from when its runs were due, and finds the tick of a run.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use landfall_model::time::{Millis, Moment};
use landfall_scheduler::calendar::Timetable;

/// In minutes: the periods that a crontab can express.
const PERIODS: [i64; 20] =
    [1, 2, 3, 4, 5, 6, 10, 12, 15, 20, 30, 60, 120, 180, 240, 360, 480, 720, 1440, 10_080];
/// With fewer starts, short gaps are more likely someone's trials than a schedule.
const MIN_STARTS: usize = 4;
const MAX_EARLINESS: Millis = Millis::minutes(30);
const MAX_LATENESS: Millis = Millis::hours(6);
const DAY: Millis = Millis::days(1);

/// When a run was due.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Due {
    pub at: Moment,
    /// False if `at` is only when the run started, which is near its tick.
    pub is_nominal: bool,
}

#[derive(Debug, PartialEq)]
pub(crate) struct InferredSchedule {
    pub expression: String,
    pub zone: TimeZone,
    pub is_guess: bool,
}

/// Returns the tick that a run belongs to, unless it is too far from all of them.
pub(crate) fn tick_near(timetable: &Timetable, due: Due) -> Option<Moment> {
    let (last, next) = (timetable.last_at_or_before(due.at)?.at, timetable.next_after(due.at)?.at);
    let share = |parts: i64| Millis((next - last).0 / parts);
    if due.is_nominal {
        (due.at - last < Millis::seconds(1)).then_some(last)
    } else if next - due.at <= MAX_EARLINESS.min(share(10)) {
        Some(next)
    } else {
        (due.at - last <= MAX_LATENESS.min(share(2))).then_some(last)
    }
}

/// Returns the schedule that best explains `runs`, which are sorted. `current` wins a tie, and then
/// the first of `zones`. `interval` is the length of the last run's nominal interval.
pub(crate) fn infer_schedule(
    runs: &[Due],
    interval: Option<Millis>,
    current: Option<(String, TimeZone)>,
    zones: &[TimeZone],
) -> Option<InferredSchedule> {
    let (first, last) = (runs.first()?, runs.last()?);
    let mut gaps: Vec<_> = runs.windows(2).map(|pair| pair[1].at - pair[0].at).collect();
    gaps.sort_unstable();
    let is_enough = runs.len() >= MIN_STARTS || runs.iter().all(|run| run.is_nominal);
    let gap = gaps.get(gaps.len().saturating_sub(1) / 2).copied();
    let gap = gap.filter(|&gap| gap > DAY || (is_enough && gap >= Millis::seconds(50)));
    // Some producers give as the interval how long the run should take.
    let period = gap.or(interval.filter(|length| PERIODS.contains(&(length.0 / 60_000))));
    let has_current = current.is_some();
    let mut candidates = Vec::from_iter(current);
    for zone in zones {
        let periods = period.into_iter().chain([DAY]);
        for expression in periods.flat_map(|period| expressions(period, runs, zone)) {
            let candidate = (expression, zone.clone());
            if !candidates.contains(&candidate) {
                candidates.push(candidate);
            }
        }
    }
    let scored = candidates.into_iter().enumerate().filter_map(|(position, (expression, zone))| {
        let (score, lateness) = fit(&Timetable::cron(&expression, zone.clone()).ok()?, runs)?;
        let is_current = has_current && position == 0;
        Some(((score, is_current, Reverse(lateness), Reverse(position)), expression, zone))
    });
    match scored.max_by_key(|entry| entry.0) {
        Some((_, expression, zone)) => {
            Some(InferredSchedule { expression, zone, is_guess: runs.len() == 1 })
        }
        // Most batch jobs run daily, so that is assumed until the runs show otherwise.
        None if runs.len() < MIN_STARTS || last.at - first.at < DAY => {
            let zone = zones.first()?.clone();
            let expression = expressions(DAY, &[*first], &zone).into_iter().next()?;
            Some(InferredSchedule { expression, zone, is_guess: true })
        }
        None => None,
    }
}

/// Returns schedules with about this period, each of which fires at one of the runs.
fn expressions(period: Millis, runs: &[Due], zone: &TimeZone) -> Vec<String> {
    let distance = |minutes: i64| (period.as_seconds() / 60.0 / minutes as f64).ln().abs();
    let minutes =
        PERIODS.into_iter().min_by(|&one, &other| distance(one).total_cmp(&distance(other)));
    let (minutes, mut expressions) = (minutes.unwrap_or_default(), Vec::new());
    for run in runs {
        let local = zone.to_datetime(run.at.timestamp());
        let time = format!("{} {}", local.minute(), local.hour());
        let crontab = match period > Millis::days(20) {
            true => Some(format!("{time} {} * *", local.day())),
            false => periodic_crontab(minutes * 60, run.at.timestamp(), zone),
        };
        expressions.extend(crontab.map(|crontab| match crontab.strip_suffix(" *") {
            Some(rest) if run.is_nominal && local.second() > 0 => {
                format!("{} {rest} ?", local.second())
            }
            _ => crontab,
        }));
        expressions.extend((minutes == 1440).then(|| format!("{time} * * 1-5")));
    }
    expressions
}

/// Scores how well a timetable explains the runs, and sums how far they are from their ticks.
/// `None` if too many runs have no tick, or too many ticks no run.
fn fit(timetable: &Timetable, runs: &[Due]) -> Option<(i64, i64)> {
    let (mut filled, mut score, mut distance) = (BTreeSet::new(), 0, 0);
    for &run in runs {
        if let Some(tick) = tick_near(timetable, run).filter(|&tick| filled.insert(tick)) {
            let is_punctual = (Millis::ZERO..Millis::minutes(30)).contains(&(run.at - tick));
            score += if is_punctual { 4 } else { 3 };
            distance += (run.at - tick).0.abs();
        }
    }
    let ticks = timetable.ticks(*filled.first()?, *filled.last()? + Millis(1));
    let missed = ticks.take(runs.len() * 2).count().saturating_sub(filled.len());
    (filled.len() * 4 >= runs.len() * 3 && missed * 2 <= filled.len())
        .then_some((score - 2 * missed as i64, distance))
}

/// Returns the crontab that fires at `next` and then at this interval, if there is one.
pub fn periodic_crontab(seconds: i64, next: Timestamp, zone: &TimeZone) -> Option<String> {
    let local = zone.to_datetime(next);
    let (hour, minute) = (i64::from(local.hour()), i64::from(local.minute()));
    let (hours, minutes) = (seconds / 3600, seconds / 60);
    Some(match minutes {
        _ if seconds <= 0 || seconds % 60 != 0 => return None,
        10_080 => format!("{minute} {hour} * * {}", local.weekday().to_sunday_zero_offset()),
        1440 => format!("{minute} {hour} * * *"),
        60 => format!("{minute} * * * *"),
        _ if 60 % minutes == 0 => format!("{}-59/{minutes} * * * *", minute % minutes),
        _ if minutes % 60 == 0 && 24 % hours == 0 => {
            format!("{minute} {}-23/{hours} * * *", hour % hours)
        }
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The runs are in hours after Monday, 2 March 2026, 00:00 UTC.
    fn inferred(hours: &[f64], is_nominal: bool, current: Option<&str>) -> Option<String> {
        let monday = Moment::from("2026-03-02T00:00Z".parse::<Timestamp>().unwrap());
        let due =
            |hours: &f64| Due { at: monday + Millis::from_seconds(hours * 3600.0), is_nominal };
        let runs: Vec<_> = hours.iter().map(due).collect();
        let current = current.map(|text| (text.to_owned(), TimeZone::UTC));
        let schedule = infer_schedule(&runs, None, current, &[TimeZone::UTC])?;
        Some(schedule.expression + if schedule.is_guess { ", a guess" } else { "" })
    }

    #[test]
    fn the_schedule_is_the_one_that_explains_the_runs() {
        let starts = |hours: &[f64]| inferred(hours, false, None).unwrap_or_default();
        assert_eq!(starts(&[1.5]), "30 1 * * *, a guess");
        assert_eq!(starts(&[1.5, 1.6, 1.7]), "30 1 * * *, a guess");
        assert_eq!(starts(&[1.6, 25.5, 38.0, 49.55, 75.0]), "30 1 * * *");
        assert_eq!(starts(&[0.25, 1.26, 2.25, 3.3]), "15 * * * *");
        assert_eq!(starts(&[74.0, 98.0, 170.0, 194.0]), "0 2 * * 1-5");
        assert_eq!(starts(&[2.0, 170.0]), "0 2 * * 1");
        assert_eq!(starts(&[2.0, 746.0, 1466.0]), "0 2 2 * *");
        assert_eq!(starts(&[1.0, 9.5, 64.0, 67.0, 300.0]), "");
        assert_eq!(inferred(&[1.0, 7.0], true, None).unwrap(), "0 1-23/6 * * *");
        assert_eq!(inferred(&[1.005, 25.005], true, None).unwrap(), "18 0 1 * * ?");
    }

    #[test]
    fn a_schedule_stays_while_it_fits() {
        let current = Some("30 1 * * *");
        assert_eq!(inferred(&[1.6, 25.7, 49.6], false, current).unwrap(), "30 1 * * *");
        assert_eq!(inferred(&[9.0, 33.0, 57.0], false, current).unwrap(), "0 9 * * *");
    }
}
