//! What a test run is given in place of its upstream tasks, and where real outputs are found.

use std::collections::BTreeMap;

use jiff::civil::Date;
use serde::{Deserialize, Serialize};

use crate::{Outputs, Result, RunKey, Store};

record! {
    pub struct TestInputs {
        pub run: RunKey,
        /// Keyed by the name under `needs`.
        pub outputs: BTreeMap<String, UpstreamOutputs>,
        /// The task's `if`. A test runs the task whatever it comes to.
        pub condition_text: Option<String>,
        /// `None` if there is no condition, or it cannot be evaluated.
        pub is_condition_met: Option<bool>,
    }
}

/// The outputs of one upstream task.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct UpstreamOutputs {
    /// The run that `real` comes from, if the task has succeeded in one.
    pub run: Option<RunKey>,
    pub real: Outputs,
    /// These replace real outputs of the same name.
    pub typed: Outputs,
}

stored_as_json!(BTreeMap<String, UpstreamOutputs>);

impl TestInputs {
    /// The outputs as the task's templates read them.
    pub fn values(&self) -> BTreeMap<String, Outputs> {
        let each = self.outputs.iter().map(|(task, UpstreamOutputs { real, typed, .. })| {
            (task.clone(), real.clone().into_iter().chain(typed.clone()).collect())
        });
        each.collect()
    }
}

impl Store {
    pub async fn test_inputs(&self, run: RunKey) -> Result<Option<TestInputs>> {
        let query = sql!("FROM test_inputs WHERE run = $1", run);
        query.selecting::<TestInputs>().first(&self.reader).await
    }

    /// Returns a workflow's started runs, perhaps only up to a business date. The latest is first.
    pub async fn latest_started_runs(
        &self,
        workflow: &str,
        last_ds: Option<Date>,
        limit: u32,
    ) -> Result<Vec<RunKey>> {
        let text = "SELECT id FROM runs
                    WHERE workflow = $1 AND origin <> 'test' AND started_at IS NOT NULL";
        let query = sql!(text, workflow).and("ds <= ?", last_ds);
        let query = query.then("ORDER BY ds DESC, tick DESC, id DESC LIMIT ?", limit);
        let runs: Vec<(RunKey,)> = query.all(&self.reader).await?;
        Ok(runs.into_iter().map(|(run,)| run).collect())
    }

    /// Returns the tasks that succeeded in a run, with their outputs. One that was only marked as a
    /// success, and has none, is left out.
    pub async fn successes_of(&self, run: RunKey) -> Result<Vec<(String, Outputs)>> {
        let text = "SELECT a.task, a.outputs
                    FROM attempts a
                    JOIN instances i ON i.run = a.run AND i.task = a.task AND i.attempts = a.number
                    WHERE a.run = $1 AND i.state = 'success'
                      AND (a.status = 'success' OR a.outputs <> '{}')";
        sql!(text, run).all(&self.reader).await
    }
}
