//! SQL without a database: dialects, values, and the statements and tables of a user's script.

mod cell;
mod column_type;
mod dialect;
pub mod hive;
mod lineage;
mod literals;
mod outline;
mod script;
mod split;
mod statement;
mod tokens;

pub use self::cell::Cell;
pub use self::column_type::ColumnType;
pub use self::dialect::{Dialect, ParameterStyle};
pub use self::lineage::{FoundTables, ScriptDialect, find_tables};
pub(crate) use self::lineage::{Session, UNRESOLVED, VARYING};
pub(crate) use self::outline::Outline;
pub use self::outline::{Access, TableUse, first_word};
pub(crate) use self::split::{SplitError, condition, query, sample_statements, statements};
pub use self::statement::{BACKSLASH_PLACEHOLDER, Statement, StatementKind};
