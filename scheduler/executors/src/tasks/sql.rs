//! The `sql` task: statements on MySQL, PostgreSQL or SQLite.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Process, TaskType};
use crate::preparation::Preparation;
use crate::validation::Review;

/// SQL statements, run in order on one connection. Template values are bound as parameters.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SqlTask {
    /// The name of a connection in `landfall.yaml`.
    pub connection: String,
    /// The statements, separated by `;`. Give this or `file`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub query: Option<String>,
    /// A file of statements, by its path from the project's folder.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    /// A condition that the result must meet, such as `rows > 0` or `row.total >= 100`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub check: Option<String>,
    /// Runs the statements in one transaction, which commits only if the check passes.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub transaction: bool,
    /// How many rows of the result to keep for viewing: 100 by default, and at most 10,000.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub preview_rows: Option<u32>,
}

impl TaskType for SqlTask {
    fn review(&self, review: &mut Review<'_>) {
        review.connection(&["connection"], &self.connection);
        match (&self.query, &self.file) {
            (Some(_), None) => {}
            (None, Some(path)) => drop(review.file(&["file"], path)),
            _ => review.report(&[], "give either `query` or `file`", None),
        }
    }

    fn prepare(&self, _: &mut Preparation<'_>) -> Result<Process, String> {
        Err("this version cannot run `sql` tasks".to_owned())
    }

    fn connections(&self) -> Vec<&str> {
        vec![&self.connection]
    }
}
