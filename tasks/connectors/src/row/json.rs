//! Rows as JSON objects, with every digit of their numbers kept.

use std::fmt;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::{Cell, Column, ColumnType, Row};

/// An object's members in the order written.
pub struct Members(pub Vec<(String, Cell)>);

/// Appends the row as a JSON object, with no line break.
pub fn write_object(out: &mut Vec<u8>, columns: &[Column], row: Row) {
    let string = |out: &mut Vec<u8>, text: &str| {
        serde_json::to_writer(out, text).expect("memory can be written to");
    };
    let is_json = |text: &str| serde_json::from_str::<&RawValue>(text).is_ok();
    out.push(b'{');
    for (position, (column, cell)) in columns.iter().zip(row).enumerate() {
        out.extend((position > 0).then_some(b','));
        string(out, &column.name);
        out.push(b':');
        let is_bare = match &cell {
            Cell::Decimal(text) => is_json(text),
            // A bare JSON string or `null` would be indistinguishable from text or NULL.
            Cell::Text(text) => {
                column.kind == ColumnType::Json && text.starts_with(['{', '[']) && is_json(text)
            }
            Cell::Bytes(_) => false,
            _ => true,
        };
        match cell.into_file_text() {
            None => out.extend(b"null"),
            Some(text) if is_bare => out.extend(text.replace(['\n', '\r'], " ").as_bytes()),
            Some(text) => string(out, &text),
        }
    }
    out.push(b'}');
}

fn cell(value: &RawValue) -> serde_json::Result<Cell> {
    Ok(match value.get() {
        "null" => Cell::Null,
        flag @ ("true" | "false") => Cell::Flag(flag == "true"),
        text if text.starts_with('"') => Cell::Text(serde_json::from_str(text)?),
        text if text.starts_with(['{', '[']) => text.into(),
        number => number.parse().map_or_else(|_| Cell::Decimal(number.to_owned()), Cell::Integer),
    })
}

impl<'de> Deserialize<'de> for Members {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Members {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<M: MapAccess<'de>>(mut self, mut map: M) -> Result<Self, M::Error> {
        while let Some((name, value)) = map.next_entry::<String, &RawValue>()? {
            self.0.push((name, cell(value).map_err(serde::de::Error::custom)?));
        }
        Ok(self)
    }
}
