//! Decimal numbers as their digits, so that they can be compared and scaled without loss.

use std::fmt;

#[derive(Debug, PartialEq, Eq)]
pub struct Digits {
    is_negative: bool,
    /// With no leading zero.
    pub whole: String,
    /// With no trailing zero.
    pub fraction: String,
}

impl Digits {
    pub fn parse(text: &str) -> Option<Self> {
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        let (mantissa, exponent) = match unsigned.split_once(['e', 'E']) {
            Some((mantissa, exponent)) => (mantissa, exponent.parse::<i16>().ok()?),
            None => (unsigned, 0),
        };
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let mut all = [whole, fraction].concat();
        if all.is_empty() || !all.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        let point = whole.len() as isize + isize::from(exponent);
        if point < 0 {
            all.insert_str(0, &"0".repeat(point.unsigned_abs()));
        }
        let point = point.max(0) as usize;
        all += &"0".repeat(point.saturating_sub(all.len()));
        let whole = all[..point].trim_start_matches('0').to_owned();
        let fraction = all[point..].trim_end_matches('0').to_owned();
        let is_negative = text.starts_with('-') && !(whole.is_empty() && fraction.is_empty());
        Some(Self { is_negative, whole, fraction })
    }

    /// Returns the number times 10^`scale`, if that is an integer that fits.
    pub fn scaled(&self, scale: usize) -> Option<i128> {
        let zeros = std::iter::repeat_n(b'0', scale.checked_sub(self.fraction.len())?);
        let mut digits = self.whole.bytes().chain(self.fraction.bytes()).chain(zeros);
        let size = digits.try_fold(0_i128, |size, digit| {
            size.checked_mul(10)?.checked_add(i128::from(digit - b'0'))
        })?;
        Some(if self.is_negative { -size } else { size })
    }

    /// Formats the number with at least `scale` decimal places.
    pub fn padded(mut self, scale: usize) -> String {
        self.fraction += &"0".repeat(scale.saturating_sub(self.fraction.len()));
        self.to_string()
    }
}

impl fmt::Display for Digits {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = if self.is_negative { "-" } else { "" };
        let whole = if self.whole.is_empty() { "0" } else { &self.whole };
        let point = if self.fraction.is_empty() { "" } else { "." };
        write!(formatter, "{sign}{whole}{point}{}", self.fraction)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_number_has_the_same_digits() {
        for (text, plain) in
            [("+001.50", "1.5"), ("1E-10", "0.0000000001"), ("-.5e2", "-50"), ("-0.0", "0")]
        {
            assert_eq!(Digits::parse(text).unwrap().to_string(), plain);
        }
        assert!(
            ["", ".", "1,5", "NaN", "1e", "--1"].iter().all(|text| Digits::parse(text).is_none())
        );
        assert_eq!(Digits::parse("-1.25").unwrap().scaled(3), Some(-1250));
        assert_eq!(Digits::parse("1.25").unwrap().scaled(1), None);
    }
}
