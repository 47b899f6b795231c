//! Keeps a copy of a MySQL or MariaDB table: a snapshot first, and then its binary log.
//!
//! Each change upserts a whole row or deletes a key, so it is idempotent. A snapshot can therefore
//! be taken while the table changes: the log is replayed from before it.

mod changes;
mod merge;
mod mirror;
mod source_db;
mod statements;
mod values;
mod variables;

use landfall_connections::System;
use serde::{Deserialize, Serialize};

use self::source_db::{Checkpoint, SourceDatabase};
pub use self::variables::ServerVariables;
use crate::context::digest;
use crate::row::{column_index, column_indexes, pick};
use crate::transfer::Pipeline;
use crate::{JobContext, JobSummary, Result, Transfer};

/// The task fails if the table's schema changes during this many snapshots in a row.
const MAX_SNAPSHOT_ATTEMPTS: usize = 3;

#[derive(Serialize, Deserialize)]
pub struct Replication {
    /// The snapshot. Its source is one table, and its sink has the default `mode`.
    pub transfer: Transfer,
    /// Takes a new snapshot when the log cannot be followed, where it would otherwise fail.
    pub resnapshot: bool,
    /// Lets a snapshot with no rows replace a copy that has some.
    pub allow_empty: bool,
    /// For a dated partition: the end of its period, in seconds since 1970. Later changes wait.
    pub cut_at: Option<u32>,
}

/// The source table as it is now, and how its rows become the sink's.
struct ReplicationPlan<'a> {
    flow: Pipeline<'a>,
    /// The indexes of the copied columns in the source table.
    copied: Vec<usize>,
    /// The indexes of the primary key among the copied columns.
    key: Vec<usize>,
}

impl Replication {
    pub async fn run(&self, context: &JobContext, summary: &mut JobSummary) -> Result<()> {
        let mut must_snapshot = false;
        for _ in 0..MAX_SNAPSHOT_ATTEMPTS {
            let mut source_db = SourceDatabase::open(context, &self.transfer.source).await?;
            let unlogged_statement = match self.transfer.sink.target.system() {
                Some(System::Hive) => {
                    self.merge(context, &mut source_db, must_snapshot, summary).await?
                }
                _ => self.mirror(context, &mut source_db, must_snapshot, summary).await?,
            };
            source_db.close().await;
            let Some(statement) = unlogged_statement else {
                println!(
                    "rows and changes written to `{}`: {}",
                    self.transfer.sink.name, summary.rows
                );
                return Ok(());
            };
            println!("taking a snapshot, because this statement logged no row events: {statement}");
            must_snapshot = true;
        }
        Err("the table keeps being altered, or written with `binlog_format` other than ROW"
            .to_owned())
    }

    fn definition_digest(&self) -> String {
        let Transfer { source, sink, rename, zone, .. } = &self.transfer;
        // Stored checkpoints name no zone for UTC.
        let zone = zone.as_ref().filter(|zone| *zone != "UTC");
        digest(&(&source.name, &source.columns, &sink.name, rename, zone))
    }

    async fn plan<'a>(
        &'a self,
        context: &'a JobContext,
        source_db: &SourceDatabase<'_>,
    ) -> Result<ReplicationPlan<'a>> {
        let (source, owner) =
            (&self.transfer.source, format!("table `{}`", self.transfer.source.name));
        let copied = column_indexes(&source.columns, &source_db.columns, &owner)?;
        source_db.check_readable(&copied)?;
        let columns = pick(&source_db.columns, &copied);
        let key = source_db.columns.iter().filter(|column| column.is_key).map(|column| {
            let missing = |_| format!("`columns` must hold the key `{}`", column.name);
            column_index(&column.name, &columns, "").map_err(missing)
        });
        let key = key.collect::<Result<_>>()?;
        Ok(ReplicationPlan { flow: self.transfer.flow(context, None).await?, copied, key })
    }

    /// Returns the checkpoint if the log can be resumed from it, or `None` if a snapshot is needed.
    async fn resumable_checkpoint(
        &self,
        source_db: &mut SourceDatabase<'_>,
        saved: Option<Checkpoint>,
    ) -> Result<Option<Checkpoint>> {
        let Some(checkpoint) = saved else { return Ok(None) };
        if checkpoint.shape != source_db.shape {
            println!("the table or its columns have changed, so a snapshot is taken");
            return Ok(None);
        }
        match source_db.gap(&checkpoint).await? {
            None => Ok(Some(checkpoint)),
            Some(gap) => self.allow_resnapshot(&gap).map(|()| None),
        }
    }

    /// Fails if the source dropped a copied column, which would become NULL in every row of the
    /// copy.
    fn check_dropped_columns(
        &self,
        source_db: &SourceDatabase<'_>,
        saved: Option<&Checkpoint>,
        is_in_sink: impl Fn(&str) -> bool,
    ) -> Result<()> {
        let Transfer { source, sink, .. } = &self.transfer;
        let mut earlier = saved.into_iter().flat_map(|checkpoint| &checkpoint.columns);
        let is_lost = |name: &&String| {
            column_index(name, &source_db.columns, "").is_err() && is_in_sink(name)
        };
        match earlier.find(is_lost).filter(|_| source.columns.is_empty()) {
            Some(name) => Err(format!(
                "column `{name}` was copied before, and table `{}` no longer has it: to accept \
                 that, name the `columns` to copy, or drop it from `{}`",
                source.name, sink.name
            )),
            None => Ok(()),
        }
    }

    fn empty_source_error(&self) -> String {
        let Transfer { source, sink, .. } = &self.transfer;
        format!(
            "table `{}` is empty, so `{}` keeps its rows: set `allow_empty: true` if that is right",
            source.name, sink.name
        )
    }

    fn allow_resnapshot(&self, gap: &str) -> Result<()> {
        if !self.resnapshot {
            return Err(format!(
                "{gap}; set `resnapshot: true` to start again from a new snapshot"
            ));
        }
        println!("{gap}, so a snapshot is taken");
        Ok(())
    }
}

fn with_hint(error: String) -> String {
    match error.contains("has no column") {
        true => format!("{error} (add it there, or name the `columns` to copy)"),
        false => error,
    }
}
