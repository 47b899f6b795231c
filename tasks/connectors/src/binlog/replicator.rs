//! Planning and checks shared by the database and Hive sinks.

use landfall_spec::digest;
use landfall_spec::transfer::{Replication, Transfer};

use super::source_db::{Checkpoint, SourceDatabase};
use crate::pipeline::Pipeline;
use crate::row::{column_index, column_indexes, pick};
use crate::transfer::open_pipeline;
use crate::{JobContext, Result};

pub const MISSING_COLUMN_ADVICE: &str = " (add it there, or name the `columns` to copy)";

pub struct Replicator<'a> {
    pub job: &'a Replication,
}

/// The mapping from the current source table to the sink.
pub struct ReplicationPlan<'a> {
    pub pipeline: Pipeline<'a>,
    /// The indexes of the copied columns in the source table.
    pub copied: Vec<usize>,
    /// The indexes of the primary key among the copied columns.
    pub key: Vec<usize>,
}

impl Replicator<'_> {
    pub fn definition_digest(&self) -> String {
        let Transfer { source, sink, rename, zone, .. } = &self.job.transfer;
        // Stored checkpoints name no zone for UTC.
        let zone = zone.as_ref().filter(|zone| *zone != "UTC");
        digest(&(&source.name, &source.columns, &sink.name, rename, zone))
    }

    pub async fn plan<'a>(
        &'a self,
        context: &'a JobContext,
        source_db: &SourceDatabase<'_>,
    ) -> Result<ReplicationPlan<'a>> {
        let (source, owner) =
            (&self.job.transfer.source, format!("table `{}`", self.job.transfer.source.name));
        let copied = column_indexes(&source.columns, &source_db.columns, &owner)?;
        source_db.check_readable(&copied)?;
        let columns = pick(&source_db.columns, &copied);
        let key = source_db.columns.iter().filter(|column| column.is_key).map(|column| {
            let missing = |_| format!("`columns` must hold the key `{}`", column.name);
            column_index(&column.name, &columns, "").map_err(missing)
        });
        let key = key.collect::<Result<_>>()?;
        Ok(ReplicationPlan {
            pipeline: open_pipeline(&self.job.transfer, context, None).await?,
            copied,
            key,
        })
    }

    /// Returns the checkpoint if the log can be resumed from it, or `None` if a snapshot is needed.
    pub async fn resumable_checkpoint(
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

    /// Fails if the source dropped a copied column, which would become NULL throughout the copy.
    pub fn check_dropped_columns(
        &self,
        source_db: &SourceDatabase<'_>,
        saved: Option<&Checkpoint>,
        is_in_sink: impl Fn(&str) -> bool,
    ) -> Result<()> {
        let Transfer { source, sink, .. } = &self.job.transfer;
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

    pub fn empty_source_error(&self) -> String {
        let Transfer { source, sink, .. } = &self.job.transfer;
        format!(
            "table `{}` is empty, so `{}` keeps its rows: set `allow_empty: true` if that is right",
            source.name, sink.name
        )
    }

    pub fn allow_resnapshot(&self, gap: &str) -> Result<()> {
        if !self.job.resnapshot {
            return Err(format!(
                "{gap}; set `resnapshot: true` to start again from a new snapshot"
            ));
        }
        println!("{gap}, so a snapshot is taken");
        Ok(())
    }
}
