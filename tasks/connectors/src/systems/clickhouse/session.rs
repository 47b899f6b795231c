//! Sessions on a ClickHouse server.

use std::rc::Rc;
use std::sync::LazyLock;

use futures_util::future::LocalBoxFuture;
use futures_util::{StreamExt, stream};
use jiff::tz::TimeZone;
use landfall_connections::Target;
use landfall_spec::sql::{Dialect, Statement};
use regex::Regex;

use super::client::Client;
use super::profile::{OLD_PROFILE, PROFILE, READ_ONLY};
use super::results::{Instants, column};
use super::table::Table;
use crate::database::{
    BoxedSession, CancelHandle, Database, NamedZoneSetting, Profile, QueryEvent, QueryEvents,
    ServerError, Session, SessionPurpose, SessionZone, ShareSnapshot, SqlFuture, StagedTable,
    Transaction, refusal, with_literals,
};
use crate::{Cell, Column, Result};

const DIALECT: Dialect = Dialect::ClickHouse;
const SET_ZONE: &str = "SET session_timezone =";
const IS_READ_ONLY: &str = "164";

/// The table, the columns and the rest of an INSERT or a DELETE, after any comments.
static CHANGE: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r#"(?isx) ^ (?: \s | --[^\n]* | /\*.*?\*/ )*
        (?: INSERT \s+ INTO \s+ (?:TABLE\s+)? | DELETE \s+ FROM \s+ )
        ((?: [\w.] | `[^`]*` | "[^"]*" )+) \s* (?: \( ([^()]*) \) )? \s* (\w*) (.*)"#;
    Regex::new(pattern).expect("it is valid")
});

pub struct ClickHouse(&'static Profile);

pub static CURRENT: ClickHouse = ClickHouse(&PROFILE);
static OLD: ClickHouse = ClickHouse(&OLD_PROFILE);

struct ClickHouseSession {
    client: Rc<Client>,
    is_old: bool,
    is_copy: bool,
    last_columns: Vec<Column>,
}

impl Database for ClickHouse {
    fn profile(&self) -> &'static Profile {
        self.0
    }

    fn connect<'a>(
        &self,
        target: &'a Target,
        purpose: SessionPurpose<'a>,
    ) -> SqlFuture<'a, BoxedSession> {
        Box::pin(connect(target, purpose))
    }

    fn table_parameters(&self, name: &str) -> Vec<Cell> {
        let (database, table) = name.trim().split_once('.').unzip();
        vec![table.unwrap_or(name.trim()).into(), database.map_or(Cell::Null, Cell::from)]
    }

    fn open_transactions<'a>(
        &self,
        _: &'a mut (dyn Session + 'static),
    ) -> LocalBoxFuture<'a, Option<Vec<Transaction>>> {
        Box::pin(async { None })
    }

    fn snapshot_sharing(&self, _: &[String]) -> Result<ShareSnapshot, &'static str> {
        Err("ClickHouse's sessions cannot share a snapshot")
    }

    fn session_zone(&self, zone: &TimeZone, _: &str) -> SessionZone {
        NamedZoneSetting::rules(SET_ZONE, zone)
    }
}

async fn connect(target: &Target, purpose: SessionPurpose<'_>) -> sqlx::Result<BoxedSession> {
    let client = Client::new(target)?;
    let facts = client.rows("SELECT version(), timezone()").await?.concat();
    let [Cell::Text(version), Cell::Text(zone)] = &facts[..] else {
        return Err(refusal("the server does not answer as ClickHouse does"));
    };
    let is_old = version.split('.').next().and_then(|year| year.parse().ok()) < Some(22_u32);
    let is_copy = !matches!(purpose, SessionPurpose::Statements(_));
    client.instants.replace(match is_copy {
        true => Instants::ToUtc(TimeZone::get(zone).ok()),
        false => Instants::AsPrinted,
    });
    client.options.borrow_mut().push(match purpose {
        // The server would drop a batch that equals an earlier one.
        SessionPurpose::Sink => ("insert_deduplicate", "0".to_owned()),
        // Otherwise another server behind the same address would start a session with no settings.
        _ => ("session_check", "1".to_owned()),
    });
    match purpose {
        // The next task must see what an ALTER or an INSERT did.
        SessionPurpose::Statements(_) => {
            client.try_set("mutations_sync = 2").await?;
            client.try_set("insert_distributed_sync = 1").await?;
        }
        SessionPurpose::Source => {
            if client.try_set("date_time_output_format = 'iso'").await? {
                client.try_set("session_timezone = 'UTC'").await?;
            }
        }
        SessionPurpose::Sink => {
            client
                .try_set("insert_distributed_sync = 1, insert_allow_materialized_columns = 1")
                .await?;
            client.try_set("max_partitions_per_insert_block = 0, async_insert = 0").await?;
            client.try_set("deduplicate_insert = 'disable'").await?;
        }
    }
    let client = Rc::new(client);
    Ok(Box::new(ClickHouseSession { client, is_old, is_copy, last_columns: Vec::new() }))
}

impl ClickHouseSession {
    async fn describe_query(&self, sql: &str) -> sqlx::Result<Vec<Column>> {
        let rows =
            self.client.rows(&format!("DESCRIBE TABLE {}", DIALECT.parenthesize(sql))).await?;
        let text = |cell: &Cell| cell.text().unwrap_or_default();
        Ok(rows.iter().map(|row| column(text(&row[0]), &text(&row[1]))).collect())
    }

    /// Whether the error only says that one of our own settings does not apply.
    fn can_ignore(&self, sql: &str, error: &sqlx::Error) -> bool {
        let lacks_zones =
            self.is_copy && sql.starts_with(SET_ZONE) && error.as_database_error().is_some();
        if lacks_zones {
            println!("ClickHouse cannot change this session's time zone, so SQL uses the server's");
        }
        lacks_zones || sql == READ_ONLY && ServerError::has_code(error, IS_READ_ONLY)
    }
}

impl Session for ClickHouseSession {
    fn run<'a>(&'a mut self, statement: &'a Statement) -> SqlFuture<'a, QueryEvents<'a>> {
        Box::pin(async move {
            let sql = with_literals(DIALECT, statement);
            let reader = match self.client.query_as(&self.client.id, &sql).await {
                Err(error) if self.can_ignore(&sql, &error) => {
                    return Ok(stream::empty().boxed_local());
                }
                result => result?,
            };
            self.last_columns.clone_from(&reader.columns);
            let names: Rc<[String]> =
                reader.columns.iter().map(|column| column.name.clone()).collect();
            let events = stream::try_unfold(Some(Box::new(reader)), move |reader| {
                let columns = Rc::clone(&names);
                async move {
                    let Some(mut reader) = reader else { return Ok(None) };
                    Ok(Some(match reader.next().await? {
                        Some(cells) => (QueryEvent::Row { columns, cells }, Some(reader)),
                        None => (QueryEvent::Done(reader.written_rows), None),
                    }))
                }
            });
            Ok(events.boxed_local())
        })
    }

    fn columns<'a>(&'a mut self, _: &'a Statement) -> SqlFuture<'a, Vec<Column>> {
        Box::pin(async { Ok(self.last_columns.clone()) })
    }

    fn describe<'a>(&'a mut self, statement: &'a Statement) -> SqlFuture<'a, Vec<Column>> {
        Box::pin(self.describe_query(&statement.sql))
    }

    /// The server can describe only queries, so a change is checked as the queries that it implies.
    fn prepare_only<'a>(&'a mut self, statement: &'a Statement) -> SqlFuture<'a, Vec<Column>> {
        Box::pin(async move {
            let Some(parts) = CHANGE.captures(&statement.sql) else {
                return self.describe_query(&statement.sql).await;
            };
            let (table, word, rest) = (&parts[1], parts[3].to_uppercase(), &parts[4]);
            if table.eq_ignore_ascii_case("FUNCTION") {
                return Ok(Vec::new());
            }
            let columns = parts.get(2).map_or("1", |columns| columns.as_str());
            let head = format!("SELECT {columns}\nFROM {table}");
            let described = self.describe_query(&head).await?;
            match word.as_str() {
                "SELECT" | "WITH" => self.describe_query(&format!("{word}{rest}")).await,
                "WHERE" => self.describe_query(&format!("{head} WHERE{rest}")).await,
                _ => Ok(described),
            }
        })
    }

    fn cancel_handle(&mut self) -> SqlFuture<'_, Option<CancelHandle>> {
        let is_own = format!("query_id LIKE '{}-%'", self.client.id);
        let find = Statement::plain(format!("SELECT 1 FROM system.processes WHERE {is_own}"));
        let end = Statement::plain(format!("KILL QUERY WHERE {is_own} ASYNC"));
        Box::pin(async { Ok(Some(CancelHandle { find, end })) })
    }

    fn staged_table(&self, table: &str) -> Option<Box<dyn StagedTable>> {
        Some(Box::new(Table::new(Rc::clone(&self.client), table, self.is_old)))
    }

    fn database(&self) -> &'static dyn Database {
        if self.is_old { &OLD } else { &CURRENT }
    }

    /// The server keeps a session, with its temporary tables, until it times out.
    fn close(self: Box<Self>) -> SqlFuture<'static, ()> {
        for (name, value) in self.client.options.borrow_mut().iter_mut() {
            if *name == "session_timeout" {
                *value = "1".to_owned();
            }
        }
        Box::pin(async move { self.client.rows("SELECT 1").await.map(drop) })
    }
}
