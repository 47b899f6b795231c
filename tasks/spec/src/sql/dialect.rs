//! The dialects of SQL, and how each writes names and parameters.

use landfall_connections::{System, Target};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Dialect {
    MySql,
    Postgres,
    Sqlite,
    ClickHouse,
    Trino,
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
                System::ClickHouse => Self::ClickHouse,
                System::Trino => Self::Trino,
                _ => Self::Sqlite,
            },
        })
    }

    pub fn parameter_style(self) -> ParameterStyle {
        match self {
            Self::Postgres => ParameterStyle::Numbered,
            Self::MySql | Self::Sqlite => ParameterStyle::Positional,
            Self::Hive | Self::ClickHouse | Self::Trino => ParameterStyle::Literal,
        }
    }

    pub fn quote(self, name: &str) -> String {
        if self == Self::ClickHouse {
            return format!("`{}`", name.replace('\\', r"\\").replace('`', r"\`"));
        }
        // SQLite treats an unknown double-quoted name as a string.
        let quote = if matches!(self, Self::Postgres | Self::Trino) { "\"" } else { "`" };
        [quote, &name.replace(quote, &quote.repeat(2)), quote].concat()
    }

    /// Quotes `table`, `schema.table` or, in Trino, `catalog.schema.table`.
    pub fn table(self, name: &str) -> String {
        let parts = if self == Self::Trino { 3 } else { 2 };
        name.trim().splitn(parts, '.').map(|part| self.quote(part)).collect::<Vec<_>>().join(".")
    }

    /// Quotes text for ClickHouse, Trino or SQLite, in which no setting changes how it is read.
    pub fn string(self, text: &str) -> String {
        match self {
            Self::ClickHouse => format!("'{}'", text.replace('\\', r"\\").replace('\'', r"\'")),
            _ => format!("'{}'", text.replace('\'', "''")),
        }
    }

    /// Wraps SQL in parentheses, allowing for a comment on its last line.
    pub fn parenthesize(self, sql: &str) -> String {
        format!("({sql}{})", if self == Self::Hive { "" } else { "\n" })
    }
}
