//! Converts values for number and bit columns.

use super::{Conversion, OUT_OF_RANGE, ROUNDED, RowConverter};
use crate::database::Dialect;
use crate::row::digits::Digits;
use crate::{Cell, Column, ColumnType};

impl RowConverter {
    pub(super) fn number(&self, cell: &Cell, from: ColumnType, to: ColumnType) -> Conversion {
        let fits = |number: i64, bits: u32| matches!(number >> (bits - 1), 0 | -1);
        match (cell, from, to) {
            (Cell::Integer(number), _, ColumnType::Integer(bits)) if fits(*number, bits) => {
                return Ok(None);
            }
            (Cell::Real(_), _, ColumnType::Double | ColumnType::Number) => return Ok(None),
            (
                Cell::Decimal(text),
                ColumnType::Decimal(Some(source_size)),
                ColumnType::Decimal(Some(sink_size)),
            ) if source_size.1 <= sink_size.1
                && source_size.0 - source_size.1 <= sink_size.0 - sink_size.1
                && text.ends_with(|last: char| last.is_ascii_digit()) =>
            {
                return Ok(None);
            }
            (Cell::Flag(flag), ..) => {
                let number = Cell::Integer(i64::from(*flag));
                return Ok(self.number(&number, from, to)?.or(Some(number)));
            }
            _ => {}
        }
        let text = cell.text().unwrap_or_default();
        let (text, is_binary) = (text.trim(), matches!(cell, Cell::Bytes(_)));
        let Some(digits) = Digits::parse(text).filter(|_| !is_binary) else {
            let has_nan = match self.dialect {
                Some(Dialect::Postgres) if matches!(to, ColumnType::Decimal(Some(_))) => {
                    text == "NaN"
                }
                Some(Dialect::Postgres) => !matches!(to, ColumnType::Integer(_)),
                Some(Dialect::MySql | Dialect::Sqlite) => false,
                _ => matches!(to, ColumnType::Float | ColumnType::Double),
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
                || to != ColumnType::Float
                    && Digits::parse(&format!("{real:.16e}")).as_ref() == Some(&digits)
        };
        let is_widened_float = || {
            f64::from(real as f32) == real
                && (matches!(cell, Cell::Real(_)) || !digits.fraction.is_empty())
                && is_exact(real.to_string())
        };
        Ok(Some(match to {
            ColumnType::Integer(_) | ColumnType::Unsigned if !digits.fraction.is_empty() => {
                return Err("it is not a whole number");
            }
            ColumnType::Integer(bits) => {
                Cell::Integer(small.filter(|&small| fits(small, bits)).ok_or(OUT_OF_RANGE)?)
            }
            ColumnType::Unsigned => {
                Cell::unsigned(whole.and_then(|whole| whole.try_into().ok()).ok_or(OUT_OF_RANGE)?)
            }
            ColumnType::Decimal(Some((_, scale))) if digits.fraction.len() > scale => {
                return Err(ROUNDED);
            }
            ColumnType::Decimal(Some((precision, scale)))
                if digits.whole.len() > precision - scale =>
            {
                return Err(OUT_OF_RANGE);
            }
            ColumnType::Decimal(_) if !text.contains(['e', 'E']) => Cell::Decimal(text.to_owned()),
            ColumnType::Decimal(_) => Cell::Decimal(digits.to_string()),
            ColumnType::Number if let Some(small) = small => Cell::Integer(small),
            ColumnType::Float if is_exact((real as f32).to_string()) || is_widened_float() => {
                // The shortest digits of the largest float lie above it, and MySQL refuses them.
                let is_mysql = self.dialect == Some(Dialect::MySql);
                let largest = if is_mysql { f32::MAX.into() } else { f64::MAX };
                Cell::Real(real.clamp(-largest, largest))
            }
            ColumnType::Double | ColumnType::Number if is_exact(real.to_string()) => {
                Cell::Real(real)
            }
            _ => return Err(ROUNDED),
        }))
    }
}

/// PostgreSQL spells bits as binary digits, where MySQL has a number.
pub(super) fn is_bit_string(column: &Column) -> bool {
    column.kind == ColumnType::Any
        && matches!(column.type_name.trim_matches('"'), "bit" | "bit varying" | "varbit")
}

/// The number that a value of PostgreSQL's bits or `money` stands for.
pub(super) fn parse_bits_or_money(text: &str, from: &Column) -> Conversion {
    if is_bit_string(from) {
        return u64::from_str_radix(text, 2)
            .map(|bits| Some(Cell::unsigned(bits)))
            .map_err(|_| OUT_OF_RANGE);
    }
    // Other locales have other marks, and their amounts are refused as no numbers.
    let is_dollars = from.type_name == "money"
        && text.trim_start_matches('-').starts_with('$')
        && matches!(text.as_bytes(), [.., b'.', _, _]);
    Ok(is_dollars.then(|| Cell::Decimal(text.replace(['$', ','], ""))))
}

/// As many binary digits as the sink's fixed width, or else the source's.
pub(super) fn number_as_bits(cell: &Cell, from: &Column, to: &Column) -> Conversion {
    let number = match cell {
        Cell::Flag(flag) => Some(i128::from(*flag)),
        cell => cell.text().and_then(|text| Digits::parse(&text)?.scaled(0)),
    };
    let number = number.and_then(|number| u64::try_from(number).ok()).ok_or(OUT_OF_RANGE)?;
    let width = match to.declared.contains("varying") {
        true => from.length().filter(|_| from.type_name == "bit"),
        false => to.length(),
    };
    Ok(Some(Cell::Text(format!("{number:0width$b}", width = width.unwrap_or(1)))))
}
