//! MySQL and MariaDB.

use futures_util::FutureExt;
use sqlx::mysql::types::MySqlTime;
use sqlx::mysql::{MySqlConnectOptions, MySqlConnection, MySqlQueryResult, MySqlRow};
use sqlx::{
    AssertSqlSafe, Column, ConnectOptions, Connection, Decode, Executor, MySql, Row, Type, TypeInfo,
};

use super::{Cell, Dialect, Pending, Purpose, RemoteControl, Session, Statement, Steps, Target};

struct MySqlSession {
    connection: MySqlConnection,
    /// Rows that come as text lose the last digits of a FLOAT.
    always_prepares: bool,
}

pub async fn connect(target: &Target, purpose: Purpose<'_>) -> sqlx::Result<Box<dyn Session>> {
    let mut options: MySqlConnectOptions = target.url.parse()?;
    if let Some(password) = &target.password {
        options = options.password(password.expose());
    }
    // The driver's defaults would make statements mean something else than in other clients.
    options = options.pipes_as_concat(false).no_engine_substitution(false);
    if !matches!(purpose, Purpose::Statements(_)) {
        options = options.timezone("+00:00".to_owned());
    } else if !["timezone=", "time-zone="].iter().any(|key| target.url.contains(key)) {
        options = options.timezone(None);
    }
    let mut connection = options.connect().await?;
    let setting = match purpose {
        Purpose::Statements(_) => None,
        // The server gives up on a reader that a slow sink holds up.
        Purpose::Source => Some("SET net_write_timeout = 3600"),
        // Otherwise a value that does not fit is cut, and an id of 0 is replaced.
        Purpose::Sink => Some("SET sql_mode = 'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO'"),
    };
    if let Some(setting) = setting {
        connection.execute(setting).await?;
    }
    Ok(Box::new(MySqlSession { connection, always_prepares: purpose == Purpose::Source }))
}

impl Session for MySqlSession {
    fn run<'a>(&'a mut self, statement: &'a Statement) -> Pending<'a, Steps<'a>> {
        let is_prepared = self.always_prepares || !statement.values.is_empty();
        let stream = match is_prepared {
            true => self.connection.fetch_many(super::bind::<MySql>(statement)),
            false => self.connection.fetch_many(AssertSqlSafe(statement.sql.as_str())),
        };
        let cell = move |row: &MySqlRow, index| cell(row, index, is_prepared);
        async move { Ok(super::steps(stream, MySqlQueryResult::rows_affected, cell)) }.boxed_local()
    }

    fn columns<'a>(&'a mut self, statement: &'a Statement) -> Pending<'a, Vec<String>> {
        super::describe(&mut self.connection, &statement.sql).boxed_local()
    }

    fn catalogue(&self, schema: Option<&str>, table: &str) -> Statement {
        let sql = "
            SELECT CAST(column_name AS CHAR), CAST(data_type AS CHAR), column_key = 'PRI'
            FROM information_schema.columns
            WHERE table_schema = COALESCE(?, DATABASE()) AND table_name = ?
            ORDER BY ordinal_position";
        Statement::with_values(sql, vec![schema.map_or(Cell::Null, Cell::from), table.into()])
    }

    fn remote_control(&mut self) -> Pending<'_, Option<RemoteControl>> {
        const SERVER: &str = "CONCAT(@@hostname, ':', @@port)";
        async {
            let identity = AssertSqlSafe(format!("SELECT CONNECTION_ID(), {SERVER}"));
            let row = self.connection.fetch_one(identity).await?;
            let (id, server): (u64, &str) = (row.try_get_unchecked(0)?, row.try_get_unchecked(1)?);
            let find = format!(
                "SELECT 1 FROM information_schema.processlist WHERE id = {id} AND {SERVER} = ?"
            );
            let find = Statement::with_values(find, vec![server.into()]);
            Ok(Some(RemoteControl { find, end: Statement::plain(format!("KILL {id}")) }))
        }
        .boxed_local()
    }

    fn dialect(&self) -> Dialect {
        Dialect::MySql
    }

    fn close(self: Box<Self>) -> Pending<'static, ()> {
        self.connection.close().boxed_local()
    }
}

/// A prepared statement's rows are packed, and any other's are text.
fn cell(row: &MySqlRow, index: usize, is_packed: bool) -> sqlx::Result<Cell> {
    // The driver's own test for NULL also holds for the date 0000-00-00.
    let Ok(bytes) = <&[u8] as Decode<MySql>>::decode(row.try_get_raw(index)?) else {
        return Ok(Cell::Null);
    };
    let kind = row.column(index).type_info();
    Ok(match kind.name() {
        "DECIMAL" => Cell::Decimal(row.try_get_unchecked(index)?),
        "FLOAT" => Cell::Decimal(row.try_get_unchecked::<f32, _>(index)?.to_string()),
        "DOUBLE" => Cell::Real(row.try_get_unchecked(index)?),
        "DATE" if is_packed => Cell::Text(unpack_time(bytes)[..10].to_owned()),
        "DATETIME" | "TIMESTAMP" if is_packed => Cell::Text(unpack_time(bytes)),
        "TIME" => Cell::Text(duration(row.try_get_unchecked(index)?)),
        "DATE" | "DATETIME" | "TIMESTAMP" | "JSON" | "ENUM" | "SET" => Cell::from_text(bytes),
        name if name == "BIT" || <u64 as Type<MySql>>::compatible(kind) => {
            let number: u64 = row.try_get_unchecked(index)?;
            i64::try_from(number).map_or_else(|_| Cell::Decimal(number.to_string()), Cell::Integer)
        }
        _ if <i64 as Type<MySql>>::compatible(kind) => Cell::Integer(row.try_get_unchecked(index)?),
        _ if <str as Type<MySql>>::compatible(kind) => Cell::from_text(bytes),
        _ => Cell::Bytes(bytes.to_vec()),
    })
}

/// A length, and then as many of the fields as are not zero.
fn unpack_time(bytes: &[u8]) -> String {
    let byte = |at: usize| bytes.get(at).copied().unwrap_or(0);
    let year = u16::from_le_bytes([byte(1), byte(2)]);
    let [month, day, hour, minute, second] = [3, 4, 5, 6, 7].map(byte);
    let fraction = fraction(u32::from_le_bytes([8, 9, 10, 11].map(byte)));
    format!("{year:04}-{month:02}-{day:02} {hour:02}:{minute:02}:{second:02}{fraction}")
}

fn duration(time: MySqlTime) -> String {
    let sign = if time.sign().is_negative() { "-" } else { "" };
    let (hours, minutes, seconds) = (time.hours(), time.minutes(), time.seconds());
    format!("{sign}{hours:02}:{minutes:02}:{seconds:02}{}", fraction(time.microseconds()))
}

fn fraction(microseconds: u32) -> String {
    if microseconds == 0 { String::new() } else { format!(".{microseconds:06}") }
}
