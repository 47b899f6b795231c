//! Literals for Hive, which must also pass through beeline unchanged.

use std::collections::BTreeMap;

use super::cell::Cell;
use super::dialect::Dialect;

/// Quotes text, escaping everything that beeline or Hive's `${…}` would interpret.
pub fn quote(text: &str) -> String {
    let mut quoted = String::from("'");
    for character in text.chars() {
        let is_special = character.is_ascii_control() || "'\"\\;$".contains(character);
        match is_special || is_outside_bmp(character) || character == '-' && quoted.ends_with('-') {
            true => quoted += &escape(character),
            false => quoted.push(character),
        }
    }
    quoted + "'"
}

/// Detects characters, such as emoji, that beeline would truncate to 16 bits.
pub fn is_outside_bmp(character: char) -> bool {
    character.len_utf16() > 1
}

/// Returns a character's backslash escape.
pub fn escape(character: char) -> String {
    match character.is_ascii() {
        true => format!("\\{:03o}", character as u32),
        false => character
            .encode_utf16(&mut [0; 2])
            .iter()
            .map(|unit| format!("\\u{unit:04X}"))
            .collect(),
    }
}

pub fn literal(value: &Cell) -> String {
    match value {
        Cell::Text(text) => quote(text),
        Cell::Bytes(bytes) => format!("unhex('{}')", hex::encode(bytes)),
        other => other.text().unwrap_or("NULL".to_owned()),
    }
}

/// Returns a condition such as `` `ds` = '2026-03-01' `` for each partition column.
pub fn partition_conditions(partition: &BTreeMap<String, String>) -> Vec<String> {
    let each = partition.iter();
    each.map(|(name, value)| format!("{} = {}", Dialect::Hive.quote(name), quote(value))).collect()
}
