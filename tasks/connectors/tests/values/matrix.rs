//! Every column type of each database, copied into every column type of each, and back.

use landfall_connectors::Cell;
use landfall_spec::transfer::Mode;

use crate::column_types;
use crate::database::{Database, copy_all_but_bad};

/// For each of the source's types there is a table whose column `cN` has that type in the source
/// and the Nth in the sink. Each row sets one column, so each value is refused on its own.
async fn check(from: &str, to: &str) {
    let (mut source, mut sink) = (Database::open(from).await, Database::open(to).await);
    let sink_types = sink_types(to);
    let (mut mismatches, mut arrived) = (Vec::new(), 0);
    for (round, (declared, values)) in column_types::of(from).into_iter().enumerate() {
        let (first, last) = (format!("first_{round}"), format!("last_{round}"));
        for table in [&first, &last] {
            source.create(table, &vec![declared; sink_types.len()]).await;
        }
        let mut sql = "BEGIN;".to_owned();
        for id in 0..2 * sink_types.len() {
            sql += &format!(
                "INSERT INTO {first} (id, c{}) VALUES ({id}, {});",
                id / 2,
                values[id % 2]
            );
        }
        source.rows(&(sql + "COMMIT")).await;
        sink.create("middle", &sink_types).await;

        let mode = if round % 2 == 0 { Mode::Replace } else { Mode::Upsert };
        let rejected = copy_all_but_bad(source.source(&first), sink.sink("middle", mode)).await;
        let rejected_on_return =
            copy_all_but_bad(sink.source("middle"), source.sink(&last, mode)).await;
        let (sent, held, returned) =
            (source.values(&first).await, sink.values("middle").await, source.values(&last).await);
        arrived += held.len();
        for (id, value) in &sent {
            let (other, column) = (sink_types[id / 2], format!("c{}", id / 2));
            let is_named = |reason: &String| {
                reason
                    .split(|character: char| !character.is_alphanumeric())
                    .any(|word| word == column)
            };
            let is_sent =
                |cell: &Cell| canonical_bytes(cell, other) == canonical_bytes(value, other);
            let is_right = match (rejected.get(id), rejected_on_return.get(id)) {
                (Some(reason), _) => is_named(reason) && (from, declared) != (to, other),
                // The return copy may be rejected, provided that the sink holds the same value.
                (None, Some(reason)) => is_named(reason) && held.get(id).is_some_and(is_sent),
                (None, None) => returned.get(id).is_some_and(is_sent),
            };
            if !is_right {
                let (held, back, reason) = (
                    held.get(id),
                    returned.get(id),
                    rejected.get(id).or(rejected_on_return.get(id)),
                );
                mismatches.push(format!(
                    "{declared} {value:?} to {other}: {held:?}, {back:?}, {reason:?}"
                ));
            }
        }
    }
    assert!(mismatches.is_empty(), "{}", mismatches.join("\n"));
    assert!(arrived > 4 * column_types::of(from).len(), "only {arrived} values were accepted");
}

/// A warehouse is only the sink here, and so also the source of the copy back.
fn sink_types(kind: &str) -> Vec<&'static str> {
    let old_clickhouse = "Int8|UInt8|Int32|UInt32|Int64|UInt64|Float32|Float64|Decimal(6, 2)|Decimal(38, 12)|\
        String|FixedString(4)|Enum8('ok' = 1, '2' = 7)|UUID|Date|DateTime|DateTime('America/St_Johns')";
    let new_clickhouse =
        "Bool|Int128|UInt256|Decimal(76, 30)|Date32|DateTime64(3)|DateTime64(9, 'UTC')|IPv4|IPv6";
    let trino = "boolean|tinyint|integer|bigint|real|double|decimal(6, 2)|decimal(38, 12)|varchar|varchar(3)|\
        char(3)|varbinary|uuid|date|time(6)|timestamp(0)|timestamp(9)|timestamp(6) with time zone";
    match kind {
        "clickhouse" => old_clickhouse.split('|').collect(),
        "chdb" => old_clickhouse.split('|').chain(new_clickhouse.split('|')).collect(),
        "trino" => trino.split('|').collect(),
        _ => column_types::of(kind).into_iter().map(|(declared, _)| declared).collect(),
    }
}

/// Normalises a value for comparison, ignoring text versus bytes, zeros, currency and padding.
pub fn canonical_bytes(cell: &Cell, sink_type: &str) -> Option<Vec<u8>> {
    let mut text = match cell {
        Cell::Bytes(bytes) if sink_type.starts_with("char(") => {
            return Some(bytes.trim_ascii_end().to_vec());
        }
        Cell::Bytes(bytes) => return Some(bytes.clone()),
        cell => cell.text()?,
    };
    match sink_type.split('(').next()? {
        "char" => text.truncate(text.trim_end().len()),
        "numeric" | "decimal" | "Decimal" | "Int128" | "UInt256" | "price" | "money" | "bit" => {
            text = text.replace(['$', ','], "");
            if text.contains('.') {
                text.truncate(text.trim_end_matches('0').trim_end_matches('.').len());
            }
            text = text.trim_start_matches('0').to_owned();
        }
        _ => {}
    }
    Some(text.into_bytes())
}

macro_rules! pairs {
    ($needs:literal, $($name:ident: $from:literal to $to:literal),*) => {$(
        #[tokio::test]
        #[ignore = $needs]
        async fn $name() {
            check($from, $to).await;
        }
    )*};
}

pairs!(
    "needs MySQL, MariaDB and PostgreSQL",
    postgres_to_postgres: "postgres" to "postgres",
    postgres_to_mysql: "postgres" to "mysql",
    postgres_to_mariadb: "postgres" to "mariadb",
    postgres_to_sqlite: "postgres" to "sqlite",
    mysql_to_postgres: "mysql" to "postgres",
    mysql_to_mysql: "mysql" to "mysql",
    mysql_to_mariadb: "mysql" to "mariadb",
    mysql_to_sqlite: "mysql" to "sqlite",
    mariadb_to_postgres: "mariadb" to "postgres",
    mariadb_to_mysql: "mariadb" to "mysql",
    mariadb_to_mariadb: "mariadb" to "mariadb",
    mariadb_to_sqlite: "mariadb" to "sqlite",
    sqlite_to_postgres: "sqlite" to "postgres",
    sqlite_to_mysql: "sqlite" to "mysql",
    sqlite_to_mariadb: "sqlite" to "mariadb"
);

pairs!(
    "needs MySQL, PostgreSQL, ClickHouse and chdb",
    mysql_to_clickhouse: "mysql" to "clickhouse",
    postgres_to_clickhouse_chdb: "postgres" to "chdb"
);

pairs!("needs Trino", sqlite_to_trino: "sqlite" to "trino");

#[tokio::test]
async fn sqlite_to_sqlite() {
    check("sqlite", "sqlite").await;
}
