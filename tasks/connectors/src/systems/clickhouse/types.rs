//! The types of ClickHouse that a copy can write, read from their names.

use std::borrow::Cow;
use std::ops::RangeInclusive;

pub enum Type {
    Nullable(Box<Type>),
    Bool,
    /// An integer, or a decimal that is stored as one.
    Number {
        bytes: usize,
        is_signed: bool,
        scale: usize,
        max_digits: usize,
    },
    Float32,
    Float64,
    String,
    FixedString(usize),
    Enum {
        bytes: usize,
        labels: Vec<(Vec<u8>, i16)>,
    },
    /// With the days since 1970 that it holds. The server would clamp the others.
    Date {
        bytes: usize,
        days: RangeInclusive<i64>,
    },
    DateTime {
        bytes: usize,
        digits: usize,
        days: RangeInclusive<i64>,
    },
    Uuid,
    Ipv4,
    Ipv6,
    Array(Box<Type>),
    Tuple(Vec<Type>),
    Map(Box<[Type; 2]>),
}

/// The years 1900 to 2299, 1970 to 2105, and 1970 to June 2149.
const WIDE_DAYS: RangeInclusive<i64> = -25_567..=120_529;
const DAYS_TO_2105: RangeInclusive<i64> = 0..=49_672;
const DAYS_OF_16_BITS: RangeInclusive<i64> = 0..=65_535;

impl Type {
    pub fn parse(declared: &str, is_old_server: bool) -> Option<Self> {
        let (word, arguments) = split(declared);
        let inner = |position: usize| Self::parse(arguments.get(position)?, is_old_server);
        let size = |position: usize| arguments.get(position)?.parse::<usize>().ok();
        Some(match word {
            "Nullable" => Self::Nullable(Box::new(inner(0)?)),
            "LowCardinality" => inner(0)?,
            "SimpleAggregateFunction" => inner(1)?,
            "Bool" => Self::Bool,
            "Decimal" => {
                let (max_digits, scale) = (size(0)?, size(1)?);
                let wider = [9, 18, 38].iter().filter(|&&digits| max_digits > digits).count();
                Self::Number { bytes: 4 << wider, is_signed: true, scale, max_digits }
            }
            "Float32" => Self::Float32,
            "Float64" => Self::Float64,
            "String" => Self::String,
            "FixedString" => Self::FixedString(size(0)?),
            "Enum8" | "Enum16" => {
                let labels = arguments.iter().map(|argument| {
                    let (label, number) = argument.strip_prefix('\'')?.rsplit_once("' = ")?;
                    Some((unescape(label.as_bytes()).into_owned(), number.parse().ok()?))
                });
                let bytes = if word == "Enum8" { 1 } else { 2 };
                Self::Enum { bytes, labels: labels.collect::<Option<_>>()? }
            }
            "Date" if is_old_server => Self::Date { bytes: 2, days: DAYS_TO_2105 },
            "Date" => Self::Date { bytes: 2, days: DAYS_OF_16_BITS },
            "Date32" => Self::Date { bytes: 4, days: WIDE_DAYS },
            "DateTime" => Self::DateTime { bytes: 4, digits: 0, days: DAYS_TO_2105 },
            "DateTime64" => Self::DateTime { bytes: 8, digits: size(0)?, days: WIDE_DAYS },
            "UUID" => Self::Uuid,
            "IPv4" => Self::Ipv4,
            "IPv6" => Self::Ipv6,
            "Array" => Self::Array(Box::new(inner(0)?)),
            "Map" => Self::Map(Box::new([inner(0)?, inner(1)?])),
            "Tuple" => {
                // An element may have a name before its type.
                let element = |(position, argument): (usize, &&str)| {
                    inner(position)
                        .or_else(|| Self::parse(argument.split_once(' ')?.1, is_old_server))
                };
                Self::Tuple(arguments.iter().enumerate().map(element).collect::<Option<_>>()?)
            }
            _ => {
                let bits = word.strip_prefix('U').unwrap_or(word).strip_prefix("Int")?;
                let (bytes, is_signed) = (bits.parse::<usize>().ok()? / 8, !word.starts_with('U'));
                Self::Number { bytes, is_signed, scale: 0, max_digits: usize::MAX }
            }
        })
    }
}

/// Removes the `Nullable` and `LowCardinality` around a type.
pub fn without_wrappers(declared: &str) -> &str {
    match split(declared) {
        ("Nullable" | "LowCardinality", inner) if inner.len() == 1 => without_wrappers(inner[0]),
        _ => declared,
    }
}

/// Splits `Name(a, b(c, d), 'e,')` into its name and its arguments, and ignores what follows.
pub fn split(call: &str) -> (&str, Vec<&str>) {
    let Some((word, rest)) = call.split_once('(') else { return (call, Vec::new()) };
    let (mut arguments, mut start, mut depth) = (Vec::new(), 0, 0);
    let (mut is_quoted, mut is_escaped) = (false, false);
    for (at, byte) in rest.bytes().enumerate() {
        match byte {
            _ if is_escaped => is_escaped = false,
            b'\\' => is_escaped = true,
            b'\'' => is_quoted = !is_quoted,
            _ if is_quoted => {}
            b'(' => depth += 1,
            b')' if depth > 0 => depth -= 1,
            b',' | b')' if depth == 0 => {
                arguments.push(rest[start..at].trim());
                start = at + 1;
                if byte == b')' {
                    break;
                }
            }
            _ => {}
        }
    }
    (word, arguments)
}

/// Decodes the backslash escapes that the server writes.
pub fn unescape(text: &[u8]) -> Cow<'_, [u8]> {
    if !text.contains(&b'\\') {
        return text.into();
    }
    let (mut plain, mut bytes) = (Vec::with_capacity(text.len()), text.iter().copied());
    while let Some(byte) = bytes.next() {
        plain.push(match if byte == b'\\' { bytes.next() } else { None } {
            Some(b'b') => 8,
            Some(b'f') => 12,
            Some(b'n') => b'\n',
            Some(b'r') => b'\r',
            Some(b't') => b'\t',
            Some(b'0') => 0,
            escaped => escaped.unwrap_or(byte),
        });
    }
    plain.into()
}
