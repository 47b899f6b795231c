//! The `sync` task: a copy of rows from one store to another.

mod endpoint;
mod sink;
mod source;
mod tables;

use std::collections::BTreeMap;

use jiff::tz::TimeZone;
use landfall_connections::System;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub(crate) use self::endpoint::prepare_name;
pub(crate) use self::sink::{SyncSink, validate_partition};
use self::source::SyncSource;
pub use self::tables::{ListTablesJob, TABLES_OUTPUT};
use crate::check::validate_check;
use crate::keys::{Length, Texts};
use crate::preparation::Preparation;
use crate::task_type::TaskType;
use crate::template::is_dated;
use crate::transfer::{IncrementalSettings, Mode, Transfer, TransferLimits};
use crate::validation::Validator;
use crate::{Access, Check, ITEM, ProcessSpec};

/// The run parameter with a comma-separated list of `sync` tasks to refresh in full.
pub const FULL_REFRESH: &str = "landfall.full_refresh";

/// Copies rows between databases, Hive, Elasticsearch, HBase and files.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SyncTask {
    from: SyncSource,
    to: SyncSink,
    /// The sink's names for some of the source's columns. Others are matched by name.
    #[serde(default)]
    rename: BTreeMap<String, String>,
    /// Copies only the rows that earlier runs have not.
    incremental: Option<Watermark>,
    /// The time zone for timestamps without one. The default is the workflow's.
    timezone: Option<String>,
    /// A condition that must hold before the commit, such as `rows > 1000`.
    #[serde(skip_serializing_if = "Option::is_none")]
    check: Option<String>,
    /// Lets a source with no rows replace rows of the sink.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    allow_empty: bool,
    max_rows_per_second: Option<u64>,
    /// Such as `20MB`.
    max_bytes_per_second: Option<String>,
    /// How many rows may be left out because they cannot be read or written: none by default.
    #[serde(default)]
    max_bad_rows: u64,
    /// Where to keep all bad rows, as JSON Lines.
    bad_rows_file: Option<FilePlace>,
    /// Set by the loader, for the task that copies one of `tables`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    #[schemars(skip)]
    is_listed: bool,
}

/// A column whose values grow with each new or changed row.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Watermark {
    column: String,
    /// The first run copies rows above this value. If you change it, copying continues from there.
    after: Option<String>,
    /// How far below the watermark rows may still arrive, if clients set times long before commit.
    overlap: Option<Length>,
    /// The columns that identify a source row, if there is no primary key and no `id`.
    #[serde(default, skip_serializing_if = "<[String]>::is_empty")]
    key: Texts,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct FilePlace {
    /// Without a connection, the path is on the worker's machine.
    connection: Option<String>,
    path: String,
}

#[derive(Serialize, Deserialize)]
pub struct SyncJob {
    pub transfer: Transfer,
    pub check: Option<Check>,
}

impl SyncTask {
    /// For a task with `tables`, which only lists them, returns the task that copies one.
    pub fn for_one_table(&self) -> Option<Self> {
        if !self.lists_tables() {
            return None;
        }
        let mut to = self.to.clone();
        if to.index.is_none() && to.path.is_none() {
            to.table.get_or_insert_with(|| "{{ item }}".to_owned());
        }
        // Appending whole tables would double them with each run.
        if to.mode.is_none() && self.incremental.is_none() {
            (to.mode, to.takes_only_own_table) = (Some(Mode::Replace), true);
        }
        Some(Self { from: self.from.for_one_table(), to, is_listed: true, ..self.clone() })
    }

    /// For the copy of one of `tables` that replaces by default: its source and its sink, each as
    /// connections and a name.
    pub fn default_replacement(&self) -> Option<[(&[String], &str); 2]> {
        let (from, to) = (self.from.table.as_deref()?, self.to.table.as_deref()?);
        let ends = [(&self.from.connection[..], from), (self.to.connection.as_slice(), to)];
        self.to.takes_only_own_table.then_some(ends)
    }

    fn lists_tables(&self) -> bool {
        !self.from.tables.is_empty()
    }

    fn limits(&self) -> Result<TransferLimits, (&'static str, &'static str)> {
        let bytes = self.max_bytes_per_second.as_ref().map(|text| {
            let size = text.trim().parse::<bytesize::ByteSize>().ok().map(|size| size.as_u64());
            size.filter(|&size| size > 0)
                .ok_or(("max_bytes_per_second", "write a size such as `20MB`"))
        });
        if self.max_rows_per_second == Some(0) {
            return Err(("max_rows_per_second", "at this rate nothing would be copied"));
        }
        let (rows_per_second, bad_rows) = (self.max_rows_per_second, self.max_bad_rows);
        Ok(TransferLimits { rows_per_second, bytes_per_second: bytes.transpose()?, bad_rows })
    }

    fn validate_watermark(
        &self,
        validator: &mut Validator<'_>,
        from: Option<System>,
        to: Option<System>,
    ) {
        if self.incremental.is_none() {
            return;
        }
        let mode = to.map(|system| self.to.mode(system));
        let mut report = |message: &str, hint: &str| {
            validator.report_with_hint(&["incremental"], message, hint);
        };
        if matches!(from, Some(System::Elasticsearch | System::HBase | System::Files)) {
            report(
                "only a database or Hive can be read by a watermark",
                "choose the rows by `{{ ds }}`",
            );
        } else if mode == Some(Mode::Replace) && !self.to.has_scope() {
            let hint = "use `mode: upsert`, or give each run a `partition` or a file of its own";
            report("each run would replace all that the earlier ones copied", hint);
        }
    }
}

impl TaskType for SyncTask {
    fn validate(&self, validator: &mut Validator<'_>) {
        if self.lists_tables() {
            let mut names = [&self.to.table, &self.to.index, &self.to.path].into_iter().flatten();
            if names.any(|name| !name.contains("{{") || !name.contains(ITEM)) {
                let hint = "put `{{ item }}`, the source table's name, in the sink's name";
                validator.report_with_hint(
                    &["to"],
                    "all tables would be copied to one place",
                    hint,
                );
            }
            return self.from.validate_tables(validator);
        }
        let from = self.from.validate(validator);
        let to = self.to.validate(validator, Access::Creates);
        self.validate_watermark(validator, from, to);
        validate_zone(self.timezone.as_deref(), validator);
        if let Some(condition) = &self.check {
            validate_check(condition, &["bad_rows"], validator);
        }
        let appends = to.is_some_and(|system| self.to.mode(system) == Mode::Append);
        validator.uses.repeats_rows = appends && self.incremental.is_none();
        validator.uses.repeats_rows_of_date = validator.uses.repeats_rows && self.from.is_dated();
        let table = self
            .to
            .table
            .as_ref()
            .filter(|_| self.to.partition.is_empty() && self.to.filter.is_none());
        validator.uses.whole_sink =
            self.to.connection.clone().zip(table.map(|name| name.trim().to_lowercase()));
        if let Err((key, message)) = self.limits() {
            validator.report(&[key], message);
        }
        if let Some(FilePlace { connection, path }) = &self.bad_rows_file {
            validator.template(&["bad_rows_file", "path"], path);
            if let Some(name) = connection {
                validator.system(&["bad_rows_file", "connection"], name, &[System::Files]);
            }
        }
    }

    fn prepare(&self, preparation: &mut Preparation<'_>) -> Result<ProcessSpec, String> {
        if self.lists_tables() {
            return self.from.prepare_listing(preparation);
        }
        let bad_rows_file = self.bad_rows_file.as_ref().map(|FilePlace { connection, path }| {
            let target = preparation.target_or_files(connection.as_deref(), &[System::Files])?;
            Ok::<_, String>((target, preparation.path("the file of bad rows", path)?))
        });
        let incremental = self.incremental.as_ref().map(|watermark| IncrementalSettings {
            column: watermark.column.clone(),
            after: watermark.after.clone(),
            overlap: watermark
                .overlap
                .as_ref()
                .and_then(|overlap| overlap.duration().try_into().ok()),
            key: watermark.key.to_vec(),
            definition: self.from.table.clone().unwrap_or_default(),
        });
        let run = preparation.run;
        let refreshed = run.params.get(FULL_REFRESH).map_or("", |tasks| tasks);
        let list = run.item.and(run.task.rsplit_once('[')).map(|(task, _)| task);
        let lost_sinks = preparation.lost_runs.iter().map(|lost| {
            let params = run.params.clone().into_iter().chain(lost.params.clone()).collect();
            Ok((lost.run.clone(), self.to.prepare(&mut preparation.for_lost_run(lost, &params))?))
        });
        let transfer = Transfer {
            lost_sinks: lost_sinks.collect::<Result<_, String>>()?,
            bad_rows_file: bad_rows_file.transpose()?,
            source: self.from.prepare(preparation)?,
            sink: self.to.prepare(preparation)?,
            rename: self.rename.clone(),
            incremental,
            limits: self.limits().map_err(|(_, message)| message)?,
            zone: Some(self.timezone.clone().unwrap_or_else(|| preparation.zone())),
            allow_empty: self.allow_empty,
            full_refresh: refreshed.split(',').any(|task| task == run.task || Some(task) == list),
            identity: preparation.identity(),
            memory: preparation.checkpoints.clone(),
        };
        if self.is_listed {
            tables::check_listed(&transfer, preparation.item)?;
        }
        let values = preparation.template_values();
        let check = self.check.as_ref().map(|condition| Check::new(condition, values));
        ProcessSpec::built_in("Sync", &SyncJob { transfer, check })
    }

    fn keeps_position(&self) -> bool {
        self.incremental.is_some() && !self.lists_tables()
    }

    fn uses_checkpoints(&self) -> bool {
        !self.lists_tables()
    }

    fn connections(&self) -> Vec<&str> {
        let bad_rows = self.bad_rows_file.iter().flat_map(|place| &place.connection);
        self.from
            .connection
            .iter()
            .chain(&self.to.connection)
            .chain(bad_rows)
            .map(|name| &**name)
            .collect()
    }

    /// Rerunning a dated snapshot would store today's rows under an old date.
    fn is_unsafe_to_rerun(&self) -> bool {
        self.incremental.is_none()
            && !self.from.is_dated()
            && self.to.templates().any(|template| is_dated(template))
    }
}

pub(crate) fn validate_zone(name: Option<&str>, validator: &mut Validator<'_>) {
    if let Some(name) = name.filter(|name| TimeZone::get(name).is_err()) {
        let hint = "write it like `Asia/Shanghai`";
        validator.report_with_hint(&["timezone"], format!("no time zone is named `{name}`"), hint);
    }
}
