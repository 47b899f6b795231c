//! The predictor's training history: Landfall's own attempts, and imported ones.

use std::collections::{BTreeMap, HashSet};

use futures_util::{Stream, StreamExt as _, TryStreamExt as _};
use landfall_model::state::AttemptStatus;
use landfall_model::time::Moment;

use crate::field::Bind as _;
use crate::statement::insert_with;
use crate::{Rename, Result, Store};

record! {
    /// A row of a history file.
    pub struct PastAttempt {
        pub workflow: String,
        pub task: String,
        /// The run's id. For an imported attempt it may be any text, or empty.
        pub run: String,
        pub scheduled_at: Moment,
        /// Starts at 1.
        pub attempt: u32,
        pub ready_at: Option<Moment>,
        pub started_at: Option<Moment>,
        pub ended_at: Option<Moment>,
        /// False if only a duration was recorded. `started_at` is then just the tick.
        pub timed: bool,
        pub status: AttemptStatus,
        /// `task` in the same run, or `workflow/task`.
        pub upstream: Vec<String>,
        pub pool: Option<String>,
        pub deadline: Option<Moment>,
        /// Raw values, keyed by the column name after `feature.`.
        pub features: BTreeMap<String, String>,
        /// In bytes.
        pub peak_memory: Option<u64>,
        pub row_count: Option<u64>,
    }
}

/// Small enough that an import never blocks the leader's writes for long.
const IMPORT_BATCH_SIZE: usize = 2048;

/// A sensor between two polls is still running. An observed task that skipped itself has a cancelled
/// attempt if it was seen running.
const OWN_ATTEMPTS: &str = "
    SELECT r.workflow, a.task, CAST(r.id AS TEXT), r.tick, a.number, a.ready_at, a.started_at,
           CASE WHEN a.status <> 'deferred' OR i.state <> 'waiting' THEN a.ended_at END,
           CAST(1 AS BIGINT),
           CASE WHEN a.status = 'timed_out' THEN 'failed'
                WHEN a.status = 'deferred' AND i.state = 'waiting' THEN 'running'
                WHEN a.status IN ('deferred', 'lost') THEN 'cancelled'
                WHEN a.status = 'cancelled' AND a.number = i.attempts AND i.state = 'skipped'
                     AND r.source IS NOT NULL THEN 'skipped'
                ELSE a.status END,
           i.upstream, i.pool, i.deadline, a.features, a.peak_memory, a.row_count
    FROM attempts a
    JOIN runs r ON r.id = a.run
    JOIN instances i ON i.run = a.run AND i.task = a.task
    WHERE r.origin <> 'test' AND (a.ended_at >= $1 OR a.ended_at IS NULL)";

/// Instances that ended without an attempt, so that every upstream of an attempt has a row.
const OWN_UNATTEMPTED: &str = "
    SELECT r.workflow, i.task, CAST(r.id AS TEXT), r.tick, CAST(1 AS BIGINT), i.ended_at,
           i.ended_at, i.ended_at, CAST(1 AS BIGINT),
           CASE WHEN i.state IN ('success', 'skipped') THEN 'skipped' ELSE 'cancelled' END,
           i.upstream, i.pool, i.deadline, CAST('{}' AS TEXT), CAST(NULL AS BIGINT),
           CAST(NULL AS BIGINT)
    FROM runs r
    JOIN instances i ON i.run = r.id
    WHERE r.origin <> 'test' AND (r.ended_at >= $1 OR r.ended_at IS NULL)
      AND r.state <> 'passed_over' AND i.attempts = 0 AND i.ended_at >= $1";

impl Store {
    /// Streams past attempts under their current names, unordered and without test runs. `since`
    /// keeps only attempts that are running, or ended or were imported since then.
    pub async fn past_attempts(
        &self,
        since: Option<Moment>,
    ) -> Result<impl Stream<Item = Result<PastAttempt>>> {
        let since = since.unwrap_or(Moment(i64::MIN));
        let renames = self.renames().await?;
        let own = sql!(OWN_ATTEMPTS, since).stream(self);
        let own = own.chain(sql!(OWN_UNATTEMPTED, since).stream(self));
        let imported = sql!("FROM imported_attempts WHERE imported_at >= $1", since);
        let imported = imported.selecting::<PastAttempt>().stream(self);
        let all = own
            .map_ok(|attempt| (attempt, true))
            .chain(imported.map_ok(|attempt| (attempt, false)));
        Ok(all.map_ok(move |(attempt, own)| renamed(attempt, own, &renames)))
    }

    /// Like [`Self::past_attempts`], for the runs that tick in `from..to`. Each attempt comes with
    /// whether Landfall ran or observed it.
    pub async fn attempts_ticking(
        &self,
        from: Moment,
        to: Moment,
    ) -> Result<impl Stream<Item = Result<(PastAttempt, bool)>>> {
        let renames = self.renames().await?;
        let own = |text: &str| {
            let text = format!("{text} AND r.tick >= $1 AND r.tick < $2");
            sql!(text, from, to).stream(self).map_ok(|attempt| (attempt, true))
        };
        let text = "FROM imported_attempts WHERE scheduled_at >= $1 AND scheduled_at < $2";
        let imported = sql!(text, from, to).selecting::<PastAttempt>().stream(self);
        let all = own(OWN_ATTEMPTS).chain(own(OWN_UNATTEMPTED));
        let all = all.chain(imported.map_ok(|attempt| (attempt, false)));
        Ok(all.map_ok(move |(attempt, own)| (renamed(attempt, own, &renames), own)))
    }

    /// Among the attempts that tick in `from..to`, returns the tick of the one that has `later`
    /// others after it.
    pub async fn tick_of_attempt(
        &self,
        from: Moment,
        to: Moment,
        later: u32,
    ) -> Result<Option<Moment>> {
        let text = "SELECT tick
                    FROM (SELECT r.tick FROM runs r JOIN attempts a ON a.run = r.id
                          UNION ALL SELECT scheduled_at FROM imported_attempts) ticks
                    WHERE tick >= $1 AND tick < $2 ORDER BY tick DESC LIMIT 1 OFFSET $3";
        Ok(sql!(text, from, to, later).first(&self.reader).await?.map(|(tick,)| tick))
    }

    /// Returns the last end of an attempt, or the last deadline of an outcome if that is later.
    pub async fn last_activity(&self) -> Result<Option<Moment>> {
        let text = "SELECT max(at) FROM (SELECT max(ended_at) AS at FROM attempts
                                         UNION ALL SELECT max(ended_at) FROM imported_attempts
                                         UNION ALL SELECT max(deadline) FROM sla_outcomes) times";
        Ok(sql!(text).one::<(Option<Moment>,)>(&self.reader).await?.0)
    }

    /// Returns counts that change whenever an outcome is recorded or lands.
    pub async fn outcome_counts(&self) -> Result<(u64, u64)> {
        sql!("SELECT count(*), count(landed_at) FROM sla_outcomes").one(&self.reader).await
    }

    /// Inserts new attempts, completes unfinished ones, and returns the total. Skips rows that this
    /// store exported or observed.
    pub async fn import(&self, attempts: &[PastAttempt], now: Moment) -> Result<u64> {
        let text = "SELECT workflow, tick, CAST(id AS TEXT) FROM runs";
        let own: Vec<(String, Moment, String)> = sql!(text).all(&self.reader).await?;
        let text = "SELECT workflow, external_id FROM runs WHERE external_id IS NOT NULL";
        let observed: Vec<(String, String)> = sql!(text).all(&self.reader).await?;
        let observed: HashSet<_> = observed.iter().map(|(name, run)| (name, run)).collect();
        let own: HashSet<_> = own.iter().map(|(name, tick, run)| (name, *tick, run)).collect();
        let mut seen = HashSet::new();
        let new = attempts.iter().filter(|attempt| {
            let run = (&attempt.workflow, attempt.scheduled_at, &attempt.run);
            !own.contains(&run)
                && !observed.contains(&(&attempt.workflow, &attempt.run))
                && seen.insert((run, &attempt.task, attempt.attempt))
        });
        let new: Vec<&PastAttempt> = new.collect();
        let conflict = "ON CONFLICT (workflow, scheduled_at, run, task, attempt) DO UPDATE
                        SET started_at = excluded.started_at, ended_at = excluded.ended_at,
                            status = excluded.status, row_count = excluded.row_count,
                            imported_at = excluded.imported_at
                        WHERE imported_attempts.ended_at IS NULL AND excluded.ended_at IS NOT NULL";
        let mut added = 0;
        for group in new.chunks(IMPORT_BATCH_SIZE) {
            let mut transaction = self.begin().await?;
            // Timestamps increase strictly, so a service that trained mid-import sees new rows.
            let query = sql!("SELECT max(imported_at) FROM imported_attempts");
            let (last,): (Option<Moment>,) = query.one(&mut *transaction).await?;
            let at = last.map_or(now, |last| now.max(Moment(last.0 + 1)));
            let stamp = [("imported_at", at.value())];
            let table = "imported_attempts";
            added += insert_with::<PastAttempt>(&mut transaction, table, group, &stamp, conflict)
                .await?;
            transaction.commit().await?;
        }
        Ok(added)
    }
}

/// Landfall's own rows were renamed in place, except for tasks that moved to another workflow.
fn renamed(mut attempt: PastAttempt, own: bool, renames: &[Rename]) -> PastAttempt {
    if renames.is_empty() {
        return attempt;
    }
    let first_workflow = attempt.workflow.clone();
    for rename in renames.iter().filter(|rename| !own || rename.moves_task()) {
        rename.apply(&mut attempt.workflow, &mut attempt.task);
    }
    for upstream in &mut attempt.upstream {
        let qualified = upstream.split_once('/');
        let (workflow, task) = qualified.unwrap_or((&first_workflow, upstream));
        let (mut workflow, mut task) = (workflow.to_owned(), task.to_owned());
        renames.iter().for_each(|rename| rename.apply(&mut workflow, &mut task));
        *upstream = match qualified.is_none() && workflow == attempt.workflow {
            true => task,
            false => format!("{workflow}/{task}"),
        };
    }
    attempt
}
