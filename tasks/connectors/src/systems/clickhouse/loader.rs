//! Sends rows to a staging table in large batches, each while the next is being filled.

use std::rc::Rc;

use landfall_spec::sql::Dialect;
use tokio::task::JoinHandle;

use super::client::{Client, send};
use super::composites::write_value;
use super::types::Type;
use crate::database::{Stage, refusal, transport_error};
use crate::{Column, Result, Row};

/// Each batch becomes a part that the server must merge. Two are in memory at a time.
const BATCH_BYTES: usize = 32 << 20;

pub struct Loader {
    client: Rc<Client>,
    insert: String,
    /// The columns that are written, with their indexes in a row.
    columns: Vec<(usize, Column, Type)>,
    batch: Vec<u8>,
    sending: Option<JoinHandle<sqlx::Result<()>>>,
}

impl Loader {
    pub fn new(
        client: Rc<Client>,
        stage: &Stage,
        columns: &[Column],
        is_old: bool,
    ) -> sqlx::Result<Self> {
        let written = columns.iter().enumerate().filter(|(_, column)| column.is_written());
        let typed = written.map(|(position, column)| match Type::parse(&column.declared, is_old) {
            Some(kind) => Ok((position, column.clone(), kind)),
            None => Err(refusal(format!(
                "column `{}` ({}) cannot be written without the risk of changing a value; copy \
                 into a String column",
                column.name, column.declared
            ))),
        });
        let (table, names) =
            (Dialect::ClickHouse.table(&stage.name), stage.column_list(Dialect::ClickHouse));
        let insert = format!("INSERT INTO {table} ({names}) FORMAT RowBinary");
        let columns = typed.collect::<sqlx::Result<_>>()?;
        Ok(Self { client, insert, columns, batch: Vec::new(), sending: None })
    }

    pub fn encode(&mut self, row: &Row) -> Result<()> {
        let start = self.batch.len();
        for (position, column, kind) in &self.columns {
            let cell = &row[*position];
            if let Err(reason) = write_value(&mut self.batch, kind, cell) {
                self.batch.truncate(start);
                return Err(column.rejection(cell.text().as_deref().unwrap_or("NULL"), reason));
            }
        }
        Ok(())
    }

    pub async fn send(&mut self, is_last: bool) -> sqlx::Result<()> {
        if self.batch.len() >= BATCH_BYTES || is_last && !self.batch.is_empty() {
            self.wait().await?;
            // The spare room takes the rows that pass the limit, so that the batch is not moved.
            let next = Vec::with_capacity(if is_last { 0 } else { BATCH_BYTES + BATCH_BYTES / 8 });
            let request =
                self.client.request(&self.client.id, std::mem::replace(&mut self.batch, next));
            let request = request.query(&[("query", &self.insert)]);
            self.sending = Some(tokio::spawn(async move {
                send(request).await?.bytes().await.map(drop).map_err(transport_error)
            }));
        }
        if is_last { self.wait().await } else { Ok(()) }
    }

    async fn wait(&mut self) -> sqlx::Result<()> {
        let Some(sending) = self.sending.take() else { return Ok(()) };
        sending.await.map_err(|error| refusal(error.to_string()))?
    }
}
