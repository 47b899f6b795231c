//! The record of appends to a warehouse, which stops a retry from writing rows twice.
//!
//! No transaction can hold both the rows and a receipt. So a copy records what it is about to
//! append, and a later attempt compares the staging table with the sink to see if it did.

use jiff::Timestamp;
use landfall_spec::json;
use landfall_spec::sql::Dialect;
use serde::{Deserialize, Serialize};

use crate::database::{AppendCheck, Session, Stage, StagedTable, beside, refusal};

pub(super) const APPEND_LOG: &str = "landfall_appends";
/// A checkpoint can be larger than a statement may be.
const MAX_PIECE_BYTES: usize = 100_000;

/// The records under one receipt key.
pub(super) struct AppendLog {
    dialect: Dialect,
    /// Quoted.
    table: String,
    key: String,
}

/// An append that is about to be published.
#[derive(Serialize, Deserialize)]
pub(super) struct PendingAppend {
    pub stage: Stage,
    /// The number of rows in the sink beforehand.
    pub rows_before: u64,
    pub is_refresh: bool,
    pub checkpoint: String,
}

type AnySession = dyn Session + 'static;

impl AppendLog {
    pub async fn open(
        session: &mut AnySession,
        table: &dyn StagedTable,
        sink: &str,
        key: String,
    ) -> sqlx::Result<Self> {
        let dialect = session.dialect();
        let name = beside(dialect, sink, APPEND_LOG);
        let quoted = dialect.table(&name);
        if session.table(&name).await?.is_empty() {
            let definition = table.append_log_definition();
            let created = session.execute(&format!("CREATE TABLE {quoted} {definition}")).await;
            // Another task may have created the table concurrently.
            if created.is_err() && session.table(&name).await?.is_empty() {
                created?;
            }
        }
        Ok(Self { dialect, table: quoted, key })
    }

    /// Returns the checkpoint of the last append that is known to be complete.
    pub async fn receipt(&self, session: &mut AnySession) -> sqlx::Result<String> {
        self.read(session, "done").await
    }

    pub async fn write_receipt(&self, session: &mut AnySession, body: &str) -> sqlx::Result<()> {
        self.write(session, "done", body).await
    }

    /// Returns the last append that was begun. It is over if its staging table is gone.
    pub async fn pending(&self, session: &mut AnySession) -> sqlx::Result<Option<PendingAppend>> {
        Ok(serde_json::from_str(&self.read(session, "pending").await?).ok())
    }

    pub async fn begin(
        &self,
        session: &mut AnySession,
        append: &PendingAppend,
    ) -> sqlx::Result<()> {
        self.write(session, "pending", &json(append)).await
    }

    /// Completes an interrupted append if any of its rows reached `sink`, and says whether they had.
    pub async fn settle(
        &self,
        session: &mut AnySession,
        table: &mut dyn StagedTable,
        sink: &str,
        append: &PendingAppend,
    ) -> sqlx::Result<bool> {
        let PendingAppend { stage, rows_before, checkpoint, .. } = append;
        let unknown = || {
            refusal(format!(
                "an append was interrupted, and it is not known how many of the rows in `{0}` \
                 reached `{sink}`; remove those that did, drop `{0}`, and run the task again",
                stage.name
            ))
        };
        let missing = match table.append_check(stage) {
            AppendCheck::Missing(rows) => session.count(&rows).await?,
            AppendCheck::Repeatable => return Ok(false),
            AppendCheck::Impossible => return Err(unknown()),
        };
        let staged = session.count(&self.dialect.table(&stage.name)).await?;
        let rows = session.count(&self.dialect.table(sink)).await?;
        match missing {
            0 if rows >= rows_before + staged => {}
            _ if missing == staged || missing > 0 && rows == *rows_before => return Ok(false),
            // An earlier run appended the same rows.
            0 if rows == *rows_before => return Ok(false),
            _ if rows + missing == rows_before + staged => table.append(stage, true).await?,
            _ => return Err(unknown()),
        }
        self.write_receipt(session, checkpoint).await.map(|()| true)
    }

    async fn read(&self, session: &mut AnySession, state: &str) -> sqlx::Result<String> {
        let rows = format!("{} WHERE name = '{}/{state}'", self.table, self.key);
        let query = format!(
            "SELECT body FROM {rows} AND serial = (SELECT max(serial) FROM {rows}) ORDER BY piece"
        );
        Ok(session.fetch_texts(&query).await?.concat())
    }

    /// A record that is cut short is not JSON, and so counts as none.
    async fn write(&self, session: &mut AnySession, state: &str, body: &str) -> sqlx::Result<()> {
        let (table, name) = (&self.table, format!("'{}/{state}'", self.key));
        let latest = format!("SELECT max(serial) FROM {table} WHERE name = {name}");
        let latest = session.fetch_texts(&latest).await?.concat().parse().unwrap_or(0_i64);
        // Two attempts must not choose the same number, and workers' clocks may differ.
        let serial = Timestamp::now().as_microsecond().max(latest + 1);
        let (mut rest, mut piece) = (body, 0);
        while !rest.is_empty() {
            let text;
            (text, rest) = rest.split_at(rest.floor_char_boundary(MAX_PIECE_BYTES));
            let values = format!("({name}, {serial}, {piece}, {})", self.dialect.string(text));
            session.execute(&format!("INSERT INTO {table} VALUES {values}")).await?;
            piece += 1;
        }
        // ClickHouse merges old records away. Not every catalog of Trino can delete them.
        if self.dialect == Dialect::Trino && latest > 0 {
            let old = format!("DELETE FROM {table} WHERE name = {name} AND serial < {serial}");
            let _ = session.execute(&old).await;
        }
        Ok(())
    }
}
