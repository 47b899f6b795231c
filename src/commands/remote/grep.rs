//! `landfall grep`: searches what tasks have printed.

use clap::Args;
use landfall_app::use_cases::logs::{LineQuery, LogLine};

use super::target::{self, Name};
use crate::client::Remote;
use crate::client::output::{Limit, time};
use crate::failure::Failure;

#[derive(Args)]
pub struct Arguments {
    /// The text to search for, ignoring case
    text: String,
    #[arg(value_name = "WORKFLOW[/TASK]", value_parser = target::name)]
    name: Option<Name>,
    /// Treat the text as a regular expression, which is case-sensitive unless it starts with (?i)
    #[arg(long, short = 'E')]
    regex: bool,
    #[arg(long, value_name = "ID")]
    run: Option<i64>,
    /// Only attempts that started within this long [default: 7d, unless --run is given]
    #[arg(long, value_name = "DURATION")]
    within: Option<String>,
    #[command(flatten)]
    limit: Limit,
    #[command(flatten)]
    remote: Remote,
}

pub fn run(arguments: Arguments) -> Result<(), Failure> {
    let Arguments { text, name, regex, run, within, limit, remote } = arguments;
    let (workflow, task) = name.map_or((None, None), |name| (Some(name.workflow), name.task));
    let query = LineQuery { text, regex: Some(regex), workflow, task, run, within };
    let lines = remote.connect()?.list(&["logs"], &query, Some(limit.limit))?;
    remote.format.list(&lines, ["RUN", "TASK", "ATTEMPT", "STARTED", "LINE"], |line: &LogLine| {
        [
            line.run.to_string(),
            format!("{}/{}", line.workflow, line.task),
            line.number.to_string(),
            time(&line.started_at),
            line.line.clone(),
        ]
    })
}
