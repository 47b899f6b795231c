//! Moves batches of rows from a reader to a writer, with only a few in memory at a time.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::{LocalBoxFuture, try_join};
use jiff::tz::TimeZone;
use landfall_spec::transfer::{Source, TransferLimits};
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::bad_rows::BadRows;
use super::sender::{Batch, OpenSource, RowSender};
use super::writer::SinkWriter;
use crate::connector::{Connector, ReadRequest};
use crate::incremental::IncrementalWindow;
use crate::progress::ProgressPrinter;
use crate::row::digits::Digits;
use crate::row::{RowConverter, column_index, column_names};
use crate::{BadRow, Cell, Column, ColumnType, JobContext, Result, Row};

const PROGRESS_INTERVAL: Duration = Duration::from_secs(30);

/// A job's results so far, reported even if it fails.
#[derive(Default)]
pub struct JobSummary {
    pub rows: u64,
    /// The approximate size of the values read.
    pub bytes: u64,
    /// Keyed by the sink's column names.
    pub first_row: Vec<(String, Cell)>,
    pub bad_count: u64,
    /// A sample of the first bad rows.
    pub bad_rows: Vec<BadRow>,
    /// Saved for the `SavedCheckpoints` of later attempts.
    pub checkpoint: Option<String>,
    pub outputs: BTreeMap<String, String>,
}

pub(crate) struct Pipeline<'a> {
    /// The columns under the sink's names, including partition columns.
    pub columns: Vec<Column>,
    pub source_columns: Vec<Column>,
    /// The total against which progress is reported.
    pub expected_rows: Option<u64>,
    work: Option<LocalBoxFuture<'a, Result<()>>>,
    batches: mpsc::Receiver<Batch>,
    transform: RowTransform,
    sink_columns: Rc<OnceCell<Vec<Column>>>,
}

/// Changes applied to each row before it is converted for the sink.
#[derive(Clone)]
struct RowTransform {
    /// Values appended to the row.
    constants: Vec<Cell>,
    /// Values that the row must already have, by column index.
    required: Vec<(usize, String)>,
    zone: TimeZone,
}

impl<'a> Pipeline<'a> {
    /// Opens a pipeline over all of a source's rows, unchanged.
    pub async fn of(
        connector: &'static dyn Connector,
        context: &'a JobContext,
        source: &'a Source,
    ) -> Result<Self> {
        Self::open(connector, context, source, None, TimeZone::UTC, TransferLimits::default()).await
    }

    pub async fn open(
        connector: &'static dyn Connector,
        context: &'a JobContext,
        source: &'a Source,
        window: Option<&'a IncrementalWindow>,
        zone: TimeZone,
        limits: TransferLimits,
    ) -> Result<Self> {
        let (sender, batches) = RowSender::channel(limits);
        let sink_columns = Rc::clone(&sender.sink_columns);
        let request = ReadRequest { context, source, window, zone: zone.clone(), sender };
        let OpenSource { columns, work } = connector.read(request).await?;
        let shape = RowTransform { constants: Vec::new(), required: Vec::new(), zone };
        let (source_columns, work) = (columns.clone(), Some(work));
        Ok(Self {
            source_columns,
            columns,
            expected_rows: None,
            work,
            batches,
            transform: shape,
            sink_columns,
        })
    }

    pub fn shape(
        &mut self,
        rename: &BTreeMap<String, String>,
        partition: &BTreeMap<String, String>,
    ) -> Result<()> {
        for (old, new) in rename {
            self.columns[column_index(old, &self.source_columns, "the source")?]
                .name
                .clone_from(new);
        }
        for (position, Column { name, .. }) in self.columns.iter().enumerate() {
            if self.columns[..position].iter().any(|earlier| earlier.name == *name) {
                return Err(format!("the source has two columns named `{name}`"));
            }
        }
        for (name, value) in partition {
            if let Ok(position) = column_index(name, &self.columns, "") {
                self.transform.required.push((position, value.clone()));
            } else {
                self.columns.push(Column::new(name, ColumnType::Text(None)));
                self.transform.constants.push(value.as_str().into());
            }
        }
        Ok(())
    }

    /// Returns a function that converts a source row for the writer, or rejects it.
    pub fn preparer(&self, writer: &dyn SinkWriter<'_>) -> impl Fn(&mut Row) -> Result<()> + use<> {
        let RowTransform { constants, required, zone } = self.transform.clone();
        let columns = self.columns.iter().cloned().zip(writer.columns().to_vec()).collect();
        let _ = self.sink_columns.set(writer.columns().to_vec());
        let converter = RowConverter { columns, rules: writer.value_rules(), zone };
        move |row| {
            for (position, value) in &required {
                let text = row[*position].text();
                let is_same_number = || {
                    row[*position].is_number()
                        && text.as_deref().and_then(Digits::parse) == Digits::parse(value)
                };
                if text.as_ref() != Some(value) && !is_same_number() {
                    let name = &converter.columns[*position].1.name;
                    return Err(format!("column `{name}` is not `{value}`, as its partition is"));
                }
            }
            row.extend_from_slice(&constants);
            converter.convert(row)
        }
    }

    /// Converts a value as the writer would get it. Returns it unchanged if that fails.
    pub fn as_written(&self, position: usize, value: &Cell, writer: &dyn SinkWriter<'_>) -> Cell {
        let columns = vec![(self.columns[position].clone(), writer.columns()[position].clone())];
        let converter = RowConverter {
            columns,
            rules: writer.value_rules(),
            zone: self.transform.zone.clone(),
        };
        let mut row = vec![value.clone()];
        converter.convert(&mut row).ok().and(row.pop()).unwrap_or_else(|| value.clone())
    }

    /// Writes all rows, and does not commit.
    pub async fn write_all(
        &mut self,
        writer: &mut dyn SinkWriter<'_>,
        bad: &mut BadRows,
        summary: &mut JobSummary,
    ) -> Result<()> {
        let (prepare, work) = (self.preparer(writer), self.work.take().ok_or("read twice")?);
        let (mut last_progress, progress) = (Instant::now(), ProgressPrinter::default());
        let writing = async {
            while let Some(Batch { rows, bytes, unreadable }) = self.batches.recv().await {
                unreadable.into_iter().try_for_each(|row| bad.add(row))?;
                record_first_row(&self.columns, &rows, summary);
                let (count, bad_before) = (rows.len() as u64, bad.count());
                let mut good = Vec::with_capacity(rows.len());
                for mut row in rows {
                    match prepare(&mut row) {
                        Ok(()) => good.push(row),
                        Err(reason) => bad.reject(&self.columns, &row, reason)?,
                    }
                }
                writer.write(good, bad).await?;
                summary.rows += count - (bad.count() - bad_before);
                summary.bytes += bytes;
                if let Some(expected) = self.expected_rows {
                    progress.report(summary.rows as f64 / expected as f64);
                }
                if last_progress.elapsed() > PROGRESS_INTERVAL {
                    println!("{} rows so far", summary.rows);
                    last_progress = Instant::now();
                }
            }
            Ok(())
        };
        try_join(writing, work).await?;
        bad.upload().await
    }

    /// Reads all rows and returns only their totals.
    pub async fn count(mut self) -> Result<JobSummary> {
        let (work, mut summary) = (self.work.take().ok_or("read twice")?, JobSummary::default());
        let counting = async {
            while let Some(Batch { rows, bytes, unreadable }) = self.batches.recv().await {
                record_first_row(&self.columns, &rows, &mut summary);
                summary.rows += rows.len() as u64;
                summary.bytes += bytes;
                summary.bad_count += unreadable.len() as u64;
            }
            Ok(())
        };
        try_join(counting, work).await?;
        Ok(summary)
    }

    /// Whether the source has any row, even an unreadable one.
    pub async fn has_rows(self) -> bool {
        self.visit(|_, _| Err(String::new())).await.is_err()
    }

    pub async fn visit(
        mut self,
        mut on_row: impl FnMut(&[Column], Row) -> Result<()>,
    ) -> Result<Vec<Column>> {
        let work = self.work.take().ok_or("read twice")?;
        let visiting = async {
            while let Some(Batch { rows, unreadable, .. }) = self.batches.recv().await {
                unreadable.into_iter().try_for_each(|row| Err(row.reason))?;
                rows.into_iter().try_for_each(|row| on_row(&self.columns, row))?;
            }
            Ok(())
        };
        try_join(visiting, work).await?;
        Ok(self.columns)
    }
}

fn record_first_row(columns: &[Column], rows: &[Row], summary: &mut JobSummary) {
    if let Some(row) = rows.first().filter(|_| summary.first_row.is_empty()) {
        summary.first_row = column_names(columns).into_iter().zip(row.clone()).collect();
    }
}
