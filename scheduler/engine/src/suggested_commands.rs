//! Commands that messages tell users to run.

use std::borrow::Cow;

use jiff::civil::Date;
use landfall_store::RunKey;

/// Returns the command that runs only a workflow's skipped ticks.
pub fn backfill_skipped_command(workflow: &str) -> String {
    format!("landfall backfill {} --passed-over", quoted(workflow))
}

/// Returns the command that runs only the missing ticks of a business date.
pub fn missing_runs_command(workflow: &str, ds: Date) -> String {
    format!("landfall backfill {} --from {ds} --to {ds} --existing keep", quoted(workflow))
}

/// Returns the command that reruns one instance, and so unblocks what waits for it.
pub fn clear_command(workflow: &str, task: &str, run: RunKey) -> String {
    format!("landfall clear {} --run {run}", quoted(&format!("{workflow}/{task}")))
}

/// Shell-quotes a name. This fails only for NUL, which names cannot contain.
fn quoted(name: &str) -> Cow<'_, str> {
    shlex::try_quote(name).unwrap_or_default()
}
