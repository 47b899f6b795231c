//! Preflight checks and metrics in a cluster.

use landfall_testing::eventually;

use super::{Cluster, TOKEN};
use crate::service::process::Server;

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/services.sh"]
async fn what_the_server_lacks_is_no_risk_to_a_task_that_a_worker_may_run() {
    let report = "name: report\nschedule: '@daily'\ntasks:
  theirs: {shell: only-on-the-worker, queue: far, env: {WORD: {file: password}}, sla: {within: 9h}}
  ours: {shell: not-even-here, queue: near}";
    let cluster = Cluster::with("monitoring: {preflight_every: 1s}", &[report]).await;
    let node = cluster.scheduler("--slots near=1").await;
    let _worker = cluster.worker("a", "--slots far=1").await;
    eventually("the one risk", async || {
        let risks = cluster.json(&node, "risks");
        (risks[1].is_null() && risks[0]["tasks"][0]["task"] == "ours").then_some(())
    })
    .await;
    let lost = &cluster.json(&node, "what-if --lose-worker a")["slas"][0];
    assert!(lost["before"]["end"].is_array() && lost["after"]["end"].is_null(), "{lost}");
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/services.sh"]
async fn a_standby_serves_no_metric_of_the_project() {
    let report =
        "name: report\nschedule: '@daily'\ntasks: {make: {shell: 'true', sla: {within: 9h}}}";
    let cluster = Cluster::with("", &[report]).await;
    let leader = cluster.scheduler("--slots 1").await;
    cluster.await_leader(&leader).await;
    let standby = cluster.scheduler("").await;
    let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let metrics = async |node: &Server| {
        cluster.shows(node, "forecast", "report/make").await;
        let request = http.get(format!("{}/metrics", node.url())).bearer_auth(TOKEN);
        request.send().await.unwrap().text().await.unwrap()
    };
    let (on_leader, on_standby) = (metrics(&leader).await, metrics(&standby).await);
    for start in ["workflows 1", "sla_importance{", "worker_slots{", "forecast_scored{", "leader 1"]
    {
        let line = format!("\nlandfall_{start}");
        assert!(on_leader.contains(&line) && !on_standby.contains(&line), "{line} in {on_leader}");
    }
    assert!(
        on_leader.contains("\nlandfall_metrics_complete 1")
            && on_standby.contains("\nlandfall_leader 0")
    );
}
