//! SIGKILL, SIGTERM, a full disk, and a locked database.

use std::collections::HashMap;
use std::time::Duration;

use landfall_model::state::{AttemptStatus, InstanceState};
use landfall_model::time::Millis;
use landfall_store::Store;
use landfall_testing::{connect, eventually, execute};
use nix::sys::signal::{Signal, kill};

use super::fixture::*;
use super::process::*;

on_both!(a_lost_attempt_is_repeated_without_a_retry_unless_its_task_forbids_it);

const TASKS: usize = 300;

/// Grandchildren inherit the lock, so a leaked one makes the next attempt fail.
const STUBBORN: &str = r#"trap '' TERM
exec 9> "$HERE/locks/$LANDFALL_TASK"
flock -n 9 || { echo "clash $LANDFALL_TASK" >> $HERE/journal; exit 1; }
(sleep 600 &)
sh -c 'sleep 600; true' &
echo "$LANDFALL_TASK" >> $HERE/journal
sleep 0.05
"#;

fn stubborn_project() -> Folder {
    let mut workflow = format!("name: night\n{ONCE}\ntasks:\n");
    for task in 0..TASKS {
        let needs = task.checked_sub(20).map_or(String::new(), |index| format!("t{index}"));
        let pool = if task % 3 == 0 { "db" } else { "{}" };
        workflow += &format!("  t{task}: {{shell: sh task.sh, needs: [{needs}], pool: {pool}}}\n");
    }
    let project = Folder::with("pools: {db: 6}", &[&workflow]);
    project.write("task.sh", STUBBORN);
    project.sandbox.write("locks/.keep", "");
    project
}

#[tokio::test]
async fn sigkill_at_random_moments_loses_nothing_repeats_nothing_done_and_leaks_nothing() {
    let project = stubborn_project();
    let store = store_of(&project, None).await;
    let starts = |task: &str| project.journal().iter().filter(|line| *line == task).count();
    let mut seed = 0x9E37_79B9_7F4A_7C15_u64;
    let mut random = |below: u64| {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (seed >> 33) % below
    };
    let (mut starts_when_done, mut crashes) = (HashMap::new(), 0);
    while starts_when_done.len() < TASKS - 50 {
        let mut server = Server::start(&project, &["--slots", "16"]);
        // With zero lines to wait for, the crash happens during start-up or recovery.
        let lines = random(45).saturating_sub(5) as usize;
        journal_reaches(&project, project.journal().len() + lines).await;
        tokio::time::sleep(Duration::from_millis(random(80))).await;
        // Half of the time the spawner dies too, before it can end any task.
        if let Some(spawner) = server.spawner().filter(|_| random(2) == 0) {
            server.signal(Signal::SIGSTOP);
            kill(spawner, Signal::SIGKILL).unwrap();
        }
        server.signal(Signal::SIGKILL);
        assert_eq!(server.exit_status().await, None);
        crashes += 1;
        for instance in store.instances_of(RUN).await.unwrap() {
            if instance.state == InstanceState::Success {
                starts_when_done.entry(instance.task).or_insert_with_key(|task| starts(task));
            }
        }
    }
    let _server = Server::start(&project, &["--slots", "16"]);
    let (instances, attempts) = outcome(&store).await;

    assert_eq!(project.journal().iter().find(|line| line.starts_with("clash")), None);
    assert_eq!(instances.len(), TASKS);
    assert!(
        instances
            .iter()
            .all(|instance| instance.state == InstanceState::Success && starts(&instance.task) > 0)
    );
    for (task, count) in &starts_when_done {
        assert_eq!(starts(task), *count, "{task} ran again after it was recorded as done");
    }
    let lost = attempts.iter().filter(|attempt| attempt.status == AttemptStatus::Lost).count();
    assert!(crashes >= 5 && lost >= 10, "{crashes} crashes lost only {lost} attempts");
    assert_eq!(attempts.len(), TASKS + lost);
    let of_this_test = format!("LANDFALL_OUTPUT={}", project.sandbox.path("").display());
    assert_eq!(processes_with("environ", &of_this_test), []);
    eprintln!("{crashes} crashes, {lost} lost attempts");
}

async fn a_lost_attempt_is_repeated_without_a_retry_unless_its_task_forbids_it(database: Database) {
    let tasks = "tasks:
  again: {shell: '$NOTE; $GATE', pool: db}
  once: {shell: '$NOTE; $GATE', pool: db, rerun: never, retries: 5}
  both: {shell: 'true', pool: {db: 2}, needs: [again]}";
    let project = Folder::with("pools: {db: 2}", &[&format!("name: night\n{ONCE}\n{tasks}")]);
    let url = database.url(&project).await;
    let options: Vec<&str> = url.iter().flat_map(|url| ["--database", url]).collect();
    let server = Server::start(&project, &options);
    journal_reaches(&project, 2).await;
    drop(server);
    project.open_gate();
    let _server = Server::start(&project, &options);
    let (instances, _) = outcome(&store_of(&project, url.as_deref()).await).await;
    let ends: Vec<_> =
        instances.iter().map(|instance| (instance.state.word(), instance.attempts)).collect();
    // `both` takes the whole pool, so no slot leaked.
    assert_eq!(ends, [("success", 2), ("failed", 1), ("success", 1)]);
}

/// `first` is running, and prints when the gate opens. `second` comes after it.
async fn halfway(options: &[&str]) -> (Folder, Server, Store) {
    let tasks = "tasks:
  first: {shell: '$NOTE; $GATE; echo last words; $NOTE'}
  second: {shell: $NOTE, needs: [first]}";
    let project = Folder::with("", &[&format!("name: night\n{ONCE}\n{tasks}")]);
    let server = Server::start(&project, options);
    journal_reaches(&project, 1).await;
    let store = store_of(&project, None).await;
    (project, server, store)
}

async fn expect_pause(project: &Folder, server: &Server) {
    project.open_gate();
    journal_reaches(project, 2).await;
    server.wait_for_log("dispatch is paused").await;
    assert_eq!(project.ran(), ["night/first"; 2]);
}

async fn expect_nothing_lost(project: &Folder, store: &Store) {
    let (_, attempts) = outcome(store).await;
    assert_eq!(
        attempts.iter().map(|attempt| attempt.status).collect::<Vec<_>>(),
        [AttemptStatus::Success; 2]
    );
    assert_eq!(store.log(attempts[0].id, 0, 100).await.unwrap().bytes, b"last words\n");
    assert_eq!(project.ran(), ["night/first", "night/first", "night/second"]);
}

#[tokio::test]
async fn a_locked_database_pauses_dispatch_and_loses_nothing() {
    let (project, server, store) = halfway(&[]).await;
    let file = project.sandbox.path("p/.landfall/landfall.db");
    let mut other = connect(&format!("sqlite://{}", file.display())).await;
    execute(&mut other, "BEGIN IMMEDIATE").await;
    expect_pause(&project, &server).await;
    execute(&mut other, "ROLLBACK").await;
    server.wait_for_log("dispatch has resumed").await;
    expect_nothing_lost(&project, &store).await;
}

/// A limit on the size of files fails writes as a full disk does, and needs no privilege.
#[tokio::test]
async fn a_disk_that_takes_no_more_pauses_dispatch_and_loses_nothing() {
    let (project, server, store) = halfway(&[]).await;
    let limit = |size: &str| {
        let options = [format!("--pid={}", server.pid()), format!("--fsize={size}:")];
        assert!(std::process::Command::new("prlimit").args(options).status().unwrap().success());
    };
    limit("1");
    expect_pause(&project, &server).await;
    limit("unlimited");
    server.wait_for_log("dispatch has resumed").await;
    expect_nothing_lost(&project, &store).await;
}

#[tokio::test]
async fn sigterm_lets_running_tasks_end_and_starts_no_more() {
    let (project, mut server, store) = halfway(&[]).await;
    server.signal(Signal::SIGTERM);
    server.wait_for_log("draining").await;
    project.open_gate();
    assert_eq!(server.exit_status().await, Some(0));
    assert_eq!(project.ran(), ["night/first"; 2]);
    let _server = Server::start(&project, &[]);
    expect_nothing_lost(&project, &store).await;
}

#[tokio::test]
async fn a_task_that_outlasts_the_drain_is_killed_and_runs_again_later() {
    let (project, mut server, store) = halfway(&["--drain", "10ms"]).await;
    server.signal(Signal::SIGTERM);
    assert_eq!(server.exit_status().await, Some(0));
    assert_eq!(store.running_attempts().await.unwrap(), []);
    project.open_gate();
    let _server = Server::start(&project, &[]);
    let statuses: Vec<_> =
        outcome(&store).await.1.iter().map(|attempt| attempt.status.word()).collect();
    assert_eq!(statuses, ["lost", "success", "success"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/services.sh"]
async fn a_node_whose_lease_was_taken_records_nothing_more_and_its_worker_goes_on() {
    let tasks = "tasks: {first: {shell: '$NOTE; $GATE'}, second: {shell: $NOTE, needs: [first]}}";
    let project = Folder::with("", &[&format!("name: night\n{ONCE}\n{tasks}")]);
    let url = Database::Postgres.url(&project).await.unwrap();
    let server = Server::start(&project, &["--database", &url]);
    journal_reaches(&project, 1).await;
    let store = store_of(&project, Some(&url)).await;
    let term = store.take_lease("the test", Millis::hours(1), true).await.unwrap().unwrap();
    server.wait_for_log("standing by").await;
    project.open_gate();
    eventually("a result", async || store.results(landfall_engine::now()).await.unwrap().pop())
        .await;
    assert_eq!(store.running_attempts().await.unwrap().len(), 1);

    store.release_lease(term).await.unwrap();
    let statuses: Vec<_> =
        outcome(&store).await.1.iter().map(|attempt| attempt.status.word()).collect();
    assert_eq!(statuses, ["success", "success"]);
}
