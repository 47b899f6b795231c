//! Sessions on a Trino cluster.

use std::rc::Rc;

use futures_util::future::LocalBoxFuture;
use futures_util::{StreamExt, TryStreamExt, stream};
use jiff::tz::TimeZone;
use landfall_connections::Target;
use landfall_spec::sql::{Dialect, Statement};

use super::client::{Client, Page};
use super::profile::{PROFILE, name_parts};
use super::table::Table;
use super::values::cell;
use crate::database::{
    BoxedSession, CancelHandle, CancelRequest, Database, NamedZoneSetting, Profile, QueryEvent,
    QueryEvents, Session, SessionPurpose, SessionZone, ShareSnapshot, SqlFuture, StagedTable,
    Transaction, with_literals,
};
use crate::row::column_names;
use crate::{Cell, Column, Result};

const DIALECT: Dialect = Dialect::Trino;

pub struct Trino;

struct TrinoSession {
    client: Rc<Client>,
    is_copy: bool,
    /// The columns of the latest statement's result.
    columns: Vec<Column>,
}

impl Database for Trino {
    fn profile(&self) -> &'static Profile {
        &PROFILE
    }

    fn connect<'a>(
        &self,
        target: &'a Target,
        purpose: SessionPurpose<'a>,
    ) -> SqlFuture<'a, BoxedSession> {
        Box::pin(async move {
            let zone =
                if let SessionPurpose::Statements(zone) = purpose { Some(zone) } else { None };
            let client = Client::new(target, zone.unwrap_or("UTC"))?;
            // This checks the login. It is cancelled before it starts, so it waits in no queue.
            client.start("SELECT 1").await?;
            let _ = client.cancel().await;
            Ok(Box::new(TrinoSession { client, is_copy: zone.is_none(), columns: Vec::new() }) as _)
        })
    }

    fn table_parameters(&self, name: &str) -> Vec<Cell> {
        name_parts(name).map(|part| part.map_or(Cell::Null, Cell::Text)).into()
    }

    fn open_transactions<'a>(
        &self,
        _: &'a mut (dyn Session + 'static),
    ) -> LocalBoxFuture<'a, Option<Vec<Transaction>>> {
        Box::pin(async { None })
    }

    fn snapshot_sharing(&self, _: &[String]) -> Result<ShareSnapshot, &'static str> {
        Err("Trino's sessions cannot share a snapshot")
    }

    fn session_zone(&self, zone: &TimeZone, _: &str) -> SessionZone {
        NamedZoneSetting::rules("SET TIME ZONE", zone)
    }
}

impl TrinoSession {
    /// Returns a page's rows, or none if they only hold the number of rows changed.
    fn events(&mut self, page: Page) -> Vec<sqlx::Result<QueryEvent>> {
        if let Some(columns) = page.columns.filter(|_| self.columns.is_empty()) {
            let columns = columns.into_iter();
            self.columns = columns
                .map(|column| Column::declared(column.name, &column.declared, DIALECT))
                .collect();
        }
        let names: Rc<[String]> = column_names(&self.columns).into();
        let rows = page.data.filter(|_| page.update_type.is_none()).unwrap_or_default();
        let events = rows.into_iter().map(|row| {
            let cells = row
                .iter()
                .zip(&self.columns)
                .map(|(json, column)| cell(json.get(), column, self.is_copy));
            Ok(QueryEvent::Row {
                columns: Rc::clone(&names),
                cells: cells.collect::<sqlx::Result<_>>()?,
            })
        });
        events.collect()
    }

    async fn columns_of(&mut self, sql: String) -> sqlx::Result<Vec<Column>> {
        self.command(&sql).await?;
        Ok(self.columns.clone())
    }
}

impl Session for TrinoSession {
    fn run<'a>(&'a mut self, statement: &'a Statement) -> SqlFuture<'a, QueryEvents<'a>> {
        Box::pin(async move {
            self.columns.clear();
            let first = self.client.start(&with_literals(DIALECT, statement)).await?;
            let pages =
                stream::try_unfold((self, Some(first), 0), |(this, page, count)| async move {
                    let Some(page) = page else { return Ok::<_, sqlx::Error>(None) };
                    let count = page.update_count.unwrap_or(count);
                    let mut events = this.events(page);
                    let next = this.client.next_page().await?;
                    events.extend(next.is_none().then_some(Ok(QueryEvent::Done(count))));
                    Ok(Some((stream::iter(events), (this, next, count))))
                });
            Ok(pages.try_flatten().boxed_local())
        })
    }

    fn columns<'a>(&'a mut self, _: &'a Statement) -> SqlFuture<'a, Vec<Column>> {
        Box::pin(async { Ok(self.columns.clone()) })
    }

    fn describe<'a>(&'a mut self, statement: &'a Statement) -> SqlFuture<'a, Vec<Column>> {
        Box::pin(
            self.columns_of(format!(
                "SELECT * FROM {} LIMIT 0",
                DIALECT.parenthesize(&statement.sql)
            )),
        )
    }

    fn prepare_only<'a>(&'a mut self, statement: &'a Statement) -> SqlFuture<'a, Vec<Column>> {
        Box::pin(self.columns_of(format!("EXPLAIN (TYPE VALIDATE) {}", statement.sql)))
    }

    fn cancel_handle(&mut self) -> SqlFuture<'_, Option<CancelHandle>> {
        Box::pin(async { Ok(None) })
    }

    fn cancel_request(&self) -> Option<CancelRequest> {
        let client = Rc::clone(&self.client);
        Some(Box::new(move || Box::pin(async move { client.cancel().await })))
    }

    fn staged_table(&self, table: &str) -> Option<Box<dyn StagedTable>> {
        Some(Box::new(Table::new(Rc::clone(&self.client), table)))
    }

    fn database(&self) -> &'static dyn Database {
        &Trino
    }

    fn close(self: Box<Self>) -> SqlFuture<'static, ()> {
        Box::pin(async move {
            let _ = self.client.cancel().await;
            if self.client.is_in_transaction() {
                self.client.run("ROLLBACK").await?;
            }
            Ok(())
        })
    }
}
