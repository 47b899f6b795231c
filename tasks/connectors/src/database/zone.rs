//! The time zone in which a copy's `query` and `where` are evaluated.
//!
//! `created_at >= '2026-03-01'` must mean midnight in the task's zone, while rows still hold their
//! instants in UTC.

use std::rc::Rc;

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use landfall_spec::sql::Statement;

use crate::row::times;
use crate::{Cell, Column, Result};

pub type SessionZone = Rc<dyn ZoneRules>;

/// How one database's sessions work in one zone. The defaults leave them in UTC.
pub trait ZoneRules {
    /// The statement that puts a session in the zone, and the one that puts it back in UTC.
    fn enter_and_leave(&self) -> Option<[Statement; 2]> {
        None
    }

    /// The user's query or condition, as the session needs it to mean the task's local times.
    fn localize(
        &self,
        given: Option<&Statement>,
        _columns: &[Column],
    ) -> Result<Option<Statement>> {
        Ok(given.cloned())
    }

    /// Converts a timestamp from the session's zone to UTC.
    fn instant_to_utc(&self, _cell: &mut Cell) {}

    /// Converts a timestamp parameter from UTC to the session's zone.
    fn instant_from_utc(&self, _cell: &mut Cell) {}
}

pub struct Utc;

impl ZoneRules for Utc {}

pub fn is_always_utc(zone: &TimeZone) -> bool {
    let now = Timestamp::now();
    let changes = zone.following(now - SignedDuration::from_hours(366 * 24));
    zone.to_offset(now).is_zero() && changes.take(4).all(|change| change.offset().is_zero())
}

/// Moves a time, and takes away an offset. Zero dates and `infinity` stay as they are.
pub fn shift(cell: &mut Cell, by: SignedDuration) {
    if let Cell::Text(text) = cell
        && let Some((time, _)) = times::parse(text)
    {
        *text = times::text(time.saturating_add(by));
    }
}
