//! Failovers, restarts, and standby behaviour.

use landfall_model::state::AttemptStatus;
use landfall_testing::{connect, eventually, execute};
use nix::sys::signal::Signal;

use super::Cluster;
use super::proxy::TcpProxy;
use crate::service::process::{Server, journal_reaches};

const CHAIN: &str = "name: chain
tasks:
  slow: {shell: '$NOTE; echo begun; $GATE; echo rows=7 >> $LANDFALL_OUTPUT'}
  next: {shell: '$NOTE; test {{ outputs.slow.rows }} = 7', needs: [slow], sla: {within: 1h}}";

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/services.sh"]
async fn a_leader_that_is_cut_off_has_its_writes_refused_and_starts_nothing_twice() {
    let flaky = "name: flaky
tasks: {load: {shell: '$NOTE; test $LANDFALL_ATTEMPT != 1 && $GATE', retries: 1, retry_delay: 4s}}";
    let cluster = Cluster::with("", &[flaky]).await;
    let proxy = TcpProxy::to(&cluster.url);
    let old = cluster.scheduler(&format!("--lease 3s --database {}", proxy.url)).await;
    let _worker = cluster.worker("a", "").await;
    let run = cluster.trigger(&old, "flaky");
    eventually("a failure", async || cluster.attempts(run).await.first()?.ended_at).await;

    // Both nodes now intend to start the retry.
    proxy.block();
    let new = cluster.scheduler("").await;
    journal_reaches(&cluster.project, 2).await;
    proxy.restore();
    old.wait_for_log("another scheduler has taken over").await;
    cluster.project.open_gate();
    assert_eq!(cluster.attempt_log(run).await, ["load@a failed", "load@a success"]);
    assert!(cluster.project.journal().len() == 2 && cluster.leads(&new).await);
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/services.sh"]
async fn a_leader_whose_loop_is_stuck_loses_the_lease() {
    let cluster = Cluster::with("", &[CHAIN]).await;
    let stuck = cluster.scheduler("--lease 3s").await;
    let standby = cluster.scheduler("").await;
    assert!(cluster.leads(&stuck).await);
    // Only a leader's loop reads the inbox, and it holds no lock while it does.
    let mut blocker = connect(&cluster.url).await;
    execute(&mut blocker, "BEGIN; LOCK TABLE inbox").await;
    cluster.await_leader(&standby).await;
    assert!(cluster.ask(&stuck, "workflows").contains("chain"), "the rest of it still works");
    execute(&mut blocker, "COMMIT").await;
    stuck.wait_for_log("another scheduler has taken over").await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/services.sh"]
async fn a_takeover_that_lasts_longer_than_the_lease_keeps_the_lease() {
    let cluster = Cluster::with("", &[CHAIN]).await;
    let old = cluster.scheduler("--lease 1h").await;
    let new = cluster.scheduler("--lease 3s").await;
    let mut blocker = connect(&cluster.url).await;
    execute(&mut blocker, "BEGIN; LOCK TABLE inbox").await;
    old.signal(Signal::SIGKILL);
    execute(&mut connect(&cluster.url).await, "UPDATE lease SET expires_at = 0").await;
    cluster.await_leader(&new).await;
    let first = cluster.store.lease().await.unwrap();
    let renewed = async || {
        let lease = cluster.store.lease().await.ok()?;
        (lease.expires_at.0 > first.expires_at.0 + 4000).then_some(lease)
    };
    assert_eq!(eventually("the lease to be renewed", renewed).await.epoch, first.epoch);
    execute(&mut blocker, "COMMIT").await;
    cluster.trigger(&new, "chain");
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/services.sh"]
async fn a_scheduler_that_starts_while_nothing_leads_waits_for_a_leader() {
    let cluster = Cluster::with("", &[CHAIN]).await;
    let frozen = cluster.scheduler("--lease 1h").await;
    frozen.signal(Signal::SIGSTOP);
    let new = Server::spawn(cluster.command("serve p --listen 127.0.0.1:0 --slots 0"));
    new.wait_for_log("waiting for a leader to publish the project").await;
    frozen.signal(Signal::SIGCONT);
    new.wait_for_log("listening on").await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/services.sh"]
async fn leaders_restarted_in_turn_disturb_no_task_and_lose_no_result() {
    let cluster = Cluster::with("", &[CHAIN]).await;
    // The lease is so long that a takeover proves that it was released.
    let mut leader = cluster.scheduler("--lease 1h").await;
    let _worker = cluster.worker("a", "").await;
    let run = cluster.trigger(&leader, "chain");
    journal_reaches(&cluster.project, 1).await;
    let running = cluster.attempts(run).await;
    for _ in 0..3 {
        let (next, before) =
            (cluster.scheduler("--lease 1h").await, cluster.store.lease().await.unwrap());
        leader.signal(Signal::SIGTERM);
        assert_eq!(leader.exit_status().await, Some(0));
        next.wait_for_log("leading").await;
        // One write releases the lease, one takes it, and no other record changes.
        let after = cluster.store.lease().await.unwrap();
        assert_eq!((after.epoch, after.revision), (before.epoch + 2, before.revision));
        assert_eq!(cluster.attempts(run).await, running);
        leader = next;
    }

    leader.signal(Signal::SIGTERM);
    leader.exit_status().await;
    cluster.project.open_gate();
    let now = landfall_engine::now;
    let (_, end) =
        eventually("a result", async || cluster.store.results(now()).await.unwrap().pop()).await;
    assert_eq!(end.status, AttemptStatus::Success);
    let _leader = cluster.scheduler("").await;
    assert_eq!(cluster.attempt_log(run).await, ["slow@a success", "next@a success"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/services.sh"]
async fn a_leader_gives_up_its_lease_before_it_drains() {
    let cluster = Cluster::with("", &[CHAIN]).await;
    let mut old = cluster.scheduler("--lease 1h --drain 1h --slots 2 --name old").await;
    let run = cluster.trigger(&old, "chain");
    journal_reaches(&cluster.project, 1).await;
    let new = cluster.scheduler("--slots 2 --name new").await;
    old.signal(Signal::SIGTERM);
    new.wait_for_log("leading").await;
    cluster.shows(&old, "workers", "stopping").await;
    cluster.project.open_gate();
    assert_eq!(cluster.attempt_log(run).await, ["slow@old success", "next@new success"]);
    assert_eq!(old.exit_status().await, Some(0));
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/services.sh"]
async fn a_standby_takes_commands_and_answers_as_the_leader_does() {
    let cluster = Cluster::with("", &[CHAIN]).await;
    let leader = cluster.scheduler("--lease 1h").await;
    let standby = cluster.scheduler("").await;
    let run = cluster.trigger(&standby, "chain");
    cluster.shows(&standby, "why chain/slow", "no worker has slots for queue `default`").await;
    let _worker = cluster.worker("a", "--slots 3").await;
    cluster.shows(&standby, "logs chain/slow", "begun").await;
    for node in [&leader, &standby] {
        cluster.shows(node, "why chain/next", "it waits for chain/slow").await;
        cluster.shows(node, "status", "1/3").await;
        cluster.shows(node, "forecast p --format csv", ",next,").await;
        assert!(cluster.ask(node, "explain p").contains("chain/next"));
    }
    cluster.ask(&standby, "kill chain");
    assert_eq!(cluster.attempt_log(run).await, ["slow@a cancelled"]);
    assert_eq!(cluster.json(&standby, "status")["role"], "standby");
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/services.sh"]
async fn a_standby_learns_from_attempts_and_knows_what_the_leader_has_checked() {
    let settings = "connections: {shop: {url: 'mysql://etl@127.0.0.1:1/shop'}}";
    let daily = "name: daily\nschedule: $DAILY\ntasks: {quick: {shell: 'true'}}";
    let report =
        "name: report\nschedule: $DAILY\ntasks: {sum: {sql: {connection: shop, query: SELECT 1}}}";
    let cluster = Cluster::with(settings, &[daily, report]).await;
    let _leader = cluster.scheduler("--lease 1h --slots 2").await;
    let standby = cluster.scheduler("").await;
    cluster.shows(&standby, "risks p", "`shop`").await;
    let duration = async || {
        let rows = cluster.json(&standby, "forecast p");
        rows.as_array().unwrap().iter().find(|row| row["task"] == "quick")?["duration_p50"].as_f64()
    };
    assert!(eventually("a forecast", duration).await > 10.0, "with no history it expects more");
    for _ in 0..3 {
        cluster.attempt_log(cluster.trigger(&standby, "daily")).await;
    }
    eventually("it to learn", async || duration().await.filter(|&value| value < 10.0)).await;
}
