//! SQL with its bound values, and the ways to run it.

use futures_util::{Stream, StreamExt as _, TryStreamExt as _, stream};
use sqlx::any::{AnyArguments, AnyRow};
use sqlx::query::Query;
use sqlx::{Any, AnyConnection, AnyPool, AssertSqlSafe, Executor};

use crate::field::{Bind, FromRow, Record, Value};
use crate::{Result, Store, StoreError};

/// A [`Statement`]: its text, then the values of `$1`, `$2` and so on.
macro_rules! sql {
    ($text:expr $(, $value:expr)* $(,)?) => {
        $crate::statement::Statement::new($text, vec![$($crate::field::Bind::value(&$value)),*])
    };
}

/// Its text is built only from this crate's own literals. Everything else is bound.
pub(crate) struct Statement {
    text: String,
    values: Vec<Value>,
}

/// Rows are inserted this many at a time and then singly, so only two statements are prepared.
const ROWS_AT_ONCE: usize = 32;

impl Statement {
    pub fn new(text: impl Into<String>, values: Vec<Value>) -> Self {
        Self { text: text.into(), values }
    }

    /// `SELECT` a record's columns, followed by this statement, which begins with `FROM`.
    pub fn selecting<R: Record>(self) -> Self {
        Self { text: format!("SELECT {} {}", R::columns(), self.text), ..self }
    }

    /// Appends `text`, in which each `?` stands for `value`.
    pub fn then(mut self, text: &str, value: impl Bind) -> Self {
        self.values.push(value.value());
        self.text += &format!(" {}", text.replace('?', &format!("${}", self.values.len())));
        self
    }

    pub fn followed_by(mut self, text: &str) -> Self {
        self.text += text;
        self
    }

    /// Appends `AND condition` if there is a value for its `?`.
    pub fn and(self, condition: &str, value: Option<impl Bind>) -> Self {
        match value {
            Some(value) => self.then(&format!("AND {condition}"), value),
            None => self,
        }
    }

    /// Runs it, and returns the number of rows that it changed.
    pub async fn run(self, on: impl Executor<'_, Database = Any>) -> Result<u64> {
        Ok(self.query().execute(on).await?.rows_affected())
    }

    pub async fn all<T: FromRow>(self, on: impl Executor<'_, Database = Any>) -> Result<Vec<T>> {
        self.query().fetch_all(on).await?.iter().map(T::from_row).collect()
    }

    /// Every row is read, since SQLite finishes a write with `RETURNING` only after the last.
    pub async fn first<T: FromRow>(
        self,
        on: impl Executor<'_, Database = Any>,
    ) -> Result<Option<T>> {
        Ok(self.all(on).await?.into_iter().next())
    }

    /// The row of a statement that always gives one.
    pub async fn one<T: FromRow>(self, on: impl Executor<'_, Database = Any>) -> Result<T> {
        Ok(self.first(on).await?.ok_or(sqlx::Error::RowNotFound)?)
    }

    /// For a reader that takes what it needs at once.
    pub fn rows<T: FromRow>(self, on: &AnyPool) -> impl Stream<Item = Result<T>> {
        self.query().fetch(on).map(|row| T::from_row(&row?))
    }

    /// For a reader that may take minutes. PostgreSQL clears away no dead row while a query is
    /// open, which slows dispatch, so there the whole result is first set aside in a cursor.
    pub fn stream<T: FromRow>(self, store: &Store) -> impl Stream<Item = Result<T>> {
        let rows = match store.embedded {
            true => self.query().fetch(&store.reader).err_into().boxed(),
            false => stream::once(self.set_aside(&store.reader)).try_flatten().boxed(),
        };
        rows.map(|row| T::from_row(&row?))
    }

    async fn set_aside(self, pool: &AnyPool) -> Result<impl Stream<Item = Result<AnyRow>>> {
        let mut connection = pool.acquire().await?;
        connection.close_on_drop();
        let text = format!("DECLARE slow NO SCROLL CURSOR WITH HOLD FOR {}", self.text);
        Self { text, ..self }.run(&mut *connection).await?;
        let portions = stream::try_unfold(connection, |mut connection| async move {
            let rows = sql!("FETCH 4096 FROM slow").query().fetch_all(&mut *connection).await?;
            let is_more = !rows.is_empty();
            Ok::<_, StoreError>(is_more.then(|| (stream::iter(rows).map(Ok), connection)))
        });
        Ok(portions.try_flatten())
    }

    fn query(self) -> Query<'static, Any, AnyArguments> {
        let query = sqlx::query(AssertSqlSafe(self.text));
        self.values.into_iter().fold(query, |query, value| match value {
            Value::Integer(number) => query.bind(number),
            Value::Real(number) => query.bind(number),
            // PostgreSQL refuses a NUL in text, and a refused write would stop the leader.
            Value::Text(text) => query.bind(text.map(|text| text.replace('\0', "\u{FFFD}"))),
            Value::Bytes(bytes) => query.bind(bytes),
        })
    }
}

/// Inserts records, and returns how many rows changed. `conflict` is empty or an `ON CONFLICT`.
pub(crate) async fn insert<R: Record + Sync>(
    connection: &mut AnyConnection,
    table: &str,
    records: &[R],
    conflict: &str,
) -> Result<u64> {
    insert_with(connection, table, records, &[], conflict).await
}

/// As [`insert`], with further columns that are the same in every row.
pub(crate) async fn insert_with<R: Record + Sync>(
    connection: &mut AnyConnection,
    table: &str,
    records: &[R],
    shared: &[(&str, Value)],
    conflict: &str,
) -> Result<u64> {
    let columns: Vec<&str> = shared.iter().map(|it| it.0).chain(R::COLUMNS.to_vec()).collect();
    let (mut rest, mut changed) = (records, 0);
    while !rest.is_empty() {
        let (group, later) =
            rest.split_at(if rest.len() < ROWS_AT_ONCE { 1 } else { ROWS_AT_ONCE });
        let (mut rows, mut values) = (Vec::new(), Vec::new());
        for record in group {
            let marks = (1..=columns.len()).map(|column| format!("${}", values.len() + column));
            rows.push(format!("({})", marks.collect::<Vec<_>>().join(", ")));
            values.extend(shared.iter().map(|it| it.1.clone()).chain(record.values()));
        }
        let (columns, rows) = (columns.join(", "), rows.join(", "));
        let text = format!("INSERT INTO {table} ({columns}) VALUES {rows} {conflict}");
        changed += Statement::new(text, values).run(&mut *connection).await?;
        rest = later;
    }
    Ok(changed)
}
