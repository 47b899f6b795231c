//! Runs a `hive` task's statements through beeline.

use landfall_spec::sql::{Statement, StatementKind};
use landfall_spec::tasks::hive::HiveJob;
use landfall_spec::{JobReport, is_identifier};

use super::program::report_application_ids;
use super::result_summary::{ResultSummary, as_outputs};
use crate::systems::Beeline;
use crate::{Cell, JobContext, Result};

const MAX_PREVIEW_ROWS: usize = 100;

pub async fn run(job: &HiveJob, context: &JobContext, report: &mut JobReport) -> Result<()> {
    let mut beeline = Beeline::connect(context, &job.target).await?;
    for setting in &job.settings {
        beeline.execute(setting).await?;
    }
    let mut result = None;
    for statement in &job.statements {
        let summary = execute(&mut beeline, statement).await;
        let failed = |cause| format!("the statement on line {} failed {cause}", statement.line);
        result = summary.map_err(failed)?.or(result);
        println!("the statement on line {} is done", statement.line);
    }
    let (changed, bytes) = beeline.totals();
    beeline.close().await;
    let returned = result.as_ref().map(|summary| summary.preview.total_rows);
    let (preview, first) = result.map(|summary| (summary.preview, summary.first)).unzip();
    let first = first.unwrap_or_default();
    report.preview = preview;
    if let Some(check) = &job.check {
        check.apply(returned.or(changed).unwrap_or(0), changed.unwrap_or(0), &first)?;
    }
    if returned == Some(1) {
        report.outputs = as_outputs(first);
    }
    report.rows = returned;
    report.record_counts(changed, bytes);
    report_application_ids(context, report);
    Ok(())
}

/// Returns a query's result. The output of other statements goes to the log.
async fn execute(beeline: &mut Beeline, statement: &Statement) -> Result<Option<ResultSummary>> {
    let (mut summary, mut names, mut count) = (ResultSummary::default(), Vec::new(), 0);
    let mut record = String::new();
    let on_line = async |line: &str| {
        count += 1;
        if statement.kind != StatementKind::Query {
            (2..=MAX_PREVIEW_ROWS).contains(&count).then(|| println!("{line}"));
        } else if count == 1 {
            names.extend(line.split('\t').map(column_name));
            summary.set_columns(&names);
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
            summary.add(&names, cells, MAX_PREVIEW_ROWS);
        }
        Ok(())
    };
    beeline.run(&statement.sql, on_line).await?;
    Ok((statement.kind == StatementKind::Query).then_some(summary))
}

const UNQUOTED_VALUE_ERROR: &str = "a value of the result holds a tab or a line break, which this beeline does \
    not quote; replace them in the query";

/// Splits a record. beeline quotes tabs and line breaks with NUL; `None` if a quote is open.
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

/// Strips the table name that Hive puts before a column name.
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
