//! Deletes expired records in small batches, so that dispatch is never blocked.

use std::collections::BTreeMap;

use landfall_model::time::Moment;
use sqlx::AnyConnection;

use crate::{LastKeys, ReleaseKey, Result, RunKey, Store, Term};

/// Records that ended or were written before these times are deleted.
#[derive(Clone, Copy, Debug)]
pub struct Cutoffs {
    /// Runs and their records, incidents, imported attempts, and unused releases.
    pub history: Moment,
    /// Logs, log matches, diagnoses, previews and artifacts.
    pub logs: Moment,
    /// Test runs, replies, idempotency keys, expired boosts, gone workers and unreferenced files.
    pub transient: Moment,
}

const RUN_BATCH_SIZE: u32 = 20;
const BATCH_SIZE: u32 = 500;

impl Store {
    /// Deletes one batch, and returns whether there may be more.
    pub async fn prune(&self, term: Term, cutoffs: Cutoffs) -> Result<bool> {
        let Cutoffs { history, logs, transient } = cutoffs;
        let mut transaction = self.begin_renewing(term, LastKeys::default(), false).await?;
        let text = "SELECT id FROM runs WHERE ended_at < $1
                    UNION
                    SELECT id FROM runs WHERE ended_at < $2 AND origin = 'test'
                        AND release IN (SELECT id FROM releases WHERE draft = 1)
                    LIMIT $3";
        let runs: Vec<(RunKey,)> =
            sql!(text, history, transient, RUN_BATCH_SIZE).all(&mut *transaction).await?;
        for &(run,) in &runs {
            let text = "UPDATE workflows SET pruned_through = runs.tick FROM runs
                        WHERE runs.id = $1 AND runs.workflow = name AND runs.origin <> 'test'
                          AND (pruned_through IS NULL OR pruned_through < runs.tick)";
            sql!(text, run).run(&mut *transaction).await?;
            remove_run(&mut transaction, run).await?;
        }
        let mut removed = runs.len() as u64;
        for (table, key, age, cutoff) in [
            ("logs", "attempt, start", "written_at", logs),
            ("previews", "attempt", "written_at", logs),
            ("artifacts", "attempt, name", "written_at", logs),
            ("diagnoses", "attempt", "written_at", logs),
            ("log_matches", "attempt, rule", "written_at", logs),
            (
                "imported_attempts",
                "workflow, scheduled_at, run, task, attempt",
                "imported_at",
                history,
            ),
            ("repairs", "run, task", "made_at", history),
            ("job_runs", "id", "heard_at", history),
            ("lineage_outbox", "id", "at", logs),
            ("peaks", "workflow, task", "noted_at", history),
            ("replies", "id", "written_at", transient),
            ("idempotency_keys", "id", "created_at", transient),
            ("dry_runs", "request", "written_at", transient),
            ("boosts", "workflow, task", "until", transient),
        ] {
            let text = format!(
                "DELETE FROM {table}
                 WHERE ({key}) IN (SELECT {key} FROM {table} WHERE {age} < $1 LIMIT $2)"
            );
            removed += sql!(text, cutoff, BATCH_SIZE).run(&mut *transaction).await?;
        }
        removed +=
            crate::events::prune(&mut transaction, history.min(transient), BATCH_SIZE).await?;
        // The newest incident stays, so that its id is never used again.
        let text = "DELETE FROM incidents WHERE id IN (
                        SELECT id FROM incidents
                        WHERE closed_at < $1 AND id < (SELECT max(id) FROM incidents) LIMIT $2)";
        removed += sql!(text, history, RUN_BATCH_SIZE).run(&mut *transaction).await?;
        if removed == 0 {
            remove_unused(&mut transaction, cutoffs).await?;
        }
        transaction.commit().await?;
        Ok(removed > 0)
    }
}

pub(crate) async fn remove_run(connection: &mut AnyConnection, run: RunKey) -> Result<u64> {
    for text in [
        "DELETE FROM rerun_edges WHERE run = $1",
        "DELETE FROM test_inputs WHERE run = $1",
        "DELETE FROM backfill_undos WHERE run = $1",
        "DELETE FROM backfill_results WHERE run = $1",
        "DELETE FROM logs WHERE attempt IN (SELECT id FROM attempts WHERE run = $1)",
        "DELETE FROM previews WHERE attempt IN (SELECT id FROM attempts WHERE run = $1)",
        "DELETE FROM artifacts WHERE attempt IN (SELECT id FROM attempts WHERE run = $1)",
        "DELETE FROM volume_anomalies WHERE attempt IN (SELECT id FROM attempts WHERE run = $1)",
        "DELETE FROM marks WHERE run = $1 AND (workflow = '' OR EXISTS (
             SELECT 1 FROM marks later
             WHERE later.workflow = marks.workflow AND later.task = marks.task AND later.tick > marks.tick))",
        "DELETE FROM attempts WHERE run = $1",
        "DELETE FROM instances WHERE run = $1",
    ] {
        sql!(text, run).run(&mut *connection).await?;
    }
    sql!("DELETE FROM runs WHERE id = $1", run).run(connection).await
}

/// Deletes unused records. A published release is deleted only when its successor is also past
/// retention and no remaining release uses one of its workflows.
async fn remove_unused(connection: &mut AnyConnection, cutoffs: Cutoffs) -> Result<()> {
    let text = "SELECT id FROM releases old
                WHERE NOT EXISTS (SELECT 1 FROM runs WHERE release = old.id)
                  AND CASE WHEN draft = 1 THEN created_at < $2
                           ELSE EXISTS (SELECT 1 FROM releases newer
                                        WHERE newer.id > old.id AND newer.draft = 0
                                          AND newer.created_at < $1) END";
    let unused: Vec<(ReleaseKey,)> =
        sql!(text, cutoffs.history, cutoffs.transient).all(&mut *connection).await?;
    let text = "SELECT id, kept FROM releases WHERE kept <> '{}'";
    let mut referrers: Vec<(_, BTreeMap<String, ReleaseKey>)> =
        sql!(text).all(&mut *connection).await?;
    referrers.retain(|(id, _)| !unused.contains(&(*id,)));
    for (release,) in unused {
        if !referrers.iter().any(|(_, kept)| kept.values().any(|&id| id == release)) {
            let files = sql!("DELETE FROM release_files WHERE release = $1", release);
            files.run(&mut *connection).await?;
            sql!("DELETE FROM releases WHERE id = $1", release).run(&mut *connection).await?;
        }
    }
    let text = "DELETE FROM backfills
                WHERE created_at < $1
                  AND NOT EXISTS (SELECT 1 FROM runs WHERE backfill = backfills.id)
                  AND NOT EXISTS (SELECT 1 FROM backfill_results WHERE backfill = backfills.id)";
    sql!(text, cutoffs.history).run(&mut *connection).await?;
    let text = "DELETE FROM workers
                WHERE state IN ('stopped', 'lost')
                  AND heard_at < CASE WHEN drained_by IS NULL THEN $2 ELSE $1 END";
    sql!(text, cutoffs.history, cutoffs.transient).run(&mut *connection).await?;
    let text = "DELETE FROM blobs
                WHERE staged_at < $1
                  AND NOT EXISTS (SELECT 1 FROM release_files WHERE digest = blobs.digest)";
    sql!(text, cutoffs.transient).run(connection).await.map(drop)
}
