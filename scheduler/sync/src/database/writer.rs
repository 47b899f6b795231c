//! Writes a table in one transaction.

use std::collections::HashSet;

use super::receipts::Receipt;
use super::{Conditions, Dialect, Insertion, Purpose, Session, Statement, explain};
use crate::context::json;
use crate::row::{pick, place_of};
use crate::transfer::{BadRows, Writer};
use crate::{Cell, Column, Context, Mode, Result, Row, Sink};

pub struct TableWriter<'a> {
    sink: &'a Sink,
    session: Box<dyn Session>,
    /// Quoted.
    table: String,
    known: Vec<Column>,
    columns: Vec<Column>,
    /// The places among `columns` of those that tell rows apart.
    key: Vec<usize>,
    on_conflict: String,
}

impl<'a> TableWriter<'a> {
    pub async fn connect(context: &Context, sink: &'a Sink) -> Result<Self> {
        let mut session = context.sessions.open(&sink.target, Purpose::Sink).await?;
        let known = session.table(&sink.name).await.map_err(|error| sink.target.blame(&error))?;
        if known.is_empty() {
            return Err(format!("`{}` has no table `{}`", sink.target.name, sink.name));
        }
        let table = session.dialect().table(&sink.name);
        let (columns, key, on_conflict) = Default::default();
        Ok(Self { sink, session, table, known, columns, key, on_conflict })
    }

    /// Finds the table's column for each of those that rows will have.
    pub fn arrange(&mut self, given: &[Column]) -> Result<()> {
        let owner = format!("table `{}`", self.sink.name);
        let places = given.iter().map(|column| place_of(&column.name, &self.known, &owner));
        self.columns = pick(&self.known, &places.collect::<Result<Vec<_>>>()?);
        let is_keyed = self.sink.mode == Mode::Upsert;
        let mut key = self.sink.key.clone();
        if key.is_empty() && is_keyed {
            key.extend(self.known.iter().filter(|it| it.is_key).map(|it| it.name.clone()));
        }
        if key.is_empty() && is_keyed {
            return Err(format!("`upsert` needs a primary key or a `key`, and {owner} has none"));
        }
        let places = key.iter().map(|name| {
            place_of(name, &self.columns, "")
                .map_err(|_| format!("`upsert` needs the key `{name}` among the source's columns"))
        });
        self.key = places.collect::<Result<_>>()?;
        // A key that is named may have no index that refuses a second row.
        if is_keyed && self.sink.key.is_empty() {
            self.on_conflict = self.update_clause();
        }
        Ok(())
    }

    fn update_clause(&self) -> String {
        let dialect = self.session.dialect();
        let is_mysql = dialect == Dialect::MySql;
        let changes = self.columns.iter().filter(|it| is_mysql || !it.is_key).map(|column| {
            let name = dialect.quote(&column.name);
            if is_mysql {
                format!("{name} = VALUES({name})")
            } else {
                format!("{name} = excluded.{name}")
            }
        });
        let key = dialect.names(&pick(&self.columns, &self.key));
        match changes.collect::<Vec<_>>().join(", ") {
            changes if is_mysql => format!("ON DUPLICATE KEY UPDATE {changes}"),
            changes if changes.is_empty() => "ON CONFLICT DO NOTHING".to_owned(),
            changes => format!("ON CONFLICT ({key}) DO UPDATE SET {changes}"),
        }
    }

    /// Keys that are named tell rows apart by these places.
    pub fn key_by(&mut self, places: Vec<usize>) {
        self.key = places;
    }

    pub async fn execute(&mut self, sql: &str) -> Result<()> {
        self.session.execute(sql).await.map_err(|error| self.sink.target.blame(&error))
    }

    pub async fn begin(&mut self) -> Result<()> {
        self.session.begin().await.map_err(|error| self.sink.target.blame(&error))
    }

    pub async fn is_empty(&mut self) -> Result<bool> {
        let query = Statement::plain(format!("SELECT 1 FROM {} LIMIT 1", self.table));
        let found = self.session.value(&query).await;
        Ok(found.map_err(|error| self.sink.target.blame(&error))? == Cell::Null)
    }

    pub async fn receipt(&mut self, key: String) -> Result<Receipt> {
        Receipt::read(&mut *self.session, key).await.map_err(|error| {
            let (name, cause) = (&self.sink.target.name, explain(&error));
            format!("cannot keep the table `landfall_receipts` on `{name}`: {cause}")
        })
    }

    pub async fn sign(&mut self, receipt: &mut Receipt, body: String) -> Result<()> {
        let written = receipt.write(&mut *self.session, body).await;
        written.map_err(|error| self.sink.target.blame(&error))
    }

    /// The rows that the sink's `partition` and `where` mean.
    pub fn scope(&self) -> Result<Conditions> {
        let mut scope = Conditions::new(self.session.dialect(), None, self.sink.filter.as_ref());
        for (name, value) in &self.sink.partition {
            scope.compare(&self.column(name)?, "=", value.as_str().into());
        }
        Ok(scope)
    }

    /// The name of a column as the table spells it.
    pub fn column(&self, name: &str) -> Result<String> {
        let owner = format!("table `{}`", self.sink.name);
        Ok(self.known[place_of(name, &self.known, &owner)?].name.clone())
    }

    /// Unlike TRUNCATE on MySQL, this is part of the transaction. It says how many rows went.
    pub async fn clear(&mut self, scope: &Conditions) -> Result<u64> {
        let statement = scope.after(&format!("DELETE FROM {}", self.table));
        self.session.change(&statement).await.map_err(|error| self.sink.target.blame(&error))
    }

    /// Deletes the rows that have the same key as one of these.
    pub async fn remove(&mut self, rows: &[Row]) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let keys: Vec<_> = rows.iter().map(|row| pick(row, &self.key)).collect();
        let columns = pick(&self.columns, &self.key);
        let from = Insertion { table: &self.table, columns: &columns, on_conflict: "" };
        self.session.delete(&from, &keys).await.map_err(|error| self.sink.target.blame(&error))
    }

    async fn insert(&mut self, rows: &[Row]) -> sqlx::Result<()> {
        let Self { table, columns, on_conflict, .. } = self;
        if self.sink.mode == Mode::Upsert && on_conflict.is_empty() {
            let keys: Vec<_> = rows.iter().map(|row| pick(row, &self.key)).collect();
            let from = Insertion { table, columns: &pick(columns, &self.key), on_conflict };
            self.session.delete(&from, &keys).await?;
        }
        self.session.insert(&Insertion { table, columns, on_conflict }, rows).await
    }

    /// Halves a batch that is refused, until the rows at fault are found.
    async fn insert_all_but_bad(&mut self, rows: &[Row], bad: &mut BadRows) -> Result<()> {
        let mut pending = vec![rows];
        while let Some(rows) = pending.pop() {
            self.execute("SAVEPOINT landfall").await?;
            if let Err(error) = self.insert(rows).await {
                if !is_about_data(&error) {
                    return Err(self.sink.target.blame(&error));
                }
                self.execute("ROLLBACK TO SAVEPOINT landfall").await?;
                match rows {
                    [row] => bad.refuse(&self.columns, row, self.sink.target.blame(&error))?,
                    _ => pending.extend([&rows[rows.len() / 2..], &rows[..rows.len() / 2]]),
                }
            }
            self.execute("RELEASE SAVEPOINT landfall").await?;
        }
        Ok(())
    }

    /// Closing undoes what is not committed.
    pub async fn close(self) {
        let _ = self.session.close().await;
    }
}

impl Writer for TableWriter<'_> {
    fn columns(&self) -> &[Column] {
        &self.columns
    }

    fn dialect(&self) -> Option<Dialect> {
        Some(self.session.dialect())
    }

    async fn write(&mut self, mut rows: Vec<Row>, bad: &mut BadRows) -> Result<()> {
        if self.sink.mode == Mode::Upsert {
            // One statement cannot change a row twice, so the last of each key is kept.
            let mut seen = HashSet::new();
            rows.reverse();
            rows.retain(|row| {
                let key = pick(row, &self.key);
                key.contains(&Cell::Null) || seen.insert(json(&key))
            });
            rows.reverse();
        }
        match bad.has_room() {
            _ if rows.is_empty() => Ok(()),
            true => self.insert_all_but_bad(&rows, bad).await,
            false => self.insert(&rows).await.map_err(|error| self.sink.target.blame(&error)),
        }
    }

    async fn commit(mut self) -> Result<()> {
        self.execute("COMMIT").await?;
        self.close().await;
        Ok(())
    }
}

fn is_about_data(error: &sqlx::Error) -> bool {
    let Some(error) = error.as_database_error() else { return false };
    let mysql = error.try_downcast_ref::<sqlx::mysql::MySqlDatabaseError>();
    // A value that was cut, and one that is not in the column's character set.
    mysql.is_some_and(|error| matches!(error.number(), 1265 | 1366))
        || error.kind() != sqlx::error::ErrorKind::Other
        || error.code().is_some_and(|code| code.len() == 5 && matches!(&code[..2], "22" | "23"))
}
