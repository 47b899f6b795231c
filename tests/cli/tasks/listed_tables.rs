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

#[tokio::test]
async fn no_table_is_overwritten_or_doubled_by_a_default() {
    let sandbox = Sandbox::with(&[
        (
            "landfall.yaml",
            "connections: {shop: {url: 'sqlite:shop.db'}, mart: {url: 'sqlite:mart.db'}}",
        ),
        ("shop.db", ""),
        ("mart.db", ""),
    ]);
    let open = async |name| {
        landfall_testing::connect(&format!("sqlite://{}", sandbox.path(name).display())).await
    };
    let tables = "CREATE TABLE mine AS SELECT 1 AS id; CREATE TABLE \"a.b\" AS SELECT 1 AS id";
    landfall_testing::execute(&mut open("shop.db").await, tables).await;
    landfall_testing::execute(&mut open("mart.db").await, "CREATE TABLE mine AS SELECT 7 AS id")
        .await;
    let run = |from: &str, to: &str| {
        let sync = format!("{{from: {{connection: shop, {from}}}, to: {{connection: {to}}}}}");
        sandbox.write("workflows/all.yaml", format!("tasks: {{copy: {{sync: {sync}}}}}"));
        sandbox.run(&["run", ".", "all"])
    };
    assert_eq!(run("table: mine", "mart, table: keyless").status, 0);
    for (from, to, cause) in [
        ("table: mine", "mart, table: keyless", "would double its rows"),
        ("tables: mine", "mart", "no copy created the table `mine`"),
        ("tables: mine, where: id > 1", "shop, mode: replace", "would be copied onto itself"),
        ("tables: 'a*'", "mart", "`a.b` would be read as a schema's table"),
        ("tables: [mine, yuors]", "mart", "matches `yuors`"),
    ] {
        let ran = run(from, to);
        assert!(ran.status == 1 && ran.stderr.contains(cause), "{from}: {}", ran.stderr);
    }
    let rows = "SELECT id, (SELECT count(*) FROM keyless) FROM mine";
    let rows: Vec<(i64, i64)> =
        sqlx::query_as(rows).fetch_all(&mut open("mart.db").await).await.unwrap();
    assert_eq!(rows, [(7, 1)]);
}

#[tokio::test]
#[ignore = "needs MySQL and PostgreSQL"]
async fn names_that_a_sink_would_confuse_are_refused() {
    let mut databases = Databases::open(&["mysql", "postgres"]).await;
    databases.rows("mysql", "CREATE TABLE Users (id INT); CREATE TABLE users (id INT)").await;
    let list = json!({"sync": {"from": {"connection": "mysql", "tables": "*"}, "to": {"connection": "postgres"}}});
    databases.expect_failure(&list, "differ only in case").await;
    let to = json!({"connection": "postgres", "table": "x".repeat(64)});
    let copy = json!({"sync": {"from": {"connection": "mysql", "table": "users"}, "to": to}});
    databases.expect_failure(&copy, "would cut the name").await;
}
