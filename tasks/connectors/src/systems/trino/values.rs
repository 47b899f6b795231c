//! Reads Trino's values from its JSON, and writes them as text that it casts.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use jiff::fmt::temporal::DateTimeParser;
use landfall_spec::sql::Dialect;

use crate::database::{local_to_utc, refusal};
use crate::row::{Checked, ValueRules, reject_if, times};
use crate::systems::mysql::keeps_json_numbers;
use crate::{Cell, Column, ColumnType};

pub const RULES: ValueRules =
    ValueRules { check, native_types_are_text: true, ..ValueRules::PLAIN };

fn check(cell: &Cell, from: &Column, to: &Column) -> Checked {
    let Cell::Text(text) = cell else { return Ok(()) };
    match to.type_name.as_str() {
        // Padding in another database's CHAR is not part of the value.
        "char" => reject_if(
            text.ends_with(' ') && !matches!(from.type_name.as_str(), "bpchar" | "char"),
            "the spaces at its end would be lost",
        ),
        "json" => reject_if(!keeps_json_numbers(text), "a number in it would be rounded"),
        "uuid" => reject_if(
            !text.split('-').map(str::len).eq([8, 4, 4, 4, 12])
                || !text.bytes().all(|byte| byte == b'-' || byte.is_ascii_hexdigit()),
            "it is not a UUID",
        ),
        _ => Ok(()),
    }
}

/// Reads a value. For a copy, an instant is converted to UTC.
pub fn cell(json: &str, column: &Column, is_copy: bool) -> sqlx::Result<Cell> {
    let text = match json {
        "null" => return Ok(Cell::Null),
        _ if json.starts_with('"') => {
            serde_json::from_str(json).map_err(|error| refusal(error.to_string()))?
        }
        _ => json.to_owned(),
    };
    let parsed = match column.kind {
        ColumnType::Boolean => text.parse().ok().map(Cell::Flag),
        ColumnType::Integer(_) => text.parse().ok().map(Cell::Integer),
        ColumnType::Float => text.parse().ok().map(Cell::float),
        ColumnType::Double => text.parse().ok().map(Cell::real),
        ColumnType::Decimal(_) => return Ok(Cell::Decimal(text)),
        ColumnType::Bytes => BASE64_STANDARD.decode(&text).ok().map(Cell::Bytes),
        ColumnType::Time(_) | ColumnType::DateTime(_) if is_copy => {
            return Ok(Cell::Text(with_short_fraction(&text)));
        }
        ColumnType::Instant(_) if is_copy => text.rsplit_once(' ').and_then(|(local, zone)| {
            let zone = DateTimeParser::new().parse_time_zone(zone).ok()?;
            local_to_utc(&with_short_fraction(local), &zone).map(Cell::Text)
        }),
        _ => return Ok(Cell::Text(text)),
    };
    parsed.ok_or_else(|| {
        let advice = match column.kind {
            ColumnType::Instant(_) => "; select it `AT TIME ZONE 'UTC'` in a `query`",
            _ => "",
        };
        refusal(format!(
            "column `{}` has {text}, which cannot be read exactly{advice}",
            column.name
        ))
    })
}

fn with_short_fraction(time: &str) -> String {
    let mut time = if time.contains('.') { time.trim_end_matches('0') } else { time }.to_owned();
    times::normalize_fraction(&mut time);
    time
}

/// Returns the text that [`cast`] turns into the value.
pub fn text(cell: &Cell, column: &Column) -> Option<String> {
    match (cell, column.kind) {
        (Cell::Bytes(bytes), _) => Some(hex::encode(bytes)),
        (Cell::Real(number), _) => Some(format!("{number:e}")),
        (Cell::Text(time), ColumnType::Instant(_)) => Some(format!("{time} UTC")),
        _ => cell.text(),
    }
}

/// Returns the expression that makes the column's value from the expression `text`.
pub fn cast(text: &str, column: &Column) -> String {
    let Column { name, declared, .. } = column;
    match column.type_name.as_str() {
        "varbinary" => format!("from_hex({text})"),
        "json" => format!("json_parse({text})"),
        // A cast rounds or cuts the elements, so it must give the same JSON back.
        "array" | "map" | "row" => {
            let value = format!("TRY_CAST(TRY(json_parse({text})) AS {declared})");
            let message = format!("column `{name}` ({declared}) cannot hold ");
            let failure =
                format!("fail({} || substr({text}, 1, 60))", Dialect::Trino.string(&message));
            let is_same = format!("CAST({value} AS json) = TRY(json_parse({text}))");
            format!("IF({text} IS NULL OR {is_same}, {value}, {failure})")
        }
        _ => format!("CAST({text} AS {declared})"),
    }
}
