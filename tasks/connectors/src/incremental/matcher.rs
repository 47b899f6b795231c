//! Matches rows against the fingerprints that an earlier run recorded.

use std::ops::Range;

use super::seen::Fingerprint;
use crate::{Cell, Result, Row};

/// The limit on rows buffered until they can be classified.
const MAX_UNDECIDED_BYTES: usize = 256 << 20;

/// A source row, with the flags that the server computed from its watermark value.
pub struct Candidate {
    pub row: Row,
    pub value: Cell,
    pub fingerprint: Fingerprint,
    /// The value is NULL, or at or below the last watermark.
    pub is_old: bool,
    /// The value is NULL, or above the scan's floor.
    pub is_in_margin: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Known,
    New,
}

/// How to treat a row that belongs to a recorded group but equals none of its rows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mismatch {
    /// Write the row, as an upsert does.
    IsNew,
    /// If a recorded row of the group is missing, treat this row as its updated version.
    MayBeChanged,
    /// If a recorded row of the group is missing, fail: this row may be changed or new.
    IsAmbiguous,
}

pub struct Matcher {
    /// Sorted.
    recorded: Vec<Fingerprint>,
    /// Match counts, stored at the first index of each run of equal fingerprints.
    matched: Vec<u32>,
    /// Match counts, stored at the first index of each group.
    matched_in_group: Vec<u32>,
    mismatch: Mismatch,
    /// The fingerprints came from other columns, so only row counts per value are comparable.
    by_value_only: bool,
    undecided: Vec<Candidate>,
    undecided_bytes: usize,
}

impl Matcher {
    pub fn new(mut recorded: Vec<Fingerprint>, mismatch: Mismatch, by_value_only: bool) -> Self {
        if by_value_only {
            recorded.iter_mut().for_each(|row| (row.key, row.content) = (0, 0));
        }
        let (matched, matched_in_group) = (vec![0; recorded.len()], vec![0; recorded.len()]);
        let (undecided, undecided_bytes) = Default::default();
        Self {
            recorded,
            matched,
            matched_in_group,
            mismatch,
            by_value_only,
            undecided,
            undecided_bytes,
        }
    }

    pub fn has_value(&self, value: i64) -> bool {
        self.recorded.binary_search_by_key(&value, |row| row.value).is_ok()
    }

    /// `None` if the verdict has to wait for [`Self::finish`].
    pub fn offer(&mut self, candidate: Candidate) -> Result<Option<(Candidate, Verdict)>> {
        let wanted = match candidate.fingerprint {
            Fingerprint { value, .. } if self.by_value_only => {
                Fingerprint { value, ..Fingerprint::default() }
            }
            whole => whole,
        };
        let (group, equal) = (self.group_of(wanted), self.range_of(wanted, |row| *row));
        if group.is_empty() {
            return Ok(Some((candidate, Verdict::New)));
        }
        if !equal.is_empty() && (self.matched[equal.start] as usize) < equal.len() {
            self.matched[equal.start] += 1;
            self.matched_in_group[group.start] += 1;
            return Ok(Some((candidate, Verdict::Known)));
        }
        if self.by_value_only {
            return Err(format!(
                "the copied columns or their key have changed, and the source has more rows at {} \
                 than were copied, so the new ones cannot be found; run the task with \
                 `--full-refresh`",
                display_value(&candidate.value)
            ));
        }
        if self.mismatch == Mismatch::IsNew || self.missing_in(&group) == 0 {
            return Ok(Some((candidate, Verdict::New)));
        }
        self.undecided_bytes += candidate.row.iter().map(Cell::size).sum::<usize>();
        if self.undecided_bytes > MAX_UNDECIDED_BYTES {
            return Err(ambiguity_error(&candidate.value));
        }
        self.undecided.push(candidate);
        Ok(None)
    }

    /// Classifies the buffered rows at the end of the scan.
    pub fn finish(&mut self) -> Result<Vec<(Candidate, Verdict)>> {
        let mut undecided = std::mem::take(&mut self.undecided);
        let group_key = |row: &Candidate| (row.fingerprint.value, row.fingerprint.key);
        undecided.sort_by_key(group_key);
        let mut verdicts = Vec::new();
        for rows in undecided.chunk_by(|one, other| group_key(one) == group_key(other)) {
            let group = self.group_of(rows[0].fingerprint);
            let verdict = match self.missing_in(&group) {
                0 => Verdict::New,
                missing if missing >= rows.len() && self.mismatch == Mismatch::MayBeChanged => {
                    self.matched_in_group[group.start] = group.len() as u32;
                    Verdict::Known
                }
                _ => return Err(ambiguity_error(&rows[0].value)),
            };
            verdicts.extend(std::iter::repeat_n(verdict, rows.len()));
        }
        Ok(undecided.into_iter().zip(verdicts).collect())
    }

    /// Returns the recorded rows that are no longer in the source, sorted.
    pub fn into_missing(self) -> Vec<Fingerprint> {
        let (mut missing, mut start) = (Vec::new(), 0);
        for equal in self.recorded.chunk_by(PartialEq::eq).filter(|_| !self.by_value_only) {
            if self.missing_in(&self.group_of(equal[0])) > 0 {
                missing.extend(&equal[self.matched[start] as usize..]);
            }
            start += equal.len();
        }
        missing
    }

    fn missing_in(&self, group: &Range<usize>) -> usize {
        group.len() - self.matched_in_group[group.start] as usize
    }

    fn group_of(&self, wanted: Fingerprint) -> Range<usize> {
        self.range_of(wanted, |row| (row.value, row.key))
    }

    fn range_of<K: Ord>(&self, wanted: Fingerprint, by: fn(&Fingerprint) -> K) -> Range<usize> {
        let start = self.recorded.partition_point(|row| by(row) < by(&wanted));
        start..self.recorded.partition_point(|row| by(row) <= by(&wanted))
    }
}

pub fn display_value(value: &Cell) -> String {
    value.text().unwrap_or_else(|| "NULL".to_owned())
}

fn ambiguity_error(value: &Cell) -> String {
    format!(
        "the rows at {} are not those that were copied, and nothing tells a changed row from a new \
         one; name the columns that identify a row under `incremental.key`, or use `mode: upsert`",
        display_value(value)
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The contents of the new rows, where all rows have one value and no key.
    fn new_rows(recorded: &[i64], read: &[i64], mismatch: Mismatch) -> Result<Vec<i64>> {
        let fingerprint = |&content: &i64| Fingerprint { value: 1, key: 0, content };
        let mut matcher = Matcher::new(recorded.iter().map(fingerprint).collect(), mismatch, false);
        let mut verdicts = Vec::new();
        for fingerprint in read.iter().map(fingerprint) {
            let (row, value) = (Row::new(), Cell::Integer(1));
            let candidate = Candidate { row, value, fingerprint, is_old: true, is_in_margin: true };
            verdicts.extend(matcher.offer(candidate)?);
        }
        verdicts.extend(matcher.finish()?);
        verdicts.retain(|(_, verdict)| *verdict == Verdict::New);
        Ok(verdicts.into_iter().map(|(candidate, _)| candidate.fingerprint.content).collect())
    }

    #[test]
    fn ties_and_duplicates_are_new_in_any_order() {
        assert_eq!(new_rows(&[1, 2], &[3, 2, 1, 2], Mismatch::IsAmbiguous), Ok(vec![2, 3]));
    }

    #[test]
    fn a_row_that_differs_is_changed_new_or_refused() {
        assert_eq!(new_rows(&[1], &[2], Mismatch::MayBeChanged), Ok(vec![]));
        assert_eq!(new_rows(&[1], &[2], Mismatch::IsNew), Ok(vec![2]));
        assert!(new_rows(&[1], &[2], Mismatch::IsAmbiguous).is_err());
        assert!(new_rows(&[1], &[2, 3], Mismatch::MayBeChanged).is_err());
    }
}
