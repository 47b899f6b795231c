//! Test runs: one unpublished task, run on a worker with test connections.

use std::collections::BTreeMap;

use landfall_engine::{Command, TestRunSpec};
use landfall_project::Sources;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::releases::Upload;
use super::runs::{Run, started};
use crate::access::policy::{Publisher, WritesPrivately};
use crate::parse::optional_date;
use crate::{Call, Result};

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TestRun {
    /// The whole project. It is not published.
    pub files: Vec<Upload>,
    pub workflow: String,
    pub task: String,
    /// Defaults to the latest tick's business date, or to today without a schedule.
    #[schema(format = Date)]
    pub ds: Option<String>,
    #[serde(default)]
    pub params: BTreeMap<String, String>,
}

pub async fn start_test_run(
    call: &Call<Publisher, WritesPrivately>,
    TestRun { files, workflow, task, ds, params }: TestRun,
) -> Result<Run> {
    let spec = TestRunSpec { workflow, task, ds: optional_date("ds", ds)?, params };
    start(call, Upload::decode(files).await?, spec).await
}

pub(super) async fn start(
    call: &Call<Publisher, WritesPrivately>,
    sources: Sources,
    spec: TestRunSpec,
) -> Result<Run> {
    let command = Command::Test {
        files: call.engine().stage(&call.caller.publisher(), &sources).await?,
        trial: spec,
    };
    started(call, call.engine().submit(call.caller.publisher(), command).await?)
}
