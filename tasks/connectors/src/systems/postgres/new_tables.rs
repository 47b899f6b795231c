//! The tables that copies create in PostgreSQL.

use landfall_spec::sql::Dialect;

use crate::ColumnType;
use crate::database::{MAX_POSTGRES_NAME_BYTES, NewColumn, TABLE_COMMENT, TableRules};

pub const TABLE_RULES: TableRules = TableRules {
    column_type,
    create: |table| {
        let (name, elements) = (table.name, table.elements());
        format!("CREATE TABLE {name} ({elements}); COMMENT ON TABLE {name} IS '{TABLE_COMMENT}'")
    },
    comment_query: "SELECT obj_description(to_regclass($1), 'pg_class')",
};

/// The first words of the types that every server has. The sink may lack an enum or an extension.
const BUILT_IN_TYPES: &str = "bigint bit boolean box bytea character cidr circle date daterange \
    double inet int4range int8range integer interval json jsonb line lseg macaddr macaddr8 money \
    numeric numrange oid path pg_lsn point polygon real smallint text time timestamp tsquery \
    tsrange tstzrange tsvector uuid xml";

fn column_type(column: &NewColumn<'_>) -> Result<String, &'static str> {
    if column.source.name.len() > MAX_POSTGRES_NAME_BYTES {
        return Err("PostgreSQL would cut its name to 63 bytes");
    }
    let is_built_in = |declared: &&str| {
        let word = declared.split(['(', ' ', '[']).next();
        BUILT_IN_TYPES.split(' ').any(|known| Some(known) == word)
    };
    if let Some(declared) = column.declared_in(Dialect::Postgres).filter(is_built_in) {
        return Ok(declared.to_owned());
    }
    let has_durations = column.source_dialect == Some(Dialect::MySql);
    Ok(match column.kind() {
        ColumnType::Boolean => "boolean".to_owned(),
        ColumnType::Integer(..=16) => "smallint".to_owned(),
        ColumnType::Integer(..=32) => "integer".to_owned(),
        ColumnType::Integer(_) => "bigint".to_owned(),
        ColumnType::Unsigned => "numeric(20,0)".to_owned(),
        ColumnType::Float => "real".to_owned(),
        ColumnType::Double => "double precision".to_owned(),
        ColumnType::Decimal(Some((precision, scale))) => format!("numeric({precision},{scale})"),
        ColumnType::Decimal(None) | ColumnType::Number => "numeric".to_owned(),
        ColumnType::Text(Some(length @ 1..)) => format!("varchar({length})"),
        ColumnType::Bytes => "bytea".to_owned(),
        // `jsonb` would drop repeated keys, and refuses `\u0000`.
        ColumnType::Json if column.source.type_name != "jsonb" => "json".to_owned(),
        ColumnType::Json => "jsonb".to_owned(),
        ColumnType::Date => "date".to_owned(),
        ColumnType::Time(_) if has_durations => "interval".to_owned(),
        ColumnType::Time(_) => "time".to_owned(),
        ColumnType::DateTime(_) => "timestamp".to_owned(),
        ColumnType::Instant(_) => "timestamptz".to_owned(),
        ColumnType::Text(_) | ColumnType::Untyped | ColumnType::Any => "text".to_owned(),
    })
}
