//! `landfall backfill` and `landfall backfills`.

use clap::{Args, Subcommand, ValueEnum};
use landfall_app::use_cases::backfills::{self as wire, Backfill, BackfillStart, NewBackfill};
use landfall_app::use_cases::clear::Outcome;

use super::clear::{RerunOptions, affected, with_preview_retry};
use super::runs::paused_notice;
use super::target;
use crate::client::Remote;
use crate::client::output::{Format, Limit, counts, optional_time, time};
use crate::failure::Failure;
use crate::project_folder::pluralize;

#[derive(Args)]
pub struct Start {
    #[arg(value_parser = target::workflow)]
    workflow: String,
    /// The first business date
    #[arg(long, value_name = "DATE", required_unless_present = "passed_over")]
    from: Option<String>,
    /// The last business date, included
    #[arg(long, value_name = "DATE", required_unless_present = "passed_over")]
    to: Option<String>,
    /// Run only the ticks that were skipped after an outage or a pause, oldest first
    #[arg(long, conflicts_with = "existing")]
    passed_over: bool,
    /// Start with the oldest date instead of the newest
    #[arg(long)]
    oldest_first: bool,
    /// What to do with runs that have ended
    #[arg(long, value_enum, default_value_t = Existing::Rerun)]
    existing: Existing,
    #[command(flatten)]
    repeating: RerunOptions,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Clone, Copy, ValueEnum)]
enum Existing {
    /// Run all their tasks again
    Rerun,
    /// Rerun only failed, cancelled and blocked tasks
    Failed,
    /// Leave them unchanged
    Keep,
}

#[derive(Args)]
pub struct Manage {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    limit: Limit,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Subcommand)]
enum Action {
    /// List backfills with their progress (the default)
    List,
    /// Kill a backfill's started runs, and restore the other dates
    Cancel { id: i64 },
}

pub fn start(arguments: Start) -> Result<(), Failure> {
    let Start { workflow, from, to, passed_over, oldest_first, existing, repeating, remote } =
        arguments;
    let RerunOptions { release, confirm, dry_run } = repeating;
    let existing = match existing {
        Existing::Rerun => wire::Existing::Rerun,
        Existing::Failed => wire::Existing::Failed,
        Existing::Keep => wire::Existing::Keep,
    };
    let client = remote.connect()?;
    with_preview_retry(dry_run, |dry_run| {
        let (from, to, release) = (from.clone(), to.clone(), release.clone());
        let new = NewBackfill {
            from,
            to,
            passed_over,
            oldest_first,
            existing,
            release,
            confirm,
            dry_run,
            preview: None,
        };
        show_start(
            remote.format,
            &workflow,
            &client.post(&["workflows", &workflow, "backfills"], &new)?,
        )
    })
}

fn show_start(format: Format, workflow: &str, start: &BackfillStart) -> Result<(), Failure> {
    format.show(start, || {
        let name = start.id.map_or("Dry run".to_owned(), |id| format!("Backfill {id}"));
        let BackfillStart { reopened_runs: reopened, kept_runs: kept, .. } = start;
        let new = pluralize(start.new_runs as usize, "new run");
        let table = if start.affected.is_empty() { "" } else { &affected(&start.affected) };
        let warning = match start.unconfirmed.join(", ") {
            tasks if tasks.is_empty() => tasks,
            tasks => format!("To run for a past date, these need --confirm: {tasks}\n"),
        };
        let warning = match start.held_by_pause {
            true => format!("{warning}{}\n", paused_notice(workflow)),
            false => warning,
        };
        format!("{name}: {new}, {reopened} to rerun, {kept} left as they are.\n{warning}\n{table}")
    })
}

pub fn manage(Manage { action, limit, remote }: Manage) -> Result<(), Failure> {
    let client = remote.connect()?;
    if let Some(Action::Cancel { id }) = action {
        let outcome: Outcome = client.post_empty(&["backfills", &id.to_string(), "cancel"])?;
        return remote.format.show(&outcome, || affected(&outcome.affected));
    }
    let backfills = client.list(&["backfills"], &(), Some(limit.limit))?;
    let header = ["BACKFILL", "WORKFLOW", "FROM", "TO", "RUNS", "BY", "BEGUN", "CANCELLED"];
    remote.format.list(&backfills, header, |backfill: &Backfill| {
        [
            backfill.id.to_string(),
            backfill.workflow.clone(),
            backfill.from.clone(),
            backfill.to.clone(),
            counts(&backfill.runs),
            backfill.created_by.clone(),
            time(&backfill.created_at),
            optional_time(&backfill.cancelled_at),
        ]
    })
}
