//! Mirrors the source table into a database table.

use std::collections::HashMap;

use landfall_spec::transfer::Transfer;
use landfall_spec::{digest, json};

use super::changes::{Change, ChangeReader, ReadMode};
use super::replicator::{MISSING_COLUMN_ADVICE, ReplicationPlan, Replicator};
use super::source_db::{Checkpoint, SourceDatabase};
use crate::database::{Receipt, TableWriter};
use crate::pipeline::{BadRows, SinkWriter};
use crate::row::pick;
use crate::{Cell, JobContext, JobSummary, Result, Row, database_of};

/// How many bytes of changes are buffered before they are written.
const BATCH_BYTES: usize = 1 << 20;

impl Replicator<'_> {
    /// Updates a table, committing the checkpoint with the rows. Stops at, and returns, any
    /// statement that requires a new snapshot.
    pub(super) async fn mirror(
        &self,
        context: &JobContext,
        source_db: &mut SourceDatabase<'_>,
        must_snapshot: bool,
        summary: &mut JobSummary,
    ) -> Result<Option<String>> {
        let Transfer { sink, identity, .. } = &self.job.transfer;
        let ReplicationPlan { mut pipeline, copied, key } = self.plan(context, source_db).await?;
        let mut writer = TableWriter::connect(database_of(&sink.target)?, context, sink).await?;
        writer.map_columns(&pipeline.columns, MISSING_COLUMN_ADVICE).await?;
        writer.set_key(key.clone());
        writer.reject_cascades("a change is applied as a delete and an insert").await?;
        let receipt = writer.receipt(digest(&(&identity.task, self.definition_digest()))).await?;
        let saved = receipt.body.as_ref().and_then(|body| serde_json::from_str(body).ok());
        let saved: Option<Checkpoint> = if writer.is_empty().await? { None } else { saved };
        self.check_dropped_columns(source_db, saved.as_ref(), |name| writer.column(name).is_ok())?;
        let mut mirror = Mirror { writer, receipt, key, pending: HashMap::new(), size: 0 };
        let start = match self
            .resumable_checkpoint(source_db, saved.filter(|_| !must_snapshot))
            .await?
        {
            Some(start) => start,
            None => {
                let start = source_db.consistent_checkpoint().await?;
                mirror.writer.begin().await?;
                let (cleared, before) =
                    (mirror.writer.clear(&mirror.writer.scope()?).await?, summary.rows);
                pipeline.write_all(&mut mirror.writer, &mut BadRows::default(), summary).await?;
                if cleared > 0 && summary.rows == before && !self.job.allow_empty {
                    mirror.writer.close().await;
                    return Err(self.empty_source_error());
                }
                mirror.commit(&start).await?;
                println!("the snapshot is committed, with {} rows", summary.rows);
                start
            }
        };
        let (prepare, end) = (pipeline.preparer(&mirror.writer), source_db.checkpoint().await?);
        let mut changes =
            ChangeReader::open(source_db, &start, &end, ReadMode::Apply(copied), None).await?;
        let mut uncommitted = 0;
        mirror.writer.begin().await?;
        while let Some(change) = changes.next().await? {
            match change {
                Change::Row { mut row, is_deleted, is_counted } => {
                    prepare(&mut row)?;
                    let size = row.iter().map(Cell::size).sum::<usize>();
                    (summary.rows, summary.bytes) =
                        (summary.rows + u64::from(is_counted), summary.bytes + size as u64);
                    uncommitted += size;
                    mirror.add(row, is_deleted, size).await?;
                }
                Change::Commit(checkpoint) if uncommitted >= BATCH_BYTES => {
                    mirror.commit(&checkpoint).await?;
                    mirror.writer.begin().await?;
                    uncommitted = 0;
                }
                Change::Commit(_) | Change::Cut(_) => {}
                Change::Statement(statement) => {
                    mirror.writer.close().await;
                    return Ok(Some(statement));
                }
            }
        }
        mirror.commit(&end).await?;
        mirror.writer.close().await;
        summary.outputs.insert("position".to_owned(), end.to_string());
        Ok(None)
    }
}

/// A table that changes are applied to.
struct Mirror<'a> {
    writer: TableWriter<'a>,
    receipt: Receipt,
    key: Vec<usize>,
    /// The last row for each key, and whether it was deleted.
    pending: HashMap<String, (Row, bool)>,
    size: usize,
}

impl Mirror<'_> {
    async fn add(&mut self, row: Row, is_deleted: bool, size: usize) -> Result<()> {
        self.pending.insert(json(&pick(&row, &self.key)), (row, is_deleted));
        self.size += size;
        if self.size >= BATCH_BYTES { self.flush().await } else { Ok(()) }
    }

    /// Deletes all keys before inserting any row, so that rows can swap unique values.
    async fn flush(&mut self) -> Result<()> {
        let (rows, deleted): (Vec<_>, Vec<_>) =
            self.pending.drain().map(|(_, change)| change).unzip();
        self.writer.remove(&rows).await?;
        let kept =
            rows.into_iter().zip(deleted).filter(|(_, is_deleted)| !is_deleted).map(|(row, _)| row);
        self.size = 0;
        self.writer.write(kept.collect(), &mut BadRows::default()).await
    }

    async fn commit(&mut self, checkpoint: &Checkpoint) -> Result<()> {
        self.flush().await?;
        self.writer.write_receipt(&mut self.receipt, json(checkpoint)).await?;
        self.writer.execute("COMMIT").await
    }
}
