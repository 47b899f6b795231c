//! Converts a source's values to the sink's types, and rejects any that would change.
//!
//! Stores silently round, truncate or nullify such values, so Landfall checks them itself. Only
//! PostgreSQL-specific types, such as arrays, are checked by the server.

mod bits;
mod dates;
mod numbers;
mod rules;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use jiff::tz::TimeZone;
use serde::de::IgnoredAny;

pub(crate) use self::bits::is_bit_string;
use self::bits::{number_as_bits, parse_bits_or_money};
use self::rules::Conversion;
pub(crate) use self::rules::{Checked, OUT_OF_RANGE, ROUNDED, ValueRules, reject_if};
use super::digits::Digits;
use crate::{Cell, Column, ColumnType, Result, Row};

pub struct RowConverter {
    /// Pairs of source and sink columns.
    pub columns: Vec<(Column, Column)>,
    pub rules: ValueRules,
    /// The time zone for timestamps without one.
    pub zone: TimeZone,
}

impl RowConverter {
    pub fn convert(&self, row: &mut Row) -> Result<()> {
        for (cell, (from, to)) in row.iter_mut().zip(&self.columns) {
            let converted = self.convert_cell(cell, from, to).and_then(|converted| {
                (self.rules.check)(converted.as_ref().unwrap_or(cell), from, to).map(|()| converted)
            });
            match converted {
                Ok(None) => {}
                Ok(Some(converted)) => *cell = converted,
                Err(reason) => return Err(to.rejection(&cell.text().unwrap_or_default(), reason)),
            }
        }
        Ok(())
    }

    fn convert_cell(&self, cell: &Cell, source: &Column, sink: &Column) -> Conversion {
        let from = source.kind;
        let to = match sink.kind {
            _ if *cell == Cell::Null => return Ok(None),
            ColumnType::Any if self.rules.is_dynamically_typed => {
                ColumnType::of_sqlite_date(&sink.declared)
            }
            _ => None,
        };
        let to = to.unwrap_or(sink.kind);
        match (cell, to) {
            (Cell::Text(text), ColumnType::Text(max_length))
                if matches!(from, ColumnType::Instant(_)) =>
            {
                let local = self.instant_as_text(text, from)?;
                self.text(local.as_ref().unwrap_or(cell), max_length).map(|_| local)
            }
            (Cell::Text(text), ColumnType::Any | ColumnType::Untyped)
                if matches!(from, ColumnType::Instant(_)) =>
            {
                self.instant_as_text(text, from)
            }
            (_, ColumnType::Text(max_length)) => self.text(cell, max_length),
            (_, ColumnType::Json) => self.json(cell, from),
            (Cell::Text(text), ColumnType::Bytes) if from == ColumnType::Untyped => {
                let bytes = BASE64_STANDARD.decode(text.trim()).map_err(|_| "it is not base64")?;
                Ok(Some(Cell::Bytes(bytes)))
            }
            (
                Cell::Flag(_) | Cell::Integer(_) | Cell::Real(_) | Cell::Decimal(_),
                ColumnType::Any,
            ) if self.rules.has_bit_strings && is_bit_string(sink) => {
                number_as_bits(cell, source, sink)
            }
            (_, ColumnType::Any) if sink.type_name == "money" && is_bit_string(source) => {
                Err("a bit string cannot be converted to money")
            }
            (_, ColumnType::Any) if self.rules.native_types_are_text => self.text(cell, None),
            (Cell::Bytes(_), ColumnType::Bytes) | (_, ColumnType::Any | ColumnType::Untyped) => {
                Ok(None)
            }
            // SQLite's BLOB keeps a value of any type as it is.
            (_, ColumnType::Bytes) if self.rules.is_dynamically_typed && from == to => Ok(None),
            (Cell::Text(text), ColumnType::Bytes) if !matches!(from, ColumnType::Instant(_)) => {
                Ok(Some(Cell::Bytes(text.as_bytes().to_vec())))
            }
            (_, ColumnType::Bytes) => Err("it is neither text nor bytes"),
            // Spreadsheets may quote empty cells.
            (Cell::Text(text), _) if from == ColumnType::Untyped && text.trim().is_empty() => {
                Ok(Some(Cell::Null))
            }
            _ if to != sink.kind => self.sqlite_date(cell, source, to),
            (_, ColumnType::Boolean) => flag(cell),
            (Cell::Text(text), ColumnType::Time(max)) => self.time(text, max),
            (
                Cell::Text(text),
                ColumnType::Date | ColumnType::DateTime(_) | ColumnType::Instant(_),
            ) => self.date(text, from, to),
            (Cell::Text(text), _)
                if to.is_number()
                    && let Some(number) = parse_bits_or_money(text, source)? =>
            {
                Ok(self.number(&number, from, to)?.or(Some(number)))
            }
            _ if to.is_number() => self.number(cell, from, to),
            _ => Err("it is not a date or a time"),
        }
    }

    fn text(&self, cell: &Cell, max_length: Option<usize>) -> Conversion {
        let changed = match cell {
            Cell::Text(_) => None,
            Cell::Bytes(bytes) => {
                Some(str::from_utf8(bytes).map_err(|_| "it is binary, and not text")?.to_owned())
            }
            other => other.text(),
        };
        let text =
            if let Cell::Text(text) = cell { text } else { changed.as_deref().unwrap_or("") };
        if max_length.is_some_and(|max| text.len() > max && text.chars().count() > max) {
            return Err("it is too long");
        }
        if let Some(reason) = self.rules.nul_error
            && text.as_bytes().contains(&0)
        {
            return Err(reason);
        }
        Ok(changed.map(Cell::Text))
    }

    fn json(&self, cell: &Cell, from: ColumnType) -> Conversion {
        let changed = self.text(cell, None)?;
        match changed.as_ref().unwrap_or(cell) {
            Cell::Text(text)
                if from != ColumnType::Json
                    && serde_json::from_str::<IgnoredAny>(text).is_err() =>
            {
                Err("it is not JSON")
            }
            _ => Ok(changed),
        }
    }
}

fn flag(cell: &Cell) -> Conversion {
    let text = cell.text().unwrap_or_default().trim().to_ascii_lowercase();
    match Digits::parse(&text).map_or(text, |number| number.to_string()).as_str() {
        "true" | "t" | "yes" | "1" => Ok(Some(Cell::Flag(true))),
        "false" | "f" | "no" | "0" => Ok(Some(Cell::Flag(false))),
        _ => Err("it is neither true nor false"),
    }
}

#[cfg(test)]
mod tests {
    use landfall_spec::sql::Dialect;

    use super::rules::TOO_PRECISE;
    use super::*;
    use crate::database::Database;
    use crate::systems::MySql;
    use crate::systems::postgres::Postgres;
    use crate::systems::sqlite::Sqlite;

    fn convert(value: &str, from: ColumnType, declared: &str) -> String {
        let to = Column::new("a", ColumnType::declared(declared, Dialect::Postgres));
        let zone = TimeZone::get("Asia/Shanghai").unwrap();
        let columns = vec![(Column::new("a", from), to)];
        let converter = RowConverter { columns, rules: Postgres.profile().values, zone };
        let mut row = vec![Cell::from(value)];
        converter
            .convert(&mut row)
            .map_or_else(|reason| reason, |()| row[0].text().unwrap_or("NULL".into()))
    }

    #[test]
    fn what_a_store_would_quietly_turn_into_something_else_is_refused() {
        for (database, declared, taken, refused) in [
            (&MySql as &dyn Database, "double(10,2)", "1.23", "1.239"),
            (&MySql, "enum('x','7')", "7", "2"),
            (&MySql, "year", "2026", "26"),
            (&Sqlite, "STRING", "123", "00123"),
            (&Sqlite, "JSON", "1.5", "1.10"),
        ] {
            let column = Column::declared("a", declared, database.profile().dialect);
            let (columns, zone) =
                (vec![(Column::new("a", ColumnType::Untyped), column)], TimeZone::UTC);
            let converter = RowConverter { columns, rules: database.profile().values, zone };
            let fits =
                [taken, refused].map(|text| converter.convert(&mut vec![text.into()]).is_ok());
            assert_eq!(fits, [true, false], "{declared}");
        }
    }

    #[test]
    fn a_value_arrives_unchanged_or_is_refused() {
        let (written, instant) = (ColumnType::Untyped, ColumnType::Instant(6));
        for (value, from, to, expected) in [
            (" 7.0 ", written, "smallint", "7"),
            ("", written, "smallint", "NULL"),
            ("32768", written, "smallint", OUT_OF_RANGE),
            ("7.5", written, "bigint", "not a whole number"),
            ("1.2500", written, "numeric(3,2)", "1.2500"),
            ("1.255", written, "numeric(3,2)", ROUNDED),
            ("10", written, "numeric(3,2)", OUT_OF_RANGE),
            ("9007199254740993", written, "double precision", ROUNDED),
            ("0.10000000000000001", written, "double precision", "0.1"),
            ("16777217", written, "real", ROUNDED),
            ("数据", written, "character varying(2)", "数据"),
            ("数据库", written, "character varying(2)", "too long"),
            ("a\0", written, "text", "no NUL character"),
            ("AP8=", written, "bytea", "0x00ff"),
            ("01/02/2026", written, "date", "2026-03-01 08:00:00"),
            ("2026-02-00", ColumnType::Date, "date", "dates with zeros"),
            ("2026-01-01 08:00:00.5", written, "timestamp(0)", TOO_PRECISE),
            ("2026-01-01 08:00:01", written, "date", "would be lost"),
            ("2026-01-01T08:00", written, "timestamptz", "2026-01-01 00:00:00"),
            ("2026-01-01T08:00:00+01:00", written, "timestamptz", "2026-01-01 07:00:00"),
            ("2026-01-01 00:00:00.000001", instant, "timestamp", "2026-01-01 08:00:00.000001"),
            ("2026-01-01 00:00:00", instant, "text", "2026-01-01 08:00:00"),
            // The last time that Shanghai's clocks went back.
            ("1991-09-14 16:30:00", instant, "text", "1991-09-15 01:30:00+09:00"),
            ("1991-04-14 02:30:00", written, "timestamptz", "skip that time"),
            ("2026-03-01 23:59:60", written, "timestamp", "2026-03-01 08:00:00"),
            ("08:00:00+05", written, "time", "would be lost"),
        ] {
            let converted = convert(value, from, to);
            assert!(converted.ends_with(expected), "{value:?} to {to} gave {converted}");
        }
    }
}
