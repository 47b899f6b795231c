//! The `binlog` task: keeps a copy of a MySQL or MariaDB table by following its binary log.

use std::collections::BTreeMap;

use landfall_connections::System;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::sync::{SyncSink, prepare_name, validate_zone};
use crate::keys::Texts;
use crate::preparation::Preparation;
use crate::task_type::TaskType;
use crate::transfer::{Replication, Source, Transfer};
use crate::validation::Validator;
use crate::{Access, ProcessSpec, template};

const SINKS: &[System] = &[System::MySql, System::Postgres, System::Sqlite, System::Hive];

/// Takes a snapshot of a table, and in later runs applies the changes since.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BinlogTask {
    from: BinlogSource,
    to: BinlogSink,
    /// The sink's names for some of the source's columns. Others are matched by name.
    #[serde(default)]
    rename: BTreeMap<String, String>,
    /// The time zone for timestamps without one. The default is the workflow's.
    timezone: Option<String>,
    /// Takes a new snapshot instead of failing if the log was purged or the server replaced.
    #[serde(default)]
    resnapshot: bool,
    /// Lets a snapshot of an empty table replace a copy that has rows.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    allow_empty: bool,
}

/// A MySQL or MariaDB table with a primary key.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct BinlogSource {
    connection: String,
    table: String,
    /// The columns to copy. The default is all, including columns that are added later.
    #[serde(default)]
    columns: Texts,
}

/// A table in a database or in Hive, which must exist.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct BinlogSink {
    connection: String,
    table: String,
    /// For Hive: the partition that gets the whole table, such as `{ds: "{{ ds }}"}`.
    #[serde(default)]
    partition: BTreeMap<String, String>,
}

impl BinlogTask {
    fn sink(&self) -> SyncSink {
        let BinlogSink { connection, table, partition } = self.to.clone();
        SyncSink {
            connection: Some(connection),
            table: Some(table),
            partition,
            ..SyncSink::default()
        }
    }
}

impl TaskType for BinlogTask {
    fn validate(&self, validator: &mut Validator<'_>) {
        let BinlogSource { connection, table, columns } = &self.from;
        validator.system(&["from", "connection"], connection, &[System::MySql]);
        validator.template(&["from", "table"], table);
        validator.uses.table(connection, table, Access::Reads, columns);
        validator.add_to_lineage(std::slice::from_ref(connection), table, Access::Reads);
        validator.uses.connection(connection).follows_log = true;
        if table.trim().is_empty() || table.contains('[') {
            validator.report_with_hint(
                &["from", "table"],
                "name one table",
                "use `for_each` for several",
            );
        }
        if let Some((system, _)) =
            validator.system(&["to", "connection"], &self.to.connection, SINKS)
        {
            self.sink().validate(validator, Access::Writes);
            let is_misplaced = system != System::Hive && !self.to.partition.is_empty();
            validator.forbid(&["to"], "a mirror in a database", &[("partition", is_misplaced)]);
        }
        validate_zone(self.timezone.as_deref(), validator);
    }

    fn prepare(&self, preparation: &mut Preparation<'_>) -> Result<ProcessSpec, String> {
        let target = preparation.target(&self.from.connection, &[System::MySql])?;
        let name = prepare_name(preparation, &target, &self.from.table)?;
        let columns = self.from.columns.to_vec();
        let transfer = Transfer {
            source: Source { targets: vec![target], name, columns, ..Source::default() },
            sink: self.sink().prepare(preparation)?,
            rename: self.rename.clone(),
            zone: self.timezone.clone().or_else(|| Some(preparation.zone())),
            identity: preparation.identity(),
            memory: preparation.checkpoints.clone(),
            ..Transfer::default()
        };
        // The log's times are whole seconds.
        let end = preparation.run.period_end;
        let end = end.as_second() + i64::from(end.subsec_nanosecond() > 0);
        let is_dated = self.to.partition.values().any(|value| template::is_dated(value));
        let cut_at = is_dated.then_some(end.clamp(0, u32::MAX.into()) as u32);
        let Self { resnapshot, allow_empty, .. } = *self;
        ProcessSpec::built_in("Binlog", &Replication { transfer, resnapshot, allow_empty, cut_at })
    }

    fn keeps_position(&self) -> bool {
        true
    }

    fn uses_checkpoints(&self) -> bool {
        true
    }

    fn connections(&self) -> Vec<&str> {
        vec![&self.from.connection, &self.to.connection]
    }
}
