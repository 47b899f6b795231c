//! Reads a history file.

use std::io::{BufReader, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use jiff::tz::TimeZone;

use super::airflow::{self, Export, PassedOver};
use super::cells::Cells;
use super::header::{self, Column, Dialect, Header};
use super::records::{MAX_ROW_BYTES, Records, unreadable};
use super::report::{HistoryError, NoteKind, Place, Problem};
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
    is_airflows: bool,
) -> Result<Loaded, HistoryError> {
    let mut input =
        DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(reader);
    let mut opening = Vec::new();
    input.by_ref().take(MAX_ROW_BYTES as u64).read_to_end(&mut opening).map_err(unreadable)?;

    let mut builder = HistoryBuilder::counting(Place::Line);
    let dialect: Dialect = if is_airflows { airflow::header } else { Header::new };
    let header::Start { offset, line, delimiter } =
        header::locate(&opening, dialect, &mut builder.report)?;
    let input = BufReader::with_capacity(1 << 16, opening[offset..].chain(input));
    let mut records = Records::new(input, delimiter, line);
    let names = records.next()?.map(|record| record.cells()).transpose()?.unwrap_or_default();
    let mut header = dialect(&names);
    let mut export =
        is_airflows.then(|| Export::new(&names, Place::Line(line), &mut builder.report));
    header.review(Place::Line(line), &mut builder.report);

    let (mut rows, mut passed_over) = (0, PassedOver::default());
    while !builder.report.is_full() {
        let (line, cells) = match records.next() {
            Ok(Some(record)) => (record.line, record.cells()),
            Ok(None) => break,
            Err(problem) => {
                builder.report.problem(problem);
                break;
            }
        };
        let place = Place::Line(line);
        rows += 1;
        if rows > max_rows {
            let cause = format!("the file has more than the limit of {max_rows} rows");
            return Err(Problem::at(place, cause + "; leave out the oldest runs").into());
        }
        let cells = match cells {
            Ok(cells) if cells.iter().all(|cell| text::is_empty(cell)) => continue,
            Ok(cells) => cells,
            Err(problem) => {
                builder.report.problem(problem);
                continue;
            }
        };
        if let Some(next) = later_header(&header, dialect, &cells) {
            let text = || "the header appears again, and names the columns from here on".into();
            builder.report.note(NoteKind::RepeatedHeader, place, text);
            next.review(place, &mut builder.report);
            export = export.map(|_| Export::new(&cells, place, &mut builder.report));
            header = next;
            continue;
        }
        let translated = export.as_ref().map(|export| export.translate(&header, &cells));
        let cells = translated.as_ref().map_or(cells, |it| it.iter().map(String::as_str).collect());
        let report = &mut builder.report;
        let mut row =
            Cells { cells: &cells, header: &header, delimiter, zone, place, report }.row();
        if is_airflows {
            row = row.and_then(|row| passed_over.sift(&header, &cells, row, line));
        }
        if let Some((row, attempt)) = row {
            builder.add(&row, attempt, line);
        }
    }
    passed_over.add_to(&mut builder);
    builder.finish()
}

/// Files that were joined end to end each bring a header, not always in the same order.
fn later_header(current: &Header, dialect: Dialect, cells: &[&str]) -> Option<Header> {
    let tick = current.cell(cells, Column::ScheduledAt).trim_start();
    if tick.starts_with(|it: char| it.is_ascii_digit()) {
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
