//! Decides from a table's engine how a copy can write it.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::LazyLock;

use landfall_spec::sql::Dialect;
use landfall_spec::transfer::Mode;
use regex::Regex;

use super::client::Client;
use super::loader::Loader;
use super::partitions::{Publisher, in_database_of, is_table};
use super::types::split;
use crate::database::{AppendCheck, SqlFuture, Stage, StagedTable, refusal};
use crate::{Column, Result, Row};

const DIALECT: Dialect = Dialect::ClickHouse;

/// The start of a replicated engine, up to the end of its path and replica.
static REPLICATED: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^Replicated(\w+)\('(?:[^'\\]|\\.)*', '(?:[^'\\]|\\.)*'(?:, )?")
        .expect("it is valid")
});

pub struct Table {
    publisher: Publisher,
    is_old: bool,
    /// Without `Replicated` or `Shared`.
    engine: String,
    /// The engine with its keys and settings.
    engine_full: String,
    partition_key: String,
    sorting_key: String,
    /// Whether materialized views read it, which see only what an INSERT brings.
    has_views: bool,
    loader: Option<Loader>,
}

impl Table {
    pub fn new(client: Rc<Client>, name: &str, is_old: bool) -> Self {
        let (engine, engine_full, partition_key, sorting_key, has_views, loader) =
            Default::default();
        let publisher = Publisher { client, name: name.to_owned() };
        Self {
            publisher,
            is_old,
            engine,
            engine_full,
            partition_key,
            sorting_key,
            has_views,
            loader,
        }
    }

    fn has_partitions(&self) -> bool {
        self.engine.ends_with("MergeTree") && !self.has_views
    }

    fn quoted(&self) -> String {
        DIALECT.table(&self.publisher.name)
    }

    /// Returns the staged rows that the table lacks, as what follows FROM.
    fn missing(&self, stage: &Stage) -> String {
        let hash = format!("sipHash128(toString(tuple({})))", stage.column_list(DIALECT));
        let (staged, table) = (DIALECT.table(&stage.name), self.quoted());
        // Both sets are no larger than the staging table.
        format!(
            "{staged} WHERE {hash} NOT IN (
                 SELECT {hash} FROM {table} WHERE {hash} IN (SELECT {hash} FROM {staged}))"
        )
    }

    async fn check_upsert(&self, stage: &Stage) -> sqlx::Result<()> {
        // Newer versions keep the parentheses around a single column.
        let bare = self.sorting_key.strip_prefix('(').and_then(|key| key.strip_suffix(')'));
        let (name, listed) = (&self.publisher.name, bare.unwrap_or(&self.sorting_key));
        let sorted = format!("({listed})");
        let sorted: BTreeSet<_> =
            split(&sorted).1.iter().map(|name| name.trim_matches('`')).collect();
        if sorted != stage.key.iter().map(String::as_str).collect() {
            return Err(refusal(format!(
                "`upsert` needs the key to be the ORDER BY of `{name}`, which is ({listed})"
            )));
        }
        let plain = format!(
            "SELECT name FROM system.columns WHERE {} AND default_kind = ''",
            is_table(name, "table")
        );
        match self
            .publisher
            .run(&plain)
            .await?
            .concat()
            .iter()
            .find(|name| !stage.columns.contains(name))
        {
            Some(lost) => Err(refusal(format!(
                "`upsert` replaces whole rows, and column `{lost}` would be lost; drop it from the \
                 table, or use `mode: replace`"
            ))),
            None => Ok(()),
        }
    }

    /// Leaves the last of each key's rows in the staging table.
    async fn merge_stage(&self, stage: &Stage) -> sqlx::Result<()> {
        let ids = self.publisher.partitions(&stage.name).await?;
        self.publisher.merge(&stage.name, ids).await
    }

    /// Fails if a key would be in two partitions, between which the engine replaces nothing.
    async fn check_keys_stay(&self, stage: &Stage) -> sqlx::Result<()> {
        if matches!(self.partition_key.as_str(), "" | "tuple()") {
            return Ok(());
        }
        let (key, staged, table) =
            (stage.key_list(DIALECT), DIALECT.table(&stage.name), self.quoted());
        let rows = format!("SELECT {key}, splitByChar('_', _part)[1] AS landfall_partition FROM");
        let query = format!(
            "SELECT 1 FROM (
                 {rows} {staged} UNION ALL {rows} {table} WHERE ({key}) IN (SELECT {key} FROM {staged}))
             GROUP BY {key} HAVING uniqExact(landfall_partition) > 1 LIMIT 1"
        );
        match self.publisher.client.rows(&query).await?.is_empty() {
            true => Ok(()),
            false => Err(refusal(format!(
                "a row would move to another partition of `{}`, which would then hold its key twice",
                self.publisher.name
            ))),
        }
    }
}

impl StagedTable for Table {
    fn inspect(&mut self, mode: Mode) -> SqlFuture<'_, ()> {
        Box::pin(async move {
            let name = &self.publisher.name;
            let query = format!(
                "SELECT engine, engine_full, partition_key, sorting_key, length(dependencies_table)
                 FROM system.tables WHERE {}",
                is_table(name, "name")
            );
            let facts = <[_; 5]>::try_from(self.publisher.run(&query).await?.concat());
            let [engine, full, partition_key, sorting_key, views] =
                facts.map_err(|_| refusal(format!("there is no table `{name}`")))?;
            self.engine =
                engine.trim_start_matches("Replicated").trim_start_matches("Shared").to_owned();
            (self.engine_full, self.partition_key, self.sorting_key) =
                (full, partition_key, sorting_key);
            self.has_views = views != "0";
            Err(refusal(match mode {
                Mode::Replace | Mode::Upsert if self.has_views => format!(
                    "the materialized views on `{name}` would keep its old rows, so it takes only new rows, by `append`"
                ),
                Mode::Replace if !self.has_partitions() => format!(
                    "`{name}` has the engine {engine}, and only a MergeTree can replace rows without the risk of losing them"
                ),
                Mode::Upsert if self.engine != "ReplacingMergeTree" => format!(
                    "`{name}` has the engine {engine}, and `upsert` needs a ReplacingMergeTree that is ordered by the key"
                ),
                _ => return Ok(()),
            }))
        })
    }

    fn create_stage<'a>(
        &'a mut self,
        stage: &'a Stage,
        columns: &'a [Column],
    ) -> SqlFuture<'a, ()> {
        Box::pin(async move {
            if !stage.key.is_empty() {
                self.check_upsert(stage).await?;
            }
            let client = &self.publisher.client;
            self.loader = Some(Loader::new(Rc::clone(client), stage, columns, self.is_old)?);
            let engine = match self.engine_full.starts_with("Replicated") {
                _ if !self.has_partitions() => " ENGINE = MergeTree ORDER BY tuple()".to_owned(),
                // A copy of the engine would be a replica of the table itself.
                true => format!(" ENGINE = {}", REPLICATED.replace(&self.engine_full, "${1}(")),
                false => String::new(),
            };
            let sql =
                format!("CREATE TABLE {} AS {}{engine}", DIALECT.table(&stage.name), self.quoted());
            client.rows(&sql).await.map(drop)
        })
    }

    fn encode(&mut self, row: &Row) -> Result<()> {
        self.loader.as_mut().ok_or("there is no staging table")?.encode(row)
    }

    fn send(&mut self, is_last: bool) -> SqlFuture<'_, ()> {
        Box::pin(async move {
            let Some(loader) = &mut self.loader else { return Ok(()) };
            loader.send(is_last).await
        })
    }

    fn append<'a>(&'a mut self, stage: &'a Stage, only_missing: bool) -> SqlFuture<'a, ()> {
        Box::pin(async move {
            if self.has_partitions() && !only_missing {
                return self.publisher.attach(&stage.name).await.map(drop);
            }
            let rows = if only_missing { self.missing(stage) } else { DIALECT.table(&stage.name) };
            let (table, names) = (self.quoted(), stage.column_list(DIALECT));
            let sql = format!("INSERT INTO {table} ({names}) SELECT {names} FROM {rows}");
            self.publisher.run(&sql).await.map(drop)
        })
    }

    fn replace<'a>(&'a mut self, stage: &'a Stage, scope: Option<&'a str>) -> SqlFuture<'a, ()> {
        Box::pin(async move {
            if !stage.key.is_empty() {
                self.merge_stage(stage).await?;
            }
            self.publisher.replace(&stage.name, scope, &self.partition_key).await
        })
    }

    fn upsert<'a>(&'a mut self, stage: &'a Stage) -> SqlFuture<'a, ()> {
        Box::pin(async move {
            self.merge_stage(stage).await?;
            self.check_keys_stay(stage).await?;
            let mixed = self.publisher.attach(&stage.name).await?;
            self.publisher.merge(&self.publisher.name, mixed).await
        })
    }

    fn append_check(&self, stage: &Stage) -> AppendCheck {
        match self.engine.as_str() {
            "MergeTree" | "Memory" | "Log" | "TinyLog" | "StripeLog" => {
                AppendCheck::Missing(self.missing(stage))
            }
            "ReplacingMergeTree" if !self.has_views => AppendCheck::Repeatable,
            _ => AppendCheck::Impossible,
        }
    }

    fn tables_query(&self, prefix: &str) -> String {
        let database = in_database_of(&self.publisher.name);
        format!(
            "SELECT name FROM system.tables WHERE {database} AND position(name, '{prefix}') = 1"
        )
    }

    fn statements_with(&self, name: &str) -> String {
        // The name is in two pieces, so that this query does not find itself.
        let (start, end) = name.split_at(1);
        format!("system.processes WHERE position(query, concat('{start}', '{end}')) > 0")
    }

    fn append_log_definition(&self) -> &'static str {
        "(name String, serial Int64, piece Int32, body String)
         ENGINE = ReplacingMergeTree(serial) ORDER BY (name, piece)"
    }
}
