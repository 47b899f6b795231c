//! Checkpoints: state that an instance saves for later attempts of its task, such as a watermark.

use landfall_model::time::Moment;
use sqlx::AnyConnection;

use crate::statement::insert;
use crate::{Result, Run, RunKey, Store};

/// How many of a task's checkpoints keep their `details`.
const MAX_DETAILED_CHECKPOINTS: i64 = 100;

record! {
    pub struct TaskCheckpoint {
        /// Empty for a test run.
        pub workflow: String,
        pub task: String,
        pub tick: Moment,
        pub run: RunKey,
        /// Opaque except to the task's type. A JSON member `details` holds data that later runs
        /// need and reruns do not; it is removed from old checkpoints.
        pub body: String,
    }
}

impl Store {
    /// Returns the run's checkpoint for a task, the next one, and the task's latest.
    pub async fn checkpoints(
        &self,
        workflow: &str,
        task: &str,
        run: RunKey,
    ) -> Result<Vec<TaskCheckpoint>> {
        let text = "FROM marks WHERE run = $3 AND workflow = $1 AND task = $2";
        let own = sql!(text, workflow, task, run)
            .selecting::<TaskCheckpoint>()
            .first(&self.reader)
            .await?;
        let mut next = None;
        if let Some(TaskCheckpoint { tick, .. }) = own {
            let text = "FROM marks WHERE workflow = $1 AND task = $2 AND (tick, run) > ($3, $4)
                        ORDER BY tick, run LIMIT 1";
            next = sql!(text, workflow, task, tick, run)
                .selecting::<TaskCheckpoint>()
                .first(&self.reader)
                .await?;
        }
        let text =
            "FROM marks WHERE workflow = $1 AND task = $2 ORDER BY tick DESC, run DESC LIMIT 1";
        let latest =
            sql!(text, workflow, task).selecting::<TaskCheckpoint>().first(&self.reader).await?;
        Ok(own.into_iter().chain(next).chain(latest).collect())
    }

    /// Returns the runs with a lost attempt of the task, strictly between two `(tick, id)` pairs.
    pub async fn runs_with_lost_attempts(
        &self,
        workflow: &str,
        task: &str,
        after: (Moment, RunKey),
        before: (Moment, RunKey),
    ) -> Result<Vec<Run>> {
        let text = "FROM runs
                    WHERE workflow = $1 AND tick BETWEEN $3 AND $5 AND origin <> 'test'
                      AND (tick, id) > ($3, $4) AND (tick, id) < ($5, $6)
                      AND EXISTS (SELECT 1 FROM attempts
                                  WHERE run = runs.id AND task = $2 AND status = 'lost')";
        let query = sql!(text, workflow, task, after.0, after.1, before.0, before.1);
        query.selecting::<Run>().all(&self.reader).await
    }
}

pub(crate) async fn put(
    connection: &mut AnyConnection,
    checkpoint: &TaskCheckpoint,
) -> Result<u64> {
    let update = "ON CONFLICT (workflow, task, tick, run) DO UPDATE SET body = excluded.body";
    let text = "FROM marks WHERE workflow = $1 AND task = $2
                ORDER BY tick DESC, run DESC LIMIT 1 OFFSET $3";
    let query = sql!(text, &checkpoint.workflow, &checkpoint.task, MAX_DETAILED_CHECKPOINTS - 1)
        .selecting::<TaskCheckpoint>();
    let superseded = query.first(&mut *connection).await?.and_then(without_details);
    if let Some(old) = superseded.filter(|old| old.run != checkpoint.run) {
        insert(connection, "marks", &[old], update).await?;
    }
    insert(connection, "marks", std::slice::from_ref(checkpoint), update).await
}

/// Returns `None` if the checkpoint has no details.
fn without_details(checkpoint: TaskCheckpoint) -> Option<TaskCheckpoint> {
    let mut body: serde_json::Map<_, _> = serde_json::from_str(&checkpoint.body).ok()?;
    body.remove("details").filter(|details| !details.is_null())?;
    Some(TaskCheckpoint { body: serde_json::Value::from(body).to_string(), ..checkpoint })
}
