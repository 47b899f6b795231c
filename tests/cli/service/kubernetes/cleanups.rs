//! The Job of a task that is stopped while no worker follows it.

use landfall_engine::{Clear, Command, Mark, Runs, Slots};
use landfall_model::state::{AttemptStatus, InstanceState};
use landfall_store::{Location, RunKey, Store};
use landfall_testing::eventually;
use nix::sys::signal::Signal;
use serde_json::json;

use super::cluster::{Cluster, name};
use super::{CONTAINER, begin, log_with};
use crate::service::fixture::{Database, Folder, TestNode};
use crate::service::process::{RUN, Server, store_of};

const DELETED: &str = "which was left running";
const SCORE: &str = "  score: {kubernetes: {$CONTAINER}}";

async fn restart(node: &mut TestNode, slots: u32) {
    node.stop().await;
    node.settings.slots = Slots::shared(slots);
    node.start().await;
}

fn kill(run: RunKey, task: &str) -> Command {
    Command::Kill { run, task: Some(task.to_owned()), reason: None }
}

async fn all_cleaned_up(store: &Store) {
    eventually("the cleanups", async || store.cleanups().await.unwrap().is_empty().then_some(()))
        .await;
}

/// Waits until a cleanup has failed at least this often.
async fn failed_tries(store: &Store, count: u32) {
    eventually("failed tries", async || {
        store.cleanups().await.unwrap().pop().filter(|own| own.tries >= count)?.due_at
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kubernetes and PostgreSQL"]
async fn another_worker_of_the_queue_deletes_the_job_of_a_killed_attempt_that_is_lost() {
    let cluster = Cluster::open().await;
    let task = format!("{{kubernetes: {{{CONTAINER}}}, queue: pods}}");
    let workflow = format!("name: night\ntasks: {{score: {task}}}");
    let mut node = TestNode::begin(Database::Postgres, 0, &cluster.settings(), &[&workflow]).await;
    let Location::Postgres(url) = node.settings.location.clone() else { unreachable!() };
    let worker = async |project: &Folder, name: &str, slots: &str| {
        let arguments = ["worker", name, "--name", name, "--slots", slots, "--lease", "10s"];
        let mut command = project.sandbox.command(&arguments);
        command.env("LANDFALL_DATABASE", &url);
        let worker = Server::spawn(command);
        worker.wait_for_log("has joined").await;
        worker
    };
    let mut first = worker(&node.project, "first", "pods=1").await;
    let _other = worker(&node.project, "other", "cpu=1").await;
    let run = node.trigger("night").await;
    let pod = cluster.pod("score", 1).await;
    cluster.start(&pod).await;
    log_with(node.store(), run, "score", "created the Job").await;
    first.signal(Signal::SIGKILL);
    first.exit_status().await;
    node.submit(kill(run, "score")).await;
    assert!(node.attempts(run).await[0].stop.is_some());
    node.reaches(run, "score", InstanceState::Cancelled).await;

    restart(&mut node, 0).await;
    assert_eq!(node.store().cleanups().await.unwrap()[0].tries, 0);
    let _second = worker(&node.project, "second", "pods=1").await;
    cluster.stop_when_asked(&pod).await;
    cluster.wait_until_none("jobs").await;
    let log = log_with(node.store(), run, "score", DELETED).await;
    assert!(log.starts_with("created the Job"), "{log}");
    all_cleaned_up(node.store()).await;
    assert!(node.store().assigned().await.unwrap().is_empty());
    let attempts = node.attempts(run).await;
    assert_eq!(Vec::from_iter(attempts.iter().map(|own| own.status)), [AttemptStatus::Lost]);
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn stopping_an_instance_that_waits_to_resume_deletes_its_job_even_during_a_pause() {
    let cluster = Cluster::open().await;
    let tasks = ["cleared", "killed", "marked", "spared"];
    let lines = tasks.map(|task| SCORE.replace("score", task));
    let (mut node, run) = begin(&cluster, &lines.join("\n")).await;
    for task in tasks {
        cluster.pod(task, 1).await;
    }
    restart(&mut node, 0).await;
    node.submit(Command::Pause { workflow: "night".into(), terms: Default::default() }).await;
    node.submit(kill(run, "killed")).await;
    node.submit(Command::Mark { run, task: "marked".into(), state: Mark::Success, reason: None })
        .await;
    let clear = Clear { tasks: vec!["cleared".to_owned()], ..Clear::of(Runs::One(run)) };
    node.submit(Command::Clear(clear)).await;
    assert_eq!(node.states(run).await, ["waiting", "cancelled", "success", "waiting"]);
    assert_eq!(cluster.list("jobs").await.len(), 4);

    restart(&mut node, 1).await;
    for task in &tasks[..3] {
        log_with(node.store(), run, task, DELETED).await;
    }
    all_cleaned_up(node.store()).await;
    let left = eventually("one Job", async || {
        Some(cluster.list("jobs").await).filter(|jobs| jobs.len() == 1)
    });
    assert_eq!(left.await[0]["metadata"]["labels"]["landfall/task"], "spared");
    assert_eq!(node.attempts(run).await.len(), 4);
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn a_late_deletion_spares_the_job_of_an_attempt_after_a_clear() {
    let cluster = Cluster::open().await;
    let (mut node, run) = begin(&cluster, SCORE).await;
    cluster.pod("score", 1).await;
    restart(&mut node, 0).await;
    node.submit(kill(run, "score")).await;
    node.execute("UPDATE cleanups SET due_at = 9000000000000").await;
    node.submit(Command::Clear(Clear::of(Runs::One(run)))).await;
    restart(&mut node, 1).await;
    cluster.pod("score", 2).await;
    // The third attempt makes a new Job, which must not take the killed attempt's number.
    node.stop().await;
    cluster.delete_jobs().await;
    node.start().await;
    let pod = cluster.pod("score", 2).await;

    node.execute("UPDATE cleanups SET due_at = 0").await;
    restart(&mut node, 1).await;
    all_cleaned_up(node.store()).await;
    assert_eq!(name(&cluster.pod("score", 2).await), name(&pod));
    cluster.run(&pod, json!({"exitCode": 0})).await;
    node.reaches(run, "score", InstanceState::Success).await;
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn a_deletion_that_fails_is_logged_and_tried_a_limited_number_of_times() {
    let cluster = Cluster::open().await;
    let (mut node, run) = begin(&cluster, SCORE).await;
    cluster.pod("score", 1).await;
    restart(&mut node, 0).await;
    node.submit(kill(run, "score")).await;
    cluster.sandbox.write("kubeconfig", "users: [{name: a, user: {token: open-sesame}");
    restart(&mut node, 1).await;
    failed_tries(node.store(), 2).await;
    let log = log_with(node.store(), run, "score", "cannot delete the Job").await;
    assert!(log.matches("is not a kubeconfig").count() >= 2 && !log.contains("sesame"), "{log}");

    node.stop().await;
    node.execute("UPDATE cleanups SET tries = 9, due_at = 0").await;
    let server = Server::start(&node.project, &[]);
    server.wait_for_log("`night/score` of run 1 may still run (try 10 of 10)").await;
    server.wait_for_log("delete it by hand").await;
    let store = store_of(&node.project, None).await;
    all_cleaned_up(&store).await;
    assert_eq!(store.attempts(RUN, None, None, 10).await.unwrap().len(), 1);
}
