//! The row model shared by all readers and writers.

mod column;
mod conversion;
pub(crate) mod digits;
pub(crate) mod json;
pub(crate) mod times;

use landfall_spec::did_you_mean;

use crate::Result;
pub use landfall_spec::sql::{Cell, ColumnType};

pub use self::column::{Column, ValueOrigin};
pub(crate) use self::conversion::{
    Checked, OUT_OF_RANGE, ROUNDED, RowConverter, ValueRules, is_bit_string, reject_if,
};

pub type Row = Vec<Cell>;

/// Returns the sink's column for each source column. `owner` names the sink in errors. An optional
/// column that the sink lacks is dropped only if all sink columns are filled: otherwise it may be a
/// typo.
pub(crate) fn match_columns(
    given: &[Column],
    known: &[Column],
    owner: &str,
) -> Result<Vec<Column>> {
    let positions: Vec<_> =
        given.iter().map(|column| column_index(&column.name, known, owner)).collect();
    let is_filled = |(position, column): (usize, &Column)| {
        column.origin != ValueOrigin::Supplied || positions.contains(&Ok(position))
    };
    let is_complete =
        known.iter().enumerate().all(is_filled) && positions.iter().any(Result::is_ok);
    let matched = given.iter().zip(positions).map(|(column, position)| match position {
        Ok(position) => Ok(known[position].clone()),
        Err(_) if column.is_optional && is_complete => {
            println!("{owner} has no column `{}`, so it is skipped", column.name);
            Ok(Column {
                origin: ValueOrigin::Omitted,
                ..Column::new(&column.name, ColumnType::Untyped)
            })
        }
        Err(reason) => Err(reason),
    });
    matched.collect()
}

/// Finds a column by exact name, or else ignoring case. `owner` names the table in errors.
pub(crate) fn column_index(name: &str, columns: &[Column], owner: &str) -> Result<usize> {
    let column_names = || columns.iter().map(|column| column.name.as_str());
    let similar = || column_names().position(|known| known.eq_ignore_ascii_case(name));
    column_names().position(|known| known == name).or_else(similar).ok_or_else(|| {
        let advice = did_you_mean(name, column_names()).map(|advice| format!("; {advice}"));
        format!("{owner} has no column `{name}`{}", advice.unwrap_or_default())
    })
}

/// Returns the indexes of the `wanted` columns, or of all columns if `wanted` is empty.
pub(crate) fn column_indexes(
    wanted: &[String],
    columns: &[Column],
    owner: &str,
) -> Result<Vec<usize>> {
    if wanted.is_empty() {
        return Ok((0..columns.len()).collect());
    }
    wanted.iter().map(|name| column_index(name, columns, owner)).collect()
}

pub(crate) fn pick<T: Clone>(items: &[T], positions: &[usize]) -> Vec<T> {
    positions.iter().map(|&position| items[position].clone()).collect()
}

pub(crate) fn column_names(columns: &[Column]) -> Vec<String> {
    columns.iter().map(|column| column.name.clone()).collect()
}
