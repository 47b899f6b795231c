//! Sessions on an SQLite file.

use std::future::ready;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use futures_util::{FutureExt, StreamExt, stream};
use landfall_connections::Target;
use landfall_spec::sql::{Dialect, Statement};
use sqlx::sqlite::{SqliteConnectOptions, SqliteConnection, SqliteQueryResult, SqliteRow};
use sqlx::{ConnectOptions, Connection, Executor, Row, TypeInfo, ValueRef};

use super::profile::PROFILE;
use crate::database::{
    BoxedSession, CancelHandle, Database, Profile, QueryEvent, QueryEvents, Session,
    SessionPurpose, ShareSnapshot, SqlFuture, Transaction, bind, describe, error_message,
    query_events,
};
use crate::{Cell, Column, ColumnType, Result};

pub struct Sqlite;

impl Database for Sqlite {
    fn profile(&self) -> &'static Profile {
        &PROFILE
    }

    fn connect<'a>(
        &self,
        target: &'a Target,
        purpose: SessionPurpose<'a>,
    ) -> SqlFuture<'a, BoxedSession> {
        Box::pin(connect(target, purpose))
    }

    fn table_parameters(&self, name: &str) -> Vec<Cell> {
        let (schema, table) = name.trim().split_once('.').unzip();
        vec![table.unwrap_or(name.trim()).into(), schema.unwrap_or("main").into()]
    }

    fn open_transactions<'a>(
        &self,
        _: &'a mut (dyn Session + 'static),
    ) -> LocalBoxFuture<'a, Option<Vec<Transaction>>> {
        // SQLite has one writer at a time, so rows commit in the order of their values.
        Box::pin(async move { Some(Vec::new()) })
    }

    fn snapshot_sharing(&self, _: &[String]) -> Result<ShareSnapshot, &'static str> {
        Err("SQLite's sessions cannot share a snapshot")
    }
}

async fn connect(target: &Target, purpose: SessionPurpose<'_>) -> sqlx::Result<BoxedSession> {
    let mut options: SqliteConnectOptions = target.url.parse()?;
    let path = target.base.join(options.get_filename());
    if !target.url.contains(":memory:") {
        options = options.filename(&path);
    }
    let options = options
        .create_if_missing(purpose != SessionPurpose::Source)
        .busy_timeout(Duration::from_secs(600));
    let connection = options.connect().await.map_err(|error| {
        sqlx::Error::InvalidArgument(format!("{}: {}", path.display(), error_message(&error)))
    })?;
    Ok(Box::new(connection))
}

impl Session for SqliteConnection {
    fn run<'a>(&'a mut self, statement: &'a Statement) -> SqlFuture<'a, QueryEvents<'a>> {
        // A statement that the driver has cached keeps its columns, even if its table has changed.
        let query = bind::<sqlx::Sqlite>(&statement.sql, &statement.values);
        let stream = self.fetch_many(query.persistent(!statement.values.is_empty()));
        let events = query_events(stream, SqliteQueryResult::rows_affected, |_| (), cell);
        async { Ok(fail_if_cut_short(events)) }.boxed_local()
    }

    fn columns<'a>(&'a mut self, statement: &'a Statement) -> SqlFuture<'a, Vec<Column>> {
        describe(self, &statement.sql, |kind| ColumnType::declared(kind.name(), Dialect::Sqlite))
            .boxed_local()
    }

    fn cancel_handle(&mut self) -> SqlFuture<'_, Option<CancelHandle>> {
        async { Ok(None) }.boxed_local()
    }

    fn database(&self) -> &'static dyn Database {
        &Sqlite
    }

    fn close(self: Box<Self>) -> SqlFuture<'static, ()> {
        Connection::close(*self).boxed_local()
    }
}

/// The driver's thread dies if another connection has added a column to a query's table since this
/// one read the schema. The result then just ends, and must not be taken for an empty one.
fn fail_if_cut_short(events: QueryEvents<'_>) -> QueryEvents<'_> {
    let mut is_done = false;
    let checked = events.map(Some).chain(stream::iter([None])).filter_map(move |event| {
        let was_done =
            std::mem::replace(&mut is_done, !matches!(event, Some(Ok(QueryEvent::Row { .. }))));
        let message = "the result was cut short, probably because its table was altered; try again";
        ready(
            event.or_else(|| {
                (!was_done).then(|| Err(sqlx::Error::InvalidArgument(message.to_owned())))
            }),
        )
    });
    checked.boxed_local()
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
