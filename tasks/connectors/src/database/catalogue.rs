//! Queries a table's columns, storage engine, unique indexes and incoming foreign keys.

use std::collections::{BTreeMap, BTreeSet};

use landfall_spec::sql::Statement;

use super::TABLE_COMMENT;
use super::session::Session;
use crate::{Column, Row, ValueOrigin};

impl dyn Session {
    /// Returns the columns of `table` or `schema.table`, or none if it does not exist.
    pub async fn table(&mut self, name: &str) -> sqlx::Result<Vec<Column>> {
        let rows = self.query_catalogue(self.profile().columns_query, name).await?;
        let columns = rows.into_iter().map(|row| {
            let [name, type_name, key, declared, origin] =
                [0, 1, 2, 3, 4].map(|at| row[at].text().unwrap_or_default());
            let origin = match origin.as_str() {
                "sequence" => ValueOrigin::Sequence,
                "identity" => ValueOrigin::Identity,
                "computed" => ValueOrigin::Computed,
                _ => ValueOrigin::Supplied,
            };
            let column = Column::declared(name, &declared, self.dialect());
            let is_optional = origin == ValueOrigin::Computed;
            Column { type_name, is_key: key != "0", origin, is_optional, ..column }
        });
        Ok(columns.collect())
    }

    /// Returns the columns of each non-partial unique index. Omits SQLite's rowid key.
    pub async fn unique_keys(&mut self, table: &str) -> sqlx::Result<Vec<BTreeSet<String>>> {
        let mut keys = BTreeMap::<_, BTreeSet<_>>::new();
        for row in self.query_catalogue(self.profile().unique_keys_query, table).await? {
            keys.entry(row[0].text()).or_default().insert(row[1].text().unwrap_or_default());
        }
        Ok(keys.into_values().collect())
    }

    /// Returns the tables that a delete from this table cascades to.
    pub async fn cascades_to(&mut self, table: &str) -> sqlx::Result<Vec<String>> {
        let rows = self.query_catalogue(self.profile().cascades_query, table).await?;
        Ok(rows.iter().filter_map(|row| row[0].text()).collect())
    }

    /// Returns the table's engine if it is not transactional, or `VIEW` for a view.
    pub async fn engine_without_transactions(
        &mut self,
        table: &str,
    ) -> sqlx::Result<Option<String>> {
        let Some(sql) = self.profile().storage_engine_query else { return Ok(None) };
        Ok(self.query_catalogue(sql, table).await?.first().and_then(|row| row[0].text()))
    }

    /// Whether the table has the comment that a copy gives to the tables that it creates.
    pub async fn is_created_by_copy(&mut self, table: &str) -> sqlx::Result<bool> {
        let rows = self.query_catalogue(self.profile().new_tables.comment_query, table).await?;
        Ok(rows.iter().filter_map(|row| row[0].text()).any(|text| text.contains(TABLE_COMMENT)))
    }

    async fn query_catalogue(&mut self, sql: &str, table: &str) -> sqlx::Result<Vec<Row>> {
        self.fetch_all(&Statement::with_values(sql, self.database().table_parameters(table))).await
    }
}
