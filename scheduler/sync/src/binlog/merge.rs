//! Writes a Hive partition that holds the whole source table, as it was at the end of a period.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::changes::{Change, Changes, Pass};
use super::origin::{Checkpoint, Origin};
use super::{Plan, Replication, with_remedy};
use crate::context::json;
use crate::hive::writer::HiveWriter;
use crate::transfer::{BadRows, Writer};
use crate::{Cell, Context, Result, Row, Summary, Transfer};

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

/// How a stretch of the log has ended.
enum Staged {
    /// Its changes up to here are staged.
    UpTo(Checkpoint),
    /// At this statement, which calls for a snapshot.
    Interrupted(String),
}

const OVERTAKEN: &str = "a later run has written this run's partition, so nothing is written";

impl Replication {
    /// Writes the sink's partition as the one before it with the changes since, or else from a
    /// snapshot. It stops at a statement that calls for a snapshot, and returns that.
    pub(super) async fn merge(
        &self,
        context: &Context,
        origin: &mut Origin<'_>,
        must_snapshot: bool,
        summary: &mut Summary,
    ) -> Result<Option<String>> {
        let Transfer { sink, identity, memory, .. } = &self.transfer;
        let definition = self.definition();
        let [own, next, latest] =
            memory.read::<Mark>().map(|mark| mark.filter(|mark| mark.definition == definition));
        let is_old = memory.is_overtaken && latest.is_some();
        let is_ours = |mark: &Mark| mark.to.partition == sink.partition;
        if is_old && [&next, &latest].into_iter().flatten().any(is_ours) {
            println!("{OVERTAKEN}");
            return Ok(None);
        }
        let (base, end) = match &own {
            Some(Mark { from: Some(from), to, .. }) if is_old && from.partition != to.partition => {
                (Some(from.clone()), Some(to.checkpoint.clone()))
            }
            _ if is_old => (None, None),
            Some(own) => (own.from.clone(), None),
            None => (latest.as_ref().map(|mark| mark.to.clone()), None),
        };
        let known = base.as_ref().filter(|_| !must_snapshot).map(|base| base.checkpoint.clone());
        let mut start = self.usable(origin, known).await?;
        let Plan { mut flow, copied, key } = self.plan(context, origin).await?;
        let mut writer =
            HiveWriter::open(context, sink, &flow.columns, identity).await.map_err(with_remedy)?;
        writer.key = key;
        writer.base = base.as_ref().filter(|_| start.is_some()).map(|base| base.partition.clone());
        let prepare = flow.preparer(&writer);
        let staging = async {
            let last = own.as_ref().or(latest.as_ref()).map(|mark| &mark.to);
            let checkpoint = last.map(|state| &state.checkpoint);
            self.refuse_lost_columns(origin, checkpoint, |name| writer.has_column(name))?;
            if is_old && own.is_none() && writer.has_rows(&sink.partition).await? {
                return Ok(None);
            }
            if let Err(gap) = writer.check_base().await {
                (start, writer.base) = (self.start_over(&gap).map(|()| None)?, None);
            }
            let Some(start) = &start else {
                let (start, before) = (origin.settled_checkpoint().await?, summary.rows);
                flow.pour(&mut writer, &mut BadRows::default(), summary).await?;
                if summary.rows == before && !self.allow_empty {
                    let replaced = last.map_or(&sink.partition, |state| &state.partition);
                    if writer.has_rows(replaced).await? {
                        return Err(self.empty_source());
                    }
                }
                let end = origin.checkpoint().await?;
                let cut = self.cut_for_snapshot(origin, &end, is_old).await?;
                let mut stager = Stager { origin, writer: &mut writer, prepare: &prepare, summary };
                if let Staged::Interrupted(statement) =
                    stager.stage(&start, &cut, Pass::Apply(copied.clone()), None).await?
                {
                    return Ok(Some(Staged::Interrupted(statement)));
                }
                return Ok(Some(
                    match stager.stage(&cut, &end, Pass::Undo(copied), None).await? {
                        Staged::UpTo(_) => Staged::UpTo(cut),
                        interrupted => interrupted,
                    },
                ));
            };
            let (end, cut_at) = match end {
                Some(end) => (end, None),
                None => (origin.checkpoint().await?, self.cut_at),
            };
            let mut stager = Stager { origin, writer: &mut writer, prepare: &prepare, summary };
            stager.stage(start, &end, Pass::Apply(copied), cut_at).await.map(Some)
        };
        let end = match staging.await {
            Ok(Some(Staged::UpTo(end))) => end,
            stopped => {
                writer.abandon().await;
                let Some(Staged::Interrupted(statement)) = stopped? else {
                    println!("{OVERTAKEN}");
                    return Ok(None);
                };
                return Ok(Some(statement));
            }
        };
        writer.commit().await?;
        summary.outputs.insert("position".to_owned(), end.to_string());
        let from = base.filter(|_| start.is_some());
        let to = State { partition: sink.partition.clone(), checkpoint: end };
        summary.mark = Some(json(&Mark { definition, from, to }));
        Ok(None)
    }

    /// The place in the log to which a snapshot is taken back, by undoing the changes after it.
    ///
    /// Where that cannot be done, the latest run keeps its snapshot as it is, since no later
    /// partition could be built otherwise.
    async fn cut_for_snapshot(
        &self,
        origin: &mut Origin<'_>,
        end: &Checkpoint,
        is_old: bool,
    ) -> Result<Checkpoint> {
        let Some(cut_at) = self.cut_at else { return Ok(end.clone()) };
        match find_cut(origin, end, cut_at).await? {
            Ok(cut) => Ok(cut),
            Err(obstacle) if is_old => {
                Err(format!("this run's partition cannot be made from the log: {obstacle}"))
            }
            Err(obstacle) => {
                println!("{obstacle}, so this partition holds the table as it is now");
                Ok(end.clone())
            }
        }
    }
}

/// The place before the table's first change at `cut_at` or later, or why the changes from there
/// to `end` cannot be undone.
async fn find_cut(
    origin: &mut Origin<'_>,
    end: &Checkpoint,
    cut_at: u32,
) -> Result<Result<Checkpoint>> {
    let mut start = end.clone();
    for beginning in origin.beginnings(end).await?.into_iter().rev() {
        start = beginning;
        if Changes::file_time(origin, &start, end).await? < cut_at {
            break;
        }
    }
    let mut changes = Changes::open(origin, &start, end, Pass::Skim, Some(cut_at)).await?;
    let mut cut = None;
    while let Some(change) = changes.next().await? {
        match change {
            Change::Cut(place) => cut = Some(place),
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
    origin: &'a Origin<'a>,
    writer: &'a mut HiveWriter<'b>,
    prepare: Prepare,
    summary: &'a mut Summary,
}

impl<Prepare: Fn(&mut Row) -> Result<()>> Stager<'_, '_, Prepare> {
    async fn stage(
        &mut self,
        start: &Checkpoint,
        end: &Checkpoint,
        pass: Pass,
        cut_at: Option<u32>,
    ) -> Result<Staged> {
        let is_undone = matches!(pass, Pass::Undo(_));
        let mut changes = Changes::open(self.origin, start, end, pass, cut_at).await?;
        while let Some(change) = changes.next().await? {
            match change {
                Change::Row { mut row, is_gone, counts } => {
                    (self.prepare)(&mut row)?;
                    self.summary.rows += u64::from(counts);
                    self.summary.bytes += row.iter().map(Cell::size).sum::<usize>() as u64;
                    self.writer.stage(vec![row], is_gone, is_undone).await?;
                }
                Change::Commit(_) => {}
                Change::Cut(place) => return Ok(Staged::UpTo(place)),
                Change::Statement(statement) => return Ok(Staged::Interrupted(statement)),
            }
        }
        Ok(Staged::UpTo(end.clone()))
    }
}
