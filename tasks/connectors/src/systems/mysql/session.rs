//! Sessions on MySQL and MariaDB.

use std::borrow::Cow;
use std::rc::Rc;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use jiff::tz::TimeZone;
use landfall_connections::Target;
use landfall_spec::sql::{BACKSLASH_PLACEHOLDER, Dialect, Statement};
use sqlx::mysql::types::MySqlTime;
use sqlx::mysql::{
    MySqlConnectOptions, MySqlConnection, MySqlDatabaseError, MySqlQueryResult, MySqlRow,
    MySqlTypeInfo,
};
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, Decode, Executor, Row, TypeInfo};

use super::profile::PROFILE;
use super::transactions::{innodb_transactions, start_under_lock};
use super::zone::FixedOffset;
use crate::database::{
    BoxedSession, CancelHandle, Database, Profile, QueryEvents, Session, SessionPurpose,
    SessionZone, ShareSnapshot, SqlFuture, Transaction, bind, describe, is_data_error,
    query_events,
};
use crate::row::times;
use crate::{Cell, Column, ColumnType, Result};

const NO_COMMON_CIPHER: &str = "the server refused the TLS handshake, as MySQL 5.7 does when it has \
    only old ciphers; on a network that you trust, add `ssl-mode=disabled` to the URL";

struct MySqlSession {
    connection: MySqlConnection,
    /// Forces the binary protocol, since the text protocol loses the last digits of a FLOAT.
    always_prepares: bool,
}

pub struct MySql;

impl Database for MySql {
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
        vec![table.unwrap_or(name.trim()).into(), schema.map_or(Cell::Null, Cell::from)]
    }

    fn open_transactions<'a>(
        &self,
        session: &'a mut (dyn Session + 'static),
    ) -> LocalBoxFuture<'a, Option<Vec<Transaction>>> {
        Box::pin(async move {
            session.command("START TRANSACTION WITH CONSISTENT SNAPSHOT").await.ok()?;
            let open = innodb_transactions(session).await;
            session.command("COMMIT").await.ok().and(open)
        })
    }

    fn snapshot_sharing(&self, tables: &[String]) -> Result<ShareSnapshot, &'static str> {
        if tables.is_empty() {
            return Err("sharing a snapshot takes a lock, and a `query` names no table");
        }
        Ok(|sessions, tables, open| {
            Box::pin(async move {
                let mut locker = open.await?;
                let started = start_under_lock(&mut locker, sessions, tables).await;
                let _ = locker.close().await;
                Ok(started)
            })
        })
    }

    fn session_zone(&self, zone: &TimeZone, sql: &str) -> SessionZone {
        Rc::new(FixedOffset::new(zone, sql))
    }

    fn placeholder(&self, column: &Column) -> &'static str {
        match column.kind {
            // A number above the largest signed one is bound as text, whose bytes would be the bits.
            _ if column.type_name == "bit" => "CAST(CONCAT(?) AS UNSIGNED)",
            // With a bare parameter, MySQL's character set error would not name the column.
            ColumnType::Text(_) => "CONVERT(? USING utf8mb4)",
            _ => "?",
        }
    }

    fn upsert_clause(&self, _: &str, columns: &[(String, bool)]) -> String {
        let changes = columns.iter().map(|(name, is_key)| match is_key {
            // The key's case may change. A row matched by another index keeps its key.
            true => format!("{name} = IF({name} <=> VALUES({name}), VALUES({name}), {name})"),
            false => format!("{name} = VALUES({name})"),
        });
        format!("ON DUPLICATE KEY UPDATE {}", changes.collect::<Vec<_>>().join(", "))
    }

    fn is_data_error(&self, error: &sqlx::Error) -> bool {
        // Truncated data, and a value outside the column's character set.
        server_error(error).is_some_and(|error| matches!(error.number(), 1265 | 1366))
            || is_data_error(error)
    }

    fn is_session_gone(&self, error: &sqlx::Error) -> bool {
        server_error(error).is_some_and(|error| error.number() == 1094)
    }

    /// A syntax error at the end of the text quotes an empty remainder, in any locale.
    fn is_incomplete_statement(&self, error: &sqlx::Error) -> bool {
        server_error(error).is_some_and(|error| {
            let rest = error.message().find('\'').map(|at| &error.message()[at..]);
            error.number() == 1064 && rest.is_some_and(|rest| rest.starts_with("'' "))
        })
    }
}

async fn connect(target: &Target, purpose: SessionPurpose<'_>) -> sqlx::Result<BoxedSession> {
    let mut options: MySqlConnectOptions = target.url.parse()?;
    if let Some(password) = &target.password {
        options = options.password(password.expose());
    }
    // With the driver's defaults, statements would behave differently than in other clients.
    options = options.pipes_as_concat(false).no_engine_substitution(false);
    if !matches!(purpose, SessionPurpose::Statements(_)) {
        options = options.timezone("+00:00".to_owned());
    } else if !["timezone=", "time-zone="].iter().any(|key| target.url.contains(key)) {
        options = options.timezone(None);
    }
    let mut connection = options.connect().await.map_err(|error| {
        match error.to_string().contains("HandshakeFailure") {
            true => sqlx::Error::InvalidArgument(NO_COMMON_CIPHER.to_owned()),
            false => error,
        }
    })?;
    let setting = match purpose {
        SessionPurpose::Statements(_) => None,
        // Otherwise the server disconnects a reader that waits for a slow sink.
        SessionPurpose::Source => Some("SET net_write_timeout = 3600"),
        // Otherwise an oversized value is truncated, and an id of 0 is replaced.
        SessionPurpose::Sink => Some("SET sql_mode = 'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO'"),
    };
    if let Some(setting) = setting {
        connection.execute(setting).await?;
    }
    Ok(Box::new(MySqlSession { connection, always_prepares: purpose == SessionPurpose::Source }))
}

impl MySqlSession {
    /// Returns the SQL with each [`BACKSLASH_PLACEHOLDER`] escaped for the session's settings.
    async fn text<'a>(&mut self, statement: &'a Statement) -> sqlx::Result<Cow<'a, str>> {
        let sql = &statement.sql;
        if !sql.contains(BACKSLASH_PLACEHOLDER) {
            return Ok(sql.into());
        }
        let row = self.connection.fetch_one("SELECT @@sql_mode, @@character_set_client").await?;
        let (mode, charset): (&str, &str) = (row.try_get_unchecked(0)?, row.try_get_unchecked(1)?);
        let has_escapes = !mode.contains("NO_BACKSLASH_ESCAPES");
        // In these character sets a backslash can be the second byte of a character.
        let is_ambiguous = ["big5", "cp932", "gb18030", "gbk", "sjis"].contains(&charset);
        if is_ambiguous && !sql.is_ascii()
            || !has_escapes && sql.to_lowercase().contains("sql_mode")
        {
            let cause = "a backslash in a template's value cannot be quoted safely under this \
                         session's character set or `sql_mode`";
            return Err(sqlx::Error::InvalidArgument(cause.to_owned()));
        }
        Ok(sql.replace(BACKSLASH_PLACEHOLDER, if has_escapes { r"\\" } else { r"\" }).into())
    }
}

impl Session for MySqlSession {
    fn run<'a>(&'a mut self, statement: &'a Statement) -> SqlFuture<'a, QueryEvents<'a>> {
        async {
            let sql = self.text(statement).await?;
            let is_prepared = self.always_prepares || !statement.values.is_empty();
            let stream = match is_prepared {
                true => self.connection.fetch_many(bind::<sqlx::MySql>(&sql, &statement.values)),
                false => self.connection.fetch_many(AssertSqlSafe(sql.into_owned())),
            };
            let cell = move |row: &MySqlRow, index, kind| cell(row, index, kind, is_prepared);
            Ok(query_events(stream, MySqlQueryResult::rows_affected, kind, cell))
        }
        .boxed_local()
    }

    fn columns<'a>(&'a mut self, statement: &'a Statement) -> SqlFuture<'a, Vec<Column>> {
        async {
            let sql = self.text(statement).await?;
            describe(&mut self.connection, &sql, kind).await
        }
        .boxed_local()
    }

    fn command<'a>(&'a mut self, sql: &'a str) -> SqlFuture<'a, ()> {
        self.connection.execute(AssertSqlSafe(sql)).map(|done| done.map(drop)).boxed_local()
    }

    fn cancel_handle(&mut self) -> SqlFuture<'_, Option<CancelHandle>> {
        const SERVER: &str = "CONCAT(@@hostname, ':', @@port)";
        async {
            let identity = AssertSqlSafe(format!("SELECT CONNECTION_ID(), {SERVER}"));
            let row = self.connection.fetch_one(identity).await?;
            let (id, server): (u64, &str) = (row.try_get_unchecked(0)?, row.try_get_unchecked(1)?);
            // The process list cannot be read while any statement contains binary data.
            let find = format!("SELECT 1 FROM DUAL WHERE {SERVER} = ?");
            let find = Statement::with_values(find, vec![server.into()]);
            Ok(Some(CancelHandle { find, end: Statement::plain(format!("KILL {id}")) }))
        }
        .boxed_local()
    }

    fn database(&self) -> &'static dyn Database {
        &MySql
    }

    fn close(self: Box<Self>) -> SqlFuture<'static, ()> {
        self.connection.close().boxed_local()
    }
}

/// The driver omits precisions, and reports text with a binary collation as bytes.
fn kind(info: &MySqlTypeInfo) -> ColumnType {
    match ColumnType::declared(info.name(), Dialect::MySql) {
        ColumnType::Time(_) => ColumnType::Time(6),
        ColumnType::DateTime(_) => ColumnType::DateTime(6),
        ColumnType::Instant(_) => ColumnType::Instant(6),
        ColumnType::Bytes if <str as sqlx::Type<sqlx::MySql>>::compatible(info) => {
            ColumnType::Text(None)
        }
        ColumnType::Any => ColumnType::Bytes,
        ColumnType::Integer(_) if <u64 as sqlx::Type<sqlx::MySql>>::compatible(info) => {
            ColumnType::Integer(33)
        }
        other => other,
    }
}

/// Decodes a cell. Prepared statements use the binary protocol, and others the text protocol.
fn cell(row: &MySqlRow, index: usize, kind: ColumnType, is_binary: bool) -> sqlx::Result<Cell> {
    // The driver's NULL check is also true for the date 0000-00-00.
    let Ok(bytes) = <&[u8] as Decode<sqlx::MySql>>::decode(row.try_get_raw(index)?) else {
        return Ok(Cell::Null);
    };
    Ok(match kind {
        ColumnType::Decimal(_) => Cell::Decimal(String::from_utf8_lossy(bytes).into_owned()),
        ColumnType::Float => Cell::float(row.try_get_unchecked(index)?),
        ColumnType::Double => Cell::Real(row.try_get_unchecked(index)?),
        ColumnType::Date if is_binary => {
            let mut text = unpack_time(bytes);
            text.truncate(10);
            Cell::Text(text)
        }
        ColumnType::DateTime(_) | ColumnType::Instant(_) if is_binary => {
            Cell::Text(unpack_time(bytes))
        }
        // The driver's parser drops the sign of a time that is less than an hour below zero.
        ColumnType::Time(_) if !is_binary => {
            let mut text = String::from_utf8_lossy(bytes).into_owned();
            times::normalize_fraction(&mut text);
            Cell::Text(text)
        }
        ColumnType::Time(_) => {
            let time: MySqlTime = row.try_get_unchecked(index)?;
            let fields = [time.hours(), time.minutes().into(), time.seconds().into()];
            Cell::Text(times::duration(time.sign().is_negative(), fields, time.microseconds()))
        }
        ColumnType::Unsigned | ColumnType::Integer(33) => {
            Cell::unsigned(row.try_get_unchecked(index)?)
        }
        ColumnType::Integer(_) => Cell::Integer(row.try_get_unchecked(index)?),
        ColumnType::Bytes => Cell::Bytes(bytes.to_vec()),
        _ => Cell::from_text(bytes),
    })
}

/// Decodes a binary date and time: a length, then the fields up to the last non-zero one.
fn unpack_time(bytes: &[u8]) -> String {
    let byte = |at: usize| bytes.get(at).copied().unwrap_or(0);
    let year = u16::from_le_bytes([byte(1), byte(2)]).into();
    let [month, day, hour, minute, second] = [3, 4, 5, 6, 7].map(|at| byte(at).into());
    let microseconds = u32::from_le_bytes([8, 9, 10, 11].map(byte));
    times::from_fields([year, month, day, hour, minute, second], microseconds)
}

fn server_error(error: &sqlx::Error) -> Option<&MySqlDatabaseError> {
    error.as_database_error()?.try_downcast_ref()
}
