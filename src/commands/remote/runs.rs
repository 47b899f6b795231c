//! `landfall runs` and `landfall trigger`.

use std::collections::{BTreeSet, HashSet};
use std::time::{Duration, Instant};

use anyhow::anyhow;
use clap::Args;
use landfall_app::use_cases::attempts::Attempt;
use landfall_app::use_cases::runs::{self as wire, Parameter, Run, RunQuery, TriggerPreview};
use landfall_engine::backfill_skipped_command;
use landfall_model::state::RunState;
use landfall_store::Origin;

use super::target::{self, heading, shown_state};
use crate::client::Remote;
use crate::client::output::{Limit, optional_time, release, time};
use crate::failure::Failure;
use crate::prediction_text::printable;
use crate::project_folder::pluralize;
use crate::run_parameters::RunParameters;

const FAILURE_POLL_INTERVAL: Duration = Duration::from_secs(5);
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Args)]
pub struct List {
    #[arg(value_parser = target::workflow)]
    workflow: Option<String>,
    /// Part of a workflow's name or of a workflow/task, in any case
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,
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
    /// List the latest business date first, instead of the newest run
    #[arg(long)]
    by_date: bool,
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
    /// Show what would happen, and change nothing
    #[arg(long, conflicts_with = "wait")]
    dry_run: bool,
    #[command(flatten)]
    remote: Remote,
}

pub fn list(arguments: List) -> Result<(), Failure> {
    let List { workflow, search, state, origin, backfill, from, to, by_date, limit, remote } =
        arguments;
    let by_date = by_date.then_some(true);
    let query = RunQuery { workflow, search, state, origin, backfill, from, to, by_date };
    let runs = remote.connect()?.list(&["runs"], &query, Some(limit.limit))?;
    let header = ["RUN", "WORKFLOW", "DS", "STATE", "ORIGIN", "RELEASE", "TICK", "ENDED"];
    remote.format.list(&runs, header, |run: &Run| {
        [
            run.id.to_string(),
            run.workflow.clone(),
            run.ds.clone(),
            shown_state(&run.state, run.stopping),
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
    let Trigger { workflow, ds, params, alone, wait, dry_run, remote } = arguments;
    let trigger = wire::Trigger { ds, params: params.into_map(), alone, dry_run };
    let client = remote.connect()?;
    if dry_run {
        let preview = client.post(&["workflows", &workflow, "runs"], &trigger)?;
        return remote.format.show(&preview, || describe(&workflow, &preview));
    }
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

fn describe(workflow: &str, preview: &TriggerPreview) -> String {
    let TriggerPreview { ds, period_start, period_end, tasks, .. } = preview;
    let (tasks, from, to) = (pluralize(*tasks, "task"), time(period_start), time(period_end));
    let mut lines = vec![format!("Dry run: {tasks} of {workflow} for {ds}, from {from} to {to}.")];
    lines.extend(preview.held_by_pause.then(|| paused_notice(workflow)));
    lines.extend(preview.in_future.then(|| format!("{ds} is in the future.")));
    lines.extend(preview.failed_runs.iter().map(|id| {
        format!(
            "A new run does not mend the failure in run {id}; `landfall clear --run {id}` does."
        )
    }));
    let existing = preview.existing.iter();
    lines.extend(existing.map(|run| format!("Run {} has that date: {}.", run.id, run.state)));
    lines.extend(preview.params.iter().map(|Parameter { name, defaults, value }| match value {
        Some(value) => printable(&format!("{name}={value}")),
        None => printable(&format!("{name}={} (default)", defaults.join(" or "))),
    }));
    lines.join("\n")
}

pub(super) fn paused_notice(workflow: &str) -> String {
    format!("{workflow} is paused, so nothing starts until it is resumed.")
}
