//! The `sync` task: a copy of a table. This version validates and forecasts it, and cannot run it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Process, TaskType};
use crate::preparation::Preparation;
use crate::validation::Review;

/// Copies a table from one connection to another.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SyncTask {
    pub from: SyncSource,
    pub to: SyncSink,
}

/// The table to read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SyncSource {
    pub connection: String,
    pub table: String,
}

/// The table to write.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SyncSink {
    pub connection: String,
    pub table: String,
    #[serde(default)]
    pub mode: SyncMode,
}

/// What happens to the rows that the table already has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SyncMode {
    #[default]
    Append,
    Replace,
    Upsert,
}

impl TaskType for SyncTask {
    fn review(&self, review: &mut Review<'_>) {
        let Self { from, to } = self;
        for (side, connection, table) in
            [("from", &from.connection, &from.table), ("to", &to.connection, &to.table)]
        {
            review.connection(&[side, "connection"], connection);
            if table.trim().is_empty() {
                review.report(&[side, "table"], "the table's name is empty", None);
            }
        }
    }

    fn prepare(&self, _: &mut Preparation<'_>) -> Result<Process, String> {
        Err("this version cannot run `sync` tasks".to_owned())
    }

    fn connections(&self) -> Vec<&str> {
        vec![&self.from.connection, &self.to.connection]
    }
}
