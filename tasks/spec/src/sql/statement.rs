//! An SQL statement with its parameters.

use serde::{Deserialize, Serialize};

use super::cell::Cell;

/// Stands for a backslash in a MySQL string, whose escaping depends on the session's settings.
pub const BACKSLASH_PLACEHOLDER: &str = "\0";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Statement {
    pub sql: String,
    pub values: Vec<Cell>,
    pub kind: StatementKind,
    /// The starting line in the rendered text.
    pub line: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum StatementKind {
    /// Returns a result set, possibly empty.
    Query,
    /// The database counts the rows that it changes.
    Change,
    /// PostgreSQL's `COPY … FROM STDIN`. Its one value is the text of the rows.
    Load,
    /// A MySQL routine or block, up to its first `;`. Only the server can tell if it is complete.
    Compound,
    Other,
}

impl Statement {
    pub fn plain(sql: impl Into<String>) -> Self {
        Self::with_values(sql, Vec::new())
    }

    pub fn with_values(sql: impl Into<String>, values: Vec<Cell>) -> Self {
        Self { sql: sql.into(), values, kind: StatementKind::Other, line: 1 }
    }
}
