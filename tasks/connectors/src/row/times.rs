//! The text format of dates and times in rows: `2026-03-01 08:00:00.000001`.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

/// Formats year, month, day, hour, minute and second. MySQL allows any of them to be zero.
pub fn from_fields(fields: [u32; 6], microseconds: u32) -> String {
    let mut text = String::with_capacity(26);
    let mut push = |separator: &str, number: u32, width: u32| {
        text.push_str(separator);
        let digit = |position: u32| char::from(b'0' + (number / 10_u32.pow(position) % 10) as u8);
        text.extend((0..width).rev().map(digit));
    };
    push("", fields[0], 4);
    for (separator, &field) in ["-", "-", " ", ":", ":"].into_iter().zip(&fields[1..]) {
        push(separator, field, 2);
    }
    if microseconds != 0 {
        push(".", microseconds, 6);
    }
    text
}

/// Normalises the fraction of a MySQL time to six digits or none, like [`from_fields`].
pub fn normalize_fraction(text: &mut String) {
    let Some(point) = text.rfind('.') else { return };
    match fraction_digits(&text[point..]) {
        0 => text.truncate(point),
        _ => text.extend(std::iter::repeat_n('0', (point + 7).saturating_sub(text.len()))),
    }
}

/// Formats a MySQL TIME, which may be negative or longer than a day.
pub fn duration(is_negative: bool, [hours, minutes, seconds]: [u32; 3], micros: u32) -> String {
    let sign = if is_negative { "-" } else { "" };
    let fraction = if micros == 0 { String::new() } else { format!(".{micros:06}") };
    format!("{sign}{hours:02}:{minutes:02}:{seconds:02}{fraction}")
}

pub fn text(time: DateTime) -> String {
    let fraction = match time.subsec_nanosecond() {
        0 => "",
        nanoseconds if nanoseconds % 1000 == 0 => "%.6f",
        _ => "%.9f",
    };
    time.strftime(&format!("%Y-%m-%d %H:%M:%S{fraction}")).to_string()
}

/// Parses a time, and also returns its instant if it has an offset.
pub fn parse(text: &str) -> Option<(DateTime, Option<Timestamp>)> {
    // The parser would round a leap second down, and ignore a zone name without an offset.
    let has_leap_second = text.get(16..19) == Some(":60");
    if has_leap_second || text.ends_with(']') && text.parse::<Timestamp>().is_err() {
        return None;
    }
    match text.parse::<Timestamp>() {
        Ok(instant) => Some((TimeZone::UTC.to_datetime(instant), Some(instant))),
        Err(_) => {
            let pieces = jiff::fmt::temporal::Pieces::parse(text).ok()?;
            let time = pieces.date().to_datetime(pieces.time().unwrap_or_default());
            // Reject an offset that gives no valid instant, as at the end of the year 9999.
            pieces.offset().is_none().then_some((time, None))
        }
    }
}

pub fn fraction_digits(text: &str) -> usize {
    text.split_once('.').map_or(0, |(_, fraction)| fraction.trim_end_matches('0').len())
}

/// Whether the text starts like a date, with no zero year, month or day, and no era.
pub fn is_ordinary(text: &str) -> bool {
    matches!(text.as_bytes(), [_, _, _, _, b'-', _, _, b'-', _, _, ..])
        && !has_zero_part(text)
        && !text.ends_with('C')
}

/// Whether the day exists in its month.
pub fn is_real_day(text: &str) -> bool {
    let (Some(date), Some(day)) = (text.get(..10), text.get(8..10)) else { return false };
    day <= "28" || date.parse::<jiff::civil::Date>().is_ok()
}

pub fn has_zero_part(text: &str) -> bool {
    text.starts_with("0000-") || text.get(4..8) == Some("-00-") || text.get(7..10) == Some("-00")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_and_binary_times_format_alike() {
        for (fraction, microseconds) in [("", 0), (".000", 0), (".12", 120_000), (".000001", 1)] {
            let mut text = format!("2026-03-01 08:00:00{fraction}");
            normalize_fraction(&mut text);
            assert_eq!(text, from_fields([2026, 3, 1, 8, 0, 0], microseconds));
        }
    }
}
