//! Trino's SQL, and the tables that copies create in it.

use landfall_spec::sql::Dialect;

use super::values::RULES;
use crate::ColumnType;
use crate::database::{NewColumn, Profile, TABLE_COMMENT, TableRules, upserts_by_key};

pub static PROFILE: Profile = Profile {
    values: RULES,
    // Trino has no keys, so a copy marks those of its own tables with a comment.
    tables_query: "
        SELECT table_schema, table_name, IF(table_schema = current_schema, 1, 0)
        FROM information_schema.tables
        WHERE table_type = 'BASE TABLE' AND table_schema <> 'information_schema'",
    columns_query: r"
        SELECT column_name, regexp_extract(type_name, '\w+'),
            IF(remarks = 'Key of a Landfall sync', 1, 0), type_name, ''
        FROM system.jdbc.columns
        WHERE table_name = $1 AND table_schem = coalesce($2, current_schema)
            AND table_cat = coalesce($3, current_catalog)
        ORDER BY ordinal_position",
    begin: "START TRANSACTION",
    begin_read_only: "START TRANSACTION READ ONLY",
    detect_open_transaction: "START TRANSACTION",
    short_lock_timeout: "SET SESSION query_max_run_time = '10s'",
    ..Profile::staged(Dialect::Trino, TABLE_RULES)
};

const TABLE_RULES: TableRules = TableRules {
    column_type,
    create: |table| {
        format!("CREATE TABLE {} ({}) COMMENT '{TABLE_COMMENT}'", table.name, table.columns)
    },
    comment_query: "
        SELECT comment FROM system.metadata.table_comments
        WHERE table_name = $1 AND schema_name = coalesce($2, current_schema)
            AND catalog_name = coalesce($3, current_catalog)",
};

/// Uses only the types that Iceberg has too.
fn column_type(column: &NewColumn<'_>) -> Result<String, &'static str> {
    let has_durations = column.source_dialect == Some(Dialect::MySql);
    let name = match column.kind() {
        ColumnType::Boolean => "boolean",
        ColumnType::Integer(..=32) => "integer",
        ColumnType::Integer(_) => "bigint",
        ColumnType::Unsigned => "decimal(20, 0)",
        ColumnType::Float => "real",
        ColumnType::Double => "double",
        ColumnType::Decimal(Some((digits @ ..=38, scale))) => {
            &format!("decimal({digits}, {scale})")
        }
        ColumnType::Bytes => "varbinary",
        ColumnType::Date => "date",
        ColumnType::Time(_) if !has_durations => "time(6)",
        ColumnType::DateTime(_) => "timestamp(6)",
        ColumnType::Instant(_) => "timestamp(6) with time zone",
        _ => "varchar",
    };
    let is_key = column.is_key() && upserts_by_key(column.sink);
    Ok(format!("{name}{}", if is_key { " COMMENT 'Key of a Landfall sync'" } else { "" }))
}

/// Returns the table, the schema and the catalog of a name, as the catalogue spells them.
pub fn name_parts(name: &str) -> [Option<String>; 3] {
    let mut parts: Vec<_> = name.trim().splitn(3, '.').map(str::to_lowercase).collect();
    [parts.pop(), parts.pop(), parts.pop()]
}
