//! Reads a history file.

use std::io::{BufReader, Read};
use std::rc::Rc;

use encoding_rs_io::DecodeReaderBytesBuilder;
use jiff::tz::TimeZone;
use landfall_csv::{CsvError, HeaderPosition, Records, is_separator_row};

use super::airflow::{self, AirflowColumns, SkippedRows};
use super::cells::Cells;
use super::conventions::Conventions;
use super::header::{self, Column, Dialect, Header};
use super::records::{self, MAX_ROW_BYTES, problem};
use super::report::{HistoryError, Location, NoteKind, Problem};
use super::{HistoryBuilder, Loaded, text};

const MAX_ROWS: usize = 20_000_000;

/// Reads a history file. Times without an offset are in `zone`.
///
/// Each row is either in the history, or named in a note or in the error.
pub fn read(mut reader: impl Read, zone: &TimeZone) -> Result<Loaded, HistoryError> {
    read_up_to(MAX_ROWS, &mut reader, zone, false)
}

/// Reads an export of Airflow's database, in which times without an offset are UTC.
pub fn read_airflow(mut reader: impl Read) -> Result<Loaded, HistoryError> {
    read_up_to(MAX_ROWS, &mut reader, &TimeZone::UTC, true)
}

fn read_up_to(
    max_rows: usize,
    reader: &mut dyn Read,
    zone: &TimeZone,
    is_airflow: bool,
) -> Result<Loaded, HistoryError> {
    let mut input =
        DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(reader);
    let mut prefix = Vec::new();
    let read = input.by_ref().take(MAX_ROW_BYTES as u64).read_to_end(&mut prefix);
    read.map_err(|error| problem(CsvError::Unreadable(error)))?;

    let mut builder = HistoryBuilder::with_location(Location::Line);
    let dialect: Dialect = if is_airflow { airflow::header } else { Header::new };
    let HeaderPosition { offset, line, delimiter } =
        header::locate(&prefix, dialect, &mut builder.report)?;
    let input = BufReader::with_capacity(1 << 16, prefix[offset..].chain(input));
    let mut records = Records::new(input, delimiter, line, MAX_ROW_BYTES);
    let names = records.next_record().map_err(problem)?;
    let names = names.map(|record| records::cells(&record)).transpose()?.unwrap_or_default();
    let header = dialect(&names);
    let mut export =
        is_airflow.then(|| AirflowColumns::new(&names, Location::Line(line), &mut builder.report));
    header.validate(Location::Line(line), &mut builder.report);

    let (conventions, buffered) = Default::default();
    let (header, skipped_rows) = (Rc::new(header), is_airflow.then(SkippedRows::default));
    let mut rows = Rows { builder, header, delimiter, zone, conventions, buffered, skipped_rows };
    let mut count = 0;
    while !rows.builder.report.is_full() {
        let report = &mut rows.builder.report;
        let (line, cells) = match records.next_record() {
            Ok(Some(record)) => (record.line, records::cells(&record)),
            Ok(None) => break,
            Err(fault) => {
                report.problem(problem(fault));
                break;
            }
        };
        let location = Location::Line(line);
        count += 1;
        if count > max_rows {
            let cause = format!("the file has more than the limit of {max_rows} rows");
            return Err(Problem::at(location, cause + "; leave out the oldest runs").into());
        }
        let cells = match cells {
            Ok(cells) if cells.iter().all(|cell| text::is_empty(cell)) => continue,
            Ok(cells) if is_separator_row(cells.iter().map(|cell| cell.as_bytes())) => continue,
            Ok(cells) => cells,
            Err(problem) => {
                report.problem(problem);
                continue;
            }
        };
        if let Some(next) = later_header(&rows.header, dialect, &cells) {
            let text = || "the header appears again, and names the columns from here on".into();
            report.note(NoteKind::RepeatedHeader, location, text);
            next.validate(location, report);
            export = export.map(|_| AirflowColumns::new(&cells, location, report));
            rows.header = Rc::new(next);
            continue;
        }
        let translated = export.as_ref().map(|export| export.translate(&rows.header, &cells));
        let cells = translated.as_ref().map_or(cells, |cells| borrowed(cells));
        rows.push(&cells, line);
    }
    rows.finish()
}

/// Turns a file's rows into a history, in their order.
struct Rows<'a> {
    builder: HistoryBuilder,
    header: Rc<Header>,
    delimiter: u8,
    zone: &'a TimeZone,
    conventions: Conventions,
    /// Rows buffered until a later row resolves an ambiguous date or number format.
    buffered: Vec<(Rc<Header>, Vec<String>, u32)>,
    /// Set only for an Airflow export.
    skipped_rows: Option<SkippedRows>,
}

impl Rows<'_> {
    fn push(&mut self, cells: &[&str], line: u32) {
        let header = Rc::clone(&self.header);
        self.conventions.observe(&header, cells, line, self.delimiter);
        if self.conventions.is_undecided() {
            self.buffered.push((header, cells.iter().map(|&cell| cell.to_owned()).collect(), line));
        } else {
            self.flush();
            self.add(&header, cells, line);
        }
    }

    fn flush(&mut self) {
        for (header, cells, line) in std::mem::take(&mut self.buffered) {
            self.add(&header, &borrowed(&cells), line);
        }
    }

    fn add(&mut self, header: &Header, cells: &[&str], line: u32) {
        let Self { delimiter, zone, ref conventions, .. } = *self;
        let (location, report) = (Location::Line(line), &mut self.builder.report);
        let mut row = Cells { cells, header, delimiter, conventions, zone, location, report }.row();
        if let Some(skipped_rows) = &mut self.skipped_rows {
            row = row.and_then(|row| skipped_rows.filter_row(header, cells, row, line));
        }
        if let Some((row, attempt)) = row {
            self.builder.add(&row, attempt, line);
        }
    }

    fn finish(mut self) -> Result<Loaded, HistoryError> {
        self.flush();
        self.conventions.report_conflicts(&mut self.builder.report);
        if let Some(skipped_rows) = self.skipped_rows {
            skipped_rows.add_to(&mut self.builder);
        }
        self.builder.finish()
    }
}

fn borrowed(cells: &[String]) -> Vec<&str> {
    cells.iter().map(String::as_str).collect()
}

/// Detects a repeated header, as in concatenated files. Its column order may differ.
fn later_header(current: &Header, dialect: Dialect, cells: &[&str]) -> Option<Header> {
    let tick = current.cell(cells, Column::ScheduledAt).trim_start();
    if tick.starts_with(|character: char| character.is_ascii_digit()) {
        return None;
    }
    Some(dialect(cells)).filter(Header::is_complete)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_refused_at_the_first_row_past_the_limit() {
        let file = "workflow,task,scheduled_at\nw,a,2026-03-02\nw,b,2026-03-02\nw,c,2026-03-02\n";
        let read = |limit| read_up_to(limit, &mut file.as_bytes(), &TimeZone::UTC, false);
        assert_eq!(read(3).unwrap().history.instances.len(), 3);
        let message = read(2).unwrap_err().to_string();
        assert!(message.starts_with("line 4: the file has more than the limit of 2 rows"));
    }
}
