//! Times and lengths of time on the command line.

use anyhow::anyhow;
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use landfall_project::parse_date;
/// A value parser for `90m`, `24h` or `2d`.
pub use landfall_project::parse_duration as duration;
use landfall_scheduler::time::Moment;

use crate::failure::Failure;

/// RFC 3339, a local time in `zone`, a date's local midnight, or `now`. `flag` is for the error.
pub fn moment(flag: &str, text: &str, zone: &TimeZone) -> Result<Moment, Failure> {
    let text = text.trim();
    let local = || {
        // jiff would drop a zone in brackets without a word.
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
