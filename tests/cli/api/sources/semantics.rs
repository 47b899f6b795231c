//! What Airflow's skips, triggers, holidays, waits and limits mean to Landfall, against a stand-in.

use jiff::{SignedDuration, Timestamp};
use landfall_testing::eventually_blocking;
use serde_json::{Value, json};

use super::mock_airflow::{AirflowState, MockAirflow};
use super::{seconds_ago, time};
use crate::api::node::Node;

const HOUR: i64 = 3600;
const DAY: i64 = 86_400;

/// An Airflow with the one DAG `orders`. Times are given as seconds before `now`.
struct Orders {
    world: AirflowState,
    now: Timestamp,
}

impl Orders {
    /// Takes each task with its downstream tasks.
    fn with(tasks: &[(&str, &[&str])]) -> Self {
        let tasks = tasks.iter().map(|(name, downstream)| {
            json!({"dag_id": "orders", "task_id": name, "downstream_task_ids": downstream, "pool": "db"})
        });
        let world = AirflowState {
            dags: vec![json!({"dag_id": "orders"})],
            tasks: tasks.collect(),
            pools: vec![json!({"name": "db", "slots": 9})],
            ..AirflowState::default()
        };
        Self { world, now: seconds_ago(0) }
    }

    fn ago(&self, seconds: i64) -> Timestamp {
        self.now - SignedDuration::from_secs(seconds)
    }

    fn task(&mut self, name: &str) -> &mut Value {
        self.world.tasks.iter_mut().find(|task| task["task_id"] == name).unwrap()
    }

    fn run(&mut self, id: &str, state: &str, due: i64, end: Option<i64>) -> &mut Value {
        self.world.runs.push(json!({
            "dag_id": "orders", "dag_run_id": id, "run_type": "manual", "state": state,
            "run_after": self.ago(due), "end_date": end.map(|end| self.ago(end)),
            "updated_at": self.ago(end.unwrap_or(0)),
        }));
        self.world.runs.last_mut().unwrap()
    }

    /// Adds to the latest run an instance with the times at which it was queued, started and ended.
    /// It was last changed at the run's end.
    fn instance(&mut self, task: &str, state: &str, times: [Option<i64>; 3]) -> &mut Value {
        let [queued, start, end] = times.map(|seconds| seconds.map(|seconds| self.ago(seconds)));
        let run = self.world.runs.last().unwrap();
        self.world.instances.push(json!({
            "dag_id": "orders", "dag_run_id": run["dag_run_id"], "task_id": task, "map_index": -1,
            "state": state, "try_number": u8::from(queued.is_some()), "queued_when": queued,
            "start_date": start, "end_date": end, "updated_at": run["updated_at"],
        }));
        self.world.instances.last_mut().unwrap()
    }

    /// Adds an ended instance, last updated at its own end.
    fn ended(&mut self, task: &str, state: &str, start: i64, end: i64) -> &mut Value {
        let queued = Some(start).filter(|_| start != end);
        let instance = self.instance(task, state, [queued, Some(start), Some(end)]);
        instance["updated_at"] = instance["end_date"].clone();
        instance
    }

    /// `declared` is what the project says of the DAG.
    fn observe(self, declared: &str) -> (MockAirflow, Node) {
        let login = match self.world.version_two {
            Some(_) => "cookie: {file: cookie}",
            None => "user: landfall, password: {env: SHOP_PASSWORD}",
        };
        let airflow = MockAirflow::start(self.world);
        let settings = format!(
            "
timezone: UTC
sources:
  airflow:
    airflow: {{url: '{}', {login}, poll: 1s}}
    workflows: {{orders: {{{declared}}}}}
",
            airflow.url
        );
        let node = Node::with_settings(&settings, &[]);
        node.sandbox.write("cookie", "s0");
        (airflow, node)
    }
}

fn run(node: &Node, id: &str) -> Value {
    node.wait_for_item("runs", |run| run["external_id"] == id)
}

/// Two keys of each of a run's `instances` or `attempts`, sorted and joined.
fn listed(node: &Node, id: &str, list: &str, keys: [&str; 2]) -> String {
    let mut pairs = node.pairs(&format!("runs/{}/{list}", run(node, id)["id"]), keys);
    pairs.sort();
    pairs.join(", ")
}

fn states(node: &Node, id: &str) -> String {
    listed(node, id, "instances", ["task", "state"])
}

#[test]
fn a_timeout_fails_the_tasks_that_it_skips_and_their_slas_are_missed() {
    let mut orders = Orders::with(&[
        ("branch", &["load", "rare"]),
        ("load", &["report"]),
        ("rare", &["report"]),
        ("report", &[]),
        ("poke", &[]),
        ("optional", &[]),
    ]);
    orders.task("report")["trigger_rule"] = json!("none_failed");
    orders.run("tonight", "failed", 2 * HOUR, Some(60));
    orders.ended("branch", "success", 7000, 6900);
    orders.ended("rare", "skipped", 6901, 6901);
    orders.ended("optional", "skipped", 7000, 6000);
    orders.instance("load", "skipped", [Some(6890), Some(6880), None]);
    orders.instance("poke", "skipped", [Some(64), Some(7000), Some(62)]);
    orders.instance("report", "skipped", [None; 3]);
    let (_airflow, node) = orders.observe("tasks: {report: {sla: {within: 1h}}}");
    assert_eq!(
        states(&node, "tonight"),
        "branch success, load failed, optional skipped, poke failed, rare skipped, report blocked"
    );
    assert_eq!(run(&node, "tonight")["state"], "failed");
    let attempts = listed(&node, "tonight", "attempts", ["task", "status"]);
    assert_eq!(attempts, "branch success, load cancelled, poke cancelled");
    node.wait_for_alert("TaskFailed", ("task", "load"));
    node.wait_for_alert("SlaMissed", ("task", "report"));
}

#[test]
fn marking_a_run_as_failed_fails_what_it_skips_even_while_a_teardown_keeps_it_open() {
    let mut orders = Orders::with(&[("load", &["mart"]), ("mart", &["report"]), ("report", &[])]);
    orders.run("between", "failed", HOUR, Some(60));
    orders.ended("load", "success", 3000, 62);
    orders.ended("mart", "skipped", 61, 61);
    orders.ended("report", "skipped", 61, 61);
    orders.run("teardown", "running", HOUR, None);
    orders.ended("load", "failed", 3000, 600);
    orders.ended("mart", "skipped", 601, 601);
    orders.ended("report", "skipped", 601, 601);
    let (_airflow, node) = orders.observe("");
    assert_eq!(states(&node, "between"), "load success, mart failed, report blocked");
    assert_eq!(states(&node, "teardown"), "load failed, mart blocked, report blocked");
}

#[test]
fn a_real_skip_stays_skipped_when_its_run_fails_at_the_same_time() {
    let mut orders = Orders::with(&[
        ("broken", &[]),
        ("branch", &["copies", "handler", "rare"]),
        ("copies", &[]),
        ("handler", &[]),
        ("rare", &["below"]),
        ("below", &[]),
        ("optional", &[]),
        ("waived", &[]),
    ]);
    orders.task("handler")["trigger_rule"] = json!("one_failed");
    orders.task("copies")["is_mapped"] = json!(true);
    orders.run("tonight", "failed", HOUR, Some(600));
    orders.ended("broken", "failed", 3000, 2000);
    orders.ended("branch", "success", 3000, 602);
    orders.ended("rare", "skipped", 603, 603);
    orders.ended("below", "skipped", 601, 601);
    orders.ended("handler", "skipped", 601, 601);
    orders.ended("optional", "skipped", 3000, 601);
    orders.instance("copies", "skipped", [None; 3]);
    orders.ended("waived", "skipped", 3000, 2000)["updated_at"] = json!(seconds_ago(0));
    let (_airflow, node) = orders.observe("");
    let states = states(&node, "tonight");
    assert_eq!(states.matches(" skipped").count(), 6, "{states}");
}

#[test]
fn a_triggered_run_fills_a_declared_tick_once() {
    let mut orders = Orders::with(&[("report", &[])]);
    // The latest tick was 23.5 hours ago, and the next is in half an hour.
    let next = orders.ago(-1800 + orders.now.as_second() % 60);
    let age = orders.now.duration_since(next).as_secs() + DAY;
    for (id, due) in [("late", age - 300), ("again", 5 * HOUR), ("early", 60)] {
        orders.run(id, "success", due, Some(due - 30))["run_type"] = json!("operator_triggered");
        orders.ended("report", "success", due, due - 30);
    }
    let again = orders.ago(5 * HOUR);
    let declared = next.strftime("schedule: '%M %H * * *', tasks: {report: {sla: {within: 1h}}}");
    let (_airflow, node) = orders.observe(&declared.to_string());
    let placed = ["late", "again", "early"].map(|id| time(&run(&node, id)["scheduled_at"]));
    let day = SignedDuration::from_hours(24);
    assert_eq!(placed, [next - day, again, next]);
    assert_eq!(node.get("runs")["items"].as_array().unwrap().len(), 3);
    let origins = ["late", "again", "early"].map(|id| run(&node, id)["origin"].take());
    assert_eq!(origins, ["schedule", "hand", "schedule"]);
}

#[test]
fn a_tick_that_a_timetable_leaves_out_is_not_expected() {
    let mut orders = Orders::with(&[("report", &[])]);
    let omitted = orders.ago(-120 + orders.now.as_second() % 60);
    let next = omitted + SignedDuration::from_hours(1);
    orders.world.dags[0]["timetable_summary"] = json!(omitted.strftime("%M * * * *").to_string());
    orders.world.dags[0]["next_dagrun_run_after"] = json!(next);
    let (airflow, node) = orders.observe("tasks: {report: {sla: {within: 1m}}}");
    let is_first = |tick: Timestamp| {
        eventually_blocking(&format!("{tick} to be the first tick"), || {
            let rows = node.get("forecast?limit=1000");
            let ticks = rows["items"].as_array()?.iter().map(|row| time(&row["scheduled_at"]));
            (ticks.min()? == tick).then_some(())
        });
        assert_eq!(time(&node.get("workflows/orders")["next_tick"]), tick);
    };
    node.wait_for_item("forecast", |_| true);
    is_first(next);
    // The schedule stays through a longer holiday, and a holiday can be called off.
    for next in [next + SignedDuration::from_hours(5), next] {
        airflow.world().dags[0]["next_dagrun_run_after"] = json!(next);
        is_first(next);
    }
}

#[test]
fn a_task_that_waits_holds_only_the_slots_that_airflow_counts() {
    let names = ["brief", "counted", "deferred", "poke", "resumed", "working"];
    let mut orders = Orders::with(&names.map(|name| (name, &[][..])));
    orders.world.pools.push(json!({"name": "api", "slots": 2, "include_deferred": true}));
    orders.task("counted")["pool"] = json!("api");
    orders.task("poke")["pool"] = json!("api");
    orders.run("tonight", "running", HOUR, None);
    for (task, state) in [
        ("counted", "deferred"),
        ("deferred", "deferred"),
        ("poke", "up_for_reschedule"),
        ("working", "running"),
    ] {
        orders.instance(task, state, [Some(3000), Some(3000), None]);
    }
    orders.instance("resumed", "success", [Some(110), Some(3000), Some(100)]);
    orders.instance("brief", "success", [Some(2990), Some(3000), Some(100)]);
    let (airflow, mut node) = orders.observe("");
    run(&node, "tonight");
    let all = r#"{"airflow/(parallelism)":1,"airflow/db":1}"#;
    let expected = [all, r#"{"airflow/api":1}"#, "{}", "{}", "{}", all];
    let expected: Vec<_> =
        names.iter().zip(expected).map(|(name, pools)| format!("{name} {pools}")).collect();
    assert_eq!(node.pairs("workflows/orders/tasks", ["name", "pools"]), expected);

    // Airflow gives a sensor the start of its last poke.
    let now = json!(seconds_ago(0));
    for instance in &mut airflow.world().instances {
        if instance["task_id"] == "poke" {
            instance["state"] = json!("success");
            for key in ["queued_when", "start_date", "end_date", "updated_at"] {
                instance[key] = now.clone();
            }
        }
    }
    let poke =
        node.wait_for_item("runs/1/attempts?task=poke", |attempt| attempt["status"] == "success");
    assert!(poke["duration_s"].as_f64() >= Some(3000.0), "{poke}");

    node.crash();
    airflow.world().runs.clear();
    node.restart();
    node.wait_for_item("runs", |run| run["state"] == "cancelled");
    assert_eq!(node.pairs("workflows/orders/tasks", ["name", "pools"]), expected);
}

#[test]
fn max_active_tasks_limits_each_run_in_airflow_3_and_all_together_in_2() {
    for (version_two, minutes) in [(None, 20), (Some("2.11.2"), 40)] {
        let mut orders = Orders::with(&[("first", &[]), ("second", &[])]);
        orders.world.version_two = version_two;
        orders.world.dags[0]["max_active_tasks"] = json!(1);
        for days in 1..=20 {
            let due = days * DAY;
            orders.run(&format!("day{days}"), "success", due, Some(due - 1200));
            orders.ended("first", "success", due, due - 600);
            orders.ended("second", "success", due - 600, due - 1200);
        }
        orders.run("one", "queued", 0, None);
        orders.run("two", "queued", 0, None);
        let now = orders.now;
        let (_airflow, node) = orders.observe("");
        run(&node, "day20");
        let end = eventually_blocking("a forecast of both runs", || {
            let forecast = node.get("forecast");
            let rows = forecast["items"].as_array()?.iter();
            let rows = rows
                .filter(|row| row["duration_p50"] == 600.0 && time(&row["scheduled_at"]) == now);
            let ends: Vec<_> = rows.map(|row| time(&row["end_p50"])).collect();
            ends.iter().max().copied().filter(|_| ends.len() == 4)
        });
        let length = end.duration_since(now).as_mins();
        assert!((minutes - 2..minutes + 6).contains(&length), "{version_two:?}: {length}");
    }
}

#[test]
fn a_failed_try_with_the_previous_trys_start_has_zero_duration() {
    let mut orders = Orders::with(&[("deferred", &[]), ("retried", &[]), ("stuck", &[])]);
    orders.run("tonight", "failed", 3 * HOUR, Some(60));
    orders.instance("deferred", "failed", [Some(70), Some(7260), Some(60)]);
    for (task, start) in [("retried", 3660), ("stuck", 9000)] {
        orders.ended(task, "failed", 9000, 8900);
        orders.world.tries.extend(orders.world.instances.pop());
        orders.instance(task, "failed", [Some(70), Some(start), Some(60)])["try_number"] = json!(2);
    }
    let (_airflow, node) = orders.observe("");
    assert_eq!(
        listed(&node, "tonight", "attempts", ["task", "duration_s"]),
        "deferred 7200.0, retried 100.0, retried 3600.0, stuck 0.0, stuck 100.0"
    );
}

#[test]
fn a_past_sensor_waited_from_when_it_was_ready() {
    let names = ["custom", "deferred", "named", "poking", "quick"];
    let mut orders = Orders::with(
        &[&[("extract", &names[..])], &names.map(|name| (name, &[][..]))[..]].concat(),
    );
    orders.task("custom")["ui_color"] = json!("#e6f1f2");
    for name in ["deferred", "named", "poking"] {
        orders.task(name)["operator_name"] = json!("FileSensor");
    }
    orders.run("past", "success", 5000, Some(1000))["start_date"] = json!(orders.ago(5000));
    orders.ended("extract", "success", 5000, 4000);
    for name in ["custom", "named", "quick"] {
        orders.ended(name, "success", 1001, 1000);
    }
    // These two kept their starts, after a wait for slots.
    orders.instance("deferred", "success", [Some(1001), Some(3000), Some(1000)]);
    orders.ended("poking", "success", 3000, 1000);
    let (_airflow, node) = orders.observe("");
    assert_eq!(
        listed(&node, "past", "attempts", ["task", "duration_s"]),
        "custom 3000.0, deferred 2000.0, extract 1000.0, named 3000.0, poking 2000.0, quick 1.0"
    );
}

#[test]
fn the_schedulers_latency_is_forecast_without_its_waits_for_slots_or_a_pause() {
    let mut orders = Orders::with(&[("load", &["report"]), ("report", &[])]);
    orders.world.pools[0]["slots"] = json!(1);
    // Airflow notices a task after two minutes. Then it waits for a slot, and starts in a minute.
    for days in 1..=20 {
        let (due, pause) = (days * DAY, if days % 10 == 0 { HOUR } else { 0 });
        orders.run(&format!("day{days}"), "success", due, Some(due - pause - 2 * 1980));
        for (task, ready) in [("load", due - pause), ("report", due - pause - 1980)] {
            let (scheduled, queued) = (orders.ago(ready - 120), ready - 1320);
            let times = [queued, queued - 60, queued - 660].map(Some);
            orders.instance(task, "success", times)["scheduled_when"] = json!(scheduled);
        }
    }
    orders.run("tonight", "queued", 0, None);
    let (_airflow, node) = orders.observe("");
    run(&node, "day20");
    let row = eventually_blocking("a forecast from all runs", || {
        let is_learned = node.get("estimate?task=orders/report")["runs"] == 20;
        node.item("forecast?task=report", |_| is_learned)
    });
    let length = time(&row["end_p50"]).duration_since(time(&row["as_of"])).as_secs();
    assert!((1530..1620).contains(&length), "{row}");
}
