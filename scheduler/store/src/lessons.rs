//! The recent attempts that have ended, in the order in which the predictor learns from them.

use std::collections::{BTreeMap, VecDeque};

use futures_util::{Stream, StreamExt as _, TryStreamExt as _, stream};
use landfall_scheduler::time::{Millis, Moment};

use crate::field::from_json;
use crate::{PastStatus, Result, RunKey, Store, StoreError};

record! {
    pub struct Lesson {
        pub workflow: String,
        pub task: String,
        pub scheduled_at: Moment,
        /// The id of a run of Landfall's own, or the label of an imported one.
        pub run: String,
        pub imported: bool,
        pub started_at: Moment,
        pub ended_at: Moment,
        pub status: PastStatus,
        pub features: BTreeMap<String, String>,
        /// In bytes.
        pub peak_memory: Option<u64>,
        /// From when it was ready to its start. `None` if it was imported.
        pub start_delay: Option<Millis>,
    }
}

record! {
    /// One of Landfall's own runs, or all that was imported for one tick.
    struct PastRun {
        pub id: Option<RunKey>,
        pub workflow: String,
        pub tick: Moment,
        /// None of its attempts ended earlier.
        pub since: Moment,
    }
}

/// An attempt as [`Store::attempts_of`] packs it: its run's label if it was imported, task, start,
/// end, status, features, peak memory and start delay.
type Packed = (Option<String>, String, i64, i64, PastStatus, String, Option<u64>, Option<i64>);

const RUNS_AT_ONCE: usize = 64;

/// Of an attempt `a`.
const STATUS: &str = "CASE a.status WHEN 'timed_out' THEN 'failed' WHEN 'lost' THEN 'cancelled'
                                    WHEN 'deferred' THEN 'cancelled' ELSE a.status END";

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
    /// Those of each workflow's latest `runs` runs, and as many imported ones, that had ended by
    /// `until`. They have today's names. Test runs are left out.
    ///
    /// A few runs are read at a time, so the database sorts no attempts and works no faster than
    /// the caller.
    pub async fn lessons(
        &self,
        runs: u32,
        until: Moment,
    ) -> Result<impl Stream<Item = Result<Lesson>>> {
        let renames = self.renames().await?;
        let unread = sql!(LATEST_RUNS, runs, until).selecting::<PastRun>().stream(self);
        let unread: VecDeque<PastRun> = unread.try_collect().await?;
        let by_end = BTreeMap::<Moment, Vec<Lesson>>::new();
        let portions =
            stream::try_unfold((unread, by_end), move |(mut unread, mut by_end)| async move {
                if unread.is_empty() {
                    return Ok::<_, StoreError>(None);
                }
                for lesson in self.attempts_of(&portion(&mut unread), until).await? {
                    by_end.entry(lesson.ended_at).or_default().push(lesson);
                }
                let later = unread.front().map(|next| by_end.split_off(&next.since));
                let ready = by_end.into_values().flat_map(|mut level| {
                    level.sort_by(|a, b| (&a.workflow, &a.task).cmp(&(&b.workflow, &b.task)));
                    level
                });
                Ok(Some((
                    stream::iter(ready).map(Ok::<_, StoreError>),
                    (unread, later.unwrap_or_default()),
                )))
            });
        Ok(portions.try_flatten().map_ok(move |mut lesson: Lesson| {
            for rename in renames.iter().filter(|rename| lesson.imported || rename.moves_task()) {
                rename.apply(&mut lesson.workflow, &mut lesson.task);
            }
            lesson
        }))
    }

    /// Each run's come as one JSON value, since a row costs the driver ten times as much.
    async fn attempts_of(&self, runs: &[PastRun], until: Moment) -> Result<Vec<Lesson>> {
        let (all, each) = match self.embedded {
            true => ("json_group_array", "json_array"),
            false => ("json_agg", "json_build_array"),
        };
        // `+ 0` keeps it off the index of ends.
        let text = format!(
            "SELECT column1, CAST(CASE WHEN column2 IS NULL
                 THEN (SELECT {all}({each}(run, task, started_at, ended_at, status, features,
                                           peak_memory, NULL))
                       FROM imported_attempts
                       WHERE workflow = column3 AND scheduled_at = column4 AND ended_at <= $1)
                 ELSE (SELECT {all}({each}(NULL, task, started_at, ended_at, {STATUS}, features,
                                           peak_memory, started_at - ready_at))
                       FROM attempts a WHERE run = column2 AND ended_at + 0 <= $1) END AS TEXT)
             FROM (VALUES"
        );
        let query = runs.iter().zip(0_u32..).fold(sql!(text, until), |query, (run, place)| {
            let query = query.then(if place == 0 { "(?," } else { ", (?," }, place);
            query.then("?,", run.id).then("?,", &run.workflow).then("?)", run.tick)
        });
        let rows: Vec<(u32, Option<String>)> =
            query.followed_by(") wanted").all(&self.reader).await?;
        let mut lessons = Vec::new();
        for (run, packed) in rows.into_iter().map(|(place, it)| (&runs[place as usize], it)) {
            let attempts: Vec<Packed> = packed.map(from_json).transpose()?.unwrap_or_default();
            for (label, task, start, end, status, features, peak_memory, delay) in attempts {
                lessons.push(Lesson {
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
        Ok(lessons)
    }

    /// Those of Landfall's own that ended after `since`, up to and including `until`.
    pub async fn new_lessons(&self, since: Moment, until: Moment) -> Result<Vec<Lesson>> {
        let text = format!(
            "SELECT r.workflow, a.task, r.tick, CAST(r.id AS TEXT), CAST(0 AS BIGINT), a.started_at,
                    a.ended_at, {STATUS}, a.features, a.peak_memory, a.started_at - a.ready_at
             FROM attempts a JOIN runs r ON r.id = a.run
             WHERE a.ended_at > $1 AND a.ended_at <= $2 AND r.origin <> 'test'
             ORDER BY a.ended_at, r.workflow, a.task"
        );
        sql!(text, since, until).all(&self.reader).await
    }

    /// When rows were last imported, or a source last reported attempts that had ended long before.
    pub async fn last_import(&self) -> Result<Option<Moment>> {
        let text = "SELECT max(at) FROM (SELECT max(imported_at) AS at FROM imported_attempts
                                         UNION ALL SELECT max(backdated_at) FROM sources) times";
        let (last,) = sql!(text).one(&self.reader).await?;
        Ok(last)
    }
}

/// The next runs. No two are of one workflow, so they have no more tasks than the project.
fn portion(unread: &mut VecDeque<PastRun>) -> Vec<PastRun> {
    let mut runs = Vec::<PastRun>::new();
    while runs.len() < RUNS_AT_ONCE
        && let Some(run) =
            unread.pop_front_if(|next| runs.iter().all(|it| it.workflow != next.workflow))
    {
        runs.push(run);
    }
    runs
}
