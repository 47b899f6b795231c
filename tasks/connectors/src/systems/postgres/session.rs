//! Sessions on PostgreSQL.

use std::collections::HashSet;
use std::io::Write;
use std::rc::Rc;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use jiff::tz::TimeZone;
use landfall_connections::Target;
use landfall_spec::sql::{Dialect, Statement, StatementKind};
use sqlx::postgres::{PgConnectOptions, PgConnection, PgQueryResult, PgRow, PgSslMode, PgTypeInfo};
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, Executor, Row as _, TypeInfo};

use super::native_types::check_native_types;
use super::profile::PROFILE;
use super::transactions::{export_snapshot, postgres_transactions};
use super::zone::NamedZone;
use crate::database::{
    BoxedSession, CancelHandle, Database, Insertion, Profile, QueryEvent, QueryEvents, Session,
    SessionPurpose, SessionZone, ShareSnapshot, SqlFuture, Transaction, Utc, bad_value,
    column_list, describe, query_events,
};
use crate::{Cell, Column, ColumnType, Result, Row, ValueOrigin};

struct PostgresSession {
    connection: PgConnection,
    prepared: usize,
    last_sql: String,
    /// Whether to strip `+00` from timestamps, since other databases reject offsets.
    drops_offsets: bool,
    /// Sequences that the user may not advance, and that a warning has been logged for.
    warned_sequences: HashSet<String>,
}

pub struct Postgres;

impl Database for Postgres {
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
        vec![Cell::Text(Dialect::Postgres.table(name))]
    }

    fn open_transactions<'a>(
        &self,
        session: &'a mut (dyn Session + 'static),
    ) -> LocalBoxFuture<'a, Option<Vec<Transaction>>> {
        Box::pin(postgres_transactions(session))
    }

    fn snapshot_sharing(&self, _: &[String]) -> Result<ShareSnapshot, &'static str> {
        Ok(|sessions, _, _| Box::pin(export_snapshot(sessions).map(Ok)))
    }

    fn session_zone(&self, zone: &TimeZone, _: &str) -> SessionZone {
        match zone.iana_name() {
            Some(name) => Rc::new(NamedZone(name.to_owned())),
            None => Rc::new(Utc),
        }
    }
}

async fn connect(target: &Target, purpose: SessionPurpose<'_>) -> sqlx::Result<BoxedSession> {
    let mut options: PgConnectOptions = target.url.parse()?;
    if let Some(password) = &target.password {
        options = options.password(password.expose());
    }
    if options.get_application_name().is_none() {
        options = options.application_name("landfall");
    }
    let needs_binding = target.option("channel_binding").is_some_and(|value| value == "require");
    if needs_binding && !matches!(options.get_ssl_mode(), PgSslMode::VerifyFull) {
        let advice = "`channel_binding` is not supported; set `sslmode=verify-full`, which also \
                      proves who the server is";
        return Err(sqlx::Error::Configuration(advice.into()));
    }
    // PgBouncer refuses this setting as a parameter of the login.
    let mut connection = options.extra_float_digits(None).connect().await?;
    connection.execute("SET extra_float_digits = 3").await?;
    if let SessionPurpose::Statements(zone) = purpose {
        let setting = sqlx::query("SELECT set_config('TimeZone', $1, false)").bind(zone);
        connection.execute(setting).await?;
    } else {
        // Server-specific output styles could be misread by the other database.
        connection.execute("SET IntervalStyle = postgres; SET bytea_output = hex").await?;
    }
    // From version 14, this stops a query even when its task is killed without warning.
    let _ = connection.execute("SET client_connection_check_interval = '1s'").await;
    let drops_offsets = purpose == SessionPurpose::Source;
    Ok(Box::new(PostgresSession {
        connection,
        prepared: 0,
        last_sql: String::new(),
        drops_offsets,
        warned_sequences: HashSet::new(),
    }))
}

impl PostgresSession {
    /// Returns SQL that executes the statement with server-side type conversion. The driver
    /// supports only binary parameters, so this uses SQL `PREPARE` and passes the values as text in
    /// settings.
    async fn executable(&mut self, statement: &Statement) -> sqlx::Result<String> {
        if statement.values.is_empty() {
            return Ok(statement.sql.clone());
        }
        self.prepared += 1;
        let name = format!("landfall_{}", self.prepared);
        let declared: Vec<_> = statement.values.iter().map(type_as_literal).collect();
        let preparation = format!("PREPARE {name} ({}) AS {}", declared.join(", "), statement.sql);
        self.connection.execute(AssertSqlSafe(preparation)).await?;
        let sql = "
            SELECT format_type(type, -1), set_config('landfall.value_' || place, value, false)
            FROM pg_prepared_statements,
                unnest(parameter_types::oid[], $2) WITH ORDINALITY AS given (type, value, place)
            WHERE name = $1
            ORDER BY place";
        let texts: Vec<_> = statement.values.iter().map(Cell::text).collect();
        let query = sqlx::query_scalar::<_, String>(sql).bind(&name).bind(&texts);
        let types = query.fetch_all(&mut self.connection).await?;
        let arguments =
            types.iter().zip(&texts).zip(1..).map(|((kind, text), position)| match text {
                Some(_) => format!("current_setting('landfall.value_{position}')::{kind}"),
                None => "NULL".to_owned(),
            });
        Ok(format!("EXECUTE {name} ({})", arguments.collect::<Vec<_>>().join(", ")))
    }

    /// Binds each column of the rows as one array of text.
    async fn with_arrays(&mut self, sql: String, rows: &[Row]) -> sqlx::Result<Vec<PgRow>> {
        let mut query = sqlx::query(AssertSqlSafe(sql));
        for index in 0..rows.first().map_or(0, Vec::len) {
            let texts = rows.iter().map(|row| match &row[index] {
                Cell::Bytes(bytes) => Some(format!(r"\x{}", hex::encode(bytes))),
                cell => cell.text(),
            });
            query = query.bind(texts.collect::<Vec<_>>());
        }
        self.connection.fetch_all(query).await
    }

    /// Upserts rows. Rejects a row that would change an identity column, which cannot be updated.
    async fn upsert(&mut self, into: &Insertion<'_>, rows: &[Row]) -> sqlx::Result<()> {
        let Insertion { table, columns, on_conflict } = into;
        let (names, given) = (column_list(Dialect::Postgres, columns), unnested(columns));
        let mut sql =
            format!("INSERT INTO {table} ({names}) OVERRIDING SYSTEM VALUE {given} {on_conflict}");
        let identity = columns.iter().position(|column| column.origin == ValueOrigin::Identity);
        let Some(position) = identity else { return self.with_arrays(sql, rows).await.map(drop) };
        sql += &format!(" RETURNING {}::bigint", Dialect::Postgres.quote(&columns[position].name));
        let wanted: HashSet<_> = rows.iter().filter_map(|row| row[position].text()).collect();
        for stored in self.with_arrays(sql, rows).await? {
            let stored = stored.try_get::<i64, _>(0)?.to_string();
            if !wanted.contains(&stored) {
                return Err(bad_value(format!(
                    "column `{}` is GENERATED ALWAYS AS IDENTITY, so its {stored} cannot be updated \
                     to the source's value: make it BY DEFAULT, or leave it out of `columns`",
                    columns[position].name
                )));
            }
        }
        Ok(())
    }

    /// Advances each column's sequence past the given values, so that later inserts do not collide
    /// with them. MySQL and SQLite do this automatically.
    async fn advance_sequences(&mut self, into: &Insertion<'_>, rows: &[Row]) -> sqlx::Result<()> {
        for (position, column) in into.columns.iter().enumerate() {
            if !matches!(column.origin, ValueOrigin::Sequence | ValueOrigin::Identity) {
                continue;
            }
            let values = rows.iter().filter_map(|row| match row[position] {
                Cell::Integer(value) => Some(value),
                _ => None,
            });
            let sql = "
                SELECT seqrelid::regclass::text, seqincrement > 0, seqmin, seqmax,
                    has_sequence_privilege(seqrelid, 'UPDATE') AND has_sequence_privilege(seqrelid, 'SELECT')
                FROM pg_sequence
                WHERE seqrelid = pg_get_serial_sequence($1, $2)::regclass";
            let query = sqlx::query_as::<_, (String, bool, i64, i64, bool)>(sql);
            let found =
                query.bind(into.table).bind(&column.name).fetch_optional(&mut self.connection);
            let Some((name, ascends, min, max, is_allowed)) = found.await? else { continue };
            let values = values.filter(|value| (min..=max).contains(value));
            let (edge, behind) = if ascends { (values.max(), "<=") } else { (values.min(), ">=") };
            if !is_allowed {
                if self.warned_sequences.insert(name.clone()) {
                    println!(
                        "the sequence {name} is not moved: that needs SELECT and UPDATE on it"
                    );
                }
            } else if let Some(edge) = edge {
                let sql = format!(
                    "SELECT setval($1::regclass, $2) FROM {name} WHERE last_value {behind} $2"
                );
                self.connection
                    .execute(sqlx::query(AssertSqlSafe(sql)).bind(&name).bind(edge))
                    .await?;
            }
        }
        Ok(())
    }
}

impl Session for PostgresSession {
    fn run<'a>(&'a mut self, statement: &'a Statement) -> SqlFuture<'a, QueryEvents<'a>> {
        async {
            if let (StatementKind::Load, [Cell::Text(rows)]) =
                (statement.kind, &statement.values[..])
            {
                let mut copy = self.connection.copy_in_raw(&statement.sql).await?;
                copy.send(rows.as_bytes()).await?;
                let done = Ok(QueryEvent::Done(copy.finish().await?));
                return Ok(Box::pin(futures_util::stream::iter([done])) as QueryEvents<'a>);
            }
            self.last_sql = self.executable(statement).await?;
            let stream = self.connection.fetch_many(AssertSqlSafe(self.last_sql.clone()));
            let drops_offsets = self.drops_offsets;
            let cell = move |row: &PgRow, index, kind| cell(row, index, kind, drops_offsets);
            Ok(query_events(stream, PgQueryResult::rows_affected, kind, cell))
        }
        .boxed_local()
    }

    fn columns<'a>(&'a mut self, _: &'a Statement) -> SqlFuture<'a, Vec<Column>> {
        describe(&mut self.connection, &self.last_sql, kind).boxed_local()
    }

    fn describe<'a>(&'a mut self, statement: &'a Statement) -> SqlFuture<'a, Vec<Column>> {
        async {
            let sql = self.executable(statement).await?;
            describe(&mut self.connection, &sql, kind).await
        }
        .boxed_local()
    }

    fn prepare_only<'a>(&'a mut self, statement: &'a Statement) -> SqlFuture<'a, Vec<Column>> {
        describe(&mut self.connection, &statement.sql, kind).boxed_local()
    }

    fn insert<'a>(&'a mut self, into: &'a Insertion<'a>, rows: &'a [Row]) -> SqlFuture<'a, ()> {
        async move {
            let Insertion { table, columns, on_conflict } = into;
            let names = column_list(Dialect::Postgres, columns);
            check_native_types(&mut self.connection, columns, rows).await?;
            self.advance_sequences(into, rows).await?;
            if !on_conflict.is_empty() {
                return self.upsert(into, rows).await;
            }
            let sql = format!("COPY {table} ({names}) FROM STDIN");
            let mut copy = self.connection.copy_in_raw(&sql).await?;
            // Send small chunks, so that the server works on one while the next is encoded.
            for chunk in rows.chunks(512) {
                copy.send(copy_text(chunk)).await?;
            }
            copy.finish().await.map(drop)
        }
        .boxed_local()
    }

    fn delete<'a>(&'a mut self, from: &'a Insertion<'a>, keys: &'a [Row]) -> SqlFuture<'a, ()> {
        let (names, given) = (column_list(Dialect::Postgres, from.columns), unnested(from.columns));
        let sql = format!("DELETE FROM {} WHERE ({names}) IN ({given})", from.table);
        self.with_arrays(sql, keys).map(|deleted| deleted.map(drop)).boxed_local()
    }

    fn cancel_handle(&mut self) -> SqlFuture<'_, Option<CancelHandle>> {
        const IDENTITY: &str = "pid || ' ' || extract(epoch FROM backend_start)";
        async {
            let sql =
                format!("SELECT {IDENTITY} FROM pg_stat_activity WHERE pid = pg_backend_pid()");
            let row = self.connection.fetch_one(AssertSqlSafe(sql)).await?;
            let identity = row.try_get::<Option<&str>, _>(0)?.map_or(Cell::Null, Cell::from);
            let [find, end] = ["pid", "pg_terminate_backend(pid)"].map(|what| {
                let sql = format!("SELECT {what} FROM pg_stat_activity WHERE {IDENTITY} = $1");
                Statement::with_values(sql, vec![identity.clone()])
            });
            Ok(Some(CancelHandle { find, end }))
        }
        .boxed_local()
    }

    fn database(&self) -> &'static dyn Database {
        &Postgres
    }

    fn close(self: Box<Self>) -> SqlFuture<'static, ()> {
        self.connection.close().boxed_local()
    }
}

/// Returns the type that the value would have as a literal.
fn type_as_literal(value: &Cell) -> &'static str {
    match value {
        Cell::Flag(_) => "boolean",
        Cell::Integer(number) if i32::try_from(*number).is_ok() => "integer",
        Cell::Integer(_) => "bigint",
        Cell::Real(_) | Cell::Decimal(_) => "numeric",
        Cell::Null | Cell::Text(_) | Cell::Bytes(_) => "unknown",
    }
}

/// Returns a query that unnests columns bound as text arrays.
fn unnested(columns: &[Column]) -> String {
    let list = |item: &dyn Fn(usize) -> String| {
        (1..=columns.len()).map(item).collect::<Vec<_>>().join(", ")
    };
    format!(
        "SELECT {} FROM unnest({}) AS given ({})",
        list(&|position| format!("c{position}::{}", columns[position - 1].type_name)),
        list(&|position| format!("${position}")),
        list(&|position| format!("c{position}")),
    )
}

/// Encodes rows in COPY's text format.
fn copy_text(rows: &[Row]) -> Vec<u8> {
    let mut out = Vec::with_capacity(64 << 10);
    // Without an early exit, the compiler can vectorise the scan.
    let is_special = |found, byte| found | matches!(byte, b'\\' | b'\t' | b'\n' | b'\r');
    for row in rows {
        for cell in row {
            match cell {
                Cell::Null => out.extend(b"\\N"),
                Cell::Flag(flag) => out.push(if *flag { b't' } else { b'f' }),
                Cell::Integer(number) => out.extend(itoa::Buffer::new().format(*number).as_bytes()),
                Cell::Real(number) => out.extend(zmij::Buffer::new().format(*number).as_bytes()),
                Cell::Bytes(bytes) => drop(write!(out, r"\\x{}", hex::encode(bytes))),
                Cell::Text(text) if text.bytes().fold(false, is_special) => {
                    let text = text.replace('\\', r"\\").replace('\t', r"\t");
                    out.extend(text.replace('\n', r"\n").replace('\r', r"\r").as_bytes());
                }
                Cell::Decimal(text) | Cell::Text(text) => out.extend(text.as_bytes()),
            }
            out.push(b'\t');
        }
        out.pop();
        out.push(b'\n');
    }
    out
}

fn kind(info: &PgTypeInfo) -> ColumnType {
    ColumnType::declared(info.name(), Dialect::Postgres)
}

fn cell(row: &PgRow, index: usize, kind: ColumnType, drops_offsets: bool) -> sqlx::Result<Cell> {
    let Some(text) = row.try_get_unchecked::<Option<&str>, _>(index)? else {
        return Ok(Cell::Null);
    };
    Ok(match kind {
        ColumnType::Boolean => Cell::Flag(text == "t"),
        ColumnType::Integer(_) => Cell::Integer(row.try_get_unchecked(index)?),
        ColumnType::Float | ColumnType::Double => Cell::real(text.parse().unwrap_or(f64::NAN)),
        ColumnType::Decimal(_) => Cell::Decimal(text.to_owned()),
        ColumnType::Bytes => Cell::Bytes(row.try_get_unchecked(index)?),
        ColumnType::Instant(_) if drops_offsets => text.trim_end_matches("+00").into(),
        _ => text.into(),
    })
}
