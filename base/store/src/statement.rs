//! SQL with its bound values, and the ways to run it.

use std::borrow::Borrow;
use std::collections::BTreeMap;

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

/// SQL text and its bound values. The text is built only from this crate's literals.
pub(crate) struct Statement {
    text: String,
    values: Vec<Value>,
}

/// Rows are inserted this many at a time and then singly, so only two statements are prepared.
const BATCH_SIZE: usize = 32;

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

    /// Executes the statement, and returns the number of rows affected.
    pub async fn run(self, executor: impl Executor<'_, Database = Any>) -> Result<u64> {
        Ok(self.query().execute(executor).await?.rows_affected())
    }

    pub async fn all<T: FromRow>(
        self,
        executor: impl Executor<'_, Database = Any>,
    ) -> Result<Vec<T>> {
        self.query().fetch_all(executor).await?.iter().map(T::from_row).collect()
    }

    /// Every row is read, since SQLite finishes a write with `RETURNING` only after the last.
    pub async fn first<T: FromRow>(
        self,
        executor: impl Executor<'_, Database = Any>,
    ) -> Result<Option<T>> {
        Ok(self.all(executor).await?.into_iter().next())
    }

    /// Fetches the row of a statement that always returns one.
    pub async fn one<T: FromRow>(self, executor: impl Executor<'_, Database = Any>) -> Result<T> {
        Ok(self.first(executor).await?.ok_or(sqlx::Error::RowNotFound)?)
    }

    /// Streams rows to a fast consumer.
    pub fn rows<T: FromRow>(self, executor: &AnyPool) -> impl Stream<Item = Result<T>> {
        self.query().fetch(executor).map(|row| T::from_row(&row?))
    }

    /// Streams rows to a slow consumer. An open query blocks PostgreSQL's vacuum and slows
    /// dispatch, so there the result is first materialised in a cursor.
    pub fn stream<T: FromRow>(self, store: &Store) -> impl Stream<Item = Result<T>> {
        let rows = match store.embedded {
            true => self.query().fetch(&store.reader).err_into().boxed(),
            false => stream::once(self.via_cursor(&store.reader)).try_flatten().boxed(),
        };
        rows.map(|row| T::from_row(&row?))
    }

    async fn via_cursor(self, pool: &AnyPool) -> Result<impl Stream<Item = Result<AnyRow>>> {
        let mut connection = pool.acquire().await?;
        connection.close_on_drop();
        let text = format!("DECLARE slow NO SCROLL CURSOR WITH HOLD FOR {}", self.text);
        Self { text, ..self }.run(&mut *connection).await?;
        let batches = stream::try_unfold(connection, |mut connection| async move {
            let rows = sql!("FETCH 4096 FROM slow").query().fetch_all(&mut *connection).await?;
            let is_more = !rows.is_empty();
            Ok::<_, StoreError>(is_more.then(|| (stream::iter(rows).map(Ok), connection)))
        });
        Ok(batches.try_flatten())
    }

    fn query(self) -> Query<'static, Any, AnyArguments> {
        let query = sqlx::query(AssertSqlSafe(self.text));
        self.values.into_iter().fold(query, |query, value| match value {
            Value::Integer(number) => query.bind(number),
            Value::Real(number) => query.bind(number),
            // PostgreSQL rejects NUL in text, and a failed write would stall the leader.
            Value::Text(text) => query.bind(text.map(|text| {
                if text.contains('\0') { text.replace('\0', "\u{FFFD}") } else { text }
            })),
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
    insert_with::<R>(connection, table, records, &[], conflict).await
}

/// As [`insert`], with further columns that are the same in every row.
pub(crate) async fn insert_with<R: Record + Sync>(
    connection: &mut AnyConnection,
    table: &str,
    records: &[impl Borrow<R> + Sync],
    shared: &[(&str, Value)],
    conflict: &str,
) -> Result<u64> {
    let columns: Vec<&str> =
        shared.iter().map(|column| column.0).chain(R::COLUMNS.to_vec()).collect();
    // SQLite finds a numbered parameter by searching them all, which is quadratic in a batch.
    let is_numbered = connection.backend_name() != "SQLite";
    let text = |rows: usize| {
        let placeholder =
            |number: usize| if is_numbered { format!("${}", number + 1) } else { "?".to_owned() };
        let rows = (0..rows).map(|row| {
            let numbers = row * columns.len()..(row + 1) * columns.len();
            format!("({})", Vec::from_iter(numbers.map(placeholder)).join(", "))
        });
        let (columns, rows) = (columns.join(", "), Vec::from_iter(rows).join(", "));
        format!("INSERT INTO {table} ({columns}) VALUES {rows} {conflict}")
    };
    let (batched, rest) = records.split_at(records.len() - records.len() % BATCH_SIZE);
    let mut changed = 0;
    for (records, size) in [(batched, BATCH_SIZE), (rest, 1)] {
        let Some(text) = (!records.is_empty()).then(|| text(size)) else { continue };
        for group in records.chunks(size) {
            let mut values = Vec::with_capacity(size * columns.len());
            for record in group {
                values.extend(shared.iter().map(|column| column.1.clone()));
                values.append(&mut record.borrow().values());
            }
            changed += Statement::new(&text, values).run(&mut *connection).await?;
        }
    }
    Ok(changed)
}

/// PostgreSQL refuses a statement that writes one row twice.
pub(crate) fn dedup_keep_last<R, K: Ord>(records: Vec<R>, key: impl Fn(&R) -> K) -> Vec<R> {
    let by_key: BTreeMap<K, R> = records.into_iter().map(|record| (key(&record), record)).collect();
    by_key.into_values().collect()
}
