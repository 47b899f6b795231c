//! Reads a history file.

use std::io::{BufReader, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use jiff::tz::TimeZone;

use super::cells::Cells;
use super::header::{self, Column, Header};
use super::records::{MAX_ROW_BYTES, Records, unreadable};
use super::report::{HistoryError, NoteKind, Place, Problem};
use super::{HistoryBuilder, Loaded, text};

const MAX_ROWS: usize = 20_000_000;

/// Reads a history file. Times without an offset are in `zone`.
///
/// Each row is either in the history, or named in a note or in the error.
pub fn read(mut reader: impl Read, zone: &TimeZone) -> Result<Loaded, HistoryError> {
    read_up_to(MAX_ROWS, &mut reader, zone)
}

fn read_up_to(
    max_rows: usize,
    reader: &mut dyn Read,
    zone: &TimeZone,
) -> Result<Loaded, HistoryError> {
    let mut input =
        DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(reader);
    let mut opening = Vec::new();
    input.by_ref().take(MAX_ROW_BYTES as u64).read_to_end(&mut opening).map_err(unreadable)?;

    let mut builder = HistoryBuilder::counting(Place::Line);
    let header::Start { offset, line, delimiter } = header::locate(&opening, &mut builder.report)?;
    let input = BufReader::with_capacity(1 << 16, opening[offset..].chain(input));
    let mut records = Records::new(input, delimiter, line);
    let mut header = match records.next()? {
        Some(record) => Header::new(&record.cells()?),
        None => Header::default(),
    };
    header.review(Place::Line(line), &mut builder.report);

    let mut rows = 0;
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
        if let Some(next) = later_header(&header, &cells) {
            let text = || "the header appears again, and names the columns from here on".into();
            builder.report.note(NoteKind::RepeatedHeader, place, text);
            next.review(place, &mut builder.report);
            header = next;
            continue;
        }
        let report = &mut builder.report;
        let cells = Cells { cells: &cells, header: &header, delimiter, zone, place, report };
        if let Some((row, attempt)) = cells.row() {
            builder.add(&row, attempt, line);
        }
    }
    builder.finish()
}

/// Files that were joined end to end each bring a header, not always in the same order.
fn later_header(current: &Header, cells: &[&str]) -> Option<Header> {
    let tick = current.cell(cells, Column::ScheduledAt).trim_start();
    if tick.starts_with(|it: char| it.is_ascii_digit()) {
        return None;
    }
    Some(Header::new(cells)).filter(Header::is_complete)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_refused_at_the_first_row_past_the_limit() {
        let file = "workflow,task,scheduled_at\nw,a,2026-03-02\nw,b,2026-03-02\nw,c,2026-03-02\n";
        let read = |limit| read_up_to(limit, &mut file.as_bytes(), &TimeZone::UTC);
        assert_eq!(read(3).unwrap().history.instances.len(), 3);
        let message = read(2).unwrap_err().to_string();
        assert!(message.starts_with("line 4: the file has more than the limit of 2 rows"));
    }
}
