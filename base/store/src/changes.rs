//! The leader's writes, committed in atomic batches.

use std::slice::from_ref;

use jiff::civil::Date;
use landfall_model::state::RunState;
use landfall_model::time::{Millis, Moment};
use sqlx::AnyConnection;

use crate::cleanups::{self, Cleanup};
use crate::events::{self, PendingEvent, SeenEvent};
use crate::observed::{self, ObservedRun};
use crate::openlineage::{self, JobRunRecord, QueuedEvent};
use crate::statement::insert;
use crate::{
    Attempt, AttemptEnd, AttemptKey, Backfill, BackfillKey, BackfillUndo, Boost, CommandKey,
    DryRun, Instance, InstanceProgress, Intervention, LastKeys, LogChunk, MemoryPeak, Release,
    ReleaseFile, ReleaseKey, Rename, Repair, RerunEdge, Result, Run, RunKey, Session, Stop, Store,
    TaskCheckpoint, Term, TestInputs, VolumeAnomaly, WorkflowState, assignments, attempts,
    backfills, checkpoints, dry_runs, inbox, incidents, instances, logs, peaks, releases, renames,
    rerun_edges, retention, workflows,
};

#[derive(Clone, Debug)]
pub enum Change {
    /// Dequeues a command and stores its reply. The commit fails if the command was withdrawn.
    Reply {
        command: CommandKey,
        reply: String,
        at: Moment,
    },
    AddRelease(Release, Vec<ReleaseFile>),
    AddTestInputs(TestInputs),
    Rename(Rename),
    PutWorkflow(WorkflowState),
    /// Never moves a cursor back.
    AdvanceCursor {
        workflow: String,
        to: Moment,
        ds: Option<Date>,
    },
    Boost(Boost),
    /// Replaces the workflow's waiver from `now` on. `None` only ends it.
    WaiveSlas {
        workflow: String,
        now: Moment,
        until: Option<Moment>,
    },
    AddBackfill(Backfill),
    CancelBackfill(BackfillKey, Moment),
    PutBackfillUndos(Vec<BackfillUndo>),
    /// A backfill's run has started, and can no longer be undone.
    DeleteBackfillUndo(RunKey),
    /// Restores a run to its state before a backfill reopened it.
    RestoreRun(Run, Vec<Instance>),
    /// Deletes a run and all its records.
    RemoveRun(RunKey),
    /// Replaces the edges that lead to a run's instances.
    PutRerunEdges(RunKey, Vec<RerunEdge>),
    PutRepair(Repair),
    PutDryRun(DryRun),
    DeleteDryRun {
        request: String,
    },
    AddRun(Run, Vec<Instance>),
    /// Inserts runs in bulk.
    AddRuns(Vec<Run>, Vec<Instance>),
    /// Reopens a run if it had ended, and replaces its release and instances.
    ReopenRun {
        run: RunKey,
        release: ReleaseKey,
        backfill: Option<BackfillKey>,
        ran_for: Option<Millis>,
        instances: Vec<Instance>,
    },
    StartRun(RunKey, Moment),
    EndRun(RunKey, RunState, Moment),
    SetInstance {
        run: RunKey,
        task: String,
        progress: InstanceProgress,
    },
    Intervene {
        run: RunKey,
        task: String,
        intervention: Box<Intervention>,
    },
    /// Also marks the instance as running.
    StartAttempt(Attempt),
    StopAttempt(AttemptKey, Stop),
    /// Idempotent: ending an attempt again changes nothing.
    EndAttempt(AttemptKey, AttemptEnd),
    /// Adds a cleanup for the attempts that an instance has had so far.
    AddCleanup {
        cleanup: Cleanup,
        run: RunKey,
        task: String,
        stop: Stop,
    },
    /// Gives a cleanup the id of its next try.
    StartCleanupTry {
        earlier: AttemptKey,
        id: AttemptKey,
    },
    /// Without `retry_at`, removes the cleanup.
    EndCleanupTry {
        id: AttemptKey,
        retry_at: Option<Moment>,
    },
    PutCheckpoint(TaskCheckpoint),
    /// Removes an instance's deferred attempt. The next attempt reuses its number.
    DeleteDeferredAttempt(RunKey, String),
    AppendLogs(Vec<LogChunk>),
    PutPeak(MemoryPeak),
    AddVolumeAnomaly(VolumeAnomaly),
    AddPendingEvent(PendingEvent),
    RemovePendingEvents(Vec<u64>),
    AddSeenEvent(SeenEvent),
    Observe(Box<ObservedRun>),
    /// Cancels an observed run's running attempts, which will get no more updates.
    AbandonAttempts(RunKey, Moment),
    /// Deletes an observed attempt that later events have contradicted.
    DeleteAttempt(AttemptKey),
    PutJobRun(JobRunRecord),
    QueueEvents(Vec<QueuedEvent>),
    /// A source's workflows and pools, as JSON.
    PutStructure {
        source: String,
        structure: String,
    },
    /// Records that old attempts of a source were added.
    Backdate {
        source: String,
        at: Moment,
    },
    /// Assigns attempts to a worker. The commit fails if the worker no longer accepts work.
    Assign(Session, Vec<(AttemptKey, String)>),
    /// Notifies the named worker to reread its assignments.
    NotifyWorker(String),
    /// Removes the assignments and results of attempts that have ended.
    CloseAssignments(Vec<AttemptKey>),
}

impl Store {
    /// Applies the changes in order, durably, and renews the lease, unless the term is over.
    pub async fn commit(&self, term: Term, keys: LastKeys, changes: &[Change]) -> Result<()> {
        let mut transaction = self.begin_renewing(term, keys, !changes.is_empty()).await?;
        for change in changes {
            apply(&mut transaction, change).await?;
        }
        Ok(transaction.commit().await?)
    }
}

async fn apply(connection: &mut AnyConnection, change: &Change) -> Result<u64> {
    match change {
        Change::Reply { command, reply, at } => {
            inbox::reply(connection, *command, reply, *at).await
        }
        Change::AddRelease(release, files) => releases::add(connection, release, files).await,
        Change::AddTestInputs(inputs) => {
            insert(connection, "test_inputs", from_ref(inputs), "").await
        }
        Change::Rename(rename) => renames::add(connection, rename).await,
        Change::PutWorkflow(state) => workflows::put(connection, state).await,
        Change::AdvanceCursor { workflow, to, ds } => {
            let text = "UPDATE workflows SET cursor = $2, cursor_ds = $3
                        WHERE name = $1 AND cursor < $2";
            sql!(text, workflow, to, ds).run(connection).await
        }
        Change::WaiveSlas { workflow, now, until } => {
            workflows::waive_slas(connection, workflow, *now, *until).await
        }
        Change::Boost(boost) => workflows::boost(connection, boost).await,
        Change::AddBackfill(backfill) => {
            insert(connection, "backfills", from_ref(backfill), "").await
        }
        Change::CancelBackfill(id, at) => {
            sql!("UPDATE backfills SET cancelled_at = $2 WHERE id = $1", id, at)
                .run(connection)
                .await
        }
        Change::AddRun(run, instances) => {
            insert(connection, "runs", from_ref(run), "").await?;
            insert(connection, "instances", instances, "").await
        }
        Change::AddRuns(runs, instances) => {
            insert(connection, "runs", runs, "").await?;
            insert(connection, "instances", instances, "").await
        }
        Change::PutBackfillUndos(undos) => backfills::put_undos(connection, undos).await,
        Change::DeleteBackfillUndo(run) => backfills::delete_undo(connection, *run).await,
        Change::RestoreRun(run, instances) => {
            backfills::restore_run(connection, run, instances).await
        }
        Change::RemoveRun(run) => retention::remove_run(connection, *run).await,
        Change::PutRerunEdges(run, edges) => rerun_edges::replace(connection, *run, edges).await,
        Change::PutRepair(repair) => incidents::put_repair(connection, repair).await,
        Change::PutDryRun(dry_run) => dry_runs::put(connection, dry_run).await,
        Change::DeleteDryRun { request } => {
            sql!("DELETE FROM dry_runs WHERE request = $1", request).run(connection).await
        }
        Change::ReopenRun { run, release, backfill, ran_for, instances } => {
            if let Some(backfill) = backfill {
                backfills::keep_earlier_result(connection, *run, *backfill).await?;
            }
            let text = "UPDATE runs
                        SET release = $2, backfill = $3, ran_for = $4, ended_at = NULL,
                            state = CASE WHEN ended_at IS NULL THEN state ELSE 'waiting' END
                        WHERE id = $1";
            sql!(text, run, release, backfill, ran_for).run(&mut *connection).await?;
            instances::replace(connection, *run, instances).await
        }
        Change::StartRun(run, at) => {
            let text = "UPDATE runs
                        SET state = 'running', started_at = coalesce(started_at, $2),
                            running_since = coalesce(running_since, $2)
                        WHERE id = $1";
            sql!(text, run, at).run(connection).await
        }
        Change::EndRun(run, state, at) => {
            let text = "UPDATE runs
                        SET state = $2, ended_at = $3, running_since = NULL,
                            ran_for = coalesce(coalesce(ran_for, 0) + $3 - running_since, ran_for)
                        WHERE id = $1";
            sql!(text, run, state, at).run(connection).await
        }
        Change::SetInstance { run, task, progress } => {
            instances::set(connection, *run, task, *progress).await
        }
        Change::Intervene { run, task, intervention } => {
            let text = "UPDATE instances SET intervention = $3 WHERE run = $1 AND task = $2";
            sql!(text, run, task, *intervention).run(connection).await
        }
        Change::StartAttempt(attempt) => attempts::start(connection, attempt).await,
        Change::StopAttempt(id, stop) => attempts::stop(connection, *id, *stop).await,
        Change::EndAttempt(id, end) => attempts::end(connection, *id, end).await,
        Change::AddCleanup { cleanup, run, task, stop } => {
            cleanups::add(connection, cleanup, (*run, task), *stop).await
        }
        Change::StartCleanupTry { earlier, id } => {
            cleanups::start_try(connection, *earlier, *id).await
        }
        Change::EndCleanupTry { id, retry_at } => {
            cleanups::end_try(connection, *id, *retry_at).await
        }
        Change::PutCheckpoint(checkpoint) => checkpoints::put(connection, checkpoint).await,
        Change::DeleteDeferredAttempt(run, task) => {
            attempts::delete_deferred_attempt(connection, *run, task).await
        }
        Change::AppendLogs(chunks) => logs::append(connection, chunks).await,
        Change::PutPeak(peak) => peaks::put(connection, peak).await,
        Change::AddVolumeAnomaly(anomaly) => {
            insert(connection, "volume_anomalies", from_ref(anomaly), "ON CONFLICT DO NOTHING")
                .await
        }
        Change::AddPendingEvent(event) => {
            insert(connection, "pending_events", from_ref(event), "").await
        }
        Change::RemovePendingEvents(numbers) => events::dequeue(connection, numbers).await,
        Change::AddSeenEvent(seen) => {
            insert(connection, "seen_events", from_ref(seen), "ON CONFLICT DO NOTHING").await
        }
        Change::AbandonAttempts(run, at) => observed::abandon(connection, *run, *at).await,
        Change::Observe(run) => observed::put_run(connection, run).await,
        Change::DeleteAttempt(id) => {
            sql!("DELETE FROM attempts WHERE id = $1", id).run(connection).await
        }
        Change::PutJobRun(record) => openlineage::put_job_run(connection, record).await,
        Change::QueueEvents(events) => insert(connection, "lineage_outbox", events, "").await,
        Change::PutStructure { source, structure } => {
            observed::put_structure(connection, source, structure).await
        }
        Change::Backdate { source, at } => observed::backdate(connection, source, *at).await,
        Change::Assign(session, bodies) => assignments::assign(connection, session, bodies).await,
        Change::NotifyWorker(worker) => assignments::notify_worker(connection, worker).await,
        Change::CloseAssignments(attempts) => assignments::close(connection, attempts).await,
    }
}
