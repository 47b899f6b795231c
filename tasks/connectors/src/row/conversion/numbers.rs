//! Converts values for number columns.

use super::RowConverter;
use super::rules::{Conversion, OUT_OF_RANGE, ROUNDED};
use crate::row::digits::Digits;
use crate::{Cell, ColumnType};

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
            let is_nan = matches!(text, "NaN" | "Infinity" | "-Infinity");
            return match is_nan && (self.rules.takes_non_finite)(to, text) {
                true => Ok(Some(Cell::Decimal(text.to_owned()))),
                false => Err("it is not a number"),
            };
        };
        let whole = digits.scaled(0);
        let small = whole.and_then(|whole| i64::try_from(whole).ok());
        let real = text.parse::<f64>().unwrap_or(f64::NAN);
        // A number written with all 17 digits of a double is exact too.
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
                Cell::Real(real.clamp(-self.rules.max_float, self.rules.max_float))
            }
            ColumnType::Double | ColumnType::Number if is_exact(real.to_string()) => {
                Cell::Real(real)
            }
            _ => return Err(ROUNDED),
        }))
    }
}
