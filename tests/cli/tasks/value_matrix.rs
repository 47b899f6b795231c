//! Every column type of each database, through each store that is not a database and back. The
//! copies between databases are tested in `tasks/connectors/tests/values`.

#[path = "../../../tasks/connectors/tests/values/column_types.rs"]
mod column_types;

use std::collections::BTreeMap;

use landfall_spec::AttemptResult;
use serde_json::{Value, json};

use super::mock_servers::{self, MockServer};
use super::sql::Databases;
use super::{hive, stores};

const KINDS: [&str; 4] = ["postgres", "mysql", "mariadb", "sqlite"];

/// Creates `sent`, in which each row sets one column, and the empty table `returned`.
async fn create(databases: &mut Databases, kind: &str) {
    let types = column_types::of(kind);
    let columns =
        types.iter().enumerate().map(|(index, (declared, _))| format!("c{index} {declared}"));
    let columns = format!("(id int PRIMARY KEY, {})", columns.collect::<Vec<_>>().join(", "));
    let mut sql = format!(
        "{}; CREATE TABLE sent {columns}; CREATE TABLE returned {columns};",
        column_types::setup(kind)
    );
    for (id, value) in types.iter().flat_map(|(_, values)| values).enumerate() {
        sql += &format!("INSERT INTO sent (id, c{}) VALUES ({id}, {value});", id / 2);
    }
    databases.rows(kind, &format!("{{% raw %}}{sql}{{% endraw %}}")).await;
}

async fn copy(databases: &mut Databases, from: &Value, to: &Value) -> AttemptResult {
    let copy = json!({"from": from, "to": to, "timezone": "UTC", "max_bad_rows": 200});
    databases.expect_success(&json!({"sync": copy})).await
}

/// Returns rows by `id` as unparsed JSON lines, because a parser would round the numbers.
async fn values(databases: &mut Databases, kind: &str, table: &str) -> BTreeMap<usize, String> {
    copy(databases, &json!({"connection": kind, "table": table}), &json!({"path": "seen.jsonl"}))
        .await;
    let text = std::fs::read_to_string(databases.worker.sandbox.path("seen.jsonl")).unwrap();
    let id = |line: &str| line.split([':', ',']).nth(1).unwrap().parse().unwrap();
    text.lines().map(|line| (id(line), line.to_owned())).collect()
}

/// Returns the rejected types and values, and asserts that all others came back unchanged.
async fn round_trip(databases: &mut Databases, kind: &str, to: Value, from: Value) -> Vec<String> {
    let there = copy(databases, &json!({"connection": kind, "table": "sent"}), &to).await;
    let back = copy(
        databases,
        &from,
        &json!({"connection": kind, "table": "returned", "mode": "replace"}),
    )
    .await;
    let bad_rows =
        [there, back].into_iter().flat_map(|ended| ended.preview.unwrap_or_default().rows);
    let reasons: Vec<_> = bad_rows.map(|row| row[0].clone().unwrap()).collect();
    let (types, mut refused) = (column_types::of(kind), Vec::new());
    let returned = values(databases, kind, "returned").await;
    for (id, sent) in values(databases, kind, "sent").await {
        let (declared, literals) = types[id / 2];
        if let Some(returned) = returned.get(&id) {
            assert_eq!(*returned, sent, "{kind}'s {declared} through {to}");
            continue;
        }
        let mut words = reasons
            .iter()
            .flat_map(|reason| reason.split(|character: char| !character.is_alphanumeric()));
        assert!(words.any(|word| word == format!("c{}", id / 2)), "{declared}: {reasons:?}");
        refused.push(format!("{declared} {}", literals[id % 2]));
    }
    refused
}

#[tokio::test]
#[ignore = "needs MySQL, MariaDB and PostgreSQL"]
async fn through_files_and_hbase() {
    for kind in KINDS {
        let databases = &mut Databases::open(&[kind]).await;
        create(databases, kind).await;
        for path in ["a.csv", "a.jsonl", "a.parquet"] {
            let refused =
                round_trip(databases, kind, json!({"path": path}), json!({"path": path})).await;
            let limit = if path == "a.parquet" { 5 } else { 0 };
            assert!(refused.len() <= limit, "{kind} through {path}: {refused:?}");
        }
        let gateway = MockServer::serve(mock_servers::HBase::default(), mock_servers::hbase).await;
        databases.connect("wide", json!({"url": format!("hbase://{}", gateway.address)}));
        let columns = (0..column_types::of(kind).len()).map(|index| format!("f:c{index}"));
        let columns: Vec<_> = ["f:id".to_owned()].into_iter().chain(columns).collect();
        let to = json!({"connection": "wide", "table": "shop:orders", "key": "id"});
        let from = json!({"connection": "wide", "table": "shop:orders", "columns": columns});
        assert_eq!(round_trip(databases, kind, to, from).await, [""; 0], "{kind}");
    }
}

#[tokio::test]
#[ignore = "needs MySQL, MariaDB, PostgreSQL and OpenSearch"]
async fn through_elasticsearch() {
    for kind in KINDS {
        let databases = &mut Databases::open(&[kind]).await;
        create(databases, kind).await;
        stores::connect_search(databases);
        let from = json!({"connection": "search", "index": format!("types-{kind}-{}", std::process::id())});
        let mut to = from.clone();
        to["key"] = json!("id");
        let refused = round_trip(databases, kind, to, from).await;
        assert!(refused.len() <= 12, "{kind}: {refused:?}");
    }
}

#[tokio::test]
#[ignore = "needs MySQL, MariaDB, PostgreSQL and Spark"]
async fn through_hive() {
    let tables = KINDS.map(|kind| {
        let types = column_types::of(kind).into_iter().enumerate();
        let columns =
            types.map(|(index, (declared, _))| format!("c{index} {}", hive_type(kind, declared)));
        format!(
            "CREATE TABLE in_{kind} (id int, {}) STORED AS ORC",
            columns.collect::<Vec<_>>().join(", ")
        )
    });
    let databases = &mut hive::open(&KINDS, "types", &tables.join("; ")).await;
    for kind in KINDS {
        create(databases, kind).await;
        let table = json!({"connection": "hive", "table": format!("in_{kind}")});
        let refused = round_trip(databases, kind, table.clone(), table).await;
        assert!(refused.len() <= 6, "{kind}: {refused:?}");
    }
}

/// Returns the matching Hive column type.
fn hive_type(kind: &str, declared: &str) -> &'static str {
    match declared.to_lowercase().split(['(', ' ']).next().unwrap() {
        _ if declared.ends_with("[]") => "string",
        "boolean" if !kind.starts_with('m') => "boolean",
        "bit" | "point" if kind == "postgres" => "string",
        "boolean" | "tinyint" | "smallint" | "mediumint" | "int" | "integer" | "year" => "bigint",
        "bigint" | "bit" => "decimal(20, 0)",
        "numeric" | "decimal" => "decimal(38, 12)",
        "real" if kind == "postgres" => "float",
        "real" | "float" | "double" => "double",
        "date" => "date",
        "datetime" | "timestamp" | "timestamptz" => "timestamp",
        "bytea" | "binary" | "varbinary" | "blob" | "point" | "geometry" | "multilinestring"
        | "vector" => "binary",
        _ => "string",
    }
}
