//! The `kubernetes` task, on a real API server with the real Job controller.

mod cleanups;
mod cluster;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use landfall_engine::{Clear, Command, Runs, now};
use landfall_live::Monitor;
use landfall_model::state::{AttemptStatus, InstanceState};
use landfall_model::time::{Millis, Moment};
use landfall_scheduler::dispatch::Progress;
use landfall_store::{Attempt, RunKey, Store};
use landfall_testing::eventually;
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use self::cluster::{Cluster, name};
use super::fixture::*;
use super::process::*;

const CONTAINER: &str = "connection: cluster, image: 'score:1'";

/// Starts a service, and a run of a workflow with these lines under `tasks`.
async fn begin(cluster: &Cluster, tasks: &str) -> (TestNode, RunKey) {
    let workflow = format!("name: night\ntasks:\n{}", tasks.replace("$CONTAINER", CONTAINER));
    let node = TestNode::begin(Database::Sqlite, 16, &cluster.settings(), &[&workflow]).await;
    let run = node.trigger("night").await;
    (node, run)
}

/// Waits until the log of a task's latest attempt contains `words`, and returns it.
async fn log_with(store: &Store, run: RunKey, task: &str, words: &str) -> String {
    eventually(words, async || {
        let attempt = store.attempts(run, Some(task), None, 100).await.unwrap().pop()?;
        let log = store.log(attempt.id, 0, 1 << 20).await.unwrap();
        Some(String::from_utf8(log.bytes).unwrap()).filter(|log| log.contains(words))
    })
    .await
}

#[track_caller]
fn assert_message(attempts: &[Attempt], task: &str, words: &str) {
    let attempt = attempts.iter().rfind(|attempt| attempt.task == task).unwrap();
    assert!(attempt.message.as_ref().is_some_and(|text| text.contains(words)), "{attempt:?}");
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn a_job_gets_its_settings_and_secrets_and_returns_its_log_and_outputs() {
    let cluster = Cluster::open().await;
    cluster.create("serviceaccounts", json!({"metadata": {"name": "scorer"}})).await;
    cluster.sandbox.write("token", "open-sesame");
    let tasks = "
  score:
    kubernetes:
      connection: cluster
      image: score:1
      args: ['$(REGION)', '{{ params.price }}']
      resources: {requests: {cpu: 0.5}, limits: {memory: 1Gi}}
      service_account: scorer
      secrets: [{name: all}, {name: db, key: password, env: DB}, {name: tls, path: /tls}]
      pod: {nodeSelector: {pool: batch}}
    params: {price: $(TOKEN)}
    env: {REGION: north, TOKEN: {file: $FILE}}
  report: {shell: 'echo {{ outputs.score.model }} >> $HERE/journal', needs: score}";
    let token = cluster.sandbox.path("token");
    let (node, run) = begin(&cluster, &tasks.replace("$FILE", token.to_str().unwrap())).await;

    let pod = cluster.pod("score", 1).await;
    let (spec, container) = (&pod["spec"], &pod["spec"]["containers"][0]);
    assert_eq!(container["args"], json!(["$(REGION)", "$$(TOKEN)"]));
    assert_eq!(container["resources"]["requests"]["cpu"], "500m");
    assert_eq!(container["envFrom"][0]["secretRef"]["name"], "all");
    assert_eq!(container["volumeMounts"][0]["mountPath"], "/tls");
    assert_eq!(spec["volumes"][0]["secret"]["secretName"], "tls");
    assert_eq!([&spec["serviceAccountName"], &spec["nodeSelector"]["pool"]], ["scorer", "batch"]);
    let env = container["env"].as_array().unwrap();
    let variable = |name: &str| env.iter().find(|variable| variable["name"] == name).unwrap();
    assert_eq!(
        [&variable("REGION")["value"], &variable("LANDFALL_TASK")["value"]],
        ["north", "score"]
    );
    assert_eq!(variable("LANDFALL_OUTPUT")["value"], container["terminationMessagePath"]);
    assert_eq!(
        variable("DB")["valueFrom"]["secretKeyRef"],
        json!({"name": "db", "key": "password"})
    );
    let secret = eventually("the Secret", async || cluster.list("secrets").await.pop()).await;
    assert_eq!(variable("TOKEN")["valueFrom"]["secretKeyRef"]["name"], name(&secret));
    assert_eq!(secret["data"]["TOKEN"], BASE64_STANDARD.encode("open-sesame"));
    assert!(!json!(cluster.list("jobs").await).to_string().contains("sesame"));

    let started = cluster.start(&pod).await;
    let lines = [(1, "a\n"), (2, "b\n"), (2, "b\n"), (2, "open-sesame\n"), (3, "no line end")];
    for (count, words) in [(2, "a\nb\n"), (4, "***")] {
        cluster.write_log(&pod, &lines[..count]);
        log_with(node.store(), run, "score", words).await;
    }
    cluster.write_log(&pod, &lines);
    cluster.end(&pod, started, json!({"exitCode": 0, "message": "model=v7\nrows=12\n"})).await;
    assert_eq!(node.end_of(run).await, "success");
    let log = log_with(node.store(), run, "score", "no line end").await;
    assert!(log.ends_with("so far\na\nb\nb\n***\nno line end\n"), "{log}");
    assert_eq!(node.project.journal(), ["v7"]);
    assert_eq!(node.attempts(run).await[0].row_count, Some(12));
    cluster.wait_until_none("secrets").await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kubernetes"]
async fn time_spent_pending_is_start_delay_and_not_duration() {
    let cluster = Cluster::open().await;
    let (node, run) = begin(&cluster, "  score: {kubernetes: {$CONTAINER}}").await;
    let (monitor, _loops) = Monitor::start(node.engine());
    // Returns the forecast's time, and since when it takes the task to be running.
    let forecast = || {
        let live = monitor.latest()?;
        let (dispatcher, at) = (&live.input.dispatcher, live.snapshot.at);
        dispatcher.plan().instances().find_map(|instance| match dispatcher.progress(instance) {
            Progress::Running { since, .. } => Some((at, since)),
            _ => None,
        })
    };
    let pod = cluster.pod("score", 1).await;
    let dispatched = node.attempts(run).await[0].started_at;
    let later = async || forecast().filter(|(at, _)| *at - dispatched > Millis::seconds(3));
    let (at, start) = eventually("a forecast while the pod is pending", later).await;
    assert!(start >= at, "{start:?} {at:?}");

    let started = cluster.start(&pod).await;
    let running = async || forecast().filter(|(at, start)| start < at && *start > dispatched);
    eventually("a forecast from the container's start", running).await;
    cluster.end(&pod, started, json!({"exitCode": 0})).await;
    let ran_for = now() - Moment::from(started);
    assert_eq!(node.end_of(run).await, "success");
    let attempt = node.attempts(run).await.remove(0);
    let delay = attempt.started_at - dispatched;
    assert!(delay > Millis::seconds(2) && attempt.ready_at <= dispatched, "{attempt:?}");
    assert_eq!(attempt.features["landfall.start_delay"], delay.0.to_string());
    let duration = attempt.ended_at.unwrap() - attempt.started_at;
    assert!(duration.0 < ran_for.0 + 2500, "{attempt:?} ran for {ran_for}");
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn a_restart_finds_the_job_again_even_if_it_has_ended() {
    let cluster = Cluster::open().await;
    let task = format!("{{kubernetes: {{{CONTAINER}}}, rerun: never}}");
    let workflow = format!("name: night\n{ONCE}\ntasks: {{score: {task}}}");
    let project = Folder::with(&cluster.settings(), &[&workflow]);
    let store = store_of(&project, None).await;
    let mut server = Server::start(&project, &[]);
    let pod = cluster.pod("score", 1).await;
    let started = cluster.start(&pod).await;
    server.signal(Signal::SIGKILL);
    server.exit_status().await;

    let mut server = Server::start(&project, &["--drain", "1s"]);
    log_with(&store, RUN, "score", "following again the Job").await;
    server.signal(Signal::SIGTERM);
    server.exit_status().await;
    cluster.write_log(&pod, &[(1, "all done\n")]);
    cluster.end(&pod, started, json!({"exitCode": 0, "message": "model=v7"})).await;

    let _server = Server::start(&project, &[]);
    let (instances, attempts) = outcome(&store).await;
    let statuses = Vec::from_iter(attempts.iter().map(|attempt| attempt.status));
    assert_eq!(statuses, [AttemptStatus::Lost, AttemptStatus::Lost, AttemptStatus::Success]);
    assert_eq!(
        (instances[0].state, &*attempts[2].outputs["model"]),
        (InstanceState::Success, "v7")
    );
    log_with(&store, RUN, "score", "all done").await;
    assert_eq!((cluster.list("jobs").await.len(), cluster.list("pods").await.len()), (1, 1));
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn a_job_that_is_gone_after_a_restart_runs_again_only_if_its_task_allows_it() {
    let cluster = Cluster::open().await;
    let tasks =
        "  again: {kubernetes: {$CONTAINER}}\n  once: {kubernetes: {$CONTAINER}, rerun: never}";
    let (mut node, run) = begin(&cluster, tasks).await;
    for task in ["again", "once"] {
        cluster.pod(task, 1).await;
    }
    node.stop().await;
    cluster.delete_jobs().await;
    node.start().await;
    cluster.run(&cluster.pod("again", 1).await, json!({"exitCode": 0})).await;
    node.end_of(run).await;
    assert_eq!(node.states(run).await, ["success", "failed"]);
    assert_message(&node.attempts(run).await, "once", "is gone and may have run");
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn a_retry_and_a_clear_each_start_a_new_job() {
    let cluster = Cluster::open().await;
    let task = "  score: {kubernetes: {$CONTAINER}, retries: 1, retry_delay: 1s}";
    let (node, run) = begin(&cluster, task).await;
    cluster.run(&cluster.pod("score", 1).await, json!({"exitCode": 3, "reason": "Error"})).await;
    let out_of_memory = json!({"exitCode": 137, "reason": "OOMKilled"});
    cluster.run(&cluster.pod("score", 2).await, out_of_memory).await;
    assert_eq!(node.end_of(run).await, "failed");
    let attempts = node.attempts(run).await;
    assert_message(&attempts[..1], "score", "the container exited with status 3");
    assert_message(&attempts, "score", "ran out of memory (OOMKilled)");
    assert_eq!([attempts[0].exit_code, attempts[1].exit_code], [Some(3), Some(137)]);

    node.submit(Command::Clear(Clear::of(Runs::One(run)))).await;
    cluster.run(&cluster.pod("score", 3).await, json!({"exitCode": 0})).await;
    node.reaches(run, "score", InstanceState::Success).await;
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn a_kill_and_a_timeout_delete_the_job_and_its_pod() {
    let cluster = Cluster::open().await;
    let tasks =
        "  killed: {kubernetes: {$CONTAINER}}\n  slow: {kubernetes: {$CONTAINER}, timeout: 5s}";
    let (node, run) = begin(&cluster, tasks).await;
    let pod = cluster.pod("killed", 1).await;
    cluster.start(&pod).await;
    node.submit(Command::Kill { run, task: Some("killed".to_owned()), reason: None }).await;
    cluster.stop_when_asked(&pod).await;
    node.end_of(run).await;
    assert_eq!(node.states(run).await, ["cancelled", "failed"]);
    assert_message(&node.attempts(run).await, "slow", "timed out after 5s");
    cluster.wait_until_none("jobs").await;
    cluster.wait_until_none("pods").await;
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn a_pod_that_can_never_start_fails_with_the_reason() {
    let cluster = Cluster::open().await;
    let quota = json!({"metadata": {"name": "small"}, "spec": {"hard": {"requests.ephemeral-storage": "1Gi"}}});
    cluster.create("resourcequotas", quota).await;
    let is_counted = |quota: &Value| quota["status"]["used"].is_object();
    eventually("the quota", async || cluster.list("resourcequotas").await.pop().filter(is_counted))
        .await;
    let tasks = "
  pull: {kubernetes: {$CONTAINER}}
  name: {kubernetes: {$CONTAINER}}
  config: {kubernetes: {$CONTAINER}}
  evicted: {kubernetes: {$CONTAINER}}
  big: {kubernetes: {$CONTAINER, resources: {requests: {ephemeral-storage: 2Gi}}}}
  account: {kubernetes: {$CONTAINER, service_account: nobody}}
  typo: {kubernetes: {$CONTAINER, pod: {nodeSelecter: {a: b}}}}
  elsewhere: {kubernetes: {$CONTAINER, namespace: default}}";
    let (node, run) = begin(&cluster, tasks).await;
    let waits = [
        ("pull", "ErrImagePull", "docker.io/library/score:1: not found"),
        ("name", "InvalidImageName", "invalid reference format"),
        ("config", "CreateContainerConfigError", "secret \"db\" not found"),
    ];
    for (task, reason, message) in waits {
        let waiting = json!({"waiting": {"reason": reason, "message": message}});
        cluster.set_state(&cluster.pod(task, 1).await, "Pending", waiting).await;
    }
    let evicted = json!({"phase": "Failed", "reason": "Evicted", "message": "low on disk"});
    cluster.set_status(&cluster.pod("evicted", 1).await, evicted).await;
    assert_eq!(node.end_of(run).await, "failed");
    let attempts = node.attempts(run).await;
    for (task, reason, message) in waits {
        assert_message(&attempts, task, &format!("the pod cannot start: {reason}: {message}"));
    }
    assert_message(&attempts, "evicted", "Evicted: low on disk");
    assert_message(&attempts, "big", "cannot start: Error creating");
    assert_message(&attempts, "big", "exceeded quota: small");
    assert_message(&attempts, "account", "serviceaccount \"nobody\" not found");
    assert_message(&attempts, "typo", "unknown field");
    assert_message(&attempts, "elsewhere", "is forbidden");
    let is_only_evicted = async || (cluster.list("jobs").await.len() == 1).then_some(());
    eventually("the Jobs that never started to go", is_only_evicted).await;
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn a_pod_waits_for_a_node_or_a_share_of_a_quota() {
    let cluster = Cluster::open().await;
    let quota = json!({"metadata": {"name": "one"}, "spec": {"hard": {"pods": "1"}}});
    cluster.create("resourcequotas", quota).await;
    let is_counted = |quota: &Value| quota["status"]["used"].is_object();
    eventually("the quota", async || cluster.list("resourcequotas").await.pop().filter(is_counted))
        .await;
    let tasks = "
  first: {kubernetes: {$CONTAINER}}
  gate: {shell: $GATE}
  second: {kubernetes: {$CONTAINER}, needs: gate}";
    let (node, run) = begin(&cluster, tasks).await;
    let condition = json!({
        "type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "0/3 nodes",
    });
    let first = cluster.pod("first", 1).await;
    cluster.set_status(&first, json!({"conditions": [condition]})).await;
    log_with(node.store(), run, "first", "waiting: Unschedulable: 0/3 nodes").await;
    node.project.open_gate();
    log_with(node.store(), run, "second", "exceeded quota: one").await;
    cluster.run(&first, json!({"exitCode": 0})).await;
    cluster.run(&cluster.pod("second", 1).await, json!({"exitCode": 0})).await;
    assert_eq!(node.end_of(run).await, "success");
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn a_pod_that_is_not_scheduled_fails_at_its_start_timeout() {
    let cluster = Cluster::open().await;
    // On a busy machine an attempt can end before its pod exists, so the task has retries.
    let task = "
  score:
    kubernetes: {$CONTAINER, start_timeout: 2s, pod: {schedulingGates: [{name: never}]}}
    retries: 20
    retry_delay: 1s";
    let (node, run) = begin(&cluster, task).await;
    let failed = eventually("the reason", async || {
        let has_reason = |text: &String| text.contains("`start_timeout`: SchedulingGated");
        let mut attempts = node.attempts(run).await.into_iter();
        attempts.find(|attempt| attempt.message.as_ref().is_some_and(has_reason))
    });
    assert_eq!(failed.await.status, AttemptStatus::Failed);
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn a_broken_kubeconfig_is_not_quoted() {
    let cluster = Cluster::open().await;
    cluster.sandbox.write("kubeconfig", "users: [{name: a, user: {token: open-sesame}");
    let (node, run) = begin(&cluster, "  score: {kubernetes: {$CONTAINER}}").await;
    assert_eq!(node.end_of(run).await, "failed");
    assert!(!log_with(node.store(), run, "score", "is not a kubeconfig").await.contains("sesame"));
}
