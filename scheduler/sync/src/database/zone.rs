//! The time zone in which a copy's `query` and `where` are evaluated.
//!
//! `created_at >= '2026-03-01'` must mean midnight in the task's zone, while rows still hold their
//! instants in UTC.

use jiff::tz::{Offset, TimeZone};
use jiff::{SignedDuration, Timestamp};

use super::{Dialect, Session, Statement};
use crate::Cell;
use crate::row::times;

#[derive(Clone, Default, PartialEq, Eq)]
pub enum SessionZone {
    #[default]
    Utc,
    /// PostgreSQL prints each instant with its offset.
    Postgres(String),
    /// MySQL prints none, so in a zone whose clocks change, two instants would look the same.
    MySql(Offset),
}

impl SessionZone {
    pub fn of(dialect: Dialect, zone: &TimeZone) -> Self {
        let now = Timestamp::now();
        let last_year = now - SignedDuration::from_hours(366 * 24);
        let offset = zone.to_offset(now);
        let is_fixed = zone.following(last_year).take(4).all(|change| change.offset() == offset);
        match (dialect, zone.iana_name()) {
            _ if is_fixed && offset.is_zero() => Self::Utc,
            (Dialect::Postgres, Some(name)) => Self::Postgres(name.to_owned()),
            (Dialect::MySql, _) if is_fixed => Self::MySql(offset),
            _ => Self::Utc,
        }
    }

    pub async fn enter(&self, session: &mut (dyn Session + 'static)) -> sqlx::Result<()> {
        match self {
            Self::Utc => Ok(()),
            Self::Postgres(name) => {
                let sql = "SELECT set_config('TimeZone', $1, false)";
                session
                    .all(&Statement::with_values(sql, vec![name.as_str().into()]))
                    .await
                    .map(drop)
            }
            Self::MySql(offset) => {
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
            Self::MySql(_) => Self::MySql(Offset::UTC).enter(session).await,
        }
    }

    /// Turns an instant as the session gives it into one as rows hold it.
    pub fn instant_to_utc(&self, cell: &mut Cell) {
        match self {
            Self::Utc => {}
            Self::Postgres(_) => shift(cell, SignedDuration::ZERO),
            Self::MySql(offset) => shift(cell, Offset::UTC.duration_since(*offset)),
        }
    }

    /// The other way round, for a parameter.
    pub fn express_instant(&self, cell: &mut Cell) {
        match (self, cell) {
            (Self::Postgres(_), Cell::Text(text)) if times::is_ordinary(text) => {
                text.push_str("+00");
            }
            (Self::MySql(offset), cell) => shift(cell, offset.duration_since(Offset::UTC)),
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
