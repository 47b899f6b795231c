//! Splits a stream of log chunks into lines.

use std::borrow::Cow;
use std::ops::Range;

use anstream::adapter::strip_str;

/// Longer lines are split, to bound memory use.
const MAX_LINE_BYTES: usize = 64 << 10;
const MAX_EXCERPT_BYTES: usize = 400;

#[derive(Debug, Default)]
pub struct LineSplitter {
    /// The offset of `rest` in the log.
    start: u64,
    rest: Vec<u8>,
}

impl LineSplitter {
    pub fn from(start: u64) -> Self {
        Self { start, rest: Vec::new() }
    }

    /// The offset of the next line.
    pub fn start(&self) -> u64 {
        self.start
    }

    /// Returns the offset of the next read.
    pub fn end(&self) -> u64 {
        self.start + self.rest.len() as u64
    }

    /// Adds the chunk that ends at `next`, and calls `each` with the offset and text of every
    /// complete line, without colours. With `is_last`, a final unterminated line is complete too.
    pub fn push(
        &mut self,
        chunk: &[u8],
        next: u64,
        is_last: bool,
        mut each: impl FnMut(u64, &str),
    ) {
        // Retention may have removed the start of a log.
        if next - chunk.len() as u64 != self.end() {
            *self = Self::from(next - chunk.len() as u64);
        }
        self.rest.extend_from_slice(chunk);
        let mut taken = 0;
        while taken < self.rest.len() {
            let window = &self.rest[taken..self.rest.len().min(taken + MAX_LINE_BYTES)];
            let length = match memchr::memchr(b'\n', window) {
                Some(end) => end + 1,
                None if is_last || window.len() == MAX_LINE_BYTES => window.len(),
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

/// Strips ANSI escapes. Works per line, since a truncated escape would swallow all later text.
pub fn without_colours(line: &str) -> Cow<'_, str> {
    if line.contains('\x1b') { strip_str(line).to_string().into() } else { line.into() }
}

/// The line or, if it is long, the part of it from shortly before `found`.
pub fn excerpt_around(line: &str, found: Range<usize>) -> String {
    let latest = line.len().saturating_sub(MAX_EXCERPT_BYTES);
    let start = line.floor_char_boundary(found.start.saturating_sub(60).min(latest));
    let end = line.ceil_char_boundary((start + MAX_EXCERPT_BYTES).min(line.len()));
    let mark = |is_cut| if is_cut { "…" } else { "" };
    format!("{}{}{}", mark(start > 0), &line[start..end], mark(end < line.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines_of(log: &str, piece_size: usize) -> Vec<(u64, String)> {
        let (mut lines, mut found, mut next) = (LineSplitter::default(), Vec::new(), 0);
        for chunk in log.as_bytes().chunks(piece_size) {
            next += chunk.len();
            lines.push(chunk, next as u64, next == log.len(), |at, line| {
                found.push((at, line.into()))
            });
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
        let found = lines_of(&"x".repeat(2 * MAX_LINE_BYTES + 5), 1000);
        let lengths: Vec<_> = found.iter().map(|(_, line)| line.len()).collect();
        assert_eq!(lengths, [MAX_LINE_BYTES, MAX_LINE_BYTES, 5]);
    }

    #[test]
    fn a_long_line_is_shown_around_its_match() {
        let line = format!("{0}needle{0}", "数".repeat(1000));
        let part = excerpt_around(&line, 3000..3006);
        assert!(part.starts_with("…数") && part.contains("needle") && part.len() < 420, "{part}");
        assert_eq!(excerpt_around("a needle", 2..8), "a needle");
    }
}
