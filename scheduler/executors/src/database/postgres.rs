//! PostgreSQL.

use futures_util::FutureExt;
use sqlx::error::DatabaseError;
use sqlx::postgres::{PgConnectOptions, PgConnection, PgDatabaseError, PgQueryResult, PgRow};
use sqlx::{AssertSqlSafe, Column, ConnectOptions, Connection, Executor, Row, TypeInfo};

use super::{
    Cell, Dialect, Insertion, Pending, Purpose, RemoteControl, Session, Statement, Steps, Target,
};

const UNDETERMINED_TYPE: &str = "42P18";

struct PostgresSession {
    connection: PgConnection,
    prepared: usize,
    last_sql: String,
    /// Other databases do not take an offset, not even that of UTC.
    drops_offsets: bool,
}

pub async fn connect(target: &Target, purpose: Purpose<'_>) -> sqlx::Result<Box<dyn Session>> {
    let mut options: PgConnectOptions = target.url.parse()?;
    if let Some(password) = &target.password {
        options = options.password(password.expose());
    }
    if options.get_application_name().is_none() {
        options = options.application_name("landfall");
    }
    let mut connection = options.connect().await?;
    if let Purpose::Statements(zone) = purpose {
        let setting = sqlx::query("SELECT set_config('TimeZone', $1, false)").bind(zone);
        connection.execute(setting).await?;
    }
    // From version 14, this stops a query even when its task is killed without warning.
    let _ = connection.execute("SET client_connection_check_interval = '1s'").await;
    let drops_offsets = purpose == Purpose::Source;
    Ok(Box::new(PostgresSession {
        connection,
        prepared: 0,
        last_sql: String::new(),
        drops_offsets,
    }))
}

impl PostgresSession {
    /// The driver sends parameters, and then reads results, only in the binary form of each type.
    /// So the statement is prepared in SQL, its values are bound as text into settings, and the
    /// server converts them. Returns the SQL that executes it.
    async fn prepare(&mut self, statement: &Statement) -> sqlx::Result<String> {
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
        let arguments = types.iter().zip(&texts).zip(1..).map(|((kind, text), place)| match text {
            Some(_) => format!("current_setting('landfall.value_{place}')::{kind}"),
            None => "NULL".to_owned(),
        });
        Ok(format!("EXECUTE {name} ({})", arguments.collect::<Vec<_>>().join(", ")))
    }
}

impl Session for PostgresSession {
    fn run<'a>(&'a mut self, statement: &'a Statement) -> Pending<'a, Steps<'a>> {
        async {
            self.last_sql = match statement.values.is_empty() {
                true => statement.sql.clone(),
                false => self.prepare(statement).await?,
            };
            let stream = self.connection.fetch_many(AssertSqlSafe(self.last_sql.clone()));
            let drops_offsets = self.drops_offsets;
            let cell = move |row: &PgRow, index| cell(row, index, drops_offsets);
            Ok(super::steps(stream, PgQueryResult::rows_affected, cell))
        }
        .boxed_local()
    }

    fn columns<'a>(&'a mut self, _: &'a Statement) -> Pending<'a, Vec<String>> {
        super::describe(&mut self.connection, &self.last_sql).boxed_local()
    }

    fn rehearse<'a>(&'a mut self, statement: &'a Statement) -> Pending<'a, Vec<String>> {
        super::describe(&mut self.connection, &statement.sql).boxed_local()
    }

    fn catalogue(&self, schema: Option<&str>, table: &str) -> Statement {
        let sql = "
            SELECT attname, format_type(atttypid, -1), (
                SELECT count(*) FROM pg_constraint
                WHERE conrelid = attrelid AND contype = 'p' AND attnum = ANY (conkey)
            )
            FROM pg_attribute
            WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped
            ORDER BY attnum";
        let parts = schema.into_iter().chain([table]).map(|part| Dialect::Postgres.quote(part));
        Statement::with_values(sql, vec![Cell::Text(parts.collect::<Vec<_>>().join("."))])
    }

    /// Each column goes as one array of text, which the server converts to the column's type.
    fn insert<'a>(&'a mut self, into: &'a Insertion<'a>, rows: Vec<Vec<Cell>>) -> Pending<'a, ()> {
        async move {
            let list = |item: &dyn Fn(usize) -> String| {
                (1..=into.columns.len()).map(item).collect::<Vec<_>>().join(", ")
            };
            let sql = format!(
                "INSERT INTO {} ({}) OVERRIDING SYSTEM VALUE
                 SELECT {} FROM unnest({}) AS given ({}) {}",
                into.table,
                Dialect::Postgres.names(into.columns.iter().copied()),
                list(&|place| format!("c{place}::{}", into.columns[place - 1].type_name)),
                list(&|place| format!("${place}")),
                list(&|place| format!("c{place}")),
                into.on_conflict,
            );
            let mut query = sqlx::query(AssertSqlSafe(sql));
            for (index, column) in into.columns.iter().enumerate() {
                let texts = rows.iter().map(|row| match (&row[index], column.type_name.as_str()) {
                    (Cell::Bytes(bytes), "bytea") => Ok(Some(format!("\\x{}", hex::encode(bytes)))),
                    (Cell::Text(text), "bytea") => Ok(Some(format!("\\x{}", hex::encode(text)))),
                    (Cell::Bytes(bytes), _) => String::from_utf8(bytes.clone()).map(Some),
                    (cell, _) => Ok(cell.text()),
                });
                query = query.bind(texts.collect::<Result<Vec<_>, _>>().map_err(|_| {
                    let name = &column.name;
                    sqlx::Error::InvalidArgument(format!("column `{name}` cannot hold binary data"))
                })?);
            }
            self.connection.execute(query).await.map(drop)
        }
        .boxed_local()
    }

    fn remote_control(&mut self) -> Pending<'_, Option<RemoteControl>> {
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
            Ok(Some(RemoteControl { find, end }))
        }
        .boxed_local()
    }

    fn dialect(&self) -> Dialect {
        Dialect::Postgres
    }

    fn close(self: Box<Self>) -> Pending<'static, ()> {
        self.connection.close().boxed_local()
    }
}

/// The type that the value would have if it were written in the statement.
fn type_as_literal(value: &Cell) -> &'static str {
    match value {
        Cell::Flag(_) => "boolean",
        Cell::Integer(number) if i32::try_from(*number).is_ok() => "integer",
        Cell::Integer(_) => "bigint",
        Cell::Real(_) | Cell::Decimal(_) => "numeric",
        Cell::Null | Cell::Text(_) | Cell::Bytes(_) => "unknown",
    }
}

fn cell(row: &PgRow, index: usize, drops_offsets: bool) -> sqlx::Result<Cell> {
    let Some(text) = row.try_get_unchecked::<Option<&str>, _>(index)? else {
        return Ok(Cell::Null);
    };
    Ok(match row.column(index).type_info().name() {
        "BOOL" => Cell::Flag(text == "t"),
        "INT2" | "INT4" | "INT8" => Cell::Integer(row.try_get_unchecked(index)?),
        "FLOAT4" | "FLOAT8" => {
            // SQLite would store a NaN as NULL.
            let finite = text.parse().ok().filter(|number: &f64| number.is_finite());
            finite.map_or_else(|| Cell::Decimal(text.to_owned()), Cell::Real)
        }
        "NUMERIC" => Cell::Decimal(text.to_owned()),
        "BYTEA" => Cell::Bytes(row.try_get_unchecked(index)?),
        "TIMESTAMPTZ" if drops_offsets => text.trim_end_matches("+00").into(),
        _ => text.into(),
    })
}

/// The message with its detail and hint, if the error is PostgreSQL's.
pub fn explain(error: &(dyn DatabaseError + 'static)) -> Option<String> {
    let error = error.try_downcast_ref::<PgDatabaseError>()?;
    let advice = (error.code() == UNDETERMINED_TYPE)
        .then_some("give the template's value a type, as in `{{ ds }}::text`");
    let parts = [Some(error.message()), error.detail(), advice.or(error.hint())];
    Some(parts.into_iter().flatten().collect::<Vec<_>>().join("; "))
}
