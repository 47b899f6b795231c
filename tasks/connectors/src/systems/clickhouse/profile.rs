//! ClickHouse's SQL, and the tables that copies create in it.

use landfall_spec::sql::Dialect;

use super::types::{Type, without_wrappers};
use crate::ColumnType;
use crate::database::{NewColumn, NewTable, Profile, TABLE_COMMENT, TableRules, upserts_by_key};

pub static PROFILE: Profile = profile(|column| column_type(column, false));
/// For versions before 22, which may lack `Bool`, `Date32`, `DateTime64` and `Decimal256`.
pub static OLD_PROFILE: Profile = profile(|column| column_type(column, true));

const fn profile(column_type: fn(&NewColumn<'_>) -> Result<String, &'static str>) -> Profile {
    let comment_query = "
        SELECT comment FROM system.columns
        WHERE table = $1 AND database = coalesce($2, currentDatabase())";
    Profile {
        // A sorting key identifies a row only where the engine replaces rows.
        tables_query: "
            SELECT database, name, database = currentDatabase() FROM system.tables
            WHERE engine NOT LIKE '%View' AND name NOT LIKE '.inner%' AND database != 'system'",
        columns_query: r"
            SELECT name, extract(type, '^(?:Nullable\\(|LowCardinality\\()*(\\w+)'),
                is_in_sorting_key AND table IN (
                    SELECT name FROM system.tables
                    WHERE name = $1 AND database = coalesce($2, currentDatabase())
                        AND engine LIKE '%ReplacingMergeTree'),
                type, if(default_kind IN ('MATERIALIZED', 'ALIAS'), 'computed', '')
            FROM system.columns
            WHERE table = $1 AND database = coalesce($2, currentDatabase())
                AND default_kind != 'EPHEMERAL'",
        begin: "BEGIN TRANSACTION",
        begin_read_only: READ_ONLY,
        short_lock_timeout: "SET max_execution_time = 10",
        ..Profile::staged(Dialect::ClickHouse, TableRules { column_type, create, comment_query })
    }
}

pub const READ_ONLY: &str = "SET readonly = 2";

fn create(table: &NewTable<'_>) -> String {
    let NewTable { name, columns, key, sink } = table;
    let replaces_rows = !key.is_empty() && upserts_by_key(sink);
    let engine = if replaces_rows { "ReplacingMergeTree" } else { "MergeTree" };
    // The copy may spell a column's name in another case than the definition does.
    let spelled = |name: &String| {
        let quoted = Dialect::ClickHouse.quote(name);
        let at = columns.to_ascii_lowercase().find(&quoted.to_ascii_lowercase());
        at.map_or(quoted.clone(), |at| columns[at..at + quoted.len()].to_owned())
    };
    // A key must stay in one partition.
    let partition =
        sink.partition.keys().map(spelled).filter(|name| !replaces_rows || key.contains(name));
    let partition = match partition.collect::<Vec<_>>().join(", ") {
        names if names.is_empty() => names,
        names => format!(" PARTITION BY ({names})"),
    };
    let order = if key.is_empty() { "tuple()".to_owned() } else { format!("({key})") };
    // The comment is the last column's, because old versions have none for a table.
    format!(
        "CREATE TABLE {name} ({columns} COMMENT '{TABLE_COMMENT}') ENGINE = {engine}{partition} ORDER BY {order}"
    )
}

fn column_type(column: &NewColumn<'_>, is_old: bool) -> Result<String, &'static str> {
    let own = Some(without_wrappers(&column.source.declared));
    let own = own.filter(|_| column.source_dialect == Some(Dialect::ClickHouse));
    let zone = Dialect::ClickHouse.string(column.zone);
    let name = match (own.and_then(|own| Some((own, Type::parse(own, is_old)?))), column.kind()) {
        (Some((own, Type::Array(_) | Type::Tuple(_) | Type::Map(_))), _) => {
            return Ok(own.to_owned());
        }
        (Some((own, _)), _) => own.to_owned(),
        (_, ColumnType::Boolean) => if is_old { "UInt8" } else { "Bool" }.to_owned(),
        (_, ColumnType::Integer(bits)) => format!("Int{}", bits.next_power_of_two().clamp(8, 64)),
        (_, ColumnType::Unsigned) => "UInt64".to_owned(),
        (_, ColumnType::Float) => "Float32".to_owned(),
        (_, ColumnType::Double) => "Float64".to_owned(),
        (_, ColumnType::Decimal(Some((digits, scale))))
            if digits <= if is_old { 38 } else { 76 } =>
        {
            format!("Decimal({digits}, {scale})")
        }
        (_, ColumnType::Date) => if is_old { "Date" } else { "Date32" }.to_owned(),
        (_, ColumnType::DateTime(0) | ColumnType::Instant(0)) if is_old => {
            format!("DateTime({zone})")
        }
        (_, ColumnType::DateTime(digits) | ColumnType::Instant(digits)) if !is_old => {
            format!("DateTime64({}, {zone})", digits.min(9))
        }
        _ => "String".to_owned(),
    };
    let mut partition = column.sink.partition.keys();
    let is_partition = partition.any(|name| name.eq_ignore_ascii_case(&column.source.name));
    Ok(if column.is_key() || is_partition { name } else { format!("Nullable({name})") })
}
