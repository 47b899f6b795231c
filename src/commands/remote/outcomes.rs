//! `landfall slas`: which SLAs were met, and which were missed.

use clap::Args;
use landfall_app::use_cases::outcomes::{OutcomeQuery, SlaOutcome};
use landfall_model::time::Millis;

use crate::client::Remote;
use crate::client::output::{Limit, optional, optional_time, time};
use crate::failure::Failure;
use crate::prediction_text::with_tables;

#[derive(Args)]
pub struct Arguments {
    #[arg(long, value_name = "NAME")]
    workflow: Option<String>,
    #[arg(long, value_name = "NAME")]
    task: Option<String>,
    /// List only the SLAs of the tasks that write this table
    #[arg(long, value_name = "NAME")]
    table: Option<String>,
    #[arg(long, value_name = "NAME")]
    owner: Option<String>,
    /// Part of a workflow/task or of a table's name, in any case
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,
    /// List only missed SLAs
    #[arg(long)]
    missed: bool,
    #[command(flatten)]
    limit: Limit,
    #[command(flatten)]
    remote: Remote,
}

pub fn run(arguments: Arguments) -> Result<(), Failure> {
    let Arguments { workflow, task, table, owner, search, missed, limit, remote } = arguments;
    let met = missed.then_some(false);
    let query =
        OutcomeQuery { workflow, task, table, owner, search, met, ..OutcomeQuery::default() };
    let page =
        remote.connect()?.list::<SlaOutcome>(&["sla-outcomes"], &query, Some(limit.limit))?;
    let header = [
        "Result",
        "Task",
        "Run",
        "Owner",
        "Deadline",
        "Landed",
        "Late by",
        "Cause",
        "Cause's owner",
        "Incident",
    ];
    remote.format.list(&page, header, |outcome| {
        let late = outcome.lateness_seconds.filter(|&seconds| seconds > 0.0);
        [
            if outcome.met { "met" } else { "missed" }.to_owned(),
            with_tables(format!("{}/{}", outcome.workflow, outcome.task), &outcome.tables),
            optional(&outcome.run.map(|run| run.to_string())),
            optional(&outcome.owner),
            time(&outcome.deadline),
            optional_time(&outcome.landed_at),
            optional(&late.map(Millis::from_seconds)),
            optional(&outcome.cause),
            optional(&outcome.cause_owner),
            optional(&outcome.incident),
        ]
    })
}
