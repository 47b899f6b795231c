//! The time zone in which a copy's `query` and `where` are evaluated.
//!
//! `created_at >= '2026-03-01'` must mean midnight in the task's zone, while rows still hold their
//! instants in UTC.

use jiff::tz::{Offset, TimeZone};
use jiff::{SignedDuration, Timestamp};

use super::{Dialect, Session, Statement, time_literals};
use crate::row::times;
use crate::{Cell, Column, Result};

#[derive(Clone, Default, PartialEq, Eq)]
pub enum SessionZone {
    #[default]
    Utc,
    /// PostgreSQL prints each instant with its offset.
    Postgres(String),
    /// MySQL prints none, so its session has a fixed offset: in a zone whose clocks change, two
    /// instants would look the same.
    MySql(Offset, TimeZone),
}

impl SessionZone {
    /// `sql` is the user's query or condition.
    pub fn of(dialect: Dialect, zone: &TimeZone, sql: Option<&Statement>) -> Self {
        let now = Timestamp::now();
        let last_year = now - SignedDuration::from_hours(366 * 24);
        let offset = zone.to_offset(now);
        let is_fixed = zone.following(last_year).take(4).all(|change| change.offset() == offset);
        match (dialect, zone.iana_name()) {
            _ if is_fixed && offset.is_zero() => Self::Utc,
            (Dialect::Postgres, Some(name)) => Self::Postgres(name.to_owned()),
            (Dialect::MySql, _) => {
                let sql = sql.map_or("", |statement| &statement.sql);
                Self::MySql(time_literals::session_offset(sql, zone), zone.clone())
            }
            _ => Self::Utc,
        }
    }

    /// The user's query or condition, as the session needs it to mean the task's local times.
    pub fn localize(
        &self,
        given: Option<&Statement>,
        columns: &[Column],
    ) -> Result<Option<Statement>> {
        let (Self::MySql(offset, zone), Some(given)) = (self, given) else {
            return Ok(given.cloned());
        };
        let sql = time_literals::rewrite(&given.sql, columns, zone, *offset)?;
        Ok(Some(Statement { sql, ..given.clone() }))
    }

    pub async fn enter(&self, session: &mut (dyn Session + 'static)) -> sqlx::Result<()> {
        match self {
            Self::Utc => Ok(()),
            Self::Postgres(name) => {
                let sql = "SELECT set_config('TimeZone', $1, false)";
                session
                    .fetch_all(&Statement::with_values(sql, vec![name.as_str().into()]))
                    .await
                    .map(drop)
            }
            Self::MySql(offset, _) => {
                let (sign, minutes) =
                    (if offset.is_negative() { '-' } else { '+' }, offset.seconds().abs() / 60);
                let sql =
                    format!("SET time_zone = '{sign}{:02}:{:02}'", minutes / 60, minutes % 60);
                session.execute(&sql).await
            }
        }
    }

    /// Puts the session back in UTC.
    pub async fn leave(&self, session: &mut (dyn Session + 'static)) -> sqlx::Result<()> {
        match self {
            Self::Utc => Ok(()),
            Self::Postgres(_) => session.execute("SET TIME ZONE 'UTC'").await,
            Self::MySql(..) => session.execute("SET time_zone = '+00:00'").await,
        }
    }

    /// Converts a timestamp from the session's zone to UTC.
    pub fn instant_to_utc(&self, cell: &mut Cell) {
        match self {
            Self::Utc => {}
            Self::Postgres(_) => shift(cell, SignedDuration::ZERO),
            Self::MySql(offset, _) => shift(cell, Offset::UTC.duration_since(*offset)),
        }
    }

    /// Converts a timestamp parameter from UTC to the session's zone.
    pub fn instant_from_utc(&self, cell: &mut Cell) {
        match (self, cell) {
            (Self::Postgres(_), Cell::Text(text)) if times::is_ordinary(text) => {
                text.push_str("+00");
            }
            (Self::MySql(offset, _), cell) => shift(cell, offset.duration_since(Offset::UTC)),
            _ => {}
        }
    }
}

/// Also takes away an offset. Zero dates and `infinity` stay as they are.
fn shift(cell: &mut Cell, by: SignedDuration) {
    if let Cell::Text(text) = cell
        && let Some((time, _)) = times::parse(text)
    {
        *text = times::text(time.saturating_add(by));
    }
}
