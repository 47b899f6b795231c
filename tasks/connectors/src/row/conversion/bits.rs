//! Converts bit strings and money, which are transferred as text.

use super::rules::{Conversion, OUT_OF_RANGE};
use crate::row::digits::Digits;
use crate::{Cell, Column, ColumnType};

/// PostgreSQL spells bits as binary digits, where MySQL has a number.
pub fn is_bit_string(column: &Column) -> bool {
    column.kind == ColumnType::Any
        && matches!(column.type_name.trim_matches('"'), "bit" | "bit varying" | "varbit")
}

/// Parses a PostgreSQL bit string or `money` value as a number.
pub fn parse_bits_or_money(text: &str, from: &Column) -> Conversion {
    if is_bit_string(from) {
        return u64::from_str_radix(text, 2)
            .map(|bits| Some(Cell::unsigned(bits)))
            .map_err(|_| OUT_OF_RANGE);
    }
    // Amounts in other locales are not parsed here, and are later rejected as non-numeric.
    let is_dollars = from.type_name == "money"
        && text.trim_start_matches('-').starts_with('$')
        && matches!(text.as_bytes(), [.., b'.', _, _]);
    Ok(is_dollars.then(|| Cell::Decimal(text.replace(['$', ','], ""))))
}

/// Formats a number as bits, padded to the sink's fixed width or else the source's.
pub fn number_as_bits(cell: &Cell, from: &Column, to: &Column) -> Conversion {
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
