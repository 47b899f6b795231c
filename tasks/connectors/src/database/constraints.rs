//! Queries a table's storage engine, unique indexes and incoming foreign keys.

use std::collections::{BTreeMap, BTreeSet};

use super::{Dialect, Session, Statement};
use crate::Cell;

impl dyn Session {
    /// The columns of each unique index that holds for every row. SQLite's `INTEGER PRIMARY KEY`
    /// has none.
    pub async fn unique_keys(&mut self, table: &str) -> sqlx::Result<Vec<BTreeSet<String>>> {
        let sql = match self.dialect() {
            Dialect::MySql => {
                "SELECT CAST(index_name AS CHAR), CAST(column_name AS CHAR)
                 FROM information_schema.statistics
                 WHERE table_name = ? AND table_schema = COALESCE(?, DATABASE()) AND non_unique = 0"
            }
            Dialect::Postgres => {
                "SELECT indexrelid::text, attname
                 FROM pg_index JOIN pg_attribute ON attrelid = indrelid AND attnum = ANY (indkey)
                 WHERE indrelid = to_regclass($1) AND indisunique AND indimmediate
                     AND indpred IS NULL AND indexprs IS NULL"
            }
            _ => {
                "SELECT list.name, part.name
                 FROM pragma_index_list(?1, ?2) list, pragma_index_info(list.name, ?2) part
                 WHERE list.`unique` AND NOT list.partial"
            }
        };
        let mut keys = BTreeMap::<_, BTreeSet<_>>::new();
        for row in self.fetch_all(&table_query(table, sql, self.dialect())).await? {
            keys.entry(row[0].text()).or_default().insert(row[1].text().unwrap_or_default());
        }
        Ok(keys.into_values().collect())
    }

    /// The tables whose rows a foreign key changes when one of this table's is deleted.
    pub async fn cascades_to(&mut self, table: &str) -> sqlx::Result<Vec<String>> {
        let sql = match self.dialect() {
            Dialect::MySql => {
                "SELECT CAST(table_name AS CHAR) FROM information_schema.referential_constraints
                 WHERE referenced_table_name = ? AND unique_constraint_schema = COALESCE(?, DATABASE())
                     AND delete_rule NOT IN ('RESTRICT', 'NO ACTION')"
            }
            Dialect::Postgres => {
                "SELECT conrelid::regclass::text FROM pg_constraint
                 WHERE confrelid = to_regclass($1) AND confdeltype NOT IN ('a', 'r')"
            }
            _ => {
                "SELECT child.name FROM pragma_table_list child, pragma_foreign_key_list(child.name, ?2) link
                 WHERE child.schema = ?2 AND link.`table` = ?1 COLLATE NOCASE
                     AND link.on_delete NOT IN ('RESTRICT', 'NO ACTION')"
            }
        };
        let rows = self.fetch_all(&table_query(table, sql, self.dialect())).await?;
        Ok(rows.iter().filter_map(|row| row[0].text()).collect())
    }

    /// The engine of a MySQL table that cannot undo a write, or `VIEW`, whose tables are not known.
    pub async fn engine_without_transactions(
        &mut self,
        table: &str,
    ) -> sqlx::Result<Option<String>> {
        if self.dialect() != Dialect::MySql {
            return Ok(None);
        }
        let sql = "
            SELECT CAST(COALESCE(engine, 'VIEW') AS CHAR) FROM information_schema.tables
            WHERE table_name = ? AND table_schema = COALESCE(?, DATABASE()) AND (
                engine IS NULL
                OR engine IN (SELECT engine FROM information_schema.engines WHERE transactions = 'NO'))";
        Ok(self.fetch_value(&table_query(table, sql, Dialect::MySql)).await?.text())
    }
}

/// PostgreSQL's query takes the whole name, and the others the table and then its schema.
fn table_query(name: &str, sql: &str, dialect: Dialect) -> Statement {
    let (schema, table) = name.trim().split_once('.').unzip();
    let table = Cell::from(table.unwrap_or(name.trim()));
    let values = match dialect {
        Dialect::Postgres => vec![Cell::Text(dialect.table(name))],
        Dialect::MySql => vec![table, schema.map_or(Cell::Null, Cell::from)],
        _ => vec![table, schema.unwrap_or("main").into()],
    };
    Statement::with_values(sql, values)
}
