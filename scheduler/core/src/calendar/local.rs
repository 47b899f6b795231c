//! Local dates and times as instants, across clock changes.

use jiff::civil::{Date, DateTime, Time};
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use jiff::{SignedDuration, Timestamp};
use landfall_model::time::Moment;

/// When the clock first shows `local`, or, if it skips that time, when the gap ends.
pub(super) fn first_occurrence(zone: &TimeZone, local: DateTime) -> Timestamp {
    match zone.to_ambiguous_timestamp(local).offset() {
        AmbiguousOffset::Unambiguous { offset } | AmbiguousOffset::Fold { before: offset, .. } => {
            with_offset(offset, local)
        }
        AmbiguousOffset::Gap { after, .. } => {
            let before_gap = with_offset(after, local);
            zone.following(before_gap).next().map_or(before_gap, |change| change.timestamp())
        }
    }
}

/// When the clock shows `local` for the second time, if it does.
pub(super) fn second_occurrence(zone: &TimeZone, local: DateTime) -> Option<Timestamp> {
    match zone.to_ambiguous_timestamp(local).offset() {
        AmbiguousOffset::Fold { after, .. } => Some(with_offset(after, local)),
        _ => None,
    }
}

pub(super) fn with_offset(offset: Offset, local: DateTime) -> Timestamp {
    let nearest = if local.year() < 0 { Timestamp::MIN } else { Timestamp::MAX };
    offset.to_timestamp(local).unwrap_or(nearest)
}

pub(super) fn start_of_day(zone: &TimeZone, date: Date) -> Moment {
    first_occurrence(zone, date.to_datetime(Time::midnight())).into()
}

pub(super) fn add_days(date: Date, days: i64) -> Date {
    date.saturating_add(SignedDuration::from_hours(days * 24))
}
