//! Copies a whole SQLite store into an empty PostgreSQL one.
//!
//! Tables and columns are read from the schema, so that no later migration can be forgotten here.

use futures_util::TryStreamExt as _;
use serde_json::{Map, Value};
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, AssertSqlSafe, Row as _};

use crate::{Result, Store, StoreError};

/// How many bytes of rows are sent in one statement.
const BATCH_BYTES: usize = 4 << 20;

/// Parents come before the tables that refer to them.
const TABLES: &str = "
    SELECT CAST(relname AS TEXT) FROM pg_class
    WHERE relkind = 'r' AND relnamespace = CAST(current_schema() AS regnamespace)
    ORDER BY EXISTS (SELECT 1 FROM pg_constraint WHERE conrelid = pg_class.oid AND contype = 'f'),
             relname";

const COLUMNS: &str = "
    SELECT CAST(column_name AS TEXT), CAST(data_type AS TEXT), CAST(is_identity AS TEXT)
    FROM information_schema.columns
    WHERE table_schema = current_schema() AND table_name = $1
    ORDER BY ordinal_position";

impl Store {
    /// Copies atomically. Returns each table's row count, which is verified on both sides.
    pub async fn copy_to(&self, target: &Self) -> Result<Vec<(String, u64)>> {
        let (mut source, mut copy) = (self.reader.begin().await?, target.begin().await?);
        let own =
            "SELECT name FROM sqlite_master WHERE type = 'table' AND name <> '_sqlx_migrations'";
        let own: Vec<(String,)> = sql!(own).all(&mut *source).await?;
        let mut tables: Vec<(String,)> = sql!(TABLES).all(&mut *copy).await?;
        tables.retain(|table| own.contains(table));

        // The row stays locked, so no scheduler can begin to lead meanwhile.
        let unused = sql!("DELETE FROM lease WHERE epoch = 0").run(&mut *copy).await?;
        for (table,) in &tables {
            if unused == 0 || (table != "workers" && count(&mut copy, table).await? > 0) {
                return Err(StoreError::NotEmpty);
            }
        }
        let mut copied = Vec::new();
        for (table,) in tables.into_iter().filter(|(table,)| table != "workers") {
            copy_table(&mut source, &mut copy, &table).await?;
            let rows = count(&mut copy, &table).await?;
            if rows != count(&mut source, &table).await? {
                return Err(StoreError::unreadable(format!("some rows of `{table}`")));
            }
            sql!(format!("ANALYZE {table}")).run(&mut *copy).await?;
            copied.push((table, rows));
        }
        sql!("UPDATE lease SET expires_at = 0").run(&mut *copy).await?;
        copy.commit().await?;
        Ok(copied)
    }
}

async fn count(connection: &mut AnyConnection, table: &str) -> Result<u64> {
    sql!(format!("SELECT count(*) FROM {table}")).one(connection).await.map(|(count,)| count)
}

async fn copy_table(
    source: &mut AnyConnection,
    copy: &mut AnyConnection,
    table: &str,
) -> Result<()> {
    let columns: Vec<(String, String, String)> = sql!(COLUMNS, table).all(&mut *copy).await?;
    let names: Vec<_> = columns.iter().map(|(name, ..)| format!("\"{name}\"")).collect();
    let select = format!("SELECT {} FROM {table}", names.join(", "));
    let insert = format!(
        "INSERT INTO {table} OVERRIDING SYSTEM VALUE
         SELECT * FROM json_populate_recordset(CAST(NULL AS {table}), CAST($1 AS JSON))"
    );
    let (mut batch, mut size) = (Vec::new(), 0);
    let mut rows = sqlx::query(AssertSqlSafe(select)).fetch(&mut *source);
    while let Some(row) = rows.try_next().await? {
        let cells = columns.iter().enumerate();
        let cells = cells.map(|(at, (name, kind, _))| Ok((name.clone(), cell(&row, at, kind)?)));
        let text = Value::Object(cells.collect::<Result<Map<_, _>>>()?).to_string();
        size += text.len();
        batch.push(text);
        if size >= BATCH_BYTES {
            sql!(&insert, format!("[{}]", batch.join(","))).run(&mut *copy).await?;
            (batch, size) = (Vec::new(), 0);
        }
    }
    drop(rows);
    sql!(&insert, format!("[{}]", batch.join(","))).run(&mut *copy).await?;

    // Continue each sequence from the last allocated id, even if that row was deleted.
    for (column, ..) in columns.iter().filter(|(.., is_identity)| is_identity == "YES") {
        let last = format!(
            "SELECT max(coalesce((SELECT seq FROM sqlite_sequence WHERE name = $1), 0),
                        coalesce((SELECT max({column}) FROM {table}), 0))"
        );
        let (last,): (i64,) = sql!(last, table).one(&mut *source).await?;
        let text = "SELECT setval(pg_get_serial_sequence($1, $2), $3, false)";
        sql!(text, table, column, last + 1).run(&mut *copy).await?;
    }
    Ok(())
}

fn cell(row: &AnyRow, column: usize, kind: &str) -> Result<Value> {
    let escaped = |bytes: Vec<u8>| format!("\\x{}", hex::encode(bytes));
    Ok(match kind {
        "bigint" => row.try_get::<Option<i64>, _>(column)?.into(),
        // As text, since JSON has no infinity.
        "double precision" => {
            row.try_get::<Option<f64>, _>(column)?.map(|number| number.to_string()).into()
        }
        "bytea" => row.try_get::<Option<Vec<u8>>, _>(column)?.map(escaped).into(),
        _ => row.try_get::<Option<String>, _>(column)?.into(),
    })
}
