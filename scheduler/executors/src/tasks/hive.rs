//! The `hive` task: statements on HiveServer2, through beeline.

use std::collections::BTreeMap;

use landfall_connections::System;
use landfall_sync::Context;
use landfall_sync::hive::Beeline;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::sql::check::{self, Check};
use super::sql::job::{Digest, as_outputs};
use super::{Process, TaskType};
use crate::built_in::{Job, Report};
use crate::database::{self, Cell, Dialect, Kind, Statement, Target};
use crate::preparation::Preparation;
use crate::validation::{Review, is_identifier};

/// Of a result, for the preview or the log.
const ROWS_KEPT: usize = 100;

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
    fn review(&self, review: &mut Review<'_>) {
        let dialect = review.dialect(&["connection"], &self.connection, &[System::Hive]);
        let statements = review.sql((&self.query, &self.file), &self.connection, dialect);
        if let Some(it) =
            statements.iter().flatten().find(|it| it.sql.trim_start().starts_with('!'))
        {
            review.report(
                &[],
                format!("line {} is a command for beeline, and not SQL", it.line),
                None,
            );
        }
        for (name, value) in &self.settings {
            review.template(&["settings", name], value);
            if let Err(message) = setting(name, if value.contains('{') { "" } else { value }) {
                review.report(&["settings", name], message, None);
            }
        }
        self.check.iter().for_each(|condition| check::review(condition, &[], review));
    }

    fn prepare(&self, preparation: &mut Preparation<'_>) -> Result<Process, String> {
        let target = preparation.target(&self.connection, &[System::Hive])?;
        let settings =
            self.settings.iter().map(|(name, it)| setting(name, &preparation.text(name, it)?));
        let job = HiveJob {
            target,
            settings: settings.collect::<Result<_, _>>()?,
            statements: database::statements(
                &preparation.sql(&self.query, &self.file)?,
                Dialect::Hive,
            )?,
            check: self.check.as_ref().map(|it| Check::new(it, preparation.scope.values())),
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
    match text.contains(|it: char| it.is_control() || ";'\"`$\\".contains(it))
        || text.contains("--")
    {
        true => Err(format!("the setting `{name}` holds a quote, `;`, `$`, `--` or a line break")),
        false => Ok(text),
    }
}

impl HiveJob {
    pub async fn run(&self, context: &Context, report: &mut Report) -> Result<(), String> {
        let mut beeline = Beeline::connect(context, &self.target).await?;
        for setting in &self.settings {
            beeline.execute(setting).await?;
        }
        let mut result = None;
        for statement in &self.statements {
            let digest = execute(&mut beeline, statement).await;
            let failed = |cause| format!("the statement on line {} failed {cause}", statement.line);
            result = digest.map_err(failed)?.or(result);
            println!("the statement on line {} is done", statement.line);
        }
        let (changed, bytes) = beeline.totals();
        beeline.close().await;
        let returned = result.as_ref().map(|digest| digest.preview.total_rows);
        let (preview, first) = result.map(|digest| (digest.preview, digest.first)).unzip();
        let first = first.unwrap_or_default();
        report.preview = preview;
        if let Some(check) = &self.check {
            check.apply(returned.or(changed).unwrap_or(0), changed.unwrap_or(0), &first)?;
        }
        if returned == Some(1) {
            report.outputs = as_outputs(first);
        }
        report.rows = returned;
        report.count(changed, bytes);
        super::program::name_applications(context, report);
        Ok(())
    }
}

/// A query's result. What any other statement gives goes to the log.
async fn execute(beeline: &mut Beeline, statement: &Statement) -> Result<Option<Digest>, String> {
    let (mut digest, mut names, mut count) = (Digest::default(), Vec::new(), 0);
    let mut record = String::new();
    let take = async |line: &str| {
        count += 1;
        if statement.kind != Kind::Query {
            (2..=ROWS_KEPT).contains(&count).then(|| println!("{line}"));
        } else if count == 1 {
            names.extend(line.split('\t').map(column_name));
            digest.name_columns(&names);
        } else {
            record += line;
            let Some(cells) = cells(&record) else {
                record.push('\n');
                return Ok(());
            };
            record.clear();
            if cells.len() != names.len() {
                return Err(UNQUOTED.to_owned());
            }
            digest.add(&names, cells, ROWS_KEPT);
        }
        Ok(())
    };
    beeline.run(&statement.sql, take).await?;
    Ok((statement.kind == Kind::Query).then_some(digest))
}

const UNQUOTED: &str = "a value of the result holds a tab or a line break, which this beeline does \
    not quote; replace them in the query";

/// beeline puts NUL characters around a value that holds a tab or a line break. `None` if the
/// record ends within such a value.
fn cells(record: &str) -> Option<Vec<Cell>> {
    let (mut fields, mut is_quoted) = (vec![String::new()], false);
    for letter in record.chars() {
        match letter {
            '\0' => is_quoted = !is_quoted,
            '\t' if !is_quoted => fields.push(String::new()),
            _ => fields.last_mut()?.push(letter),
        }
    }
    (!is_quoted).then(|| fields.iter().map(|field| cell(field)).collect())
}

/// Hive puts the table's name before that of its column.
fn column_name(heading: &str) -> String {
    let parts = heading.split_once('.').filter(|(table, _)| is_identifier(table));
    parts.map_or(heading, |(_, column)| column).to_owned()
}

/// beeline tells no types.
fn cell(text: &str) -> Cell {
    match text {
        "NULL" => Cell::Null,
        "true" | "false" => Cell::Flag(text == "true"),
        _ if text.parse::<f64>().is_ok_and(f64::is_finite) => Cell::Decimal(text.to_owned()),
        _ => text.into(),
    }
}
