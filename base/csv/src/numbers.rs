//! Parses numbers with a decimal point or comma and optional thousands separators.

use std::borrow::Cow;

use crate::Convention;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DecimalMark {
    Point,
    Comma,
}

impl DecimalMark {
    /// Returns the default for an ambiguous number such as `1.500`: a point, except in
    /// semicolon-delimited files, which usually use a decimal comma.
    pub fn default_for(cell: &str, delimiter: u8) -> Option<Self> {
        (delimiter != b';' && cell.contains('.')).then_some(Self::Point)
    }
}

impl Convention for DecimalMark {
    const BOTH: [Self; 2] = [Self::Point, Self::Comma];

    fn standardize(self, cell: &str) -> Option<Cow<'_, str>> {
        let (mark, separator) = if self == Self::Point { ('.', ',') } else { (',', '.') };
        let unsigned = cell.strip_prefix(['-', '+', '−']).unwrap_or(cell);
        let (mantissa, exponent) =
            unsigned.split_at(unsigned.find(['e', 'E']).unwrap_or(unsigned.len()));
        let (whole, fraction) = mantissa.split_once(mark).unwrap_or((mantissa, ""));
        let is_grouped = !is_digits(whole);
        if whole.is_empty() && fraction.is_empty()
            || !is_digits(fraction)
            || is_grouped && !has_thousands(whole, separator)
            || !exponent.is_empty() && exponent[1..].parse::<i32>().is_err()
        {
            return None;
        }
        let has_mark = whole.len() < mantissa.len();
        if !is_grouped && !cell.starts_with('−') && (self == Self::Point || !has_mark) {
            return Some(cell.into());
        }
        let sign = if cell.starts_with(['-', '−']) { "-" } else { "" };
        let whole: String = whole.chars().filter(char::is_ascii_digit).collect();
        let point = if has_mark { "." } else { "" };
        Some(format!("{sign}{whole}{point}{fraction}{exponent}").into())
    }
}

fn is_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

fn has_thousands(whole: &str, usual_separator: char) -> bool {
    let is_separator = |character: &char| {
        *character == usual_separator || " '’\u{a0}\u{202f}".contains(*character)
    };
    let Some(separator) = whole.chars().find(is_separator) else { return false };
    let groups: Vec<_> = whole.split(separator).collect();
    let [first, middle @ .., last] = &groups[..] else { return false };
    // Groups of two are how lakhs and crores are written.
    let is_middle = |group: &&str| group.len() == 3 || separator == ',' && group.len() == 2;
    groups.iter().all(|group| is_digits(group))
        && (1..=3).contains(&first.len())
        && !first.starts_with('0')
        && middle.iter().all(is_middle)
        && last.len() == 3
}

#[cfg(test)]
mod tests {
    use super::DecimalMark::{Comma, Point};
    use super::*;
    use crate::Interpretation;

    #[test]
    fn a_number_shows_its_mark_unless_three_digits_follow_it() {
        for (cell, expected) in [
            ("-12", Interpretation::Same("-12".into())),
            ("1 500", Interpretation::Same("1500".into())),
            ("1.5e3", Interpretation::Only(Point, "1.5e3".into())),
            ("−0,500", Interpretation::Only(Comma, "-0.500".into())),
            ("1234,567", Interpretation::Only(Comma, "1234.567".into())),
            ("1.234,5", Interpretation::Only(Comma, "1234.5".into())),
            ("12,34,567", Interpretation::Only(Point, "1234567".into())),
            ("1,500", Interpretation::Ambiguous("1500".into(), "1.500".into())),
            ("1.500", Interpretation::Ambiguous("1.500".into(), "1500".into())),
        ] {
            assert_eq!(DecimalMark::read(cell), expected, "{cell}");
        }
        for cell in ["", "-", ".", "1,2,3", "1 5", "31.12.2026", "1.5 kg", "1e", "1.234,5.6"] {
            assert_eq!(DecimalMark::read(cell), Interpretation::Invalid, "{cell}");
        }
    }
}
