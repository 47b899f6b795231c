//! Keeps a table in a database equal to the source.

use std::collections::HashMap;

use super::changes::{Change, Changes, Pass};
use super::origin::{Checkpoint, Origin};
use super::{Plan, Replication, with_remedy};
use crate::context::{digest, json};
use crate::database::receipts::Receipt;
use crate::database::writer::TableWriter;
use crate::row::pick;
use crate::transfer::{BadRows, Writer};
use crate::{Cell, Context, Result, Row, Summary, Transfer};

/// In bytes, of the changes that are gathered before they are written.
const BATCH_BYTES: usize = 1 << 20;

impl Replication {
    /// Brings a table up to date, with the checkpoint in the same transactions as the rows. It
    /// stops at a statement that calls for a snapshot, and returns that.
    pub(super) async fn mirror(
        &self,
        context: &Context,
        origin: &mut Origin<'_>,
        must_snapshot: bool,
        summary: &mut Summary,
    ) -> Result<Option<String>> {
        let Transfer { sink, identity, .. } = &self.transfer;
        let Plan { mut flow, copied, key } = self.plan(context, origin).await?;
        let mut writer = TableWriter::connect(context, sink).await?;
        writer.arrange(&flow.columns).await.map_err(with_remedy)?;
        writer.key_by(key.clone());
        writer.refuse_cascades("a change is applied as a delete and an insert").await?;
        let receipt = writer.receipt(digest(&(&identity.task, self.definition()))).await?;
        let known = receipt.body.as_ref().and_then(|body| serde_json::from_str(body).ok());
        let known: Option<Checkpoint> = if writer.is_empty().await? { None } else { known };
        self.refuse_lost_columns(origin, known.as_ref(), |name| writer.column(name).is_ok())?;
        let mut mirror = Mirror { writer, receipt, key, pending: HashMap::new(), size: 0 };
        let start = match self.usable(origin, known.filter(|_| !must_snapshot)).await? {
            Some(start) => start,
            None => {
                let start = origin.settled_checkpoint().await?;
                mirror.writer.begin().await?;
                let (cleared, before) =
                    (mirror.writer.clear(&mirror.writer.scope()?).await?, summary.rows);
                flow.pour(&mut mirror.writer, &mut BadRows::default(), summary).await?;
                if cleared > 0 && summary.rows == before && !self.allow_empty {
                    mirror.writer.close().await;
                    return Err(self.empty_source());
                }
                mirror.commit(&start).await?;
                println!("the snapshot is committed, with {} rows", summary.rows);
                start
            }
        };
        let (prepare, end) = (flow.preparer(&mirror.writer), origin.checkpoint().await?);
        let mut changes = Changes::open(origin, &start, &end, Pass::Apply(copied), None).await?;
        let mut uncommitted = 0;
        mirror.writer.begin().await?;
        while let Some(change) = changes.next().await? {
            match change {
                Change::Row { mut row, is_gone, counts } => {
                    prepare(&mut row)?;
                    let size = row.iter().map(Cell::size).sum::<usize>();
                    (summary.rows, summary.bytes) =
                        (summary.rows + u64::from(counts), summary.bytes + size as u64);
                    uncommitted += size;
                    mirror.add(row, is_gone, size).await?;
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
    /// The last row under each key, and whether it is gone.
    pending: HashMap<String, (Row, bool)>,
    size: usize,
}

impl Mirror<'_> {
    async fn add(&mut self, row: Row, is_gone: bool, size: usize) -> Result<()> {
        self.pending.insert(json(&pick(&row, &self.key)), (row, is_gone));
        self.size += size;
        if self.size >= BATCH_BYTES { self.flush().await } else { Ok(()) }
    }

    /// All keys go before any row is added, so that rows may swap unique values.
    async fn flush(&mut self) -> Result<()> {
        let (rows, gone): (Vec<_>, Vec<_>) = self.pending.drain().map(|(_, change)| change).unzip();
        self.writer.remove(&rows).await?;
        let kept = rows.into_iter().zip(gone).filter(|(_, is_gone)| !is_gone).map(|(row, _)| row);
        self.size = 0;
        self.writer.write(kept.collect(), &mut BadRows::default()).await
    }

    async fn commit(&mut self, checkpoint: &Checkpoint) -> Result<()> {
        self.flush().await?;
        self.writer.sign(&mut self.receipt, json(checkpoint)).await?;
        self.writer.execute("COMMIT").await
    }
}
