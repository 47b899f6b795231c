//! When workflows tick, which business date each tick has, and which upstream ticks it needs.

mod binding;
mod deadline;
mod fields;
mod lint;
mod local;
mod schedule;
mod timetable;
mod workdays;

use jiff::civil::Date;

pub use self::binding::{Binding, upstream_ticks};
pub use self::deadline::deadline;
pub use self::lint::ScheduleLint;
pub use self::schedule::{Schedule, ScheduleError};
pub use self::timetable::Timetable;
pub use self::workdays::{WorkCalendar, Workdays};
use crate::time::Moment;

/// One firing of a workflow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tick {
    pub at: Moment,
    pub period_start: Moment,
    /// The same as `at`, unless the run is not of a schedule's own tick.
    pub period_end: Moment,
    /// The business date.
    pub ds: Date,
}
