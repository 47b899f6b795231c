//! Turns a source's values into the sink's types, and refuses any that would not arrive unchanged.
//!
//! Stores round, cut or nullify such values in silence, so this is never left to them. Only
//! PostgreSQL's own types, such as arrays, are checked by asking the server.

mod dates;
mod numbers;
mod quirks;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use jiff::tz::TimeZone;
use serde::de::IgnoredAny;

use super::digits::Digits;
use super::{Cell, Column, Row, Type};
use crate::Result;
use crate::database::Dialect;

pub struct Fitting {
    /// Each column as the source has it, and as the sink does.
    pub columns: Vec<(Column, Column)>,
    /// The sink's, if it has one.
    pub dialect: Option<Dialect>,
    /// That of times which have none.
    pub zone: TimeZone,
}

/// A new value, if the one given will not do as it is; or why there is none.
type Fitted = Result<Option<Cell>, &'static str>;

const RANGE: &str = "it is out of range";
const ROUNDED: &str = "it would be rounded";
const TOO_FINE: &str = "its fraction of a second would be rounded";

impl Fitting {
    pub fn fit(&self, row: &mut Row) -> Result<()> {
        for (cell, (from, to)) in row.iter_mut().zip(&self.columns) {
            let fitted = self.fitted(cell, from, to).and_then(|fitted| match self.dialect {
                Some(dialect) => quirks::check(dialect, fitted.as_ref().unwrap_or(cell), from, to)
                    .map(|()| fitted),
                None => Ok(fitted),
            });
            match fitted {
                Ok(None) => {}
                Ok(Some(fitted)) => *cell = fitted,
                Err(why) => return Err(to.refusal(&cell.text().unwrap_or_default(), why)),
            }
        }
        Ok(())
    }

    fn fitted(&self, cell: &Cell, source: &Column, sink: &Column) -> Fitted {
        let from = source.kind;
        let to = match (self.dialect, sink.kind) {
            _ if *cell == Cell::Null => return Ok(None),
            (Some(Dialect::Sqlite), Type::Any) => Type::of_sqlite_date(&sink.declared),
            _ => None,
        };
        let to = to.unwrap_or(sink.kind);
        match (cell, to) {
            (Cell::Text(text), Type::Text(longest)) if matches!(from, Type::Instant(_)) => {
                let local = self.written_instant(text, from)?;
                self.text(local.as_ref().unwrap_or(cell), longest).map(|_| local)
            }
            (Cell::Text(text), Type::Any | Type::Written) if matches!(from, Type::Instant(_)) => {
                self.written_instant(text, from)
            }
            (_, Type::Text(longest)) => self.text(cell, longest),
            (_, Type::Json) => self.json(cell, from),
            (Cell::Text(text), Type::Bytes) if from == Type::Written => {
                let bytes = BASE64_STANDARD.decode(text.trim()).map_err(|_| "it is not base64")?;
                Ok(Some(Cell::Bytes(bytes)))
            }
            (Cell::Flag(_) | Cell::Integer(_) | Cell::Real(_) | Cell::Decimal(_), Type::Any)
                if self.dialect == Some(Dialect::Postgres) && numbers::is_bit_string(sink) =>
            {
                numbers::number_as_bits(cell, source, sink)
            }
            (_, Type::Any) if sink.type_name == "money" && numbers::is_bit_string(source) => {
                Err("bits are no amount of money")
            }
            (_, Type::Any) if matches!(self.dialect, Some(Dialect::Postgres | Dialect::MySql)) => {
                self.text(cell, None)
            }
            (Cell::Bytes(_), Type::Bytes) | (_, Type::Any | Type::Written) => Ok(None),
            // SQLite's BLOB keeps a value of any type as it is.
            (_, Type::Bytes) if self.dialect == Some(Dialect::Sqlite) && from == to => Ok(None),
            (Cell::Text(text), Type::Bytes) if !matches!(from, Type::Instant(_)) => {
                Ok(Some(Cell::Bytes(text.as_bytes().to_vec())))
            }
            (_, Type::Bytes) => Err("it is neither text nor bytes"),
            // Spreadsheets put quotes around an empty cell too.
            (Cell::Text(text), _) if from == Type::Written && text.trim().is_empty() => {
                Ok(Some(Cell::Null))
            }
            _ if to != sink.kind => self.sqlite_date(cell, source, to),
            (_, Type::Flag) => flag(cell),
            (Cell::Text(text), Type::Time(most)) => self.time(text, most),
            (Cell::Text(text), Type::Date | Type::DateTime(_) | Type::Instant(_)) => {
                self.date(text, from, to)
            }
            (Cell::Text(text), _)
                if to.is_number()
                    && let Some(number) = numbers::spelled_number(text, source)? =>
            {
                Ok(self.number(&number, from, to)?.or(Some(number)))
            }
            _ if to.is_number() => self.number(cell, from, to),
            _ => Err("it is not a date or a time"),
        }
    }

    fn text(&self, cell: &Cell, longest: Option<usize>) -> Fitted {
        let changed = match cell {
            Cell::Text(_) => None,
            Cell::Bytes(bytes) => {
                Some(str::from_utf8(bytes).map_err(|_| "it is binary, and not text")?.to_owned())
            }
            other => other.text(),
        };
        let text =
            if let Cell::Text(text) = cell { text } else { changed.as_deref().unwrap_or("") };
        if longest.is_some_and(|most| text.len() > most && text.chars().count() > most) {
            return Err("it is too long");
        }
        if self.dialect == Some(Dialect::Postgres) && text.as_bytes().contains(&0) {
            return Err("PostgreSQL's text has no NUL character");
        }
        Ok(changed.map(Cell::Text))
    }

    fn json(&self, cell: &Cell, from: Type) -> Fitted {
        let changed = self.text(cell, None)?;
        match changed.as_ref().unwrap_or(cell) {
            Cell::Text(text)
                if from != Type::Json && serde_json::from_str::<IgnoredAny>(text).is_err() =>
            {
                Err("it is not JSON")
            }
            _ => Ok(changed),
        }
    }
}

fn flag(cell: &Cell) -> Fitted {
    let text = cell.text().unwrap_or_default().trim().to_ascii_lowercase();
    match Digits::parse(&text).map_or(text, |number| number.to_string()).as_str() {
        "true" | "t" | "yes" | "1" => Ok(Some(Cell::Flag(true))),
        "false" | "f" | "no" | "0" => Ok(Some(Cell::Flag(false))),
        _ => Err("it is neither true nor false"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fit(value: &str, from: Type, declared: &str) -> String {
        let to = Column::new("a", Type::declared(declared, Dialect::Postgres));
        let zone = TimeZone::get("Asia/Shanghai").unwrap();
        let columns = vec![(Column::new("a", from), to)];
        let fitting = Fitting { columns, dialect: Some(Dialect::Postgres), zone };
        let mut row = vec![Cell::from(value)];
        fitting.fit(&mut row).map_or_else(|why| why, |()| row[0].text().unwrap_or("NULL".into()))
    }

    #[test]
    fn what_a_store_would_quietly_turn_into_something_else_is_refused() {
        for (dialect, declared, taken, refused) in [
            (Dialect::MySql, "double(10,2)", "1.23", "1.239"),
            (Dialect::MySql, "enum('x','7')", "7", "2"),
            (Dialect::MySql, "year", "2026", "26"),
            (Dialect::Sqlite, "STRING", "123", "00123"),
            (Dialect::Sqlite, "JSON", "1.5", "1.10"),
        ] {
            let column = Column::declared("a", declared, dialect);
            let (columns, zone) = (vec![(Column::new("a", Type::Written), column)], TimeZone::UTC);
            let fitting = Fitting { columns, dialect: Some(dialect), zone };
            let fits = [taken, refused].map(|text| fitting.fit(&mut vec![text.into()]).is_ok());
            assert_eq!(fits, [true, false], "{declared}");
        }
    }

    #[test]
    fn a_value_arrives_unchanged_or_is_refused() {
        let (written, instant) = (Type::Written, Type::Instant(6));
        for (value, from, to, expected) in [
            (" 7.0 ", written, "smallint", "7"),
            ("", written, "smallint", "NULL"),
            ("32768", written, "smallint", RANGE),
            ("7.5", written, "bigint", "not a whole number"),
            ("1.2500", written, "numeric(3,2)", "1.2500"),
            ("1.255", written, "numeric(3,2)", ROUNDED),
            ("10", written, "numeric(3,2)", RANGE),
            ("9007199254740993", written, "double precision", ROUNDED),
            ("0.10000000000000001", written, "double precision", "0.1"),
            ("16777217", written, "real", ROUNDED),
            ("数据", written, "character varying(2)", "数据"),
            ("数据库", written, "character varying(2)", "too long"),
            ("a\0", written, "text", "no NUL character"),
            ("AP8=", written, "bytea", "0x00ff"),
            ("01/02/2026", written, "date", "2026-03-01 08:00:00"),
            ("2026-02-00", Type::Date, "date", "dates with zeros"),
            ("2026-01-01 08:00:00.5", written, "timestamp(0)", TOO_FINE),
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
            let fitted = fit(value, from, to);
            assert!(fitted.ends_with(expected), "{value:?} to {to} gave {fitted}");
        }
    }
}
