//! Spark, and Hive through Spark's Thrift server. Each attempt starts a JVM, so tests are long.

use std::process::Command;

use landfall_model::state::AttemptStatus;
use landfall_spec::{Attempt, SavedCheckpoints};
use reqwest::Method;
use serde_json::{Value, json};

use super::sql::{AWKWARD, Databases, variable};
use super::{awkward, stores};

/// Creates a Hive database with the given name and runs `setup` in it.
pub async fn open(kinds: &[&str], name: &str, setup: &str) -> Databases {
    let mut databases = Databases::open(kinds).await;
    let url = variable("HIVE_URL");
    databases.connect("stage", json!({"url": "file:stage"}));
    databases.connect("hive", json!({"url": url, "staging": "stage", "queue": "etl"}));
    let name = format!("{name}_{}", std::process::id());
    databases.expect_success(&hive(&format!("CREATE DATABASE {name}; USE {name}; {setup}"))).await;
    databases.connections.get_mut("hive").unwrap().url = url.replace("default", &name);
    databases
}

fn hive(query: &str) -> Value {
    json!({"hive": {"connection": "hive", "query": query}})
}

async fn rows(databases: &mut Databases, query: &str) -> String {
    databases.expect_success(&hive(query)).await.preview.unwrap().to_csv()
}

#[tokio::test]
#[ignore = "needs MySQL and Spark"]
async fn awkward_values_pass_through_an_orc_table_and_spark_reads_our_parquet() {
    let table = "CREATE TABLE t (id int, note string, amount decimal(38, 10), huge decimal(20, 0), small int,
        day date, local timestamp, instant timestamp, document string, mood varchar(4), raw binary, ratio double)
        PARTITIONED BY (ds string) STORED AS ORC";
    let mut databases = open(&["mysql"], "awkward", table).await;
    awkward::create(&mut databases, "mysql").await;
    let to = json!({"connection": "hive", "table": "t", "partition": {"ds": "{{ ds }}"}});
    let columns: Vec<_> =
        "id note amount huge small day local instant document mood raw ratio".split(' ').collect();
    let from =
        json!({"connection": "hive", "table": "t", "where": "ds = {{ ds }}", "columns": columns});
    awkward::round_trip(&mut databases, to, from, false).await;
    assert_eq!(std::fs::read_dir(databases.worker.sandbox.path("stage")).unwrap().count(), 0);

    databases
        .expect_success(
            &json!({"sync": {"from": awkward::source(false), "to": {"path": "ours.parquet"}}}),
        )
        .await;
    let [ours, theirs] = ["ours.parquet", "theirs"].map(|name| databases.worker.sandbox.path(name));
    let rewrite = format!(
        "INSERT OVERWRITE DIRECTORY {theirs:?} USING parquet SELECT * FROM parquet.`{}`;
         SELECT count(*) AS n FROM t",
        ours.display()
    );
    assert_eq!(rows(&mut databases, &rewrite).await, "n\n4\n");
    let back = json!({"connection": "mysql", "table": "returned", "mode": "replace"});
    databases.expect_success(&json!({"sync": {"from": {"path": "theirs"}, "to": back}})).await;
    awkward::assert_returned(&mut databases, false, &json!("Spark's Parquet")).await;
}

#[tokio::test]
#[ignore = "needs MySQL and Spark"]
async fn each_days_partition_is_the_table_at_the_end_of_that_day() {
    let table =
        "CREATE TABLE t (id int, n int, is_paid boolean) PARTITIONED BY (ds string) STORED AS ORC";
    let databases = &mut open(&["mysql"], "merged", table).await;
    let midnight = |day: i8| jiff::civil::date(2026, 3, day).in_tz("UTC").unwrap().timestamp();
    // Every change is made before the first run, with the session's clock set to its day.
    for (day, changes) in [
        (
            1,
            "CREATE TABLE t (id INT PRIMARY KEY, n INT, is_paid BOOLEAN); INSERT INTO t VALUES (1, 1, 0), (2, 2, 1), (3, 3, 0)",
        ),
        (
            2,
            "UPDATE t SET n = 7 WHERE id = 1; UPDATE t SET id = 4, n = 8 WHERE id = 1; DELETE FROM t WHERE id = 3",
        ),
        (3, "INSERT INTO t VALUES (5, 5, 1)"),
        (4, "UPDATE t SET n = 0; INSERT INTO t VALUES (3, 0, 0)"),
    ] {
        databases
            .rows("mysql", &format!("SET timestamp = {}; {changes}", midnight(day).as_second()))
            .await;
    }
    let to = json!({"connection": "hive", "table": "t", "partition": {"ds": "{{ ds }}"}});
    let task = json!({"binlog": {"from": {"connection": "mysql", "table": "t"}, "to": to}});
    let attempt = |databases: &Databases, day: i8, memory| Attempt {
        run: day.to_string(),
        ds: jiff::civil::date(2026, 3, day),
        period_end: midnight(day + 1),
        checkpoints: memory,
        ..databases.task(&task)
    };
    let mut run =
        async |day, memory| databases.worker.succeed(attempt(databases, day, memory)).await.ended;
    let second = run(2, SavedCheckpoints::default()).await.mark;
    let third =
        run(3, SavedCheckpoints { latest: second, ..SavedCheckpoints::default() }).await.mark;
    let fourth = run(4, SavedCheckpoints { latest: third.clone(), ..SavedCheckpoints::default() })
        .await
        .mark;
    let old =
        SavedCheckpoints { latest: fourth, is_overtaken: true, ..SavedCheckpoints::default() };
    assert_eq!(run(3, SavedCheckpoints { own: third, ..old.clone() }).await.rows, Some(1));
    run(1, old.clone()).await;
    let all =
        rows(databases, "SELECT substr(ds, 10) AS day, id, n, is_paid FROM t ORDER BY 1, 2").await;
    let expected = "day,id,n,is_paid 1,1,1,false 1,2,2,true 1,3,3,false 2,2,2,true 2,4,8,false \
                    3,2,2,true 3,4,8,false 3,5,5,true 4,2,0,true 4,3,0,false 4,4,0,false 4,5,0,true ";
    assert_eq!(all.replace('\n', " "), expected);

    let change = format!("SET timestamp = {}; ALTER TABLE t DROP n", midnight(5).as_second());
    databases.rows("mysql", &change).await;
    let next = attempt(databases, 5, SavedCheckpoints { is_overtaken: false, ..old });
    databases.worker.fail(next, "column `n` was copied before").await;
}

#[tokio::test]
#[ignore = "needs Spark"]
async fn statements_keep_their_values_and_a_partition_is_waited_for() {
    let setup = "CREATE TABLE t (id int, note string) PARTITIONED BY (ds string) STORED AS ORC; -- it's; new
        INSERT INTO t PARTITION (ds = {{ ds }})\tVALUES (1, {{ params.name }}), (2, 'a;b')";
    let databases = &mut open(&[], "statements", setup).await;
    let mut task = hive("SELECT count(*) AS n, max(hex(note)) AS a, min(hex(note)) AS b FROM t");
    task["hive"]["check"] = json!("row.n == 2");
    task["hive"]["settings"] = json!({"spark.sql.ansi.enabled": "false"});
    let outputs = databases.expect_success(&task).await.outputs;
    assert_eq!(
        [&outputs["a"], &outputs["b"]],
        [&hex::encode_upper("a;b"), &hex::encode_upper(AWKWARD)]
    );
    let failed =
        databases.expect_failure(&hive("SELECT 1;\nSELECT * FROM nowhere"), "line 2 failed").await;
    assert!(failed.reason.contains("`nowhere` cannot be found"), "{failed:?}");

    let spaced = databases.expect_success(&hive(r"SELECT 'a\tb' AS text, 7 AS n")).await.outputs;
    assert_eq!([&spaced["text"], &spaced["n"]], ["a\tb", "7"]);

    databases.worker.sandbox.write("new.csv", "id,note\n2,b\n3,c\n");
    let to = json!({"connection": "hive", "table": "t", "partition": {"ds": "{{ ds }}"}, "where": "id > 2"});
    databases
        .expect_failure(&json!({"sync": {"from": {"path": "new.csv"}, "to": to}}), "do not meet")
        .await;
    let to = json!({"connection": "hive", "table": "t", "partition": {"ds": "{{ ds }}"}, "where": "id > 1"});
    databases.expect_success(&json!({"sync": {"from": {"path": "new.csv"}, "to": to}})).await;
    let from = json!({"connection": "hive", "query": "WITH w AS (SELECT id, array(id) AS a FROM t) SELECT * FROM w"});
    let copy = json!({"sync": {"from": from, "to": {"path": "{{ ds }}.jsonl"}, "incremental": {"column": "id"}}});
    let ended = databases.expect_success(&copy).await;
    assert_eq!((ended.rows, &*ended.outputs["watermark"]), (Some(3), "3"));

    for (day, is_there) in [("{{ ds }}", true), ("2000-01-01", false)] {
        let wait = json!({"wait": {"connection": "hive", "table": "t", "partition": {"ds": day}}});
        assert_eq!(
            databases.expect_success(&wait).await.wait.unwrap().again_at.is_none(),
            is_there
        );
    }
    databases.worker.runner.start(
        databases.task(&hive("SELECT 1;\nSELECT java_method('java.lang.Thread', 'sleep', 9000L)")),
    );
    databases.worker.log_until("line 1 is done").await;
    databases.worker.runner.kill(1);
    assert_eq!(databases.worker.finish().await.ended.outcome, AttemptStatus::Cancelled);
}

#[tokio::test]
#[ignore = "needs Spark"]
async fn spark_runs_an_application_and_sql() {
    let mut databases = Databases::open(&[]).await;
    let script = "import os, sys\nfrom pyspark.sql import SparkSession\n\
        count = SparkSession.builder.getOrCreate().range(int(sys.argv[1])).count()\n\
        open(os.environ['LANDFALL_OUTPUT'], 'w').write(f'rows={count}')\n";
    databases.worker.sandbox.write("count.py", script);
    let settings = json!({
        "spark.ui.enabled": "false", "spark.driver.host": "127.0.0.1", "spark.sql.catalogImplementation": "in-memory",
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1",
    });
    let app = json!({"spark": {"master": "local", "app": "count.py", "args": ["{{ params.most }}"], "settings": settings}});
    let query = "SELECT hex({{ params.name }}) FROM range(3)";
    let sql = json!({"spark": {"master": "local", "query": query, "settings": settings}});
    let env: landfall_spec::Env =
        serde_json::from_value(json!({"SPARK_LOCAL_IP": "127.0.0.1", "LANG": "C.UTF-8"})).unwrap();
    let [app, sql] = [app, sql].map(|task| Attempt { env: env.clone(), ..databases.task(&task) });
    assert_eq!(databases.worker.succeed(app).await.ended.rows, Some(5));
    let finished = databases.worker.succeed(sql).await;
    assert!(
        finished.ended.rows == Some(3) && finished.log.contains(&hex::encode_upper(AWKWARD)),
        "{finished:?}"
    );
}

#[tokio::test]
#[ignore = "needs MySQL, Spark, OpenSearch and Mailpit"]
async fn the_example_goes_from_mysql_through_hive_to_elasticsearch_and_email() {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/pipeline/try.sh");
    let output =
        Command::new(script).env("LANDFALL", env!("CARGO_BIN_EXE_landfall")).output().unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat())
    );
    let found = stores::search(Method::GET, "/daily_sales/_search?q=region:north", None).await;
    assert_eq!(found["hits"]["hits"][0]["_source"]["orders"], 100);
    let message = super::email::received("sales@example.com").await;
    assert!(
        message["HTML"].as_str().unwrap().contains("<td>north</td><td align=\"right\">100</td>"),
        "{message}"
    );
}
