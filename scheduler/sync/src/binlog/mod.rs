//! Keeps a copy of a MySQL or MariaDB table: a snapshot first, and then its binary log.
//!
//! A change puts a whole row under its key, or removes a key, so applying some twice does no harm.
//! That is why a snapshot may be taken while the table changes: the log is read from before it.

mod changes;
mod origin;
mod values;
mod variables;

use std::collections::{BTreeMap, HashMap};

use landfall_connections::System;
use serde::{Deserialize, Serialize};

use self::changes::{Change, Changes};
use self::origin::{Checkpoint, Origin};
pub use self::variables::Variables;
use crate::context::{digest, json};
use crate::database::receipts::Receipt;
use crate::database::writer::TableWriter;
use crate::hive::writer::HiveWriter;
use crate::row::{pick, place_of, places_of};
use crate::transfer::{BadRows, Flow, Writer};
use crate::{Cell, Context, Result, Row, Summary, Transfer};

/// In bytes, of the changes that are gathered before they are written.
const BATCH_BYTES: usize = 1 << 20;
/// A table whose shape changes during each of so many snapshots is given up on.
const MOST_SNAPSHOTS: usize = 3;

#[derive(Serialize, Deserialize)]
pub struct Replication {
    /// The snapshot. Its source is one table, and its sink has the default `mode`.
    pub transfer: Transfer,
    /// Takes a new snapshot when the log cannot be followed, where it would otherwise fail.
    pub resnapshot: bool,
}

/// What a merge into Hive leaves for the next.
#[derive(Clone, Serialize, Deserialize)]
struct Mark {
    definition: String,
    /// `None` if it took a snapshot.
    from: Option<State>,
    to: State,
}

/// A partition, and the moment in the log that it shows.
#[derive(Clone, Serialize, Deserialize)]
struct State {
    partition: BTreeMap<String, String>,
    checkpoint: Checkpoint,
}

/// The source table as it is now, and how its rows become the sink's.
struct Plan<'a> {
    flow: Flow<'a>,
    /// The places among the table's columns of those that are copied.
    copied: Vec<usize>,
    /// The places among those of its primary key.
    key: Vec<usize>,
}

impl Replication {
    pub async fn run(&self, context: &Context, summary: &mut Summary) -> Result<()> {
        let mut must_snapshot = false;
        for _ in 0..MOST_SNAPSHOTS {
            let mut origin = Origin::open(context, &self.transfer.source).await?;
            let reshaped = match self.transfer.sink.target.system() {
                Some(System::Hive) => {
                    self.merge(context, &mut origin, must_snapshot, summary).await?
                }
                _ => self.mirror(context, &mut origin, must_snapshot, summary).await?,
            };
            origin.close().await;
            let Some(statement) = reshaped else {
                println!(
                    "rows and changes written to `{}`: {}",
                    self.transfer.sink.name, summary.rows
                );
                return Ok(());
            };
            println!("the log has no rows for what this did, so a snapshot is taken: {statement}");
            must_snapshot = true;
        }
        Err("the table keeps being altered, or written with `binlog_format` other than ROW"
            .to_owned())
    }

    fn definition(&self) -> String {
        let Transfer { source, sink, rename, zone, .. } = &self.transfer;
        digest(&(&source.name, &source.columns, &sink.name, rename, zone))
    }

    async fn plan<'a>(&'a self, context: &'a Context, origin: &Origin<'_>) -> Result<Plan<'a>> {
        let (source, owner) =
            (&self.transfer.source, format!("table `{}`", self.transfer.source.name));
        let copied = places_of(&source.columns, &origin.columns, &owner)?;
        origin.check_readable(&copied)?;
        let columns = pick(&origin.columns, &copied);
        let key = origin.columns.iter().filter(|column| column.is_key).map(|column| {
            let missing = |_| format!("`columns` must hold the key `{}`", column.name);
            place_of(&column.name, &columns, "").map_err(missing)
        });
        let key = key.collect::<Result<_>>()?;
        Ok(Plan { flow: self.transfer.flow(context, None).await?, copied, key })
    }

    /// The checkpoint, if the log can be followed from it. Otherwise a snapshot is due.
    async fn usable(
        &self,
        origin: &mut Origin<'_>,
        known: Option<Checkpoint>,
    ) -> Result<Option<Checkpoint>> {
        let Some(checkpoint) = known else { return Ok(None) };
        if checkpoint.shape != origin.shape {
            println!("the table or its columns have changed, so a snapshot is taken");
            return Ok(None);
        }
        match origin.gap(&checkpoint).await? {
            None => Ok(Some(checkpoint)),
            Some(gap) => self.start_over(&gap).map(|()| None),
        }
    }

    fn start_over(&self, gap: &str) -> Result<()> {
        if !self.resnapshot {
            return Err(format!(
                "{gap}; set `resnapshot: true` to start again from a new snapshot"
            ));
        }
        println!("{gap}, so a snapshot is taken");
        Ok(())
    }

    /// Brings a table up to date, with the checkpoint in the same transactions as the rows. It
    /// stops at a statement that calls for a snapshot, and returns that.
    async fn mirror(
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
        let is_fresh = must_snapshot || writer.is_empty().await?;
        let mut mirror = Mirror { writer, receipt, key, pending: HashMap::new(), size: 0 };
        let start = match self.usable(origin, known.filter(|_| !is_fresh)).await? {
            Some(start) => start,
            None => {
                let start = origin.settled_checkpoint().await?;
                mirror.writer.begin().await?;
                mirror.writer.clear(&mirror.writer.scope()?).await?;
                flow.pour(&mut mirror.writer, &mut BadRows::default(), summary).await?;
                mirror.commit(&start).await?;
                println!("the snapshot is committed, with {} rows", summary.rows);
                start
            }
        };
        let (prepare, end) = (flow.preparer(&mirror.writer), origin.checkpoint().await?);
        let mut changes = Changes::open(origin, &start, &end, copied).await?;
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
                Change::Commit(_) => {}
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

    /// Writes the sink's partition as the one before it with the changes since.
    async fn merge(
        &self,
        context: &Context,
        origin: &mut Origin<'_>,
        must_snapshot: bool,
        summary: &mut Summary,
    ) -> Result<Option<String>> {
        let Transfer { sink, identity, memory, .. } = &self.transfer;
        let definition = self.definition();
        let [own, _, latest] =
            memory.read::<Mark>().map(|it| it.filter(|it| it.definition == definition));
        // The latest partition is brought up to now. An older one must show its own day again.
        let is_old = memory.is_overtaken
            && latest.as_ref().is_some_and(|it| it.to.partition != sink.partition);
        let (base, end) = match (own, latest) {
            (Some(Mark { from: Some(from), to, .. }), _)
                if is_old && from.partition != to.partition =>
            {
                (Some(from), Some(to.checkpoint))
            }
            (_, Some(_)) if memory.is_overtaken => {
                println!(
                    "a later run has moved on, and this run's rows cannot be made again: nothing is written"
                );
                return Ok(None);
            }
            (Some(own), _) => (own.from, None),
            (None, latest) => (latest.map(|it| it.to), None),
        };
        let known = base.as_ref().filter(|_| !must_snapshot).map(|it| it.checkpoint.clone());
        let mut start = self.usable(origin, known).await?;
        let Plan { mut flow, copied, key } = self.plan(context, origin).await?;
        let mut writer =
            HiveWriter::open(context, sink, &flow.columns, identity).await.map_err(with_remedy)?;
        writer.key = key;
        writer.base = base.as_ref().filter(|_| start.is_some()).map(|it| it.partition.clone());
        if let Err(gap) = writer.check_base().await {
            (start, writer.base) = (self.start_over(&gap).map(|()| None)?, None);
        }
        let from = base.filter(|_| start.is_some());
        let start = match start {
            Some(start) => start,
            None if is_old => {
                return Err("this run's partition cannot be made again from the log".to_owned());
            }
            None => {
                let start = origin.settled_checkpoint().await?;
                flow.pour(&mut writer, &mut BadRows::default(), summary).await?;
                start
            }
        };
        let end = if let Some(end) = end { end } else { origin.checkpoint().await? };
        let (prepare, mut changes) =
            (flow.preparer(&writer), Changes::open(origin, &start, &end, copied).await?);
        while let Some(change) = changes.next().await? {
            match change {
                Change::Row { mut row, is_gone, counts } => {
                    prepare(&mut row)?;
                    summary.rows += u64::from(counts);
                    summary.bytes += row.iter().map(Cell::size).sum::<usize>() as u64;
                    writer.stage(vec![row], is_gone).await?;
                }
                Change::Commit(_) => {}
                Change::Statement(statement) => {
                    writer.abandon().await;
                    return Ok(Some(statement));
                }
            }
        }
        writer.commit().await?;
        summary.outputs.insert("position".to_owned(), end.to_string());
        let to = State { partition: sink.partition.clone(), checkpoint: end };
        summary.mark = Some(json(&Mark { definition, from, to }));
        Ok(None)
    }
}

fn with_remedy(error: String) -> String {
    match error.contains("has no column") {
        true => format!("{error} (add it there, or name the `columns` to copy)"),
        false => error,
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
