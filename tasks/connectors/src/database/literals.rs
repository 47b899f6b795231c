//! Writes the values of our own statements as literals, for systems that take no parameters.

use std::borrow::Cow;

use landfall_spec::sql::{Dialect, Statement, hive};

use crate::row::digits::Digits;
use crate::row::times;
use crate::{Cell, Column, ColumnType};

/// Returns a literal that can be compared with `column`. An instant with no offset is in UTC.
pub fn literal(dialect: Dialect, value: &Cell, column: &Column) -> String {
    if dialect == Dialect::Hive {
        return hive::literal(value);
    }
    let Some(text) = value.text() else { return "NULL".to_owned() };
    let is_trino = dialect == Dialect::Trino;
    if let Cell::Bytes(bytes) = value {
        return format!(
            "{}('{}')",
            if is_trino { "from_hex" } else { "unhex" },
            hex::encode(bytes)
        );
    }
    let number = Digits::parse(&text).filter(|_| column.kind.is_number());
    match (column.kind, number, times::parse(&text).map(|(time, _)| time)) {
        (ColumnType::Float | ColumnType::Double, Some(number), _) => format!("{number}e0"),
        (ColumnType::Integer(_), Some(number), _) => number.to_string(),
        (_, Some(number), _) if is_trino => format!("DECIMAL '{number}'"),
        // ClickHouse would read a fraction, or more than 64 bits, as a double.
        (ColumnType::Decimal(size), Some(number), _) => {
            let bits = if size.is_some_and(|(digits, _)| digits > 38) { 256 } else { 128 };
            format!("toDecimal{bits}('{number}', {})", number.fraction.len())
        }
        (_, Some(number), _) => number.to_string(),
        (ColumnType::Date, _, Some(time)) if is_trino => format!("DATE '{}'", time.date()),
        (ColumnType::Date, _, Some(time)) => format!("'{}'", time.date()),
        (ColumnType::DateTime(_), _, Some(time)) => format!("TIMESTAMP '{}'", times::text(time)),
        (ColumnType::Instant(_), _, Some(time)) if is_trino => {
            format!("TIMESTAMP '{} UTC'", times::text(time))
        }
        (ColumnType::Instant(0), _, Some(time)) => {
            format!("toDateTime('{}', 'UTC')", time.strftime("%Y-%m-%d %H:%M:%S"))
        }
        (ColumnType::Instant(digits), _, Some(time)) => {
            format!("toDateTime64('{}', {digits}, 'UTC')", times::text(time))
        }
        (ColumnType::Text(_), ..) => dialect.string(&text),
        _ if is_trino && !column.declared.is_empty() => {
            format!("CAST({} AS {})", dialect.string(&text), column.declared)
        }
        _ => dialect.string(&text),
    }
}

/// Returns a statement's SQL with each `$1`, `$2` and so on replaced. Only catalogue queries have
/// values.
pub fn with_literals(dialect: Dialect, statement: &Statement) -> Cow<'_, str> {
    if statement.values.is_empty() {
        return statement.sql.as_str().into();
    }
    let mut parts = statement.sql.split('$');
    let mut sql = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let value = &statement.values[usize::from(part.as_bytes()[0] - b'1')];
        sql.extend([&literal(dialect, value, &Column::default()), &part[1..]]);
    }
    sql.into()
}
