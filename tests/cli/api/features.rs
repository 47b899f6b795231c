//! The features that attempts record, and how the live forecast uses them.

use std::fmt::Write as _;

use landfall_testing::eventually_blocking;

use super::node::*;
use super::questions::import_history;
use crate::tasks::mock_servers::{self, MockServer};

const PROBED: &str = r#"
name: orders
tasks:
  extract:
    shell: until [ -e $HERE/open ]; do sleep 0.05; done; echo rows=70 > "$LANDFALL_OUTPUT"
    pool: db
  fill:
    sql: {connection: mart, query: 'CREATE TABLE t (a); INSERT INTO t VALUES (1), (2), (3)'}
  report:
    sql: {connection: mart, query: 'SELECT sum(t.a) FROM t JOIN t u'}
    needs: [extract, fill]
    probes:
      input_bytes: {size: '$HERE/copy/{{ task }} input'}
      customers: {sql: {connection: mart, query: 'SELECT 6 * {{ 7 }}'}}
      shards: {shell: 'echo counting; echo 4'}
      broken: {shell: echo many}
"#;

#[test]
fn a_probe_moves_the_estimate_and_features_survive_export_and_import() {
    let node = Node::with(&[("orders", PROBED)]);
    node.sandbox.write("copy/report input/a", [0; 3000]);
    node.sandbox.write("copy/report input/more/b", [0; 2000]);
    let mut history = String::from("workflow,task,scheduled_at,duration_s,feature.input_bytes\n");
    for day in 1..=20 {
        let bytes = 100 + day * 7 % 20 * 50;
        writeln!(history, "orders,report,2026-03-{day:02},{bytes},{bytes}").unwrap();
    }
    node.sandbox.write("copy/history.csv", history);
    node.output("import . --history copy/history.csv");
    node.output("trigger orders");
    let estimate = eventually_blocking("a reading", || {
        Some(node.get("estimate?task=orders/report"))
            .filter(|entry| entry["effects"][0]["value"] == "5000")
    });
    assert!((4500.0..5500.0).contains(&estimate["seconds"][1].as_f64().unwrap()), "{estimate}");
    eventually_blocking("a warning", || {
        node.log().contains("`broken` of `report` in run 1").then_some(())
    });

    node.sandbox.write("open", "");
    let expected = [
        ("input_bytes", "5000"),
        ("customers", "42"),
        ("shards", "4"),
        ("upstream_rows", "73"),
        ("worker_load", "1"),
        ("task_type", "sql"),
        ("joins", "1"),
        ("aggregates", "1"),
    ];
    let is_complete = |exported: &String| {
        let cells = |line: &str| line.split(',').map(str::to_owned).collect::<Vec<_>>();
        let last =
            exported.lines().find(|line| line.contains(",sql,") && line.contains(",report,"));
        let row: Vec<_> = cells(exported.lines().next().unwrap())
            .into_iter()
            .zip(cells(last.unwrap_or_default()))
            .collect();
        expected
            .iter()
            .all(|(name, value)| row.contains(&(format!("feature.{name}"), (*value).to_owned())))
    };
    node.wait_for_states("orders", &["success"; 3]);
    let exported =
        eventually_blocking("the readings", || Some(node.output("export")).filter(is_complete));
    assert!(exported.contains("feature.pool_load") && !exported.contains("feature.broken"));

    let other = Node::with(&[("orders", PROBED)]);
    other.sandbox.write("copy/history.csv", &exported);
    other.output("import . --history copy/history.csv");
    assert_eq!(other.output("export"), exported);
}

#[test]
fn the_load_of_yarn_is_a_feature_of_the_tasks_that_run_on_it() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let yarn = runtime.block_on(MockServer::serve(mock_servers::Yarn::new(), mock_servers::yarn));
    let settings = format!("connections: {{cluster: {{url: 'yarn://etl@{}'}}}}", yarn.address);
    let workflow = "name: orders
tasks:
  gate: {shell: 'until [ -e $HERE/open ]; do sleep 0.05; done'}
  count:
    needs: gate
    mapreduce: {connection: cluster, jar: /job.jar}
    env: {HADOOP_HOME: $HERE/copy}";
    let node = Node::with_settings(&settings, &[("orders", workflow)]);
    node.sandbox.write("copy/bin/hadoop", "#!/bin/sh\n");
    let runnable = std::os::unix::fs::PermissionsExt::from_mode(0o755);
    std::fs::set_permissions(node.sandbox.path("copy/bin/hadoop"), runnable).unwrap();
    let mut history = String::from("workflow,task,scheduled_at,duration_s,feature.yarn_load\n");
    for day in 1..=20 {
        let percent = 5 + day * 7 % 20 * 4;
        writeln!(history, "orders,count,2026-03-{day:02},{percent}0,0.{percent:02}").unwrap();
    }
    node.sandbox.write("copy/history.csv", history);
    node.output("import . --history copy/history.csv");
    node.output("trigger orders");
    eventually_blocking("an estimate for a cluster that is three quarters full", || {
        let median = node.get("estimate?task=orders/count")["seconds"][1].as_f64()?;
        (700.0..800.0).contains(&median).then_some(())
    });
    node.sandbox.write("open", "");
    node.wait_for_states("orders", &["success"; 2]);
    eventually_blocking("the features", || {
        let exported = node.output("export");
        let own = exported.lines().find(|line| line.contains(",mapreduce"))?;
        (exported.contains("feature.yarn_pending") && own.contains(",0.75")).then_some(())
    });
}

#[test]
fn a_task_that_succeeds_far_too_soon_raises_an_alert() {
    let node = Node::with(&[("orders", ORDERS)]);
    import_history(&node, &[("extract", 3600), ("report", 1)]);
    node.output("trigger orders --wait");
    let alerts = eventually_blocking("an alert", || {
        Some(node.get("alerts")).filter(|entry| entry.to_string().contains("Fast"))
    });
    let alerts = alerts["items"].as_array().unwrap().iter().map(|item| &item["labels"]);
    let fast: Vec<_> = alerts
        .filter(|alert| alert["alertname"] == "TaskSuspiciouslyFast")
        .map(|entry| &entry["task"])
        .collect();
    assert_eq!(fast, ["extract"]);
}

#[test]
fn memory_that_nears_its_limit_is_a_risk() {
    let workflow =
        "name: orders\nschedule: '@daily'\ntasks: {sort: {shell: 'true', memory_limit: 100KB}}";
    let node = Node::with(&[("orders", workflow)]);
    (0..4).for_each(|_| drop(node.output("trigger orders --wait")));
    eventually_blocking("a risk", || {
        (node.get("risks")["items"][0]["cause"] == "memory").then_some(())
    });
}

#[test]
fn a_probe_that_would_write_or_is_misspelt_is_refused() {
    let sandbox = crate::sandbox::Sandbox::with(&[(
        "landfall.yaml",
        "connections: {m: {url: 'sqlite:m.db'}}",
    )]);
    for (probe, text) in [
        ("a: {sql: {connection: m, query: DELETE FROM t}}", "must be one SELECT"),
        ("a: {sql: {connection: n, query: SELECT 1}}", "no connection named `n`"),
        ("a: {sizes: x}", "`size`"),
        ("a: {size: ''}", "the probe is empty"),
        ("a: {size: '{{ outputs.x.y }}'}", "cannot read `outputs`"),
        ("a b: {size: x}", "cannot name a probe"),
    ] {
        sandbox.write(
            "workflows/w.yaml",
            format!("name: w\ntasks: {{t: {{shell: 'true', probes: {{{probe}}}}}}}"),
        );
        assert_fails(sandbox.run(&["validate", "."]), 2, text);
    }
}
