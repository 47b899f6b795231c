//! Parses dates and times from spreadsheets and databases, such as `1 Mar 2026 1:05 PM`.

use std::borrow::Cow;

use jiff::civil::Date;

use crate::Convention;

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const WEEKDAYS: [&str; 7] =
    ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

/// The order of day and month in a date that ends with the year.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DateOrder {
    DayFirst,
    MonthFirst,
}

impl Convention for DateOrder {
    const BOTH: [Self; 2] = [Self::DayFirst, Self::MonthFirst];

    /// Returns `2026-03-01` or `2026-03-01 13:05:00`, keeping any fraction and offset.
    fn standardize(self, cell: &str) -> Option<Cow<'_, str>> {
        let Some(colon) = cell.find(':') else { return Some(self.date(cell)?.to_string().into()) };
        let date = cell[..colon].trim_end_matches(|character: char| character.is_ascii_digit());
        let time = standard_time(&cell[date.len()..])?;
        let date = self.date(date.strip_suffix([' ', 'T', '\u{a0}'])?)?;
        Some(format!("{date} {time}").into())
    }
}

impl DateOrder {
    /// Parses a date. Two-digit years are rejected, because they could be days.
    fn date(self, text: &str) -> Option<Date> {
        let parts = text
            .split(|character: char| character.is_whitespace() || "-/.,年月日".contains(character));
        let mut parts = parts.filter(|part| !part.is_empty()).peekable();
        parts.next_if(|part| name_index(part, &WEEKDAYS).is_some());
        let [first, second, third] = parts.collect::<Vec<_>>()[..] else { return None };
        let is_name = |part: &str| name_index(part, &MONTHS).is_some();
        let (year, month, day) = match self {
            _ if first.len() == 4 && !is_name(first) && digits(first).is_some() => {
                (first, second, third)
            }
            _ if is_name(first) => (third, first, second),
            _ if is_name(second) => (third, second, first),
            Self::DayFirst => (third, second, first),
            Self::MonthFirst => (third, first, second),
        };
        let day =
            ["st", "nd", "rd", "th"].iter().find_map(|end| day.strip_suffix(end)).unwrap_or(day);
        let month = name_index(month, &MONTHS).map(|index| index as i16 + 1).or(digits(month))?;
        let year = digits(year).filter(|_| year.len() == 4)?;
        Date::new(year, month.try_into().ok()?, digits(day)?.try_into().ok()?).ok()
    }
}

fn digits(text: &str) -> Option<i16> {
    text.parse().ok().filter(|_| text.bytes().all(|byte| byte.is_ascii_digit()))
}

/// Returns the index of a name, which may be abbreviated to three or more letters.
fn name_index(text: &str, names: &[&str]) -> Option<usize> {
    let is_start =
        |name: &&str| name.get(..text.len()).is_some_and(|start| start.eq_ignore_ascii_case(text));
    names.iter().position(is_start).filter(|_| text.len() >= 3)
}

/// Rewrites a time such as `1:05 PM UTC` as `13:05:00Z`. The ranges of its fields are not checked.
pub fn standard_time(text: &str) -> Option<String> {
    let text = text.trim().to_ascii_uppercase();
    let is_clock = |character: char| character.is_ascii_digit() || ":.,".contains(character);
    let (clock, suffix) =
        text.split_at(text.find(|character| !is_clock(character)).unwrap_or(text.len()));
    let (hour, rest) = clock.split_once(':')?;
    let (hour, suffix): (u8, _) = (hour.parse().ok()?, suffix.trim_start());
    let (hour, suffix) = match suffix.split_at_checked(2) {
        Some(("AM", suffix)) if (1..=12).contains(&hour) => (hour % 12, suffix),
        Some(("PM", suffix)) if (1..=12).contains(&hour) => (hour % 12 + 12, suffix),
        _ => (hour, suffix),
    };
    let offset = match suffix.split_whitespace().collect::<Vec<_>>()[..] {
        [] => "",
        ["UTC" | "GMT" | "Z"] => "Z",
        [offset] if offset.starts_with(['+', '-']) => offset,
        // Ignore a zone abbreviation after an offset, as in `+0800 CST`.
        [offset, name] if offset.starts_with(['+', '-']) && name.len() > 2 => offset,
        _ => return None,
    };
    let seconds = if rest.len() == 2 { ":00" } else { "" };
    Some(format!("{hour:02}:{}{seconds}{offset}", rest.replace(',', ".")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Interpretation;

    #[test]
    fn a_date_is_read_only_as_far_as_it_is_clear() {
        for cell in
            ["2026/3/1", "1 Mar 2026", "01-MAR-2026", "Sun, March 1st, 2026", "2026年3月1日"]
        {
            assert_eq!(DateOrder::read(cell), Interpretation::Same("2026-03-01".into()), "{cell}");
        }
        for (cell, expected) in [
            (
                "31.12.2026 8:05",
                Interpretation::Only(DateOrder::DayFirst, "2026-12-31 08:05:00".into()),
            ),
            (
                "12/31/2026 12:05:09 am UTC",
                Interpretation::Only(DateOrder::MonthFirst, "2026-12-31 00:05:09Z".into()),
            ),
            ("3/3/2026", Interpretation::Same("2026-03-03".into())),
            ("1/2/2026", Interpretation::Ambiguous("2026-02-01".into(), "2026-01-02".into())),
        ] {
            assert_eq!(DateOrder::read(cell), expected, "{cell}");
        }
        for cell in ["46082", "30.02.2026", "1/2/26", "Mar 2026", "2026-03-01-05:00", "1 Ma 2026"] {
            assert_eq!(DateOrder::read(cell), Interpretation::Invalid, "{cell}");
        }
    }
}
