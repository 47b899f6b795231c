//! The recent attempts that have ended, in the order in which the predictor learns from them.

use std::collections::BTreeMap;

use futures_util::{Stream, TryStreamExt as _};
use landfall_scheduler::time::{Millis, Moment};

use crate::{PastStatus, Result, Store};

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

/// Of attempts `a` in runs `r`.
const OWN: &str = "
    SELECT r.workflow, a.task, r.tick AS scheduled_at, CAST(r.id AS TEXT) AS run,
           CAST(0 AS BIGINT) AS imported, a.started_at, a.ended_at,
           CASE a.status WHEN 'timed_out' THEN 'failed' WHEN 'lost' THEN 'cancelled'
                         WHEN 'deferred' THEN 'cancelled'
                         ELSE a.status END AS status,
           a.features, a.peak_memory, a.started_at - a.ready_at AS start_delay";

const RECENT: &str = "
        FROM (SELECT id, workflow, tick,
                     row_number() OVER (PARTITION BY workflow ORDER BY id DESC) AS age
              FROM runs WHERE origin <> 'test') r
        JOIN attempts a ON a.run = r.id
        WHERE r.age <= $1
        UNION ALL
        SELECT i.workflow, i.task, i.scheduled_at, i.run, CAST(1 AS BIGINT), i.started_at,
               i.ended_at, i.status, i.features, i.peak_memory, CAST(NULL AS BIGINT)
        FROM (SELECT workflow, scheduled_at,
                     row_number() OVER (PARTITION BY workflow ORDER BY scheduled_at DESC) AS age
              FROM imported_attempts GROUP BY workflow, scheduled_at) t
        JOIN imported_attempts i ON i.workflow = t.workflow AND i.scheduled_at = t.scheduled_at
        WHERE t.age <= $1
    ) recent
    WHERE ended_at <= $2
    ORDER BY ended_at, workflow, task";

impl Store {
    /// Those of each workflow's latest `runs` runs, and as many imported ones, that had ended by
    /// `until`. They have today's names. Test runs are left out.
    pub async fn lessons(
        &self,
        runs: u32,
        until: Moment,
    ) -> Result<impl Stream<Item = Result<Lesson>>> {
        let renames = self.renames().await?;
        let lessons = sql!(format!("FROM ({OWN} {RECENT}"), runs, until)
            .selecting::<Lesson>()
            .slow_stream(self)
            .await?;
        Ok(lessons.map_ok(move |mut lesson: Lesson| {
            for rename in renames.iter().filter(|rename| lesson.imported || rename.moves_task()) {
                rename.apply(&mut lesson.workflow, &mut lesson.task);
            }
            lesson
        }))
    }

    /// Those of Landfall's own that ended after `since`, up to and including `until`.
    pub async fn new_lessons(&self, since: Moment, until: Moment) -> Result<Vec<Lesson>> {
        let text = format!(
            "{OWN} FROM attempts a JOIN runs r ON r.id = a.run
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
