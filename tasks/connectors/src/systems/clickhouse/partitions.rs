//! Publishes a staging table by moving whole partitions, which copies no data.
//!
//! One ALTER names all of them. The server finishes it even if the task dies, and each partition
//! changes at once.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use landfall_spec::digest;
use landfall_spec::sql::Dialect;
use tokio::time::{Instant, sleep};

use super::client::Client;
use crate::database::{ServerError, beside, refusal};

const DIALECT: Dialect = Dialect::ClickHouse;
const TABLE_EXISTS: &str = "57";
/// Old versions have no `_partition_id`.
const PARTITION_ID: &str = "splitByChar('_', _part)[1]";
/// A lock's holder runs one statement after another, so it is dead if it runs none for this long.
const LOCK_IDLE_LIMIT: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// For each partition, a value that changes with any insert or mutation, but not with a merge.
type Versions = BTreeMap<String, String>;

pub struct Publisher {
    pub client: Rc<Client>,
    /// The sink, not quoted.
    pub name: String,
}

impl Publisher {
    /// Runs a statement that killing the task does not cancel, and returns its rows as text.
    pub async fn run(&self, sql: &str) -> sqlx::Result<Vec<Vec<String>>> {
        let label = format!("{}-{}", self.lock_name(), self.client.id);
        let rows = self.client.query_as(&label, sql).await?.all().await?;
        Ok(rows
            .iter()
            .map(|row| row.iter().map(|cell| cell.text().unwrap_or_default()).collect())
            .collect())
    }

    /// Adds the staged partitions, and returns those that already had rows.
    pub async fn attach(&self, stage: &str) -> sqlx::Result<Vec<String>> {
        self.locked(async || {
            let (old, staged) = (self.versions(&self.name).await?, self.versions(stage).await?);
            self.alter(stage, &staged, &Versions::new()).await?;
            Ok(staged.into_keys().filter(|id| old.contains_key(id)).collect())
        })
        .await
    }

    /// Replaces the rows in `scope`. The other rows of their partitions are staged too.
    pub async fn replace(&self, stage: &str, scope: Option<&str>) -> sqlx::Result<()> {
        self.locked(async || {
            let mut replaced = self.versions(&self.name).await?;
            if let Some(scope) = scope {
                let table = DIALECT.table(&self.name);
                let query = format!("SELECT DISTINCT {PARTITION_ID} FROM {table} WHERE {scope}");
                let ids = self.run(&query).await?.concat();
                self.stage_other_rows(stage, scope, &ids).await?;
                let now = self.versions(&self.name).await?;
                if ids.iter().any(|id| now.get(id) != replaced.get(id)) {
                    return Err(refusal(format!(
                        "something else wrote to the same partitions of `{}` meanwhile, so nothing \
                         is replaced",
                        self.name
                    )));
                }
                replaced.retain(|id, _| ids.contains(id));
            }
            self.alter(stage, &self.versions(stage).await?, &replaced).await
        })
        .await
    }

    /// Merges partitions, so that a query without FINAL sees one row for each key.
    pub async fn merge(
        &self,
        table: &str,
        ids: impl IntoIterator<Item = String>,
    ) -> sqlx::Result<()> {
        for id in ids {
            let parts = format!(
                "FROM system.parts WHERE {} AND active AND partition_id = '{id}'",
                is_table(table, "table")
            );
            let last =
                self.run(&format!("SELECT max(max_block_number) {parts}")).await?.concat().concat();
            let unmerged = format!("SELECT count() > 1 {parts} AND min_block_number <= {last}");
            let optimize =
                format!("OPTIMIZE TABLE {} PARTITION ID '{id}' FINAL", DIALECT.table(table));
            // The server does nothing, and says nothing, while it is merging some of the parts.
            for tries in 1.. {
                self.client.rows(&optimize).await?;
                match self.run(&unmerged).await?.concat().concat().as_str() {
                    "0" => break,
                    _ if tries < 600 => sleep(POLL_INTERVAL * tries.min(10)).await,
                    _ => {
                        return Err(refusal(format!(
                            "the server does not merge the parts of `{table}`"
                        )));
                    }
                }
            }
        }
        Ok(())
    }

    pub async fn versions(&self, table: &str) -> sqlx::Result<Versions> {
        let query = format!(
            "SELECT partition_id, max(max_block_number), max(data_version * (data_version > max_block_number))
             FROM system.parts WHERE {} AND active GROUP BY partition_id",
            is_table(table, "table")
        );
        Ok(self
            .run(&query)
            .await?
            .into_iter()
            .map(|row| (row[0].clone(), row[1..].join(" ")))
            .collect())
    }

    async fn stage_other_rows(&self, stage: &str, scope: &str, ids: &[String]) -> sqlx::Result<()> {
        if ids.is_empty() {
            return Ok(());
        }
        let stored = format!(
            "SELECT name FROM system.columns WHERE {} AND default_kind NOT IN ('ALIAS', 'EPHEMERAL')",
            is_table(&self.name, "table")
        );
        let names: Vec<_> =
            self.run(&stored).await?.iter().map(|row| DIALECT.quote(&row[0])).collect();
        let (names, ids) = (names.join(", "), ids.join("', '"));
        let [stage, table] = [stage, &self.name].map(|name| DIALECT.table(name));
        let sql = format!(
            "INSERT INTO {stage} ({names}) SELECT {names} FROM {table}
             WHERE {PARTITION_ID} IN ('{ids}') AND NOT ifNull({scope}, 0)"
        );
        self.run(&sql).await.map(drop)
    }

    async fn alter(&self, stage: &str, staged: &Versions, replaced: &Versions) -> sqlx::Result<()> {
        let stage = DIALECT.table(stage);
        let added = staged.keys().map(|id| {
            let verb = if replaced.contains_key(id) { "REPLACE" } else { "ATTACH" };
            format!("{verb} PARTITION ID '{id}' FROM {stage}")
        });
        let emptied = replaced.keys().filter(|id| !staged.contains_key(*id));
        let changes: Vec<_> =
            added.chain(emptied.map(|id| format!("DROP PARTITION ID '{id}'"))).collect();
        if !changes.is_empty() {
            self.run(&format!("ALTER TABLE {} {}", DIALECT.table(&self.name), changes.join(", ")))
                .await?;
        }
        Ok(())
    }

    /// Runs `work` while no other copy publishes to the table. The lock is an empty table.
    async fn locked<T>(&self, work: impl AsyncFnOnce() -> sqlx::Result<T>) -> sqlx::Result<T> {
        let lock = DIALECT.table(&beside(DIALECT, &self.name, &self.lock_name()));
        let take = format!("CREATE TABLE {lock} (unused UInt8) ENGINE = Memory");
        let free = format!("DROP TABLE IF EXISTS {lock}");
        let busy =
            format!("SELECT 1 FROM system.processes WHERE query_id LIKE '{}-%'", self.lock_name());
        let mut last_busy = Instant::now();
        while let Err(error) = self.client.rows(&take).await {
            if !ServerError::has_code(&error, TABLE_EXISTS) {
                return Err(error);
            }
            if !self.client.rows(&busy).await?.is_empty() {
                last_busy = Instant::now();
            } else if last_busy.elapsed() > LOCK_IDLE_LIMIT {
                self.client.rows(&free).await?;
                last_busy = Instant::now();
            }
            sleep(POLL_INTERVAL).await;
        }
        let result = work().await;
        let _ = self.client.rows(&free).await;
        result
    }

    fn lock_name(&self) -> String {
        format!("landfall_lock_{}", digest(&self.name.trim().rsplit('.').next()))
    }
}

/// Returns the condition on a system table's rows for the table `name`, which is in `column`.
pub fn is_table(name: &str, column: &str) -> String {
    let table = name.trim().split_once('.').map_or(name.trim(), |(_, table)| table);
    format!("{} AND {column} = {}", in_database_of(name), DIALECT.string(table))
}

pub fn in_database_of(name: &str) -> String {
    let database = name.trim().split_once('.').map(|(database, _)| DIALECT.string(database));
    format!("database = {}", database.as_deref().unwrap_or("currentDatabase()"))
}
