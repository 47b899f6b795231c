//! Commands that messages tell users to run.

use std::borrow::Cow;

use jiff::civil::Date;

/// Runs the ticks of a workflow that were passed over, and no others.
pub fn passed_over_command(workflow: &str) -> String {
    format!("landfall backfill {} --passed-over", quoted(workflow))
}

/// Runs the ticks of a business date that have not run, and no others.
pub fn missing_runs_command(workflow: &str, ds: Date) -> String {
    format!("landfall backfill {} --from {ds} --to {ds} --existing keep", quoted(workflow))
}

/// Only a NUL cannot be quoted, and no name holds one.
fn quoted(name: &str) -> Cow<'_, str> {
    shlex::try_quote(name).unwrap_or_default()
}
