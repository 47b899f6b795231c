//! A reader's end of the pipeline, which batches rows and limits their rate.

use std::cell::{Cell as Counter, OnceCell};
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use landfall_spec::transfer::TransferLimits;
use tokio::sync::mpsc;
use tokio::time::Instant;

use crate::{BadRow, Cell, Column, Result, Row};

/// A batch ends when it reaches either limit.
const BATCH_ROWS: u64 = 8192;
const BATCH_BYTES: u64 = 1 << 20;
/// The reader shares its thread with the writer, whose server would sit idle while a batch is read.
const YIELD_EVERY_ROWS: usize = 256;

/// An open source. While `work` runs, it sends rows to its [`RowSender`].
pub struct OpenSource<'a> {
    pub columns: Vec<Column>,
    pub work: LocalBoxFuture<'a, Result<()>>,
}

#[derive(Default)]
pub struct Batch {
    pub rows: Vec<Row>,
    pub bytes: u64,
    pub unreadable: Vec<BadRow>,
}

/// Collects a reader's rows. Must be flushed at the end.
pub struct RowSender {
    sender: mpsc::Sender<Batch>,
    batch: Batch,
    limits: TransferLimits,
    batch_limits: (u64, u64),
    /// The time at which the rate limits allow the rows sent so far, shared by all forks.
    due: Rc<Counter<Option<Instant>>>,
    /// The sink column for each source column. Set before reading starts, if there is a sink.
    pub sink_columns: Rc<OnceCell<Vec<Column>>>,
}

impl RowSender {
    pub fn channel(limits: TransferLimits) -> (Self, mpsc::Receiver<Batch>) {
        let (sender, batches) = mpsc::channel(2);
        let tenth =
            |rate: Option<u64>, max: u64| rate.map_or(max, |rate| (rate / 10).clamp(1, max));
        let batch_limits = (
            tenth(limits.rows_per_second, BATCH_ROWS),
            tenth(limits.bytes_per_second, BATCH_BYTES),
        );
        let (batch, due, sink_columns) = Default::default();
        (Self { sender, batch, limits, batch_limits, due, sink_columns }, batches)
    }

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
