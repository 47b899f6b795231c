//! What a copy reads and writes, with its templates filled in and its secrets read.

use std::collections::BTreeMap;

use jiff::SignedDuration;
use jiff::tz::TimeZone;
use landfall_connections::Target;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::layout::FileLayout;
use crate::sql::Statement;
use crate::{SavedCheckpoints, digest};

/// A copy of rows from a source to a sink.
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
    /// The time zone for timestamps without one. The default is UTC.
    pub zone: Option<String>,
    /// Lets a source with no rows replace a sink that has some.
    pub allow_empty: bool,
    /// Accepts the source's current columns, and restarts an incremental copy.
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
    /// If set, reads like an `sql` task in this zone instead of in UTC.
    pub session_zone: Option<String>,
    /// The source as written, before templates are rendered.
    pub definition: String,
    /// Whether the run's date filters the rows.
    pub is_dated: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Sink {
    pub target: Target,
    /// The name of a table, an index or a file.
    pub name: String,
    /// Whether the run's date is part of the name.
    pub is_dated: bool,
    pub mode: Mode,
    /// Whether the task gives no `mode`.
    pub has_default_mode: bool,
    /// Whether a table that no copy created is refused, because the user did not name it.
    pub takes_only_own_table: bool,
    /// Columns that have these values in every row written, and in every row replaced.
    pub partition: BTreeMap<String, String>,
    /// A condition on the rows that are replaced.
    pub filter: Option<Statement>,
    pub key: Vec<String>,
    /// The HBase column family for columns that name none.
    pub family: Option<String>,
    pub layout: FileLayout,
}

/// What happens to existing rows.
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

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct IncrementalSettings {
    pub column: String,
    /// The first copy reads the rows above this value.
    pub after: Option<String>,
    /// The minimum time between the floor and the watermark.
    pub overlap: Option<SignedDuration>,
    /// The columns that identify a source row, if the user named them.
    pub key: Vec<String>,
    /// The source's table as it is written, before templates.
    pub definition: String,
}

/// A copy that follows a binary log.
#[derive(Serialize, Deserialize)]
pub struct Replication {
    /// The snapshot copy. Its source is one table, and its sink has the default `mode`.
    pub transfer: Transfer,
    /// Takes a new snapshot instead of failing when the log cannot be followed.
    pub resnapshot: bool,
    /// Lets a snapshot with no rows replace a copy that has some.
    pub allow_empty: bool,
    /// For a dated partition, the period's end in Unix seconds. Later changes are not applied.
    pub cut_at: Option<u32>,
}

/// The task instance that a job belongs to.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct JobIdentity {
    /// `workflow/task`.
    pub task: String,
    /// Identifies the instance. The same for all its attempts.
    pub run: String,
}

impl JobIdentity {
    /// Returns a stable name for the instance's temporary data, so that a retry can find it.
    pub fn token(&self) -> String {
        digest(self)
    }
}

impl Transfer {
    pub fn time_zone(&self) -> Result<TimeZone, String> {
        match self.zone.as_deref() {
            None | Some("UTC") => Ok(TimeZone::UTC),
            Some(name) => {
                TimeZone::get(name).map_err(|_| format!("no time zone is named `{name}`"))
            }
        }
    }

    pub fn sink_name_of<'a>(&'a self, name: &'a str) -> &'a str {
        let renamed = self.rename.iter().find(|(old, _)| old.eq_ignore_ascii_case(name));
        renamed.map_or(name, |(_, new)| new)
    }
}
