//! A single value read from or written to a store.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde::{Deserialize, Serialize};

/// Dates, JSON and other types are held as SQL text. An instant is in UTC, with no offset.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Cell {
    Null,
    Flag(bool),
    Integer(i64),
    Real(f64),
    /// A number stored as its digits, so that no precision is lost.
    Decimal(String),
    Text(String),
    Bytes(Vec<u8>),
}

impl Cell {
    /// Returns the value for display, or `None` for NULL.
    pub fn text(&self) -> Option<String> {
        Some(match self {
            Self::Null => return None,
            Self::Flag(flag) => flag.to_string(),
            Self::Integer(number) => number.to_string(),
            Self::Real(number) => number.to_string(),
            Self::Decimal(text) | Self::Text(text) => text.clone(),
            Self::Bytes(bytes) => format!("0x{}", hex::encode(bytes)),
        })
    }

    /// Returns the value for a text file, with bytes in base64.
    pub fn into_file_text(self) -> Option<String> {
        match self {
            Self::Decimal(text) | Self::Text(text) => Some(text),
            Self::Bytes(bytes) => Some(BASE64_STANDARD.encode(bytes)),
            other => other.text(),
        }
    }

    pub fn unsigned(number: u64) -> Self {
        i64::try_from(number).map_or_else(|_| Self::Decimal(number.to_string()), Self::Integer)
    }

    /// Stores NaN and infinities as text, since SQLite turns NaN into NULL and JSON lacks them.
    #[inline]
    pub fn real(number: f64) -> Self {
        match number {
            _ if number.is_finite() => Self::Real(number),
            _ => Self::Decimal(number.to_string().replace("inf", "Infinity")),
        }
    }

    /// Converts via the shortest decimal form, so that 0.1 does not become 0.10000000149.
    pub fn float(number: f32) -> Self {
        Self::real(number.to_string().parse().unwrap_or(f64::NAN))
    }

    pub fn is_number(&self) -> bool {
        matches!(self, Self::Integer(_) | Self::Real(_) | Self::Decimal(_))
    }

    /// Returns the approximate size in bytes.
    #[inline]
    pub fn size(&self) -> usize {
        8 + match self {
            Self::Decimal(text) | Self::Text(text) => text.len(),
            Self::Bytes(bytes) => bytes.len(),
            _ => 0,
        }
    }

    /// Decodes UTF-8. Invalid text, which a database may hold, stays as bytes.
    #[inline]
    pub fn from_text(bytes: &[u8]) -> Self {
        str::from_utf8(bytes).map_or_else(|_| Self::Bytes(bytes.to_vec()), Self::from)
    }
}

impl From<&str> for Cell {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}
