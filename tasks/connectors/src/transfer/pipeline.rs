//! Moves batches of rows from a reader to a writer, with only a few in memory at a time.

use std::cell::{Cell as Counter, OnceCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::{LocalBoxFuture, try_join};
use jiff::tz::TimeZone;
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::{BadRow, BadRows, JobSummary, Source, TransferLimits};
use crate::database::Dialect;
use crate::incremental::IncrementalWindow;
use crate::row::digits::Digits;
use crate::row::{RowConverter, column_index};
use crate::{Cell, Column, ColumnType, JobContext, Result, Row};

/// A batch ends at whichever it reaches first.
const BATCH_ROWS: u64 = 8192;
const BATCH_BYTES: u64 = 1 << 20;
/// The reader shares its thread with the writer, whose server would sit idle while a batch is read.
const YIELD_EVERY_ROWS: usize = 256;
const PROGRESS_INTERVAL: Duration = Duration::from_secs(30);

/// An open source. While `work` runs, it sends rows to its [`RowSender`].
pub(crate) struct OpenSource<'a> {
    pub columns: Vec<Column>,
    pub work: LocalBoxFuture<'a, Result<()>>,
}

/// An open sink. Where the store allows, nothing is visible before `commit`.
pub(crate) trait SinkWriter {
    /// What each of the rows' columns is in the sink.
    fn columns(&self) -> &[Column];

    fn dialect(&self) -> Option<Dialect> {
        None
    }

    /// The values already have the types of `columns`.
    async fn write(&mut self, rows: Vec<Row>, bad: &mut BadRows) -> Result<()>;

    async fn commit(self) -> Result<()>;

    /// Cleans up after a failed copy.
    async fn abort(self)
    where
        Self: Sized,
    {
    }
}

#[derive(Default)]
struct Batch {
    rows: Vec<Row>,
    bytes: u64,
    unreadable: Vec<BadRow>,
}

/// Where a reader puts its rows. It must be flushed at the end.
pub(crate) struct RowSender {
    sender: mpsc::Sender<Batch>,
    batch: Batch,
    limits: TransferLimits,
    batch_limits: (u64, u64),
    /// The time at which the rate limits allow the rows sent so far, shared by all forks.
    due: Rc<Counter<Option<Instant>>>,
    /// What each column is in the sink. It is set before a reader's work starts, if there is one.
    pub sink_columns: Rc<OnceCell<Vec<Column>>>,
}

impl RowSender {
    /// Returns another sender into the same pipeline.
    pub fn fork(&self) -> Self {
        let (sender, due) = (self.sender.clone(), Rc::clone(&self.due));
        let sink_columns = Rc::clone(&self.sink_columns);
        Self { sender, batch: Batch::default(), due, sink_columns, ..*self }
    }

    pub async fn push(&mut self, row: Row) {
        self.batch.bytes += row.iter().map(Cell::size).sum::<usize>() as u64;
        self.batch.rows.push(row);
        if self.batch.rows.len() as u64 >= self.batch_limits.0
            || self.batch.bytes >= self.batch_limits.1
        {
            self.flush().await;
        } else if self.batch.rows.len().is_multiple_of(YIELD_EVERY_ROWS) {
            tokio::task::yield_now().await;
        }
    }

    /// Reports a source record that cannot be parsed as a row.
    pub async fn reject(&mut self, bad: BadRow) {
        self.batch.unreadable.push(bad);
        self.flush().await;
    }

    pub async fn flush(&mut self) {
        let batch = std::mem::take(&mut self.batch);
        let TransferLimits { rows_per_second, bytes_per_second, .. } = self.limits;
        let cost =
            |count: u64, rate: Option<u64>| rate.map_or(0.0, |rate| count as f64 / rate as f64);
        let cost =
            cost(batch.rows.len() as u64, rows_per_second).max(cost(batch.bytes, bytes_per_second));
        if cost > 0.0 {
            // Catch up by at most one batch, so that there is no burst.
            let (now, cost) = (Instant::now(), Duration::from_secs_f64(cost));
            let due = self.due.get().map_or(now + cost, |due| (due + cost).max(now));
            self.due.set(Some(due));
            tokio::time::sleep_until(due).await;
        }
        // If the writer has failed, the reader is about to be dropped.
        let _ = self.sender.send(batch).await;
        tokio::task::yield_now().await;
    }
}

pub(crate) struct Pipeline<'a> {
    /// Under the sink's names, and with those of its partition.
    pub columns: Vec<Column>,
    pub source_columns: Vec<Column>,
    work: Option<LocalBoxFuture<'a, Result<()>>>,
    batches: mpsc::Receiver<Batch>,
    shape: RowTransform,
    sink_columns: Rc<OnceCell<Vec<Column>>>,
}

/// What is done to each row before it is converted for the sink.
#[derive(Clone)]
struct RowTransform {
    /// Values that are added at its end.
    constants: Vec<Cell>,
    /// Values that the row must already have, by column index.
    required: Vec<(usize, String)>,
    zone: TimeZone,
}

impl<'a> Pipeline<'a> {
    /// All of a source's rows, as they are.
    pub async fn of(context: &'a JobContext, source: &'a Source) -> Result<Self> {
        Self::open(context, source, None, TimeZone::UTC, TransferLimits::default()).await
    }

    pub async fn open(
        context: &'a JobContext,
        source: &'a Source,
        window: Option<&'a IncrementalWindow>,
        zone: TimeZone,
        limits: TransferLimits,
    ) -> Result<Self> {
        let (sender, batches) = mpsc::channel(2);
        let tenth =
            |rate: Option<u64>, max: u64| rate.map_or(max, |rate| (rate / 10).clamp(1, max));
        let batch_limits = (
            tenth(limits.rows_per_second, BATCH_ROWS),
            tenth(limits.bytes_per_second, BATCH_BYTES),
        );
        let (batch, due, sink_columns) = Default::default();
        let row_sender = RowSender { sender, batch, limits, batch_limits, due, sink_columns };
        let sink_columns = Rc::clone(&row_sender.sink_columns);
        let OpenSource { columns, work } = source.open(context, window, &zone, row_sender).await?;
        let shape = RowTransform { constants: Vec::new(), required: Vec::new(), zone };
        let (source_columns, work) = (columns.clone(), Some(work));
        Ok(Self { source_columns, columns, work, batches, shape, sink_columns })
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
                self.shape.required.push((position, value.clone()));
            } else {
                self.columns.push(Column::new(name, ColumnType::Text(None)));
                self.shape.constants.push(value.as_str().into());
            }
        }
        Ok(())
    }

    /// Makes one of the source's rows ready for the writer, or says why it is bad.
    pub fn preparer<W: SinkWriter>(&self, writer: &W) -> impl Fn(&mut Row) -> Result<()> + use<W> {
        let RowTransform { constants, required, zone } = self.shape.clone();
        let columns = self.columns.iter().cloned().zip(writer.columns().to_vec()).collect();
        let _ = self.sink_columns.set(writer.columns().to_vec());
        let converter = RowConverter { columns, dialect: writer.dialect(), zone };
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

    /// A value of the column at `place` as the writer would get it, or else as it is.
    pub fn as_written(&self, position: usize, value: &Cell, writer: &impl SinkWriter) -> Cell {
        let columns = vec![(self.columns[position].clone(), writer.columns()[position].clone())];
        let converter =
            RowConverter { columns, dialect: writer.dialect(), zone: self.shape.zone.clone() };
        let mut row = vec![value.clone()];
        converter.convert(&mut row).ok().and(row.pop()).unwrap_or_else(|| value.clone())
    }

    /// Writes all rows, and does not commit.
    pub async fn write_all(
        &mut self,
        writer: &mut impl SinkWriter,
        bad: &mut BadRows,
        summary: &mut JobSummary,
    ) -> Result<()> {
        let (prepare, work) = (self.preparer(writer), self.work.take().ok_or("read twice")?);
        let mut last_progress = Instant::now();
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

    /// Reads all rows, only to sum them up.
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

    /// Whether the source has a row, or something that cannot be read as one.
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
        summary.first_row =
            crate::row::column_names(columns).into_iter().zip(row.clone()).collect();
    }
}
