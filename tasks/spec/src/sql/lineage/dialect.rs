//! The dialects whose scripts can be read.

use sqlparser::dialect::{
    ClickHouseDialect, GenericDialect, MySqlDialect, PostgreSqlDialect, SQLiteDialect,
};

use crate::sql::dialect::Dialect;

/// A dialect whose scripts can be read. Landfall runs only those of [`Dialect`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScriptDialect {
    Generic,
    Hive,
    Spark,
    MySql,
    Postgres,
    Sqlite,
    ClickHouse,
    Trino,
}

impl ScriptDialect {
    /// The dialect with the same quotes and comments, by which a script is split.
    pub(crate) fn lexing(self) -> Dialect {
        match self {
            Self::Hive | Self::Spark => Dialect::Hive,
            Self::ClickHouse => Dialect::ClickHouse,
            Self::Trino => Dialect::Trino,
            Self::MySql => Dialect::MySql,
            Self::Generic | Self::Postgres => Dialect::Postgres,
            Self::Sqlite => Dialect::Sqlite,
        }
    }

    pub(super) fn has_variables(self) -> bool {
        matches!(self, Self::Hive | Self::Spark)
    }

    pub(super) fn rules(self) -> &'static dyn sqlparser::dialect::Dialect {
        match self {
            // Hive quotes as MySQL does. sqlparser's own dialect for it has no backslash escapes.
            Self::Hive | Self::Spark | Self::MySql => &MySqlDialect {},
            Self::Postgres => &PostgreSqlDialect {},
            Self::Sqlite => &SQLiteDialect {},
            Self::ClickHouse => &ClickHouseDialect {},
            Self::Generic | Self::Trino => &GenericDialect {},
        }
    }
}

impl From<Dialect> for ScriptDialect {
    fn from(dialect: Dialect) -> Self {
        match dialect {
            Dialect::MySql => Self::MySql,
            Dialect::Postgres => Self::Postgres,
            Dialect::Sqlite => Self::Sqlite,
            Dialect::ClickHouse => Self::ClickHouse,
            Dialect::Trino => Self::Trino,
            Dialect::Hive => Self::Hive,
        }
    }
}
