//! Loads a staging table through Trino, and publishes it with one INSERT or MERGE.

use std::collections::VecDeque;
use std::rc::Rc;

use landfall_spec::sql::Dialect;
use landfall_spec::transfer::Mode;
use landfall_spec::{digest, json};

use super::client::Client;
use super::profile::name_parts;
use super::values::{cast, text};
use crate::database::{AppendCheck, ServerError, SqlFuture, Stage, StagedTable, beside, refusal};
use crate::{Cell, Column, Result, Row};

const DIALECT: Dialect = Dialect::Trino;
/// By default a statement may have a million characters.
const MAX_STATEMENT_BYTES: usize = 950_000;

pub struct Table {
    client: Rc<Client>,
    /// Not quoted.
    name: String,
    /// Whether it is in the memory connector, which can change no rows but can rename tables.
    is_in_memory: bool,
    /// The columns that are written, with their indexes in a row and whether they are in the key.
    columns: Vec<(usize, Column, bool)>,
    /// What comes before and after the rows in an INSERT. They are one JSON string, because Trino
    /// plans a long VALUES slowly.
    insert: [String; 2],
    batches: VecDeque<String>,
    row_count: u64,
}

impl Table {
    pub fn new(client: Rc<Client>, name: &str) -> Self {
        let (is_in_memory, columns, insert, batches, row_count) = Default::default();
        Self { client, name: name.to_owned(), is_in_memory, columns, insert, batches, row_count }
    }

    fn quoted(&self) -> String {
        DIALECT.table(&self.name)
    }

    async fn run(&self, sql: String) -> sqlx::Result<()> {
        self.client.run(&sql).await.map(drop)
    }

    /// Returns the table's schema and catalog as expressions.
    fn schema_and_catalog(&self) -> [String; 2] {
        let [_, schema, catalog] = name_parts(&self.name);
        [(schema, "current_schema"), (catalog, "current_catalog")]
            .map(|(name, current)| name.map_or(current.to_owned(), |name| DIALECT.string(&name)))
    }

    /// The name that the table has while it is being swapped.
    fn old_name(&self) -> String {
        format!("landfall_old_{}", digest(&name_parts(&self.name)[0]))
    }

    /// Undoes or ends a swap that was interrupted. If the table was missing, a copy has created it.
    async fn recover_swap(&self) -> sqlx::Result<()> {
        if self.client.run(&self.tables_query(&self.old_name())).await?.is_empty() {
            return Ok(());
        }
        let (table, old) =
            (self.quoted(), DIALECT.table(&beside(DIALECT, &self.name, &self.old_name())));
        if !self.client.run(&format!("SELECT 1 FROM {table} LIMIT 1")).await?.is_empty() {
            return self.run(format!("DROP TABLE {old}")).await;
        }
        self.run(format!("DROP TABLE {table}")).await?;
        self.run(format!("ALTER TABLE {old} RENAME TO {table}")).await
    }

    /// Swaps in a new table with the staged rows, and the old ones that are not `replaced`.
    async fn swap(&self, stage: &Stage, replaced: &str) -> sqlx::Result<()> {
        let (table, new) = (self.quoted(), DIALECT.table(&format!("{}_new", stage.name)));
        let old = DIALECT.table(&beside(DIALECT, &self.name, &self.old_name()));
        let summary = format!("SELECT count(*) FROM {table}");
        let before = self.client.run(&summary).await?;
        self.run(format!("CREATE TABLE {new} (LIKE {table} INCLUDING PROPERTIES)")).await?;
        let [schema, catalog] = self.schema_and_catalog();
        let comments = format!(
            "SELECT comment FROM system.metadata.table_comments
             WHERE catalog_name = {catalog} AND schema_name = {schema} AND table_name = {}",
            DIALECT.string(name_parts(&self.name)[0].as_deref().unwrap_or_default())
        );
        if let Ok(comment) =
            serde_json::from_str::<String>(&self.client.run(&comments).await?.concat())
        {
            self.run(format!("COMMENT ON TABLE {new} IS {}", DIALECT.string(&comment))).await?;
        }
        let kept = format!("SELECT * FROM {table} WHERE NOT coalesce({replaced}, false)");
        self.run(format!("INSERT INTO {new} {kept}")).await?;
        self.run(format!(
            "INSERT INTO {new} ({}) {}",
            stage.column_list(DIALECT),
            staged_rows(stage)
        ))
        .await?;
        if self.client.run(&summary).await? != before {
            self.run(format!("DROP TABLE {new}")).await?;
            return Err(refusal(format!(
                "something else wrote to `{}` meanwhile, so nothing is replaced",
                self.name
            )));
        }
        self.run(format!("ALTER TABLE {table} RENAME TO {old}")).await?;
        self.run(format!("ALTER TABLE {new} RENAME TO {table}")).await?;
        self.run(format!("DROP TABLE {old}")).await
    }
}

/// Returns a query for the staged rows. Of those with the same key, it has the last.
fn staged_rows(stage: &Stage) -> String {
    let (names, table) = (stage.column_list(DIALECT), DIALECT.table(&stage.name));
    if stage.key.is_empty() {
        return format!("SELECT {names} FROM {table}");
    }
    let rank = format!(
        "row_number() OVER (PARTITION BY {} ORDER BY landfall_row DESC)",
        stage.key_list(DIALECT)
    );
    format!(
        "SELECT {names} FROM (SELECT *, {rank} AS landfall_rank FROM {table}) WHERE landfall_rank = 1"
    )
}

/// Returns names for the staged columns that no condition on the table's columns can mean.
fn aliases(stage: &Stage) -> Vec<String> {
    (0..stage.columns.len()).map(|position| format!("landfall_{position}")).collect()
}

impl StagedTable for Table {
    fn inspect(&mut self, mode: Mode) -> SqlFuture<'_, ()> {
        Box::pin(async move {
            let [_, catalog] = self.schema_and_catalog();
            let query = format!(
                "SELECT connector_name FROM system.metadata.catalogs WHERE catalog_name = {catalog}"
            );
            self.is_in_memory = self.client.run(&query).await? == [r#""memory""#];
            if self.is_in_memory {
                return self.recover_swap().await;
            }
            if mode == Mode::Append {
                return Ok(());
            }
            let trial = format!(
                "EXPLAIN MERGE INTO {} USING (SELECT 1) AS s (s) ON false WHEN MATCHED THEN DELETE",
                self.quoted()
            );
            match self.run(trial).await {
                Err(error) if ServerError::has_code(&error, "NOT_SUPPORTED") => {
                    Err(refusal(format!(
                        "the catalog of `{}` has no MERGE, so a copy that failed could lose its rows; \
                     it takes only new rows, by `append`",
                        self.name
                    )))
                }
                result => result,
            }
        })
    }

    fn create_stage<'a>(
        &'a mut self,
        stage: &'a Stage,
        columns: &'a [Column],
    ) -> SqlFuture<'a, ()> {
        Box::pin(async move {
            let written = columns.iter().enumerate().filter(|(_, column)| column.is_written());
            self.columns = written
                .map(|(position, column)| {
                    (position, column.clone(), stage.key.contains(&column.name))
                })
                .collect();
            let values = self
                .columns
                .iter()
                .zip(2..)
                .map(|((_, column, _), field)| cast(&format!("fields[{field}]"), column));
            let (values, staged) =
                (values.collect::<Vec<_>>().join(", "), DIALECT.table(&stage.name));
            self.insert = [
                format!(
                    "INSERT INTO {staged} (landfall_row, {}) SELECT CAST(fields[1] AS bigint), {values} FROM UNNEST(CAST(json_parse('[",
                    stage.column_list(DIALECT)
                ),
                "]') AS array(array(varchar)))) AS given (fields)".to_owned(),
            ];
            let table = self.quoted();
            if self.is_in_memory && !stage.key.is_empty() {
                let names = self.client.run(&format!("DESCRIBE {table}")).await?;
                let is_lost =
                    |name: &&String| stage.columns.iter().all(|written| json(written) != **name);
                if let Some(lost) = names.iter().find(is_lost) {
                    return Err(refusal(format!(
                        "here `upsert` replaces whole rows, and column {lost} would be lost"
                    )));
                }
            }
            self.run(format!("CREATE TABLE {staged} AS SELECT *, BIGINT '0' AS landfall_row FROM {table} WITH NO DATA")).await
        })
    }

    fn encode(&mut self, row: &Row) -> Result<()> {
        let mut fields = vec![Some(self.row_count.to_string())];
        for (position, column, is_key) in &self.columns {
            if *is_key && row[*position] == Cell::Null {
                return Err(column
                    .rejection("NULL", "it is in the key, and a retry would add the row again"));
            }
            fields.push(text(&row[*position], column));
        }
        let encoded = json(&fields).replace('\'', "''");
        let room = MAX_STATEMENT_BYTES.saturating_sub(self.insert[0].len());
        match self.batches.back_mut() {
            Some(batch) if batch.len() + encoded.len() < room => batch.extend([",", &encoded]),
            // If one row is too long, the server says so.
            _ => self.batches.push_back(encoded),
        }
        self.row_count += 1;
        Ok(())
    }

    fn send(&mut self, is_last: bool) -> SqlFuture<'_, ()> {
        Box::pin(async move {
            while self.batches.len() > usize::from(!is_last)
                && let Some(rows) = self.batches.pop_front()
            {
                self.run(self.insert.join(&rows)).await?;
            }
            Ok(())
        })
    }

    fn append<'a>(&'a mut self, stage: &'a Stage, only_missing: bool) -> SqlFuture<'a, ()> {
        let (table, names) = (self.quoted(), stage.column_list(DIALECT));
        let rows = match self.append_check(stage) {
            AppendCheck::Missing(rows) if only_missing => format!("SELECT * FROM {rows}"),
            _ => staged_rows(stage),
        };
        Box::pin(self.run(format!("INSERT INTO {table} ({names}) {rows}")))
    }

    fn replace<'a>(&'a mut self, stage: &'a Stage, scope: Option<&'a str>) -> SqlFuture<'a, ()> {
        let scope = scope.unwrap_or("true");
        if self.is_in_memory {
            return Box::pin(self.swap(stage, scope));
        }
        let (names, aliases) = (stage.column_list(DIALECT), aliases(stage).join(", "));
        let (table, rows, nulls) =
            (self.quoted(), staged_rows(stage), "NULL, ".repeat(stage.columns.len()));
        // One extra row matches all that are replaced, so that one statement deletes and inserts.
        Box::pin(self.run(format!(
            "MERGE INTO {table}
             USING (SELECT *, false FROM ({rows}) UNION ALL SELECT {nulls}true)
                 AS landfall_new ({aliases}, landfall_deletes)
             ON landfall_deletes AND {scope}
             WHEN MATCHED THEN DELETE
             WHEN NOT MATCHED AND NOT landfall_deletes THEN INSERT ({names}) VALUES ({aliases})"
        )))
    }

    fn upsert<'a>(&'a mut self, stage: &'a Stage) -> SqlFuture<'a, ()> {
        Box::pin(async move {
            let (table, rows, aliases) = (self.quoted(), staged_rows(stage), aliases(stage));
            let pairs = |is_key: bool| {
                let pairs = stage
                    .columns
                    .iter()
                    .zip(&aliases)
                    .filter(|(name, _)| stage.key.contains(name) == is_key);
                pairs
                    .map(|(name, alias)| format!("{} = {alias}", DIALECT.quote(name)))
                    .collect::<Vec<_>>()
            };
            let (same_key, changes, aliases) =
                (pairs(true).join(" AND "), pairs(false), aliases.join(", "));
            let new = format!("({rows}) AS landfall_new ({aliases})");
            if self.is_in_memory {
                return self
                    .swap(stage, &format!("EXISTS (SELECT 1 FROM {new} WHERE {same_key})"))
                    .await;
            }
            let update = match changes.is_empty() {
                true => String::new(),
                false => format!("WHEN MATCHED THEN UPDATE SET {}", changes.join(", ")),
            };
            let insert = format!(
                "WHEN NOT MATCHED THEN INSERT ({}) VALUES ({aliases})",
                stage.column_list(DIALECT)
            );
            self.run(format!("MERGE INTO {table} USING {new} ON {same_key} {update} {insert}"))
                .await
        })
    }

    fn append_check(&self, stage: &Stage) -> AppendCheck {
        let (rows, names) = (staged_rows(stage), stage.column_list(DIALECT));
        AppendCheck::Missing(format!("({rows} EXCEPT ALL SELECT {names} FROM {})", self.quoted()))
    }

    fn tables_query(&self, prefix: &str) -> String {
        let [schema, catalog] = self.schema_and_catalog();
        format!(
            "SELECT table_name FROM system.jdbc.tables
             WHERE table_cat = {catalog} AND table_schem = {schema} AND strpos(table_name, '{prefix}') = 1"
        )
    }

    fn statements_with(&self, name: &str) -> String {
        // The name is in two pieces, so that this query does not find itself.
        let (start, end) = name.split_at(1);
        format!(
            "system.runtime.queries
             WHERE state NOT IN ('FINISHED', 'FAILED') AND strpos(query, '{start}' || '{end}') > 0"
        )
    }

    fn append_log_definition(&self) -> &'static str {
        "(name varchar, serial bigint, piece integer, body varchar)"
    }
}
