//! SQLite, which runs inside the task's own process and so ends with it.

use std::time::Duration;

use futures_util::FutureExt;
use sqlx::sqlite::{SqliteConnectOptions, SqliteConnection, SqliteQueryResult, SqliteRow};
use sqlx::{ConnectOptions, Connection, Executor, Row, Sqlite, TypeInfo, ValueRef};

use super::{CancelHandle, Dialect, QueryEvents, Session, SessionPurpose, SqlFuture, Statement};
use crate::{Cell, Column, ColumnType, Target};

pub async fn connect(
    target: &Target,
    purpose: SessionPurpose<'_>,
) -> sqlx::Result<Box<dyn Session>> {
    let mut options: SqliteConnectOptions = target.url.parse()?;
    let path = target.base.join(options.get_filename());
    if !target.url.contains(":memory:") {
        options = options.filename(&path);
    }
    let options = options
        .create_if_missing(matches!(purpose, SessionPurpose::Statements(_)))
        .busy_timeout(Duration::from_secs(600));
    let connection = options.connect().await.map_err(|error| {
        sqlx::Error::InvalidArgument(format!(
            "{}: {}",
            path.display(),
            super::error_message(&error)
        ))
    })?;
    Ok(Box::new(connection))
}

impl Session for SqliteConnection {
    fn run<'a>(&'a mut self, statement: &'a Statement) -> SqlFuture<'a, QueryEvents<'a>> {
        let stream = self.fetch_many(super::bind::<Sqlite>(&statement.sql, &statement.values));
        async { Ok(super::query_events(stream, SqliteQueryResult::rows_affected, |_| (), cell)) }
            .boxed_local()
    }

    fn columns<'a>(&'a mut self, statement: &'a Statement) -> SqlFuture<'a, Vec<Column>> {
        super::describe(self, &statement.sql, |kind| {
            ColumnType::declared(kind.name(), Dialect::Sqlite)
        })
        .boxed_local()
    }

    fn columns_query(&self, schema: Option<&str>, table: &str) -> Statement {
        let sql = "
            SELECT name, type, pk, type, CASE
                WHEN hidden THEN 'computed'
                WHEN pk AND upper(type) = 'INTEGER' AND sum(pk) OVER () = 1 THEN 'sequence'
            END
            FROM pragma_table_xinfo(?, ?)
            WHERE hidden <> 1
            ORDER BY cid";
        Statement::with_values(sql, vec![table.into(), schema.unwrap_or("main").into()])
    }

    fn cancel_handle(&mut self) -> SqlFuture<'_, Option<CancelHandle>> {
        async { Ok(None) }.boxed_local()
    }

    fn dialect(&self) -> Dialect {
        Dialect::Sqlite
    }

    fn close(self: Box<Self>) -> SqlFuture<'static, ()> {
        Connection::close(*self).boxed_local()
    }
}

fn cell(row: &SqliteRow, index: usize, (): ()) -> sqlx::Result<Cell> {
    let value = row.try_get_raw(index)?;
    Ok(match value.type_info().name() {
        _ if value.is_null() => Cell::Null,
        "INTEGER" => Cell::Integer(row.try_get_unchecked(index)?),
        "REAL" => Cell::real(row.try_get_unchecked(index)?),
        "BLOB" => Cell::Bytes(row.try_get_unchecked(index)?),
        _ => Cell::from_text(row.try_get_unchecked(index)?),
    })
}
