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
use super::{Profile, SessionZone, Utc, column_list, is_data_error};
use crate::row::pick;
use crate::{Cell, Column, JobFuture, Result, Row};

/// A database that speaks SQL. Whatever implements this is also a connector.
pub trait Database {
    fn profile(&self) -> &'static Profile;

    /// Opens a session with no timeout, and without registering it for cancellation.
    fn connect<'a>(
        &self,
        target: &'a Target,
        purpose: SessionPurpose<'a>,
    ) -> SqlFuture<'a, BoxedSession>;

    /// The parameters by which the profile's catalogue queries name `table` or `schema.table`.
    fn table_parameters(&self, name: &str) -> Vec<Cell>;

    /// The transactions of other sessions that are open now. `None` if they cannot be listed.
    fn open_transactions<'a>(
        &self,
        session: &'a mut (dyn Session + 'static),
    ) -> LocalBoxFuture<'a, Option<Vec<Transaction>>>;

    /// How to make sessions see `tables` as of one moment, or why that cannot be done. There are
    /// no tables for a query.
    fn snapshot_sharing(&self, tables: &[String]) -> Result<ShareSnapshot, &'static str>;

    /// How a session evaluates the user's `sql` in a zone other than UTC.
    fn session_zone(&self, _zone: &TimeZone, _sql: &str) -> SessionZone {
        Rc::new(Utc)
    }

    /// What stands for a value of this column in an INSERT.
    fn placeholder(&self, _column: &Column) -> &'static str {
        "?"
    }

    /// The clause that makes an INSERT update the row with the same `key`. `columns` are the quoted
    /// names of those that can be updated, each with whether it is in the key.
    fn upsert_clause(&self, key: &str, columns: &[(String, bool)]) -> String {
        let others = columns.iter().filter(|(_, is_key)| !is_key);
        let changes: Vec<_> = others.map(|(name, _)| format!("{name} = excluded.{name}")).collect();
        match changes.is_empty() {
            true => "ON CONFLICT DO NOTHING".to_owned(),
            false => format!("ON CONFLICT ({key}) DO UPDATE SET {}", changes.join(", ")),
        }
    }

    /// Whether a row is at fault, and not the statement or the connection.
    fn is_data_error(&self, error: &sqlx::Error) -> bool {
        is_data_error(error)
    }

    /// Whether the error says that the session to cancel has already ended.
    fn is_session_gone(&self, _error: &sqlx::Error) -> bool {
        false
    }

    /// Whether the error says that more of the statement must follow.
    fn is_incomplete_statement(&self, _error: &sqlx::Error) -> bool {
        false
    }
}

/// Starts one snapshot of the tables in all the sessions. The last argument opens a further session.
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

    /// The columns of the query that ran last, for when it had no rows.
    fn columns<'a>(&'a mut self, statement: &'a Statement) -> SqlFuture<'a, Vec<Column>>;

    /// The columns of a query that has not run.
    fn describe<'a>(&'a mut self, statement: &'a Statement) -> SqlFuture<'a, Vec<Column>> {
        self.columns(statement)
    }

    /// Has the server prepare a statement, without running it.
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

    /// Runs a statement about transactions or locks, which MySQL cannot prepare.
    fn command<'a>(&'a mut self, sql: &'a str) -> SqlFuture<'a, ()> {
        async move {
            let statement = Statement::plain(sql);
            self.run(&statement).await?.try_for_each(async |_| Ok(())).await
        }
        .boxed_local()
    }

    /// Returns a way to cancel this session from another, if it could outlive this process.
    fn cancel_handle(&mut self) -> SqlFuture<'_, Option<CancelHandle>>;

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

/// What running a statement yields.
pub enum QueryEvent {
    Row {
        columns: Rc<[String]>,
        cells: Vec<Cell>,
    },
    /// A result is complete, and this many rows were changed.
    Done(u64),
}

/// Rows to add to a table.
pub struct Insertion<'a> {
    /// Quoted.
    pub table: &'a str,
    pub columns: &'a [Column],
    /// The clause that says what happens to a row whose key is there already, if any.
    pub on_conflict: &'a str,
}

pub struct CancelHandle {
    /// Returns a row while the session may exist. Never matches a session on another server.
    pub find: Statement,
    pub end: Statement,
}

/// The id used for all prepared transactions, since preparing one discards its own id.
pub const PREPARED: &str = "prepared";

pub struct Transaction {
    pub id: String,
    /// `None` if the user is not allowed to see it.
    pub started: Option<Timestamp>,
}

impl dyn Database {
    /// The zone in which to evaluate `sql`, the user's query or condition, for a task in `zone`.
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

    /// Inserts rows, without their values for the columns that take none.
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

    /// The first value of a query's result, or NULL if it has no row.
    pub async fn fetch_value(&mut self, statement: &Statement) -> sqlx::Result<Cell> {
        Ok(self.fetch_all(statement).await?.into_iter().flatten().next().unwrap_or(Cell::Null))
    }

    /// How many rows the statement changes.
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

    /// Puts the session back in UTC.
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
        // Few different sizes mean few prepared statements on the server.
        let (chunk, later) = rest.split_at(1 << rest.len().min(8192 / width + 1).ilog2());
        let values = vec![row.as_str(); chunk.len()].join(", ");
        let statement = Statement::with_values(sql(&values), chunk.concat());
        session.run(&statement).await?.try_for_each(async |_| Ok(())).await?;
        rest = later;
    }
    Ok(())
}
