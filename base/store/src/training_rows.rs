//! Recently ended attempts, and skips, in the order in which the predictor
//! trains on them.

use std::collections::{BTreeMap, VecDeque};

use futures_util::{Stream, StreamExt as _, TryStreamExt as _, stream};
use landfall_model::state::AttemptStatus;
use landfall_model::time::{Millis, Moment};

use crate::field::from_json;
use crate::{Result, RunKey, Store, StoreError};

record! {
    pub struct TrainingRow {
        pub workflow: String,
        pub task: String,
        pub scheduled_at: Moment,
        /// The id of a run of Landfall's own, or the label of an imported one.
        pub run: String,
        pub imported: bool,
        pub started_at: Moment,
        pub ended_at: Moment,
        pub status: AttemptStatus,
        pub features: BTreeMap<String, String>,
        /// In bytes.
        pub peak_memory: Option<u64>,
        /// The time from ready to started. `None` for imported attempts.
        pub start_delay: Option<Millis>,
    }
}

record! {
    /// A Landfall run, or all imported attempts of one tick.
    struct PastRun {
        pub id: Option<RunKey>,
        pub workflow: String,
        pub tick: Moment,
        /// A lower bound on the end times of the run's attempts.
        pub since: Moment,
    }
}

/// Run label (if imported), task, start, end, status, features, peak memory and start delay.
type PackedAttempt =
    (Option<String>, String, i64, i64, AttemptStatus, String, Option<u64>, Option<i64>);

const RUN_BATCH_SIZE: usize = 64;

/// SQL for the status of attempt `a`, as history records it.
const STATUS: &str = "CASE a.status WHEN 'timed_out' THEN 'failed' WHEN 'lost' THEN 'cancelled'
                                    ELSE a.status END";

/// SQL for whether attempt `a` is learned. Only a sensor's last poll shows how long it waited.
const IS_OVER: &str = "a.status <> 'deferred'";

/// SQL for whether instance `i` was skipped. One that an observed run left out has a `not_before`.
const IS_SKIP: &str = "i.state = 'skipped' AND i.not_before IS NULL";

const LATEST_RUNS: &str = "
    FROM (SELECT id, workflow, tick, coalesce(started_at, created_at) AS since,
                 row_number() OVER (PARTITION BY workflow ORDER BY id DESC) AS age
          FROM runs WHERE origin <> 'test' AND state <> 'passed_over'
          UNION ALL
          SELECT NULL, workflow, scheduled_at, min(ended_at),
                 row_number() OVER (PARTITION BY workflow ORDER BY scheduled_at DESC)
          FROM imported_attempts GROUP BY workflow, scheduled_at) past
    WHERE age <= $1 AND since <= $2
    ORDER BY since";

impl Store {
    /// Streams the attempts that ended by `until` in each workflow's latest `runs` runs and as many
    /// imported ones, under current names and without test runs.
    ///
    /// Runs are read in batches, so the database sorts no attempts and keeps pace with the caller.
    pub async fn training_rows(
        &self,
        runs: u32,
        until: Moment,
    ) -> Result<impl Stream<Item = Result<TrainingRow>>> {
        let renames = self.renames().await?;
        let unread = sql!(LATEST_RUNS, runs, until).selecting::<PastRun>().stream(self);
        let unread: VecDeque<PastRun> = unread.try_collect().await?;
        let by_end = BTreeMap::<Moment, Vec<TrainingRow>>::new();
        let batches =
            stream::try_unfold((unread, by_end), move |(mut unread, mut by_end)| async move {
                if unread.is_empty() {
                    return Ok::<_, StoreError>(None);
                }
                for row in self.read_training_batch(&next_batch(&mut unread), until).await? {
                    by_end.entry(row.ended_at).or_default().push(row);
                }
                let later = unread.front().map(|next| by_end.split_off(&next.since));
                let ready = by_end.into_values().flat_map(|mut tied| {
                    tied.sort_by(|a, b| (&a.workflow, &a.task).cmp(&(&b.workflow, &b.task)));
                    tied
                });
                Ok(Some((
                    stream::iter(ready).map(Ok::<_, StoreError>),
                    (unread, later.unwrap_or_default()),
                )))
            });
        Ok(batches.try_flatten().map_ok(move |mut row: TrainingRow| {
            for rename in renames.iter().filter(|rename| row.imported || rename.moves_task()) {
                rename.apply(&mut row.workflow, &mut row.task);
            }
            row
        }))
    }

    /// Reads each run's attempts as one JSON value, which costs the driver a tenth as much as rows.
    async fn read_training_batch(
        &self,
        runs: &[PastRun],
        until: Moment,
    ) -> Result<Vec<TrainingRow>> {
        let (all, each) = match self.embedded {
            true => ("json_group_array", "json_array"),
            false => ("json_agg", "json_build_array"),
        };
        // `+ 0` avoids the `ended_at` index.
        let text = format!(
            "SELECT column1, CAST(CASE WHEN column2 IS NULL
                 THEN (SELECT {all}({each}(run, task, started_at, ended_at, status, features,
                                           peak_memory, NULL))
                       FROM imported_attempts
                       WHERE workflow = column3 AND scheduled_at = column4 AND ended_at <= $1)
                 ELSE (SELECT {all}({each}(NULL, task, started_at, ended_at, {STATUS}, features,
                                           peak_memory, started_at - ready_at))
                       FROM attempts a
                       WHERE run = column2 AND ended_at + 0 <= $1 AND {IS_OVER}) END AS TEXT),
                 CAST((SELECT {all}({each}(NULL, i.task, i.ended_at, i.ended_at, i.state, '{{}}',
                                           NULL, NULL))
                       FROM runs r CROSS JOIN instances i
                       WHERE r.id = CAST(column2 AS BIGINT) AND i.run = r.id AND i.ended_at <= $1
                         AND {IS_SKIP}) AS TEXT)
             FROM (VALUES"
        );
        let query = runs.iter().zip(0_u32..).fold(sql!(text, until), |query, (run, index)| {
            let query = query.then(if index == 0 { "(?," } else { ", (?," }, index);
            query.then("?,", run.id).then("?,", &run.workflow).then("?)", run.tick)
        });
        let rows: Vec<(u32, Option<String>, Option<String>)> =
            query.followed_by(") wanted").all(&self.reader).await?;
        let mut training_rows = Vec::new();
        let lists = rows.into_iter().flat_map(|(index, attempts, skips)| {
            attempts.into_iter().chain(skips).map(move |packed| (&runs[index as usize], packed))
        });
        for (run, packed) in lists {
            let attempts: Vec<PackedAttempt> = from_json(packed)?;
            for (label, task, start, end, status, features, peak_memory, delay) in attempts {
                training_rows.push(TrainingRow {
                    workflow: run.workflow.clone(),
                    task,
                    scheduled_at: run.tick,
                    run: run.id.map(|id| id.to_string()).or(label).unwrap_or_default(),
                    imported: run.id.is_none(),
                    started_at: Moment(start),
                    ended_at: Moment(end),
                    status,
                    features: from_json(features)?,
                    peak_memory,
                    start_delay: delay.map(Millis),
                });
            }
        }
        Ok(training_rows)
    }

    /// Returns the rows, other than imported ones, that ended in `(since, until]`.
    pub async fn new_training_rows(
        &self,
        since: Moment,
        until: Moment,
    ) -> Result<Vec<TrainingRow>> {
        let text = format!(
            "SELECT r.workflow, a.task, r.tick, CAST(r.id AS TEXT), CAST(0 AS BIGINT), a.started_at,
                    a.ended_at, {STATUS}, a.features, a.peak_memory, a.started_at - a.ready_at
             FROM attempts a JOIN runs r ON r.id = a.run
             WHERE a.ended_at > $1 AND a.ended_at <= $2 AND r.origin <> 'test' AND {IS_OVER}
             UNION ALL
             SELECT r.workflow, i.task, r.tick, CAST(r.id AS TEXT), CAST(0 AS BIGINT), i.ended_at,
                    i.ended_at, i.state, CAST('{{}}' AS TEXT), CAST(NULL AS BIGINT),
                    CAST(NULL AS BIGINT)
             FROM runs r CROSS JOIN instances i
             WHERE r.id IN (SELECT id FROM runs WHERE ended_at IS NULL
                            UNION SELECT id FROM runs WHERE ended_at > $1)
               AND i.run = r.id AND i.ended_at > $1 AND i.ended_at <= $2 AND {IS_SKIP}
             ORDER BY 7, 1, 2"
        );
        sql!(text, since, until).all(&self.reader).await
    }

    /// Returns the id, start and end of the last attempt that had ended by `until`.
    pub async fn last_attempt_ended_by(
        &self,
        until: Moment,
    ) -> Result<Option<(i64, Moment, Moment)>> {
        let text = "SELECT id, started_at, ended_at FROM attempts WHERE ended_at <= $1
                    ORDER BY ended_at DESC, id DESC LIMIT 1";
        sql!(text, until).first(&self.reader).await
    }

    /// When rows were last imported, or a source last reported attempts that had ended long before.
    pub async fn last_import(&self) -> Result<Option<Moment>> {
        let text = "SELECT max(at) FROM (SELECT max(imported_at) AS at FROM imported_attempts
                                         UNION ALL SELECT max(backdated_at) FROM sources) times";
        let (last,) = sql!(text).one(&self.reader).await?;
        Ok(last)
    }
}

/// Takes at most one run per workflow, so a batch has no more tasks than the project.
fn next_batch(unread: &mut VecDeque<PastRun>) -> Vec<PastRun> {
    let mut runs = Vec::<PastRun>::new();
    while runs.len() < RUN_BATCH_SIZE
        && let Some(run) =
            unread.pop_front_if(|next| runs.iter().all(|run| run.workflow != next.workflow))
    {
        runs.push(run);
    }
    runs
}
