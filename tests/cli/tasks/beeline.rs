//! Behaviour of Hive's beeline that Spark's lacks, tested with a fake beeline script.

use std::os::unix::fs::PermissionsExt;

use landfall_spec::Attempt;
use serde_json::{Value, json};

use super::sql::Databases;

/// A fake beeline that continues after an error, as with `force` in `beeline.properties`.
const BEELINE: &str = r#"#!/bin/sh
echo "$@" > heard
echo "Connected to: Apache Hive (version 3.1.3)" >&2
while read -r line; do
    echo "$line" >> heard
    case $line in
    "SELECT 1 AS landfall_"*) mark=${line#SELECT 1 AS }; printf '%s\n1\n' "${mark%;}";;
    *nowhere*) echo "Error: Table not found 'nowhere' (state=42S02,code=10001)" >&2;;
    DESCRIBE*) printf 'col_name\tdata_type\nnote\tstring\n';;
    *landfall-row*) printf 'encoded\nlandfall-row,610A62\n';;
    esac
done
"#;

async fn open() -> Databases {
    let mut databases = Databases::open(&[]).await;
    databases.worker.sandbox.write("bin/beeline", BEELINE);
    let program = databases.worker.sandbox.path("bin/beeline");
    std::fs::set_permissions(program, PermissionsExt::from_mode(0o755)).unwrap();
    databases.connect("hive", json!({"url": "hive2://etl@127.0.0.1:1/dw"}));
    databases
}

fn attempt(databases: &Databases, task: Value) -> Attempt {
    let home = databases.worker.sandbox.path("");
    let path = format!("{}/bin:{}", home.display(), std::env::var("PATH").unwrap());
    let env = serde_json::from_value(json!({"HIVE_HOME": home, "PATH": path})).unwrap();
    Attempt { env, ..databases.task(&task) }
}

fn recorded_input(databases: &Databases) -> String {
    std::fs::read_to_string(databases.worker.sandbox.path("heard")).unwrap()
}

#[tokio::test]
async fn a_query_is_kept_in_a_format_that_holds_any_text() {
    let mut databases = open().await;
    let from = json!({"connection": "hive", "query": "SELECT note FROM t"});
    let copy = attempt(&databases, json!({"sync": {"from": from, "to": {"path": "a.csv"}}}));
    assert_eq!(databases.worker.succeed(copy).await.ended.rows, Some(1));
    assert!(
        recorded_input(&databases)
            .contains("TEMPORARY TABLE landfall_query STORED AS ORC AS SELECT")
    );
}

#[tokio::test]
async fn an_error_fails_the_task_even_if_beeline_goes_on() {
    let mut databases = open().await;
    let task = json!({"hive": {"connection": "hive", "query": "SELECT * FROM nowhere"}});
    // The error and the end of the statement arrive on different pipes, in either order.
    for _ in 0..20 {
        databases.worker.fail(attempt(&databases, task.clone()), "Table not found 'nowhere'").await;
    }
    assert!(recorded_input(&databases).contains("--force=false"));
}
