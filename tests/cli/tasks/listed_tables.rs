//! The `tables` of a `sync` task.

use serde_json::json;

use super::sql::{Databases, on_each_database};
use super::warehouse_sql::on_warehouses;
use crate::sandbox::Sandbox;

on_each_database!(patterns_pick_tables_and_no_views);

on_warehouses!([clickhouse: "clickhouse", clickhouse_chdb: "chdb", trino: "trino"]: a_warehouse_lists_its_tables);

async fn a_warehouse_lists_its_tables(kind: &str) {
    patterns_pick_tables_and_no_views(kind).await;
}

async fn patterns_pick_tables_and_no_views(kind: &str) {
    let mut databases = Databases::open(&[kind]).await;
    let tables = ["orders", "order_lines", "order_tmp", "users", "landfall_receipts"];
    let columns = if matches!(kind, "clickhouse" | "chdb") {
        "(id Int32) ENGINE = Log"
    } else {
        "(id INTEGER)"
    };
    let script = tables.map(|name| format!("CREATE TABLE {name} {columns};")).concat();
    databases.rows(kind, &(script + "CREATE VIEW order_view AS SELECT * FROM orders")).await;
    let list = |tables: &str| {
        let from = json!({"connection": kind, "tables": tables, "except_tables": "*_tmp"});
        json!({"sync": {"from": from, "to": {"connection": kind, "table": "copy_{{ item }}"}}})
    };
    let found = databases.expect_success(&list("*")).await.outputs;
    assert_eq!(found["tables"], r#"["order_lines","orders","users"]"#);
    assert_eq!(databases.expect_success(&list("Order?")).await.outputs["tables"], r#"["orders"]"#);
    databases
        .expect_failure(&list("nowhere.*"), "no table of the schema `nowhere` matches `*`")
        .await;
}

#[tokio::test]
async fn a_schema_is_copied_table_by_table_and_a_second_run_doubles_nothing() {
    let connections = "connections: {shop: {url: 'sqlite:shop.db'}, mart: {url: 'sqlite:mart.db'}}";
    let copy =
        "tasks: {copy: {sync: {from: {connection: shop, tables: main.*}, to: {connection: mart}}}}";
    let sandbox = Sandbox::with(&[
        ("landfall.yaml", connections),
        ("workflows/all.yaml", copy),
        ("shop.db", ""),
    ]);
    let open = async |name| {
        landfall_testing::connect(&format!("sqlite://{}", sandbox.path(name).display())).await
    };
    let mut shop = open("shop.db").await;
    let tables =
        "CREATE TABLE orders (id INTEGER PRIMARY KEY); CREATE TABLE \"page views\" (url TEXT);
                  INSERT INTO orders VALUES (1), (2); INSERT INTO \"page views\" VALUES ('a')";
    landfall_testing::execute(&mut shop, tables).await;
    sandbox.output(&["run", ".", "all"]);
    landfall_testing::execute(&mut shop, "CREATE TABLE users AS SELECT 7 AS id").await;
    sandbox.output(&["run", ".", "all"]);
    let counts = "SELECT (SELECT count(*) FROM orders), (SELECT count(*) FROM \"page views\"), id FROM users";
    let counts: (i64, i64, i64) =
        sqlx::query_as(counts).fetch_one(&mut open("mart.db").await).await.unwrap();
    assert_eq!(counts, (2, 1, 7));
    assert!(sandbox.output(&["export", "."]).contains("copy[page views]"));
}
