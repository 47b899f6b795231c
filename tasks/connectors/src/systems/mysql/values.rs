//! The values that MySQL can hold, and those that it would silently alter.

use std::sync::LazyLock;

use regex::Regex;

use crate::row::digits::Digits;
use crate::row::{Checked, OUT_OF_RANGE, ROUNDED, ValueRules, reject_if, times};
use crate::{Cell, Column, ColumnType};

pub const RULES: ValueRules = ValueRules {
    check,
    takes_non_finite: |_, _| false,
    // The largest float's shortest decimal form is above it, and MySQL rejects that.
    max_float: f32::MAX as f64,
    native_types_are_text: true,
    has_durations: true,
    has_zero_dates: true,
    ..ValueRules::PLAIN
};

/// A JSON string, or a number outside one.
static JSON_TOKEN: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#""(?:[^"\\]|\\.)*"|-?[0-9][0-9.eE+-]*"#).expect("it is valid"));

fn check(cell: &Cell, from: &Column, to: &Column) -> Checked {
    match (to.type_name.as_str(), cell) {
        ("enum", Cell::Text(text)) => reject_if(
            !to.labels.iter().any(|label| is_label(text, label)),
            "it is not one of the labels, as they are spelled",
        ),
        ("set", Cell::Text(text)) if !text.is_empty() => {
            let mut labels = to.labels.iter();
            let is_in_order = text.split(',').all(|part| labels.any(|label| is_label(part, label)));
            reject_if(!is_in_order, "it is not a list of the labels, in their spelling and order")
        }
        // Padding in another database's CHAR is not part of the value.
        ("char", Cell::Text(text)) => reject_if(
            text.ends_with(' ') && !matches!(from.type_name.as_str(), "bpchar" | "char"),
            "the spaces at its end would be lost",
        ),
        ("tinytext", Cell::Text(text)) => {
            reject_if(text.len() > 255 && text.ends_with(' '), "it is too long")
        }
        ("text", Cell::Text(text)) => {
            reject_if(text.len() > 65_535 && text.ends_with(' '), "it is too long")
        }
        ("json", Cell::Text(text)) => {
            reject_if(!keeps_json_numbers(text), "a number in it would be rounded")
        }
        ("binary", Cell::Bytes(bytes)) => reject_if(
            to.length().is_some_and(|length| length != bytes.len()),
            "it has another length, and would be cut or filled with zeros",
        ),
        ("vector", Cell::Bytes(bytes)) => reject_if(
            bytes.is_empty()
                || bytes.len() % 4 != 0
                || to.length().is_some_and(|max| bytes.len() > 4 * max),
            "it is not a vector of that length, in MySQL's own format",
        ),
        ("year", Cell::Integer(1..100)) => Err(OUT_OF_RANGE),
        (_, Cell::Real(number)) => {
            let scale = to.declared.split([',', ')']).nth(1).and_then(|scale| scale.parse().ok());
            reject_if(
                scale.is_some_and(|scale| times::fraction_digits(&number.to_string()) > scale),
                ROUNDED,
            )
        }
        (name, Cell::Bytes(bytes)) if let Some(code) = ColumnType::geometry_code(name) => {
            reject_if(
                // Four bytes of SRID, the byte order, and the kind of shape.
                !matches!(bytes[..], [_, _, _, _, 1, shape @ 1..=7, 0, 0, 0, _, ..] if code == 0 || code == shape),
                "it is not such a shape in MySQL's own format",
            )
        }
        _ => Ok(()),
    }
}

/// The catalogue shows `?` for each emoji in a label.
fn is_label(text: &str, label: &str) -> bool {
    let shown =
        text.chars().map(|character| if character.len_utf8() == 4 { '?' } else { character });
    text == label || shown.eq(label.chars())
}

/// MySQL and Trino keep a JSON number as an integer of 64 bits, or as a double.
pub fn keeps_json_numbers(json: &str) -> bool {
    let tokens = JSON_TOKEN.find_iter(json).map(|token| token.as_str());
    tokens.filter(|token| !token.starts_with('"')).all(|number| {
        let as_double = |real: f64| {
            [real.to_string(), format!("{real:.16e}")]
                .iter()
                .any(|text| Digits::parse(text) == Digits::parse(number))
        };
        number.parse::<i64>().is_ok()
            || number.parse::<u64>().is_ok()
            || number.parse().is_ok_and(as_double)
    })
}
