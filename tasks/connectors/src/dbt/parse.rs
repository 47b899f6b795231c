//! Has dbt list a project's nodes and edges, without connecting to a database.

use std::fs;
use std::path::Path;

use landfall_spec::JobReport;
use landfall_spec::tasks::dbt::{DbtCommand, GRAPH_ARTIFACT};

use super::command::{Dbt, Purpose, scratch_folder};
use crate::Result;

pub async fn run(command: &DbtCommand) -> Result<JobReport> {
    let scratch =
        scratch_folder().map_err(|error| format!("cannot make a folder for dbt: {error}"))?;
    let graph = describe(command, &scratch).await;
    // The report is written to the same path.
    let _ = fs::remove_dir_all(scratch);
    Ok(JobReport {
        artifacts: [(GRAPH_ARTIFACT.to_owned(), graph?)].into(),
        ..JobReport::default()
    })
}

async fn describe(command: &DbtCommand, scratch: &Path) -> Result<String> {
    let file = scratch.join(GRAPH_ARTIFACT);
    let mut dbt = Dbt::start(command, scratch, Purpose::Describe(&file)).await?;
    while dbt.log.next().await.is_some() {}
    let failure = dbt.failure().await;
    fs::read_to_string(file).map_err(|_| failure)
}
