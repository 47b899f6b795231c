//! Turns a log's bytes into text to read, which is the same wherever a fetch happens to end.
//!
//! Colours are left out. A `\r`, with which a program redraws a line, starts a new line instead.

use std::borrow::Cow;

use super::lines::without_colours;

/// A longer unfinished line is settled in parts, so that it is not read again and again.
const MAX_UNFINISHED_BYTES: usize = 16 << 10;
/// No escape sequence in common use is longer.
const MAX_ESCAPE_BYTES: usize = 2 << 10;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct ReadableLog {
    /// The text that later output cannot change.
    pub settled: String,
    /// How many bytes `settled` was made of. The next read starts there.
    pub length: usize,
    /// The line that is still being written. The next read has it again.
    pub unfinished: String,
}

impl ReadableLog {
    /// With `is_last`, nothing follows the bytes.
    pub fn of(bytes: &[u8], is_last: bool) -> Self {
        let line_start = memchr::memrchr(b'\n', bytes).map_or(0, |at| at + 1);
        let mut settled = String::new();
        for line in bytes[..line_start].split_inclusive(|&byte| byte == b'\n') {
            let parts = drawings(&line[..line.len() - 1], true);
            settled += &parts.into_iter().map(|(_, text)| text).collect::<Vec<_>>().join("\n");
            settled.push('\n');
        }
        let mut parts = drawings(&bytes[line_start..], is_last);
        let (offset, mut unfinished) = parts.pop().unwrap_or_default();
        parts.into_iter().for_each(|(_, text)| settled.extend([&*text, "\n"]));
        let mut length = line_start + offset;
        if is_last {
            settled += &std::mem::take(&mut unfinished);
            length = bytes.len();
        } else if bytes.len() - length > MAX_UNFINISHED_BYTES {
            let cut = safe_cut(&bytes[..bytes.len() - MAX_ESCAPE_BYTES]);
            let rest = Self::of(&bytes[cut..], false);
            settled += &Self::of(&bytes[length..cut], true).settled;
            return Self { settled: settled + &rest.settled, length: cut + rest.length, ..rest };
        }
        Self { settled, length, unfinished }
    }

    /// Returns where to start reading bytes that were cut from the middle of a log: at their first
    /// whole line or, in a very long line, at their first whole character.
    pub fn first_boundary(bytes: &[u8]) -> usize {
        let near = &bytes[..bytes.len().min(MAX_UNFINISHED_BYTES)];
        match memchr::memchr2(b'\n', b'\r', near) {
            Some(at) if bytes[at..].starts_with(b"\r\n") => at + 2,
            Some(at) => at + 1,
            None => memchr::memchr(0x1b, &near[..near.len().min(MAX_ESCAPE_BYTES)])
                .unwrap_or_else(|| near.iter().take_while(|&&byte| is_continuation(byte)).count()),
        }
    }
}

/// Splits a line at each `\r`, and returns the offset and the text of each part that shows any.
fn drawings(line: &[u8], is_complete: bool) -> Vec<(usize, String)> {
    let (mut parts, mut offset) = (Vec::new(), 0);
    for part in line.split(|&byte| byte == b'\r') {
        let is_cut = !is_complete && offset + part.len() == line.len();
        let text = decoded(part, is_cut);
        let text = without_colours(&text);
        parts.extend((!text.is_empty()).then(|| (offset, text.into_owned())));
        offset += part.len() + 1;
    }
    parts
}

/// With `is_cut`, the start of a character at the end is left for the next read.
fn decoded(bytes: &[u8], is_cut: bool) -> Cow<'_, str> {
    let last = bytes.utf8_chunks().last().filter(|_| is_cut);
    String::from_utf8_lossy(&bytes[..bytes.len() - last.map_or(0, |last| last.invalid().len())])
}

/// Returns an offset near the end that is within neither an escape sequence nor a character.
fn safe_cut(bytes: &[u8]) -> usize {
    let start = bytes.len() - MAX_ESCAPE_BYTES;
    let near = &bytes[start..];
    let whole = || near.iter().rposition(|&byte| !is_continuation(byte));
    start + memchr::memrchr(0x1b, near).or_else(whole).unwrap_or(0)
}

fn is_continuation(byte: u8) -> bool {
    byte & 0xC0 == 0x80
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Follows a log that grows by `step` bytes, and returns what is shown after each read.
    fn followed(log: &[u8], step: usize) -> Vec<String> {
        let (mut settled, mut offset) = (String::new(), 0);
        let ends = (1..=log.len().div_ceil(step)).map(|reads| log.len().min(reads * step));
        let shown = ends.map(|end| {
            let read = ReadableLog::of(&log[offset..end], end == log.len());
            settled += &read.settled;
            offset += read.length;
            format!("{settled}{}", read.unfinished)
        });
        shown.collect()
    }

    #[test]
    fn the_text_is_the_same_wherever_the_reads_end() {
        let log = "\r10%\r\x1b[K\r20%\r\r\n\x1b[1;31m内存\x1b[0m不足\r\n\n\tlast\r";
        let expected = "10%\n20%\n内存不足\n\n\tlast";
        for step in 1..=log.len() {
            let shown = followed(log.as_bytes(), step);
            assert_eq!(shown.last().unwrap(), expected, "{step}");
            assert!(shown.iter().all(|text| expected.starts_with(text)), "{step}: {shown:?}");
        }
    }

    #[test]
    fn an_endless_line_is_settled_in_parts() {
        let log = "\x1b[32m数\x1b[0m据".repeat(9000) + &"据".repeat(20_000);
        let expected = "数据".repeat(9000) + &"据".repeat(20_000);
        assert_eq!(followed(log.as_bytes(), 7001).last().unwrap(), &expected);
        let read = ReadableLog::of(log.as_bytes(), false);
        assert!(log.len() - read.length <= MAX_UNFINISHED_BYTES);
    }

    #[test]
    fn a_tail_starts_at_a_whole_line_or_character() {
        assert_eq!(ReadableLog::first_boundary(b"1mred\r\nnext"), 7);
        assert_eq!(ReadableLog::first_boundary(&"数据".as_bytes()[1..]), 2);
    }
}
