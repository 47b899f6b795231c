//! PostgreSQL crashes, turns read-only, or is replaced by its standby.

use landfall_store::RunKey;
use landfall_testing::{connect, eventually, execute};

use super::Cluster;
use super::postgres::Postgres;
use super::proxy::TcpProxy;
use crate::service::fixture::Folder;
use crate::service::process::{Server, journal_reaches};
use crate::service::self_monitoring::health;

const NIGHT: &str =
    "name: night\ntasks: {first: {shell: '$NOTE; $GATE'}, second: {shell: $NOTE, needs: first}}";

/// A node with its own worker, on which `first` is running.
async fn halfway(url: String) -> (Cluster, Server, RunKey) {
    let cluster = Cluster::at(Folder::with("", &[NIGHT]), url).await;
    let node = cluster.scheduler("--slots 2 --name own").await;
    let run = cluster.trigger(&node, "night");
    journal_reaches(&cluster.project, 1).await;
    (cluster, node, run)
}

async fn await_health(node: &Server, status: u16) {
    let has_status = async || (health(node).await.0 == status).then_some(());
    eventually(&format!("/healthz to give {status}"), has_status).await;
}

async fn expect_recovery(cluster: &Cluster, node: &Server, run: RunKey) {
    await_health(node, 200).await;
    cluster.project.open_gate();
    assert_eq!(cluster.attempt_log(run).await, ["first@own success", "second@own success"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/services.sh"]
async fn sessions_that_began_while_the_database_was_read_only_are_not_kept() {
    let postgres = Postgres::start(false).await;
    let (cluster, node, run) = halfway(postgres.url.clone()).await;
    let mut admin = connect(&postgres.url).await;
    execute(&mut admin, "ALTER DATABASE postgres SET default_transaction_read_only = on").await;
    let drop_sessions = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
                         WHERE datname = 'postgres' AND pid <> pg_backend_pid()";
    execute(&mut admin, drop_sessions).await;
    await_health(&node, 503).await;
    node.wait_for_log("the database is read-only").await;
    let status = cluster.try_on(&node, "status");
    assert!(status.stderr.contains("the database is read-only"), "{status:?}");
    // By then the leader and the worker have each tried to write.
    let since = landfall_engine::now();
    let has_lasted = async || ((landfall_engine::now() - since).0 > 3000).then_some(());
    eventually("three seconds", has_lasted).await;
    execute(&mut admin, "ALTER DATABASE postgres RESET default_transaction_read_only").await;
    expect_recovery(&cluster, &node, run).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/services.sh"]
async fn a_crash_of_the_database_shows_in_the_health_before_the_pool_gives_up() {
    let mut postgres = Postgres::start(false).await;
    let (cluster, node, run) = halfway(postgres.url.clone()).await;
    postgres.stop();
    await_health(&node, 503).await;
    node.wait_for_log("dispatch is paused: cannot connect to the database").await;
    postgres.restart().await;
    expect_recovery(&cluster, &node, run).await;
}

/// The old primary stays up and keeps its sessions, as after a DNS switch.
#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/services.sh"]
async fn work_goes_on_when_a_standby_is_promoted_and_the_primary_demoted() {
    let primary = Postgres::start(false).await;
    let proxy = TcpProxy::to(&primary.url);
    let (cluster, node, run) = halfway(proxy.url.clone()).await;
    let standby = primary.start_standby().await;
    let (mut old, mut new) = (connect(&primary.url).await, connect(&standby.url).await);
    execute(&mut old, "ALTER SYSTEM SET default_transaction_read_only = on").await;
    execute(&mut old, "SELECT pg_reload_conf()").await;
    await_health(&node, 503).await;
    execute(&mut new, "SELECT pg_promote()").await;
    proxy.redirect(&standby.url);
    expect_recovery(&cluster, &node, run).await;
}
