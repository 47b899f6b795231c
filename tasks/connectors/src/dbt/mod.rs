//! Runs dbt one node at a time, without paying for its start each time.
//!
//! A node's attempt is a `client`. It sends its request to the run's `server`, which keeps a
//! `dbt build` `process` running. A plugin in that process takes the next node from Landfall and not
//! from dbt's own queue, so pools, priorities, retries and kills apply to each node.

mod client;
mod command;
mod json_log;
mod parse;
mod process;
mod server;
mod socket;

use std::io;

use landfall_spec::JobReport;
use landfall_spec::tasks::dbt::DbtJob;

/// Returns the attempt's report. The server is no attempt, and has none.
pub(crate) async fn run(job: &DbtJob) -> io::Result<Option<JobReport>> {
    match job {
        DbtJob::Parse(command) => {
            Ok(Some(parse::run(command).await.unwrap_or_else(JobReport::failed)))
        }
        DbtJob::Request(request) => client::run(request).await.map(Some),
        DbtJob::Serve(command) => server::run(command.clone()).await.map(|()| None),
    }
}
