//! Writes rows as a history file.

use std::borrow::Borrow;
use std::collections::BTreeSet;
use std::io::{self, Write};

use jiff::tz::TimeZone;
use landfall_csv::MAX_COLUMNS;

use super::cells::RUNNING;
use super::header::{Column, FEATURE_PREFIX};
use super::records::{MAX_ROW_BYTES, row_too_long, too_many_columns};
use super::report::{HistoryError, Location, Problem, Report};
use super::text::{self, CellKind};
use super::{FeatureValue, Row, times};

#[derive(Debug, thiserror::Error)]
pub enum WriteError {
    /// Invalid rows, which could not be read back.
    #[error(transparent)]
    Rows(#[from] HistoryError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Writes `rows` in order, with times in `zone`, in a form that [`read`](super::read) restores.
/// Iterates twice: first to validate the rows and collect the feature columns.
pub fn write(
    writer: impl Write,
    rows: impl IntoIterator<Item: Borrow<Row>> + Clone,
    zone: &TimeZone,
) -> Result<(), WriteError> {
    let mut report = Report::default();
    let (mut features, mut has_row_counts) = (BTreeSet::new(), false);
    for (number, row) in (1..).zip(rows.clone()) {
        let row = row.borrow();
        row.problems(Location::Row(number)).into_iter().for_each(|problem| report.problem(problem));
        has_row_counts |= row.row_count.is_some();
        features.extend(row.features.iter().map(|(name, _)| name.clone()));
    }
    if Column::NAMES.len() + features.len() > MAX_COLUMNS {
        report.problem(Problem::at(Location::Whole, too_many_columns()));
    }
    report.finish()?;

    let features: Vec<_> = features.into_iter().collect();
    let titles =
        features.iter().map(|name| format!("{FEATURE_PREFIX}{}", CellKind::Name.encode(name)));
    let header: Vec<_> = Column::NAMES.map(String::from).into_iter().chain(titles).collect();
    let rows =
        (1..).zip(rows).map(|(at, row)| (Location::Row(at), cells(row.borrow(), &features, zone)));
    let mut writer = csv::Writer::from_writer(writer);
    for (location, mut cells) in [(Location::Whole, header)].into_iter().chain(rows) {
        if !has_row_counts {
            cells.remove(Column::RowsWritten as usize);
        }
        let quoted_length = |cell: &String| cell.len() + cell.matches('"').count() + 3;
        if cells.iter().map(quoted_length).sum::<usize>() > MAX_ROW_BYTES {
            return Err(HistoryError::from(Problem::at(location, row_too_long())).into());
        }
        writer.write_record(&cells).map_err(io_error)?;
    }
    Ok(writer.flush()?)
}

/// Preserves the error kind, so that callers can detect a closed pipe.
fn io_error(error: csv::Error) -> io::Error {
    match error.kind() {
        csv::ErrorKind::Io(cause) => io::Error::new(cause.kind(), error),
        _ => error.into(),
    }
}

fn cells(row: &Row, features: &[String], zone: &TimeZone) -> Vec<String> {
    let mut cells = vec![String::new(); Column::NAMES.len() + features.len()];
    let (fixed, feature_cells) = cells.split_at_mut(Column::NAMES.len());
    let mut set = |column: Column, cell: String| fixed[column as usize] = cell;
    let name = |name: &str| CellKind::Name.encode(name).into_owned();
    let time = |time| times::format(time, zone);

    set(Column::Workflow, name(&row.workflow));
    set(Column::Run, name(&row.run));
    set(Column::ScheduledAt, time(row.scheduled_at));
    set(Column::Task, name(&row.task));
    set(Column::Upstream, text::join_names(&row.upstream));
    set(Column::Pool, row.pool.as_deref().map(name).unwrap_or_default());
    set(Column::Deadline, row.deadline.map(time).unwrap_or_default());
    set(Column::RowsWritten, row.row_count.map(|count| count.to_string()).unwrap_or_default());
    if let Some(attempt) = row.attempt {
        set(Column::Attempt, attempt.number.to_string());
        set(Column::Status, attempt.end.map_or(RUNNING, |end| end.status.word()).into());
        if attempt.timed {
            set(Column::StartedAt, time(attempt.started_at));
            set(Column::EndedAt, attempt.end.map(|end| time(end.at)).unwrap_or_default());
        } else if let Some(end) = attempt.end {
            set(Column::Duration, (end.at - attempt.started_at).as_seconds().to_string());
        }
    }
    for (name, value) in &row.features {
        if let Ok(position) = features.binary_search(name) {
            feature_cells[position] = match value {
                FeatureValue::Number(number) => number.to_string(),
                FeatureValue::Category(category) => {
                    CellKind::Category.encode(category).into_owned()
                }
            };
        }
    }
    cells
}
