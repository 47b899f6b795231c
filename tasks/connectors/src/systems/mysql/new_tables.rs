//! The tables that copies create in MySQL and MariaDB.

use landfall_spec::sql::Dialect;

use crate::database::{NewColumn, TABLE_COMMENT, TableRules};
use crate::{Column, ColumnType};

pub const TABLE_RULES: TableRules = TableRules {
    column_type,
    create: |table| {
        format!(
            "CREATE TABLE {} ({}) ENGINE = InnoDB ROW_FORMAT = DYNAMIC \
             CHARACTER SET utf8mb4 COLLATE utf8mb4_bin COMMENT '{TABLE_COMMENT}'",
            table.name,
            table.elements()
        )
    },
    comment_query: "
        SELECT CAST(table_comment AS CHAR) FROM information_schema.tables
        WHERE table_name = ? AND table_schema = COALESCE(?, DATABASE())",
};

const MAX_KEY_BYTES: usize = 3072;
/// What the columns of varying length may take of a row's 65,535 bytes.
const MAX_ROW_BYTES: usize = 60_000;
/// What they may take of the 8,126 bytes that InnoDB keeps in the row's page.
const MAX_PAGE_BYTES: usize = 7000;
/// InnoDB can move only a column of at least this many characters to another page.
const MIN_OFF_PAGE_LENGTH: usize = 64;
const CHARACTER_BYTES: usize = 4;
/// Tells keys apart by case, accents and trailing spaces. Each server reads only its own comment.
const EXACT_COLLATION: &str =
    "/*!80017 COLLATE utf8mb4_0900_bin */ /*M!100202 COLLATE utf8mb4_nopad_bin */";

fn column_type(column: &NewColumn<'_>) -> Result<String, &'static str> {
    let declared = column.declared_in(Dialect::MySql);
    let type_name = column.source.type_name.as_str();
    let is_mysql = column.source_dialect == Some(Dialect::MySql);
    let name = match column.kind() {
        // MySQL's JSON rounds numbers that other stores keep.
        ColumnType::Json if is_mysql => "json".to_owned(),
        ColumnType::Text(_) | ColumnType::Json | ColumnType::Untyped | ColumnType::Any => {
            text_type(column)?
        }
        ColumnType::Bytes
            if declared.is_some() && ColumnType::geometry_code(type_name).is_some() =>
        {
            type_name.replace("geomcollection", "geometrycollection")
        }
        ColumnType::Bytes if column.is_key() => format!("varbinary({})", key_bytes(column)?),
        ColumnType::Bytes => "longblob".to_owned(),
        // TIMESTAMP ends in 2038, but DATETIME cannot tell the two readings of a repeated hour apart.
        ColumnType::Instant(digits) if column.is_utc && !is_mysql => {
            format!("datetime({})", digits.min(6))
        }
        // Without a default, older servers set such a column to the time of each update.
        ColumnType::Instant(digits) if column.is_key() => {
            format!("timestamp({0}) DEFAULT CURRENT_TIMESTAMP({0})", digits.min(6))
        }
        ColumnType::Instant(digits) => format!("timestamp({})", digits.min(6)),
        _ if let Some(declared) = declared => declared.to_owned(),
        ColumnType::Boolean => "boolean".to_owned(),
        ColumnType::Integer(..=16) => "smallint".to_owned(),
        ColumnType::Integer(..=32) => "int".to_owned(),
        ColumnType::Integer(_) => "bigint".to_owned(),
        ColumnType::Unsigned => "bigint unsigned".to_owned(),
        // MySQL prints only six digits of a FLOAT.
        ColumnType::Float | ColumnType::Double => "double".to_owned(),
        ColumnType::Decimal(Some((precision @ ..=65, scale @ ..=30))) => {
            format!("decimal({precision},{scale})")
        }
        ColumnType::Decimal(Some(_)) => {
            return Err("MySQL's decimals have at most 65 digits, and 30 after the point");
        }
        ColumnType::Decimal(None) | ColumnType::Number => "decimal(65,30)".to_owned(),
        ColumnType::Date => "date".to_owned(),
        ColumnType::Time(digits) => format!("time({})", digits.min(6)),
        ColumnType::DateTime(digits) => format!("datetime({})", digits.min(6)),
    };
    Ok(format!("{name} {}", if column.is_key() { "NOT NULL" } else { "NULL" }))
}

fn text_type(column: &NewColumn<'_>) -> Result<String, &'static str> {
    if column.is_key() {
        return Ok(format!("varchar({}) {EXACT_COLLATION}", key_bytes(column)? / CHARACTER_BYTES));
    }
    let fits = |length: usize, room| length * CHARACTER_BYTES * column.column_count <= room;
    let length = match column.kind() {
        ColumnType::Text(Some(length)) if fits(length, MAX_PAGE_BYTES) => Some(length),
        ColumnType::Text(length) => length.map(|length| length.max(MIN_OFF_PAGE_LENGTH)),
        _ => None,
    };
    // Naming the character set gives the column the server's usual collation, not the table's.
    Ok(match length.filter(|&length| fits(length, MAX_ROW_BYTES)) {
        Some(length) => format!("varchar({length}) CHARACTER SET utf8mb4"),
        None => "longtext CHARACTER SET utf8mb4".to_owned(),
    })
}

/// Returns the size of a key's column. Those of unlimited length share what the others leave.
fn key_bytes(column: &NewColumn<'_>) -> Result<usize, &'static str> {
    let size = |source: &Column| match (NewColumn { source, ..*column }).kind() {
        ColumnType::Text(length) => length.map(|length| length * CHARACTER_BYTES),
        ColumnType::Bytes => source.length(),
        ColumnType::Json | ColumnType::Untyped | ColumnType::Any => None,
        ColumnType::Decimal(_) | ColumnType::Number => Some(30),
        _ => Some(8),
    };
    let unlimited = column.key.iter().filter(|part| size(part).is_none()).count();
    let needed = column.key.iter().filter_map(size).sum::<usize>();
    if needed + unlimited * CHARACTER_BYTES > MAX_KEY_BYTES {
        return Err("MySQL's keys have at most 3,072 bytes, which is 768 characters");
    }
    Ok(size(column.source).unwrap_or_else(|| (MAX_KEY_BYTES - needed) / unlimited))
}
