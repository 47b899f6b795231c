//! External schedulers: their reported structure, last contact and runs.

use std::slice::from_ref;

use landfall_model::time::Moment;
use sqlx::AnyConnection;

use crate::attempts::IS_RUNNING;
use crate::statement::insert;
use crate::{Attempt, Instance, Result, Run, RunKey, Store, instances};

record! {
    pub struct SourceRecord {
        pub name: String,
        pub heard_at: Option<Moment>,
        /// The error of the last poll.
        pub problem: Option<String>,
        /// Changes before this time, by the source's clock, have been read.
        pub read_until: Option<Moment>,
    }
}

/// A run of another scheduler, with the instances and attempts that are new or have changed.
#[derive(Clone, Debug)]
pub struct ObservedRun {
    pub run: Run,
    pub instances: Vec<Instance>,
    /// Whether `instances` is complete and replaces the stored instances.
    pub is_reshaped: bool,
    pub attempts: Vec<Attempt>,
}

impl Store {
    pub async fn source_records(&self) -> Result<Vec<SourceRecord>> {
        sql!("FROM sources").selecting::<SourceRecord>().all(&self.reader).await
    }

    /// Each source's name, structure and revision.
    pub async fn structures(&self) -> Result<Vec<(String, String, u64)>> {
        sql!("SELECT name, structure, revision FROM sources").all(&self.reader).await
    }

    /// The sum of the sources' revisions.
    pub async fn structure_revision(&self) -> Result<u64> {
        let text = "SELECT CAST(coalesce(sum(revision), 0) AS BIGINT) FROM sources";
        sql!(text).one(&self.reader).await.map(|(sum,)| sum)
    }

    /// Upserts a source, keeping the stored times where `record` has none.
    pub async fn update_source(&self, record: &SourceRecord) -> Result<()> {
        let conflict = "ON CONFLICT (name) DO UPDATE
                        SET heard_at = coalesce(excluded.heard_at, sources.heard_at),
                            read_until = coalesce(excluded.read_until, sources.read_until),
                            problem = excluded.problem";
        let mut transaction = self.begin().await?;
        insert(&mut transaction, "sources", from_ref(record), conflict).await?;
        Ok(transaction.commit().await?)
    }

    pub async fn observed_run(
        &self,
        source: &str,
        workflow: &str,
        id: &str,
    ) -> Result<Option<Run>> {
        let text = "FROM runs WHERE workflow = $1 AND external_id = $2 AND source = $3";
        sql!(text, workflow, id, source).selecting::<Run>().first(&self.reader).await
    }

    /// Returns the scheduled or backfilled run for a tick. There is at most one.
    pub async fn run_of_tick(&self, workflow: &str, tick: Moment) -> Result<Option<Run>> {
        let text = "FROM runs
                    WHERE workflow = $1 AND tick = $2 AND origin IN ('schedule', 'backfill')";
        sql!(text, workflow, tick).selecting::<Run>().first(&self.reader).await
    }
}

pub(crate) async fn put_structure(
    connection: &mut AnyConnection,
    source: &str,
    structure: &str,
) -> Result<u64> {
    let text = "INSERT INTO sources (name, structure, revision) VALUES ($1, $2, 1)
                ON CONFLICT (name) DO UPDATE
                SET structure = excluded.structure, revision = sources.revision + 1";
    sql!(text, source, structure).run(connection).await
}

pub(crate) async fn backdate(
    connection: &mut AnyConnection,
    source: &str,
    at: Moment,
) -> Result<u64> {
    sql!("UPDATE sources SET backdated_at = $2 WHERE name = $1", source, at).run(connection).await
}

pub(crate) async fn abandon(
    connection: &mut AnyConnection,
    run: RunKey,
    at: Moment,
) -> Result<u64> {
    let text = format!(
        "UPDATE attempts
         SET status = 'cancelled',
             ended_at = CASE WHEN started_at > $2 THEN started_at ELSE $2 END
         WHERE run = $1 AND {IS_RUNNING}"
    );
    sql!(text, run, at).run(connection).await
}

pub(crate) async fn put_run(connection: &mut AnyConnection, observed: &ObservedRun) -> Result<u64> {
    let ObservedRun { run, instances, is_reshaped, attempts } = observed;
    let conflict = "ON CONFLICT (id) DO UPDATE
                    SET state = excluded.state, started_at = excluded.started_at,
                        ended_at = excluded.ended_at, external_id = excluded.external_id";
    insert(connection, "runs", from_ref(run), conflict).await?;
    if *is_reshaped {
        instances::replace(connection, run.id, instances).await?;
        // Otherwise a run that was imported and then observed would be trained on twice.
        let text = "DELETE FROM imported_attempts
                    WHERE workflow = $1 AND scheduled_at >= $2 AND run = $3";
        sql!(text, run.workflow, run.period_start, run.external_id).run(&mut *connection).await?;
    } else {
        let conflict = "ON CONFLICT (run, task) DO UPDATE
                        SET state = excluded.state, attempts = excluded.attempts,
                            failures = excluded.failures, not_before = excluded.not_before,
                            ended_at = excluded.ended_at, owner = excluded.owner,
                            deadline = excluded.deadline, upstream = excluded.upstream,
                            pool = excluded.pool";
        insert(connection, "instances", instances, conflict).await?;
    }
    let conflict = "ON CONFLICT (id) DO UPDATE
                    SET status = excluded.status, ready_at = excluded.ready_at,
                        started_at = excluded.started_at, ended_at = excluded.ended_at,
                        message = excluded.message, row_count = excluded.row_count";
    insert(connection, "attempts", attempts, conflict).await
}
