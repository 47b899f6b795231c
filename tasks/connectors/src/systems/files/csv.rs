//! Reads and writes CSV. As in PostgreSQL, an empty field is NULL and `""` is empty text.

use std::io::{BufRead, Cursor, Read};

use landfall_csv::{CsvError, Field, HeaderPosition, Line, find_header, is_separator_row};
use landfall_spec::transfer::FileLayout;

use super::normalizer::ValueNormalizer;
use super::records::{MAX_RECORD_BYTES, Records, column_indexes_in_file};
use super::text_file::TextFile;
use crate::row::pick;
use crate::{BadRow, Cell, Column, ColumnType, Result, Row};

const HEADER_SEARCH_BYTES: u64 = 256 << 10;

/// Reads a file's rows as text.
struct Parser {
    records: landfall_csv::Records<Box<dyn BufRead>>,
    /// The text that stands for NULL, if configured.
    null: Option<String>,
    delimiter: u8,
    /// The column names. Empty for an unnamed column.
    names: Vec<String>,
    /// Whether the header has a space after each delimiter. That space is then stripped from
    /// values.
    is_spaced: bool,
    /// The line on which the last record began.
    line: u32,
    titles: u32,
    separator_rows: u64,
}

/// Opens a CSV file. `sink` returns the sink's column for each `wanted` column, once known.
pub fn open(
    file: TextFile,
    wanted: &[String],
    user_columns: &[String],
    sink: impl Fn() -> Vec<Column> + 'static,
) -> Result<Records> {
    let mut parser = Parser::open(&file, wanted)?;
    if parser.titles > 0 {
        println!(
            "the header of {} is on line {}: the lines above it are skipped",
            file.path, parser.line
        );
    }
    let column = |name| Column {
        is_optional: user_columns.is_empty(),
        ..Column::new(name, ColumnType::Untyped)
    };
    let all: Vec<_> = parser.names.iter().map(column).collect();
    let mut positions = column_indexes_in_file(wanted, user_columns, &all)?;
    // Spreadsheets export empty columns that were once edited.
    let unnamed: Vec<_> =
        positions.extract_if(.., |position| all[*position].name.is_empty()).collect();
    let (columns, wanted, mut normalizer) = (pick(&all, &positions), wanted.to_vec(), None);
    let mut next = move || {
        let Some(row) = parser.row(&unnamed)? else {
            if parser.separator_rows > 0 {
                println!(
                    "rows of {} that hold no values, and are left out: {}",
                    file.path, parser.separator_rows
                );
            }
            return Ok(None);
        };
        let mut row = match row {
            Ok(row) if positions.iter().copied().eq(0..row.len()) => row,
            Ok(row) => pick(&row, &positions),
            bad => return Ok(Some(bad)),
        };
        let normalizer = normalizer
            .get_or_insert_with(|| ValueNormalizer::new(&sink(), &file.layout, parser.delimiter));
        // Only an ambiguous value is worth a second pass through the file.
        if normalizer.needs_full_scan(&row) {
            let mut second = Parser::open(&file, &wanted)?;
            while let Some(row) = second.row(&unnamed)? {
                row.iter().for_each(|row| {
                    normalizer.observe(positions.iter().map(|&position| &row[position]))
                });
            }
            normalizer.is_scanned = true;
        }
        Ok(Some(match normalizer.standardize(&mut row) {
            Ok(()) => Ok(row),
            Err(cause) => Err(parser.bad_row(&row, &cause)),
        }))
    };
    Ok(Records { columns, items: Box::new(std::iter::from_fn(move || next().transpose())) })
}

impl Parser {
    fn open(file: &TextFile, wanted: &[String]) -> Result<Self> {
        let FileLayout { lacks_header, null_text, .. } = &file.layout;
        let (mut input, mut prefix) = (file.read()?, Vec::new());
        (&mut input)
            .take(HEADER_SEARCH_BYTES)
            .read_to_end(&mut prefix)
            .map_err(|error| error.to_string())?;
        let is_content = |line: &Line<'_>| !line.text.is_empty() && !line.text.starts_with(b"sep=");
        let first = landfall_csv::lines(&prefix).find(is_content);
        let searched = match first {
            Some(first) if *lacks_header => &prefix[..first.offset + first.text.len()],
            _ => &prefix[..],
        };
        let mut start = find_header(searched, file.layout.delimiter()?, wanted);
        if let Some(first) = first.filter(|_| *lacks_header) {
            (start.offset, start.line) = (first.offset, first.number);
        }
        let HeaderPosition { offset, line, delimiter } = start;
        let title_lines = first.map_or(0, |first| line.saturating_sub(first.number));
        let input: Box<dyn BufRead> = Box::new(Cursor::new(prefix.split_off(offset)).chain(input));
        let mut parser = Self {
            records: landfall_csv::Records::new(input, delimiter, line, MAX_RECORD_BYTES),
            null: null_text.clone(),
            delimiter,
            names: wanted.to_vec(),
            is_spaced: false,
            line,
            titles: title_lines,
            separator_rows: 0,
        };
        if !lacks_header {
            parser.read_header()?;
        }
        Ok(parser)
    }

    fn read_header(&mut self) -> Result<()> {
        let record = self.records.next_record().map_err(error_message)?;
        let fields = record
            .ok_or("the file is empty, and has no header")?
            .fields()
            .map_err(error_message)?;
        self.is_spaced = fields.len() > 1
            && !fields[0].bytes.starts_with(b" ")
            && fields[1..].iter().all(|field| !field.is_quoted && field.bytes.starts_with(b" "));
        let names = fields.iter().map(|field| match str::from_utf8(field.bytes) {
            Ok(name) => Ok(name.trim().to_owned()),
            Err(_) => Err(format!("the header {NOT_UTF8}")),
        });
        self.names = names.collect::<Result<_>>()?;
        Ok(())
    }

    fn row(&mut self, unnamed: &[usize]) -> Result<Option<Result<Row, BadRow>>> {
        let width = self.names.len();
        let mut row: Row = loop {
            let Some(record) = self.records.next_record().map_err(error_message)? else {
                return Ok(None);
            };
            let fields = record.fields().map_err(error_message)?;
            self.line = record.line;
            // If NULL is written as an empty field, a row of empty fields is data.
            let is_data = fields.len() == width
                && (width == 1
                    || self.null.as_deref() == Some("")
                    || fields.iter().any(|field| field.is_quoted));
            if !is_data && is_separator_row(fields.iter().map(|field| field.bytes)) {
                self.separator_rows += 1;
                continue;
            }
            let null = self.null.as_deref().unwrap_or_default().as_bytes();
            let cell = |(position, &Field { mut bytes, is_quoted }): (usize, &Field<'_>)| {
                if self.is_spaced && position > 0 && !is_quoted {
                    bytes = bytes.strip_prefix(b" ").unwrap_or(bytes);
                    if bytes.starts_with(b"\"") {
                        return Err(format!(
                            "line {} has a space before an opening quote",
                            record.line
                        ));
                    }
                }
                Ok(if !is_quoted && bytes == null { Cell::Null } else { Cell::from_text(bytes) })
            };
            break fields.iter().enumerate().map(cell).collect::<Result<_>>()?;
        };
        // A row may lack the header's trailing delimiters. Extra fields may mean shifted values.
        if self.names.get(row.len()..).is_some_and(|rest| rest.iter().all(String::is_empty)) {
            row.resize(width, Cell::Null);
        }
        let is_blank = |cell: &Cell| cell.text().is_none_or(|text| text.trim().is_empty());
        let problem = match row.len() {
            count if count != width => format!("has {count} fields, not {width}"),
            _ if row.iter().any(|cell| matches!(cell, Cell::Bytes(_))) => NOT_UTF8.to_owned(),
            _ if !unnamed.iter().all(|&position| is_blank(&row[position])) => {
                "has a value in a column with no name".to_owned()
            }
            _ => return Ok(Some(Ok(row))),
        };
        Ok(Some(Err(self.bad_row(&row, &problem))))
    }

    fn bad_row(&self, row: &Row, problem: &str) -> BadRow {
        let mut text = Vec::new();
        write_record(&mut text, row.iter().map(Cell::text), self.delimiter, "");
        let row = String::from_utf8_lossy(&text).trim_end().to_owned();
        BadRow { reason: format!("line {} {problem}", self.line), row }
    }
}

fn error_message(problem: CsvError) -> String {
    match problem {
        CsvError::Unreadable(error) => error.to_string(),
        CsvError::TooLong { line, .. } | CsvError::UnclosedQuote { line } => {
            format!("a quote on line {line} is never closed, or its row is over 64 MiB")
        }
        CsvError::TooManyColumns { line } => {
            format!("line {line} has more than {} fields", landfall_csv::MAX_COLUMNS)
        }
        CsvError::TextAfterQuote { line } => {
            format!("a field of the row on line {line} goes on after its closing quote")
        }
    }
}

const NOT_UTF8: &str = "is not UTF-8: name the file's `encoding`, such as `gbk` or `latin1`";

/// Appends one line. `None` is NULL.
pub fn write_record(
    out: &mut Vec<u8>,
    fields: impl Iterator<Item = Option<String>>,
    delimiter: u8,
    null: &str,
) {
    for (position, field) in fields.enumerate() {
        out.extend((position > 0).then_some(delimiter));
        let is_special = |byte: u8| byte == delimiter || b"\"\r\n".contains(&byte);
        match field {
            None => out.extend(null.as_bytes()),
            Some(text) if text.is_empty() || text == null || text.bytes().any(is_special) => {
                out.extend(format!("\"{}\"", text.replace('"', "\"\"")).as_bytes());
            }
            Some(text) => out.extend(text.as_bytes()),
        }
    }
    out.push(b'\n');
}
