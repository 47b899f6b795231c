//! A copy from any source to any sink.

mod attempt;
mod bad_rows;
mod checkpoint;
mod guards;
mod pipeline;
mod plan;
mod recovery;
mod shards;
mod to_table;

use std::collections::BTreeMap;

use jiff::tz::TimeZone;
use landfall_connections::System;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::attempt::Attempt;
pub use self::attempt::Hooks;
pub use self::bad_rows::BadRow;
pub(crate) use self::bad_rows::BadRows;
pub(crate) use self::pipeline::{OpenSource, Pipeline, RowSender, SinkWriter};
pub use self::shards::shard_names;
use crate::context::digest;
use crate::database::{self, Statement};
use crate::files::{self, FileLayout};
use crate::incremental::{IncrementalSettings, IncrementalWindow};
use crate::{
    Cell, Column, JobContext, Result, Row, SavedCheckpoints, Target, elasticsearch, hbase, hive,
};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Transfer {
    pub source: Source,
    pub sink: Sink,
    /// The sink's names for some of the source's columns.
    pub rename: BTreeMap<String, String>,
    pub incremental: Option<IncrementalSettings>,
    pub limits: TransferLimits,
    /// Where to keep bad rows, as JSON Lines.
    pub bad_rows_file: Option<(Target, String)>,
    /// The time zone of timestamps that have none. The default is UTC.
    pub zone: Option<String>,
    /// Lets a source with no rows replace a sink that has some.
    pub allow_empty: bool,
    /// Accepts the source's columns as they are, and starts an incremental copy anew.
    pub full_refresh: bool,
    pub identity: JobIdentity,
    pub memory: SavedCheckpoints,
    /// The sinks of runs whose workers were lost since the latest checkpoint, by run.
    pub lost_sinks: Vec<(String, Sink)>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Source {
    /// More than one target means that the source is sharded.
    pub targets: Vec<Target>,
    /// The name of a table, an index or files.
    pub name: String,
    pub query: Option<Statement>,
    /// A condition on the table's rows.
    pub filter: Option<Statement>,
    /// Empty means all columns.
    pub columns: Vec<String>,
    pub parallel: usize,
    pub split_by: Option<String>,
    pub layout: FileLayout,
    /// Reads as an `sql` task in this zone would, and not in UTC.
    pub session_zone: Option<String>,
    /// What is read, as it is written before templates are filled in.
    pub definition: String,
    /// Whether the run's date chooses the rows.
    pub is_dated: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Sink {
    pub target: Target,
    /// The name of a table, an index or a file.
    pub name: String,
    pub mode: Mode,
    /// Columns that have these values in every row written, and in every row replaced.
    pub partition: BTreeMap<String, String>,
    /// A condition on the rows that are replaced.
    pub filter: Option<Statement>,
    pub key: Vec<String>,
    /// The HBase column family for columns that name none.
    pub family: Option<String>,
    pub layout: FileLayout,
}

/// What happens to the rows that are there already.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    #[default]
    Append,
    Replace,
    Upsert,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct TransferLimits {
    pub rows_per_second: Option<u64>,
    pub bytes_per_second: Option<u64>,
    pub bad_rows: u64,
}

/// The task instance that a job belongs to.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct JobIdentity {
    /// `workflow/task`.
    pub task: String,
    /// The same for all attempts at an instance, and for no other.
    pub run: String,
}

/// What a job did, also if it then failed.
#[derive(Default)]
pub struct JobSummary {
    pub rows: u64,
    /// About how large the values read were.
    pub bytes: u64,
    /// By the sink's names for its columns.
    pub first_row: Vec<(String, Cell)>,
    pub bad_count: u64,
    /// The first of them.
    pub bad_rows: Vec<BadRow>,
    /// Saved for the [`SavedCheckpoints`] of later attempts.
    pub checkpoint: Option<String>,
    pub outputs: BTreeMap<String, String>,
}

impl JobIdentity {
    /// Returns a stable name for the instance's temporary data, so that a retry can find it.
    pub fn token(&self) -> String {
        digest(self)
    }
}

impl Source {
    pub(crate) async fn open<'a>(
        &'a self,
        context: &'a JobContext,
        window: Option<&'a IncrementalWindow>,
        zone: &TimeZone,
        row_sender: RowSender,
    ) -> Result<OpenSource<'a>> {
        let target = self.targets.first().ok_or("the source has no connection")?;
        match target.system() {
            Some(System::Hive) => hive::reader::open(context, self, window, row_sender).await,
            Some(System::Elasticsearch) => elasticsearch::read(self, row_sender).await,
            Some(System::HBase) => hbase::read(self, row_sender),
            Some(System::Files) => files::read(self, row_sender).await,
            _ => database::reader::open(context, self, window, zone, row_sender).await,
        }
    }

    /// Calls `on_row` for every row, and returns the columns.
    pub async fn visit(
        &self,
        context: &JobContext,
        on_row: impl FnMut(&[Column], Row) -> Result<()>,
    ) -> Result<Vec<Column>> {
        Pipeline::of(context, self).await?.visit(on_row).await
    }
}

impl Transfer {
    pub async fn run(
        &self,
        context: &JobContext,
        hooks: Hooks<'_>,
        summary: &mut JobSummary,
    ) -> Result<()> {
        let mut bad = BadRows::new(self.limits.bad_rows, self.bad_rows_file.as_ref())?;
        let updated = Attempt { transfer: self, context, hooks }.with_current_scopes().await?;
        let transfer = updated.as_ref().unwrap_or(self);
        let copied = Attempt { transfer, context, hooks }.run(&mut bad, summary).await;
        // After a failure too, since they are often its cause.
        let _ = bad.upload().await;
        (summary.bad_count, summary.bad_rows) = bad.into_sample();
        copied
    }

    /// The source's rows, with the sink's names and the columns of its partition.
    pub(crate) async fn flow<'a>(
        &'a self,
        context: &'a JobContext,
        window: Option<&'a IncrementalWindow>,
    ) -> Result<Pipeline<'a>> {
        let zone = self.time_zone()?;
        let mut flow = Pipeline::open(context, &self.source, window, zone, self.limits).await?;
        flow.shape(&self.rename, &self.sink.partition)?;
        Ok(flow)
    }

    pub(crate) fn time_zone(&self) -> Result<TimeZone> {
        match self.zone.as_deref() {
            None | Some("UTC") => Ok(TimeZone::UTC),
            Some(name) => {
                TimeZone::get(name).map_err(|_| format!("no time zone is named `{name}`"))
            }
        }
    }
}
