//! Parses numeric cells.

use landfall_csv::{Convention, DecimalMark, Interpretation};

use super::report::quoted;

/// Parses a trimmed cell. `mark` is the file's decimal mark, if known.
pub(super) fn parse(cell: &str, mark: Option<DecimalMark>) -> Result<f64, String> {
    let standard = match DecimalMark::read(cell) {
        Interpretation::Invalid => cell.into(),
        Interpretation::Same(number) | Interpretation::Only(_, number) => number,
        Interpretation::Ambiguous(one, other) => {
            mark.and_then(|mark| mark.standardize(cell)).ok_or_else(|| {
                format!(
                    "{} is ambiguous, as the file's other numbers do not show whether it is {one} \
                     or {other}; write it without a thousands separator, or with a fourth decimal",
                    quoted(cell)
                )
            })?
        }
    };
    standard.parse().map_err(|_| format!("{} is not a number", quoted(cell)))
}

/// Returns whether the cell is a number in any locale, and so cannot be assumed a category.
pub(super) fn looks_numeric(cell: &str) -> bool {
    cell.parse::<f64>().is_ok() || DecimalMark::read(cell) != Interpretation::Invalid
}
