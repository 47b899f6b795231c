//! Queries a table's columns, storage engine, unique indexes and incoming foreign keys.

use std::collections::{BTreeMap, BTreeSet};

use landfall_spec::sql::Statement;

use super::session::Session;
use crate::{Column, Row, ValueOrigin};

impl dyn Session {
    /// The columns of `table` or `schema.table`. There are none if it does not exist.
    pub async fn table(&mut self, name: &str) -> sqlx::Result<Vec<Column>> {
        let rows = self.about_table(self.profile().columns_query, name).await?;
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

    /// The columns of each unique index that holds for every row. SQLite's `INTEGER PRIMARY KEY`
    /// has none.
    pub async fn unique_keys(&mut self, table: &str) -> sqlx::Result<Vec<BTreeSet<String>>> {
        let mut keys = BTreeMap::<_, BTreeSet<_>>::new();
        for row in self.about_table(self.profile().unique_keys_query, table).await? {
            keys.entry(row[0].text()).or_default().insert(row[1].text().unwrap_or_default());
        }
        Ok(keys.into_values().collect())
    }

    /// The tables whose rows a foreign key changes when one of this table's is deleted.
    pub async fn cascades_to(&mut self, table: &str) -> sqlx::Result<Vec<String>> {
        let rows = self.about_table(self.profile().cascades_query, table).await?;
        Ok(rows.iter().filter_map(|row| row[0].text()).collect())
    }

    /// The engine of a table that cannot undo a write, or `VIEW`, whose tables are not known.
    pub async fn engine_without_transactions(
        &mut self,
        table: &str,
    ) -> sqlx::Result<Option<String>> {
        let Some(sql) = self.profile().engine_query else { return Ok(None) };
        Ok(self.about_table(sql, table).await?.first().and_then(|row| row[0].text()))
    }

    async fn about_table(&mut self, sql: &str, table: &str) -> sqlx::Result<Vec<Row>> {
        self.fetch_all(&Statement::with_values(sql, self.database().table_parameters(table))).await
    }
}
