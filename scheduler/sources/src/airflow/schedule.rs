//! Infers a DAG's schedule and time zone from Airflow's summary and next tick.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use landfall_engine::observed::openlineage::periodic_crontab;
use landfall_model::time::{Millis, Moment};
use landfall_scheduler::calendar::Timetable;
use serde::Deserialize as _;
use serde_json::Value;

use super::wire::Delta;

#[derive(Clone, Debug, PartialEq)]
pub struct InferredSchedule {
    pub crontab: String,
    pub zone: TimeZone,
    /// Whether runs are due exactly at the ticks, not some time after.
    pub is_exact: bool,
    /// When Airflow says that the next run is due. A custom timetable may leave out ticks before it.
    pub next: Option<Timestamp>,
}

/// Returns a crontab that matches the DAG's ticks, if any. `zones` are tried first, in order.
pub fn infer(
    summary: &Value,
    next: Option<Timestamp>,
    zones: &[TimeZone],
) -> Option<InferredSchedule> {
    let text = summary.as_str().or(summary["value"].as_str());
    let period = Delta::deserialize(summary).ok().map(Delta::in_seconds);
    if let Some(period) = period.or_else(|| seconds(text?)) {
        let zone = zones.first()?.clone();
        let crontab = periodic_crontab(period, next?, &zone)?;
        return Some(InferredSchedule { crontab, zone, is_exact: false, next });
    }
    // A sixth field is seconds to Airflow, and would be read as Quartz here.
    let crontab = text.filter(|text| matches!(text.split_whitespace().count(), 1 | 5))?;
    let schedule: landfall_scheduler::calendar::Schedule = crontab.parse().ok()?;
    let fits = |zone: &TimeZone| {
        next.map(Moment::from).is_none_or(|next| {
            let timetable = Timetable::scheduled(schedule.clone(), zone.clone());
            timetable.ticks(next, next + Millis(1)).next().is_some()
        })
    };
    // Prefer fixed offsets, which assume least. A later tick will reveal any DST change.
    let offsets = (1..=14).flat_map(|hours| ['-', '+'].map(|sign| format!("Etc/GMT{sign}{hours}")));
    let others = offsets.chain(jiff::tz::db().available().map(|name| name.to_string()));
    let mut zones =
        zones.iter().cloned().chain(others.filter_map(|name| TimeZone::get(&name).ok()));
    Some(InferredSchedule {
        crontab: crontab.to_owned(),
        zone: zones.find(fits)?,
        is_exact: true,
        next,
    })
}

/// Parses `Asia/Shanghai` or Python's `Timezone('Asia/Shanghai')`.
pub fn zone(text: &str) -> Option<TimeZone> {
    TimeZone::get(text.split('\'').nth(1).unwrap_or(text)).ok()
}

/// Parses a Python `timedelta`, such as `1 day, 6:00:00`.
fn seconds(text: &str) -> Option<i64> {
    let (days, clock) = text.split_once(" day").unwrap_or(("0", text));
    let clock = clock.trim_start_matches(['s', ',', ' ']).split(':').map(str::parse::<u8>);
    let [Ok(hours), Ok(minutes), Ok(seconds)] = clock.collect::<Vec<_>>()[..] else { return None };
    let seconds = i64::from(hours) * 3600 + i64::from(minutes) * 60 + i64::from(seconds);
    Some(Delta { days: days.parse().ok()?, seconds }.in_seconds())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn inferred(summary: Value, next: &str) -> Option<String> {
        let zones = ["Europe/Berlin", "UTC"].map(|name| zone(name).unwrap());
        let schedule = infer(&summary, next.parse().ok(), &zones)?;
        assert!(schedule.crontab.parse::<landfall_scheduler::calendar::Schedule>().is_ok());
        Some(format!("{} in {}", schedule.crontab, schedule.zone.iana_name().unwrap()))
    }

    #[test]
    fn the_zone_is_the_first_in_which_the_next_run_is_a_tick() {
        let daily = |next| inferred(json!("0 2 * * *"), next).unwrap();
        assert_eq!(daily("2026-07-01T00:00Z"), "0 2 * * * in Europe/Berlin");
        assert_eq!(daily("2026-07-01T02:00Z"), "0 2 * * * in UTC");
        assert_eq!(daily("2026-07-01T18:00Z"), "0 2 * * * in Etc/GMT-8");
        assert!(daily("2026-07-01T20:30Z").starts_with("0 2 * * * in Asia/"));
        assert_eq!(daily("unknown"), "0 2 * * * in Europe/Berlin");
        assert_eq!(inferred(json!("0 2 * * *"), "2026-07-01T02:07Z"), None);
    }

    #[test]
    fn a_period_becomes_a_crontab_through_its_next_run() {
        let crontab = |summary| {
            let text = inferred(summary, "2026-07-01T05:20:13Z")?;
            Some(text.strip_suffix(" in Europe/Berlin")?.to_owned())
        };
        assert_eq!(crontab(json!("0:15:00")).unwrap(), "5-59/15 * * * *");
        assert_eq!(crontab(json!("6:00:00")).unwrap(), "20 1-23/6 * * *");
        assert_eq!(crontab(json!("7 days, 0:00:00")).unwrap(), "20 7 * * 3");
        assert_eq!(crontab(json!({"days": 1, "seconds": 0})).unwrap(), "20 7 * * *");
        for other in ["0:07:00", "2 days, 0:00:00", "0:00:00", "@once", "Asset", "0 2 * * * 30"] {
            assert_eq!(crontab(json!(other)), None, "{other}");
        }
    }
}
