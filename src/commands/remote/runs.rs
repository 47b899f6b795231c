//! `landfall runs` and `landfall trigger`.

use std::collections::{BTreeSet, HashSet};
use std::time::{Duration, Instant};

use anyhow::anyhow;
use clap::Args;
use landfall_app::use_cases::attempts::Attempt;
use landfall_app::use_cases::runs::{self as wire, Run, RunQuery};
use landfall_engine::backfill_skipped_command;
use landfall_model::state::RunState;
use landfall_store::Origin;

use super::target::{self, heading};
use crate::client::Remote;
use crate::client::output::{Limit, optional_time, release, time};
use crate::failure::Failure;
use crate::prediction_text::printable;
use crate::run_parameters::RunParameters;

const FAILURE_POLL_INTERVAL: Duration = Duration::from_secs(5);
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Args)]
pub struct List {
    #[arg(value_parser = target::workflow)]
    workflow: Option<String>,
    /// waiting, running, success, failed, cancelled or passed_over
    #[arg(long)]
    state: Option<RunState>,
    /// schedule, backfill, hand, event or alone
    #[arg(long)]
    origin: Option<Origin>,
    /// Only the runs of this backfill
    #[arg(long, value_name = "ID")]
    backfill: Option<i64>,
    /// The first business date
    #[arg(long, value_name = "DATE")]
    from: Option<String>,
    /// The last business date
    #[arg(long, value_name = "DATE")]
    to: Option<String>,
    #[command(flatten)]
    limit: Limit,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Args)]
pub struct Trigger {
    #[arg(value_parser = target::workflow)]
    workflow: String,
    /// The business date, which also sets the period [default: the latest tick's]
    #[arg(long, value_name = "DATE")]
    ds: Option<String>,
    #[command(flatten)]
    params: RunParameters,
    /// Ignore dependencies on other runs, and a pause
    #[arg(long)]
    alone: bool,
    /// Wait for the run to end, and exit with 1 unless it succeeds
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    remote: Remote,
}

pub fn list(arguments: List) -> Result<(), Failure> {
    let List { workflow, state, origin, backfill, from, to, limit, remote } = arguments;
    let query = RunQuery { workflow, state, origin, backfill, from, to };
    let runs = remote.connect()?.list(&["runs"], &query, Some(limit.limit))?;
    let header = ["RUN", "WORKFLOW", "DS", "STATE", "ORIGIN", "RELEASE", "TICK", "ENDED"];
    remote.format.list(&runs, header, |run: &Run| {
        [
            run.id.to_string(),
            run.workflow.clone(),
            run.ds.clone(),
            run.state.clone(),
            run.started_by.clone().unwrap_or_else(|| run.origin.clone()),
            release(run.release),
            time(&run.scheduled_at),
            optional_time(&run.ended_at),
        ]
    })?;
    let skipped = runs.items.iter().filter(|run| run.state == RunState::PassedOver.word());
    for workflow in skipped.map(|run| &run.workflow).collect::<BTreeSet<_>>() {
        eprintln!(
            "To run what was passed over: {}",
            printable(&backfill_skipped_command(workflow))
        );
    }
    Ok(())
}

pub fn trigger(arguments: Trigger) -> Result<(), Failure> {
    let Trigger { workflow, ds, params, alone, wait, remote } = arguments;
    let trigger = wire::Trigger { ds, params: params.into_map(), alone };
    let client = remote.connect()?;
    let mut run: Run = client.post(&["workflows", &workflow, "runs"], &trigger)?;
    let (id, mut pause) = (run.id.to_string(), Duration::from_millis(25));
    if wait {
        eprintln!("Started run {id}. Waiting for it to end.");
    }
    let (mut checked_at, mut reported) = (Instant::now(), HashSet::new());
    while wait && run.ended_at.is_none() {
        std::thread::sleep(pause);
        pause = (pause * 3 / 2).min(MAX_POLL_INTERVAL);
        run = client.get(&["runs", &id])?;
        if checked_at.elapsed() > FAILURE_POLL_INTERVAL {
            checked_at = Instant::now();
            let attempts = client.list::<Attempt>(&["runs", &id, "attempts"], &(), None)?.items;
            for attempt in attempts.iter().filter(|attempt| attempt.status != "success") {
                if let Some(message) =
                    attempt.message.as_ref().filter(|_| reported.insert(attempt.id))
                {
                    eprintln!(
                        "{}, attempt {}: {}",
                        printable(&attempt.task),
                        attempt.number,
                        printable(message)
                    );
                }
            }
        }
    }
    remote.format.show(&run, || heading(&run))?;
    if wait && run.state != RunState::Success.word() {
        return Err(anyhow!("run {id} did not succeed; see `landfall attempts --run {id}`").into());
    }
    Ok(())
}
