//! The interface of a table that no transaction can write: rows go to a staging table beside it,
//! and are published from there once they are complete.

use futures_util::future::LocalBoxFuture;
use landfall_spec::sql::Dialect;
use landfall_spec::transfer::Mode;
use serde::{Deserialize, Serialize};

use crate::{Column, Result, Row};

type Step<'a> = LocalBoxFuture<'a, sqlx::Result<()>>;

pub trait StagedTable {
    /// Reads how the table is stored, and fails if `mode` cannot be safe. It is called first.
    fn inspect(&mut self, mode: Mode) -> Step<'_>;

    /// Creates the staging table, for rows that have these `columns`.
    fn create_stage<'a>(&'a mut self, stage: &'a Stage, columns: &'a [Column]) -> Step<'a>;

    /// Adds a row to the next batch, or says which column cannot hold its value.
    fn encode(&mut self, row: &Row) -> Result<()>;

    /// Sends what is worth a request. If `is_last`, it sends all and waits until it is stored.
    fn send(&mut self, is_last: bool) -> Step<'_>;

    /// Appends the staged rows, or only those that the table lacks.
    fn append<'a>(&'a mut self, stage: &'a Stage, only_missing: bool) -> Step<'a>;

    /// Replaces the rows that meet the condition `scope`, or all.
    fn replace<'a>(&'a mut self, stage: &'a Stage, scope: Option<&'a str>) -> Step<'a>;

    fn upsert<'a>(&'a mut self, stage: &'a Stage) -> Step<'a>;

    fn append_check(&self, stage: &Stage) -> AppendCheck;

    /// Returns a query for the names of the tables beside this one that start with `prefix`.
    fn tables_query(&self, prefix: &str) -> String;

    /// Returns what follows FROM in a query for the running statements that contain `name`.
    fn statements_with(&self, name: &str) -> String;

    /// Returns what follows the name in the CREATE TABLE of the record of appends.
    fn append_log_definition(&self) -> &'static str;
}

/// A staging table. Names are not quoted.
#[derive(Clone, Serialize, Deserialize)]
pub struct Stage {
    /// Qualified as the sink's name is.
    pub name: String,
    /// The columns that the copy fills.
    pub columns: Vec<String>,
    /// Empty unless the mode is `upsert`.
    pub key: Vec<String>,
}

/// How to find out whether an interrupted append took effect.
pub enum AppendCheck {
    /// By the staged rows that the table lacks. Holds what follows FROM in a query for them.
    Missing(String),
    /// There is no need, because the table keeps one row for each key.
    Repeatable,
    /// The table sums rows up or passes them on.
    Impossible,
}

impl Stage {
    pub fn column_list(&self, dialect: Dialect) -> String {
        self.columns.iter().map(|name| dialect.quote(name)).collect::<Vec<_>>().join(", ")
    }

    pub fn key_list(&self, dialect: Dialect) -> String {
        self.key.iter().map(|name| dialect.quote(name)).collect::<Vec<_>>().join(", ")
    }
}

/// Qualifies `name` with the schema that `table` names, if any.
pub fn beside(dialect: Dialect, table: &str, name: &str) -> String {
    let parts = if dialect == Dialect::Trino { 3 } else { 2 };
    let mut parts: Vec<_> = table.trim().splitn(parts, '.').collect();
    parts.pop();
    parts.push(name);
    parts.join(".")
}
