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

/// Time zone handling for a database's sessions. The defaults keep them in UTC.
pub trait ZoneRules {
    /// Returns the statements that set the session's zone and reset it to UTC.
    fn enter_and_leave(&self) -> Option<[Statement; 2]> {
        None
    }

    /// Rewrites the user's query or condition so that its times are in the task's zone.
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

/// The statements that set a session's zone by name, where the session returns instants in UTC.
pub struct NamedZoneSetting([Statement; 2]);

impl NamedZoneSetting {
    /// `command` is what comes before the zone's name.
    pub fn rules(command: &str, zone: &TimeZone) -> SessionZone {
        let names = [zone.iana_name().unwrap_or("UTC"), "UTC"];
        Rc::new(Self(names.map(|name| Statement::plain(format!("{command} '{name}'")))))
    }
}

impl ZoneRules for NamedZoneSetting {
    fn enter_and_leave(&self) -> Option<[Statement; 2]> {
        Some(self.0.clone())
    }
}

/// Converts a time that a server printed in `zone`. `None` if that names no single instant.
pub fn local_to_utc(text: &str, zone: &TimeZone) -> Option<String> {
    let instant = zone.to_ambiguous_timestamp(times::parse(text)?.0).unambiguous().ok()?;
    Some(times::text(TimeZone::UTC.to_datetime(instant)))
}

pub fn is_always_utc(zone: &TimeZone) -> bool {
    let now = Timestamp::now();
    let changes = zone.following(now - SignedDuration::from_hours(366 * 24));
    zone.to_offset(now).is_zero() && changes.take(4).all(|change| change.offset().is_zero())
}

/// Shifts a time and drops its offset. Zero dates and `infinity` are unchanged.
pub fn shift(cell: &mut Cell, by: SignedDuration) {
    if let Cell::Text(text) = cell
        && let Some((time, _)) = times::parse(text)
    {
        *text = times::text(time.saturating_add(by));
    }
}
