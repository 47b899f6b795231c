//! MySQL, PostgreSQL and SQLite behind one interface, for the tasks that work on users' tables.

mod cell;
mod inspection;
mod mysql;
mod outline;
mod postgres;
mod sqlite;
mod statement;
mod tokens;

use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use futures_util::stream::LocalBoxStream;
use futures_util::{FutureExt, TryStreamExt};
use landfall_connections::Secret;
use serde::{Deserialize, Serialize};
use sqlx::{Column, Either};

pub(crate) use self::cell::Cell;
pub use self::inspection::{Denial, Inspection, Interrupted, Lack};
pub(crate) use self::outline::Outline;
pub(crate) use self::statement::{Kind, Statement, statements};

const CONNECTION_PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Dialect {
    MySql,
    Postgres,
    Sqlite,
}

/// A database, and how to get into it.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Target {
    /// The connection's.
    pub name: String,
    pub dialect: Dialect,
    pub url: String,
    pub password: Option<Secret>,
    /// Where a relative path to an SQLite file starts.
    pub base: PathBuf,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose<'a> {
    /// A user's own statements, in a workflow of this time zone.
    Statements(&'a str),
    /// One end of a copy. Both ends are in UTC, so that instants arrive unchanged.
    Source,
    Sink,
}

/// What running a statement yields.
pub(crate) enum Step {
    Row {
        columns: Rc<[String]>,
        cells: Vec<Cell>,
    },
    /// A result is complete, and this many rows were changed.
    Done(u64),
}

pub(crate) struct TableColumn {
    pub name: String,
    pub type_name: String,
    pub is_key: bool,
}

/// Rows to add to a table.
pub(crate) struct Insertion<'a> {
    /// Quoted.
    pub table: &'a str,
    pub columns: &'a [&'a TableColumn],
    /// The clause that says what happens to a row whose key is there already, if any.
    pub on_conflict: &'a str,
}

type Pending<'a, T> = LocalBoxFuture<'a, sqlx::Result<T>>;
type Steps<'a> = LocalBoxStream<'a, sqlx::Result<Step>>;

/// One open connection.
pub(crate) trait Session {
    fn run<'a>(&'a mut self, statement: &'a Statement) -> Pending<'a, Steps<'a>>;

    /// The names of the columns of the query that ran last, for when it had no rows.
    fn columns<'a>(&'a mut self, statement: &'a Statement) -> Pending<'a, Vec<String>>;

    /// Has the server prepare a statement without running it.
    fn rehearse<'a>(&'a mut self, statement: &'a Statement) -> Pending<'a, Vec<String>> {
        self.columns(statement)
    }

    /// A query for the name, type and place in the primary key (or 0) of each of a table's columns.
    fn catalogue(&self, schema: Option<&str>, table: &str) -> Statement;

    fn insert<'a>(&'a mut self, into: &'a Insertion<'a>, rows: Vec<Vec<Cell>>) -> Pending<'a, ()> {
        let row = format!("({})", vec!["?"; into.columns.len()].join(", "));
        let values = vec![row; rows.len()].join(", ");
        let Insertion { table, on_conflict, .. } = into;
        let columns = self.dialect().names(into.columns.iter().copied());
        let sql = format!("INSERT INTO {table} ({columns}) VALUES {values} {on_conflict}");
        let statement = Statement::with_values(sql, rows.into_iter().flatten().collect());
        async move { self.run(&statement).await?.try_for_each(async |_| Ok(())).await }
            .boxed_local()
    }

    /// How another session can end this one, if it would outlive this process.
    fn remote_control(&mut self) -> Pending<'_, Option<RemoteControl>>;

    fn dialect(&self) -> Dialect;

    fn close(self: Box<Self>) -> Pending<'static, ()>;
}

pub(crate) struct RemoteControl {
    /// It has a row as long as the session exists. It never mistakes another server's for it.
    find: Statement,
    end: Statement,
}

/// Opens a job's sessions, and remembers how to end them.
#[derive(Default)]
pub(crate) struct Sessions {
    opened: Vec<(Target, RemoteControl)>,
}

impl Sessions {
    pub async fn open(
        &mut self,
        target: &Target,
        purpose: Purpose<'_>,
    ) -> Result<Box<dyn Session>, String> {
        let mut session = target.connect(purpose).await?;
        let control = session.remote_control().await.map_err(|error| target.blame(&error))?;
        self.opened.extend(control.map(|control| (target.clone(), control)));
        Ok(session)
    }

    /// A server goes on with a query whose client has gone, so it is told to stop.
    pub async fn end_on_servers(&self) {
        let endings = self.opened.iter().map(async |(target, control)| {
            let ending = async {
                let mut session = target.connect(Purpose::Source).await?;
                while !session.all(&control.find).await.map_err(|it| explain(&it))?.is_empty() {
                    // It may end by itself meanwhile, which the next look shows.
                    let _ = session.all(&control.end).await;
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
                session.close().await.map_err(|error| explain(&error))
            };
            match ending.await {
                Ok(()) => println!("the query on `{}` is cancelled", target.name),
                Err(cause) => println!("the query on `{}` may still run: {cause}", target.name),
            }
        });
        futures_util::future::join_all(endings).await;
    }
}

impl Target {
    async fn open(&self, purpose: Purpose<'_>) -> sqlx::Result<Box<dyn Session>> {
        match self.dialect {
            Dialect::MySql => mysql::connect(self, purpose).await,
            Dialect::Postgres => postgres::connect(self, purpose).await,
            Dialect::Sqlite => sqlite::connect(self, purpose).await,
        }
    }

    async fn connect(&self, purpose: Purpose<'_>) -> Result<Box<dyn Session>, String> {
        let connecting = self.open(purpose);
        let cause = match tokio::time::timeout(CONNECTION_PATIENCE, connecting).await {
            Ok(Ok(session)) => return Ok(session),
            Ok(Err(error)) => explain(&error),
            Err(_) => "no answer in 30 seconds".to_owned(),
        };
        Err(format!("cannot connect to `{}`: {cause}", self.name))
    }

    pub fn blame(&self, error: &sqlx::Error) -> String {
        format!("on `{}`: {}", self.name, explain(error))
    }
}

impl dyn Session {
    pub async fn all(&mut self, statement: &Statement) -> sqlx::Result<Vec<Vec<Cell>>> {
        let rows = self.run(statement).await?.try_filter_map(async |step| match step {
            Step::Row { cells, .. } => Ok(Some(cells)),
            Step::Done(_) => Ok(None),
        });
        rows.try_collect().await
    }

    pub async fn execute(&mut self, sql: &str) -> sqlx::Result<()> {
        self.all(&Statement::plain(sql)).await.map(drop)
    }

    pub async fn begin(&mut self) -> sqlx::Result<()> {
        // SQLite waits for its lock only if it is asked for at the start.
        let is_sqlite = self.dialect() == Dialect::Sqlite;
        self.execute(if is_sqlite { "BEGIN IMMEDIATE" } else { "BEGIN" }).await
    }

    /// The columns of `table` or `schema.table`. There are none if it does not exist.
    pub async fn table(&mut self, name: &str) -> sqlx::Result<Vec<TableColumn>> {
        let query = match name.trim().split_once('.') {
            Some((schema, table)) => self.catalogue(Some(schema), table),
            None => self.catalogue(None, name.trim()),
        };
        let columns = self.all(&query).await?.into_iter().map(|row| {
            let [name, type_name, key] = [0, 1, 2].map(|at| row[at].text().unwrap_or_default());
            TableColumn { name, type_name, is_key: key != "0" }
        });
        Ok(columns.collect())
    }
}

impl Dialect {
    pub fn of(connection: &str, scheme: &str) -> Result<Self, String> {
        match scheme {
            "mysql" | "mariadb" => Ok(Self::MySql),
            "postgres" | "postgresql" => Ok(Self::Postgres),
            "sqlite" => Ok(Self::Sqlite),
            _ => Err(format!(
                "the URL of `{connection}` does not start with `mysql:`, `postgres:` or `sqlite:`"
            )),
        }
    }

    pub fn quote(self, name: &str) -> String {
        // SQLite would take a name in double quotes that it does not know for text.
        let mark = if self == Self::Postgres { "\"" } else { "`" };
        [mark, &name.replace(mark, &mark.repeat(2)), mark].concat()
    }

    /// Quotes `table` or `schema.table`.
    pub fn table(self, name: &str) -> String {
        name.trim().splitn(2, '.').map(|part| self.quote(part)).collect::<Vec<_>>().join(".")
    }

    pub fn names<'a>(self, columns: impl Iterator<Item = &'a TableColumn>) -> String {
        columns.map(|column| self.quote(&column.name)).collect::<Vec<_>>().join(", ")
    }
}

/// The cause in the server's own words.
pub(crate) fn explain(error: &sqlx::Error) -> String {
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

fn names(columns: &[impl Column]) -> Vec<String> {
    columns.iter().map(|column| column.name().to_owned()).collect()
}

/// Turns a driver's stream into ours.
fn steps<'a, Changes: 'a, Row: sqlx::Row>(
    stream: futures_util::stream::BoxStream<'a, sqlx::Result<Either<Changes, Row>>>,
    changed: fn(&Changes) -> u64,
    cell: impl Fn(&Row, usize) -> sqlx::Result<Cell> + 'a,
) -> Steps<'a> {
    let mut known: Option<Rc<[String]>> = None;
    Box::pin(futures_util::StreamExt::map(stream, move |item| match item? {
        Either::Left(changes) => {
            known = None;
            Ok(Step::Done(changed(&changes)))
        }
        Either::Right(row) => Ok(Step::Row {
            columns: known.get_or_insert_with(|| names(row.columns()).into()).clone(),
            cells: (0..row.len()).map(|index| cell(&row, index)).collect::<Result<_, _>>()?,
        }),
    }))
}

/// For the drivers whose parameters carry their own types.
fn bind<'q, Database: sqlx::Database>(
    statement: &'q Statement,
) -> sqlx::query::Query<'q, Database, Database::Arguments>
where
    Option<i64>: sqlx::Encode<'q, Database> + sqlx::Type<Database>,
    f64: sqlx::Encode<'q, Database> + sqlx::Type<Database>,
    &'q str: sqlx::Encode<'q, Database> + sqlx::Type<Database>,
    &'q [u8]: sqlx::Encode<'q, Database> + sqlx::Type<Database>,
{
    let query = sqlx::query(sqlx::AssertSqlSafe(statement.sql.as_str()));
    statement.values.iter().fold(query, |query, value| match value {
        Cell::Null => query.bind(None::<i64>),
        Cell::Flag(flag) => query.bind(Some(i64::from(*flag))),
        Cell::Integer(number) => query.bind(Some(*number)),
        Cell::Real(number) => query.bind(*number),
        Cell::Decimal(text) | Cell::Text(text) => query.bind(text.as_str()),
        Cell::Bytes(bytes) => query.bind(bytes.as_slice()),
    })
}

async fn describe<'c>(connection: impl sqlx::Executor<'c>, sql: &str) -> sqlx::Result<Vec<String>> {
    let sql = sqlx::SqlSafeStr::into_sql_str(sqlx::AssertSqlSafe(sql));
    Ok(names(sqlx::Statement::columns(&connection.prepare(sql).await?)))
}
