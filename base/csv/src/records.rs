//! Splits CSV into records with accurate line numbers, and rejects stray quotes.
//!
//! Uses `csv_core` because `csv::Reader` has no record size limit, does not count blank lines or a
//! lone CR, and accepts an unclosed quote.

use std::io::{self, BufRead};

use csv_core::{ReadRecordResult, ReaderBuilder};

pub const MAX_COLUMNS: usize = 16_384;

pub struct Records<Input> {
    input: io::Chain<Input, &'static [u8]>,
    parser: csv_core::Reader,
    lines: LineCounter,
    /// Stops an unclosed quote from reading the whole file into memory.
    max_record_bytes: usize,
    /// The current record's raw bytes.
    raw: Vec<u8>,
    /// The current record's cells, unquoted and concatenated.
    cells: Vec<u8>,
    ends: Vec<usize>,
}

pub struct Record<'a> {
    pub line: u32,
    raw: &'a [u8],
    cells: &'a [u8],
    ends: &'a [usize],
}

pub struct Field<'a> {
    pub bytes: &'a [u8],
    pub is_quoted: bool,
}

#[derive(Debug)]
pub enum CsvError {
    Unreadable(io::Error),
    TooLong { line: u32, spans_lines: bool },
    TooManyColumns { line: u32 },
    UnclosedQuote { line: u32 },
    TextAfterQuote { line: u32 },
}

impl<Input: BufRead> Records<Input> {
    pub fn new(input: Input, delimiter: u8, first_line: u32, max_record_bytes: usize) -> Self {
        Self {
            // With a final line break, only an open quote can leave a record unfinished.
            input: io::Read::chain(input, &b"\n"[..]),
            parser: ReaderBuilder::new().delimiter(delimiter).build(),
            lines: LineCounter { line: first_line, after_return: false },
            max_record_bytes,
            raw: Vec::new(),
            cells: vec![0; 1024],
            ends: vec![0; MAX_COLUMNS],
        }
    }

    /// The next record. After an error, the rest of the input cannot be trusted.
    pub fn next_record(&mut self) -> Result<Option<Record<'_>>, CsvError> {
        self.raw.clear();
        let (mut line, mut length, mut count) = (self.lines.line, 0, 0);
        loop {
            let input = self.input.fill_buf().map_err(CsvError::Unreadable)?;
            if input.is_empty() {
                return if self.raw.is_empty() {
                    Ok(None)
                } else {
                    Err(CsvError::UnclosedQuote { line })
                };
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

            if self.raw.len() > self.max_record_bytes {
                return Err(CsvError::TooLong { line, spans_lines: self.lines.line - line > 1 });
            }
            match result {
                ReadRecordResult::Record => {
                    let (cells, ends) = (&self.cells[..length], &self.ends[..count]);
                    return Ok(Some(Record { line, raw: &self.raw, cells, ends }));
                }
                ReadRecordResult::OutputFull => self.cells.resize(self.cells.len() * 2, 0),
                ReadRecordResult::OutputEndsFull => return Err(CsvError::TooManyColumns { line }),
                ReadRecordResult::InputEmpty | ReadRecordResult::End => {}
            }
        }
    }
}

impl<'a> Record<'a> {
    /// Returns the cells without checking their quoting.
    pub fn unchecked_cells(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let (cells, starts) = (self.cells, std::iter::once(&0).chain(self.ends));
        starts.zip(self.ends).map(move |(&start, &end)| &cells[start..end])
    }

    /// Returns the fields, checking their quoting. The parser lets any later quote close a stray
    /// one, so each cell is compared with the raw text.
    pub fn fields(&self) -> Result<Vec<Field<'a>>, CsvError> {
        let (mut fields, mut rest) = (Vec::with_capacity(self.ends.len()), self.raw);
        for cell in self.unchecked_cells() {
            let Some(mut inside) = rest.strip_prefix(b"\"") else {
                fields.push(Field { bytes: cell, is_quoted: false });
                rest = rest.get(cell.len() + 1..).unwrap_or_default();
                continue;
            };
            let mut length = 0;
            while let Some(&byte) = cell.get(length) {
                inside = match (byte, inside) {
                    (b'"', [b'"', b'"', after @ ..]) => after,
                    (_, [first, after @ ..]) if *first == byte && byte != b'"' => after,
                    _ => break,
                };
                length += 1;
            }
            let (bytes, padding) = cell.split_at(length);
            if !inside.starts_with(b"\"") || padding.iter().any(|&byte| byte != b' ') {
                return Err(CsvError::TextAfterQuote { line: self.line });
            }
            fields.push(Field { bytes, is_quoted: true });
            rest = inside.get(padding.len() + 2..).unwrap_or_default();
        }
        Ok(fields)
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
                bytes[..position].last().map_or(self.after_return, |&byte| byte == b'\r');
            let ends_line = bytes[position] == b'\r' || !after_return;
            self.line = self.line.saturating_add(ends_line.into());
        }
        self.after_return = bytes.last().map_or(self.after_return, |&last| last == b'\r');
    }
}

pub(crate) fn is_line_break(byte: u8) -> bool {
    matches!(byte, b'\r' | b'\n')
}
