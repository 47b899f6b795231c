//! `dashboards`, and what it writes against a real Prometheus.

use std::collections::BTreeSet;
use std::fs::{File, read_to_string};
use std::process::{Command, Stdio};

use landfall_testing::eventually_blocking;
use serde_json::Value;

use crate::api::node::{assert_fails, run_with_input};
use crate::api::review;
use crate::demo::Running;
use crate::sandbox::Sandbox;

/// The demo meets its SLAs and tells nobody, so it is given one that is missed, a receiver, and
/// a month of history.
const LATE: &str =
    "name: late\nowner: finance\ntasks: {report: {shell: sleep 6, sla: {within: 4s}}}";

fn promtool(sandbox: &Sandbox, line: &str, input: &str) {
    let ran = run_with_input(
        Command::new("promtool").args(line.split(' ')).current_dir(sandbox.path("")),
        input,
    );
    assert_eq!(ran.status, 0, "promtool {line}: {ran:?}");
}

/// What follows `mark` in a log, up to a space.
fn logged(sandbox: &Sandbox, log: &str, mark: &str) -> String {
    eventually_blocking(mark, || {
        let text = read_to_string(sandbox.path(log)).ok()?;
        Some(text.split_once(mark)?.1.split_once(char::is_whitespace)?.0.to_owned())
    })
}

/// Of every panel and variable, with the variables filled in.
fn queries(sandbox: &Sandbox) -> BTreeSet<String> {
    let mut found = BTreeSet::new();
    for file in std::fs::read_dir(sandbox.path("grafana/dashboards")).unwrap() {
        let board: Value =
            serde_json::from_reader(File::open(file.unwrap().path()).unwrap()).unwrap();
        for panel in board["panels"].as_array().unwrap() {
            assert_eq!(panel["datasource"]["uid"], "${datasource}");
            let targets = panel["targets"].as_array().unwrap();
            assert!(!targets.is_empty(), "{panel}");
            found.extend(targets.iter().map(|target| target["expr"].as_str().unwrap().to_owned()));
        }
        let variables = board["templating"]["list"].as_array().unwrap().iter();
        found.extend(variables.filter(|variable| variable["type"] == "query").map(|entry| {
            let arguments = entry["query"].as_str().unwrap().strip_prefix("label_values(").unwrap();
            arguments.rsplit_once(',').unwrap().0.to_owned()
        }));
    }
    let filled = |text: String| {
        let text = text.replace("$job", "landfall").replace("$owner", ".*");
        text.replace("$window", "30d").replace("$__rate_interval", "1m")
    };
    found.into_iter().map(filled).collect()
}

#[test]
fn every_file_is_written_and_none_is_written_over() {
    let sandbox = Sandbox::with(&[]);
    let listed = sandbox.output(&["dashboards"]);
    assert_eq!(listed.lines().filter(|line| sandbox.path(line).is_file()).count(), 9);
    sandbox.write("prometheus/prometheus.yml", "mine");
    assert_fails(sandbox.run(&["dashboards"]), 2, "is already there");
    assert_eq!(read_to_string(sandbox.path("prometheus/prometheus.yml")).unwrap(), "mine");
}

#[test]
#[ignore = "needs Prometheus"]
fn the_rules_fire_for_what_they_should() {
    let sandbox = Sandbox::with(&[(
        "prometheus/test.yml",
        include_str!("../../dashboards/prometheus/landfall.rules.test.yml"),
    )]);
    sandbox.output(&["dashboards"]);
    promtool(&sandbox, "test rules prometheus/test.yml", "");
}

#[test]
#[ignore = "needs Prometheus"]
fn every_panel_has_data_when_prometheus_scrapes_the_demo() {
    let (sandbox, runtime) = (Sandbox::with(&[]), tokio::runtime::Runtime::new().unwrap());
    let log = |name: &str| File::create(sandbox.path(name)).unwrap();
    let mut demo = sandbox.command(&["demo", "shop", "--listen", "127.0.0.1:0"]);
    let _demo = Running(
        demo.env("no_proxy", "127.0.0.1")
            .stdout(Stdio::null())
            .stderr(log("demo.log"))
            .spawn()
            .unwrap(),
    );
    let address = logged(&sandbox, "demo.log", "listening on http://");

    sandbox.output(&["dashboards"]);
    let token = sandbox.output(&[
        "tokens",
        "create",
        "prometheus",
        "--role=viewer",
        "--expires-in=never",
        "--dir=shop",
    ]);
    sandbox.write("prometheus/landfall.token", &token);
    let settings = read_to_string(sandbox.path("prometheus/prometheus.yml")).unwrap();
    sandbox.write(
        "prometheus/prometheus.yml",
        settings.replace("127.0.0.1:8470", &address).replace("30s", "1s"),
    );
    promtool(&sandbox, "check config prometheus/prometheus.yml", "");
    let mut prometheus = Command::new("prometheus");
    prometheus.args(["--config.file=prometheus/prometheus.yml", "--storage.tsdb.path=data"]);
    prometheus.arg("--web.listen-address=127.0.0.1:0").current_dir(sandbox.path(""));
    let _prometheus = Running(prometheus.stderr(log("prometheus.log")).spawn().unwrap());
    let server = logged(&sandbox, "prometheus.log", "msg=\"Listening on\" address=");
    let http = reqwest::blocking::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let has_data = |query: &str| {
        let reply = http
            .get(format!("http://{server}/api/v1/query"))
            .query(&[("query", query)])
            .send()
            .unwrap();
        assert_ne!(reply.status(), 400, "{query}");
        let reply: Value = reply.json().unwrap_or_default();
        let mut values = reply["data"]["result"].as_array().into_iter().flatten();
        values.any(|entry| {
            entry["value"][1].as_str().unwrap().parse::<f64>().is_ok_and(f64::is_finite)
        })
    };
    eventually_blocking("a scrape", || has_data("landfall_leader == 1").then_some(()));

    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let hook = format!("{{webhook: {{url: 'http://{}'}}}}", listener.local_addr().unwrap());
    runtime.spawn(async { axum::serve(listener, axum::Router::new().fallback(async || ())).await });
    let alerting = format!(
        "alerting: {{receivers: {{ops: {hook}}}, route: {{receiver: ops, group_wait: 1s}}}}"
    );
    sandbox.write(
        "shop/landfall.yaml",
        read_to_string(sandbox.path("shop/landfall.yaml")).unwrap() + &alerting,
    );
    sandbox.write("shop/workflows/mart.yaml", review::MART);
    sandbox.write("history.csv", review::history(jiff::Timestamp::now().as_second() / 86_400 - 28));
    sandbox.output(&["import", "shop", "--history=history.csv"]);
    sandbox.write("shop/workflows/late.yaml", LATE);
    eventually_blocking("a release", || {
        (sandbox.run(&["trigger", "late", "--dir=shop"]).status == 0).then_some(())
    });

    let mut empty = queries(&sandbox);
    assert!(empty.len() > 50, "{empty:?}");
    eventually_blocking("data in every panel", || {
        let count = empty.len();
        empty.retain(|query| !has_data(query));
        if empty.len() < count {
            eprintln!("still empty: {empty:#?}");
        }
        empty.is_empty().then_some(())
    });

    let metrics = http.get(format!("http://{address}/metrics")).bearer_auth(token.trim());
    let metrics = metrics.send().unwrap().text().unwrap();
    promtool(&sandbox, "check metrics", &metrics);
    let rules = read_to_string(sandbox.path("prometheus/landfall.rules.yml")).unwrap();
    for name in rules
        .split(|rule: char| rule != '_' && !rule.is_alphanumeric())
        .filter(|text| text.starts_with("landfall_"))
    {
        assert!(
            metrics.contains(&format!("# TYPE {name} ")),
            "a rule reads {name}, which is not served"
        );
    }
}
