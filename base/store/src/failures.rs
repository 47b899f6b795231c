//! Recent failures, SLA misses and skipped ticks, for alert rules. Test runs are excluded.

use landfall_model::state::{AttemptStatus, InstanceState};
use landfall_model::time::Moment;

use crate::workflows::IS_WAIVED;
use crate::{Origin, Result, RunKey, Store};

record! {
    /// An instance that has failed permanently, or is blocked or cancelled.
    pub struct FailedInstance {
        pub run: RunKey,
        pub workflow: String,
        pub tick: Moment,
        pub origin: Origin,
        pub is_backfill: bool,
        pub task: String,
        pub position: u32,
        pub owner: Option<String>,
        /// `task` in the same run, or `workflow/task`.
        pub upstream: Vec<String>,
        pub state: InstanceState,
        pub ended_at: Moment,
        pub attempts: u32,
        /// This and the following fields describe the last attempt of a failed instance, if any.
        pub status: Option<AttemptStatus>,
        pub message: Option<String>,
        pub rule: Option<String>,
        pub diagnosis: Option<String>,
        pub remedy: Option<String>,
        pub excerpt: Option<String>,
    }
}

record! {
    /// An SLA whose instance had not succeeded by its deadline.
    pub struct SlaMiss {
        pub run: RunKey,
        pub workflow: String,
        pub tick: Moment,
        pub origin: Origin,
        pub run_created_at: Moment,
        pub cause_tick: Option<Moment>,
        pub task: String,
        pub position: u32,
        pub owner: Option<String>,
        pub deadline: Moment,
        /// When the instance first succeeded.
        pub landed_at: Option<Moment>,
    }
}

record! {
    /// A count of one worker's lost attempts.
    pub struct WorkerLosses {
        pub worker: String,
        pub attempts: u64,
        pub last_at: Moment,
    }
}

record! {
    /// The ticks of a workflow that were skipped together, for one owner of its tasks.
    pub struct SkippedTicks {
        pub workflow: String,
        pub owner: Option<String>,
        pub at: Moment,
        /// The first of that owner's tasks by name.
        pub task: String,
        /// The start of the first tick's period.
        pub period_start: Moment,
        pub first_run: RunKey,
        pub last_tick: Moment,
        pub ticks: u64,
        pub slas: u64,
    }
}

const FAILED_SINCE: &str = "i.state IN ('blocked', 'cancelled', 'failed') AND i.ended_at >= $1";

impl Store {
    /// Returns failed, blocked and cancelled instances that ended from `since` to `until`.
    pub async fn failed_instances(
        &self,
        since: Moment,
        until: Moment,
    ) -> Result<Vec<FailedInstance>> {
        let text = format!(
            "SELECT i.run, r.workflow, r.tick, r.origin,
                    CAST(CASE WHEN r.backfill IS NULL THEN 0 ELSE 1 END AS BIGINT),
                    i.task, i.position, i.owner, i.upstream, i.state, i.ended_at, i.attempts,
                    a.status, a.message, d.rule, d.summary, d.remedy, d.excerpt
             FROM instances i
             CROSS JOIN runs r
             LEFT JOIN attempts a ON i.state = 'failed'
                                 AND a.run = i.run AND a.task = i.task AND a.number = i.attempts
             LEFT JOIN diagnoses d ON d.attempt = a.id
             WHERE {FAILED_SINCE} AND i.ended_at <= $2 AND r.id = i.run AND r.origin <> 'test'
             ORDER BY i.ended_at, i.run, i.position"
        );
        sql!(text, since, until).all(&self.reader).await
    }

    /// Returns the latest successful tick of each task that failed since `since` and recovered.
    pub async fn later_successes(&self, since: Moment) -> Result<Vec<(String, String, Moment)>> {
        let text = format!(
            "SELECT workflow, task, (
                 SELECT later.tick FROM runs later
                 WHERE later.workflow = troubled.workflow AND later.tick > troubled.tick
                   AND later.origin <> 'test' AND EXISTS (
                       SELECT 1 FROM instances
                       WHERE run = later.id AND task = troubled.task AND state = 'success')
                 ORDER BY later.tick DESC LIMIT 1)
             FROM (SELECT r.workflow, i.task, min(r.tick) AS tick
                   FROM instances i CROSS JOIN runs r
                   WHERE {FAILED_SINCE} AND r.id = i.run AND r.backfill IS NULL
                   GROUP BY r.workflow, i.task) troubled"
        );
        let all: Vec<(_, _, Option<Moment>)> = sql!(text, since).all(&self.reader).await?;
        Ok(all.into_iter().filter_map(|(workflow, task, at)| Some((workflow, task, at?))).collect())
    }

    /// Returns missed SLAs due in `[since, now)`, and older ones whose runs were created since.
    /// Excludes skipped instances, backfills and the ticks in [`Self::skipped_ticks`].
    pub async fn sla_misses(&self, since: Moment, now: Moment) -> Result<Vec<SlaMiss>> {
        let text = format!(
            "
            SELECT * FROM (
                SELECT i.run, r.workflow, r.tick, r.origin, r.created_at, r.cause_tick,
                       i.task, i.position, i.owner, i.deadline,
                       coalesce(o.landed_at, CASE WHEN i.state = 'success' THEN i.ended_at END)
                           AS landed_at
                FROM (SELECT run, task FROM instances WHERE deadline >= $1 AND deadline < $2
                      UNION ALL
                      SELECT run, task FROM runs CROSS JOIN instances
                      WHERE created_at >= $1 AND coalesce(cause_tick, tick) < $1 AND backfill IS NULL
                        AND run = id AND deadline < $1) due
                CROSS JOIN instances i
                CROSS JOIN runs r
                LEFT JOIN sla_outcomes o ON o.run = i.run AND o.task = i.task
                WHERE i.run = due.run AND i.task = due.task AND r.id = i.run
                  AND i.state NOT IN ('skipped', 'passed_over')
                  AND r.origin <> 'test' AND r.backfill IS NULL AND NOT {IS_WAIVED}) promised
            WHERE landed_at IS NULL OR landed_at > deadline"
        );
        sql!(text, since, now).all(&self.reader).await
    }

    /// Returns ticks skipped since `since` and still not run, by workflow, owner and time. Includes
    /// only workflows that skipped one since `recent_since`.
    pub async fn skipped_ticks(
        &self,
        since: Moment,
        recent_since: Moment,
    ) -> Result<Vec<SkippedTicks>> {
        let text = format!(
            "
            SELECT r.workflow, i.owner, r.created_at, min(i.task), min(r.period_start),
                   min(r.id), max(r.tick), count(DISTINCT r.id),
                   count(CASE WHEN NOT {IS_WAIVED} THEN i.deadline END)
            FROM runs r CROSS JOIN instances i
            WHERE r.state = 'passed_over' AND r.created_at >= $1 AND i.run = r.id
              AND r.workflow IN (SELECT workflow FROM runs
                                 WHERE state = 'passed_over' AND created_at >= $2)
            GROUP BY r.workflow, i.owner, r.created_at
            ORDER BY r.workflow, i.owner, r.created_at"
        );
        sql!(text, since, recent_since).all(&self.reader).await
    }

    pub async fn worker_losses(&self, since: Moment) -> Result<Vec<WorkerLosses>> {
        let text = "SELECT worker, count(*), max(a.ended_at)
                    FROM attempts a CROSS JOIN runs r
                    WHERE status IN ('failed', 'timed_out', 'lost') AND a.ended_at >= $1
                      AND status = 'lost' AND r.id = a.run AND r.origin <> 'test'
                    GROUP BY worker";
        sql!(text, since).all(&self.reader).await
    }
}
