//! Hive, and whatever else speaks HiveServer2's protocol, through beeline.

mod beeline;
pub(crate) mod reader;
pub(crate) mod writer;

use std::collections::BTreeMap;

pub use self::beeline::Beeline;
use crate::Cell;
use crate::database::Dialect;

/// Text in quotes. Neither beeline nor Hive's `${…}` finds anything of its own in it.
pub fn quote(text: &str) -> String {
    let mut quoted = String::from("'");
    for letter in text.chars() {
        let is_special = letter.is_ascii_control() || "'\"\\;$".contains(letter);
        match is_special || is_wide(letter) || letter == '-' && quoted.ends_with('-') {
            true => quoted += &escape(letter),
            false => quoted.push(letter),
        }
    }
    quoted + "'"
}

/// Whether it is one, such as an emoji, that beeline would cut to 16 bits as it reads a statement.
pub fn is_wide(letter: char) -> bool {
    letter.len_utf16() > 1
}

/// A letter as it is spelt with backslashes in a string.
pub fn escape(letter: char) -> String {
    match letter.is_ascii() {
        true => format!("\\{:03o}", letter as u32),
        false => letter.encode_utf16(&mut [0; 2]).iter().map(|it| format!("\\u{it:04X}")).collect(),
    }
}

pub fn literal(value: &Cell) -> String {
    match value {
        Cell::Text(text) => quote(text),
        Cell::Bytes(bytes) => format!("unhex('{}')", hex::encode(bytes)),
        other => other.text().unwrap_or("NULL".to_owned()),
    }
}

/// Such as `` `ds` = '2026-03-01' ``, for each of a partition's columns.
pub fn equalities(partition: &BTreeMap<String, String>) -> Vec<String> {
    let each = partition.iter();
    each.map(|(name, value)| format!("{} = {}", Dialect::Hive.quote(name), quote(value))).collect()
}
