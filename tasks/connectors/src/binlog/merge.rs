//! Writes a Hive partition that holds the whole source table, as it was at the end of a period.

use std::collections::BTreeMap;

use landfall_spec::json;
use landfall_spec::transfer::Transfer;
use serde::{Deserialize, Serialize};

use super::changes::{Change, ChangeReader, ReadMode};
use super::replicator::{MISSING_COLUMN_ADVICE, ReplicationPlan, Replicator};
use super::source_db::{Checkpoint, SourceDatabase};
use crate::connector::WriteRequest;
use crate::pipeline::{BadRows, SinkWriter};
use crate::systems::HiveWriter;
use crate::{Cell, JobContext, JobSummary, Result, Row};

/// The state that a merge into Hive saves for the next run.
#[derive(Clone, Serialize, Deserialize)]
struct MergeCheckpoint {
    definition: String,
    /// `None` if the run took a snapshot.
    from: Option<PartitionState>,
    to: PartitionState,
}

/// A partition, and the log position that it reflects.
#[derive(Clone, Serialize, Deserialize)]
struct PartitionState {
    partition: BTreeMap<String, String>,
    checkpoint: Checkpoint,
}

/// The result of staging a range of the log.
enum Staged {
    /// Changes up to this position are staged.
    UpTo(Checkpoint),
    /// Staging stopped at this statement, which requires a new snapshot.
    Interrupted(String),
}

const SUPERSEDED_MESSAGE: &str =
    "a later run has written this run's partition, so nothing is written";

impl Replicator<'_> {
    /// Writes the sink's partition from the previous one plus later changes, or from a snapshot.
    /// Stops at, and returns, any statement that requires a new snapshot.
    pub(super) async fn merge(
        &self,
        context: &JobContext,
        source_db: &mut SourceDatabase<'_>,
        must_snapshot: bool,
        summary: &mut JobSummary,
    ) -> Result<Option<String>> {
        let Transfer { sink, identity, memory, .. } = &self.job.transfer;
        let definition = self.definition_digest();
        let [own, next, latest] = memory
            .read::<MergeCheckpoint>()
            .map(|saved| saved.filter(|saved| saved.definition == definition));
        let is_superseded = memory.is_overtaken && latest.is_some();
        let is_ours = |saved: &MergeCheckpoint| saved.to.partition == sink.partition;
        if is_superseded && [&next, &latest].into_iter().flatten().any(is_ours) {
            println!("{SUPERSEDED_MESSAGE}");
            return Ok(None);
        }
        let (base, end) = match &own {
            Some(MergeCheckpoint { from: Some(from), to, .. })
                if is_superseded && from.partition != to.partition =>
            {
                (Some(from.clone()), Some(to.checkpoint.clone()))
            }
            _ if is_superseded => (None, None),
            Some(own) => (own.from.clone(), None),
            None => (latest.as_ref().map(|saved| saved.to.clone()), None),
        };
        let saved_position =
            base.as_ref().filter(|_| !must_snapshot).map(|base| base.checkpoint.clone());
        let mut start = self.resumable_checkpoint(source_db, saved_position).await?;
        let ReplicationPlan { mut pipeline, copied, key } = self.plan(context, source_db).await?;
        let columns = &pipeline.columns.clone();
        let request = WriteRequest { context, sink, columns, identity };
        let mut writer = HiveWriter::open(request, MISSING_COLUMN_ADVICE).await?;
        writer.key = key;
        writer.base = base.as_ref().filter(|_| start.is_some()).map(|base| base.partition.clone());
        let prepare = pipeline.preparer(&writer);
        let staging = async {
            let last = own.as_ref().or(latest.as_ref()).map(|saved| &saved.to);
            let checkpoint = last.map(|state| &state.checkpoint);
            self.check_dropped_columns(source_db, checkpoint, |name| writer.has_column(name))?;
            if is_superseded && own.is_none() && writer.has_rows(&sink.partition).await? {
                return Ok(None);
            }
            if let Err(gap) = writer.check_base().await {
                (start, writer.base) = (self.allow_resnapshot(&gap).map(|()| None)?, None);
            }
            let Some(start) = &start else {
                let (start, before) = (source_db.consistent_checkpoint().await?, summary.rows);
                pipeline.write_all(&mut writer, &mut BadRows::default(), summary).await?;
                if summary.rows == before && !self.job.allow_empty {
                    let replaced = last.map_or(&sink.partition, |state| &state.partition);
                    if writer.has_rows(replaced).await? {
                        return Err(self.empty_source_error());
                    }
                }
                let end = source_db.checkpoint().await?;
                let cut = self.cut_for_snapshot(source_db, &end, is_superseded).await?;
                let mut stager =
                    Stager { source_db, writer: &mut writer, prepare: &prepare, summary };
                if let Staged::Interrupted(statement) =
                    stager.stage(&start, &cut, ReadMode::Apply(copied.clone()), None).await?
                {
                    return Ok(Some(Staged::Interrupted(statement)));
                }
                return Ok(Some(
                    match stager.stage(&cut, &end, ReadMode::Undo(copied), None).await? {
                        Staged::UpTo(_) => Staged::UpTo(cut),
                        interrupted => interrupted,
                    },
                ));
            };
            let (end, cut_at) = match end {
                Some(end) => (end, None),
                None => (source_db.checkpoint().await?, self.job.cut_at),
            };
            let mut stager = Stager { source_db, writer: &mut writer, prepare: &prepare, summary };
            stager.stage(start, &end, ReadMode::Apply(copied), cut_at).await.map(Some)
        };
        let end = match staging.await {
            Ok(Some(Staged::UpTo(end))) => end,
            stopped => {
                Box::new(writer).abort().await;
                let Some(Staged::Interrupted(statement)) = stopped? else {
                    println!("{SUPERSEDED_MESSAGE}");
                    return Ok(None);
                };
                return Ok(Some(statement));
            }
        };
        Box::new(writer).commit().await?;
        summary.outputs.insert("position".to_owned(), end.to_string());
        let from = base.filter(|_| start.is_some());
        let to = PartitionState { partition: sink.partition.clone(), checkpoint: end };
        summary.checkpoint = Some(json(&MergeCheckpoint { definition, from, to }));
        Ok(None)
    }

    /// Returns the log position to roll a snapshot back to. If a rollback is impossible, the latest
    /// run keeps its snapshot unchanged, because later partitions need a base.
    async fn cut_for_snapshot(
        &self,
        source_db: &mut SourceDatabase<'_>,
        end: &Checkpoint,
        is_superseded: bool,
    ) -> Result<Checkpoint> {
        let Some(cut_at) = self.job.cut_at else { return Ok(end.clone()) };
        match find_cut(source_db, end, cut_at).await? {
            Ok(cut) => Ok(cut),
            Err(obstacle) if is_superseded => {
                Err(format!("this run's partition cannot be made from the log: {obstacle}"))
            }
            Err(obstacle) => {
                println!("{obstacle}, so this partition holds the table as it is now");
                Ok(end.clone())
            }
        }
    }
}

/// Returns the position before the table's first change at or after `cut_at`, or the reason why the
/// changes from there to `end` cannot be undone.
async fn find_cut(
    source_db: &mut SourceDatabase<'_>,
    end: &Checkpoint,
    cut_at: u32,
) -> Result<Result<Checkpoint>> {
    let mut start = end.clone();
    for file_start in source_db.file_starts(end).await?.into_iter().rev() {
        start = file_start;
        if ChangeReader::file_time(source_db, &start, end).await? < cut_at {
            break;
        }
    }
    let mut changes =
        ChangeReader::open(source_db, &start, end, ReadMode::ScanOnly, Some(cut_at)).await?;
    let mut cut = None;
    while let Some(change) = changes.next().await? {
        match change {
            Change::Cut(position) => cut = Some(position),
            Change::Statement(statement) if cut.is_some() => {
                return Ok(Err(format!("since the period's end, the table has had `{statement}`")));
            }
            _ => {}
        }
    }
    Ok(match changes.earliest_time() < cut_at {
        true => Ok(cut.unwrap_or_else(|| end.clone())),
        false => Err("the log does not reach back to the period's end".to_owned()),
    })
}

struct Stager<'a, 'b, Prepare> {
    source_db: &'a SourceDatabase<'a>,
    writer: &'a mut HiveWriter<'b>,
    prepare: Prepare,
    summary: &'a mut JobSummary,
}

impl<Prepare: Fn(&mut Row) -> Result<()>> Stager<'_, '_, Prepare> {
    async fn stage(
        &mut self,
        start: &Checkpoint,
        end: &Checkpoint,
        mode: ReadMode,
        cut_at: Option<u32>,
    ) -> Result<Staged> {
        let is_undone = matches!(mode, ReadMode::Undo(_));
        let mut changes = ChangeReader::open(self.source_db, start, end, mode, cut_at).await?;
        while let Some(change) = changes.next().await? {
            match change {
                Change::Row { mut row, is_deleted, is_counted } => {
                    (self.prepare)(&mut row)?;
                    self.summary.rows += u64::from(is_counted);
                    self.summary.bytes += row.iter().map(Cell::size).sum::<usize>() as u64;
                    self.writer.stage(vec![row], is_deleted, is_undone).await?;
                }
                Change::Commit(_) => {}
                Change::Cut(position) => return Ok(Staged::UpTo(position)),
                Change::Statement(statement) => return Ok(Staged::Interrupted(statement)),
            }
        }
        Ok(Staged::UpTo(end.clone()))
    }
}
