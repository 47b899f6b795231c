//! Publishes a staging table by moving whole partitions, which copies no data.
//!
//! One ALTER names all of them. The server finishes it even if the task dies, and each partition
//! changes at once.

use std::collections::BTreeSet;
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

/// By id.
type Partitions = BTreeSet<String>;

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
            let (old, staged) = (self.partitions(&self.name).await?, self.partitions(stage).await?);
            self.alter(moves(stage, &staged, &Partitions::new())).await?;
            Ok(staged.into_iter().filter(|id| old.contains(id)).collect())
        })
        .await
    }

    /// Replaces the rows in `scope`, or else all rows.
    pub async fn replace(
        &self,
        stage: &str,
        scope: Option<&str>,
        partition_key: &str,
    ) -> sqlx::Result<()> {
        self.locked(async || {
            let (mut replaced, staged) =
                (self.partitions(&self.name).await?, self.partitions(stage).await?);
            if let Some(scope) = scope {
                let table = DIALECT.table(&self.name);
                let query = format!("SELECT DISTINCT {PARTITION_ID} FROM {table} WHERE {scope}");
                replaced = self.run(&query).await?.concat().into_iter().collect();
                if !replaced.is_empty()
                    && !self.selects_whole_partitions(scope, partition_key).await
                {
                    return self.replace_rows(stage, &staged, scope).await;
                }
            }
            self.alter(moves(stage, &staged, &replaced)).await
        })
        .await
    }

    /// Whether the server can evaluate a condition from the partition key alone.
    async fn selects_whole_partitions(&self, scope: &str, partition_key: &str) -> bool {
        let columns = partition_key.strip_prefix('(').and_then(|key| key.strip_suffix(')'));
        let (columns, table) = (columns.unwrap_or(partition_key), DIALECT.table(&self.name));
        let query = format!("SELECT 1 FROM (SELECT {columns} FROM {table} LIMIT 0) WHERE {scope}");
        self.run(&query).await.is_ok()
    }

    /// Swapping a partition would lose the other rows that reach it meanwhile, so this deletes. A
    /// mutation changes only the parts that are older than it, and the server creates it before it
    /// attaches. So one ALTER does both, and a task that dies cannot leave only the deletion.
    async fn replace_rows(
        &self,
        stage: &str,
        staged: &Partitions,
        scope: &str,
    ) -> sqlx::Result<()> {
        let mut changes = vec![format!("DELETE WHERE ifNull({scope}, 0)")];
        changes.extend(moves(stage, staged, &Partitions::new()));
        self.alter(changes).await?;
        let open = format!(
            "FROM system.mutations WHERE {} AND NOT is_done",
            is_table(&self.name, "table")
        );
        let ids = self.run(&format!("SELECT mutation_id {open}")).await?.concat().join("', '");
        let awaited = format!("{open} AND mutation_id IN ('{ids}')");
        while !self.run(&format!("SELECT 1 {awaited}")).await?.is_empty() {
            // Old versions do not say why a mutation is stuck.
            let reasons = self.run(&format!("SELECT latest_fail_reason {awaited}")).await;
            let reason = reasons.unwrap_or_default().concat().concat();
            if !reason.is_empty() {
                return Err(refusal(format!(
                    "`{}` has the new rows, but the server has not yet deleted the old ones: {reason}",
                    self.name
                )));
            }
            sleep(POLL_INTERVAL).await;
        }
        Ok(())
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

    pub async fn partitions(&self, table: &str) -> sqlx::Result<Partitions> {
        let query = format!(
            "SELECT DISTINCT partition_id FROM system.parts WHERE {} AND active",
            is_table(table, "table")
        );
        Ok(self.run(&query).await?.concat().into_iter().collect())
    }

    async fn alter(&self, changes: Vec<String>) -> sqlx::Result<()> {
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

/// Returns the commands of an ALTER that bring in the `staged` partitions in place of `replaced`.
fn moves(stage: &str, staged: &Partitions, replaced: &Partitions) -> Vec<String> {
    let stage = DIALECT.table(stage);
    let added = staged.iter().map(|id| {
        let verb = if replaced.contains(id) { "REPLACE" } else { "ATTACH" };
        format!("{verb} PARTITION ID '{id}' FROM {stage}")
    });
    let emptied = replaced.difference(staged);
    added.chain(emptied.map(|id| format!("DROP PARTITION ID '{id}'"))).collect()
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
