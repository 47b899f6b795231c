//! The deadline that each SLA would keep on 95% of nights, and whether it drifts toward its own.

use std::collections::BTreeMap;

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use landfall_model::time::{Millis, Moment};
use landfall_scheduler::workflow::Due;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::recording::{Outcome, Recording};
use super::usual::median;

const SHARE: f64 = 0.95;
/// With fewer runs, even the latest landing would be passed on more than 5% of nights.
const MIN_RUNS: usize = 19;
/// The Mann-Kendall score from which a trend is not taken for chance.
const MIN_TREND_SCORE: f64 = 3.0;
const TREND_DAYS: i64 = 56;
/// A crossing that is further away is not reported.
const MAX_CROSSING_DAYS: f64 = 90.0;
const DAY: i64 = Millis::days(1).0;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Promise {
    pub workflow: String,
    pub task: String,
    pub owner: Option<String>,
    pub runs: usize,
    pub met: usize,
    /// The tick of the latest run. The two deadlines are for that run.
    #[schema(value_type = String, format = DateTime)]
    pub scheduled_at: Timestamp,
    #[schema(value_type = String, format = DateTime)]
    pub deadline: Timestamp,
    /// The deadline that would hold on 95% of nights. Null with under 19 runs, or if over 5% of
    /// them never landed.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub safe_deadline: Option<Timestamp>,
    /// Whether its deadline is a time after the tick, and not a time of day.
    pub is_relative: bool,
    pub drift: Option<Drift>,
}

/// A usual landing that is still on time, but gets steadily later.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Drift {
    pub seconds_per_week: f64,
    /// When the usual landing will pass the deadline.
    #[schema(value_type = String, format = Date)]
    pub crosses_on: Date,
    /// The task on the critical path that accounts for at least a third of the drift.
    pub growing_task: Option<String>,
}

/// Seconds against days since the epoch.
struct Trend {
    slope: f64,
    intercept: f64,
    score: f64,
}

impl Promise {
    /// How much later than the deadline the safe one is.
    pub fn shortfall(&self) -> Option<Millis> {
        Some(Moment::from(self.safe_deadline?) - Moment::from(self.deadline))
    }

    /// Writes one of its deadlines as the SLA would: `within 1h 30m`, or `07:00`.
    pub fn describe(&self, deadline: Timestamp, zone: &TimeZone) -> String {
        if self.is_relative {
            return format!("within {}", Moment::from(deadline) - Moment::from(self.scheduled_at));
        }
        let [tick, due] = [self.scheduled_at, deadline].map(|time| zone.to_datetime(time));
        let time = due.strftime(if due.second() == 0 { "%R" } else { "%T" });
        match (due.date() - tick.date()).get_days() {
            0 => time.to_string(),
            days => format!("{time}, day {days}"),
        }
    }

    /// Why there is no safe deadline.
    pub fn obstacle(&self) -> &'static str {
        if self.runs < MIN_RUNS { "too few runs" } else { "too many never landed" }
    }
}

impl Recording<'_> {
    /// Sorted by the share that was met, lowest first.
    pub(super) fn promises(&self, outcomes: &[Outcome]) -> Vec<Promise> {
        let mut by_task = BTreeMap::<usize, Vec<&Outcome>>::new();
        for sla in outcomes {
            by_task.entry(self.instances[sla.instance].task).or_default().push(sla);
        }
        let mut promises = Vec::from_iter(by_task.values().filter_map(|slas| self.promise(slas)));
        let share = |promise: &Promise| promise.met as f64 / promise.runs as f64;
        promises.sort_by(|one, other| {
            share(one).total_cmp(&share(other)).then(other.shortfall().cmp(&one.shortfall()))
        });
        promises
    }

    fn promise(&self, slas: &[&Outcome]) -> Option<Promise> {
        let latest = *slas.last()?;
        let (task, tick) = (self.task_of(latest.instance), self.instances[latest.instance].tick);
        let mut landings = Vec::from_iter(slas.iter().filter_map(|sla| Some(self.landing(sla)?.1)));
        landings.sort_unstable();
        // A next night falls below the k-th of n earlier ones k times in n + 1.
        let rank = SHARE * (slas.len() + 1) as f64 - 1.0;
        let has_enough =
            slas.len() >= MIN_RUNS && landings.len() as f64 >= SHARE * slas.len() as f64;
        let safe = has_enough.then(|| {
            let at = |rank: f64| landings[(rank as usize).min(landings.len() - 1)].as_seconds();
            let seconds = at(rank) + rank.fract() * (at(rank + 1.0) - at(rank));
            let unit = if seconds < 600.0 { 1.0 } else { 60.0 };
            tick + Millis::from_seconds((seconds / unit).ceil() * unit)
        });
        Some(Promise {
            workflow: task.workflow.clone(),
            task: task.name.clone(),
            owner: latest.owner.clone(),
            runs: slas.len(),
            met: slas.iter().filter(|sla| sla.is_met()).count(),
            scheduled_at: tick.timestamp(),
            deadline: latest.deadline.timestamp(),
            safe_deadline: safe.map(Moment::timestamp),
            is_relative: match task.sla() {
                Some(sla) => matches!(sla.due, Due::Within(_)),
                None => slas
                    .windows(2)
                    .any(|pair| pair[1].deadline - pair[0].deadline < Millis::hours(20)),
            },
            drift: self.drift(slas, latest),
        })
    }

    /// The tick, and the time from it to the landing.
    fn landing(&self, sla: &Outcome) -> Option<(Moment, Millis)> {
        let tick = self.instances[sla.instance].tick;
        Some((tick, sla.landed_at? - tick))
    }

    fn drift(&self, slas: &[&Outcome], latest: &Outcome) -> Option<Drift> {
        let tick = self.instances[latest.instance].tick;
        let trend = Trend::of(slas.iter().filter_map(|sla| self.landing(sla)), tick)?;
        let usual = trend.intercept + trend.slope * tick.0.div_euclid(DAY) as f64;
        let days = ((latest.deadline - tick).as_seconds() - usual) / trend.slope;
        if !trend.is_rising() || !(0.0..=MAX_CROSSING_DAYS).contains(&days) {
            return None;
        }
        let growing = self.critical_path(latest.instance).into_iter().filter_map(|step| {
            let runs = self.task_of(step).instances.iter().map(|&own| &self.instances[own]);
            let lengths = runs.filter_map(|own| Some((own.tick, own.success()?.length())));
            let own = Trend::of(lengths, tick).filter(Trend::is_rising)?;
            (own.slope >= trend.slope / 3.0).then_some((own.slope, step))
        });
        let growing = growing.max_by(|one, other| one.0.total_cmp(&other.0));
        Some(Drift {
            seconds_per_week: (trend.slope * 7.0).round(),
            crosses_on: (tick + Millis::days(days as i64 + 1)).date(&self.zone),
            growing_task: growing.map(|(_, step)| self.task_of(step).full_name()),
        })
    }
}

impl Trend {
    /// The seasonal Kendall test and slope, on each day's median. Only the same weekdays are
    /// compared, so that a heavy weekend is no trend.
    fn of(points: impl Iterator<Item = (Moment, Millis)>, until: Moment) -> Option<Self> {
        let mut days = BTreeMap::<i64, Vec<f64>>::new();
        for (tick, length) in
            points.filter(|point| (0..TREND_DAYS * DAY).contains(&(until - point.0).0))
        {
            days.entry(tick.0.div_euclid(DAY)).or_default().push(length.as_seconds());
        }
        let days = days.into_iter().filter_map(|(day, all)| Some((day, median(all.into_iter())?)));
        let days: Vec<(i64, f64)> = days.collect();
        let (mut slopes, mut variance) = (Vec::new(), 0.0);
        for weekday in 0..7 {
            let same = Vec::from_iter(days.iter().filter(|day| day.0.rem_euclid(7) == weekday));
            for (index, earlier) in same.iter().enumerate() {
                let later = same[index + 1..].iter();
                slopes.extend(
                    later.map(|later| (later.1 - earlier.1) / (later.0 - earlier.0) as f64),
                );
            }
            let count = same.len() as f64;
            variance += count * (count - 1.0) * (2.0 * count + 5.0) / 18.0;
        }
        let slope = median(slopes.iter().copied())?;
        let signs: f64 =
            slopes.iter().filter(|slope| **slope != 0.0).map(|slope| slope.signum()).sum();
        let intercept = median(days.iter().map(|&(day, seconds)| seconds - slope * day as f64))?;
        Some(Self { slope, intercept, score: (signs - 1.0) / variance.sqrt() })
    }

    fn is_rising(&self) -> bool {
        self.slope > 0.0 && self.score >= MIN_TREND_SCORE
    }
}
