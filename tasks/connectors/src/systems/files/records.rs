//! Types shared by the readers of all file formats.

use crate::row::column_indexes;
use crate::{BadRow, Column, Result, Row};

/// Stops an unclosed quote from reading the whole file into memory.
pub const MAX_RECORD_BYTES: usize = 64 << 20;

/// An open file, which yields rows and bad rows.
pub struct Records {
    pub columns: Vec<Column>,
    pub items: Box<dyn Iterator<Item = Result<Result<Row, BadRow>>>>,
}

/// Returns the indexes of the `wanted` columns. Extra columns are allowed only with `user_columns`.
pub fn column_indexes_in_file(
    wanted: &[String],
    user_columns: &[String],
    all: &[Column],
) -> Result<Vec<usize>> {
    let positions = column_indexes(wanted, all, "the file")?;
    let mut others =
        (0..all.len()).filter(|index| !positions.contains(index)).map(|index| &all[index].name);
    match others.find(|name| user_columns.is_empty() && !name.is_empty()) {
        Some(name) => {
            Err(format!("it has `{name}`, and the first file does not: name the `columns`"))
        }
        None => Ok(positions),
    }
}
