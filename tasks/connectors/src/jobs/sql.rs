//! Runs an `sql` task's statements, in the task's own process.

use futures_util::TryStreamExt;
use landfall_spec::JobReport;
use landfall_spec::sql::{Statement, StatementKind, first_word};
use landfall_spec::tasks::sql::SqlJob;

use super::result_summary::{ResultSummary, as_outputs};
use crate::database::{OnTarget, QueryEvent, Session, SessionPurpose, error_message};
use crate::{JobContext, Result, database_of};

pub async fn run(job: &SqlJob, context: &JobContext, report: &mut JobReport) -> Result<()> {
    let (database, purpose) = (database_of(&job.target)?, SessionPurpose::Statements(&job.zone));
    let mut session = context.sessions.open(database, &job.target, purpose).await?;
    let result = run_in(job, &mut *session, report).await;
    // Closing rolls back uncommitted work, so an error here changes nothing.
    let _ = session.close().await;
    result
}

async fn run_in(
    job: &SqlJob,
    session: &mut (dyn Session + 'static),
    report: &mut JobReport,
) -> Result<()> {
    if job.transaction {
        session.begin().await.on_target(&job.target)?;
    }
    if job.is_read_only {
        session.execute(session.profile().begin_read_only).await.on_target(&job.target)?;
    }
    let (mut result, mut changed) = (None, None);
    let (mut rest, mut uncommitted) = (job.statements.iter(), None);
    while let Some(first) = rest.next() {
        let statement = &join_compound(session, first, &mut rest).await;
        let label = format!("the statement on line {}", statement.line);
        let (summary, count) = (execute(job, session, statement).await)
            .map_err(|error| format!("{label} failed: {}", error_message(&error)))?;
        match (&summary, statement.kind) {
            (_, StatementKind::Change | StatementKind::Load) => {
                *changed.get_or_insert(0) += count;
                println!("{label} changed {}", rows(count));
            }
            (Some(summary), _) => println!("{label} gave {}", rows(summary.preview.total_rows)),
            (None, _) => println!("{label} is done"),
        }
        result = summary.or(result);
        uncommitted = match first_word(statement, session.dialect()).as_str() {
            "COMMIT" => None,
            "BEGIN" | "START" | "SET" | "SHOW" if statement.kind != StatementKind::Compound => {
                uncommitted
            }
            _ if statement.kind == StatementKind::Query => uncommitted,
            _ => Some(statement.line),
        };
    }
    if !job.transaction
        && let Some(line) = uncommitted
        && is_in_transaction(session).await.on_target(&job.target)?
    {
        return Err(format!(
            "the script ends within a transaction, so the statement on line {line} is rolled \
             back: add COMMIT"
        ));
    }
    let returned = result.as_ref().map(|summary: &ResultSummary| summary.preview.total_rows);
    let (preview, first) = result.map(|summary| (summary.preview, summary.first)).unzip();
    let first = first.unwrap_or_default();
    report.preview = preview.filter(|_| job.preview_rows > 0);
    if let Some(check) = &job.check {
        check.apply(returned.or(changed).unwrap_or(0), changed.unwrap_or(0), &first)?;
    }
    if job.transaction {
        session.execute("COMMIT").await.on_target(&job.target)?;
    }
    report.rows = changed.or(returned);
    if returned == Some(1) && job.preview_rows > 0 {
        report.outputs = as_outputs(first);
    } else if let Some(changed) = changed {
        report.outputs.insert("rows".to_owned(), changed.to_string());
    }
    Ok(())
}

/// Returns the statement's last result, if any, and the number of rows changed.
async fn execute(
    job: &SqlJob,
    session: &mut dyn Session,
    statement: &Statement,
) -> sqlx::Result<(Option<ResultSummary>, u64)> {
    let (mut current, mut result, mut changed) = (None::<ResultSummary>, None, 0);
    let mut events = session.run(statement).await?;
    while let Some(event) = events.try_next().await? {
        match event {
            QueryEvent::Row { columns, cells } => {
                current.get_or_insert_default().add(&columns, cells, job.preview_rows);
            }
            QueryEvent::Done(count) => {
                // MySQL gives no count for a change that returns its rows.
                changed +=
                    count.max(current.as_ref().map_or(0, |partial| partial.preview.total_rows));
                result = current.take().or(result);
            }
        }
    }
    drop(events);
    if result.is_none() && statement.kind == StatementKind::Query {
        let names = session.columns(statement).await?.into_iter().map(|column| column.name);
        result.insert(ResultSummary::default()).set_columns(&names.collect::<Vec<_>>());
    }
    Ok((result, changed))
}

/// Joins the pieces of a MySQL routine until the server accepts the statement as complete.
async fn join_compound<'a>(
    session: &mut dyn Session,
    first: &Statement,
    rest: &mut impl Iterator<Item = &'a Statement>,
) -> Statement {
    let (mut statement, database) = (first.clone(), session.database());
    while statement.kind == StatementKind::Compound
        && session
            .prepare_only(&statement)
            .await
            .is_err_and(|error| database.is_incomplete_statement(&error))
        && let Some(next) = rest.next()
    {
        statement.sql.extend([";", &next.sql]);
    }
    statement
}

async fn is_in_transaction(session: &mut (dyn Session + 'static)) -> sqlx::Result<bool> {
    match session.fetch_all(&Statement::plain(session.profile().detect_open_transaction)).await {
        Ok(rows) => Ok(!rows.is_empty()),
        // A merely compatible server may not support the probe.
        Err(sqlx::Error::Database(error)) => Ok(error.code().is_some_and(|state| state == "25001")
            || error.message().contains("within a transaction")),
        Err(error) => Err(error),
    }
}

fn rows(count: u64) -> String {
    format!("{count} row{}", if count == 1 { "" } else { "s" })
}
