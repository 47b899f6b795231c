//! Numbers as cells spell them.

use super::report::quoted;

/// The marks that locales put between thousands or before a fraction.
const MARKS: [char; 7] = [',', '.', ' ', '\'', '’', '\u{a0}', '\u{202f}'];

/// Reads a trimmed cell. A comma is a decimal mark unless it is also the file's delimiter.
pub(super) fn parse(cell: &str, delimiter: u8) -> Result<f64, String> {
    if let Ok(number) = cell.parse() {
        return Ok(number);
    }
    let cause = match with_decimal_comma(cell) {
        Some(number) if delimiter != b',' => return Ok(number),
        Some(_) => {
            "is ambiguous in a comma-separated file; use a decimal point and no thousands separator"
        }
        None if has_thousands(cell) => "has thousands separators; write the number without them",
        None => "is not a number",
    };
    Err(format!("{} {cause}", quoted(cell)))
}

/// Whether some locale would call this a number, so that taking it for a category would be a guess.
pub(super) fn resembles(cell: &str) -> bool {
    cell.parse::<f64>().is_ok() || with_decimal_comma(cell).is_some() || has_thousands(cell)
}

/// Whether a number that `parse` accepts is also how those who use this delimiter write thousands:
/// `1.500` between semicolons, or `1,500` between tabs.
pub(super) fn could_be_thousands(cell: &str, delimiter: u8) -> bool {
    let mark = if delimiter == b';' { '.' } else { ',' };
    cell.contains(mark) && !cell.trim_start_matches('-').starts_with('0') && has_thousands(cell)
}

fn with_decimal_comma(cell: &str) -> Option<f64> {
    let (whole, fraction) = cell.split_once(',')?;
    format!("{whole}.{fraction}").parse().ok()
}

fn has_thousands(cell: &str) -> bool {
    let digits = cell.trim_start_matches(['-', '+']);
    let Some(mark) = digits.chars().find(|it| MARKS.contains(it)) else { return false };
    let is_digits = |text: &str| !text.is_empty() && text.bytes().all(|it| it.is_ascii_digit());
    let whole = match digits.rsplit_once(|it| it != mark && matches!(it, '.' | ',')) {
        Some((whole, fraction)) if is_digits(fraction) => whole,
        _ => digits,
    };
    let Some((first, rest)) = whole.split_once(mark) else { return false };
    // Groups of two are how lakhs and crores are written.
    let is_group = |group: &str| is_digits(group) && (group.len() == 3 || mark == ',');
    is_digits(first) && first.len() <= 3 && rest.split(mark).all(is_group) && {
        rest.rsplit(mark).next().is_some_and(|last| last.len() == 3)
    }
}
