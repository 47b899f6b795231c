//! Real Airflow servers with the plugin, running the DAGs in tests/services/airflow/dags. Each
//! server gets one test, since its runs cannot be repeated.

use std::fmt::Write as _;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use reqwest::blocking::{Client, Response};
use reqwest::redirect::Policy;
use serde_json::{Value, json};

use super::time;
use crate::api::node::{ADMIN, Node, answer};
use crate::sandbox::{Ran, Sandbox};

const NATIVE: &str = "name: native\ntasks: {load: {shell: 'true'}}";
const FOLLOWER: &str = "name: follower\ntasks: {mail: {shell: 'true', needs: [orders/report]}}";
/// All Landfall weights are above this, until the year 2053.
const WEIGHTED: i64 = 1_000_000_000;

struct Airflow {
    version: u8,
    url: String,
    home: PathBuf,
    password: String,
    http: Client,
}

#[test]
#[ignore = "needs Airflow 3"]
fn airflow_3_is_mirrored_forecast_and_prioritized() {
    let airflow = Airflow::of_version(3);
    // Landfall is not running, so the first run of `race` must get Airflow's own weights.
    airflow.resume("race");
    airflow.run_vendor();
    let alone = airflow.race(|_| true);
    assert_eq!(alone, [("chores".to_owned(), 50), ("promised".to_owned(), 1)]);

    let node = airflow.observer();
    airflow.start_shop_dags(&node);
    a_slow_task_puts_its_sla_at_risk(&airflow, &node);
    the_shop_is_mirrored(&airflow, &node);
    std::thread::scope(|scope| {
        scope.spawn(|| a_withheld_file_puts_its_sla_at_risk(&airflow, &node));
        unusual_runs_are_understood(&airflow, &node);
        a_rare_branch_is_forecast_as_rare(&airflow, &node);
    });
    a_sensor_waits_for_a_native_task(&airflow, &node);

    let weighted = airflow.race(|weight| weight > WEIGHTED);
    airflow.ask("PATCH dags/race", json!({"is_paused": true}));
    assert_eq!((&*weighted[0].0, &weighted[1]), ("promised", &("chores".to_owned(), 50)));
    its_export_has_the_same_attempts(&airflow);
}

#[test]
#[ignore = "needs Airflow 2"]
fn airflow_2_is_mirrored_and_prioritized() {
    let airflow = Airflow::of_version(2);
    let viewer = json!({
        "username": "landfall", "password": airflow.password, "roles": [{"name": "Viewer"}],
        "first_name": "-", "last_name": "-", "email": "landfall@example.com",
    });
    airflow.ask("POST users", viewer);
    airflow.run_vendor();
    let node = airflow.observer();
    airflow.resume("race");
    airflow.start_shop_dags(&node);
    the_shop_is_mirrored(&airflow, &node);
    a_sensor_waits_for_a_native_task(&airflow, &node);
    let weighted = airflow.race(|weight| weight > WEIGHTED);
    airflow.ask("PATCH dags/race", json!({"is_paused": true}));
    assert_eq!(weighted[0].0, "promised");
    // This Airflow runs one task at a time, so these come after `race` is paused.
    std::thread::scope(|scope| {
        scope.spawn(|| a_withheld_file_puts_its_sla_at_risk(&airflow, &node));
        unusual_runs_are_understood(&airflow, &node);
        a_rare_branch_is_forecast_as_rare(&airflow, &node);
    });
    a_session_cookie_is_a_login(&airflow);
}

/// The file has come after ten seconds in runs that ended before Landfall started.
fn a_withheld_file_puts_its_sla_at_risk(airflow: &Airflow, node: &Node) {
    let run = airflow.trigger_with("vendor", json!({"withheld": true}));
    let run = wait_for_mirrored(node, "runs?workflow=vendor", |mirrored| {
        mirrored["external_id"] == run["dag_run_id"]
    });
    let estimate = poll_until("the past waits", || {
        let (_, estimate) = node.call(ADMIN, "GET estimate?task=vendor/wait", Value::Null);
        (estimate["runs"] == 2).then_some(estimate)
    });
    // `seconds` is what is left of the wait, which shrinks until Airflow starts the sensor.
    assert_eq!(estimate["method"], "arrival", "{estimate}");
    assert!(estimate["usual_seconds"].as_f64() > Some(8.0), "{estimate}");
    wait_for_mirrored(node, &format!("runs/{}/attempts", run["id"]), |_| true);
    let row = wait_for_mirrored(node, "forecast?workflow=vendor&task=report", |row| {
        row["on_time_probability"].as_f64().unwrap() < 0.5
    });
    let warning = time(&row["deadline"]).duration_since(time(&row["as_of"]));
    assert!(warning >= SignedDuration::from_secs(20), "{row} {estimate}");
}

/// If `slow` took 1,000 times as long, the SLA would be met just when the branch skips it.
fn a_rare_branch_is_forecast_as_rare(airflow: &Airflow, node: &Node) {
    for arm in ["quick", "slow", "quick"] {
        airflow.trigger_with("choosing", json!({"arm": arm}));
    }
    poll_until("three runs of `choosing`", || {
        let (_, estimate) = node.call(ADMIN, "GET estimate?task=choosing/report", Value::Null);
        (estimate["runs"] == 3).then_some(())
    });
    let compared = node.json("what-if --slower choosing/slow=1000");
    let mut slas = compared["slas"].as_array().unwrap().iter();
    let sla = slas.find(|sla| sla["workflow"] == "choosing").unwrap();
    let on_time = sla["after"]["on_time_probability"].as_f64().unwrap();
    assert!((0.45..0.8).contains(&on_time), "{sla}");
    let history = node.output("export");
    let is_skip =
        |row: &&str| ["choosing,", ",slow,", ",skipped,"].iter().all(|cell| row.contains(cell));
    assert_eq!(history.lines().filter(is_skip).count(), 2, "{history}");
}

/// The DAGs of unusual.py.
fn unusual_runs_are_understood(airflow: &Airflow, node: &Node) {
    airflow.resume("holidays");
    let [deferring, marked, ..] =
        ["deferring", "marked", "timed_out", "skipping"].map(|dag| airflow.trigger(dag));
    let path = |run: &Value| {
        let [dag, id] = ["dag_id", "dag_run_id"].map(|key| run[key].as_str().unwrap());
        format!("dags/{dag}/dagRuns/{id}")
    };
    let failed = |dag: &str| {
        let run = wait_for_mirrored(node, &format!("runs?workflow={dag}"), |run| {
            run["ended_at"].is_string()
        });
        assert_eq!(run["state"], "failed", "{run}");
        (node.pairs(&format!("runs/{}/instances", run["id"]), ["task", "state"]), run)
    };

    // A sensor holds no slot between its pokes.
    wait_for_mirrored(node, "workflows/marked/tasks", |task| {
        task["name"] == "wait" && task["pools"] == json!({})
    });
    airflow.ask(&format!("PATCH {}", path(&marked)), json!({"state": "failed"}));
    let (states, run) = failed("marked");
    assert!(states[0] == "wait failed" && states[1] != "report skipped", "{states:?}");
    // It was triggered, and is the run of its declared schedule.
    assert_eq!(run["origin"], "schedule");
    assert_eq!(time(&run["scheduled_at"]).as_second() % 86_400, 0);

    let (states, _) = failed("timed_out");
    assert!(states[0] == "wait failed" && states[1] != "report skipped", "{states:?}");
    let (states, _) = failed("skipping");
    assert_eq!(states, ["broken failed", "mart blocked", "optional skipped", "report skipped"]);

    let (_, run) = failed("deferring");
    let theirs = airflow.ask(&format!("GET {}/taskInstances/wait", path(&deferring)), Value::Null);
    assert!(time(&theirs["queued_when"]) > time(&theirs["start_date"]), "{theirs}");
    let attempt = node.get(&format!("runs/{}/attempts", run["id"]))["items"][0].take();
    assert!(attempt["duration_s"].as_f64() >= Some(10.0), "{attempt} {theirs}");
    let task = node.get("workflows/deferring/tasks")["items"][0].take();
    assert_eq!(task["pools"], json!({"airflow/counted": 1}));

    poll_until("the first tick after the holiday", || {
        let dag = airflow.ask("GET dags/holidays", Value::Null);
        let next = time(&dag["next_dagrun_data_interval_end"]);
        assert!(next > Timestamp::now() + SignedDuration::from_hours(1), "{dag}");
        let first = node.item("forecast?workflow=holidays", |_| true)?;
        let ticks =
            [&first["scheduled_at"], &node.get("workflows/holidays")["next_tick"]].map(time);
        (ticks == [next; 2]).then_some(())
    });
    assert_eq!(node.get("runs?workflow=holidays")["items"], json!([]));
}

fn a_session_cookie_is_a_login(airflow: &Airflow) {
    let settings = format!(
        "sources: {{airflow: {{airflow: {{url: '{}', cookie: {{file: cookie}}, poll: 1s, dags: [mart]}}}}}}",
        airflow.url
    );
    let node = Node::with_settings(&settings, &[]);
    node.sandbox.write("cookie", "expired");
    wait_for_mirrored(&node, "sources", |source| {
        source["problem"].to_string().contains("accept the cookie")
    });
    node.sandbox.write("cookie", airflow.session());
    wait_for_mirrored(&node, "runs?workflow=mart", |run| run["state"] == "success");
}

fn the_shop_is_mirrored(airflow: &Airflow, node: &Node) {
    let run = poll_until("the run of `orders`", || {
        let run = node.get("runs?workflow=orders")["items"][0].take();
        assert_ne!(run["state"], "failed");
        (run["state"] == "success").then_some(run)
    });
    let (id, tick) = (&run["id"], time(&run["scheduled_at"]));
    assert_eq!(shanghai(tick).time(), jiff::civil::time(2, 0, 0, 0));
    let dag = airflow.ask("GET dags/orders", Value::Null);
    let next = dag.get("next_dagrun_run_after").unwrap_or(&dag["next_dagrun_create_after"]);
    assert_eq!(time(&node.get("workflows/orders")["next_tick"]), time(next));
    assert_eq!(tick + SignedDuration::from_hours(24), time(next));

    let theirs =
        format!("GET dags/orders/dagRuns/{}/taskInstances", run["external_id"].as_str().unwrap());
    assert_eq!(airflow.ask(&theirs, Value::Null)["total_entries"], 106);
    let states = node.pairs(&format!("runs/{id}/instances?limit=1000"), ["task", "state"]);
    assert_eq!(states.iter().filter(|state| state.ends_with(" success")).count(), 106);
    assert_eq!(states.len(), 106);
    let attempts = |task: &str| format!("runs/{id}/attempts?task={task}");
    assert_eq!(node.pairs(&attempts("flaky"), ["number", "status"]), ["1 failed", "2 success"]);
    assert_eq!(node.pairs(&attempts("load[2]"), ["number", "status"]), ["1 success"]);
    let users = wait_for_mirrored(node, "runs?workflow=users", |entry| entry["state"] == "success");
    let snapshot = node.get(&format!("runs/{}/instances/snapshot", users["id"]));
    let tries = airflow.ask(&format!("{theirs}/wait"), Value::Null)["try_number"].as_u64().unwrap();
    let wait = wait_for_mirrored(node, &attempts("wait"), |entry| entry["status"] == "success");
    assert_eq!(wait["number"], tries);
    assert!(time(&wait["started_at"]) >= time(&snapshot["ended_at"]), "{wait} {snapshot}");

    let task = |dag: &str, name: &str| {
        wait_for_mirrored(node, &format!("workflows/{dag}/tasks?limit=1000"), |entry| {
            entry["name"] == name
        })
    };
    let flaky = task("orders", "flaky");
    assert_eq!((&flaky["pools"]["airflow/single"], &flaky["retries"]), (&json!(1), &json!(1)));
    // It is declared as 1, and has 102 tasks downstream.
    assert_eq!(flaky["priority"], 103);
    assert_eq!(task("orders", "wait")["needs"], json!(["users/snapshot"]));
    assert_eq!(task("orders", "shard_7")["needs"], json!(["load[0]", "load[1]", "load[2]"]));
    assert_eq!(task("orders", "report")["needs"].as_array().unwrap().len(), 101);
    assert_eq!(task("users", "snapshot")["owner"], "crm");
    assert_eq!(task("mart", "build")["needs"], json!(["users/snapshot"]));
    let mart = wait_for_mirrored(node, "runs?workflow=mart", |entry| entry["state"] == "success");
    assert_eq!((&mart["ds"], time(&mart["scheduled_at"])), (&run["ds"], tick));
    wait_for_mirrored(node, "forecast?workflow=mart&task=build", |entry| {
        time(&entry["scheduled_at"]) == time(next)
    });

    wait_for_mirrored(node, "runs?workflow=follower", |entry| entry["state"] == "success");
    assert_eq!(node.get("sources")["items"][0]["problem"], Value::Null);
}

/// `crunch` has always taken three seconds, which leaves the SLA fifteen to spare.
fn a_slow_task_puts_its_sla_at_risk(airflow: &Airflow, node: &Node) {
    let mut history = String::from("workflow,task,scheduled_at,duration_s\n");
    for day in 1..=20 {
        writeln!(history, "slow,crunch,2026-03-{day:02},3\nslow,publish,2026-03-{day:02},582")
            .unwrap();
    }
    node.sandbox.write("copy/history.csv", history);
    node.output("import . --history copy/history.csv");
    airflow.trigger("slow");
    let run = wait_for_mirrored(node, "runs?workflow=slow", |entry| entry["state"] == "running");
    let alert = node.wait_for_alert("SlaAtRisk", ("workflow", "slow"));
    let publish = node.get(&format!("runs/{}/instances/publish", run["id"]));
    assert!(time(&alert["started_at"]) < time(&publish["deadline"]));
    assert_eq!(alert["labels"]["owner"], "finance");
    std::fs::write(airflow.home.join("open"), "").unwrap();
    let path = format!("alerts/{}", alert["id"].as_str().unwrap());
    poll_until("a recovery", || (node.get(&path)["state"] == "resolved").then_some(()));
}

fn a_sensor_waits_for_a_native_task(airflow: &Airflow, node: &Node) {
    let run = airflow.trigger("after_native");
    wait_for_mirrored(node, "workflows/after_native/tasks", |entry| {
        entry["needs"] == json!(["native/load"])
    });
    let path = format!("GET dags/after_native/dagRuns/{}", run["dag_run_id"].as_str().unwrap());
    assert_eq!(airflow.ask(&path, Value::Null)["state"], "running");
    let tick = time(run.get("run_after").unwrap_or(&run["data_interval_end"]));
    node.output(&format!(
        "trigger native --wait --ds {}",
        shanghai(tick).date().yesterday().unwrap()
    ));
    wait_for_mirrored(node, "runs?workflow=after_native", |entry| entry["state"] == "success");
}

/// Exports with the query in the docs.
fn its_export_has_the_same_attempts(airflow: &Airflow) {
    let docs = include_str!("../../../../docs/sources.md");
    let query = docs.split_once("```sql\n").unwrap().1.split_once("```").unwrap().0;
    let script = "import csv, sqlite3, sys
rows = sqlite3.connect(sys.argv[1], timeout=60).execute(sys.argv[2])
csv.writer(sys.stdout).writerows([[it[0] for it in rows.description], *rows])";
    let mut python = Command::new("python3");
    let export =
        Ran::of(python.args(["-c", script]).arg(airflow.home.join("airflow.db")).arg(query));
    assert_eq!(export.stderr, "");
    let sandbox = Sandbox::with(&[("landfall.yaml", ""), ("export.csv", &export.stdout)]);
    sandbox.output(&["import", "--history", "export.csv", "--source", "airflow"]);
    let history = sandbox.output(&["export"]);
    let count = |text: &str| {
        let rows = text.lines().filter(|line| line.starts_with("orders,"));
        let (sensor, others): (Vec<_>, Vec<_>) = rows.partition(|row| row.contains(",wait,"));
        (sensor.len(), others.len())
    };
    // Airflow keeps no row of a try that it failed between two pokes.
    let tries_of_sensor = count(&export.stdout).0;
    assert!(tries_of_sensor > 0, "{}", export.stdout);
    assert_eq!(count(&history), (tries_of_sensor, 106), "{history}");
    let waits = history.lines().filter(|row| row.starts_with("vendor,") && row.contains(",wait,"));
    let lengths = waits.map(|row| {
        let times =
            Vec::from_iter(row.split(',').filter_map(|cell| cell.parse::<Timestamp>().ok()));
        times[2].duration_since(times[1])
    });
    assert!(lengths.max() > Some(SignedDuration::from_secs(9)), "{history}");
}

impl Airflow {
    fn of_version(version: u8) -> Self {
        let airflow = Self {
            version,
            url: variable(&format!("{version}_URL")),
            home: variable(&format!("{version}_HOME")).into(),
            password: variable("_PASSWORD"),
            http: Client::builder().no_proxy().timeout(TIMEOUT).build().unwrap(),
        };
        airflow.ask("POST pools", json!({"name": "single", "slots": 1}));
        airflow.ask("POST pools", json!({"name": "counted", "slots": 1, "include_deferred": true}));
        airflow
    }

    /// Starts a service that reads Airflow as a Viewer, and listens at the plugin's URL.
    fn observer(&self) -> Node {
        let password = self.home.join("password");
        std::fs::write(&password, &self.password).unwrap();
        // The project's zone is not the DAGs', which must therefore be worked out.
        let settings = format!(
            "
timezone: Europe/Berlin
sources:
  airflow:
    airflow: {{url: '{}', user: landfall, password: {{file: {}}}, poll: 2s, parallelism: 3}}
    workflows:
      orders: {{}}
      marked: {{schedule: '0 0 * * *', timezone: UTC}}
      vendor: {{tasks: {{report: {{sla: {{within: 2m}}}}}}}}
      choosing: {{schedule: '0 0 * * *', timezone: UTC, tasks: {{report: {{sla: {{within: 10m}}}}}}}}
      race: {{tasks: {{promised: {{sla: {{within: 1h}}}}}}}}
      slow: {{owner: finance, tasks: {{publish: {{sla: {{within: 10m}}}}}}}}
",
            self.url,
            password.display()
        );
        let address = format!("127.0.0.1:{}", variable(&format!("{}_PLUGIN_PORT", self.version)));
        let workflows = [("native", NATIVE), ("follower", FOLLOWER)];
        let node = Node::start(&settings, &workflows, &["--listen", &address]);
        std::fs::write(self.home.join("token"), node.token("viewer")).unwrap();
        poll_until("its DAGs", || {
            (node.get("sources")["items"][0]["workflows"] == 13).then_some(())
        });
        node
    }

    /// The sensor of `orders` begins to wait before `users` runs, and a native run before both.
    fn start_shop_dags(&self, node: &Node) {
        self.resume("mart");
        self.resume("orders");
        let run = wait_for_mirrored(node, "runs?workflow=orders", |_| true);
        let follower = node.json(&format!("trigger follower --ds {}", run["ds"].as_str().unwrap()));
        wait_for_mirrored(node, "workflows/orders/tasks", |entry| {
            entry["needs"] == json!(["users/snapshot"])
        });
        wait_for_mirrored(node, &format!("runs/{}/instances", follower["id"]), |entry| {
            entry["why"]["reason"] == "upstream"
        });
        self.resume("users");
    }

    /// Returns the tasks, in start order, of a `race` run where `promised` had a matching weight.
    fn race(&self, is_wanted: impl Fn(i64) -> bool) -> Vec<(String, i64)> {
        poll_until("a run of `race`", || {
            let all = self.ask("GET dags/race/dagRuns/~/taskInstances?state=success", Value::Null);
            let all = all["task_instances"].as_array().unwrap();
            let weight = |entry: &Value| entry["priority_weight"].as_i64().unwrap();
            let promised = all
                .iter()
                .find(|entry| entry["task_id"] == "promised" && is_wanted(weight(entry)))?;
            let mut run: Vec<_> =
                all.iter().filter(|entry| entry["dag_run_id"] == promised["dag_run_id"]).collect();
            run.sort_by_key(|entry| time(&entry["start_date"]));
            let named =
                |entry: &&Value| (entry["task_id"].as_str().unwrap().to_owned(), weight(entry));
            (run.len() == 2).then(|| run.iter().map(named).collect())
        })
    }

    /// The cookie that Airflow 2's login page gives the Viewer.
    fn session(&self) -> String {
        let http = Client::builder().no_proxy().redirect(Policy::none()).timeout(TIMEOUT);
        let (http, address) = (http.build().unwrap(), format!("{}/login/", self.url));
        let cookie = |response: &Response| {
            response.headers()["set-cookie"].to_str().unwrap().split(';').next().unwrap().to_owned()
        };
        let page = http.get(&address).send().unwrap();
        let (anonymous, page) = (cookie(&page), page.text().unwrap());
        let field = page.split_once(r#"name="csrf_token""#).unwrap().1;
        let token = field.split_once(r#"value=""#).unwrap().1.split_once('"').unwrap().0;
        let request = (http.post(&address).header("cookie", anonymous))
            .header("content-type", "application/x-www-form-urlencoded")
            .body(format!("username=landfall&password={}&csrf_token={token}", self.password));
        cookie(&request.send().unwrap())
    }

    fn resume(&self, dag: &str) {
        let path = format!("PATCH dags/{dag}");
        // Airflow 2 answers before it has parsed its DAGs.
        poll_until(dag, || (self.call(&path, json!({"is_paused": false})).0 == 200).then_some(()));
    }

    /// Runs `vendor` twice at once, to the end.
    fn run_vendor(&self) {
        (0..2).for_each(|_| drop(self.trigger("vendor")));
        poll_until("the runs of `vendor`", || {
            let runs = self.ask("GET dags/vendor/dagRuns?state=success", Value::Null);
            (runs["total_entries"] == 2).then_some(())
        });
    }

    fn trigger(&self, dag: &str) -> Value {
        self.trigger_with(dag, json!({}))
    }

    fn trigger_with(&self, dag: &str, conf: Value) -> Value {
        self.resume(dag);
        let mut body = json!({"conf": conf});
        if self.version == 3 {
            body["logical_date"] = Value::Null;
        }
        self.ask(&format!("POST dags/{dag}/dagRuns"), body)
    }

    fn ask(&self, line: &str, body: Value) -> Value {
        // On a busy machine, Airflow gives up waiting for SQLite's lock.
        let (status, reply) = poll_until(line, || {
            let reply = self.call(line, body.clone());
            (reply.1["detail"]["reason"] != "Database error").then_some(reply)
        });
        assert!(status < 300, "{line}: {status} {reply}");
        reply
    }

    fn call(&self, line: &str, body: Value) -> (u16, Value) {
        let ((method, path), Self { url, password, .. }) = (line.split_once(' ').unwrap(), self);
        let address = format!("{url}/api/v{}/{path}", self.version - 1);
        let request = self.http.request(method.parse().unwrap(), address);
        let request = if self.version == 2 {
            request.basic_auth("admin", Some(password))
        } else {
            let login = json!({"username": "admin", "password": password});
            let (_, reply) = answer(self.http.post(format!("{url}/auth/token")).json(&login));
            request.bearer_auth(reply["access_token"].as_str().unwrap())
        };
        answer(if body.is_null() { request } else { request.json(&body) })
    }
}

const TIMEOUT: Duration = Duration::from_mins(5);

/// Waits for an item to appear in one of Landfall's lists.
fn wait_for_mirrored(node: &Node, path: &str, is_wanted: impl Fn(&Value) -> bool) -> Value {
    poll_until(path, || node.item(path, &is_wanted))
}

/// Polls slowly, because Airflow is slow and each request adds load.
fn poll_until<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + TIMEOUT;
    loop {
        if let Some(found) = check() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_secs(1));
    }
}

fn variable(name: &str) -> String {
    std::env::var(format!("LANDFALL_TEST_AIRFLOW{name}")).expect("run it through tests/services.sh")
}

fn shanghai(at: Timestamp) -> jiff::civil::DateTime {
    TimeZone::get("Asia/Shanghai").unwrap().to_datetime(at)
}
