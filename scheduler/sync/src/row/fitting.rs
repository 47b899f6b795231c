//! Turns a source's values into the sink's types, and refuses any that would not arrive unchanged.
//!
//! Stores round, cut or nullify such values in silence, so this is never left to them.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use jiff::civil::Time;
use jiff::tz::TimeZone;

use super::digits::Digits;
use super::{Cell, Column, Row, Type, times};
use crate::Result;
use crate::database::Dialect;

pub struct Fitting {
    /// For each column, its type in the source, and what it is in the sink.
    pub columns: Vec<(Type, Column)>,
    /// The sink's, if it has one.
    pub dialect: Option<Dialect>,
    /// That of times which have none.
    pub zone: TimeZone,
}

/// A new value, if the one given will not do as it is; or why there is none.
type Fitted = Result<Option<Cell>, &'static str>;

impl Fitting {
    pub fn fit(&self, row: &mut Row) -> Result<()> {
        for (cell, (from, column)) in row.iter_mut().zip(&self.columns) {
            match self.fitted(cell, *from, column.kind) {
                Ok(None) => {}
                Ok(Some(fitted)) => *cell = fitted,
                Err(why) => {
                    let text = cell.text().unwrap_or_default();
                    let shown = &text[..text.floor_char_boundary(60)];
                    let kind = match &*column.declared {
                        "" => String::new(),
                        declared => format!(" ({declared})"),
                    };
                    return Err(format!(
                        "column `{}`{kind} cannot hold {shown:?}: {why}",
                        column.name
                    ));
                }
            }
        }
        Ok(())
    }

    fn fitted(&self, cell: &Cell, from: Type, to: Type) -> Fitted {
        match (cell, to) {
            (Cell::Null, _) => Ok(None),
            (Cell::Text(text), Type::Text(_) | Type::Any | Type::Written)
                if matches!(from, Type::Instant(_)) =>
            {
                if times::is_ordinary(text) {
                    self.time(text, from, Type::DateTime(9))
                } else {
                    Ok(None)
                }
            }
            (_, Type::Text(longest)) => self.text(cell, longest),
            (_, Type::Json) => self.text(cell, None),
            (Cell::Text(text), Type::Bytes) if from == Type::Written => {
                let bytes = BASE64_STANDARD.decode(text.trim()).map_err(|_| "it is not base64")?;
                Ok(Some(Cell::Bytes(bytes)))
            }
            (Cell::Bytes(_), Type::Bytes) | (_, Type::Any | Type::Written) => Ok(None),
            (_, Type::Bytes) => Ok(cell.text().map(|text| Cell::Bytes(text.into_bytes()))),
            // Spreadsheets put quotes around an empty cell too.
            (Cell::Text(text), _) if from == Type::Written && text.trim().is_empty() => {
                Ok(Some(Cell::Null))
            }
            (_, Type::Flag) => flag(cell),
            (Cell::Text(text), Type::Time(most)) if times::digits(text) > most => Err(TOO_FINE),
            (Cell::Text(_), Type::Time(_)) => Ok(None),
            (Cell::Text(text), Type::Date | Type::DateTime(_) | Type::Instant(_)) => {
                self.time(text, from, to)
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

    fn number(&self, cell: &Cell, from: Type, to: Type) -> Fitted {
        let fits = |number: i64, bits: u32| matches!(number >> (bits - 1), 0 | -1);
        match (cell, from, to) {
            (Cell::Integer(number), _, Type::Integer(bits)) if fits(*number, bits) => {
                return Ok(None);
            }
            (Cell::Real(_), _, Type::Double | Type::Number) => return Ok(None),
            (Cell::Decimal(text), Type::Decimal(Some(had)), Type::Decimal(Some(has)))
                if had.1 <= has.1
                    && had.0 - had.1 <= has.0 - has.1
                    && text.ends_with(|last: char| last.is_ascii_digit()) =>
            {
                return Ok(None);
            }
            (Cell::Flag(flag), ..) => return Ok(Some(Cell::Integer(i64::from(*flag)))),
            _ => {}
        }
        let text = cell.text().unwrap_or_default();
        let (text, is_binary) = (text.trim(), matches!(cell, Cell::Bytes(_)));
        let Some(digits) = Digits::parse(text).filter(|_| !is_binary) else {
            let has_nan = match self.dialect {
                Some(Dialect::Postgres) => !matches!(to, Type::Integer(_)),
                Some(Dialect::MySql | Dialect::Sqlite) => false,
                _ => matches!(to, Type::Float | Type::Double),
            };
            let is_nan = matches!(text, "NaN" | "Infinity" | "-Infinity");
            return match has_nan && is_nan {
                true => Ok(Some(Cell::Decimal(text.to_owned()))),
                false => Err("it is not a number"),
            };
        };
        let whole = digits.scaled(0);
        let small = whole.and_then(|whole| i64::try_from(whole).ok());
        let real = text.parse::<f64>().unwrap_or(f64::NAN);
        // What is written with all 17 digits of a double still means that double.
        let is_exact = |shortest: String| {
            Digits::parse(&shortest).as_ref() == Some(&digits)
                || to != Type::Float
                    && Digits::parse(&format!("{real:.16e}")).as_ref() == Some(&digits)
        };
        Ok(Some(match to {
            Type::Integer(_) | Type::Unsigned if !digits.fraction.is_empty() => {
                return Err("it is not a whole number");
            }
            Type::Integer(bits) => Cell::Integer(small.filter(|&it| fits(it, bits)).ok_or(RANGE)?),
            Type::Unsigned => Cell::unsigned(whole.and_then(|it| it.try_into().ok()).ok_or(RANGE)?),
            Type::Decimal(Some((_, scale))) if digits.fraction.len() > scale => {
                return Err(ROUNDED);
            }
            Type::Decimal(Some((precision, scale))) if digits.whole.len() > precision - scale => {
                return Err(RANGE);
            }
            Type::Decimal(_) if !text.contains(['e', 'E']) => Cell::Decimal(text.to_owned()),
            Type::Decimal(_) => Cell::Decimal(digits.to_string()),
            Type::Number if let Some(small) = small => Cell::Integer(small),
            Type::Float
                if is_exact((real as f32).to_string()) || f64::from(real as f32) == real =>
            {
                Cell::Real(real)
            }
            Type::Double | Type::Number if is_exact(real.to_string()) => Cell::Real(real),
            _ => return Err(ROUNDED),
        }))
    }

    fn time(&self, text: &str, from: Type, to: Type) -> Fitted {
        let is_utc = self.zone == TimeZone::UTC;
        let is_ready =
            match (from, to) {
                (Type::Date, Type::Date) => true,
                (Type::DateTime(_), Type::DateTime(most))
                | (Type::Instant(_), Type::Instant(most)) => times::digits(text) <= most,
                (Type::DateTime(_), Type::Instant(most))
                | (Type::Instant(_), Type::DateTime(most)) => is_utc && times::digits(text) <= most,
                _ => false,
            };
        if is_ready && times::is_ordinary(text) {
            return Ok(None);
        }
        let text = text.trim();
        match self.dialect {
            Some(Dialect::MySql) if times::has_zero_part(text) => return Ok(None),
            _ if times::has_zero_part(text) => return Err("only MySQL has dates with zeros"),
            Some(Dialect::Postgres) if text.ends_with("infinity") || text.ends_with(" BC") => {
                return Ok(None);
            }
            _ => {}
        }
        const UNREADABLE: &str = "it is not a date like 2026-03-01 or 2026-03-01 08:00:00";
        let (time, instant) = times::parse(text).ok_or(UNREADABLE)?;
        let instant = match from {
            Type::Instant(_) => TimeZone::UTC.to_timestamp(time).ok(),
            _ => instant,
        };
        let local = instant.map_or(time, |instant| self.zone.to_datetime(instant));
        let (text, most) = match to {
            Type::Instant(most) if instant.is_some() || is_utc => (times::text(time), most),
            Type::Instant(most) => {
                let instant = self.zone.to_timestamp(time).map_err(|_| RANGE)?;
                (times::text(TimeZone::UTC.to_datetime(instant)), most)
            }
            Type::DateTime(most) => (times::text(local), most),
            _ if local.time() == Time::midnight() => (local.date().to_string(), 0),
            _ => return Err("its time of day would be lost"),
        };
        if times::digits(&text) > most { Err(TOO_FINE) } else { Ok(Some(Cell::Text(text))) }
    }
}

const RANGE: &str = "it is out of range";
const ROUNDED: &str = "it would be rounded";
const TOO_FINE: &str = "its fraction of a second would be rounded";

fn flag(cell: &Cell) -> Fitted {
    match cell.text().unwrap_or_default().trim().to_ascii_lowercase().as_str() {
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
        let fitting = Fitting { columns: vec![(from, to)], dialect: Some(Dialect::Postgres), zone };
        let mut row = vec![Cell::from(value)];
        fitting.fit(&mut row).map_or_else(|why| why, |()| row[0].text().unwrap_or("NULL".into()))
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
        ] {
            let fitted = fit(value, from, to);
            assert!(fitted.ends_with(expected), "{value:?} to {to} gave {fitted}");
        }
    }
}
