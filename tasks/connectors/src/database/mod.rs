//! MySQL, PostgreSQL and SQLite behind one interface, for the tasks that work on users' tables.

mod constraints;
mod mysql;
mod postgres;
mod postgres_checks;
pub(crate) mod reader;
pub(crate) mod receipts;
mod shard;
mod snapshot;
mod sqlite;
mod statement;
mod time_literals;
pub(crate) mod transactions;
pub(crate) mod writer;
pub(crate) mod zone;

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use futures_util::stream::LocalBoxStream;
use futures_util::{FutureExt, TryStreamExt};
use sqlx::{Column as _, Either, TypeInfo};

pub use self::mysql::is_incomplete_statement;
pub(crate) use self::statement::Conditions;
pub use self::statement::{BACKSLASH_PLACEHOLDER, Dialect, Statement, StatementKind};
use crate::row::pick;
use crate::{Cell, Column, ColumnType, Row, Target, ValueOrigin};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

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

type SqlFuture<'a, T> = LocalBoxFuture<'a, sqlx::Result<T>>;
type QueryEvents<'a> = LocalBoxStream<'a, sqlx::Result<QueryEvent>>;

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

    /// Returns a query for each column's name, type, primary key position (or 0), full type and
    /// [`Fill`] (in lower case).
    fn columns_query(&self, schema: Option<&str>, table: &str) -> Statement;

    fn insert<'a>(&'a mut self, into: &'a Insertion<'a>, rows: &'a [Row]) -> SqlFuture<'a, ()> {
        let Insertion { table, columns, on_conflict } = into;
        let names = self.dialect().column_list(columns);
        let sql = move |values: &str| {
            format!("INSERT INTO {table} ({names}) VALUES {values} {on_conflict}")
        };
        let placeholders = columns.iter().map(|column| match (self.dialect(), column.kind) {
            // A number above the largest signed one is bound as text, whose bytes would be the bits.
            (Dialect::MySql, _) if column.type_name == "bit" => "CAST(CONCAT(?) AS UNSIGNED)",
            // With a bare parameter, MySQL's character set error would not name the column.
            (Dialect::MySql, ColumnType::Text(_)) => "CONVERT(? USING utf8mb4)",
            _ => "?",
        });
        let placeholders = placeholders.collect();
        execute_in_chunks(self, rows, placeholders, sql).boxed_local()
    }

    /// Deletes the rows in which `from.columns` have the values of one of the `keys`.
    fn delete<'a>(&'a mut self, from: &'a Insertion<'a>, keys: &'a [Row]) -> SqlFuture<'a, ()> {
        let (table, names) = (from.table, self.dialect().column_list(from.columns));
        let list = if self.dialect() == Dialect::Sqlite { "VALUES " } else { "" };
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

    fn dialect(&self) -> Dialect;

    fn close(self: Box<Self>) -> SqlFuture<'static, ()>;
}

pub struct CancelHandle {
    /// Returns a row while the session may exist. Never matches a session on another server.
    find: Statement,
    end: Statement,
}

/// Opens a job's sessions, and remembers how to end them.
#[derive(Default)]
pub struct Sessions {
    opened: RefCell<Vec<(Target, CancelHandle)>>,
}

impl Sessions {
    pub async fn open(
        &self,
        target: &Target,
        purpose: SessionPurpose<'_>,
    ) -> Result<Box<dyn Session>, String> {
        let mut session = target.connect(purpose).await?;
        let handle = session.cancel_handle().await.map_err(|error| target.format_error(&error))?;
        self.opened.borrow_mut().extend(handle.map(|handle| (target.clone(), handle)));
        Ok(session)
    }

    /// Cancels the sessions, since a server keeps running a query after its client exits.
    pub async fn cancel_all(&self) {
        let opened = self.opened.take();
        let cancellations = opened.iter().map(async |(target, handle)| {
            let cancellation = async {
                let mut session = target.connect(SessionPurpose::Source).await?;
                while !session
                    .fetch_all(&handle.find)
                    .await
                    .map_err(|error| error_message(&error))?
                    .is_empty()
                {
                    // The session may also end by itself, which the next poll detects.
                    if session
                        .fetch_all(&handle.end)
                        .await
                        .is_err_and(|error| mysql::is_unknown_thread(&error))
                    {
                        break;
                    }
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
                session.close().await.map_err(|error| error_message(&error))
            };
            match cancellation.await {
                Ok(()) => println!("the query on `{}` is cancelled", target.name),
                Err(cause) => println!("the query on `{}` may still run: {cause}", target.name),
            }
        });
        futures_util::future::join_all(cancellations).await;
    }
}

impl Target {
    /// Opens a session with no connect timeout, and without registering it for cancellation.
    pub async fn open(&self, purpose: SessionPurpose<'_>) -> sqlx::Result<Box<dyn Session>> {
        match self.dialect() {
            Ok(Dialect::MySql) => mysql::connect(self, purpose).await,
            Ok(Dialect::Postgres) => postgres::connect(self, purpose).await,
            Ok(Dialect::Sqlite) => sqlite::connect(self, purpose).await,
            _ => Err(sqlx::Error::InvalidArgument("it is not a database".to_owned())),
        }
    }

    async fn connect(&self, purpose: SessionPurpose<'_>) -> Result<Box<dyn Session>, String> {
        let connecting = self.open(purpose);
        let cause = match tokio::time::timeout(CONNECT_TIMEOUT, connecting).await {
            Ok(Ok(session)) => return Ok(session),
            Ok(Err(error)) => error_message(&error),
            Err(_) => "no answer in 30 seconds".to_owned(),
        };
        Err(format!("cannot connect to `{}`: {cause}", self.name))
    }

    pub fn format_error(&self, error: &sqlx::Error) -> String {
        format!("on `{}`: {}", self.name, error_message(error))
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
        // SQLite waits for its lock only if it is asked for at the start.
        let is_sqlite = self.dialect() == Dialect::Sqlite;
        self.execute(if is_sqlite { "BEGIN IMMEDIATE" } else { "BEGIN" }).await
    }

    /// The columns of `table` or `schema.table`. There are none if it does not exist.
    pub async fn table(&mut self, name: &str) -> sqlx::Result<Vec<Column>> {
        let query = match name.trim().split_once('.') {
            Some((schema, table)) => self.columns_query(Some(schema), table),
            None => self.columns_query(None, name.trim()),
        };
        let columns = self.fetch_all(&query).await?.into_iter().map(|row| {
            let [name, type_name, key, declared, fill] =
                [0, 1, 2, 3, 4].map(|at| row[at].text().unwrap_or_default());
            let fill = match fill.as_str() {
                "sequence" => ValueOrigin::Sequence,
                "identity" => ValueOrigin::Identity,
                "computed" => ValueOrigin::Computed,
                _ => ValueOrigin::Supplied,
            };
            let column = Column::declared(name, &declared, self.dialect());
            let may_be_spare = fill == ValueOrigin::Computed;
            Column {
                type_name,
                is_key: key != "0",
                origin: fill,
                is_optional: may_be_spare,
                ..column
            }
        });
        Ok(columns.collect())
    }
}

/// Returns the server's own error message.
pub fn error_message(error: &sqlx::Error) -> String {
    match error {
        sqlx::Error::Database(error) => {
            postgres::explain(&**error).unwrap_or_else(|| error.message().to_owned())
        }
        sqlx::Error::Io(error) => error.to_string(),
        sqlx::Error::InvalidArgument(message) => message.clone(),
        sqlx::Error::Configuration(cause) => format!("its URL cannot be used: {cause}"),
        other => other.to_string(),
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

/// Turns a driver's stream into ours. `plan` works out once how `cell` is to read a column.
fn query_events<'a, Changes: 'a, R: sqlx::Row, Plan: Copy + 'a>(
    stream: futures_util::stream::BoxStream<'a, sqlx::Result<Either<Changes, R>>>,
    changed: fn(&Changes) -> u64,
    plan: fn(&<R::Database as sqlx::Database>::TypeInfo) -> Plan,
    cell: impl Fn(&R, usize, Plan) -> sqlx::Result<Cell> + 'a,
) -> QueryEvents<'a> {
    let mut layout: Option<(Rc<[String]>, Vec<Plan>)> = None;
    Box::pin(futures_util::StreamExt::map(stream, move |item| match item? {
        Either::Left(changes) => {
            layout = None;
            Ok(QueryEvent::Done(changed(&changes)))
        }
        Either::Right(row) => {
            let (names, plans) = layout.get_or_insert_with(|| {
                let names = row.columns().iter().map(|column| column.name().to_owned());
                (
                    names.collect(),
                    row.columns().iter().map(|column| plan(column.type_info())).collect(),
                )
            });
            let mut cells = Vec::with_capacity(plans.len());
            for (index, &plan) in plans.iter().enumerate() {
                cells.push(cell(&row, index, plan)?);
            }
            Ok(QueryEvent::Row { columns: Rc::clone(names), cells })
        }
    }))
}

/// For the drivers whose parameters carry their own types.
fn bind<'q, Database: sqlx::Database>(
    sql: &str,
    values: &'q [Cell],
) -> sqlx::query::Query<'q, Database, Database::Arguments>
where
    Option<i64>: sqlx::Encode<'q, Database> + sqlx::Type<Database>,
    f64: sqlx::Encode<'q, Database> + sqlx::Type<Database>,
    &'q str: sqlx::Encode<'q, Database> + sqlx::Type<Database>,
    Option<&'q str>: sqlx::Encode<'q, Database>,
    &'q [u8]: sqlx::Encode<'q, Database> + sqlx::Type<Database>,
{
    let query = sqlx::query(sqlx::AssertSqlSafe(sql));
    values.iter().fold(query, |query, value| match value {
        // MariaDB refuses a NULL that is typed as a number for its shapes, UUIDs and addresses.
        Cell::Null => query.bind(None::<&str>),
        Cell::Flag(flag) => query.bind(Some(i64::from(*flag))),
        Cell::Integer(number) => query.bind(Some(*number)),
        Cell::Real(number) => query.bind(*number),
        Cell::Decimal(text) | Cell::Text(text) => query.bind(text.as_str()),
        Cell::Bytes(bytes) => query.bind(bytes.as_slice()),
    })
}

async fn describe<'c, E: sqlx::Executor<'c>>(
    connection: E,
    sql: &str,
    kind: fn(&<E::Database as sqlx::Database>::TypeInfo) -> ColumnType,
) -> sqlx::Result<Vec<Column>> {
    let sql = sqlx::SqlSafeStr::into_sql_str(sqlx::AssertSqlSafe(sql));
    let prepared = connection.prepare(sql).await?;
    let columns = sqlx::Statement::columns(&prepared).iter().map(|column| Column {
        type_name: column.type_info().name().to_lowercase(),
        ..Column::new(column.name(), kind(column.type_info()))
    });
    Ok(columns.collect())
}
