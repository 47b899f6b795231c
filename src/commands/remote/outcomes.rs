//! `landfall slas`: which SLAs were met, and which were missed.

use clap::Args;
use landfall_app::use_cases::outcomes::{OutcomeQuery, SlaOutcome};

use crate::client::Remote;
use crate::client::output::{Limit, optional, optional_time, time};
use crate::failure::Failure;

#[derive(Args)]
pub struct Arguments {
    #[arg(long, value_name = "NAME")]
    workflow: Option<String>,
    #[arg(long, value_name = "NAME")]
    task: Option<String>,
    #[arg(long, value_name = "NAME")]
    owner: Option<String>,
    /// List only missed SLAs
    #[arg(long)]
    missed: bool,
    #[command(flatten)]
    limit: Limit,
    #[command(flatten)]
    remote: Remote,
}

pub fn run(arguments: Arguments) -> Result<(), Failure> {
    let Arguments { workflow, task, owner, missed, limit, remote } = arguments;
    let met = missed.then_some(false);
    let query = OutcomeQuery { workflow, task, owner, met, ..OutcomeQuery::default() };
    let page =
        remote.connect()?.list::<SlaOutcome>(&["sla-outcomes"], &query, Some(limit.limit))?;
    remote.format.list(&page, ["Result", "Task", "Run", "Owner", "Deadline", "Landed"], |outcome| {
        [
            if outcome.met { "met" } else { "missed" }.to_owned(),
            format!("{}/{}", outcome.workflow, outcome.task),
            outcome.run.to_string(),
            optional(&outcome.owner),
            time(&outcome.deadline),
            optional_time(&outcome.landed_at),
        ]
    })
}
