//! Keeps a copy of a MySQL or MariaDB table: a snapshot first, and then its binary log.
//!
//! A change puts a whole row under its key, or removes a key, so applying some twice does no harm.
//! That is why a snapshot may be taken while the table changes: the log is read from before it.

mod changes;
mod merge;
mod mirror;
mod origin;
mod statements;
mod values;
mod variables;

use landfall_connections::System;
use serde::{Deserialize, Serialize};

use self::origin::{Checkpoint, Origin};
pub use self::variables::Variables;
use crate::context::digest;
use crate::row::{pick, place_of, places_of};
use crate::transfer::Flow;
use crate::{Context, Result, Summary, Transfer};

/// A table whose shape changes during each of so many snapshots is given up on.
const MOST_SNAPSHOTS: usize = 3;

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
        // Stored checkpoints name no zone for UTC.
        let zone = zone.as_ref().filter(|zone| *zone != "UTC");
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

    /// A column that the source has lost would become NULL in every row of the copy.
    fn refuse_lost_columns(
        &self,
        origin: &Origin<'_>,
        known: Option<&Checkpoint>,
        is_in_sink: impl Fn(&str) -> bool,
    ) -> Result<()> {
        let Transfer { source, sink, .. } = &self.transfer;
        let mut earlier = known.into_iter().flat_map(|checkpoint| &checkpoint.columns);
        let is_lost =
            |name: &&String| place_of(name, &origin.columns, "").is_err() && is_in_sink(name);
        match earlier.find(is_lost).filter(|_| source.columns.is_empty()) {
            Some(name) => Err(format!(
                "column `{name}` was copied before, and table `{}` no longer has it: to accept \
                 that, name the `columns` to copy, or drop it from `{}`",
                source.name, sink.name
            )),
            None => Ok(()),
        }
    }

    fn empty_source(&self) -> String {
        let Transfer { source, sink, .. } = &self.transfer;
        format!(
            "table `{}` is empty, so `{}` keeps its rows: set `allow_empty: true` if that is right",
            source.name, sink.name
        )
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
}

fn with_remedy(error: String) -> String {
    match error.contains("has no column") {
        true => format!("{error} (add it there, or name the `columns` to copy)"),
        false => error,
    }
}
