//! The service detects, reports and recovers from its own faults.

use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::TryStreamExt as _;
use landfall_engine::{ALERT_LOOPS, LoopState, now};
use landfall_live::Monitor;
use landfall_model::state::AttemptStatus;
use landfall_model::time::Millis;
use landfall_rules::Watcher;
use landfall_store::PastAttempt;
use landfall_testing::{connect, eventually, execute};
use serde_json::Value;
use tokio::sync::watch;

use super::fixture::{Database, Folder, TestNode};
use super::inbox::Inbox;
use super::process::{ONCE, Server, journal_reaches, outcome, store_of};

pub async fn health(server: &Server) -> (u16, Value) {
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let reply = client.get(server.url() + "/healthz").send().await.unwrap();
    (reply.status().as_u16(), reply.json().await.unwrap())
}

#[tokio::test]
async fn every_loop_is_shown_in_the_health_and_the_status() {
    let project = Folder::with("", &[]);
    let server = Server::start(&project, &[]);
    server.wait_for_log("listening on").await;
    let (status, body) = health(&server).await;
    assert_eq!((status, &body["status"]), (200, &"ok".into()));
    for name in
        ["forecaster", "forecast_recorder", "sla_recorder", "prober", "preflight", "sources"]
            .iter()
            .chain(&ALERT_LOOPS)
    {
        assert_eq!(body["loops"][name], "running", "{name} in {body}");
    }
    let shows_loops = async || project.sandbox.run(&["status", "p"]).stdout.find("Loops");
    eventually("the loops in the status", shows_loops).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_loop_that_crashes_raises_an_alert_and_a_failing_notifier_is_a_problem() {
    let node = TestNode::begin(Database::Sqlite, 1, "", &[]).await;
    let engine = node.engine();
    let ((monitor, mut loops), (alerter, mut requests)) =
        (Monitor::start(engine), landfall_alerting::Alerter::new());
    let rejection = watch::channel(None).1;
    loops.spawn(Watcher { engine: engine.clone(), monitor, alerter, rejection }.run());
    let [_, notifier] = ALERT_LOOPS;
    loops.spawn(engine.supervise(notifier, |_| async { panic!("index out of range") }));
    let alert = loop {
        match requests.recv().await.unwrap() {
            landfall_alerting::Request::SetFiring(mut alerts, stored) => {
                stored.send(()).unwrap();
                alerts.retain(|alert| alert.label("alertname") == Some("LoopCrashed"));
                if let Some(alert) = alerts.pop() {
                    break alert;
                }
            }
            landfall_alerting::Request::Firing(reply) => drop(reply.send(Vec::new())),
            landfall_alerting::Request::DueReports(reply) => drop(reply.send(Vec::new())),
            other => panic!("{other:?}"),
        }
    };
    assert_eq!(
        (alert.label("loop"), alert.annotation("log")),
        (Some(notifier), Some("index out of range"))
    );
    let problem = eventually("a problem", async || engine.problem(now())).await;
    assert!(problem.contains("keeps crashing"), "{problem}");
    assert_eq!(engine.supervisor().loops()[notifier].state(), LoopState::Failing);
}

/// A limit on the size of files fails writes as a full disk does, and needs no privilege.
#[tokio::test]
async fn a_full_disk_raises_an_alert_at_the_time_and_one_afterwards() {
    let inbox = Inbox::webhook().await;
    let project = Folder::with(
        &inbox.settings(),
        &[&format!("name: night\n{ONCE}\ntasks: {{a: {{shell: '$NOTE; $GATE'}}}}")],
    );
    let server = Server::start(&project, &[]);
    journal_reaches(&project, 1).await;
    // An alert that arrives shows that alerting has started.
    project.define("name: broken\ntasks: {a: {shel: x}}");
    inbox.alert("ops", "PublishRejected", "firing").await;
    let limit = |size: &str| {
        let options = [format!("--pid={}", server.pid()), format!("--fsize={size}:")];
        assert!(std::process::Command::new("prlimit").args(options).status().unwrap().success());
    };
    limit("1");
    project.open_gate();
    let paused = inbox.alert("ops", "DispatchPaused", "firing").await;
    assert_eq!(paused["labels"]["severity"], "critical");
    assert_eq!(health(&server).await.0, 503);
    let began = now();
    eventually("a notable pause", async || (now() - began > Millis::seconds(2)).then_some(()))
        .await;
    limit("unlimited");
    inbox.alert("ops", "DispatchPaused", "resolved").await;
    inbox.alert("ops", "DispatchWasPaused", "firing").await;
    assert_eq!(outcome(&store_of(&project, None).await).await.1.len(), 1);
}

#[tokio::test]
async fn a_forecast_that_cannot_be_stored_is_retried() {
    let project = Folder::with("", &["name: night\ntasks: {a: {shell: '$NOTE; $GATE'}}"]);
    let server = Server::start(&project, &[]);
    server.wait_for_log("listening on").await;
    let file = project.sandbox.path("p/.landfall/landfall.db");
    let mut other = connect(&format!("sqlite://{}", file.display())).await;
    let refusal =
        "CREATE TRIGGER refuse BEFORE INSERT ON forecasts BEGIN SELECT RAISE(FAIL, 'not now'); END";
    execute(&mut other, refusal).await;
    let trigger = async || {
        (project.sandbox.run(&["trigger", "night", "--dir", "p"]).status == 0).then_some(())
    };
    eventually("a run", trigger).await;
    server.wait_for_log("cannot store a forecast").await;
    project.open_gate();
    let store = store_of(&project, None).await;
    outcome(&store).await;
    execute(&mut other, "DROP TRIGGER refuse").await;
    let kept = async || store.stored_forecasts().try_collect::<Vec<_>>().await.unwrap().pop();
    assert_eq!(eventually("the forecast", kept).await.workflow, "night");
}

/// How long the latest forecast says that the first task of `workflow` usually takes.
fn usual_duration(monitor: &Monitor, workflow: &str) -> Option<Millis> {
    let outlook = monitor.latest()?;
    let (graph, plan) = (&outlook.snapshot.graph, outlook.snapshot.graph.plan());
    let instance = plan
        .instances()
        .find(|&instance| graph.run(plan.run_of(instance)).workflow.name == workflow)?;
    outlook.usual[instance.index()]
}

#[tokio::test(flavor = "multi_thread")]
async fn a_forecaster_that_misses_events_still_forecasts_and_learns() {
    let tasks: String = (0..40).map(|number| format!("  t{number}: {{shell: 'true'}}\n")).collect();
    let daily = "name: daily\nschedule: $DAILY\ntasks: {a: {shell: 'true'}}";
    let mut node =
        TestNode::begin(Database::Sqlite, 8, "", &[&format!("name: load\ntasks:\n{tasks}"), daily])
            .await;
    node.stop().await;
    node.settings.event_capacity = 1;
    node.start().await;
    let is_over = AtomicBool::new(false);
    let load = async {
        while !is_over.load(Ordering::Relaxed) {
            node.end_of(node.trigger("load").await).await;
        }
    };
    let watching = async {
        let (monitor, _loops) = Monitor::start(node.engine());
        eventually("a forecast", async || monitor.latest()).await;
        node.trigger("daily").await;
        eventually("its duration to be learned", async || usual_duration(&monitor, "daily")).await;
        is_over.store(true, Ordering::Relaxed);
    };
    tokio::join!(load, watching);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_rest_of_an_import_is_learned_when_a_fit_has_seen_its_start() {
    let daily = "name: daily\nschedule: $DAILY\ntasks: {a: {shell: 'true'}}";
    let node = TestNode::begin(Database::Sqlite, 1, "", &[daily]).await;
    let ((monitor, _loops), began) = (Monitor::start(node.engine()), now());
    for (days, minutes) in [(31..61, 10), (1..31, 60)] {
        let attempts = days.map(|days| began - Millis::days(days)).map(|at| PastAttempt {
            workflow: "daily".to_owned(),
            task: "a".to_owned(),
            run: String::new(),
            scheduled_at: at,
            attempt: 1,
            ready_at: None,
            started_at: Some(at),
            ended_at: Some(at + Millis::minutes(minutes)),
            timed: true,
            status: AttemptStatus::Success,
            upstream: Vec::new(),
            pool: None,
            deadline: None,
            features: Default::default(),
            peak_memory: None,
            row_count: None,
        });
        node.store().import(&Vec::from_iter(attempts), began).await.unwrap();
        let is_learned = async || {
            usual_duration(&monitor, "daily").filter(|&usual| usual == Millis::minutes(minutes))
        };
        eventually("the import to be learned", is_learned).await;
    }
}
