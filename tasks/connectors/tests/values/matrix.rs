//! Every column type of each database, copied into every column type of each, and back.

use landfall_connectors::Cell;
use landfall_spec::transfer::Mode;

use crate::column_types;
use crate::database::{Database, copy_all_but_bad};

/// For each of the source's types there is a table whose column `cN` has that type in the source
/// and the Nth in the sink. Each row sets one column, so each value is refused on its own.
async fn check(from: &str, to: &str) {
    let (mut source, mut sink) = (Database::open(from).await, Database::open(to).await);
    let sink_types: Vec<_> =
        column_types::of(to).into_iter().map(|(declared, _)| declared).collect();
    let (mut mismatches, mut arrived) = (Vec::new(), 0);
    sink.rows(&format!("CREATE TABLE middle {}", columns(&sink_types))).await;
    for (round, (declared, values)) in column_types::of(from).into_iter().enumerate() {
        let (first, last) = (format!("first_{round}"), format!("last_{round}"));
        let ours = columns(&vec![declared; sink_types.len()]);
        let mut sql = format!("CREATE TABLE {first} {ours}; CREATE TABLE {last} {ours}; BEGIN;");
        for id in 0..2 * sink_types.len() {
            sql += &format!(
                "INSERT INTO {first} (id, c{}) VALUES ({id}, {});",
                id / 2,
                values[id % 2]
            );
        }
        source.rows(&(sql + "COMMIT")).await;
        sink.rows("DELETE FROM middle").await;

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

fn columns(types: &[&str]) -> String {
    let columns = types.iter().enumerate().map(|(index, declared)| format!("c{index} {declared}"));
    format!("(id int PRIMARY KEY, {})", columns.collect::<Vec<_>>().join(", "))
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
        "numeric" | "decimal" | "price" | "money" | "bit" => {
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
    ($($name:ident: $from:literal to $to:literal),*) => {$(
        #[tokio::test]
        #[ignore = "needs MySQL, MariaDB and PostgreSQL"]
        async fn $name() {
            check($from, $to).await;
        }
    )*};
}

pairs!(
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

#[tokio::test]
async fn sqlite_to_sqlite() {
    check("sqlite", "sqlite").await;
}
