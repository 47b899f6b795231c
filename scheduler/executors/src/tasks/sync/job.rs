//! Streams rows from one database into another, in one transaction, in the task's own process.

use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};

use super::SyncMode;
use crate::built_in::Report;
use crate::database::{
    Cell, Dialect, Insertion, Purpose, Session, Sessions, Statement, Step, TableColumn, Target,
};
use crate::validation::did_you_mean;

/// A batch ends at whichever it reaches first. SQLite takes 32,766 parameters.
const BATCH_VALUES: usize = 10_000;
const BATCH_BYTES: usize = 1 << 20;

#[derive(Serialize, Deserialize)]
pub(crate) struct SyncJob {
    pub(super) source: Target,
    pub(super) query: Statement,
    pub(super) sink: Target,
    pub(super) table: String,
    pub(super) mode: SyncMode,
}

impl SyncJob {
    pub async fn run(&self, sessions: &mut Sessions, report: &mut Report) -> Result<(), String> {
        let writing = |error| self.sink.blame(&error);
        let mut source = sessions.open(&self.source, Purpose::Source).await?;
        let mut sink = sessions.open(&self.sink, Purpose::Sink).await?;
        let columns = sink.table(&self.table).await.map_err(writing)?;
        if columns.is_empty() {
            return Err(format!("`{}` has no table `{}`", self.sink.name, self.table));
        }
        if self.sink.dialect == Dialect::Sqlite && self.sink.url == self.source.url {
            // To write part of a transaction out, it would wait for our own reader.
            sink.execute("PRAGMA cache_spill = off").await.map_err(writing)?;
        }
        sink.begin().await.map_err(writing)?;
        let copied = match self.copy(&mut *source, &mut *sink, &columns).await {
            Ok(copied) => copied,
            Err(reason) => {
                let _ = sink.close().await;
                return Err(reason);
            }
        };
        let _ = source.close().await;
        sink.execute("COMMIT").await.map_err(writing)?;
        let _ = sink.close().await;
        println!("rows copied to `{}` on `{}`: {copied}", self.table, self.sink.name);
        report.rows = Some(copied);
        report.outputs.insert("rows".to_owned(), copied.to_string());
        Ok(())
    }

    async fn copy(
        &self,
        source: &mut dyn Session,
        sink: &mut (dyn Session + 'static),
        known: &[TableColumn],
    ) -> Result<u64, String> {
        let (reading, writing) = (|it| self.source.blame(&it), |it| self.sink.blame(&it));
        let table = self.sink.dialect.table(&self.table);
        let mut steps = source.run(&self.query).await.map_err(reading)?;
        let mut step = steps.try_next().await.map_err(reading)?;
        let (columns, on_conflict) = match &step {
            Some(Step::Row { columns, .. }) => self.arrange(columns, known)?,
            _ => Default::default(),
        };
        if self.mode == SyncMode::Replace {
            // Unlike TRUNCATE on MySQL, this is part of the transaction.
            sink.execute(&format!("DELETE FROM {table}")).await.map_err(writing)?;
        }
        let into = Insertion { table: &table, columns: &columns, on_conflict: &on_conflict };
        let (mut batch, mut size, mut copied) = (Vec::new(), 0, 0);
        while let Some(current) = step {
            if let Step::Row { cells, .. } = current {
                size += cells.iter().map(Cell::size).sum::<usize>();
                batch.push(cells);
                copied += 1;
            }
            step = steps.try_next().await.map_err(reading)?;
            let is_full = size >= BATCH_BYTES || batch.len() * columns.len() >= BATCH_VALUES;
            if !batch.is_empty() && (is_full || step.is_none()) {
                sink.insert(&into, std::mem::take(&mut batch)).await.map_err(writing)?;
                size = 0;
            }
        }
        Ok(copied)
    }

    /// The sink's column for each of the source's, and what to do with a key that is there already.
    fn arrange<'a>(
        &self,
        names: &[String],
        known: &'a [TableColumn],
    ) -> Result<(Vec<&'a TableColumn>, String), String> {
        let Self { table, sink: Target { dialect, .. }, .. } = self;
        let mut columns: Vec<&TableColumn> = Vec::new();
        for name in names {
            let exact = known.iter().find(|column| column.name == *name);
            let similar = || known.iter().find(|column| column.name.eq_ignore_ascii_case(name));
            let column = exact.or_else(similar).ok_or_else(|| {
                let nearest = did_you_mean(name, known.iter().map(|column| column.name.as_str()));
                let advice = nearest.unwrap_or("add it, or leave it out with a `query`".to_owned());
                format!("table `{table}` has no column `{name}`; {advice}")
            })?;
            if columns.iter().any(|taken| taken.name == column.name) {
                return Err(format!("the source has two columns named `{name}`"));
            }
            columns.push(column);
        }
        if self.mode != SyncMode::Upsert {
            return Ok((columns, String::new()));
        }
        let keys = || known.iter().filter(|column| column.is_key);
        if keys().next().is_none() {
            return Err(format!("`upsert` needs a primary key, and table `{table}` has none"));
        }
        if let Some(key) = keys().find(|key| columns.iter().all(|it| it.name != key.name)) {
            return Err(format!(
                "`upsert` needs the key `{}` among the source's columns",
                key.name
            ));
        }
        let is_mysql = *dialect == Dialect::MySql;
        let changes = columns.iter().filter(|column| is_mysql || !column.is_key).map(|column| {
            let name = dialect.quote(&column.name);
            if is_mysql {
                format!("{name} = VALUES({name})")
            } else {
                format!("{name} = excluded.{name}")
            }
        });
        let clause = match changes.collect::<Vec<_>>().join(", ") {
            changes if is_mysql => format!("ON DUPLICATE KEY UPDATE {changes}"),
            changes if changes.is_empty() => "ON CONFLICT DO NOTHING".to_owned(),
            changes => format!("ON CONFLICT ({}) DO UPDATE SET {changes}", dialect.names(keys())),
        };
        Ok((columns, clause))
    }
}
