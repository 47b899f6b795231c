//! The interface of a database, and of one connection to it.

use std::rc::Rc;

use futures_util::future::LocalBoxFuture;
use futures_util::stream::LocalBoxStream;
use futures_util::{FutureExt, TryStreamExt};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use landfall_connections::Target;
use landfall_spec::sql::{Dialect, Statement};

use super::zone::is_always_utc;
use super::{Profile, SessionZone, StagedTable, Utc, column_list, is_data_error};
use crate::row::pick;
use crate::{Cell, Column, JobFuture, Result, Row};

/// A SQL database. Every implementation is also a connector.
pub trait Database {
    fn profile(&self) -> &'static Profile;

    /// Opens a session with no timeout, and without registering it for cancellation.
    fn connect<'a>(
        &self,
        target: &'a Target,
        purpose: SessionPurpose<'a>,
    ) -> SqlFuture<'a, BoxedSession>;

    /// Returns the catalogue query parameters for `table` or `schema.table`.
    fn table_parameters(&self, name: &str) -> Vec<Cell>;

    /// Lists other sessions' open transactions, or returns `None` if that is not possible.
    fn open_transactions<'a>(
        &self,
        session: &'a mut (dyn Session + 'static),
    ) -> LocalBoxFuture<'a, Option<Vec<Transaction>>>;

    /// Returns how sessions can share a snapshot of `tables` (empty for a query), or why not.
    fn snapshot_sharing(&self, tables: &[String]) -> Result<ShareSnapshot, &'static str>;

    /// Returns the rules for evaluating the user's `sql` in a zone other than UTC.
    fn session_zone(&self, _zone: &TimeZone, _sql: &str) -> SessionZone {
        Rc::new(Utc)
    }

    /// Returns the column's placeholder in an INSERT.
    fn placeholder(&self, _column: &Column) -> &'static str {
        "?"
    }

    /// Returns the upsert clause. `columns` holds quoted updatable names and their key flags.
    fn upsert_clause(&self, key: &str, columns: &[(String, bool)]) -> String {
        let others = columns.iter().filter(|(_, is_key)| !is_key);
        let changes: Vec<_> = others.map(|(name, _)| format!("{name} = excluded.{name}")).collect();
        match changes.is_empty() {
            true => "ON CONFLICT DO NOTHING".to_owned(),
            false => format!("ON CONFLICT ({key}) DO UPDATE SET {}", changes.join(", ")),
        }
    }

    /// Whether the error is caused by a row's data.
    fn is_data_error(&self, error: &sqlx::Error) -> bool {
        is_data_error(error)
    }

    fn is_session_gone(&self, _error: &sqlx::Error) -> bool {
        false
    }

    fn is_incomplete_statement(&self, _error: &sqlx::Error) -> bool {
        false
    }
}

/// Starts one snapshot of the tables in all sessions. The last argument opens an extra session.
pub type ShareSnapshot = for<'a> fn(
    &'a mut [BoxedSession],
    &'a [String],
    JobFuture<'a, BoxedSession>,
) -> JobFuture<'a, sqlx::Result<()>>;
pub type BoxedSession = Box<dyn Session>;
pub type SqlFuture<'a, T> = LocalBoxFuture<'a, sqlx::Result<T>>;
pub type QueryEvents<'a> = LocalBoxStream<'a, sqlx::Result<QueryEvent>>;

/// One open connection.
pub trait Session {
    fn run<'a>(&'a mut self, statement: &'a Statement) -> SqlFuture<'a, QueryEvents<'a>>;

    /// Returns the columns of the last query, for an empty result.
    fn columns<'a>(&'a mut self, statement: &'a Statement) -> SqlFuture<'a, Vec<Column>>;

    /// Returns a query's columns without running it.
    fn describe<'a>(&'a mut self, statement: &'a Statement) -> SqlFuture<'a, Vec<Column>> {
        self.columns(statement)
    }

    /// Prepares a statement on the server without running it.
    fn prepare_only<'a>(&'a mut self, statement: &'a Statement) -> SqlFuture<'a, Vec<Column>> {
        self.columns(statement)
    }

    fn insert<'a>(&'a mut self, into: &'a Insertion<'a>, rows: &'a [Row]) -> SqlFuture<'a, ()> {
        let Insertion { table, columns, on_conflict } = into;
        let names = column_list(self.dialect(), columns);
        let sql = move |values: &str| {
            format!("INSERT INTO {table} ({names}) VALUES {values} {on_conflict}")
        };
        let database = self.database();
        let placeholders = columns.iter().map(|column| database.placeholder(column)).collect();
        execute_in_chunks(self, rows, placeholders, sql).boxed_local()
    }

    /// Deletes the rows in which `from.columns` have the values of one of the `keys`.
    fn delete<'a>(&'a mut self, from: &'a Insertion<'a>, keys: &'a [Row]) -> SqlFuture<'a, ()> {
        let (table, names) = (from.table, column_list(self.dialect(), from.columns));
        let list = self.database().profile().row_list_keyword;
        let sql =
            move |values: &str| format!("DELETE FROM {table} WHERE ({names}) IN ({list}{values})");
        execute_in_chunks(self, keys, vec!["?"; from.columns.len()], sql).boxed_local()
    }

    /// Runs a transaction or lock statement, which MySQL cannot prepare.
    fn command<'a>(&'a mut self, sql: &'a str) -> SqlFuture<'a, ()> {
        async move {
            let statement = Statement::plain(sql);
            self.run(&statement).await?.try_for_each(async |_| Ok(())).await
        }
        .boxed_local()
    }

    /// Returns a way to cancel this session from another, if it could outlive this process.
    fn cancel_handle(&mut self) -> SqlFuture<'_, Option<CancelHandle>>;

    /// Returns a way to cancel the running statement that needs no session.
    fn cancel_request(&self) -> Option<CancelRequest> {
        None
    }

    /// Returns the way to write `table` in this session, if a copy cannot be one transaction.
    fn staged_table(&self, _table: &str) -> Option<Box<dyn StagedTable>> {
        None
    }

    fn database(&self) -> &'static dyn Database;

    fn dialect(&self) -> Dialect {
        self.database().profile().dialect
    }

    fn close(self: Box<Self>) -> SqlFuture<'static, ()>;
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SessionPurpose<'a> {
    /// A user's own statements, in a workflow of this time zone.
    Statements(&'a str),
    /// One end of a copy. Both ends are in UTC, so that instants arrive unchanged.
    Source,
    Sink,
}

pub enum QueryEvent {
    Row {
        columns: Rc<[String]>,
        cells: Vec<Cell>,
    },
    /// The end of a result, with the number of rows changed.
    Done(u64),
}

/// Rows to add to a table.
pub struct Insertion<'a> {
    /// Quoted.
    pub table: &'a str,
    pub columns: &'a [Column],
    /// The upsert clause, or empty.
    pub on_conflict: &'a str,
}

pub struct CancelHandle {
    /// Returns a row while the session may exist. Never matches a session on another server.
    pub find: Statement,
    pub end: Statement,
}

/// Cancels a session's statement, and says whether one was running.
pub type CancelRequest = Box<dyn FnOnce() -> JobFuture<'static, bool>>;

/// The id used for all prepared transactions, since preparing one discards its own id.
pub const PREPARED: &str = "prepared";

pub struct Transaction {
    pub id: String,
    /// `None` if the user lacks the privilege to read it.
    pub started: Option<Timestamp>,
}

impl dyn Database {
    /// Returns the session zone for the user's query or condition, in a task that runs in `zone`.
    pub fn zone_for(&self, zone: &TimeZone, sql: Option<&Statement>) -> SessionZone {
        match is_always_utc(zone) {
            true => Rc::new(Utc),
            false => self.session_zone(zone, sql.map_or("", |statement| &statement.sql)),
        }
    }
}

impl dyn Session {
    pub async fn fetch_all(&mut self, statement: &Statement) -> sqlx::Result<Vec<Vec<Cell>>> {
        let rows = self.run(statement).await?.try_filter_map(async |event| match event {
            QueryEvent::Row { cells, .. } => Ok(Some(cells)),
            QueryEvent::Done(_) => Ok(None),
        });
        rows.try_collect().await
    }

    pub async fn execute(&mut self, sql: &str) -> sqlx::Result<()> {
        self.fetch_all(&Statement::plain(sql)).await.map(drop)
    }

    /// Inserts rows, omitting the columns that cannot be written.
    pub async fn insert_writable(
        &mut self,
        into: &Insertion<'_>,
        rows: &[Row],
    ) -> sqlx::Result<()> {
        let positions = 0..into.columns.len();
        let positions: Vec<_> =
            positions.filter(|&position| into.columns[position].is_written()).collect();
        if positions.len() == into.columns.len() {
            return self.insert(into, rows).await;
        }
        let rows: Vec<_> = rows.iter().map(|row| pick(row, &positions)).collect();
        self.insert(&Insertion { columns: &pick(into.columns, &positions), ..*into }, &rows).await
    }

    /// Returns the first value of a query's result, or NULL if there is no row.
    pub async fn fetch_value(&mut self, statement: &Statement) -> sqlx::Result<Cell> {
        Ok(self.fetch_all(statement).await?.into_iter().flatten().next().unwrap_or(Cell::Null))
    }

    /// Returns the first value of each row of a query's result, as text.
    pub async fn fetch_texts(&mut self, sql: &str) -> sqlx::Result<Vec<String>> {
        let rows = self.fetch_all(&Statement::plain(sql)).await?;
        Ok(rows.iter().filter_map(|row| row.first()?.text()).collect())
    }

    /// Counts the rows of `from`, which is what follows FROM.
    pub async fn count(&mut self, from: &str) -> sqlx::Result<u64> {
        match self.fetch_value(&Statement::plain(format!("SELECT count(*) FROM {from}"))).await? {
            Cell::Integer(count) => Ok(count.unsigned_abs()),
            _ => Err(sqlx::Error::RowNotFound),
        }
    }

    /// Runs a statement and returns the number of rows changed.
    pub async fn execute_counted(&mut self, statement: &Statement) -> sqlx::Result<u64> {
        let count = async |sum, event| {
            Ok(if let QueryEvent::Done(count) = event { sum + count } else { sum })
        };
        self.run(statement).await?.try_fold(0, count).await
    }

    pub async fn begin(&mut self) -> sqlx::Result<()> {
        self.execute(self.profile().begin).await
    }

    pub fn profile(&self) -> &'static Profile {
        self.database().profile()
    }

    /// Makes the session read and print times in `zone`.
    pub async fn enter_zone(&mut self, zone: &SessionZone) -> sqlx::Result<()> {
        let Some([enter, _]) = zone.enter_and_leave() else { return Ok(()) };
        self.fetch_all(&enter).await.map(drop)
    }

    /// Resets the session to UTC.
    pub async fn leave_zone(&mut self, zone: &SessionZone) -> sqlx::Result<()> {
        let Some([_, leave]) = zone.enter_and_leave() else { return Ok(()) };
        self.fetch_all(&leave).await.map(drop)
    }
}

/// Runs `sql` in chunks, with `placeholders` for each row. SQLite allows 32,766 parameters.
async fn execute_in_chunks(
    session: &mut (impl Session + ?Sized),
    rows: &[Row],
    placeholders: Vec<&str>,
    sql: impl Fn(&str) -> String,
) -> sqlx::Result<()> {
    let (width, row) = (placeholders.len().max(1), format!("({})", placeholders.join(", ")));
    let mut rest = rows;
    while !rest.is_empty() {
        // Power-of-two sizes limit the number of prepared statements on the server.
        let (chunk, later) = rest.split_at(1 << rest.len().min(8192 / width + 1).ilog2());
        let values = vec![row.as_str(); chunk.len()].join(", ");
        let statement = Statement::with_values(sql(&values), chunk.concat());
        session.run(&statement).await?.try_for_each(async |_| Ok(())).await?;
        rest = later;
    }
    Ok(())
}
