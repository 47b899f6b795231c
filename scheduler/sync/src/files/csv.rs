//! CSV. As in PostgreSQL's, an empty field is NULL and `""` is empty text.

use std::io::{BufRead, Cursor, Read};

use csv_core::{ReadFieldResult, ReaderBuilder};

use super::{LONGEST_RECORD, Layout, Records, places_in_file};
use crate::row::pick;
use crate::{BadRow, Cell, Column, Result, Row, Type};

struct Parser {
    input: Box<dyn BufRead>,
    core: csv_core::Reader,
    buffer: Vec<u8>,
    /// `None` unless the user has said what stands for NULL.
    null: Option<String>,
    delimiter: u8,
    /// Where the last record began.
    line: u64,
    width: usize,
}

pub fn open(
    mut input: Box<dyn BufRead>,
    layout: &Layout,
    wanted: &[String],
    chosen: &[String],
) -> Result<Records> {
    // One read may give only the few bytes in which a byte order mark was looked for.
    let mut start = Vec::new();
    (&mut input).take(64 << 10).read_to_end(&mut start).map_err(|error| error.to_string())?;
    let (hint, length) = match &start[..] {
        // Excel's way of naming it.
        [b's', b'e', b'p', b'=', delimiter, b'\r' | b'\n', ..] => (*delimiter, 5),
        _ => (likeliest_delimiter(&start), 0),
    };
    let input = Box::new(Cursor::new(start.split_off(length)).chain(input));
    let delimiter = layout.delimiter()?.unwrap_or(hint);
    let mut parser = Parser {
        input,
        core: ReaderBuilder::new().delimiter(delimiter).build(),
        buffer: vec![0; 64 << 10],
        null: layout.null_text.clone(),
        delimiter,
        line: 1,
        width: 0,
    };
    let names = if layout.lacks_header { wanted.to_vec() } else { parser.header()? };
    parser.width = names.len();
    let all: Vec<_> = names.into_iter().map(|name| Column::new(name, Type::Written)).collect();
    let mut places = places_in_file(wanted, chosen, &all)?;
    // Spreadsheets add columns that were once touched.
    let unnamed: Vec<_> = places.extract_if(.., |place| all[*place].name.is_empty()).collect();
    let columns = pick(&all, &places);
    let items = std::iter::from_fn(move || {
        let row = parser.row(&unnamed).transpose()?;
        Some(row.map(|row| row.map(|row| pick(&row, &places))))
    });
    Ok(Records { columns, items: Box::new(items) })
}

fn likeliest_delimiter(start: &[u8]) -> u8 {
    let line =
        start.trim_ascii_start().split(|byte| b"\r\n".contains(byte)).next().unwrap_or_default();
    let unquoted = line.split(|&byte| byte == b'"').step_by(2).flatten();
    let count = |delimiter: &u8| unquoted.clone().filter(|&byte| byte == delimiter).count();
    b"|\t;,".iter().copied().max_by_key(count).unwrap_or(b',')
}

impl Parser {
    fn header(&mut self) -> Result<Vec<String>> {
        let header = self.record()?.ok_or("the file is empty, and has no header")?;
        let names = header.into_iter().map(|cell| match cell {
            Cell::Bytes(_) => Err(format!("the header {NOT_UTF8}")),
            cell => Ok(cell.text().unwrap_or_default().trim().to_owned()),
        });
        names.collect()
    }

    fn row(&mut self, unnamed: &[usize]) -> Result<Option<Result<Row, BadRow>>> {
        loop {
            let Some(row) = self.record()? else { return Ok(None) };
            let is_blank = |cell: &Cell| cell.text().is_none_or(|text| text.trim().is_empty());
            let fault = match row.len() {
                1 if self.width > 1 && is_blank(&row[0]) => continue,
                count if count != self.width => format!("has {count} fields, not {}", self.width),
                _ if self.null.is_none() && row.iter().all(|cell| *cell == Cell::Null) => {
                    "is empty: remove it, or set `null_text: \"\"` if it is a row of NULLs"
                        .to_owned()
                }
                _ if row.iter().any(|cell| matches!(cell, Cell::Bytes(_))) => NOT_UTF8.to_owned(),
                _ if !unnamed.iter().all(|&place| is_blank(&row[place])) => {
                    "has a value in a column with no name".to_owned()
                }
                _ => return Ok(Some(Ok(row))),
            };
            let mut text = Vec::new();
            write_record(&mut text, row.iter().map(Cell::text), self.delimiter, "");
            let row = String::from_utf8_lossy(&text).trim_end().to_owned();
            return Ok(Some(Err(BadRow { reason: format!("line {} {fault}", self.line), row })));
        }
    }

    /// The parser takes the quotes off, so whether a field had any is seen in its input.
    fn record(&mut self) -> Result<Option<Row>> {
        let (mut row, mut field, mut size) = (Vec::with_capacity(self.width), Vec::new(), 0);
        let (mut first, mut last, mut quotes) = (None, None, 0);
        loop {
            let input = self.input.fill_buf().map_err(|error| error.to_string())?;
            let line = self.core.line();
            let (result, read, written) = self.core.read_field(input, &mut self.buffer);
            let input = &input[..read];
            if first.is_none() {
                let breaks = input.iter().take_while(|byte| b"\r\n".contains(byte));
                if row.is_empty() {
                    self.line = line + breaks.clone().filter(|&&byte| byte == b'\n').count() as u64;
                }
                first = input.get(breaks.count()).copied();
            }
            quotes += input.iter().filter(|&&byte| byte == b'"').count();
            let ends_field = matches!(result, ReadFieldResult::Field { .. });
            last = input.iter().nth_back(ends_field.into()).copied().or(last);
            let is_unclosed = read == 0 && first == Some(b'"') && quotes % 2 == 1;
            self.input.consume(read);
            field.extend_from_slice(&self.buffer[..written]);
            size += read;
            if size > LONGEST_RECORD || is_unclosed && result != ReadFieldResult::OutputFull {
                let line = self.line;
                return Err(format!(
                    "a quote on line {line} is never closed, or its row is over 64 MiB"
                ));
            }
            match result {
                ReadFieldResult::InputEmpty | ReadFieldResult::OutputFull => {}
                ReadFieldResult::End => return Ok(None),
                ReadFieldResult::Field { record_end } => {
                    let inner = || field.iter().filter(|&&byte| byte == b'"').count();
                    if first == Some(b'"') && (last != first || quotes != 2 + 2 * inner()) {
                        let line = self.line;
                        return Err(format!(
                            "a field of the row on line {line} goes on after its closing quote"
                        ));
                    }
                    let is_null = first != Some(b'"')
                        && field == self.null.as_deref().unwrap_or("").as_bytes();
                    row.push(if is_null { Cell::Null } else { Cell::from_text(&field) });
                    if record_end {
                        return Ok(Some(row));
                    }
                    (first, last, quotes) = (None, None, 0);
                    field.clear();
                }
            }
        }
    }
}

const NOT_UTF8: &str = "is not UTF-8: name the file's `encoding`, such as `gbk` or `latin1`";

/// Adds one line. `None` is NULL.
pub fn write_record(
    out: &mut Vec<u8>,
    fields: impl Iterator<Item = Option<String>>,
    delimiter: u8,
    null: &str,
) {
    for (place, field) in fields.enumerate() {
        out.extend((place > 0).then_some(delimiter));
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
