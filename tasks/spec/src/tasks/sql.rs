//! The `sql` task: statements on a database.

use landfall_connections::{System, Target};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::check::validate_check;
use crate::preparation::Preparation;
use crate::sql::{self, Dialect, Statement};
use crate::task_type::TaskType;
use crate::validation::Validator;
use crate::{Check, ProcessSpec};

const MAX_PREVIEW_ROWS: u32 = 10_000;

/// SQL statements, run in order on one connection. Template values become literals.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SqlTask {
    /// The name of a connection in `landfall.yaml`.
    pub connection: String,
    /// The statements, separated by `;`. Give this or `file`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub query: Option<String>,
    /// A file of statements, relative to the project's folder.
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
    /// Set for probes, so that the server rejects any write.
    #[serde(skip)]
    pub is_read_only: bool,
}

#[derive(Serialize, Deserialize)]
pub struct SqlJob {
    pub target: Target,
    pub zone: String,
    pub statements: Vec<Statement>,
    pub check: Option<Check>,
    pub transaction: bool,
    pub is_read_only: bool,
    pub preview_rows: usize,
}

impl TaskType for SqlTask {
    fn validate(&self, validator: &mut Validator<'_>) {
        let dialect = validator.database(&["connection"], &self.connection);
        validator.sql((&self.query, &self.file), &self.connection, dialect);
        if self.transaction && dialect == Some(Dialect::ClickHouse) {
            validator.report(&["transaction"], "ClickHouse has no transactions");
        }
        if let Some(condition) = &self.check {
            validate_check(condition, &[], validator);
        }
        if self.preview_rows > Some(MAX_PREVIEW_ROWS) {
            validator.report(&["preview_rows"], "a preview holds at most 10,000 rows");
        }
    }

    fn prepare(&self, preparation: &mut Preparation<'_>) -> Result<ProcessSpec, String> {
        let target = preparation.target(&self.connection, System::DATABASES)?;
        let pieces = preparation.sql(&self.query, &self.file)?;
        let values = preparation.template_values();
        let statements = match self.is_read_only {
            // A second statement could end the read-only transaction.
            true => vec![sql::query(&pieces, Dialect::of(&target)?)?],
            false => sql::statements(&pieces, Dialect::of(&target)?)?,
        };
        let job = SqlJob {
            statements,
            target,
            zone: preparation.zone(),
            check: self.check.as_ref().map(|condition| Check::new(condition, values)),
            transaction: self.transaction,
            is_read_only: self.is_read_only,
            preview_rows: self.preview_rows.unwrap_or(100).min(MAX_PREVIEW_ROWS) as usize,
        };
        ProcessSpec::built_in("Sql", &job)
    }

    fn connections(&self) -> Vec<&str> {
        vec![&self.connection]
    }
}
