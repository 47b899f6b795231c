//! Writes single values in the RowBinary format.
//!
//! The server takes any bits, and its text formats wrap numbers, clamp dates, misread the last digit
//! of a double and turn NULL into a default. So each value is checked here.

use std::net::{Ipv4Addr, Ipv6Addr};

use jiff::civil::{Date, DateTime, date};

use super::types::Type;
use crate::Cell;
use crate::row::digits::Digits;
use crate::row::{Checked, OUT_OF_RANGE, ROUNDED, reject_if, times};

const NOT_A_NUMBER: &str = "it is not a number";
pub const NOT_NULLABLE: &str = "it is NULL, and the type is not Nullable";
const EPOCH: Date = date(1970, 1, 1);

/// Writes a value of a type that is neither nullable nor composite.
pub fn write_cell(out: &mut Vec<u8>, kind: &Type, cell: &Cell) -> Checked {
    match (kind, cell) {
        (_, Cell::Null) => return Err(NOT_NULLABLE),
        (_, Cell::Text(text) | Cell::Decimal(text)) => {
            return write_text(out, kind, text.as_bytes());
        }
        (_, Cell::Bytes(bytes)) => return write_text(out, kind, bytes),
        (
            &Type::Number { bytes: bytes @ ..=8, is_signed, scale: 0, max_digits: usize::MAX },
            &Cell::Integer(number),
        ) => {
            let rest = i128::from(number) >> (8 * bytes - usize::from(is_signed));
            reject_if(rest != 0 && !(is_signed && rest == -1), OUT_OF_RANGE)?;
            out.extend_from_slice(&number.to_le_bytes()[..bytes]);
        }
        (Type::Float32, Cell::Real(number)) => out.extend((*number as f32).to_le_bytes()),
        (Type::Float64, Cell::Real(number)) => out.extend(number.to_le_bytes()),
        (Type::Bool, Cell::Flag(flag)) => out.push(u8::from(*flag)),
        _ => return write_text(out, kind, cell.text().unwrap_or_default().as_bytes()),
    }
    Ok(())
}

/// Writes the value that `bytes` spell.
pub fn write_text(out: &mut Vec<u8>, kind: &Type, bytes: &[u8]) -> Checked {
    let text = || str::from_utf8(bytes).unwrap_or_default();
    match kind {
        Type::String => {
            write_length(out, bytes.len());
            out.extend_from_slice(bytes);
        }
        Type::FixedString(length) => {
            reject_if(
                bytes.len() != *length,
                "it has another length, and would be cut or filled with zeros",
            )?;
            out.extend_from_slice(bytes);
        }
        Type::Enum { bytes: width, labels } => {
            let found = labels.iter().find(|(label, _)| label == bytes);
            let (_, number) = found.ok_or("it is not one of the labels, as they are spelled")?;
            out.extend_from_slice(&number.to_le_bytes()[..*width]);
        }
        Type::Bool => {
            out.push(u8::from(text().parse::<bool>().map_err(|_| "it is neither true nor false")?))
        }
        &Type::Number { bytes: width, is_signed, scale, max_digits } => {
            let (is_negative, size) = scaled(bytes, scale, max_digits)?;
            write_integer(out, is_negative, size, width, is_signed)?;
        }
        Type::Float32 => out.extend(exact_float::<f32>(text())?.to_le_bytes()),
        Type::Float64 => out.extend(exact_float::<f64>(text())?.to_le_bytes()),
        Type::Date { bytes: width, days } => {
            let day = text().parse::<Date>().ok().filter(|_| bytes.len() == 10);
            let day = day.ok_or("it is not a date")?.duration_since(EPOCH).as_secs() / 86_400;
            reject_if(!days.contains(&day), OUT_OF_RANGE)?;
            out.extend_from_slice(&day.to_le_bytes()[..*width]);
        }
        Type::DateTime { bytes: width, digits, days } => {
            let time = plain_time(bytes).or_else(|| Some(times::parse(text())?.0));
            let since = time.ok_or("it is not a time")?.duration_since(EPOCH.at(0, 0, 0, 0));
            let (seconds, nanoseconds) = match i64::from(since.subsec_nanos()) {
                nanoseconds @ ..0 => (since.as_secs() - 1, nanoseconds + 1_000_000_000),
                nanoseconds => (since.as_secs(), nanoseconds),
            };
            let tick = 10_i64.pow(9 - *digits as u32);
            reject_if(nanoseconds % tick != 0, ROUNDED)?;
            reject_if(!days.contains(&seconds.div_euclid(86_400)), OUT_OF_RANGE)?;
            let ticks = seconds.checked_mul(1_000_000_000 / tick);
            let ticks = ticks.and_then(|ticks| ticks.checked_add(nanoseconds / tick));
            out.extend_from_slice(&ticks.ok_or(OUT_OF_RANGE)?.to_le_bytes()[..*width]);
        }
        Type::Uuid => {
            let number = uuid(text()).ok_or("it is not a UUID")?;
            out.extend(number.rotate_left(64).to_le_bytes());
        }
        Type::Ipv4 => {
            let address: Ipv4Addr = text().parse().map_err(|_| "it is not an IPv4 address")?;
            out.extend(address.to_bits().to_le_bytes());
        }
        Type::Ipv6 => {
            let address: Ipv6Addr = text().parse().map_err(|_| "it is not an IPv6 address")?;
            out.extend(address.octets());
        }
        Type::Nullable(_) | Type::Array(_) | Type::Tuple(_) | Type::Map(_) => {
            return Err("it is a single value");
        }
    }
    Ok(())
}

pub fn write_length(out: &mut Vec<u8>, mut length: usize) {
    while length >= 0x80 {
        out.push(length as u8 | 0x80);
        length >>= 7;
    }
    out.push(length as u8);
}

/// Returns the sign of a number, and its size times 10^`scale` in 256 bits, lowest first.
fn scaled(text: &[u8], scale: usize, max_digits: usize) -> Result<(bool, [u64; 4]), &'static str> {
    let unsigned = text.strip_prefix(b"-").or(text.strip_prefix(b"+")).unwrap_or(text);
    let point = unsigned.iter().position(|&byte| byte == b'.').unwrap_or(unsigned.len());
    let (whole, fraction) = (&unsigned[..point], unsigned.get(point + 1..).unwrap_or_default());
    let is_number = whole.iter().chain(fraction).all(u8::is_ascii_digit);
    reject_if(!is_number || whole.len() + fraction.len() == 0, NOT_A_NUMBER)?;
    reject_if(fraction.iter().skip(scale).any(|&digit| digit != b'0'), ROUNDED)?;
    let fraction = fraction.iter().chain(std::iter::repeat(&b'0')).take(scale);
    let mut size = [0_u64; 4];
    let digits = whole.iter().chain(fraction).skip_while(|&&digit| digit == b'0');
    for (position, digit) in digits.enumerate() {
        let mut carry = u128::from(digit - b'0');
        for word in &mut size {
            carry += u128::from(*word) * 10;
            (*word, carry) = (carry as u64, carry >> 64);
        }
        reject_if(carry != 0 || position >= max_digits, OUT_OF_RANGE)?;
    }
    Ok((text.starts_with(b"-") && size != [0; 4], size))
}

fn write_integer(
    out: &mut Vec<u8>,
    is_negative: bool,
    mut size: [u64; 4],
    width: usize,
    is_signed: bool,
) -> Checked {
    if is_negative {
        let mut carry = true;
        for word in &mut size {
            (*word, carry) = (!*word).overflowing_add(u64::from(carry));
        }
    }
    let bytes = size.map(u64::to_le_bytes);
    let (kept, rest) = bytes.as_flattened().split_at(width);
    let reads_as_negative = is_signed && kept[width - 1] >= 0x80;
    let filler = if is_negative { 0xff } else { 0 };
    reject_if(
        reads_as_negative != is_negative || rest.iter().any(|&byte| byte != filler),
        OUT_OF_RANGE,
    )?;
    out.extend_from_slice(kept);
    Ok(())
}

fn exact_float<F: std::str::FromStr + ToString>(text: &str) -> Result<F, &'static str> {
    let number: F = text.parse().map_err(|_| NOT_A_NUMBER)?;
    reject_if(Digits::parse(text) != Digits::parse(&number.to_string()), ROUNDED)?;
    Ok(number)
}

/// Reads `2026-03-01 08:00:00.000001`, much faster than the general parser.
fn plain_time(text: &[u8]) -> Option<DateTime> {
    let number = |from: usize, to: usize| {
        let mut digits = text.get(from..to)?.iter();
        digits.try_fold(0, |sum, digit| {
            digit.is_ascii_digit().then(|| sum * 10 + i32::from(digit - b'0'))
        })
    };
    let microseconds = match text.len() {
        19 => 0,
        26 if text[19] == b'.' => number(20, 26)?,
        _ => return None,
    };
    if [4, 7, 10, 13, 16].map(|at| text[at]) != *b"-- ::" {
        return None;
    }
    let [month, day, hour, minute, second] =
        [5, 8, 11, 14, 17].map(|at| Some(number(at, at + 2)? as i8));
    DateTime::new(number(0, 4)? as i16, month?, day?, hour?, minute?, second?, microseconds * 1000)
        .ok()
}

fn uuid(text: &str) -> Option<u128> {
    let has_shape = text.split('-').map(str::len).eq([8, 4, 4, 4, 12]);
    let mut digits = text.chars().filter(|&character| character != '-');
    let number =
        digits.try_fold(0, |sum: u128, digit| Some(sum << 4 | u128::from(digit.to_digit(16)?)));
    number.filter(|_| has_shape)
}
