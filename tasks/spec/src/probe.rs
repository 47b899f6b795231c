//! A task's `probes`: numbers that are measured when its run begins, for forecasts to learn from.

use std::collections::BTreeMap;

use landfall_model::state::AttemptStatus;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::sql::StatementKind;
use crate::validation::Validator;
use crate::{
    Action, Attempt, AttemptResult, EnvValue, Problem, ShellTask, SqlTask, ValidationContext,
    is_identifier,
};

const MAX_PROBES: usize = 8;
const SUM_OF_SIZES: &str = r#"test -e "$PROBED_PATH" &&
find -L "$(realpath -- "$PROBED_PATH")" -type f -printf '%s\n' | awk '{n += $1} END {printf "%.0f\n", n}'"#;

/// Probes by feature name.
pub type Probes = BTreeMap<String, Probe>;

/// How to measure a number. May contain templates such as `{{ ds }}`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Probe {
    /// The first value of a query's result.
    Sql(ProbeQuery),
    /// The bytes in a file, or in all files under a folder.
    Size(String),
    /// The last line that a command prints.
    Shell(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ProbeQuery {
    pub connection: String,
    /// One SELECT.
    pub query: String,
}

impl Probe {
    /// Returns every problem with a task's probes. They run before upstream outputs exist.
    pub fn validate(probes: &Probes, context: &ValidationContext<'_>) -> Vec<Problem> {
        let mut validator = Validator::new("probes", context);
        validator.scope.upstream = None;
        if probes.len() > MAX_PROBES {
            validator.report(&[], format!("a task has at most {MAX_PROBES} probes"));
        }
        for (name, probe) in probes {
            if !is_identifier(name) {
                let hint = "use letters, digits and `_`, and start with a letter";
                validator.report_with_hint(&[name], format!("`{name}` cannot name a probe"), hint);
            }
            match probe {
                Self::Sql(ProbeQuery { connection, query }) => {
                    let key = [name, "sql", "query"];
                    let dialect = validator.database(&[name, "sql", "connection"], connection);
                    let statements = validator.statements(&key, query, connection, dialect);
                    if statements.is_some_and(|statements| {
                        statements.len() > 1 || statements[0].kind != StatementKind::Query
                    }) {
                        validator.report(&key, "a probe's query must be one SELECT");
                    }
                }
                Self::Size(text) | Self::Shell(text) if text.trim().is_empty() => {
                    validator.report(&[name], "the probe is empty");
                }
                Self::Size(path) => drop(validator.template(&[name, "size"], path)),
                Self::Shell(command) => drop(validator.template(&[name, "shell"], command)),
            }
        }
        validator.problems
    }

    /// Whether the result depends on the machine that runs the probe.
    pub fn is_machine_specific(&self) -> bool {
        !matches!(self, Self::Sql(_))
    }

    /// Turns an attempt of the probe's task into one that runs the probe.
    pub fn probe_attempt(&self, mut attempt: Attempt) -> Attempt {
        let shell = |command: &str| Action::Shell(ShellTask { command: command.to_owned() });
        attempt.action = match self.clone() {
            Self::Sql(ProbeQuery { connection, query }) => Action::Sql(SqlTask {
                connection,
                query: Some(query),
                preview_rows: Some(1),
                is_read_only: true,
                ..SqlTask::default()
            }),
            Self::Size(path) => {
                attempt.env = [("PROBED_PATH".to_owned(), EnvValue::Text(path))].into();
                shell(SUM_OF_SIZES)
            }
            Self::Shell(command) => shell(&command),
        };
        attempt
    }

    /// Returns the number that a probe attempt measured.
    pub fn parse_result(ended: &AttemptResult, log: &str) -> Result<f64, String> {
        if ended.outcome != AttemptStatus::Success {
            return Err(ended.reason.clone());
        }
        let text = match &ended.preview {
            Some(preview) => preview.rows.first().and_then(|row| row.first()?.as_deref()),
            None => log.lines().rfind(|line| !line.trim().is_empty()),
        };
        let number = text.and_then(|text| text.split_whitespace().next()?.parse::<f64>().ok());
        number.filter(|number| number.is_finite()).ok_or_else(|| "it returned no number".to_owned())
    }
}
