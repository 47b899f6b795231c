//! Writes a table in one transaction.

use std::collections::{BTreeSet, HashSet};

use jiff::tz::TimeZone;
use landfall_spec::json;
use landfall_spec::sql::{Dialect, Statement};
use landfall_spec::transfer::{Mode, Sink};

use super::error::format_error;
use super::{
    Conditions, Database, Insertion, MAX_POSTGRES_NAME_BYTES, NewColumn, NewTable, OnTarget,
    Receipt, Session, SessionPurpose, SessionZone, bad_value, column_list, error_message,
};
use crate::pipeline::{BadRows, SinkWriter};
use crate::row::{ValueRules, column_index, match_columns, pick};
use crate::{Cell, Column, ColumnType, JobContext, JobFuture, Result, Row, ValueOrigin};

const COLLISION_MESSAGE: &str = "a row has the same value in a unique column as one with another key, \
    or two keys differ only in what the column's collation ignores";

pub struct TableWriter<'a> {
    sink: &'a Sink,
    session: Box<dyn Session>,
    /// Quoted.
    table: String,
    all_columns: Vec<Column>,
    /// The sink's `where`, adjusted for the session's time zone.
    filter: Option<Statement>,
    columns: Vec<Column>,
    /// The indexes of the key in `columns`.
    key: Vec<usize>,
    on_conflict: String,
    /// Whether this upsert could hit the row of another key.
    may_collide: bool,
}

impl<'a> TableWriter<'a> {
    /// Opens a writer to a table that must exist.
    pub async fn connect(
        database: &'static dyn Database,
        context: &JobContext,
        sink: &'a Sink,
    ) -> Result<Self> {
        let writer = Self::open(database, context, sink).await?;
        match writer.has_table() {
            true => Ok(writer),
            false => Err(format!("`{}` has no table `{}`", sink.target.name, sink.name)),
        }
    }

    /// Opens a writer to a table that may be missing.
    pub async fn open(
        database: &'static dyn Database,
        context: &JobContext,
        sink: &'a Sink,
    ) -> Result<Self> {
        let mut session =
            context.sessions.open(database, &sink.target, SessionPurpose::Sink).await?;
        let all_columns = session.table(&sink.name).await.on_target(&sink.target)?;
        let table = session.dialect().table(&sink.name);
        let (columns, key, on_conflict, may_collide) = Default::default();
        let filter = sink.filter.clone();
        Ok(Self {
            sink,
            session,
            table,
            all_columns,
            filter,
            columns,
            key,
            on_conflict,
            may_collide,
        })
    }

    pub fn table_columns(&self) -> &[Column] {
        &self.all_columns
    }

    pub fn session(&mut self) -> &mut (dyn Session + 'static) {
        &mut *self.session
    }

    /// Returns the columns that identify a row in an upsert.
    pub fn key_columns(&self) -> Vec<Column> {
        pick(&self.columns, &self.key)
    }

    pub fn has_table(&self) -> bool {
        !self.all_columns.is_empty()
    }

    pub async fn is_created_by_copy(&mut self) -> Result<bool> {
        self.session.is_created_by_copy(&self.sink.name).await.on_target(&self.sink.target)
    }

    pub async fn create_table(&mut self, columns: &[NewColumn<'_>], key: &[Column]) -> Result<()> {
        let name = self.sink.name.rsplit('.').next().unwrap_or_default();
        if self.session.dialect() == Dialect::Postgres && name.len() > MAX_POSTGRES_NAME_BYTES {
            return Err(format!(
                "PostgreSQL would cut the name `{name}` to 63 bytes, which another table may share"
            ));
        }
        let definitions = columns.iter().map(|column| self.definition(column));
        let columns = definitions.collect::<Result<Vec<_>>>()?.join(", ");
        let key = column_list(self.session.dialect(), key);
        let table = NewTable { name: &self.table, columns: &columns, key: &key, sink: self.sink };
        let sql = (self.session.profile().new_tables.create)(&table);
        let changed = self.change_table(&sql, Self::has_table).await;
        changed.map_err(|cause| format!("cannot create table `{}` {cause}", self.sink.name))
    }

    pub async fn add_column(&mut self, column: &NewColumn<'_>) -> Result<()> {
        let name = &column.source.name;
        let sql = format!("ALTER TABLE {} ADD COLUMN {}", self.table, self.definition(column)?);
        let changed = self.change_table(&sql, |writer| writer.column(name).is_ok()).await;
        changed.map_err(|cause| {
            format!(
                "table `{}` has no column `{name}`, and adding it failed {cause}",
                self.sink.name
            )
        })
    }

    fn definition(&self, column: &NewColumn<'_>) -> Result<String> {
        let Column { name, declared, .. } = column.source;
        let definition =
            (self.session.profile().new_tables.column_type)(column).map_err(|reason| {
                let kind =
                    if declared.is_empty() { String::new() } else { format!(" ({declared})") };
                format!("column `{name}`{kind} cannot be created in `{}`: {reason}", self.sink.name)
            })?;
        Ok(format!("{} {definition}", self.session.dialect().quote(name)))
    }

    /// Runs DDL and reads the columns again. An error is ignored if `is_done`, since another attempt
    /// may have made the same change first.
    async fn change_table(&mut self, sql: &str, is_done: impl Fn(&Self) -> bool) -> Result<()> {
        let changed = self.execute(sql).await;
        self.all_columns =
            self.session.table(&self.sink.name).await.on_target(&self.sink.target)?;
        match changed {
            Ok(()) => println!("on `{}`: {sql}", self.sink.target.name),
            Err(_) if is_done(self) => {}
            Err(reason) => return Err(reason),
        }
        Ok(())
    }

    /// Fails if the table is not transactional, since an interrupted copy would leave partial data.
    pub async fn require_transactions(&mut self) -> Result<()> {
        let engine = self.session.engine_without_transactions(&self.sink.name).await;
        match engine.on_target(&self.sink.target)? {
            Some(engine) if engine != "VIEW" => Err(format!(
                "table `{}` uses the engine {engine}, which cannot undo a copy that fails: \
                 convert it to InnoDB, or use `mode: upsert`",
                self.sink.name
            )),
            _ => Ok(()),
        }
    }

    /// Maps incoming columns to the table's. `advice` is appended to a missing-column error.
    pub async fn map_columns(&mut self, given: &[Column], advice: &str) -> Result<()> {
        let owner = format!("table `{}`", self.sink.name);
        self.columns =
            match_columns(given, &self.all_columns, &owner).map_err(|error| error + advice)?;
        let is_keyed = self.sink.mode == Mode::Upsert;
        let mut key = self.sink.key.clone();
        if key.is_empty() && is_keyed {
            key.extend(
                self.all_columns
                    .iter()
                    .filter(|column| column.is_key)
                    .map(|column| column.name.clone()),
            );
        }
        if key.is_empty() && is_keyed {
            return Err(format!("`upsert` needs a primary key or a `key`, and {owner} has none"));
        }
        let positions = key.iter().map(|name| {
            column_index(name, &self.columns, "")
                .map_err(|_| format!("`upsert` needs the key `{name}` among the source's columns"))
        });
        self.key = positions.collect::<Result<_>>()?;
        let is_staged = self.session.staged_table(&self.sink.name).is_some();
        if is_keyed && !is_staged { self.choose_upsert().await } else { Ok(()) }
    }

    /// Updates in place if the key has a unique index. Otherwise deletes and reinserts.
    async fn choose_upsert(&mut self) -> Result<()> {
        let unique = self.session.unique_keys(&self.sink.name).await;
        let unique = unique.on_target(&self.sink.target)?;
        let key: BTreeSet<_> =
            self.key.iter().map(|&position| self.columns[position].name.clone()).collect();
        let primary = self
            .all_columns
            .iter()
            .filter(|column| column.is_key)
            .map(|column| column.name.clone());
        if key == primary.collect() || unique.contains(&key) {
            self.on_conflict = self.update_clause();
            let has_text = self
                .key
                .iter()
                .any(|&position| matches!(self.columns[position].kind, ColumnType::Text(_)));
            self.may_collide = self.session.profile().upsert_may_match_other_key
                && (has_text || unique.iter().any(|other| *other != key));
            return Ok(());
        }
        let reason = "`key` has no unique index, so a row is deleted and inserted anew";
        let is_lost = |column: &&Column| column.is_written() && !self.columns.contains(column);
        if let Some(Column { name, .. }) = self.all_columns.iter().find(is_lost) {
            return Err(format!("{reason}, and column `{name}` would be lost"));
        }
        self.reject_cascades(reason).await
    }

    /// Fails if a delete would cascade. `reason` explains why rows are deleted and reinserted.
    pub async fn reject_cascades(&mut self, reason: &str) -> Result<()> {
        let children = self.session.cascades_to(&self.sink.name).await;
        let mut children = children.on_target(&self.sink.target)?.into_iter();
        // A self-referencing foreign key is harmless when the whole table is replaced.
        let Sink { name, mode, partition, filter, .. } = self.sink;
        let is_whole = *mode == Mode::Replace && partition.is_empty() && filter.is_none();
        let is_own = |child: &String| child.rsplit('.').next() == name.trim().rsplit('.').next();
        match children.find(|child| !is_whole || !is_own(child)) {
            Some(child) => Err(format!("{reason}, and a foreign key would then change `{child}`")),
            None => Ok(()),
        }
    }

    fn update_clause(&self) -> String {
        let dialect = self.session.dialect();
        let updatable =
            self.columns.iter().enumerate().filter(|(_, column)| {
                column.is_written() && column.origin != ValueOrigin::Identity
            });
        let updatable = updatable
            .map(|(position, column)| (dialect.quote(&column.name), self.key.contains(&position)));
        let key = column_list(dialect, &pick(&self.columns, &self.key));
        self.session.database().upsert_clause(&key, &updatable.collect::<Vec<_>>())
    }

    pub fn set_key(&mut self, positions: Vec<usize>) {
        self.key = positions;
    }

    pub async fn execute(&mut self, sql: &str) -> Result<()> {
        self.session.execute(sql).await.on_target(&self.sink.target)
    }

    pub async fn begin(&mut self) -> Result<()> {
        self.session.begin().await.on_target(&self.sink.target)
    }

    pub async fn is_empty(&mut self) -> Result<bool> {
        let query = Statement::plain(format!("SELECT 1 FROM {} LIMIT 1", self.table));
        let found = self.session.fetch_value(&query).await;
        Ok(found.on_target(&self.sink.target)? == Cell::Null)
    }

    /// Whether any row is in the sink's scope, evaluated in `zone`. Leaves the session in `zone`.
    pub async fn has_rows_in(&mut self, zone: &SessionZone) -> Result<bool> {
        let mut query = self.scope()?.to_statement(&format!("SELECT 1 FROM {}", self.table));
        query.sql += " LIMIT 1";

        self.session.enter_zone(zone).await.on_target(&self.sink.target)?;
        Ok(self.session.fetch_value(&query).await.on_target(&self.sink.target)? != Cell::Null)
    }

    pub async fn receipt(&mut self, key: String) -> Result<Receipt> {
        Receipt::read(&mut *self.session, key).await.map_err(|error| {
            let (name, cause) = (&self.sink.target.name, error_message(&error));
            format!(
                "cannot keep the table `landfall_receipts` on `{name}`, which stops a retry from \
                 writing rows twice ({cause}); grant the user CREATE there, or have it created and \
                 grant SELECT, INSERT and UPDATE on it: {}",
                Receipt::create_table_sql(self.session.profile())
            )
        })
    }

    pub async fn write_receipt(&mut self, receipt: &mut Receipt, body: String) -> Result<()> {
        let written = receipt.write(&mut *self.session, body).await;
        written.on_target(&self.sink.target)
    }

    /// Adjusts [`Self::scope`] for a task in `zone`, and returns the session zone to use with it.
    pub fn localize_scope(&mut self, zone: &TimeZone) -> Result<SessionZone> {
        let given = self.sink.filter.as_ref();
        let zone = self.session.database().zone_for(zone, given);
        self.filter = zone.localize(given, &self.all_columns)?;
        Ok(zone)
    }

    /// Returns the conditions for the sink's `partition` and `where`.
    pub fn scope(&self) -> Result<Conditions> {
        let mut scope = Conditions::new(self.session.dialect(), None, self.filter.as_ref());
        for (name, value) in &self.sink.partition {
            let owner = format!("table `{}`", self.sink.name);
            let column = &self.all_columns[column_index(name, &self.all_columns, &owner)?];
            let value = scope.bind_for(column, value.as_str().into());
            scope.add(format!("{} = {value}", self.session.dialect().quote(&column.name)));
        }
        Ok(scope)
    }

    /// Returns a column's name as the table spells it.
    pub fn column(&self, name: &str) -> Result<String> {
        let owner = format!("table `{}`", self.sink.name);
        Ok(self.all_columns[column_index(name, &self.all_columns, &owner)?].name.clone())
    }

    /// Deletes and counts the rows in `scope`. Unlike MySQL's TRUNCATE, this is transactional.
    pub async fn clear(&mut self, scope: &Conditions) -> Result<u64> {
        let statement = scope.to_statement(&format!("DELETE FROM {}", self.table));
        self.session.execute_counted(&statement).await.on_target(&self.sink.target)
    }

    /// Like [`Self::clear`], but evaluates `scope` in `zone`.
    pub async fn clear_in(&mut self, zone: &SessionZone, scope: &Conditions) -> Result<u64> {
        self.session.enter_zone(zone).await.on_target(&self.sink.target)?;
        let count = self.clear(scope).await?;
        self.session.leave_zone(zone).await.map(|()| count).on_target(&self.sink.target)
    }

    /// Deletes the rows that have the same key as one of these.
    pub async fn remove(&mut self, rows: &[Row]) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let keys: Vec<_> = rows.iter().map(|row| pick(row, &self.key)).collect();
        let columns = pick(&self.columns, &self.key);
        let from = Insertion { table: &self.table, columns: &columns, on_conflict: "" };
        self.session.delete(&from, &keys).await.on_target(&self.sink.target)
    }

    async fn insert(&mut self, rows: &[Row]) -> sqlx::Result<()> {
        let Self { table, columns, on_conflict, .. } = self;
        if self.sink.mode == Mode::Upsert && on_conflict.is_empty() {
            let keys: Vec<_> = rows.iter().map(|row| pick(row, &self.key)).collect();
            let from = Insertion { table, columns: &pick(columns, &self.key), on_conflict };
            self.session.delete(&from, &keys).await?;
        }
        self.session.insert_writable(&Insertion { table, columns, on_conflict }, rows).await?;
        if self.may_collide { self.verify_keys_exist(rows).await } else { Ok(()) }
    }

    /// Fails unless the key of each of these rows is now in the table.
    async fn verify_keys_exist(&mut self, rows: &[Row]) -> sqlx::Result<()> {
        let keys = rows.iter().map(|row| pick(row, &self.key));
        let keys: Vec<_> = keys.filter(|key| !key.contains(&Cell::Null)).collect();
        let names = column_list(self.session.dialect(), &pick(&self.columns, &self.key));
        let placeholders = format!("({})", vec!["?"; self.key.len()].join(", "));
        for keys in keys.chunks(1024) {
            let list = vec![placeholders.as_str(); keys.len()].join(", ");
            let sql = format!("SELECT count(*) FROM {} WHERE ({names}) IN ({list})", self.table);
            let found =
                self.session.fetch_value(&Statement::with_values(sql, keys.concat())).await?;
            if found != Cell::Integer(keys.len() as i64) {
                return Err(bad_value(COLLISION_MESSAGE.to_owned()));
            }
        }
        Ok(())
    }

    /// Fails if rows were written outside the `replace` scope, since a rerun would duplicate them.
    pub async fn verify_rows_in_scope(&mut self, zone: &SessionZone, written: u64) -> Result<()> {
        self.session.enter_zone(zone).await.on_target(&self.sink.target)?;
        let query = self.scope()?.to_statement(&format!("SELECT count(*) FROM {}", self.table));
        match self.session.fetch_value(&query).await.on_target(&self.sink.target)? {
            Cell::Integer(count) if count.unsigned_abs() < written => Err(format!(
                "only {count} of the {written} rows meet the sink's `where`, so a rerun would add the others again"
            )),
            _ => Ok(()),
        }
    }

    /// Bisects a rejected batch to find the bad rows.
    async fn insert_skipping_bad_rows(&mut self, rows: &[Row], bad: &mut BadRows) -> Result<()> {
        let mut pending = vec![rows];
        while let Some(rows) = pending.pop() {
            self.execute("SAVEPOINT landfall").await?;
            if let Err(error) = self.insert(rows).await {
                if !self.session.database().is_data_error(&error) {
                    return Err(format_error(&self.sink.target, &error));
                }
                self.execute("ROLLBACK TO SAVEPOINT landfall").await?;
                match rows {
                    [row] => {
                        bad.reject(&self.columns, row, format_error(&self.sink.target, &error))?
                    }
                    _ => pending.extend([&rows[rows.len() / 2..], &rows[..rows.len() / 2]]),
                }
            }
            self.execute("RELEASE SAVEPOINT landfall").await?;
        }
        Ok(())
    }

    /// Closes the session, rolling back anything uncommitted.
    pub async fn close(self) {
        let _ = self.session.close().await;
    }
}

impl<'a> SinkWriter<'a> for TableWriter<'a> {
    fn columns(&self) -> &[Column] {
        &self.columns
    }

    fn value_rules(&self) -> ValueRules {
        self.session.profile().values
    }

    fn write<'b>(&'b mut self, mut rows: Vec<Row>, bad: &'b mut BadRows) -> JobFuture<'b, ()> {
        Box::pin(async move {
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
            match bad.allows_any() {
                _ if rows.is_empty() => Ok(()),
                true => self.insert_skipping_bad_rows(&rows, bad).await,
                false => self.insert(&rows).await.on_target(&self.sink.target),
            }
        })
    }

    fn commit(mut self: Box<Self>) -> JobFuture<'a, ()> {
        Box::pin(async move {
            self.execute("COMMIT").await?;
            self.close().await;
            Ok(())
        })
    }
}
