//! The `hive` task: statements on HiveServer2, through beeline.

use std::collections::BTreeMap;

use landfall_connections::{System, Target};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::check::validate_check;
use crate::preparation::Preparation;
use crate::sql::{self, Dialect, Statement};
use crate::task_type::TaskType;
use crate::validation::Validator;
use crate::{Check, ProcessSpec};

/// HiveQL statements, run in order in one session. Template values are quoted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HiveTask {
    /// The name of a `hive2:` connection.
    connection: String,
    /// The statements, separated by `;`. Give this or `file`.
    query: Option<String>,
    /// A file of statements, relative to the project's folder.
    file: Option<String>,
    /// Hive's settings for the session, such as `hive.exec.parallel: "true"`.
    #[serde(default)]
    settings: BTreeMap<String, String>,
    /// A condition that the last result must meet, such as `row.total >= 100`.
    check: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct HiveJob {
    pub target: Target,
    pub settings: Vec<String>,
    pub statements: Vec<Statement>,
    pub check: Option<Check>,
}

impl TaskType for HiveTask {
    fn validate(&self, validator: &mut Validator<'_>) {
        let dialect = validator.dialect(&["connection"], &self.connection, &[System::Hive]);
        let statements = validator.sql((&self.query, &self.file), &self.connection, dialect);
        if let Some(command) = statements
            .iter()
            .flatten()
            .find(|statement| statement.sql.trim_start().starts_with('!'))
        {
            validator.report(
                &[],
                format!("line {} is a command for beeline, and not SQL", command.line),
            );
        }
        for (name, value) in &self.settings {
            validator.template(&["settings", name], value);
            if let Err(message) = setting(name, if value.contains('{') { "" } else { value }) {
                validator.report(&["settings", name], message);
            }
        }
        self.check.iter().for_each(|condition| validate_check(condition, &[], validator));
    }

    fn prepare(&self, preparation: &mut Preparation<'_>) -> Result<ProcessSpec, String> {
        let target = preparation.target(&self.connection, &[System::Hive])?;
        let settings = self
            .settings
            .iter()
            .map(|(name, value)| setting(name, &preparation.text(name, value)?));
        let job = HiveJob {
            target,
            settings: settings.collect::<Result<_, _>>()?,
            statements: sql::statements(&preparation.sql(&self.query, &self.file)?, Dialect::Hive)?,
            check: self
                .check
                .as_ref()
                .map(|condition| Check::new(condition, preparation.template_values())),
        };
        ProcessSpec::built_in("Hive", &job)
    }

    fn connections(&self) -> Vec<&str> {
        vec![&self.connection]
    }
}

/// Builds a SET statement. SET has no quoting, so special characters are rejected.
fn setting(name: &str, value: &str) -> Result<String, String> {
    let text = format!("SET {name}={value}");
    match text.contains(|character: char| character.is_control() || ";'\"`$\\".contains(character))
        || text.contains("--")
    {
        true => Err(format!("the setting `{name}` holds a quote, `;`, `$`, `--` or a line break")),
        false => Ok(text),
    }
}
