//! No process outlives its task, however the task, its worker or its spawner ends.

use std::fs::{File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::time::{Duration, Instant};

use landfall_connections::SecretSource;
use landfall_model::state::AttemptStatus;
use landfall_runner::{Runner, RunnerEvent};
use landfall_spec::{Attempt, EnvValue};

use super::{Worker, settings, wait_until};
use crate::sandbox::Sandbox;

/// Holds a lock in three processes that ignore SIGTERM, one of them in a session of its own.
const STUBBORN: &str = "trap '' TERM; exec 9>lock; flock -n 9 || exit 99
    (sleep 300 &); setsid sh -c 'echo $PARENT ready; exec sleep 300' &";

fn stubborn(worker: &Worker, then: &str) -> Attempt {
    let attempt = worker.shell(&format!("export PARENT=$PPID; {STUBBORN}\n{then}"));
    Attempt { grace: Duration::from_millis(50), ..attempt }
}

/// Returns the spawner's process id.
async fn start_stubborn(worker: &mut Worker) -> String {
    worker.runner.start(stubborn(worker, "wait"));
    let log = worker.log_until("ready").await;
    assert!(!is_free(&worker.sandbox));
    log.split(' ').next().unwrap().to_owned()
}

fn is_free(sandbox: &Sandbox) -> bool {
    // Uses a subprocess, because our own lock could leak into a child forked by a parallel test.
    Command::new("flock")
        .arg("-n")
        .arg(sandbox.path("lock"))
        .arg("true")
        .status()
        .unwrap()
        .success()
}

fn signal(name: &str, pid: &str) {
    assert!(
        Command::new("sh").args(["-c", "kill -s $0 $1", name, pid]).status().unwrap().success()
    );
}

async fn expect_gone(worker: &mut Worker, outcome: AttemptStatus, expected_text: &str) {
    let ended = worker.finish().await.ended;
    assert!(ended.outcome == outcome && ended.reason.contains(expected_text), "{ended:?}");
    assert!(is_free(&worker.sandbox));
}

#[tokio::test]
async fn a_kill_ends_all_descendants() {
    let mut worker = Worker::open().await;
    start_stubborn(&mut worker).await;
    worker.runner.kill(1);
    expect_gone(&mut worker, AttemptStatus::Cancelled, "on request").await;
}

#[tokio::test]
async fn a_killed_task_gets_time_to_tidy_up() {
    let mut worker = Worker::open().await;
    let attempt = worker
        .shell("trap 'sleep 0.2; echo tidied; exit' TERM; echo ready; while :; do sleep 0.1; done");
    worker.runner.start(Attempt { grace: Duration::from_secs(300), ..attempt });
    worker.log_until("ready").await;
    worker.runner.kill(1);
    let finished = worker.finish().await;
    assert!(
        finished.log.ends_with("tidied\n") && finished.ended.outcome == AttemptStatus::Cancelled
    );
}

#[tokio::test]
async fn a_timeout_ends_all_descendants() {
    let mut worker = Worker::open().await;
    let timeout = Some(Duration::from_millis(500));
    worker.runner.start(Attempt { timeout, ..stubborn(&worker, "wait") });
    expect_gone(&mut worker, AttemptStatus::TimedOut, "timed out after 500ms").await;
}

#[tokio::test]
async fn what_a_finished_task_leaves_is_ended_and_other_tasks_are_not() {
    let mut worker = Worker::open().await;
    let neighbour =
        "setsid -f sh -c 'echo waiting; until [ -e go ]; do sleep 0.01; done; touch done'
        until [ -e done ]; do sleep 0.01; done";
    worker.runner.start(Attempt { id: 2, ..worker.shell(neighbour) });
    worker.log_until("waiting").await;
    worker.runner.start(stubborn(&worker, "sleep 0.1"));
    expect_gone(&mut worker, AttemptStatus::Success, "").await;
    worker.sandbox.write("go", "");
    assert_eq!(worker.finish().await.ended.outcome, AttemptStatus::Success);
}

#[tokio::test]
async fn tasks_end_when_the_lease_runs_out_even_if_nobody_listens() {
    let mut worker = Worker::open().await;
    worker.runner.start(stubborn(&worker, "until [ -e go ]; do sleep 0.01; done; yes"));
    worker.log_until("ready").await;
    worker.sandbox.write("go", "");
    worker.runner.lease_until(Instant::now() + Duration::from_millis(500));
    wait_until(async || is_free(&worker.sandbox)).await;
    expect_gone(&mut worker, AttemptStatus::Lost, "lease ran out").await;
    assert_eq!(worker.run(worker.shell("true")).await.ended.outcome, AttemptStatus::Lost);
    worker.runner.lease_until(Instant::now() + Duration::from_secs(300));
    worker.succeed(worker.shell("true")).await;
}

#[tokio::test]
async fn stopping_ends_all_tasks_and_then_the_events() {
    let mut worker = Worker::open().await;
    let unmarked =
        "exec 9>lock; flock 9; env -i setsid -f sh -c 'echo ready; exec sleep 300'; sleep 300";
    worker.runner.start(Attempt { id: 2, ..worker.shell("sleep 300") });
    worker.runner.start(worker.shell(unmarked));
    worker.log_until("ready").await;
    worker.runner.stop();
    assert_eq!(worker.finish().await.ended.outcome, AttemptStatus::Lost);
    expect_gone(&mut worker, AttemptStatus::Lost, "the worker stopped").await;
    assert!(worker.events.next().await.is_none());
}

#[tokio::test]
async fn a_killed_spawner_is_replaced_and_its_tasks_are_ended_before_they_are_reported() {
    let mut worker = Worker::open().await;
    signal("KILL", &start_stubborn(&mut worker).await);
    expect_gone(&mut worker, AttemptStatus::Lost, "SIGKILL").await;
    worker.succeed(worker.shell("true")).await;
}

#[test]
fn the_next_runner_ends_what_a_dead_worker_and_spawner_left() {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let first = runtime();
    let mut worker = first.block_on(Worker::open());
    signal("KILL", &first.block_on(start_stubborn(&mut worker)));
    drop(first);
    assert!(!is_free(&worker.sandbox));
    runtime().block_on(Runner::open(settings(&worker.sandbox))).unwrap();
    assert!(is_free(&worker.sandbox));
}

#[tokio::test]
async fn no_lock_is_held_twice_however_often_the_spawner_is_killed() {
    let mut worker = Worker::open().await;
    for round in 0..12 {
        let spawner = worker.succeed(worker.shell("printf $PPID")).await.log;
        for id in 0..24 {
            let command = STUBBORN.replace("9>lock", &format!("9>lock{id}")) + " wait";
            worker.runner.start(Attempt { id, ..worker.shell(&command) });
        }
        let (mut began, mut ended) = (0, 0);
        while ended < 24 {
            match worker.event().await {
                RunnerEvent::Began { .. } if began == round * 2 => {
                    signal("KILL", &spawner);
                    began += 1;
                }
                RunnerEvent::Began { .. } => began += 1,
                RunnerEvent::Log { .. } => {}
                RunnerEvent::Ended { result, .. } => {
                    assert_eq!(result.outcome, AttemptStatus::Lost, "{result:?}");
                    ended += 1;
                }
            }
        }
    }
    for id in 0..24 {
        File::create(worker.sandbox.path(format!("lock{id}"))).unwrap().try_lock().unwrap();
    }
}

#[tokio::test]
async fn memory_and_processor_time_are_the_tasks_own() {
    let mut worker = Worker::open().await;
    let heavy = worker.shell("dd if=/dev/zero of=/dev/null bs=100M count=2; true");
    let heavy = worker.succeed(heavy).await.ended.usage;
    let light = worker.succeed(worker.shell("true")).await.ended.usage;
    assert!((100 << 20..150 << 20).contains(&heavy.peak_memory), "{heavy:?}");
    assert!(light.peak_memory < 50 << 20 && light.cpu_time < heavy.cpu_time, "{light:?}");
}

#[tokio::test]
async fn a_task_may_use_huge_pages_as_any_other_process_may() {
    let mut worker = Worker::open().await;
    let log = worker.succeed(worker.shell("grep THP_enabled /proc/self/status")).await.log;
    assert!(std::fs::read_to_string("/proc/self/status").unwrap().contains(&log), "{log}");
}

#[tokio::test]
async fn a_task_that_cannot_run_says_why() {
    let mut worker = Worker::open().await;
    let elsewhere = Attempt { folder: worker.sandbox.path("gone"), ..worker.shell("true") };
    worker.fail(elsewhere, "gone: No such file").await;
    worker.fail(worker.shell("./missing.sh"), "a command was not found").await;
    worker.fail(worker.shell("kill -s USR1 $$"), "ended by SIGUSR1").await;
    let stranger = Attempt { account: Some("no-such-user".into()), ..worker.shell("true") };
    worker.fail(stranger, "no user `no-such-user`").await;
}

#[tokio::test]
async fn only_root_runs_tasks_as_another_user() {
    let mut worker = Worker::open().await;
    std::fs::set_permissions(worker.sandbox.path(""), Permissions::from_mode(0o755)).unwrap();
    let command =
        r#"echo $(id -un) $USER $(id -G | wc -w) >/dev/stderr; echo a=1 >"$LANDFALL_OUTPUT""#;
    let attempt = Attempt { account: Some("nobody".into()), ..worker.shell(command) };
    if worker.succeed(worker.shell("id -u")).await.log == "0\n" {
        worker.sandbox.write("private", "root's");
        std::fs::set_permissions(worker.sandbox.path("private"), Permissions::from_mode(0o600))
            .unwrap();
        let env = [("KEY".into(), EnvValue::Secret(SecretSource::File("private".into())))].into();
        worker.fail(Attempt { env, ..attempt.clone() }, "Permission denied").await;
        let finished = worker.succeed(attempt).await;
        assert_eq!((&*finished.log, &*finished.ended.outputs["a"]), ("nobody nobody 1\n", "1"));
    } else {
        worker.fail(attempt, "runs as root").await;
    }
}
