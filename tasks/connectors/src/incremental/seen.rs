//! Fingerprints of rows, and their compact stored form.

use std::io::Read;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use flate2::Compression;
use flate2::read::{DeflateDecoder, DeflateEncoder};
use jiff::civil::DateTime;
use landfall_spec::json;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::row::times;
use crate::{Cell, Result};

/// Rows with the same `value` and `key` are a *group*. They sort next to each other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Fingerprint {
    /// The code of the watermark value.
    pub value: i64,
    /// The code of the key, or 0 if there is no key.
    pub key: i64,
    /// The hash of the whole row, or 0 if the key is enough.
    pub content: i64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct SeenRows {
    /// A digest of the columns that the fingerprints were made from.
    pub scheme: String,
    /// An upsert omits a large set, since it can safely rewrite those rows.
    pub is_omitted: bool,
    /// The differences between sorted fingerprints, as varints, deflated, in base64.
    encoded: String,
}

impl SeenRows {
    pub fn omitted() -> Self {
        Self { is_omitted: true, ..Self::default() }
    }

    pub fn encode(scheme: String, mut rows: Vec<Fingerprint>) -> Self {
        rows.sort_unstable();
        let (mut packed, mut previous) = (Vec::new(), Fingerprint::default());
        for row in rows {
            let step = [
                row.value.wrapping_sub(previous.value),
                row.key.wrapping_sub(previous.key),
                row.content.wrapping_sub(previous.content),
            ];
            packed = postcard::to_extend(&step, packed).expect("a vector has room");
            previous = row;
        }
        let mut deflated = Vec::new();
        let mut encoder = DeflateEncoder::new(&packed[..], Compression::default());
        encoder.read_to_end(&mut deflated).expect("memory can be read");
        Self { scheme, is_omitted: false, encoded: BASE64_STANDARD.encode(deflated) }
    }

    /// Returns the sorted fingerprints.
    pub fn decode(&self) -> Result<Vec<Fingerprint>> {
        const DAMAGED: &str = "the record of the rows that were copied is damaged";
        let deflated = BASE64_STANDARD.decode(&self.encoded).map_err(|_| DAMAGED)?;
        let mut packed = Vec::new();
        if !deflated.is_empty() {
            DeflateDecoder::new(&deflated[..]).read_to_end(&mut packed).map_err(|_| DAMAGED)?;
        }
        let (mut rows, mut rest, mut row) = (Vec::new(), &packed[..], Fingerprint::default());
        while !rest.is_empty() {
            let step: [i64; 3];
            (step, rest) = postcard::take_from_bytes(rest).map_err(|_| DAMAGED)?;
            row = Fingerprint {
                value: row.value.wrapping_add(step[0]),
                key: row.key.wrapping_add(step[1]),
                content: row.content.wrapping_add(step[2]),
            };
            rows.push(row);
        }
        Ok(rows)
    }

    /// Returns the stored size in bytes.
    pub fn size(&self) -> usize {
        self.encoded.len()
    }
}

/// Returns an integer, or a time in microseconds, so that neighbouring rows compress well.
pub fn ordinal(cell: &Cell) -> Option<i64> {
    match cell {
        Cell::Integer(number) => Some(*number),
        Cell::Decimal(text) => text.parse().ok(),
        Cell::Text(text) => text.parse().ok().or_else(|| {
            let since_zero = times::parse(text)?.0.duration_since(DateTime::ZERO);
            since_zero.as_micros().try_into().ok()
        }),
        _ => None,
    }
}

/// Encodes a watermark value for a fingerprint.
pub fn value_code(cell: &Cell) -> i64 {
    ordinal(cell).unwrap_or_else(|| hash(std::slice::from_ref(cell)))
}

/// Encodes a row's key for a fingerprint.
pub fn key_code(cells: &[Cell]) -> i64 {
    match cells {
        [] => 0,
        [Cell::Integer(number)] => *number,
        _ => hash(cells),
    }
}

pub fn hash(cells: &[Cell]) -> i64 {
    let digest = Sha256::digest(json(&cells));
    i64::from_le_bytes(*digest.first_chunk().expect("a digest has 32 bytes"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fingerprints_come_back_sorted_and_whole() {
        let row = |value, key, content| Fingerprint { value, key, content };
        let rows = [row(i64::MIN, 5, -1), row(0, 0, 0), row(0, 0, 0), row(i64::MAX, -5, i64::MIN)];
        let seen = SeenRows::encode(String::new(), rows.into_iter().rev().collect());
        assert_eq!(seen.decode().unwrap(), rows);
        assert_eq!(SeenRows::default().decode().unwrap(), []);
    }

    #[test]
    fn consecutive_keys_take_almost_no_room() {
        let rows = (0..100_000).map(|key| Fingerprint { value: 7, key, content: 0 });
        assert!(SeenRows::encode(String::new(), rows.collect()).size() < 2000);
    }
}
