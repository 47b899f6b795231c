//! SQL with its parameters, in one of the dialects.

use landfall_connections::System;
use serde::{Deserialize, Serialize};

use crate::{Cell, Column, Result, hive};

/// Stands for a backslash in a MySQL string, whose escaping depends on the session's settings.
pub const BACKSLASH_PLACEHOLDER: &str = "\0";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Dialect {
    MySql,
    Postgres,
    Sqlite,
    /// Also used for Spark. Has no parameters, and runs through beeline instead of a session.
    Hive,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Statement {
    pub sql: String,
    pub values: Vec<Cell>,
    pub kind: StatementKind,
    /// Where it starts in the rendered text.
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
    /// MySQL's routine or block, up to its first `;`. Only the server can tell if more must follow.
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

impl Dialect {
    pub fn of(connection: &str, scheme: &str) -> Result<Self> {
        Ok(match System::from_scheme(scheme) {
            Some(System::Hive) => Self::Hive,
            _ => match System::require_one_of(System::DATABASES, connection, scheme)? {
                System::MySql => Self::MySql,
                System::Postgres => Self::Postgres,
                _ => Self::Sqlite,
            },
        })
    }

    pub fn quote(self, name: &str) -> String {
        // SQLite would take a name in double quotes that it does not know for text.
        let quote = if self == Self::Postgres { "\"" } else { "`" };
        [quote, &name.replace(quote, &quote.repeat(2)), quote].concat()
    }

    /// Quotes `table` or `schema.table`.
    pub fn table(self, name: &str) -> String {
        name.trim().splitn(2, '.').map(|part| self.quote(part)).collect::<Vec<_>>().join(".")
    }

    pub fn column_list(self, columns: &[Column]) -> String {
        columns.iter().map(|column| self.quote(&column.name)).collect::<Vec<_>>().join(", ")
    }

    /// Puts SQL in parentheses. Its last line may be a comment.
    pub(crate) fn parenthesize(self, sql: &str) -> String {
        format!("({sql}{})", if self == Self::Hive { "" } else { "\n" })
    }
}

/// A WHERE clause under construction, with the parameters of the whole statement.
#[derive(Clone)]
pub(crate) struct Conditions {
    dialect: Dialect,
    parts: Vec<String>,
    values: Vec<Cell>,
}

impl Conditions {
    /// Only one of the user's `query` and `filter` is given, so its parameters keep their numbers.
    pub fn new(dialect: Dialect, query: Option<&Statement>, filter: Option<&Statement>) -> Self {
        let parts = Vec::from_iter(filter.map(|filter| dialect.parenthesize(&filter.sql)));
        let values = query.or(filter).map(|given| given.values.clone()).unwrap_or_default();
        Self { dialect, parts, values }
    }

    /// Binds a value and returns its placeholder. Placeholders must be used in binding order.
    pub fn bind(&mut self, value: Cell) -> String {
        if self.dialect == Dialect::Hive {
            return hive::literal(&value);
        }
        self.values.push(value);
        if self.dialect == Dialect::Postgres {
            format!("${}", self.values.len())
        } else {
            "?".into()
        }
    }

    pub fn add(&mut self, condition: String) {
        self.parts.push(condition);
    }

    pub fn compare(&mut self, column: &str, operator: &str, value: Cell) {
        let value = self.bind(value);
        self.add(format!("{} {operator} {value}", self.dialect.quote(column)));
    }

    /// Returns `head` followed by the WHERE clause.
    pub fn to_statement(&self, head: &str) -> Statement {
        let word = if self.parts.is_empty() { "" } else { " WHERE " };
        let sql = [head, word, &self.parts.join(" AND ")].concat();
        Statement::with_values(sql, self.values.clone())
    }
}
