//! Splits records into cells, and turns CSV errors into messages.

use landfall_csv::{CsvError, Field, MAX_COLUMNS, Record};

use super::report::{Location, Problem};

pub(super) const MAX_ROW_BYTES: usize = 4 << 20;

pub(super) fn cells<'a>(record: &Record<'a>) -> Result<Vec<&'a str>, Problem> {
    let text = |Field { bytes, is_quoted }| match str::from_utf8(bytes) {
        Ok(cell) if !is_quoted && cell.trim_start().starts_with('"') => {
            let cause = "there is a space before an opening quote; remove it";
            Err(Problem::at(Location::Line(record.line), cause))
        }
        cell => cell.map_err(|_| not_utf8(record.line)),
    };
    record.fields().map_err(problem)?.into_iter().map(text).collect()
}

pub(super) fn problem(fault: CsvError) -> Problem {
    let (line, cause) = match fault {
        CsvError::Unreadable(error) => {
            return Problem::at(Location::Whole, format!("cannot read the file: {error}"));
        }
        CsvError::TooLong { line, spans_lines } => {
            let hint = if spans_lines { "; is a quote not closed?" } else { "" };
            (line, format!("{}{hint}", row_too_long()))
        }
        CsvError::TooManyColumns { line } => (line, too_many_columns()),
        CsvError::UnclosedQuote { line } | CsvError::TextAfterQuote { line } => {
            let cause =
                "a quote is not closed at the end of its cell; inside quotes, write \" as \"\"";
            (line, cause.to_owned())
        }
    };
    Problem::at(Location::Line(line), cause)
}

pub(super) fn row_too_long() -> String {
    format!("the row is longer than the limit of {} MiB", MAX_ROW_BYTES >> 20)
}

pub(super) fn too_many_columns() -> String {
    format!("there are more than the limit of {MAX_COLUMNS} columns")
}

pub(super) fn not_utf8(line: u32) -> Problem {
    Problem::at(Location::Line(line), "this is not UTF-8 text; save the file as CSV in UTF-8")
}
