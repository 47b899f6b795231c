//! What `/metrics` serves. Series are bounded by routes, SLAs, owners, pools and workers.
//!
//! Every node tells of itself, and only the leader of the project, so a sum over nodes is right.

mod alerting;
mod capacity;
mod counters;
mod forecast;
mod record;
mod sheet;

use std::time::Duration;

use landfall_engine::{LoopState, Role, Status};
use landfall_store::InstanceState;
use prometheus::proto::MetricFamily;
use tokio::time::timeout;

pub(crate) use self::counters::Metrics;
use self::sheet::Sheet;
use crate::Api;
use crate::error::Result;

/// A scrape that cannot have the store's figures in this time goes without them.
const PATIENCE: Duration = Duration::from_secs(5);

pub(crate) async fn gather(api: &Api) -> Vec<MetricFamily> {
    let (health, mut sheet) = (api.engine().health(), Sheet::default());
    sheet.single("leader", "1 if this node leads.", f64::from(health.role == Role::Leader));
    sheet.single(
        "stalled",
        "1 while dispatch is paused by a fault.",
        health.stalled.is_some().into(),
    );
    let help = "When the scheduler's loop last turned.";
    sheet.single("last_progress_timestamp_seconds", help, sheet::seconds(health.last_progress));
    let up = sheet.gauge("loop_up", "1 while a background loop runs steadily.", ["loop"]);
    let crashes = sheet.gauge("loop_crashes", "Its crashes since the process started.", ["loop"]);
    for (name, health) in api.engine().supervisor().loops() {
        up.add([&name], (health.state() == LoopState::Running).into());
        crashes.add([&name], health.crashes as f64);
    }
    let mut is_whole = true;
    if health.role == Role::Leader {
        if let Some(outlook) = api.settings().monitor.latest() {
            forecast::write(&mut sheet, &outlook);
        }
        is_whole = matches!(timeout(PATIENCE, of_store(api, &mut sheet)).await, Ok(Ok(())));
    } else {
        api.metrics().deliveries.pause().await;
    }
    sheet.single("metrics_complete", "0 if the store did not answer this scrape.", is_whole.into());
    [api.settings().registry.gather(), sheet.into_families()].concat()
}

async fn of_store(api: &Api, sheet: &mut Sheet) -> Result<()> {
    let status = api.engine().status().await?;
    of_scheduler(sheet, &status);
    capacity::write(sheet, &status, &api.engine().workers().await?);
    alerting::write(sheet, api).await?;
    sheet.append(api.metrics().record.read(api).await?);
    Ok(())
}

fn of_scheduler(sheet: &mut Sheet, status: &Status) {
    let problems = status.release.as_ref().map_or(0, |release| release.problems.len());
    sheet.single("release_problems", "Errors in the current release's files.", problems as f64);
    sheet.single("workflows", "Workflows in the current release.", status.workflows as f64);
    sheet.single("paused_workflows", "Workflows that are paused.", status.paused.len() as f64);
    sheet.single("open_runs", "Runs that have not ended.", status.open_runs as f64);
    let instances =
        sheet.gauge("open_run_instances", "Instances of open runs, by state.", ["state"]);
    let idle = [(&InstanceState::Waiting, &0), (&InstanceState::Running, &0)];
    for (state, &count) in idle.into_iter().chain(&status.instances) {
        instances.add([state.word()], count as f64);
    }
}
