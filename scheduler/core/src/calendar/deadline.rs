//! When an SLA falls due for one tick.

use jiff::tz::TimeZone;
use landfall_model::time::{Moment, Tick};

use super::local::{add_days, first_occurrence, second_occurrence};
use crate::workflow::Due;

/// The moment by which the instance of `tick` must succeed. `zone` is its workflow's.
pub fn deadline(due: Due, tick: &Tick, zone: &TimeZone) -> Moment {
    let (time, day) = match due {
        Due::Within(length) => return tick.at + length,
        Due::By { time, day } => (time, day),
    };
    let local = |days: u16| add_days(tick.at.date(zone), days.into()).to_datetime(time);
    let on_day = |days: u16| Moment::from(first_occurrence(zone, local(days)));
    if let Some(days) = day {
        return on_day(days);
    }
    let today = [Some(on_day(0)), second_occurrence(zone, local(0)).map(Moment::from)];
    today.into_iter().flatten().find(|due| *due > tick.at).unwrap_or_else(|| on_day(1))
}

/// Like [`deadline`], for a run that another may have started. `by` counts from the first tick of
/// their chain, so that a late cause does not move the deadline to the next day.
pub fn deadline_in_chain(
    due: Due,
    tick: &Tick,
    cause_tick: Option<Moment>,
    zone: &TimeZone,
) -> Moment {
    match (due, cause_tick) {
        (Due::By { .. }, Some(at)) => deadline(due, &Tick { at, ..*tick }, zone),
        _ => deadline(due, tick, zone),
    }
}
