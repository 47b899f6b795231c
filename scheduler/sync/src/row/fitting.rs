//! Turns a source's values into the sink's types, and refuses any that would not arrive unchanged.
//!
//! Stores round, cut or nullify such values in silence, so this is never left to them.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use jiff::Timestamp;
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
            let fitted = self.fitted(cell, *from, column.kind).and_then(|fitted| {
                self.check_quirks(fitted.as_ref().unwrap_or(cell), column).map(|()| fitted)
            });
            match fitted {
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

    /// What a store does to a value that is of its column's kind.
    fn check_quirks(&self, cell: &Cell, column: &Column) -> Result<(), &'static str> {
        let Column { kind, type_name, declared, .. } = column;
        match (self.dialect, kind, cell) {
            (Some(Dialect::MySql), Type::Text(None), Cell::Text(text))
                if matches!(type_name.as_str(), "enum" | "set")
                    && text.trim().parse::<u64>().is_ok()
                    && !declared.contains(&format!("'{text}'")) =>
            {
                Err("it would be taken for the place of a label")
            }
            (Some(Dialect::MySql), _, Cell::Integer(1..100)) if type_name == "year" => Err(RANGE),
            (Some(Dialect::MySql), _, Cell::Real(number)) => {
                let scale = declared.split([',', ')']).nth(1).and_then(|it| it.parse().ok());
                let is_finer = |scale| times::digits(&number.to_string()) > scale;
                if scale.is_some_and(is_finer) { Err(ROUNDED) } else { Ok(()) }
            }
            // A type that SQLite does not know turns text that looks like a number into one.
            (Some(Dialect::Sqlite), Type::Any, Cell::Text(text) | Cell::Decimal(text))
                if !declared.is_empty() && Digits::parse(text.trim()).is_some() =>
            {
                let is_same = text.parse::<i64>().is_ok_and(|it| it.to_string() == *text)
                    || text.contains('.')
                        && text.parse::<f64>().is_ok_and(|it| it.to_string() == *text);
                if is_same {
                    Ok(())
                } else {
                    Err("it would become a number: declare the column TEXT")
                }
            }
            _ => Ok(()),
        }
    }

    /// An instant as text: its local time, with the offset if the clock shows that time twice.
    fn written_instant(&self, text: &str, from: Type) -> Fitted {
        let is_twice = |instant: &Timestamp| {
            self.zone.to_ambiguous_timestamp(self.zone.to_datetime(*instant)).is_ambiguous()
        };
        let local = self.time(text, from, Type::DateTime(9))?;
        let Some(Cell::Text(local)) = local else { return Ok(local) };
        let instant = times::parse(text).and_then(|it| TimeZone::UTC.to_timestamp(it.0).ok());
        let exact =
            instant.filter(is_twice).map(|it| it.display_with_offset(self.zone.to_offset(it)));
        Ok(Some(Cell::Text(exact.map_or(local, |it| it.to_string().replace('T', " ")))))
    }

    fn fitted(&self, cell: &Cell, from: Type, to: Type) -> Fitted {
        match (cell, to) {
            (Cell::Null, _) => Ok(None),
            (Cell::Text(text), Type::Text(_) | Type::Any | Type::Written)
                if matches!(from, Type::Instant(_)) =>
            {
                if times::is_ordinary(text) {
                    self.written_instant(text, from)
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
            (Cell::Text(text), Type::Time(_))
                if text.trim_start_matches([' ', '-']).contains(['+', '-', 'Z']) =>
            {
                Err("its offset or date would be lost")
            }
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
    fn what_a_store_would_quietly_turn_into_something_else_is_refused() {
        for (dialect, declared, taken, refused) in [
            (Dialect::MySql, "double(10,2)", "1.23", "1.239"),
            (Dialect::MySql, "enum('x','7')", "7", "2"),
            (Dialect::MySql, "year", "2026", "26"),
            (Dialect::Sqlite, "STRING", "123", "00123"),
            (Dialect::Sqlite, "JSON", "1.5", "1.10"),
        ] {
            let column = Column {
                type_name: declared.split('(').next().unwrap().to_owned(),
                declared: declared.to_owned(),
                ..Column::new("a", Type::declared(declared, dialect))
            };
            let (columns, zone) = (vec![(Type::Written, column)], TimeZone::UTC);
            let fitting = Fitting { columns, dialect: Some(dialect), zone };
            let fits = [taken, refused].map(|it| fitting.fit(&mut vec![it.into()]).is_ok());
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
            ("08:00:00+05", written, "time", "would be lost"),
        ] {
            let fitted = fit(value, from, to);
            assert!(fitted.ends_with(expected), "{value:?} to {to} gave {fitted}");
        }
    }
}
