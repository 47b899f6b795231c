//! Reading Airflow through paging, expiry, outages and restarts, against a stand-in.

use landfall_testing::eventually_blocking;
use serde_json::{Value, json};

use super::mock_airflow::{AirflowState, MockAirflow};
use super::seconds_ago;
use crate::api::node::{ADMIN, Node, SECRET, assert_refused, column};

const DAY: i64 = 86_400;

fn settings(url: &str, password: &str) -> String {
    format!(
        "
sources:
  airflow:
    airflow:
      url: {url}
      user: landfall
      password: {{env: {password}}}
      poll: 1s
      history: 3
      dags: [orders, 'u*s', broken]
    stale_after: 3s
    workflows: {{users: {{owner: crm}}}}
"
    )
}

impl AirflowState {
    /// `orders/wait` is a sensor for `users/snapshot`, and is followed by `load` and `report`.
    fn shop() -> Self {
        let task = |dag, name, below: &[&str]| json!({"dag_id": dag, "task_id": name, "downstream_task_ids": below, "pool": "default_pool"});
        let mut sensor = task("orders", "wait", &["load"]);
        sensor["template_fields"] = json!(["external_dag_id", "external_task_ids"]);
        let mut tasks =
            vec![sensor, task("orders", "load", &["report"]), task("orders", "report", &[])];
        tasks.extend(["broken", "other", "users"].map(|dag| task(dag, "snapshot", &[])));
        let dags = ["broken", "orders", "other", "users"].map(|dag| json!({"dag_id": dag}));
        Self { dags: dags.into(), tasks, ..Self::default() }
    }

    /// Puts a run of `orders` that was due so many seconds ago, with the states of its tasks. Each
    /// has taken ten minutes.
    fn put(&mut self, id: &str, (age, updated): (i64, i64), state: &str, states: [&str; 3]) {
        self.runs.retain(|run| run["dag_run_id"] != id);
        self.instances.retain(|instance| instance["dag_run_id"] != id);
        let updated_at = seconds_ago(updated);
        self.runs.push(json!({
            "dag_id": "orders", "dag_run_id": id, "run_type": "manual", "state": state,
            "run_after": seconds_ago(age), "logical_date": null, "updated_at": updated_at,
            "end_date": (state != "running").then(|| seconds_ago(age - 1800)),
        }));
        for ((task, state), step) in ["wait", "load", "report"].into_iter().zip(states).zip(0..) {
            let (started, start) = (!state.is_empty(), age - 600 * step);
            self.instances.push(json!({
                "dag_id": "orders", "dag_run_id": id, "task_id": task, "map_index": -1,
                "state": started.then_some(state), "try_number": u8::from(started),
                "start_date": started.then(|| seconds_ago(start)), "updated_at": updated_at,
                "end_date": (started && state != "running").then(|| seconds_ago(start - 600)),
                "rendered_fields": {"external_dag_id": "users", "external_task_ids": ["snapshot"]},
            }));
        }
    }
}

fn observe(airflow: &MockAirflow) -> Node {
    Node::with_settings(&settings(&airflow.url, "SHOP_PASSWORD"), &[])
}

fn wait_for_run(node: &Node, id: &str, state: &str) -> Value {
    node.wait_for_item("runs", |entry| entry["external_id"] == id && entry["state"] == state)
}

#[test]
fn history_is_paged_once_and_a_broken_dag_does_not_hide_others() {
    let mut world = AirflowState { broken: "broken", ..AirflowState::shop() };
    for days in 1..=5 {
        world.put(&format!("day{days}"), (days * DAY, DAY / 2), "success", ["success"; 3]);
    }
    let airflow = MockAirflow::start(world);
    let mut node = observe(&airflow);
    let source = node.wait_for_item("sources", |entry| entry["heard_at"].is_string());
    assert!(source["problem"].as_str().unwrap().contains("/dags/broken/tasks with HTTP 500"));
    assert_eq!(node.pairs("workflows", ["name", "owner"]), ["orders null", "users crm"]);
    assert_eq!(column(&node.get("runs")["items"], "external_id"), ["day1", "day2", "day3"]);
    let needs = node.pairs("workflows/orders/tasks", ["name", "needs"]);
    assert_eq!(needs, [r#"wait ["users/snapshot"]"#, r#"load ["wait"]"#, r#"report ["load"]"#]);
    let mut durations = node.pairs("runs/1/attempts", ["task", "duration_s"]);
    durations.sort();
    assert_eq!((&*durations[2], durations.len()), ("wait 0.0", 3));
    assert_refused(node.call(ADMIN, "POST sources/airflow/push", json!({})), 409, "takes no push");

    node.crash();
    airflow.world().paths.clear();
    airflow.world().broken = "";
    node.restart();
    node.wait_for_item("sources", |entry| entry["problem"].is_null() && entry["workflows"] == 3);
    assert_eq!(node.pairs("workflows/orders/tasks", ["name", "needs"]), needs);
    assert!(!airflow.world().paths.iter().any(|path| path.ends_with("taskInstances")));
}

#[test]
fn an_outage_raises_an_alert_and_missed_runs_are_read_afterwards() {
    let mut world = AirflowState::shop();
    world.put("tonight", (3600, 0), "running", ["success", "running", ""]);
    let airflow = MockAirflow::start(world);
    let node = observe(&airflow);
    let run = wait_for_run(&node, "tonight", "running");
    airflow.world().token += 1;
    airflow.world().put("tonight", (3600, 0), "running", ["success", "success", "running"]);
    node.wait_for_item(&format!("runs/{}/attempts", run["id"]), |entry| entry["task"] == "report");

    airflow.world().is_down = true;
    let alert = node.wait_for_alert("SourceStale", ("source", "airflow"));
    eventually_blocking("a cause", || node.output("status").contains("HTTP 503").then_some(()));
    assert!(node.output("status").contains("STALE") && node.page("/").contains("airflow is stale"));
    airflow.world().put("tonight", (3600, 0), "success", ["success"; 3]);
    airflow.world().put("unseen", (3000, 0), "success", ["success"; 3]);
    airflow.world().is_down = false;
    wait_for_run(&node, "tonight", "success");
    wait_for_run(&node, "unseen", "success");
    let path = format!("alerts/{}", alert["id"].as_str().unwrap());
    eventually_blocking("a recovery", || (node.get(&path)["state"] == "resolved").then_some(()));
}

#[test]
fn what_people_mark_and_delete_in_airflow_is_followed() {
    let mut world = AirflowState::shop();
    world.put("marked", (3600, 1800), "failed", ["success", "success", "failed"]);
    world.put("deleted", (3000, 0), "running", ["success", "running", ""]);
    let airflow = MockAirflow::start(world);
    let node = observe(&airflow);
    wait_for_run(&node, "marked", "failed");
    wait_for_run(&node, "deleted", "running");
    {
        let mut world = airflow.world();
        let failed = world.instances.iter_mut().find(|entry| entry["state"] == "failed").unwrap();
        (failed["state"], failed["updated_at"]) = (json!("success"), json!(seconds_ago(0)));
        world.runs.retain(|run| run["dag_run_id"] != "deleted");
        world.dags.retain(|dag| dag["dag_id"] == "orders");
    }
    wait_for_run(&node, "marked", "success");
    wait_for_run(&node, "deleted", "cancelled");
    node.wait_for_item("sources", |entry| {
        entry["problem"].as_str().is_some_and(|text| text.contains("lists `users`"))
    });
    assert_eq!(column(&node.get("workflows")["items"], "name"), ["orders", "users"]);
}

#[test]
fn a_wrong_address_or_login_is_named_and_no_password_is_shown() {
    let airflow = MockAirflow::start(AirflowState::shop());
    let node = Node::with_settings(&settings(&airflow.url, "UNSET_PASSWORD"), &[]);
    let wait_for_problem = |message: &str| {
        node.wait_for_item("sources", |entry| {
            entry["problem"].as_str().is_some_and(|text| text.contains(message))
        });
    };
    wait_for_problem("UNSET_PASSWORD is not set");
    assert!(node.output("status").contains("airflow: 0 workflows, no contact yet"));
    assert!(node.run("forecast").stderr.contains("`airflow` has not reported yet"));
    let right = settings(&airflow.url, "SHOP_PASSWORD");
    node.sandbox.write("landfall.yaml", right.replace("user: landfall", "user: nobody"));
    wait_for_problem("did not let `nobody` log in: HTTP 401");
    node.sandbox
        .write("landfall.yaml", settings(&format!("{}/elsewhere", airflow.url), "SHOP_PASSWORD"));
    wait_for_problem("is that Airflow's address?");
    node.sandbox.write("landfall.yaml", right);
    node.wait_for_item("sources", |entry| entry["workflows"] == 3);
    assert!(!node.log().contains(SECRET));
}

#[test]
fn an_airflow_older_than_2_6_is_refused_by_its_version() {
    let airflow = MockAirflow::start(AirflowState {
        version_two: Some("2.5.3+composer"),
        ..AirflowState::shop()
    });
    let node = observe(&airflow);
    let source = node.wait_for_item("sources", |source| source["problem"].is_string());
    let message = "Airflow 2.5.3+composer is too old; Landfall reads Airflow 2.6 and later";
    assert_eq!((&source["problem"], &source["workflows"]), (&json!(message), &json!(0)));
}

#[test]
fn an_expired_cookie_is_named_and_its_file_is_read_again() {
    let airflow =
        MockAirflow::start(AirflowState { version_two: Some("2.6.0"), ..AirflowState::shop() });
    let settings = format!(
        "sources: {{airflow: {{airflow: {{url: '{}', cookie: {{file: cookie}}, poll: 1s}}}}}}",
        airflow.url
    );
    let node = Node::with_settings(&settings, &[]);
    let wait_for_problem = |message: &str| {
        node.wait_for_item("sources", |source| source["problem"].to_string().contains(message));
    };
    let is_read = |source: &Value| source["problem"].is_null() && source["workflows"] == 4;
    node.sandbox.write("cookie", "s0\n");
    node.wait_for_item("sources", is_read);
    airflow.world().token = 4711;
    wait_for_problem("did not accept the cookie (HTTP 401");
    node.sandbox.write("cookie", "session=s4711\nand more");
    wait_for_problem("`cookie` must be one line");
    node.sandbox.write("cookie", "session=s4711\n");
    node.wait_for_item("sources", is_read);
    assert!(!node.log().contains("s4711"));
}
