//! What `/metrics` serves. Series are bounded by routes, SLAs, owners, pools and workers.
//!
//! Every node reports on itself, and only the leader on the project, so sums over nodes are right.

mod alerting;
mod capacity;
mod counters;
mod forecast;
mod metric_set;
mod outcomes;
mod review;

use std::time::Duration;

use landfall_app::access::policy::Viewer;
use landfall_app::records::{LoopState, NodeRole, Status};
use landfall_app::use_cases::forecast::latest_forecast;
use landfall_app::use_cases::statistics;
use landfall_app::{Call, Result};
use landfall_model::state::InstanceState;
use prometheus::proto::MetricFamily;
use tokio::time::timeout;

pub(crate) use self::counters::Metrics;
use self::metric_set::{MetricSet, seconds};

/// After this long, a scrape omits the metrics that come from the store.
const STORE_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) async fn gather(call: &Call<Viewer>, state: &Metrics) -> Vec<MetricFamily> {
    let ((health, loops), mut metrics) = (statistics::node_health(call), MetricSet::default());
    metrics.single("leader", "1 if this node leads.", f64::from(health.role == NodeRole::Leader));
    let help = "1 while dispatch is paused by a fault.";
    metrics.single("stalled", help, health.stalled.is_some().into());
    let help = "When the scheduler last completed a cycle.";
    metrics.single("last_progress_timestamp_seconds", help, seconds(health.last_progress));
    let up = metrics.gauge("loop_up", "1 while a background loop runs steadily.", ["loop"]);
    let crashes = metrics.gauge("loop_crashes", "Loop crashes since process start.", ["loop"]);
    for (name, health) in loops {
        up.add([&name], (health.state() == LoopState::Running).into());
        crashes.add([&name], health.crashes as f64);
    }
    let mut is_complete = true;
    if health.role == NodeRole::Leader {
        if let Some(forecast) = latest_forecast(call) {
            forecast::write(&mut metrics, &forecast);
        }
        review::write(&mut metrics, call);
        let writing = write_store_metrics(call, state, &mut metrics);
        is_complete = matches!(timeout(STORE_TIMEOUT, writing).await, Ok(Ok(())));
    } else {
        state.deliveries.pause().await;
    }
    let help = "0 if the store did not answer this scrape.";
    metrics.single("metrics_complete", help, is_complete.into());
    [state.registry.gather(), metrics.into_families()].concat()
}

async fn write_store_metrics(
    call: &Call<Viewer>,
    state: &Metrics,
    metrics: &mut MetricSet,
) -> Result<()> {
    let (status, workers) = statistics::scheduler_status(call).await?;
    write_scheduler_metrics(metrics, &status);
    capacity::write(metrics, &status, &workers);
    state.deliveries.count(call).await?;
    alerting::write(metrics, call).await?;
    metrics.append(state.outcome_metrics.read(call).await?);
    Ok(())
}

fn write_scheduler_metrics(metrics: &mut MetricSet, status: &Status) {
    let problems = status.release.as_ref().map_or(0, |release| release.problems.len());
    metrics.single("release_problems", "Errors in the current release's files.", problems as f64);
    metrics.single("workflows", "Workflows in the current release.", status.workflows as f64);
    metrics.single("paused_workflows", "Workflows that are paused.", status.paused.len() as f64);
    metrics.single("open_runs", "Runs that have not ended.", status.open_runs as f64);
    let instances =
        metrics.gauge("open_run_instances", "Instances of open runs, by state.", ["state"]);
    let idle = [(&InstanceState::Waiting, &0), (&InstanceState::Running, &0)];
    for (state, &count) in idle.into_iter().chain(&status.instances) {
        instances.add([state.word()], count as f64);
    }
}
