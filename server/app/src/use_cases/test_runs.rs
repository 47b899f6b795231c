//! Test runs: one unpublished task, run on a worker with test connections.

use std::collections::BTreeMap;

use landfall_engine::{Command, TestRunSpec};
use landfall_project::Sources;
use landfall_store::{RunKey, UpstreamOutputs};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::releases::Upload;
use super::runs::{Run, started};
use crate::access::policy::{Publisher, Viewer, WritesPrivately};
use crate::parse::optional_date;
use crate::{AppError, Call, Result};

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
    /// Values named `TASK.NAME`, which replace the upstream tasks' last real outputs.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub outputs: BTreeMap<String, String>,
}

/// What a test run was given in place of its upstream tasks.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct TestInputs {
    pub outputs: Vec<TestOutput>,
    /// The upstream tasks for which no success was found, and nothing was typed.
    pub without_outputs: Vec<String>,
    /// The task's `if`. A test runs the task whatever it comes to.
    pub condition: Option<String>,
    /// Null if there is no condition, or it cannot be evaluated.
    pub is_condition_met: Option<bool>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct TestOutput {
    /// The upstream task, as `task` or `workflow/task`.
    pub task: String,
    pub name: String,
    pub value: String,
    /// The real run that the value comes from. Null if it was typed.
    pub run: Option<i64>,
}

pub async fn start_test_run(
    call: &Call<Publisher, WritesPrivately>,
    TestRun { files, workflow, task, ds, params, outputs }: TestRun,
) -> Result<Run> {
    let spec = TestRunSpec { workflow, task, ds: optional_date("ds", ds)?, params, outputs };
    start(call, Upload::decode(files).await?, spec).await
}

pub async fn get_test_inputs(call: &Call<Viewer>, id: i64) -> Result<TestInputs> {
    let stored = call.store().test_inputs(RunKey(id)).await?;
    let stored = stored.ok_or_else(|| AppError::not_found(format!("there is no test run {id}")))?;
    let (view, mut outputs, mut without_outputs) = (call.view(), Vec::new(), Vec::new());
    for (task, UpstreamOutputs { run, mut real, typed }) in stored.outputs {
        if run.is_none() && typed.is_empty() {
            without_outputs.push(task.clone());
        }
        real.retain(|name, _| !typed.contains_key(name));
        for (values, run) in [(typed, None), (real, run.map(|run| run.0))] {
            let output = |(name, value)| TestOutput { task: task.clone(), name, value, run };
            outputs.extend(view.values(values).into_iter().map(output));
        }
    }
    let condition = stored.condition_text.map(|text| view.text(&text));
    Ok(TestInputs {
        outputs,
        without_outputs,
        condition,
        is_condition_met: stored.is_condition_met,
    })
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
