//! `dbt` tasks, with the real dbt on PostgreSQL.

use std::collections::BTreeMap;
use std::path::Path;

use landfall_project::Sources;
use landfall_testing::{connect, eventually_blocking, execute};
use reqwest::Url;
use serde_json::Value;
use sqlx::AssertSqlSafe;

use super::node::*;
use crate::sandbox::Sandbox;

/// A database of one test's own.
struct Warehouse(Url);

impl Warehouse {
    fn create(name: &str) -> Self {
        let server = std::env::var("LANDFALL_TEST_POSTGRES_URL").expect("a PostgreSQL server");
        let mut warehouse = Self(server.parse().unwrap());
        let name = format!("dbt_{name}_{}", std::process::id());
        warehouse.execute(&format!("CREATE DATABASE {name}"));
        warehouse.0.set_path(&name);
        warehouse
    }

    #[tokio::main(flavor = "current_thread")]
    async fn execute(&self, text: &str) {
        execute(&mut connect(self.0.as_str()).await, text).await;
    }

    #[tokio::main(flavor = "current_thread")]
    async fn number(&self, query: &str) -> i64 {
        let query = sqlx::query_scalar(AssertSqlSafe(format!("SELECT CAST(({query}) AS BIGINT)")));
        query.fetch_one(&mut connect(self.0.as_str()).await).await.unwrap()
    }

    /// Copies the example into a project, with this database and without schedules.
    fn write_example(&self, sandbox: &Sandbox) {
        let example = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/dbt");
        for (path, file) in Sources::read(&example).unwrap().files() {
            let text = String::from_utf8_lossy(&file.bytes)
                .replace("5432", &self.0.port().unwrap().to_string())
                .replace("database: postgres", &format!("database: {}", &self.0.path()[1..]))
                .replace("{env: PGPASSWORD}", "{file: password}")
                .replace("schedule: \"0 2 * * *\"\n", "");
            sandbox.write(path, text);
        }
        sandbox.write("password", self.0.password().unwrap());
    }

    /// Returns the example with only these files in its dbt project, and these keys in its task.
    fn project(&self, files: &[(&str, &str)], keys: &str) -> Sandbox {
        let sandbox = Sandbox::with(&[]);
        self.write_example(&sandbox);
        for folder in ["shop/models", "shop/seeds", "shop/snapshots"] {
            std::fs::remove_dir_all(sandbox.path(folder)).unwrap();
        }
        std::fs::remove_file(sandbox.path("workflows/report.yaml")).unwrap();
        for (path, text) in [("../workflows/analytics.yaml", keys)].iter().chain(files) {
            let path = format!("shop/{path}");
            let before = std::fs::read_to_string(sandbox.path(&path)).unwrap_or_default();
            sandbox.write(&path, before + text);
        }
        sandbox
    }
}

fn attempts_by_task(node: &Node, run: u32) -> BTreeMap<String, usize> {
    let mut counts = BTreeMap::new();
    for task in column(&node.get(&format!("runs/{run}/attempts"))["items"], "task") {
        *counts.entry(task).or_default() += 1;
    }
    counts
}

fn wait_for_run(node: &Node, run: u32, state: &str) {
    eventually_blocking(state, || {
        (node.get(&format!("runs/{run}"))["state"] == state).then_some(())
    });
}

#[test]
#[ignore = "needs dbt and PostgreSQL: run tests/services.sh"]
fn a_failed_model_is_cleared_with_its_downstream_and_nothing_else_runs_again() {
    let (warehouse, node) = (Warehouse::create("example"), Node::with_settings("", &[]));
    warehouse.write_example(&node.sandbox);
    let orders = std::fs::read_to_string(node.sandbox.path("shop/models/orders.sql")).unwrap();
    node.sandbox.write("shop/models/orders.sql", orders + "cross join rates");
    node.sandbox.write("shop/target/manifest.json", "{}");
    eventually_blocking("a release", || {
        (node.call(ADMIN, "GET workflows/report", Value::Null).0 == 200).then_some(())
    });
    let release = node.get("releases")["items"][0].take();
    assert_eq!(release["problems"], serde_json::json!([]));
    let files = column(&node.get(&format!("releases/{}/files", release["id"]))["items"], "path");
    assert!(files.iter().all(|path| !path.contains("target/") && !path.starts_with(".landfall/")));

    node.output("trigger analytics --ds 2026-03-01");
    node.output("trigger report --ds 2026-03-01");
    wait_for_run(&node, 1, "failed");
    let alert = eventually_blocking("an alert", || {
        let alerts = node.get("alerts")["items"].take();
        alerts
            .as_array()?
            .iter()
            .find(|alert| alert["labels"]["alertname"] == "TaskFailed")
            .cloned()
    });
    assert_eq!(alert["labels"]["task"], "orders");
    assert!(alert.to_string().contains("relation \\\"rates\\\" does not exist"), "{alert}");
    let log = node.output("logs analytics/orders");
    assert!(
        log.contains("START sql table model mart.orders") && !log.contains("mart.customer"),
        "{log}"
    );
    assert!(
        node.output("logs analytics/orders --artifact compiled.sql").contains("cross join rates")
    );
    assert_eq!(attempts_by_task(&node, 2), BTreeMap::new());

    warehouse.execute("CREATE TABLE rates AS SELECT 1 AS rate");
    node.output("clear analytics/orders --downstream");
    wait_for_run(&node, 1, "success");
    wait_for_run(&node, 2, "success");
    let expected = [
        ("customer_history", 1),
        ("customers", 1),
        ("daily_sales", 1),
        ("models", 1),
        ("orders", 2),
        ("raw_customers", 1),
        ("raw_orders", 1),
        ("unique_orders_id", 1),
    ];
    assert_eq!(
        attempts_by_task(&node, 1),
        expected.map(|(task, count)| (task.into(), count)).into()
    );
    assert_eq!(
        warehouse.number("SELECT sum(amount) FROM mart.daily_sales WHERE day = '2026-03-01'"),
        115
    );
    let attempt = node.get("runs/1/attempts?task=daily_sales")["items"][0].take();
    assert_eq!(attempt["row_count"], 2);
    let instance = node.get("runs/1/instances/daily_sales");
    assert!(instance["owner"] == "finance" && instance["deadline"].is_string(), "{instance}");
    let status = |attempt: u32| {
        let line = format!("logs analytics/orders --attempt {attempt} --artifact run_results.json");
        serde_json::from_str::<Value>(&node.output(&line)).unwrap()["results"][0]["status"].take()
    };
    assert_eq!([status(1), status(2)], ["error", "success"]);
    assert!(
        node.output("logs analytics/models --artifact manifest.json").contains("model.shop.orders")
    );
}

#[test]
#[ignore = "needs dbt and PostgreSQL: run tests/services.sh"]
fn retries_and_tests_apply_to_one_node_and_hooks_still_run() {
    let warehouse = Warehouse::create("nodes");
    warehouse.execute("CREATE SEQUENCE tries; CREATE SEQUENCE builds; CREATE TABLE ends (n int)");
    let hooks = "on-run-end: \"insert into ends values ({{ results | length }})\"\n";
    let sandbox = warehouse.project(
        &[
            ("dbt_project.yml", hooks),
            ("models/steady.sql", "select nextval('builds') as n"),
            ("models/flaky.sql", "select 1 / (nextval('tries') - 1) as n from {{ ref('steady') }}"),
            ("models/after_flaky.sql", "select * from {{ ref('flaky') }}"),
            ("models/checked.sql", "select 1 as n"),
            ("tests/is_empty.sql", "select * from {{ ref('checked') }}"),
            ("models/guarded.sql", "select * from {{ ref('checked') }}"),
        ],
        "    retries: 1\n    retry_delay: 0s\n",
    );
    let ran = sandbox.run(&["run", "analytics"]);
    let outcomes = |task: &str| {
        let lines = ran.stderr.lines().filter_map(|line| line.strip_prefix(&format!("{task}: ")));
        Vec::from_iter(lines.map(|line| line.split(' ').next().unwrap()))
    };
    assert_eq!(ran.status, 1, "{}", ran.stderr);
    assert_eq!(outcomes("flaky"), ["failed", "success"], "{}", ran.stderr);
    assert_eq!(outcomes("after_flaky"), ["success"]);
    assert_eq!(outcomes("is_empty"), ["failed", "failed"]);
    assert!(ran.stderr.contains("the test is_empty failed: Got 1 result"));
    assert!(outcomes("guarded").is_empty() && outcomes("models").is_empty());
    assert_eq!(outcomes("models.on-run-end"), ["success"]);
    assert_eq!(warehouse.number("SELECT last_value FROM builds"), 1);
    // One dbt process ran the first attempts, and one the retries.
    assert_eq!(warehouse.number("SELECT count(*) FROM ends"), 2);
}

#[test]
#[ignore = "needs dbt and PostgreSQL: run tests/services.sh"]
fn killing_a_model_cancels_its_query_and_no_other() {
    let warehouse = Warehouse::create("kill");
    let models = ["one", "other"].map(|name| format!("models/{name}.sql"));
    let sandbox = warehouse
        .project(&models.each_ref().map(|path| (&**path, "select 1 as n from pg_sleep(600)")), "");
    let node = Node::with_settings("", &[]);
    for (path, file) in Sources::read(&sandbox.path("")).unwrap().files() {
        node.sandbox.write(path, &file.bytes);
    }
    node.sandbox.write("password", warehouse.0.password().unwrap());
    eventually_blocking("a run", || (node.run("trigger analytics").status == 0).then_some(()));
    let sleeping = |model: &str| {
        warehouse.number(&format!(
            "SELECT count(*) FROM pg_stat_activity
             WHERE datname = current_database() AND wait_event = 'PgSleep' AND query LIKE '%{model}%'"
        ))
    };
    eventually_blocking("both queries", || (sleeping("model.shop.") == 2).then_some(()));
    node.output("kill analytics/one");
    eventually_blocking("the kill", || {
        (node.get("runs/1/instances/one")["state"] == "cancelled").then_some(())
    });
    eventually_blocking("one query", || (sleeping("model.shop.one") == 0).then_some(()));
    assert_eq!(sleeping("model.shop.other"), 1);
    assert_eq!(node.get("runs/1/instances/other")["state"], "running");
    // The task's own name stands for all of its nodes.
    node.output("kill analytics/models");
    wait_for_run(&node, 1, "cancelled");
    let cleared = node.output("clear analytics/models --dry-run");
    assert!(cleared.contains("one") && cleared.contains("other"), "{cleared}");
}

#[test]
#[ignore = "needs dbt and PostgreSQL: run tests/services.sh"]
fn mistakes_are_named_and_no_secret_is_shown_or_kept() {
    let warehouse = Warehouse::create("errors");
    let sandbox = warehouse.project(&[("models/a.sql", "select * from {{ ref('missing') }}")], "");
    assert_fails(sandbox.run(&["validate"]), 2, "depends on a node named 'missing'");

    sandbox.write("shop/models/a.sql", "select length('{{ env_var('PGPASSWORD') }}') as n");
    let workflow = std::fs::read_to_string(sandbox.path("workflows/analytics.yaml")).unwrap();
    sandbox.write(
        "workflows/analytics.yaml",
        workflow.replace("project: shop", "project: shop\n      select: a typo"),
    );
    assert_fails(sandbox.run(&["validate"]), 0, "criterion 'typo' does not match");
    sandbox.write("password", "a-wrong-password");
    let ran = sandbox.run(&["run", "analytics"]);
    assert!(!ran.stderr.contains("a-wrong-password"));
    assert_fails(ran, 1, "a: failed after");
    assert_fails(sandbox.run(&["test", "analytics/a"]), 1, "password authentication failed");

    sandbox.write("password", warehouse.0.password().unwrap());
    sandbox.output(&["test", "analytics/a"]);
    let schemas = "SELECT count(*) FROM pg_tables WHERE tablename = 'a' AND schemaname = ";
    assert_eq!(
        ["'mart'", "'mart_test'"].map(|name| warehouse.number(&format!("{schemas}{name}"))),
        [0, 1]
    );

    sandbox.output(&["run", "analytics"]);
    let mut search = std::process::Command::new("grep");
    let found =
        search.args(["-rlF", warehouse.0.password().unwrap()]).arg(sandbox.path(".landfall"));
    assert_eq!(String::from_utf8_lossy(&found.output().unwrap().stdout), "");
}

#[test]
fn a_missing_dbt_is_named() {
    let workflow = "tasks: {models: {dbt: {project: shop, program: no-such-dbt}}}";
    let sandbox = Sandbox::with(&[
        ("landfall.yaml", ""),
        ("workflows/a.yaml", workflow),
        ("shop/dbt_project.yml", "name: shop"),
    ]);
    assert_fails(sandbox.run(&["validate"]), 2, "`no-such-dbt` was not found; install dbt-core");
}
