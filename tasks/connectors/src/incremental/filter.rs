//! Drops the rows of a scan that were copied before, and records the margin for the next run.

use landfall_spec::digest;
use landfall_spec::transfer::Mode;

use super::matcher::{Candidate, Matcher, Mismatch, Verdict};
use super::seen::{Fingerprint, SeenRows, hash, key_code, value_code};
use crate::row::{column_index, column_indexes, column_names};
use crate::{Cell, Column, Result, Row};

/// Bits of the last column of a scan's rows.
pub const IS_OLD: i64 = 1;
pub const IS_IN_MARGIN: i64 = 2;

/// The columns that a row's fingerprint is made from.
pub struct FingerprintScheme {
    /// Selected after the watermark column, at the end of each row.
    pub key: Vec<Column>,
    has_content: bool,
    mismatch: Mismatch,
    pub digest: String,
}

impl FingerprintScheme {
    /// `named` is the user's key, and `sink_key` the sink's primary key in the source's names.
    pub fn choose(
        mode: Mode,
        [named, sink_key]: [&[String]; 2],
        columns: &[Column],
        copied: &[Column],
    ) -> Result<Self> {
        let primary: Vec<_> =
            (0..columns.len()).filter(|&position| columns[position].is_key).collect();
        let (positions, is_unique) = match mode {
            Mode::Upsert => (Vec::new(), false),
            _ if !named.is_empty() => (column_indexes(named, columns, "the source")?, false),
            _ if !primary.is_empty() => (primary, true),
            _ => {
                let of_sink =
                    column_indexes(sink_key, columns, "").ok().filter(|_| !sink_key.is_empty());
                let by_name = || Vec::from_iter(column_index("id", columns, "").ok());
                (of_sink.unwrap_or_else(by_name), false)
            }
        };
        let key = crate::row::pick(columns, &positions);
        let mismatch = match mode {
            Mode::Upsert => Mismatch::IsNew,
            _ if key.is_empty() => Mismatch::IsAmbiguous,
            _ => Mismatch::MayBeChanged,
        };
        let digest = digest(&(column_names(&key), (!is_unique).then(|| column_names(copied))));
        Ok(Self { key, has_content: !is_unique, mismatch, digest })
    }

    /// Returns a matcher for `seen`, if any. `is_number` describes the watermark column.
    pub fn matcher(
        &self,
        seen: Option<&SeenRows>,
        is_number: bool,
        is_replay: bool,
    ) -> Result<Option<Matcher>> {
        let Some(seen) = seen else { return Ok(None) };
        let is_comparable = seen.scheme == self.digest;
        if self.mismatch == Mismatch::IsNew {
            let recorded = if is_comparable { seen.decode()? } else { Vec::new() };
            return Ok(Some(Matcher::new(recorded, self.mismatch, false)));
        }
        if seen.is_omitted {
            return Ok(None);
        }
        let recorded = seen.decode()?;
        // A unique numeric watermark acts as a key. In a rerun, rows have often been corrected.
        let is_key = is_number && recorded.windows(2).all(|pair| pair[0].value != pair[1].value);
        let mismatch = if is_key || is_replay { Mismatch::MayBeChanged } else { self.mismatch };
        Ok(Some(Matcher::new(recorded, mismatch, !is_comparable)))
    }
}

pub struct RowFilter {
    pub scheme: FingerprintScheme,
    /// The rows that earlier runs copied. If `None`, all old rows count as copied.
    copied: Option<Matcher>,
    /// In a rerun, the margin rows that were already copied. Other rows belong to a later run.
    required: Option<Matcher>,
    /// The maximum length of `margin`.
    capacity: usize,
    pub margin: Vec<Fingerprint>,
    /// The number of margin rows, including those beyond `capacity`.
    pub margin_rows: usize,
    /// The number of rows read at or below the new floor.
    pub settled_rows: u64,
    pub has_emitted_old_rows: bool,
}

impl RowFilter {
    pub fn new(
        scheme: FingerprintScheme,
        copied: Option<Matcher>,
        required: Option<Matcher>,
        capacity: usize,
    ) -> Self {
        let (margin, margin_rows, settled_rows, has_emitted_old_rows) = Default::default();
        Self {
            scheme,
            copied,
            required,
            capacity,
            margin,
            margin_rows,
            settled_rows,
            has_emitted_old_rows,
        }
    }

    /// Strips the scan's extra columns from a row, and returns the row if it should be written now.
    pub fn offer(&mut self, mut row: Row) -> Result<Option<Row>> {
        let flags = if let Some(Cell::Integer(flags)) = row.pop() { flags } else { 0 };
        let (is_old, is_in_margin) = (flags & IS_OLD != 0, flags & IS_IN_MARGIN != 0);
        let key = row.split_off(row.len() - self.scheme.key.len());
        let value = row.pop().unwrap_or(Cell::Null);
        let mut fingerprint = Fingerprint { value: value_code(&value), ..Fingerprint::default() };
        let is_recorded = is_in_margin && self.margin.len() < self.capacity;
        let mut matchers = self.copied.iter().chain(&self.required);
        if is_recorded || matchers.any(|matcher| matcher.has_value(fingerprint.value)) {
            fingerprint.key = key_code(&key);
            fingerprint.content = if self.scheme.has_content { hash(&row) } else { 0 };
        }
        self.margin.extend(is_recorded.then_some(fingerprint));
        self.margin_rows += usize::from(is_in_margin);
        self.settled_rows += u64::from(!is_in_margin);
        let candidate = Candidate { row, value, fingerprint, is_old, is_in_margin };
        let uncopied = match &mut self.copied {
            Some(copied) => copied.offer(candidate)?.and_then(with_verdict(Verdict::New)),
            None => Some(candidate).filter(|candidate| !candidate.is_old),
        };
        uncopied.map_or(Ok(None), |candidate| self.emit_if_required(candidate))
    }

    /// Returns the rows that could be classified only at the end of the scan.
    pub fn finish(&mut self) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        let decided = self.copied.as_mut().map_or(Ok(Vec::new()), Matcher::finish)?;
        for candidate in decided.into_iter().filter_map(with_verdict(Verdict::New)) {
            rows.extend(self.emit_if_required(candidate)?);
        }
        let decided = self.required.as_mut().map_or(Ok(Vec::new()), Matcher::finish)?;
        let matched = decided.into_iter().filter_map(with_verdict(Verdict::Known));
        rows.extend(matched.map(|candidate| candidate.row));
        Ok(rows)
    }

    /// Returns previously copied rows that are no longer in the source.
    pub fn take_missing(&mut self) -> Vec<Fingerprint> {
        self.copied.take().map(Matcher::into_missing).unwrap_or_default()
    }

    fn emit_if_required(&mut self, candidate: Candidate) -> Result<Option<Row>> {
        self.has_emitted_old_rows |= candidate.is_old;
        let passed = match &mut self.required {
            Some(required) if candidate.is_in_margin => {
                required.offer(candidate)?.and_then(with_verdict(Verdict::Known))
            }
            _ => Some(candidate),
        };
        Ok(passed.map(|candidate| candidate.row))
    }
}

fn with_verdict(wanted: Verdict) -> impl Fn((Candidate, Verdict)) -> Option<Candidate> {
    move |(candidate, verdict)| (verdict == wanted).then_some(candidate)
}
