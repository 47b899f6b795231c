//! The `hive` task: statements on HiveServer2, through beeline.

use std::collections::BTreeMap;

use landfall_connections::System;
use landfall_connectors::JobContext;
use landfall_connectors::hive::Beeline;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::sql::check::{self, Check};
use super::sql::job::{ResultSummary, as_outputs};
use super::{ProcessSpec, TaskType};
use crate::built_in::{Job, JobReport};
use crate::database::{self, Cell, Dialect, Statement, StatementKind, Target};
use crate::preparation::Preparation;
use crate::validation::{Validator, is_identifier};

const MAX_PREVIEW_ROWS: usize = 100;

/// HiveQL statements, run in order in one session. Template values are quoted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HiveTask {
    /// The name of a `hive2:` connection.
    connection: String,
    /// The statements, separated by `;`. Give this or `file`.
    query: Option<String>,
    /// A file of statements, by its path from the project's folder.
    file: Option<String>,
    /// Hive's settings for the session, such as `hive.exec.parallel: "true"`.
    #[serde(default)]
    settings: BTreeMap<String, String>,
    /// A condition that the last result must meet, such as `row.total >= 100`.
    check: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct HiveJob {
    target: Target,
    settings: Vec<String>,
    statements: Vec<Statement>,
    check: Option<Check>,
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
                None,
            );
        }
        for (name, value) in &self.settings {
            validator.template(&["settings", name], value);
            if let Err(message) = setting(name, if value.contains('{') { "" } else { value }) {
                validator.report(&["settings", name], message, None);
            }
        }
        self.check.iter().for_each(|condition| check::validate(condition, &[], validator));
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
            statements: database::statements(
                &preparation.sql(&self.query, &self.file)?,
                Dialect::Hive,
            )?,
            check: self
                .check
                .as_ref()
                .map(|condition| Check::new(condition, preparation.scope.values())),
        };
        Job::Hive(job.into()).into_process()
    }

    fn connections(&self) -> Vec<&str> {
        vec![&self.connection]
    }
}

/// SET has no way to quote.
fn setting(name: &str, value: &str) -> Result<String, String> {
    let text = format!("SET {name}={value}");
    match text.contains(|character: char| character.is_control() || ";'\"`$\\".contains(character))
        || text.contains("--")
    {
        true => Err(format!("the setting `{name}` holds a quote, `;`, `$`, `--` or a line break")),
        false => Ok(text),
    }
}

impl HiveJob {
    pub async fn run(&self, context: &JobContext, report: &mut JobReport) -> Result<(), String> {
        let mut beeline = Beeline::connect(context, &self.target).await?;
        for setting in &self.settings {
            beeline.execute(setting).await?;
        }
        let mut result = None;
        for statement in &self.statements {
            let result_summary = execute(&mut beeline, statement).await;
            let failed = |cause| format!("the statement on line {} failed {cause}", statement.line);
            result = result_summary.map_err(failed)?.or(result);
            println!("the statement on line {} is done", statement.line);
        }
        let (changed, bytes) = beeline.totals();
        beeline.close().await;
        let returned = result.as_ref().map(|result_summary| result_summary.preview.total_rows);
        let (preview, first) =
            result.map(|result_summary| (result_summary.preview, result_summary.first)).unzip();
        let first = first.unwrap_or_default();
        report.preview = preview;
        if let Some(check) = &self.check {
            check.apply(returned.or(changed).unwrap_or(0), changed.unwrap_or(0), &first)?;
        }
        if returned == Some(1) {
            report.outputs = as_outputs(first);
        }
        report.rows = returned;
        report.record_counts(changed, bytes);
        super::program::report_application_ids(context, report);
        Ok(())
    }
}

/// A query's result. What any other statement gives goes to the log.
async fn execute(
    beeline: &mut Beeline,
    statement: &Statement,
) -> Result<Option<ResultSummary>, String> {
    let (mut result_summary, mut names, mut count) = (ResultSummary::default(), Vec::new(), 0);
    let mut record = String::new();
    let on_line = async |line: &str| {
        count += 1;
        if statement.kind != StatementKind::Query {
            (2..=MAX_PREVIEW_ROWS).contains(&count).then(|| println!("{line}"));
        } else if count == 1 {
            names.extend(line.split('\t').map(column_name));
            result_summary.name_columns(&names);
        } else {
            record += line;
            let Some(cells) = cells(&record) else {
                record.push('\n');
                return Ok(());
            };
            record.clear();
            if cells.len() != names.len() {
                return Err(UNQUOTED_VALUE_ERROR.to_owned());
            }
            result_summary.add(&names, cells, MAX_PREVIEW_ROWS);
        }
        Ok(())
    };
    beeline.run(&statement.sql, on_line).await?;
    Ok((statement.kind == StatementKind::Query).then_some(result_summary))
}

const UNQUOTED_VALUE_ERROR: &str = "a value of the result holds a tab or a line break, which this beeline does \
    not quote; replace them in the query";

/// beeline puts NUL characters around a value that holds a tab or a line break. `None` if the
/// record ends within such a value.
fn cells(record: &str) -> Option<Vec<Cell>> {
    let (mut fields, mut is_quoted) = (vec![String::new()], false);
    for character in record.chars() {
        match character {
            '\0' => is_quoted = !is_quoted,
            '\t' if !is_quoted => fields.push(String::new()),
            _ => fields.last_mut()?.push(character),
        }
    }
    (!is_quoted).then(|| fields.iter().map(|field| cell(field)).collect())
}

/// Hive puts the table's name before that of its column.
fn column_name(heading: &str) -> String {
    let parts = heading.split_once('.').filter(|(table, _)| is_identifier(table));
    parts.map_or(heading, |(_, column)| column).to_owned()
}

/// Infers a value's type, which beeline does not report.
fn cell(text: &str) -> Cell {
    match text {
        "NULL" => Cell::Null,
        "true" | "false" => Cell::Flag(text == "true"),
        _ if text.parse::<f64>().is_ok_and(f64::is_finite) => Cell::Decimal(text.to_owned()),
        _ => text.into(),
    }
}
