//! OpenLineage's own Python client, and the events that Landfall sends.

use std::process::Command;

use axum::http::StatusCode;
use axum::response::IntoResponse as _;
use landfall_testing::eventually_blocking;
use serde_json::{Value, json};

use crate::api::node::{ADMIN, Node, SECRET};
use crate::sandbox::Ran;
use crate::tasks::mock_servers::MockServer;

const ORDERS: &str = "
name: orders
owner: trade
tasks:
  extract: {shell: echo rows=7 >> $LANDFALL_OUTPUT, writes: [ods.orders]}
  report:
    shell: echo $KEY; exit 1
    env: {KEY: {env: SHOP_PASSWORD}}
    needs: [extract]
    reads: [ods.orders]
    retries: 1
    retry_delay: 0s
";

#[test]
#[ignore = "needs OpenLineage's client: run tests/services.sh"]
fn events_from_the_real_client_give_a_forecast_and_an_sla_alert() {
    let settings = "sources: {openlineage: {workflows: {orders: {tasks: {orders.report: {sla: {within: 1h}}}}}}}";
    let node = Node::with_settings(settings, &[]);
    let mut python = Command::new(std::env::var("LANDFALL_TEST_OPENLINEAGE_PYTHON").unwrap());
    python.args([
        concat!(env!("CARGO_MANIFEST_DIR"), "/tests/services/openlineage/nights.py"),
        &node.url,
    ]);
    let ran = Ran::of(python.env("LANDFALL_TOKEN", ADMIN).env("no_proxy", "127.0.0.1"));
    assert_eq!(ran.status, 0, "{ran:?}");

    let is_learned = |row: &Value| row["duration_p50"] == 1200.0;
    node.wait_for_item("forecast?task=orders.report", |row| is_learned(row) && row["run"] == "");
    let tonight = node
        .wait_for_item("forecast?task=orders.report", |row| is_learned(row) && row["run"] != "");
    assert!(tonight["on_time_probability"].as_f64() < Some(0.1), "{tonight}");
    node.wait_for_alert("SlaAtRisk", ("task", "orders.report"));
}

#[derive(Default)]
struct Backend {
    is_up: bool,
    refusals: usize,
    events: Vec<Value>,
}

#[test]
fn own_runs_are_sent_in_order_through_an_outage_and_a_crash() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let server = runtime.block_on(MockServer::serve(Backend::default(), |backend, request| {
        let is_allowed = request.header("authorization") == format!("Bearer {SECRET}");
        if !backend.is_up || !is_allowed || request.path != "/api/v1/lineage" {
            backend.refusals += 1;
            return StatusCode::SERVICE_UNAVAILABLE.into_response();
        }
        backend.events.push(serde_json::from_slice(&request.body).unwrap());
        StatusCode::CREATED.into_response()
    }));
    let url = format!("http://{}", server.address);
    let settings = format!("openlineage: {{url: '{url}', api_key: {{env: SHOP_PASSWORD}}}}");
    let slow = "name: slow\ntasks: {wait: {shell: sleep 600}}";
    let mut node = Node::with_settings(&settings, &[("orders", ORDERS), ("slow", slow)]);
    assert_eq!(node.run("trigger orders --wait").status, 1);
    eventually_blocking("a retry", || (server.state.lock().unwrap().refusals > 1).then_some(()));
    assert!(node.log().contains("cannot send OpenLineage events") && !node.log().contains(SECRET));
    node.crash();
    server.state.lock().unwrap().is_up = true;
    node.restart();
    node.output("trigger slow");
    node.wait_for_states("slow", &["running"]);
    node.ask("POST runs/2/kill", Value::Null);

    let events = eventually_blocking("all events", || {
        Some(server.state.lock().unwrap().events.clone()).filter(|events| events.len() >= 12)
    });
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let line =
        |event: &Value| format!("{} {}", text(&event["eventType"]), text(&event["job"]["name"]));
    assert_eq!(
        events.iter().map(line).collect::<Vec<_>>().join(", "),
        "START orders, START orders.extract, COMPLETE orders.extract, START orders.report, \
         FAIL orders.report, START orders.report, FAIL orders.report, FAIL orders, \
         START slow, START slow.wait, ABORT slow.wait, ABORT slow"
    );
    let id = |index: usize| &events[index]["run"]["runId"];
    assert!(id(0) == id(7) && id(3) == id(4) && id(3) != id(5) && id(0) != id(8));
    let facets = &events[2]["run"]["facets"];
    assert_eq!(&facets["parent"]["run"]["runId"], id(0));
    let tick = super::time(&node.get("runs/1")["scheduled_at"]);
    assert_eq!(super::time(&facets["nominalTime"]["nominalStartTime"]), tick);
    assert_eq!(events[2]["outputs"][0]["name"], "ods.orders");
    assert_eq!(events[3]["inputs"], json!([{"namespace": "landfall", "name": "ods.orders"}]));
    assert!(!json!(events).to_string().contains(SECRET));
    check_against_published_schemas(&events);

    let observer = Node::with_settings("{}", &[]);
    events.into_iter().for_each(|event| drop(observer.ask("POST lineage", event)));
    assert_eq!(observer.pairs("runs", ["workflow", "state"]), ["slow cancelled", "orders failed"]);
    let attempts = observer.pairs("runs/1/attempts", ["task", "status"]);
    assert_eq!(
        attempts,
        ["orders.extract success", "orders.report failed", "orders.report failed"]
    );
}

/// No package ships the schemas, so this needs a folder with copies.
fn check_against_published_schemas(events: &[Value]) {
    let Ok(folder) = std::env::var("LANDFALL_TEST_OPENLINEAGE_SCHEMAS") else {
        return eprintln!("there is no folder of OpenLineage's schemas, so they were not checked");
    };
    let (mut schemas, mut compiler) = (boon::Schemas::new(), boon::Compiler::new());
    compiler.enable_format_assertions();
    for file in std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if file.extension().is_some_and(|ending| ending == "json") {
            let schema: Value = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
            compiler.add_resource(schema["$id"].as_str().unwrap(), schema.clone()).unwrap();
        }
    }
    let mut unvisited = Vec::from_iter(events);
    while let Some(value) = unvisited.pop() {
        if let Some(url) = value["schemaURL"].as_str().or(value["_schemaURL"].as_str()) {
            let schema = compiler.compile(url, &mut schemas).unwrap();
            schemas.validate(value, schema).unwrap_or_else(|error| panic!("{value}: {error:#}"));
        }
        unvisited.extend(value.as_array().into_iter().flatten());
        unvisited.extend(value.as_object().into_iter().flat_map(|object| object.values()));
    }
}
