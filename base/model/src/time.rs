//! Instants and durations in whole milliseconds, cheap enough for the simulation's inner loop.

use std::fmt;
use std::ops::{Add, Sub};

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

/// An instant, in milliseconds since the Unix epoch.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Moment(pub i64);

/// A length of time, in milliseconds.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Millis(pub i64);

/// One firing of a workflow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tick {
    pub at: Moment,
    pub period_start: Moment,
    /// Equals `at`, except for runs that were not started by a schedule tick.
    pub period_end: Moment,
    /// The business date.
    pub ds: Date,
}

impl Moment {
    /// Converts to a `Timestamp`, clamped to its supported range.
    pub fn timestamp(self) -> Timestamp {
        let nearest = if self.0 < 0 { Timestamp::MIN } else { Timestamp::MAX };
        Timestamp::from_millisecond(self.0).unwrap_or(nearest)
    }

    /// The local date in `zone`.
    pub fn date(self, zone: &TimeZone) -> Date {
        zone.to_datetime(self.timestamp()).date()
    }

    /// RFC 3339, with the offset that `zone` has at this instant.
    pub fn rfc3339(self, zone: &TimeZone) -> String {
        let timestamp = self.timestamp();
        timestamp.display_with_offset(zone.to_offset(timestamp)).to_string()
    }
}

impl From<Timestamp> for Moment {
    fn from(timestamp: Timestamp) -> Self {
        Self(timestamp.as_millisecond())
    }
}

impl Millis {
    pub const ZERO: Self = Self(0);

    pub const fn seconds(count: i64) -> Self {
        Self(count * 1000)
    }

    pub const fn minutes(count: i64) -> Self {
        Self::seconds(count * 60)
    }

    pub const fn hours(count: i64) -> Self {
        Self::minutes(count * 60)
    }

    pub const fn days(count: i64) -> Self {
        Self::hours(count * 24)
    }

    pub fn from_seconds(seconds: f64) -> Self {
        Self((seconds * 1000.0).round() as i64)
    }

    /// Converts to a `Duration`, clamping negative values to zero.
    pub fn duration(self) -> std::time::Duration {
        std::time::Duration::from_millis(self.0.max(0).unsigned_abs())
    }

    pub fn as_seconds(self) -> f64 {
        self.0 as f64 / 1000.0
    }
}

/// The two largest units, as in `1h 05m`.
impl fmt::Display for Millis {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = if self.0 < 0 { "-" } else { "" };
        let millis = self.0.unsigned_abs();
        let (large, small, [large_unit, small_unit]) = match millis.saturating_add(500) / 1000 {
            _ if (1..1000).contains(&millis) => return write!(formatter, "{sign}{millis}ms"),
            seconds @ ..60 => (seconds, 0, ['s', ' ']),
            seconds @ ..3600 => (seconds / 60, seconds % 60, ['m', 's']),
            seconds @ ..86_400 => (seconds / 3600, seconds / 60 % 60, ['h', 'm']),
            seconds => (seconds / 86_400, seconds / 3600 % 24, ['d', 'h']),
        };
        match small {
            0 => write!(formatter, "{sign}{large}{large_unit}"),
            _ => write!(formatter, "{sign}{large}{large_unit} {small:02}{small_unit}"),
        }
    }
}

impl Add<Millis> for Moment {
    type Output = Self;

    #[inline]
    fn add(self, length: Millis) -> Self {
        Self(self.0.saturating_add(length.0))
    }
}

impl Sub<Millis> for Moment {
    type Output = Self;

    #[inline]
    fn sub(self, length: Millis) -> Self {
        Self(self.0.saturating_sub(length.0))
    }
}

impl Sub for Moment {
    type Output = Millis;

    #[inline]
    fn sub(self, earlier: Self) -> Millis {
        Millis(self.0.saturating_sub(earlier.0))
    }
}
