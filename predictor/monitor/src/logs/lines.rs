//! Cuts a log into lines, however its pieces were cut.

use std::borrow::Cow;
use std::ops::Range;

use anstream::adapter::strip_str;

/// A longer line is taken as several, so that a log without line breaks is not held in memory.
const LONGEST_LINE: usize = 64 << 10;
/// How much of a line is shown, in bytes.
const LONGEST_SHOWN: usize = 400;

#[derive(Debug, Default)]
pub struct Lines {
    /// The offset of `rest` in the log.
    start: u64,
    rest: Vec<u8>,
}

impl Lines {
    pub fn from(start: u64) -> Self {
        Self { start, rest: Vec::new() }
    }

    /// The offset of the next line.
    pub fn start(&self) -> u64 {
        self.start
    }

    /// The offset from which to read on.
    pub fn end(&self) -> u64 {
        self.start + self.rest.len() as u64
    }

    /// Takes the piece that ends at `next`, and calls `each` with the offset and the text of every
    /// line that is now whole, without its colours. After the last piece, so is a line that has no break.
    pub fn push(
        &mut self,
        piece: &[u8],
        next: u64,
        is_last: bool,
        mut each: impl FnMut(u64, &str),
    ) {
        // Retention may have removed the start of a log.
        if next - piece.len() as u64 != self.end() {
            *self = Self::from(next - piece.len() as u64);
        }
        self.rest.extend_from_slice(piece);
        let mut taken = 0;
        while taken < self.rest.len() {
            let window = &self.rest[taken..self.rest.len().min(taken + LONGEST_LINE)];
            let length = match memchr::memchr(b'\n', window) {
                Some(end) => end + 1,
                None if is_last || window.len() == LONGEST_LINE => window.len(),
                None => break,
            };
            let line = String::from_utf8_lossy(&window[..length]);
            each(self.start + taken as u64, &without_colours(line.trim_end_matches(['\r', '\n'])));
            taken += length;
        }
        self.rest.drain(..taken);
        self.start += taken as u64;
    }
}

/// One line at a time, since an escape sequence that is cut short would take the rest with it.
pub fn without_colours(line: &str) -> Cow<'_, str> {
    if line.contains('\x1b') { strip_str(line).to_string().into() } else { line.into() }
}

/// The line or, if it is long, the part of it from shortly before `found`.
pub fn shown(line: &str, found: Range<usize>) -> String {
    let latest = line.len().saturating_sub(LONGEST_SHOWN);
    let start = line.floor_char_boundary(found.start.saturating_sub(60).min(latest));
    let end = line.ceil_char_boundary((start + LONGEST_SHOWN).min(line.len()));
    let mark = |is_cut| if is_cut { "…" } else { "" };
    format!("{}{}{}", mark(start > 0), &line[start..end], mark(end < line.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines_of(log: &str, piece_size: usize) -> Vec<(u64, String)> {
        let (mut lines, mut found, mut next) = (Lines::default(), Vec::new(), 0);
        for piece in log.as_bytes().chunks(piece_size) {
            next += piece.len();
            lines.push(piece, next as u64, next == log.len(), |at, it| found.push((at, it.into())));
        }
        found
    }

    #[test]
    fn lines_are_the_same_however_the_log_was_cut() {
        let expected = [(0, "one"), (5, "内存不足"), (18, ""), (19, "no break")];
        for size in 1..30 {
            let found = lines_of("one\r\n内存不足\n\nno break", size);
            assert_eq!(found, expected.map(|(at, line)| (at, line.to_owned())), "{size}");
        }
    }

    #[test]
    fn colours_are_left_out() {
        assert_eq!(lines_of("\x1b[1;31mERROR\x1b[0m\t数\n", 3), [(0, "ERROR\t数".to_owned())]);
    }

    #[test]
    fn an_endless_line_is_taken_in_parts() {
        let found = lines_of(&"x".repeat(2 * LONGEST_LINE + 5), 1000);
        let lengths: Vec<_> = found.iter().map(|(_, line)| line.len()).collect();
        assert_eq!(lengths, [LONGEST_LINE, LONGEST_LINE, 5]);
    }

    #[test]
    fn a_long_line_is_shown_around_its_match() {
        let line = format!("{0}needle{0}", "数".repeat(1000));
        let part = shown(&line, 3000..3006);
        assert!(part.starts_with("…数") && part.contains("needle") && part.len() < 420, "{part}");
        assert_eq!(shown("a needle", 2..8), "a needle");
    }
}
