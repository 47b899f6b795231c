//! Runs an `sql` task's statements, in the task's own process.

use futures_util::TryStreamExt;
use landfall_connectors::JobContext;
use landfall_connectors::database::is_incomplete_statement;
use serde::{Deserialize, Serialize};

use super::check::Check;
use crate::built_in::JobReport;
use crate::database::{
    Cell, Dialect, QueryEvent, Session, SessionPurpose, Statement, StatementKind, Target,
    error_message, first_word,
};
use crate::{Column, Outputs, Preview, outputs};

const MAX_PREVIEW_BYTES: usize = 1 << 20;
const MAX_VALUE_BYTES: usize = 16 * 1024;

#[derive(Serialize, Deserialize)]
pub(crate) struct SqlJob {
    pub(super) target: Target,
    pub(super) zone: String,
    pub(super) statements: Vec<Statement>,
    pub(super) check: Option<Check>,
    pub(super) transaction: bool,
    pub(super) is_read_only: bool,
    pub(super) preview_rows: usize,
}

/// A bounded summary of a query result.
#[derive(Default)]
pub(crate) struct ResultSummary {
    pub preview: Preview,
    size: usize,
    pub first: Vec<(String, Cell)>,
}

impl SqlJob {
    pub async fn run(&self, context: &JobContext, report: &mut JobReport) -> Result<(), String> {
        let mut session =
            context.sessions.open(&self.target, SessionPurpose::Statements(&self.zone)).await?;
        let result = self.run_in(&mut *session, report).await;
        // Closing rolls back what is not committed, and cannot undo what is.
        let _ = session.close().await;
        result
    }

    async fn run_in(
        &self,
        session: &mut (dyn Session + 'static),
        report: &mut JobReport,
    ) -> Result<(), String> {
        if self.transaction {
            session.begin().await.map_err(|error| self.target.format_error(&error))?;
        }
        if self.is_read_only {
            let sql = match session.dialect() {
                Dialect::Sqlite => "PRAGMA query_only = on",
                _ => "START TRANSACTION READ ONLY",
            };
            session.execute(sql).await.map_err(|error| self.target.format_error(&error))?;
        }
        let (mut result, mut changed) = (None, None);
        let (mut rest, mut uncommitted) = (self.statements.iter(), None);
        while let Some(first) = rest.next() {
            let statement = &join_compound(session, first, &mut rest).await;
            let label = format!("the statement on line {}", statement.line);
            let (summary, count) = (self.execute(session, statement).await)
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
        if !self.transaction
            && let Some(line) = uncommitted
            && is_in_transaction(session).await.map_err(|error| self.target.format_error(&error))?
        {
            return Err(format!(
                "the script ends within a transaction, so the statement on line {line} is rolled \
                 back: add COMMIT"
            ));
        }
        let returned = result.as_ref().map(|summary: &ResultSummary| summary.preview.total_rows);
        let (preview, first) = result.map(|summary| (summary.preview, summary.first)).unzip();
        let first = first.unwrap_or_default();
        report.preview = preview.filter(|_| self.preview_rows > 0);
        if let Some(check) = &self.check {
            check.apply(returned.or(changed).unwrap_or(0), changed.unwrap_or(0), &first)?;
        }
        if self.transaction {
            session.execute("COMMIT").await.map_err(|error| self.target.format_error(&error))?;
        }
        report.rows = changed.or(returned);
        if returned == Some(1) && self.preview_rows > 0 {
            report.outputs = as_outputs(first);
        } else if let Some(changed) = changed {
            report.outputs.insert("rows".to_owned(), changed.to_string());
        }
        Ok(())
    }

    /// Its last result, if it has one, and how many rows it changed.
    async fn execute(
        &self,
        session: &mut dyn Session,
        statement: &Statement,
    ) -> sqlx::Result<(Option<ResultSummary>, u64)> {
        let (mut current, mut result, mut changed) = (None::<ResultSummary>, None, 0);
        let mut events = session.run(statement).await?;
        while let Some(event) = events.try_next().await? {
            match event {
                QueryEvent::Row { columns, cells } => {
                    current.get_or_insert_default().add(&columns, cells, self.preview_rows);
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
            result.insert(ResultSummary::default()).name_columns(&names.collect::<Vec<_>>());
        }
        Ok((result, changed))
    }
}

/// Joins the pieces of a MySQL routine, for as long as its server says that more must follow.
async fn join_compound<'a>(
    session: &mut dyn Session,
    first: &Statement,
    rest: &mut impl Iterator<Item = &'a Statement>,
) -> Statement {
    let mut statement = first.clone();
    while statement.kind == StatementKind::Compound
        && session
            .prepare_only(&statement)
            .await
            .is_err_and(|error| is_incomplete_statement(&error))
        && let Some(next) = rest.next()
    {
        statement.sql.extend([";", &next.sql]);
    }
    statement
}

async fn is_in_transaction(session: &mut (dyn Session + 'static)) -> sqlx::Result<bool> {
    let probe = match session.dialect() {
        Dialect::Postgres => "SELECT 1 WHERE pg_catalog.txid_current_if_assigned() IS NOT NULL",
        // These two are refused within a transaction.
        Dialect::MySql => "SET TRANSACTION READ WRITE",
        _ => "BEGIN",
    };
    match session.fetch_all(&Statement::plain(probe)).await {
        Ok(rows) => Ok(!rows.is_empty()),
        // A server that only speaks the dialect may not know the probe.
        Err(sqlx::Error::Database(error)) => Ok(error.code().is_some_and(|state| state == "25001")
            || error.message().contains("within a transaction")),
        Err(error) => Err(error),
    }
}

impl ResultSummary {
    pub fn name_columns(&mut self, names: &[String]) {
        let columns = names.iter().map(|name| Column { name: name.clone(), is_numeric: true });
        self.preview.columns = columns.collect();
    }

    pub fn add(&mut self, names: &[String], cells: Vec<Cell>, max_rows: usize) {
        self.preview.total_rows += 1;
        if self.preview.total_rows == 1 {
            self.name_columns(names);
            self.first = names.iter().cloned().zip(cells.clone()).collect();
        }
        if self.preview.rows.len() == max_rows {
            return;
        }
        self.size += cells.iter().map(|cell| cell.size().min(MAX_VALUE_BYTES)).sum::<usize>();
        if self.size > MAX_PREVIEW_BYTES {
            return;
        }
        for (column, cell) in self.preview.columns.iter_mut().zip(&cells) {
            column.is_numeric &= cell.is_number() || *cell == Cell::Null;
        }
        let shorten = |text: String| match text.len() > MAX_VALUE_BYTES {
            true => format!("{}…", &text[..text.floor_char_boundary(MAX_VALUE_BYTES)]),
            false => text,
        };
        let texts = cells.iter().map(|cell| Some(shorten(cell.text()?.replace('\0', "\u{fffd}"))));
        self.preview.rows.push(texts.collect());
    }
}

/// The values that are not NULL, unless they are too large to hand on.
pub(crate) fn as_outputs(row: Vec<(String, Cell)>) -> Outputs {
    let texts = row.into_iter().filter_map(|(name, cell)| Some((name, cell.text()?)));
    let texts: Outputs = texts.filter(|(_, text)| !text.contains('\0')).collect();
    if texts.iter().map(|(name, text)| name.len() + text.len()).sum::<usize>()
        > outputs::MAX_OUTPUT_BYTES
    {
        println!("the row is larger than 64 KiB, so it is not handed on as outputs");
        return Outputs::new();
    }
    texts
}

fn rows(count: u64) -> String {
    format!("{count} row{}", if count == 1 { "" } else { "s" })
}
