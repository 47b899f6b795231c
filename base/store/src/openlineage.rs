//! OpenLineage: what events have said about other programs' runs, and the events still to be sent.

use std::slice::from_ref;

use landfall_model::state::AttemptStatus;
use landfall_model::time::Moment;
use sqlx::AnyConnection;

use crate::field::Record as _;
use crate::statement::insert;
use crate::{Result, RunKey, Store};

record! {
    /// One run of an OpenLineage job.
    pub struct JobRunRecord {
        pub id: String,
        pub parent: Option<String>,
        /// Set, like `run` and `due_at`, if the job is a workflow.
        pub workflow: Option<String>,
        /// The `external_id` of the workflow's run. Retries of a job share it.
        pub run: Option<String>,
        /// Its nominal time, or else its start.
        pub due_at: Option<Moment>,
        /// When an event for it, or for a child, last arrived.
        pub heard_at: Moment,
        pub body: String,
    }
}

record! {
    /// A start or an end that is to be sent as an event.
    pub struct QueuedEvent {
        pub run: RunKey,
        /// `None` for the run itself.
        pub task: Option<String>,
        /// The attempt's number.
        pub number: u32,
        /// `Running` for a start.
        pub status: AttemptStatus,
        pub at: Moment,
        pub row_count: Option<u64>,
    }
}

impl Store {
    pub async fn job_run(&self, id: &str) -> Result<Option<JobRunRecord>> {
        let query = sql!("FROM job_runs WHERE id = $1", id);
        query.selecting::<JobRunRecord>().first(&self.reader).await
    }

    pub async fn job_run_children(&self, parent: &str) -> Result<Vec<JobRunRecord>> {
        let query = sql!("FROM job_runs WHERE parent = $1", parent);
        query.selecting::<JobRunRecord>().all(&self.reader).await
    }

    /// The job runs that make up the run with this `external_id`.
    pub async fn job_runs_of(&self, run: &str) -> Result<Vec<JobRunRecord>> {
        let query = sql!("FROM job_runs WHERE run = $1", run);
        query.selecting::<JobRunRecord>().all(&self.reader).await
    }

    /// A workflow's job runs that were due up to `until`, latest first.
    pub async fn latest_job_runs(
        &self,
        workflow: &str,
        until: Moment,
        limit: u32,
    ) -> Result<Vec<JobRunRecord>> {
        let text = "FROM job_runs WHERE workflow = $1 AND due_at <= $2
                    ORDER BY due_at DESC, heard_at DESC LIMIT $3";
        sql!(text, workflow, until, limit).selecting::<JobRunRecord>().all(&self.reader).await
    }

    /// When an event for each workflow last arrived.
    pub async fn jobs_last_heard(&self) -> Result<Vec<(String, Moment)>> {
        let text = "SELECT workflow, max(heard_at) FROM job_runs
                    WHERE workflow IS NOT NULL GROUP BY workflow";
        sql!(text).all(&self.reader).await
    }

    /// The tasks that have run since a workflow's `successes` last successful runs began. Empty if
    /// it has had fewer.
    pub async fn recent_tasks(&self, workflow: &str, successes: u32) -> Result<Vec<(String,)>> {
        let text = "SELECT DISTINCT i.task
                    FROM runs r JOIN instances i ON i.run = r.id
                    WHERE r.workflow = $1 AND (i.attempts > 0 OR i.state IN ('success', 'failed'))
                      AND r.tick >= (SELECT tick FROM runs WHERE workflow = $1 AND state = 'success'
                                     ORDER BY tick DESC LIMIT 1 OFFSET $2)";
        sql!(text, workflow, successes - 1).all(&self.reader).await
    }

    /// The oldest unsent event, with its position in the queue.
    pub async fn next_queued_event(&self) -> Result<Option<(i64, QueuedEvent)>> {
        let first = sql!("SELECT id FROM lineage_outbox ORDER BY id LIMIT 1");
        let Some((id,)): Option<(i64,)> = first.first(&self.reader).await? else { return Ok(None) };
        let text = format!("SELECT {} FROM lineage_outbox WHERE id = $1", QueuedEvent::columns());
        Ok(sql!(text, id).first(&self.reader).await?.map(|event| (id, event)))
    }

    pub async fn dequeue_event(&self, id: i64) -> Result<()> {
        sql!("DELETE FROM lineage_outbox WHERE id = $1", id).run(&self.writer).await.map(drop)
    }
}

pub(crate) async fn put_job_run(
    connection: &mut AnyConnection,
    record: &JobRunRecord,
) -> Result<u64> {
    let conflict = "ON CONFLICT (id) DO UPDATE
                    SET parent = excluded.parent, workflow = excluded.workflow, run = excluded.run,
                        due_at = excluded.due_at, heard_at = excluded.heard_at,
                        body = excluded.body";
    insert(connection, "job_runs", from_ref(record), conflict).await
}
