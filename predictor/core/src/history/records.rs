//! Splits CSV into records that know their real line, and refuses quotes that swallow rows.
//!
//! This drives `csv_core` directly because `csv::Reader` has no bound on a record's size, counts
//! neither blank lines nor a lone CR in its positions, and lets an unclosed quote pass.

use std::io::{self, BufRead};

use csv_core::{ReadRecordResult, ReaderBuilder};

use super::report::{Place, Problem};

pub(super) const MAX_ROW_BYTES: usize = 4 << 20;
pub(super) const MAX_COLUMNS: usize = 16_384;

pub(super) struct Records<Input> {
    input: io::Chain<Input, &'static [u8]>,
    parser: csv_core::Reader,
    lines: LineCounter,
    /// The current record as the file has it.
    raw: Vec<u8>,
    /// Its cells, unquoted and end to end.
    cells: Vec<u8>,
    ends: Vec<usize>,
}

pub(super) struct Record<'a> {
    pub line: u32,
    raw: &'a [u8],
    cells: &'a [u8],
    ends: &'a [usize],
}

impl<Input: BufRead> Records<Input> {
    pub fn new(input: Input, delimiter: u8, first_line: u32) -> Self {
        Self {
            // With a final line break, only an open quote can leave a record unfinished.
            input: io::Read::chain(input, &b"\n"[..]),
            parser: ReaderBuilder::new().delimiter(delimiter).build(),
            lines: LineCounter { line: first_line, after_return: false },
            raw: Vec::new(),
            cells: vec![0; 1024],
            ends: vec![0; MAX_COLUMNS],
        }
    }

    /// The next record. After an error, the rest of the input cannot be trusted.
    pub fn next(&mut self) -> Result<Option<Record<'_>>, Problem> {
        self.raw.clear();
        let (mut line, mut length, mut count) = (self.lines.line, 0, 0);
        loop {
            let input = self.input.fill_buf().map_err(unreadable)?;
            if input.is_empty() {
                return if self.raw.is_empty() { Ok(None) } else { Err(unclosed_quote(line)) };
            }
            let (result, read, written, ended) =
                self.parser.read_record(input, &mut self.cells[length..], &mut self.ends[count..]);
            let mut taken = &input[..read];
            if self.raw.is_empty() {
                let blank = taken.iter().take_while(|&&byte| is_line_break(byte)).count();
                self.lines.advance(&taken[..blank]);
                (line, taken) = (self.lines.line, &taken[blank..]);
            }
            self.lines.advance(taken);
            self.raw.extend_from_slice(taken);
            self.input.consume(read);
            (length, count) = (length + written, count + ended);

            let refuse = |cause: String| Err(Problem::at(Place::Line(line), cause));
            if self.raw.len() > MAX_ROW_BYTES {
                let hint = if self.lines.line - line > 1 { "; is a quote not closed?" } else { "" };
                return refuse(format!("{}{hint}", row_too_long()));
            }
            match result {
                ReadRecordResult::Record => {
                    let (cells, ends) = (&self.cells[..length], &self.ends[..count]);
                    return Ok(Some(Record { line, raw: &self.raw, cells, ends }));
                }
                ReadRecordResult::OutputFull => self.cells.resize(self.cells.len() * 2, 0),
                ReadRecordResult::OutputEndsFull => return refuse(too_many_columns()),
                ReadRecordResult::InputEmpty | ReadRecordResult::End => {}
            }
        }
    }
}

impl<'a> Record<'a> {
    pub fn cells(&self) -> Result<Vec<&'a str>, Problem> {
        let cells = self.cells_as_parsed()?;
        if self.raw.contains(&b'"') {
            self.check_quotes(&cells)?;
        }
        Ok(cells)
    }

    /// The cells, however they were quoted.
    pub fn cells_as_parsed(&self) -> Result<Vec<&'a str>, Problem> {
        let text = str::from_utf8(self.cells).map_err(|_| not_utf8(self.line))?;
        let mut cells = Vec::with_capacity(self.ends.len());
        let mut start = 0;
        for &end in self.ends {
            cells.push(text.get(start..end).ok_or_else(|| not_utf8(self.line))?);
            start = end;
        }
        Ok(cells)
    }

    /// The parser takes any later quote as the end of a stray one. A cell that it made that way
    /// differs from the file's text when it is quoted again.
    fn check_quotes(&self, cells: &[&str]) -> Result<(), Problem> {
        let mut rest = self.raw;
        for cell in cells {
            let mut length = cell.len();
            if let Some(inside) = rest.strip_prefix(b"\"") {
                let escaped = cell.replace('"', "\"\"");
                let same = escaped.bytes().zip(inside).take_while(|(one, other)| one == *other);
                let same = same.count();
                let padded = escaped.bytes().skip(same).all(|byte| byte == b' ');
                if inside.get(same) != Some(&b'"') || !padded {
                    return Err(unclosed_quote(self.line));
                }
                length = escaped.len() + 2;
            } else if cell.trim_start().starts_with('"') {
                let cause = "there is a space before an opening quote; remove it";
                return Err(Problem::at(Place::Line(self.line), cause));
            }
            rest = rest.get(length + 1..).unwrap_or_default();
        }
        Ok(())
    }
}

/// Counts LF, CRLF and CR alike, also where a CRLF is split between two reads.
struct LineCounter {
    line: u32,
    after_return: bool,
}

impl LineCounter {
    fn advance(&mut self, bytes: &[u8]) {
        for position in memchr::memchr2_iter(b'\r', b'\n', bytes) {
            let after_return =
                bytes[..position].last().map_or(self.after_return, |&it| it == b'\r');
            let ends_line = bytes[position] == b'\r' || !after_return;
            self.line = self.line.saturating_add(ends_line.into());
        }
        self.after_return = bytes.last().map_or(self.after_return, |&last| last == b'\r');
    }
}

pub(super) fn is_line_break(byte: u8) -> bool {
    matches!(byte, b'\r' | b'\n')
}

pub(super) fn row_too_long() -> String {
    format!("the row is longer than the limit of {} MiB", MAX_ROW_BYTES >> 20)
}

pub(super) fn too_many_columns() -> String {
    format!("there are more than the limit of {MAX_COLUMNS} columns")
}

pub(super) fn unreadable(error: io::Error) -> Problem {
    Problem::at(Place::Whole, format!("cannot read the file: {error}"))
}

pub(super) fn not_utf8(line: u32) -> Problem {
    Problem::at(Place::Line(line), "this is not UTF-8 text; save the file as CSV in UTF-8")
}

fn unclosed_quote(line: u32) -> Problem {
    let cause = "a quote is not closed at the end of its cell; inside quotes, write \" as \"\"";
    Problem::at(Place::Line(line), cause)
}
