//! One value on its way to or from a database.

use serde::{Deserialize, Serialize};

/// Dates, JSON and every other type travel as the text that the database prints for them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Cell {
    Null,
    Flag(bool),
    Integer(i64),
    Real(f64),
    /// A number that is kept as its digits, so that none is lost.
    Decimal(String),
    Text(String),
    Bytes(Vec<u8>),
}

impl Cell {
    /// For people to read. NULL has no text.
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

    pub fn is_number(&self) -> bool {
        matches!(self, Self::Integer(_) | Self::Real(_) | Self::Decimal(_))
    }

    /// About how many bytes it takes.
    pub fn size(&self) -> usize {
        8 + match self {
            Self::Decimal(text) | Self::Text(text) => text.len(),
            Self::Bytes(bytes) => bytes.len(),
            _ => 0,
        }
    }

    /// What a database holds as text need not be valid, and then stays bytes.
    pub fn from_text(bytes: &[u8]) -> Self {
        str::from_utf8(bytes).map_or_else(|_| Self::Bytes(bytes.to_vec()), Self::from)
    }
}

impl From<&str> for Cell {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}
