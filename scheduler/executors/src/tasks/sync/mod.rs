//! The `sync` task: a copy of a table, or of a query's result, between SQL databases.

mod job;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub(crate) use self::job::SyncJob;
use super::{Process, TaskType};
use crate::built_in::Job;
use crate::database::{self, Kind, Statement};
use crate::preparation::Preparation;
use crate::uses::Access;
use crate::validation::Review;

/// Copies a table from one connection to another.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SyncTask {
    pub from: SyncSource,
    pub to: SyncSink,
}

/// The rows to read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SyncSource {
    pub connection: String,
    /// As `table` or `schema.table`. Give this or `query`.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub table: String,
    /// A query whose columns are named like those that they are copied to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub query: Option<String>,
}

/// The table to write, which must exist.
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
        let dialect = review.database(&["from", "connection"], &from.connection);
        review.database(&["to", "connection"], &to.connection);
        match (&from.query, from.table.trim().is_empty()) {
            (None, false) => {
                review.template(&["from", "table"], &from.table);
                review.uses.table(&from.connection, &from.table, Access::Reads, &[]);
            }
            (Some(query), true) => {
                let statements =
                    review.statements(&["from", "query"], query, &from.connection, dialect);
                if let Some(Err(message)) = statements.map(only_query) {
                    review.report(&["from", "query"], message, None);
                }
            }
            _ => review.report(&["from"], "give either `table` or `query`", None),
        }
        if to.table.trim().is_empty() {
            review.report(&["to", "table"], "the table's name is empty", None);
        }
        review.template(&["to", "table"], &to.table);
        review.uses.table(&to.connection, &to.table, Access::Writes, &[]);
    }

    fn prepare(&self, preparation: &mut Preparation<'_>) -> Result<Process, String> {
        let source = preparation.database(&self.from.connection)?;
        let query = match &self.from.query {
            Some(query) => {
                let pieces = preparation.render("the query", query)?;
                only_query(database::statements(&pieces, source.dialect)?)?
            }
            None => {
                let table = preparation.text("the table to read", &self.from.table)?;
                Statement::plain(format!("SELECT * FROM {}", source.dialect.table(&table)))
            }
        };
        let sink = preparation.database(&self.to.connection)?;
        let table = preparation.text("the table to write", &self.to.table)?;
        Job::Sync(SyncJob { source, query, sink, table, mode: self.to.mode }).into_process()
    }

    fn connections(&self) -> Vec<&str> {
        vec![&self.from.connection, &self.to.connection]
    }
}

fn only_query(statements: Vec<Statement>) -> Result<Statement, String> {
    let query = <[_; 1]>::try_from(statements).ok().filter(|[it]| it.kind == Kind::Query);
    query.map(|[query]| query).ok_or_else(|| "the query must be one SELECT".to_owned())
}
