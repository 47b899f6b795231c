//! Parses numeric cells.

use landfall_csv::{Convention, DecimalMark, Interpretation};

use super::report::quoted;

/// Reads a trimmed cell. `mark` is the file's, if that is known.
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

/// Whether some locale would call this a number, so that taking it for a category would be a guess.
pub(super) fn looks_numeric(cell: &str) -> bool {
    cell.parse::<f64>().is_ok() || DecimalMark::read(cell) != Interpretation::Invalid
}
