//! The dialects of SQL, and how each writes names and parameters.

use landfall_connections::{System, Target};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Dialect {
    MySql,
    Postgres,
    Sqlite,
    /// Also used for Spark. Has no parameters, and runs through beeline instead of a session.
    Hive,
}

/// How a statement refers to its values.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ParameterStyle {
    /// `$1`, `$2` and so on.
    Numbered,
    /// `?`, in the order of the text.
    Positional,
    /// There are no parameters, so values are written as literals.
    Literal,
}

impl Dialect {
    pub fn of(target: &Target) -> Result<Self, String> {
        Self::of_scheme(&target.name, target.scheme())
    }

    pub fn of_scheme(connection: &str, scheme: &str) -> Result<Self, String> {
        Ok(match System::from_scheme(scheme) {
            Some(System::Hive) => Self::Hive,
            _ => match System::require_one_of(System::DATABASES, connection, scheme)? {
                System::MySql => Self::MySql,
                System::Postgres => Self::Postgres,
                _ => Self::Sqlite,
            },
        })
    }

    pub fn parameter_style(self) -> ParameterStyle {
        match self {
            Self::Postgres => ParameterStyle::Numbered,
            Self::MySql | Self::Sqlite => ParameterStyle::Positional,
            Self::Hive => ParameterStyle::Literal,
        }
    }

    pub fn quote(self, name: &str) -> String {
        // SQLite treats an unknown double-quoted name as a string.
        let quote = if self == Self::Postgres { "\"" } else { "`" };
        [quote, &name.replace(quote, &quote.repeat(2)), quote].concat()
    }

    /// Quotes `table` or `schema.table`.
    pub fn table(self, name: &str) -> String {
        name.trim().splitn(2, '.').map(|part| self.quote(part)).collect::<Vec<_>>().join(".")
    }

    /// Wraps SQL in parentheses, allowing for a comment on its last line.
    pub fn parenthesize(self, sql: &str) -> String {
        format!("({sql}{})", if self == Self::Hive { "" } else { "\n" })
    }
}
