//! The tables that copies create in SQLite.

use landfall_spec::sql::Dialect;

use crate::ColumnType;
use crate::database::{NewColumn, TABLE_COMMENT, TableRules};

pub const TABLE_RULES: TableRules = TableRules {
    column_type,
    create: |table| {
        format!("CREATE TABLE {} (/* {TABLE_COMMENT} */ {})", table.name, table.elements())
    },
    comment_query: "SELECT sql FROM sqlite_schema WHERE name = ?1 COLLATE NOCASE AND ?2 = 'main'",
};

/// A double keeps every decimal number of this many digits.
const DOUBLE_DIGITS: usize = 15;

fn column_type(column: &NewColumn<'_>) -> Result<String, &'static str> {
    let name = match (column.declared_in(Dialect::Sqlite), column.kind()) {
        // An INTEGER PRIMARY KEY replaces NULL with a number, so only a source's key becomes one.
        (_, ColumnType::Integer(_)) if column.is_key() && !column.source.is_key => "BIGINT",
        // Outside a STRICT table, ANY turns text into numbers.
        (Some(declared), _) if !declared.eq_ignore_ascii_case("any") => declared,
        (_, ColumnType::Any) if column.source_dialect == Some(Dialect::Sqlite) => "",
        (_, ColumnType::Boolean) => "BOOLEAN",
        (_, ColumnType::Integer(_)) => "INTEGER",
        (_, ColumnType::Float | ColumnType::Double) => "REAL",
        (_, ColumnType::Number | ColumnType::Decimal(Some((..=DOUBLE_DIGITS, _)))) => "NUMERIC",
        (_, ColumnType::Bytes) => "BLOB",
        (_, ColumnType::Date) => "DATE",
        (_, ColumnType::Time(_)) => "TIME",
        (_, ColumnType::DateTime(_) | ColumnType::Instant(_)) => "DATETIME",
        _ => "TEXT",
    };
    Ok(format!("{name}{}", if column.is_key() { " NOT NULL" } else { "" }))
}
