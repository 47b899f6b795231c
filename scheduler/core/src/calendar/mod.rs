//! When workflows tick, which business date each tick has, and which upstream ticks it needs.

mod binding;
mod deadline;
mod fields;
mod lint;
mod local;
mod schedule;
mod timetable;
mod workdays;

pub use self::binding::{Binding, upstream_ticks};
pub use self::deadline::{deadline, deadline_in_chain};
pub use self::lint::ScheduleLint;
pub use self::schedule::{Schedule, ScheduleError};
pub use self::timetable::Timetable;
pub use self::workdays::{WorkCalendar, Workdays};
