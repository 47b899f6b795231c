//! The rows that tasks have written, and the counts that were unusual.

use jiff::civil::Date;
use landfall_model::time::Moment;

use crate::statement::Statement;
use crate::{AttemptKey, Result, RunKey, Store};

record! {
    pub struct VolumeAnomaly {
        pub attempt: AttemptKey,
        pub written_at: Moment,
        pub row_count: u64,
        pub least_rows: u64,
        pub usual_rows: u64,
        pub most_rows: u64,
    }
}

record! {
    /// A [`VolumeAnomaly`] with its run and task.
    pub struct VolumeAnomalyDetail {
        pub run: RunKey,
        pub workflow: String,
        pub task: String,
        pub owner: Option<String>,
        /// Whether the attempt failed for it.
        pub has_failed: bool,
        pub row_count: u64,
        pub least_rows: u64,
        pub usual_rows: u64,
        pub most_rows: u64,
    }
}

record! {
    /// An attempt that counted its rows, and succeeded or failed only for their number.
    pub struct CountedAttempt {
        pub run: RunKey,
        pub ds: Date,
        pub row_count: u64,
        pub has_failed: bool,
        pub has_instance_succeeded: bool,
    }
}

/// Selects runs of one workflow.
pub enum RunsNear {
    /// The `earlier` runs up to a business date or, if imported, a time. Also a few after it, for
    /// a backfill.
    Date { ds: Date, at: Moment, earlier: u32 },
    /// Never empty.
    Ticks(Vec<Moment>),
}

const LATER_RUNS: u32 = 14;

impl Store {
    /// Returns a task's counts, sorted by business date, run and attempt.
    pub async fn counted_attempts(
        &self,
        workflow: &str,
        task: &str,
        near: &RunsNear,
    ) -> Result<Vec<CountedAttempt>> {
        const RUNS: &str = "SELECT id, ds FROM runs WHERE workflow = $1 AND origin <> 'test'";
        let select = |runs: String| {
            format!(
                "SELECT r.id, r.ds, a.row_count,
                        CAST(CASE WHEN a.status = 'success' THEN 0 ELSE 1 END AS BIGINT),
                        CAST(CASE WHEN i.state = 'success' THEN 1 ELSE 0 END AS BIGINT)
                 FROM ({runs}"
            )
        };
        let query = match near {
            RunsNear::Date { ds, earlier, .. } => {
                let runs = format!(
                    "SELECT * FROM ({RUNS} AND ds <= $3 ORDER BY ds DESC, id DESC LIMIT $4) earlier
                     UNION ALL
                     SELECT * FROM ({RUNS} AND ds > $3 ORDER BY ds, id LIMIT $5) later"
                );
                sql!(select(runs), workflow, task, ds, earlier, LATER_RUNS)
            }
            RunsNear::Ticks(ticks) => {
                with_list(sql!(select(format!("{RUNS} AND tick IN")), workflow, task), ticks)
            }
        };
        let rest = ") r CROSS JOIN instances i CROSS JOIN attempts a
                    WHERE i.run = r.id AND i.task = $2 AND a.run = r.id AND a.task = $2
                      AND a.row_count IS NOT NULL
                      AND (a.status = 'success'
                           OR EXISTS (SELECT 1 FROM volume_anomalies WHERE attempt = a.id))
                    ORDER BY r.ds, r.id, a.id";
        query.followed_by(rest).all(&self.reader).await
    }

    /// Returns the ticks and counts of a task's imported successes, unordered.
    pub async fn imported_counts(
        &self,
        workflow: &str,
        task: &str,
        near: &RunsNear,
    ) -> Result<Vec<(Moment, u64)>> {
        const COUNTS: &str = "SELECT scheduled_at, row_count FROM imported_attempts
                              WHERE workflow = $1 AND task = $2 AND row_count IS NOT NULL
                                AND status = 'success' AND scheduled_at";
        let query = match near {
            RunsNear::Date { at, earlier, .. } => {
                let text = format!(
                    "SELECT * FROM ({COUNTS} <= $3 ORDER BY scheduled_at DESC LIMIT $4) earlier
                     UNION ALL
                     SELECT * FROM ({COUNTS} > $3 ORDER BY scheduled_at LIMIT $5) later"
                );
                sql!(text, workflow, task, at, earlier, LATER_RUNS)
            }
            RunsNear::Ticks(ticks) => {
                with_list(sql!(format!("{COUNTS} IN"), workflow, task), ticks)
            }
        };
        query.all(&self.reader).await
    }

    /// Returns the anomalies since `since` that no later attempt has replaced, oldest first.
    pub async fn volume_anomalies(&self, since: Moment) -> Result<Vec<VolumeAnomalyDetail>> {
        let text = "SELECT a.run, r.workflow, a.task, i.owner,
                           CAST(CASE WHEN a.status = 'success' THEN 0 ELSE 1 END AS BIGINT),
                           v.row_count, v.least_rows, v.usual_rows, v.most_rows
                    FROM volume_anomalies v CROSS JOIN attempts a CROSS JOIN runs r
                         CROSS JOIN instances i
                    WHERE v.written_at >= $1 AND a.id = v.attempt AND r.id = a.run
                      AND i.run = a.run AND i.task = a.task AND i.attempts = a.number
                      AND (a.status = 'success' OR i.state = 'failed')
                    ORDER BY v.written_at";
        sql!(text, since).all(&self.reader).await
    }
}

fn with_list(query: Statement, ticks: &[Moment]) -> Statement {
    let listed = ticks.iter().enumerate();
    let query = listed
        .fold(query, |query, (at, tick)| query.then(if at == 0 { "(?" } else { ", ?" }, tick));
    query.followed_by(")")
}
