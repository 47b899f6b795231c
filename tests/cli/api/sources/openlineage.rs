//! Synthetic OpenLineage events, sent to `POST /api/v1/lineage`.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{seconds_ago, time};
use crate::api::node::{ADMIN, Node, answer, assert_refused, column};

/// One run of a job.
#[derive(Clone)]
struct Job(Value);

impl Job {
    fn new(name: &str, id: &str) -> Self {
        Self(json!({"run": {"runId": id}, "job": {"namespace": "prod", "name": name}}))
    }

    fn child(&self, name: &str, id: &str) -> Self {
        let parent = json!({"run": {"runId": self.0["run"]["runId"]}, "job": self.0["job"]});
        Self::new(name, id).with_facet("parent", parent)
    }

    fn with_facet(mut self, name: &str, facet: Value) -> Self {
        self.0["run"]["facets"][name] = facet;
        self
    }

    fn due(self, tick: Timestamp) -> Self {
        self.with_facet("nominalTime", json!({"nominalStartTime": tick}))
    }

    fn with_tables(mut self, reads: &[&str], writes: &[&str]) -> Self {
        let dataset =
            |name| json!({"namespace": "postgres://db:5432", "name": format!("shop.{name}")});
        self.0["inputs"] = reads.iter().map(dataset).collect();
        self.0["outputs"] = writes.iter().map(dataset).collect();
        self
    }

    fn event(&self, kind: &str, at: Timestamp) -> Value {
        let mut event = self.0.clone();
        (event["eventType"], event["eventTime"]) = (kind.into(), json!(at));
        event
    }

    /// A success that takes ten minutes.
    fn success(&self, start: Timestamp) -> [Value; 2] {
        [self.event("START", start), self.event("COMPLETE", after(start, 10))]
    }
}

impl Node {
    fn send(&self, events: impl IntoIterator<Item = Value>) {
        events.into_iter().for_each(|event| drop(self.ask("POST lineage", event)));
    }

    fn only_run(&self, workflow: &str) -> Value {
        let runs = self.get(&format!("runs?workflow={workflow}"))["items"].take();
        assert_eq!(runs.as_array().unwrap().len(), 1, "{runs}");
        runs[0].clone()
    }

    fn needs_of(&self, workflow: &str) -> Vec<String> {
        let mut needs = self.pairs(&format!("workflows/{workflow}/tasks"), ["name", "needs"]);
        needs.sort();
        needs
    }
}

fn after(time: Timestamp, minutes: i64) -> Timestamp {
    time + SignedDuration::from_mins(minutes)
}

fn minutes_ago(minutes: i64) -> Timestamp {
    Timestamp::from_second(seconds_ago(minutes * 60).as_second() / 60 * 60).unwrap()
}

#[test]
fn jobs_whose_names_differ_only_in_what_a_name_cannot_hold_stay_apart() {
    let node = Node::with(&[]);
    for (name, run) in [("a/b", "first"), ("a.b", "second")] {
        node.send(Job::new(name, run).success(minutes_ago(30)));
    }
    let digest = &landfall_store::digest(b"a/b")[..8];
    let names = column(&node.get("workflows")["items"], "name");
    assert_eq!(names, ["a.b".to_owned(), format!("a.b-{digest}")]);
}

#[test]
fn an_observed_task_starts_one_run_for_each_new_write() {
    let node = Node::with(&[("sales", "on: {table: ods.orders}\ntasks: {sum: {shell: 'true'}}")]);
    let load = |run| Job::new("load", run).with_tables(&[], &["ods.orders"]);
    node.send(load("history").success(minutes_ago(600)));
    // The late start moves the run to another tick, and so records it again.
    let end = load("new").event("COMPLETE", seconds_ago(1));
    node.send([end.clone(), load("new").event("START", seconds_ago(30)), end]);
    let started_by = node.only_run("sales")["started_by"].to_string();
    assert!(started_by.contains("table ods.orders, written by load/load"), "{started_by}");
}

#[test]
fn one_event_needs_no_setting_and_a_broken_one_names_its_field() {
    let node = Node::with(&[]);
    let start = Job::new("etl.daily sales", "a").event("START", seconds_ago(5));
    node.send([start.clone()]);
    let row = node.wait_for_item("forecast", |row| row["task"] == "etl.daily sales");
    assert_eq!((&row["workflow"], &row["guess"]), (&row["task"], &json!(true)));
    assert_eq!(node.pairs("sources", ["kind", "stale"]), ["openlineage false"]);
    let mut elsewhere = Job::new("etl.daily sales", "b");
    elsewhere.0["job"]["namespace"] = "staging".into();
    node.send(elsewhere.success(minutes_ago(30)));
    node.wait_for_item("forecast", |row| row["workflow"] == "etl.daily sales@staging");

    for (pointer, value, text) in [
        ("/eventTime", json!("yesterday"), "`eventTime` must be a time"),
        ("/eventType", json!("DONE"), "`eventType` must be START"),
        ("/run", Value::Null, "`run` is missing"),
        ("/run/runId", json!(7), "`run.runId` must be"),
        ("/job/name", json!(" "), "`job.name` must be"),
        ("/inputs/0/name", Value::Null, "`inputs[0].name` is missing"),
        ("/run/facets/parent/job", json!([]), "`run.facets.parent.job` must be an object"),
    ] {
        let job = Job::new("dag", "c").child("task", "d").with_tables(&["ods.a"], &[]);
        let mut event = job.event("START", seconds_ago(1));
        *event.pointer_mut(pointer).unwrap() = value;
        assert_refused(node.call(ADMIN, "POST lineage", event), 400, text);
    }
    let cut_short = node.request("POST lineage").bearer_auth(ADMIN).body(vec![0x1f, 0x8b, 8]);
    assert_refused(answer(cut_short), 400, "the gzip body");
    node.send([
        json!({"eventTime": seconds_ago(1), "job": {"namespace": "prod", "name": "static"}}),
    ]);
    assert_eq!(node.call(&node.token("operator:trade"), "POST lineage", start).0, 403);
    assert_eq!(node.get("workflows")["items"].as_array().unwrap().len(), 2);
}

#[test]
fn any_order_of_events_gives_the_same_run_even_with_repeats_and_a_crash() {
    let (mut node, tick) = (Node::with_settings("{}", &[]), minutes_ago(50));
    let orders: [[usize; 8]; 4] = [
        [0, 1, 2, 3, 4, 5, 6, 7],
        [7, 6, 5, 4, 3, 2, 1, 0],
        [4, 7, 2, 5, 0, 6, 3, 1],
        [6, 3, 0, 7, 1, 4, 2, 5],
    ];
    for (number, order) in orders.into_iter().enumerate() {
        let name = format!("dag{number}");
        let dag = Job::new(&name, &name);
        let child = |task: &str, id: &str| dag.child(task, &format!("{name}-{id}"));
        let failure = json!({"message": "no such table"});
        let events = [
            dag.clone().due(tick).event("START", after(tick, 1)),
            child("extract", "1").event("START", after(tick, 2)),
            child("extract", "1").with_facet("errorMessage", failure).event("FAIL", after(tick, 3)),
            child("extract", "2").event("START", after(tick, 4)),
            child("extract", "2").with_tables(&[], &["ods.a"]).event("COMPLETE", after(tick, 5)),
            child("report", "3").with_tables(&["ods.a"], &[]).event("START", after(tick, 6)),
            // Only the first event of a run has to name its parent.
            Job::new("report", &format!("{name}-3")).event("COMPLETE", after(tick, 7)),
            dag.event("COMPLETE", after(tick, 8)),
        ];
        node.send(order[..4].iter().map(|&index| events[index].clone()));
        if number == 1 {
            node.crash();
            node.restart();
        }
        node.send(order[3..].iter().map(|&index| events[index].clone()));
        assert_eq!(node.ask("POST lineage", events[1].clone())["attempts"], 0);

        let run = node.only_run(&name);
        assert_eq!(
            (time(&run["scheduled_at"]), &run["state"]),
            (tick, &json!("success")),
            "{name}"
        );
        let attempts = node.get(&format!("runs/{}/attempts", run["id"]))["items"].take();
        let line = |attempt: &Value| {
            let [start, end] = ["started_at", "ended_at"]
                .map(|key| time(&attempt[key]).duration_since(tick).as_mins());
            format!(
                "{} {} {start}-{end} {}",
                attempt["task"], attempt["number"], attempt["message"]
            )
        };
        let mut lines: Vec<_> = attempts.as_array().unwrap().iter().map(line).collect();
        lines.sort();
        let expected = [
            r#""extract" 1 2-3 "no such table""#,
            r#""extract" 2 4-5 null"#,
            r#""report" 1 6-7 null"#,
        ];
        assert_eq!(lines, expected, "{name}");
        assert_eq!(node.needs_of(&name), ["extract []", r#"report ["extract"]"#], "{name}");
    }
    assert_eq!(column(&node.get("workflows")["items"], "name"), ["dag0", "dag1", "dag2", "dag3"]);
}

#[test]
fn separate_jobs_get_schedules_and_edges_and_a_slow_one_puts_an_sla_at_risk() {
    let settings =
        "sources: {openlineage: {workflows: {report: {tasks: {report: {sla: {within: 15m}}}}}}}";
    let (node, tonight) = (Node::with_settings(settings, &[]), minutes_ago(600));
    let upcoming = after(tonight, 601);
    for days in (1..=4).rev() {
        // Each reads what the other writes, which must not become a cycle.
        let load = Job::new("load", &format!("load{days}")).with_tables(&["mart.b"], &["ods.a"]);
        let report =
            Job::new("report", &format!("report{days}")).with_tables(&["ods.a"], &["mart.b"]);
        node.send(load.success(after(tonight, -days * 1440)));
        node.send(report.success(after(upcoming, -days * 1440)));
    }
    assert_eq!(node.needs_of("load"), ["load []"]);
    assert!(node.needs_of("report")[0].contains("load/load"));
    node.send([Job::new("load", "tonight").event("START", tonight)]);
    let row = node.wait_for_item("forecast?task=report", |row| {
        row["duration_p50"] == 600.0
            && row["on_time_probability"].as_f64().is_some_and(|chance| chance < 0.5)
    });
    assert_eq!(time(&row["scheduled_at"]), upcoming);
    node.wait_for_alert("SlaAtRisk", ("task", "report"));
}

#[test]
fn a_retry_joins_its_run_and_a_job_that_fails_by_itself_fails_its_run() {
    let (node, start) = (Node::with_settings("{}", &[]), minutes_ago(40));
    let first = Job::new("spark", "first");
    node.send([first.event("START", start), first.event("FAIL", after(start, 2))]);
    node.wait_for_alert("TaskFailed", ("task", "spark"));
    node.send(Job::new("spark", "second").success(after(start, 5)));
    assert_eq!(node.only_run("spark")["state"], "success");
    assert_eq!(node.pairs("runs/1/attempts", ["number", "status"]), ["1 failed", "2 success"]);

    let app = Job::new("app", "app");
    node.send([app.event("START", start)]);
    node.send(app.child("app.insert", "insert").success(start));
    node.send([app.event("FAIL", after(start, 11))]);
    assert_eq!(node.only_run("app")["state"], "failed");
}

#[test]
fn airflow_facets_give_the_schedule_the_edges_and_mapped_tasks() {
    let (node, tick) = (Node::with_settings("{}", &[]), minutes_ago(30));
    let crontab = tick.strftime("%-M %-H * * *").to_string();
    let facet = |task: Value, index: Option<u32>| {
        json!({
            "dag": {"timetable": {"expression": crontab, "timezone": "UTC"}},
            "dagRun": {"run_type": "scheduled", "data_interval_end": tick},
            "task": task,
            "taskInstance": {"map_index": index},
        })
    };
    let dag = Job::new("dag", "dag").due(after(tick, -1440));
    node.send([dag
        .clone()
        .with_facet("airflowDagRun", facet(Value::Null, None))
        .event("START", tick)]);
    for index in 0..2 {
        let copy = dag.child("dag.load", &format!("load{index}"));
        node.send(copy.with_facet("airflow", facet(json!({}), Some(index))).success(tick));
    }
    let task = json!({"upstream_task_ids": "['load']", "retries": 1});
    let report = dag.child("dag.report", "report").with_facet("airflow", facet(task, None));
    node.send([report.event("START", after(tick, 11)), report.event("FAIL", after(tick, 12))]);
    assert_eq!(time(&node.only_run("dag")["scheduled_at"]), tick);
    let states = node.pairs("runs/1/instances", ["task", "state"]);
    assert_eq!(states, ["dag.load[0] success", "dag.load[1] success", "dag.report waiting"]);
    assert_eq!(node.needs_of("dag")[2], r#"dag.report ["dag.load[0]","dag.load[1]"]"#);
}

#[test]
fn a_task_that_no_longer_runs_is_no_longer_expected() {
    let (node, tick) = (Node::with_settings("{}", &[]), minutes_ago(30));
    for days in (0..5).rev() {
        let (dag, start) = (Job::new("dag", &format!("dag{days}")), after(tick, -days * 1440));
        node.send(dag.child("new", &format!("new{days}")).success(start));
        node.send(dag.child("old", "old").success(start).into_iter().filter(|_| days == 4));
        node.send([dag.event("COMPLETE", after(start, 10))]);
        assert_eq!(node.needs_of("dag").len(), if days == 0 { 1 } else { 2 }, "{days}");
    }
}
