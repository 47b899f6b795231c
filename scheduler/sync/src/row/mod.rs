//! The one model of rows that every reader yields and every writer takes.

mod cell;
mod column;
pub(crate) mod digits;
mod fitting;
pub(crate) mod json;
pub(crate) mod times;
mod types;

pub use self::cell::Cell;
pub use self::column::{Column, Fill};
pub(crate) use self::fitting::Fitting;
pub use self::types::Type;
use crate::Result;

pub type Row = Vec<Cell>;

/// The sink's column for each of the source's. `owner` has the `known` columns.
///
/// A column that may be spare is left out if the sink lacks it, but only when no column of the
/// sink goes without values: otherwise its name may be a misspelling of that one.
pub(crate) fn match_columns(
    given: &[Column],
    known: &[Column],
    owner: &str,
) -> Result<Vec<Column>> {
    let places: Vec<_> = given.iter().map(|column| place_of(&column.name, known, owner)).collect();
    let is_filled = |(place, column): (usize, &Column)| {
        column.fill != Fill::Given || places.contains(&Ok(place))
    };
    let is_complete = known.iter().enumerate().all(is_filled) && places.iter().any(Result::is_ok);
    let matched = given.iter().zip(places).map(|(column, place)| match place {
        Ok(place) => Ok(known[place].clone()),
        Err(_) if column.may_be_spare && is_complete => {
            println!("{owner} has no column `{}`, so that is left out", column.name);
            Ok(Column { fill: Fill::Omitted, ..Column::new(&column.name, Type::Written) })
        }
        Err(reason) => Err(reason),
    });
    matched.collect()
}

/// The place of a column, by its exact name or else regardless of case. `owner` has the columns.
pub(crate) fn place_of(name: &str, columns: &[Column], owner: &str) -> Result<usize> {
    let names = || columns.iter().map(|column| column.name.as_str());
    let similar = || names().position(|known| known.eq_ignore_ascii_case(name));
    names().position(|known| known == name).or_else(similar).ok_or_else(|| {
        let scored = names().map(|known| (strsim::jaro_winkler(name, known), known));
        let advice = match scored.max_by(|one, other| one.0.total_cmp(&other.0)) {
            Some((score, nearest)) if score > 0.8 => format!("; did you mean `{nearest}`?"),
            _ => String::new(),
        };
        format!("{owner} has no column `{name}`{advice}")
    })
}

/// The places of the `wanted` columns, or of all if none is named.
pub(crate) fn places_of(wanted: &[String], columns: &[Column], owner: &str) -> Result<Vec<usize>> {
    if wanted.is_empty() {
        return Ok((0..columns.len()).collect());
    }
    wanted.iter().map(|name| place_of(name, columns, owner)).collect()
}

pub(crate) fn pick<T: Clone>(items: &[T], places: &[usize]) -> Vec<T> {
    places.iter().map(|&place| items[place].clone()).collect()
}

pub(crate) fn names(columns: &[Column]) -> Vec<String> {
    columns.iter().map(|column| column.name.clone()).collect()
}
