//! Parses times and durations on the command line.

use anyhow::anyhow;
use jiff::Timestamp;
use jiff::civil::{DateTime, Time};
use jiff::tz::TimeZone;
use landfall_model::time::Moment;
use landfall_project::parse_date;
/// A value parser for `90m`, `24h` or `2d`.
pub use landfall_project::parse_duration as duration;

use crate::failure::Failure;

/// Parses like [`moment`], and also a time of day such as `04:00`, as its next occurrence.
pub fn upcoming_moment(
    flag: &str,
    text: &str,
    now: Moment,
    zone: &TimeZone,
) -> Result<Moment, Failure> {
    let next = || {
        let time = Time::strptime("%H:%M", text.trim()).ok()?;
        let today = zone.to_datetime(now.timestamp()).date();
        let days = [today, today.tomorrow().ok()?].into_iter();
        let times = days.filter_map(|day| zone.to_timestamp(day.to_datetime(time)).ok());
        times.map(Moment::from).find(|&candidate| candidate >= now)
    };
    next().map_or_else(|| moment(flag, text, zone), Ok)
}

/// RFC 3339, a local time in `zone`, a date's local midnight, or `now`. `flag` is for the error.
pub fn moment(flag: &str, text: &str, zone: &TimeZone) -> Result<Moment, Failure> {
    let text = text.trim();
    let local = || {
        // jiff would silently ignore a zone in brackets.
        let time = text.parse::<DateTime>().ok().filter(|_| !text.contains('['));
        zone.to_timestamp(time.or_else(|| Some(parse_date(text).ok()?.into()))?).ok()
    };
    let now = (text == "now").then(Timestamp::now);
    now.or_else(|| text.parse().ok()).or_else(local).map(Moment::from).ok_or_else(|| {
        Failure::Input(anyhow!(
            "{flag}: `{text}` is not a time; write it like `2026-03-02`, `2026-03-02T01:30` \
             or `2026-03-02T01:30:00+08:00`"
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_of_day_is_the_next_one() {
        let zone = TimeZone::get("Asia/Shanghai").unwrap();
        let now = moment("", "2026-03-02T03:00", &zone).ok().unwrap();
        let next = |text| upcoming_moment("", text, now, &zone).ok().map(|at| at.rfc3339(&zone));
        assert_eq!(next("04:00").unwrap(), "2026-03-02T04:00:00+08:00");
        assert_eq!(next("2:30").unwrap(), "2026-03-03T02:30:00+08:00");
        assert_eq!(next("25:00"), None);
    }
}
