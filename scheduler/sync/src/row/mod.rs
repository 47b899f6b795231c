//! The one model of rows that every reader yields and every writer takes.

mod cell;
pub(crate) mod digits;
mod fitting;
pub(crate) mod json;
pub(crate) mod times;
mod types;

pub use self::cell::Cell;
pub(crate) use self::fitting::Fitting;
pub use self::types::Type;
use crate::Result;

pub type Row = Vec<Cell>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Column {
    pub name: String,
    pub kind: Type,
    /// In the store's own words, without a length.
    pub type_name: String,
    /// The same, in full.
    pub declared: String,
    pub is_key: bool,
}

impl Column {
    pub fn new(name: impl Into<String>, kind: Type) -> Self {
        Self { name: name.into(), kind, ..Self::default() }
    }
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
