//! When workflows tick, which business date each tick has, and which upstream ticks it needs.

use jiff::civil::Date;
use jiff::tz::TimeZone;

use crate::time::Moment;

/// When one workflow runs.
#[derive(Clone, Debug)]
pub struct Timetable {
    zone: TimeZone,
}

/// One firing of a workflow. Its period is from `period_start` to `at`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tick {
    pub at: Moment,
    pub period_start: Moment,
    /// The business date.
    pub ds: Date,
}

impl Timetable {
    /// The timetable of a workflow that is only started by hand.
    pub fn unscheduled(zone: TimeZone) -> Self {
        Self { zone }
    }

    pub fn zone(&self) -> &TimeZone {
        &self.zone
    }
}
