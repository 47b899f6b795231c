//! Workers: task assignment, draining, and recovery of their tasks.

use landfall_store::RunKey;
use landfall_testing::eventually;
use nix::sys::signal::Signal;
use sqlx::{Connection as _, Executor as _, PgConnection};

use super::Cluster;
use super::proxy::TcpProxy;
use crate::sandbox::{Ran, Sandbox};
use crate::service::process::{Server, journal_reaches};

/// A task that fails if another of its attempts is still alive.
const ALONE: &str = "name: alone
tasks: {load: {shell: 'exec 9>$HERE/lock; flock -n 9 && $NOTE && echo before && $GATE && echo after'}}";

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/services.sh"]
async fn the_progress_that_a_task_prints_on_a_worker_is_kept() {
    let report = "name: report\ntasks: {make: {shell: 'sleep 1; echo progress=0.5; sleep 1'}}";
    let cluster = Cluster::with("", &[report]).await;
    let (node, _worker) = (cluster.scheduler("").await, cluster.worker("a", "").await);
    cluster.ask(&node, "forecast");
    let run = cluster.trigger(&node, "report");
    let reports = eventually("the reports", async || {
        cluster.attempts(run).await.pop()?.features.remove("landfall.progress")
    })
    .await;
    let elapsed = reports.strip_suffix(":0.5").and_then(|millis| millis.parse::<u32>().ok());
    assert!(elapsed >= Some(1000), "{reports}");
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/services.sh"]
async fn a_worker_runs_the_releases_files_with_its_own_secrets() {
    let settings =
        "connections: {mart: {url: 'mysql://etl@127.0.0.1:1/mart', password: {file: password}}}";
    let report = "name: report\ntasks: {make: {shell: sh make.sh, env: {WORD: {file: password}}}}";
    let cluster = Cluster::with(settings, &[report]).await;
    cluster.project.write("make.sh", "echo first with $WORD");
    cluster.project.sandbox.write("a/password", "only-on-the-worker");
    let (node, _worker) = (cluster.scheduler("").await, cluster.worker("a", "").await);
    assert_eq!(cluster.attempt_log(cluster.trigger(&node, "report")).await, ["make@a success"]);
    assert_eq!(cluster.ask(&node, "logs report/make"), "first with ***\n");

    cluster.project.write("make.sh", "echo second");
    node.wait_for_log("release 2 is current").await;
    cluster.attempt_log(cluster.trigger(&node, "report")).await;
    assert_eq!(cluster.ask(&node, "logs report/make"), "second\n");
    let listed = &cluster.json(&node, "workers")[0];
    assert!(listed["state"] == "ready" && listed["slots"]["*"] == 16, "{listed}");
    for key in ["memory_free_bytes", "memory_total_bytes", "disk_free_bytes", "disk_total_bytes"] {
        assert!(listed[key].as_u64().unwrap() > 1 << 20, "{listed}");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/services.sh"]
async fn a_test_run_goes_to_a_worker_of_its_queue_and_publishes_nothing() {
    let settings = "connections: {mart: {url: 'sqlite:real.db', test: {url: 'sqlite:test.db'}}}";
    let cluster =
        Cluster::with(settings, &["name: report\ntasks: {count: {shell: 'false'}}"]).await;
    let draft =
        "tasks:
  load: {shell: 'true'}
  count: {sql: {connection: mart, query: 'SELECT 6 * {{ outputs.load.n }}'}, queue: cpu, needs: load}";
    for (name, text) in [
        ("draft/landfall.yaml", settings),
        ("draft/workflows/report.yaml", draft),
        ("b/test.db", ""),
    ] {
        cluster.project.sandbox.write(name, text);
    }
    let node = cluster.scheduler("").await;
    let _workers = [cluster.worker("a", "").await, cluster.worker("b", "--slots cpu=1").await];
    let printed = cluster.ask(&node, "test draft report/count --on-worker --output load.n=7");
    assert!(printed.contains("42"), "{printed}");
    assert_eq!(cluster.attempt_log(RunKey(1)).await, ["count@b success"]);
    assert_eq!(cluster.try_on(&node, "test p report/count --on-worker").status, 1);
    assert_eq!(cluster.json(&node, "releases").as_array().unwrap().len(), 1);
    assert!(cluster.json(&node, "runs").as_array().unwrap().is_empty());

    // A real output reaches a remote worker too, and the next release has the next number.
    let real = draft.replace("'true'", r#"'echo n=9 >> "$LANDFALL_OUTPUT"'"#);
    cluster.project.sandbox.write("draft/workflows/report.yaml", &real);
    assert_eq!(cluster.json(&node, "publish draft")["release"]["id"], 2);
    cluster.project.sandbox.write("b/real.db", "");
    cluster.ask(&node, "trigger report --wait");
    assert!(cluster.ask(&node, "test draft report/count --on-worker").contains("54"));
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/services.sh"]
async fn tasks_go_to_the_slots_of_their_queue_and_the_plan_has_the_same() {
    let mixed = "name: mixed
tasks:
  heavy: {for_each: [a, b, c], shell: '$NOTE; $GATE'}
  light: {for_each: [a, b, c, d], shell: '$NOTE; $GATE', queue: default}";
    let cluster = Cluster::with("default_queues: {shell: memory}", &[mixed]).await;
    let node = cluster.scheduler("").await;
    let _general = [cluster.worker("a", "--slots 2").await, cluster.worker("b", "--slots 2").await];
    let _large = cluster.worker("big", "--slots memory=2").await;
    cluster.shows(&node, "status", "memory 0/2").await;
    let run = cluster.trigger(&node, "mixed");
    journal_reaches(&cluster.project, 6).await;
    cluster.shows(&node, "why mixed/heavy_c", "the slots for queue `memory` are full").await;
    cluster.shows(&node, "status", "4/4, memory 2/2").await;
    cluster.project.open_gate();
    let story = cluster.attempt_log(run).await;
    let count = |task, worker| {
        story.iter().filter(|text| text.starts_with(task) && text.contains(worker)).count()
    };
    assert_eq!([count("heavy", "@big "), count("light", "@a "), count("light", "@b ")], [3, 2, 2]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/services.sh"]
async fn a_task_waits_for_the_memory_that_it_was_seen_to_need() {
    let hungry = "name: hungry
tasks: {eat: {shell: 'dd if=/dev/zero of=/dev/null bs=200M count=1 && $NOTE && $GATE'}}";
    let cluster = Cluster::with("", &[hungry]).await;
    let node = cluster.scheduler("").await;
    let _short = cluster.worker("short", "--min-free-memory 100TB").await;
    let first = cluster.trigger(&node, "hungry");
    cluster.shows(&node, "why hungry/eat", "short of memory").await;
    cluster.shows(&node, "workers", "low_on_memory").await;
    cluster.project.open_gate();
    let roomy = cluster.worker("roomy", "").await;
    assert_eq!(cluster.attempt_log(first).await, ["eat@roomy success"]);
    assert!((200..230).contains(&(cluster.store.memory_peaks().await.unwrap()[0].bytes >> 20)));

    // The learned state survives a leader restart.
    [&node, &roomy].iter().for_each(|server| server.signal(Signal::SIGTERM));
    let node = cluster.scheduler("").await;
    cluster.shows(&node, "workers", "stopped").await;
    cluster.trigger(&node, "hungry");
    cluster.shows(&node, "why hungry/eat", "MiB of memory to spare").await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/services.sh"]
async fn a_drained_worker_finishes_its_tasks_and_takes_none_until_it_is_resumed() {
    let cluster = Cluster::with("", &[ALONE, "name: quick\ntasks: {one: {shell: 'true'}}"]).await;
    let (node, mut worker) = (cluster.scheduler("").await, cluster.worker("a", "").await);
    let slow = cluster.trigger(&node, "alone");
    journal_reaches(&cluster.project, 1).await;
    assert!(cluster.ask(&node, "workers drain a").contains("running 1 task"));
    let quick = cluster.trigger(&node, "quick");
    assert!(cluster.try_on(&node, "workers forget a").stderr.contains("has not stopped"));
    worker.signal(Signal::SIGTERM);
    cluster.project.open_gate();
    assert!(cluster.ask(&node, "workers drain a --wait").contains("running 0 tasks"));
    assert_eq!(
        (cluster.attempt_log(slow).await, worker.exit_status().await),
        (vec!["load@a success".to_owned()], Some(0))
    );

    let mut worker = cluster.worker("a", "").await;
    cluster.shows(&node, "why quick/one", "no worker has slots").await;
    cluster.ask(&node, "workers resume a");
    assert_eq!(cluster.attempt_log(quick).await, ["one@a success"]);
    worker.signal(Signal::SIGTERM);
    worker.exit_status().await;
    cluster.ask(&node, "workers forget a");
    assert_eq!(cluster.ask(&node, "workers --format json").trim(), "[]");
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/services.sh"]
async fn a_worker_that_is_out_of_patience_hands_its_tasks_back() {
    let cluster = Cluster::with("", &[ALONE]).await;
    let (node, mut first) =
        (cluster.scheduler("").await, cluster.worker("a", "--lease 1h --drain 0s").await);
    let run = cluster.trigger(&node, "alone");
    journal_reaches(&cluster.project, 1).await;
    first.signal(Signal::SIGTERM);
    assert_eq!(first.exit_status().await, Some(0));
    cluster.project.open_gate();
    let _second = cluster.worker("b", "").await;
    assert_eq!(cluster.attempt_log(run).await, ["load@a lost", "load@b success"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/services.sh"]
async fn a_worker_rides_out_a_short_outage_and_keeps_the_result_and_the_log() {
    let quiet =
        "name: quiet\ntasks: {load: {shell: '$NOTE; echo before; $GATE; echo after; $NOTE'}}";
    let cluster = Cluster::with("", &[quiet]).await;
    let (node, proxy) = (cluster.scheduler("").await, TcpProxy::to(&cluster.url));
    let worker = cluster.worker("a", &format!("--lease 1h --database {}", proxy.url)).await;
    let run = cluster.trigger(&node, "quiet");
    journal_reaches(&cluster.project, 1).await;
    proxy.cut();
    worker.wait_for_log("report its results later").await;
    cluster.project.open_gate();
    journal_reaches(&cluster.project, 2).await;
    proxy.restore();
    assert_eq!(cluster.attempt_log(run).await, ["load@a success"]);
    assert_eq!(cluster.ask(&node, "logs quiet/load"), "before\nafter\n");
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/services.sh"]
async fn past_its_lease_a_worker_has_ended_its_task_which_is_reaped_once() {
    for is_frozen in [false, true] {
        let cluster = Cluster::with("", &[ALONE]).await;
        let (node, proxy) = (cluster.scheduler("--lease 2s").await, TcpProxy::to(&cluster.url));
        let first = cluster.worker("a", &format!("--lease 4s --database {}", proxy.url)).await;
        let run = cluster.trigger(&node, "alone");
        journal_reaches(&cluster.project, 1).await;
        let _second = cluster.worker("b", "").await;
        if is_frozen {
            first.signal(Signal::SIGSTOP)
        } else {
            proxy.block()
        }
        journal_reaches(&cluster.project, 2).await;
        cluster.shows(&node, "workers", "lost").await;
        cluster.shows(&node, "alerts", "WorkerLost").await;

        // The worker now reports the loss that the leader has noticed already.
        proxy.restore();
        first.signal(Signal::SIGCONT);
        first.wait_for_log("it has joined again").await;
        let is_read = async || {
            cluster.store.results(landfall_engine::now()).await.unwrap().is_empty().then_some(())
        };
        eventually("the late result to be read", is_read).await;
        cluster.project.open_gate();
        assert_eq!(cluster.attempt_log(run).await, ["load@a lost", "load@b success"]);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/services.sh"]
async fn a_worker_restarted_in_its_folder_need_not_wait_for_its_lease() {
    let cluster = Cluster::with("", &[ALONE]).await;
    let (node, first) = (cluster.scheduler("").await, cluster.worker("a", "--lease 1h").await);
    let run = cluster.trigger(&node, "alone");
    journal_reaches(&cluster.project, 1).await;
    drop(first);
    let _again = cluster.worker("a", "--lease 1h").await;
    journal_reaches(&cluster.project, 2).await;
    cluster.project.open_gate();
    assert_eq!(cluster.attempt_log(run).await, ["load@a lost", "load@a success"]);

    let twin = Ran::of(&mut cluster.command("worker elsewhere --name a"));
    assert!(twin.status == 2 && twin.stderr.contains("named `a` is running"), "{twin:?}");
    let unnamed = [1, 2].map(|_| Server::spawn(cluster.command("worker")));
    for worker in &unnamed {
        worker.wait_for_log("has joined").await;
    }
    assert_eq!(
        cluster
            .store
            .workers()
            .await
            .unwrap()
            .iter()
            .filter(|record| record.accepts_work())
            .count(),
        3
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/services.sh"]
async fn a_worker_that_cannot_unpack_a_release_leaves_the_task_to_another() {
    let once = "name: quick\ntasks: {one: {shell: 'true', rerun: never}}";
    let cluster = Cluster::with("", &[once]).await;
    cluster.project.sandbox.write("a/.landfall/worker-1/releases", "in the way of the folder");
    let (node, _first) = (cluster.scheduler("").await, cluster.worker("a", "").await);
    let run = cluster.trigger(&node, "quick");
    cluster.shows(&node, "workers", "faulty").await;
    let _second = cluster.worker("b", "").await;
    assert_eq!(cluster.attempt_log(run).await, ["one@a lost", "one@b success"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/services.sh"]
async fn a_result_that_the_database_has_lost_is_not_awaited_for_ever() {
    let cluster = Cluster::with("", &[ALONE]).await;
    let (mut node, worker) = (cluster.scheduler("").await, cluster.worker("a", "").await);
    let run = cluster.trigger(&node, "alone");
    journal_reaches(&cluster.project, 1).await;
    node.signal(Signal::SIGTERM);
    node.exit_status().await;
    cluster.project.open_gate();
    let mut database = PgConnection::connect(&cluster.url).await.unwrap();
    let lose = async || {
        let deleted = database.execute("DELETE FROM results").await.unwrap();
        (deleted.rows_affected() > 0).then_some(())
    };
    eventually("the result", lose).await;
    worker.wait_for_log("no longer has what the worker was doing").await;
    let _node = cluster.scheduler("").await;
    assert_eq!(cluster.attempt_log(run).await, ["load@a lost", "load@a success"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/services.sh"]
async fn a_run_in_the_foreground_keeps_off_a_database_that_has_workers() {
    let cluster = Cluster::with("", &["name: quick\ntasks: {one: {shell: 'true'}}"]).await;
    for _ in 0..2 {
        assert_eq!(Ran::of(&mut cluster.command("run p quick")).status, 0);
    }
    let _worker = cluster.worker("a", "").await;
    let refused = Ran::of(&mut cluster.command("run p quick"));
    assert!(refused.status == 2 && refused.stderr.contains("landfall trigger"), "{refused:?}");
}

#[test]
fn a_worker_says_what_is_wrong_with_its_options() {
    let closed = "--database postgres://etl:s3same@127.0.0.1:1/landfall";
    for (line, status, words) in [
        ("worker --database sqlite:state.db".to_owned(), 2, "needs a `postgres://` database"),
        (format!("worker {closed} --slots 0"), 2, "at least one slot"),
        (format!("worker {closed} --lease 0s"), 2, "from 1s to 1h"),
        (format!("worker {closed} --name a/b"), 2, "letters, digits"),
        (format!("worker {closed}"), 1, "cannot connect to the database"),
        (format!("worker {closed}?sslmod=verify-full"), 2, "unknown parameter `sslmod`"),
        (format!("worker {closed}?sslrootcert=ca.pem"), 2, "ca.pem as `sslrootcert`"),
        ("worker --database postgres://etl:a?s3same=@127.0.0.1:1/db".to_owned(), 2, "%3F"),
        ("worker --database postgres://etl:s3same/a@127.0.0.1:1/db".to_owned(), 1, "%2F"),
    ] {
        let ran = Sandbox::with(&[]).run(&line.split(' ').collect::<Vec<_>>());
        assert!(ran.status == status && ran.stderr.contains(words), "{line}: {ran:?}");
        assert!(!ran.stderr.contains("s3same"));
    }
}
