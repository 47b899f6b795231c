//! Actual outcomes joined with their forecasts.

use landfall_model::time::Moment;

use crate::{Result, RunKey, Store, StoredForecast};

record! {
    /// A successful attempt.
    pub struct Landing {
        pub workflow: String,
        pub task: String,
        pub scheduled_at: Moment,
        /// `None` for imported attempts.
        pub run: Option<RunKey>,
        pub started_at: Moment,
        pub ended_at: Moment,
        pub deadline: Option<Moment>,
        /// `None` for imported attempts, and where the task does not count rows.
        pub row_count: Option<u64>,
        /// In seconds, as forecast before the attempt started, unless that was a guess.
        pub duration_p10: Option<f64>,
        pub duration_p50: Option<f64>,
        pub duration_p90: Option<f64>,
    }
}

record! {
    /// An SLA that has landed or is overdue, with the forecast made at its tick.
    pub struct ForecastedOutcome {
        pub deadline: Moment,
        pub landed_at: Option<Moment>,
        pub end_p10: Option<Moment>,
        pub end_p50: Option<Moment>,
        pub end_p90: Option<Moment>,
        pub on_time_probability: f64,
        /// Whether a warning was withdrawn after that forecast.
        pub was_withdrawn: bool,
    }
}

/// Joins `f` to the last forecast of row `it` up to its tick, or else to the first.
const FORECAST_AT_TICK: &str = "
    f.workflow = it.workflow AND f.scheduled_at = it.scheduled_at AND f.task = it.task
    AND f.as_of = (
        SELECT coalesce(max(CASE WHEN g.as_of <= g.scheduled_at THEN g.as_of END), min(g.as_of))
        FROM forecasts g
        WHERE g.workflow = it.workflow AND g.scheduled_at = it.scheduled_at AND g.task = it.task)";

impl Store {
    /// Returns a task's latest successes, including imported ones, newest tick first.
    pub async fn landings_of(
        &self,
        workflow: &str,
        task: &str,
        limit: u32,
    ) -> Result<Vec<Landing>> {
        let text = with_forecasts(
            "SELECT r.workflow, a.task, r.tick AS scheduled_at, a.run, a.started_at, a.ended_at,
                    i.deadline, a.row_count
             FROM (SELECT id, workflow, tick FROM runs
                   WHERE workflow = $1 AND origin <> 'test' AND state <> 'passed_over'
                   ORDER BY tick DESC LIMIT $3) r
             CROSS JOIN instances i
             CROSS JOIN attempts a
             WHERE i.run = r.id AND i.task = $2 AND a.run = r.id AND a.task = $2
               AND a.status = 'success'
             UNION ALL
             SELECT * FROM (
                 SELECT workflow, task, scheduled_at, CAST(NULL AS BIGINT), started_at, ended_at,
                        deadline, CAST(NULL AS BIGINT) AS row_count
                 FROM imported_attempts
                 WHERE workflow = $1 AND task = $2 AND status = 'success'
                   AND started_at IS NOT NULL AND ended_at IS NOT NULL
                 ORDER BY scheduled_at DESC LIMIT $3) imported",
        );
        let text = format!("{text} ORDER BY it.scheduled_at DESC, it.ended_at DESC LIMIT $3");
        sql!(text, workflow, task, limit).all(&self.reader).await
    }

    /// Returns when a task succeeded in the latest run in which it did, including imported ones.
    pub async fn last_landing_of(&self, workflow: &str, task: &str) -> Result<Option<Moment>> {
        let text = "SELECT ended_at FROM (
                        SELECT * FROM (
                            SELECT r.tick, a.ended_at
                            FROM runs r CROSS JOIN attempts a
                            WHERE r.workflow = $1 AND r.origin <> 'test' AND a.run = r.id
                              AND a.task = $2 AND a.status = 'success'
                            ORDER BY r.tick DESC, a.ended_at DESC LIMIT 1) own
                        UNION ALL
                        SELECT * FROM (
                            SELECT scheduled_at AS tick, ended_at FROM imported_attempts
                            WHERE workflow = $1 AND task = $2 AND status = 'success'
                              AND ended_at IS NOT NULL
                            ORDER BY scheduled_at DESC LIMIT 1) imported) latest
                    ORDER BY tick DESC, ended_at DESC LIMIT 1";
        Ok(sql!(text, workflow, task).first(&self.reader).await?.map(|(at,)| at))
    }

    /// Returns the successes among the latest `limit` attempts, unordered.
    pub async fn latest_landings(&self, limit: u32) -> Result<Vec<Landing>> {
        let text = with_forecasts(
            "SELECT r.workflow, a.task, r.tick AS scheduled_at, a.run, a.started_at, a.ended_at,
                    CAST(NULL AS BIGINT) AS deadline, CAST(NULL AS BIGINT) AS row_count
             FROM (SELECT run, task, status, started_at, ended_at FROM attempts
                   ORDER BY id DESC LIMIT $1) a
             CROSS JOIN runs r
             WHERE a.status = 'success' AND r.id = a.run AND r.origin <> 'test'",
        );
        sql!(text, limit).all(&self.reader).await
    }

    /// Returns the forecasted outcomes among the latest `limit`, unordered and without guesses.
    pub async fn forecasted_outcomes(&self, limit: u32) -> Result<Vec<ForecastedOutcome>> {
        let text = format!(
            "SELECT it.deadline, it.landed_at, end_p10, end_p50, end_p90, on_time_probability,
                    (SELECT count(*) FROM held_up h
                     WHERE h.workflow = it.workflow AND h.task = it.task
                       AND h.scheduled_at = it.scheduled_at AND h.withdrawn_at >= f.as_of)
             FROM (SELECT * FROM sla_outcomes ORDER BY deadline DESC LIMIT $1) it
             CROSS JOIN forecasts f
             WHERE {FORECAST_AT_TICK} AND on_time_probability IS NOT NULL AND f.as_of < it.deadline
               AND f.is_guess = 0"
        );
        sql!(text, limit).all(&self.reader).await
    }

    /// Returns an instance's latest `limit` stored forecasts, newest first.
    pub async fn forecasts_of(
        &self,
        workflow: &str,
        scheduled_at: Moment,
        task: &str,
        limit: u32,
    ) -> Result<Vec<StoredForecast>> {
        let text = "FROM forecasts WHERE workflow = $1 AND scheduled_at = $2 AND task = $3
                    ORDER BY as_of DESC LIMIT $4";
        let query = sql!(text, workflow, scheduled_at, task, limit);
        query.selecting::<StoredForecast>().all(&self.reader).await
    }
}

fn with_forecasts(attempts: &str) -> String {
    format!(
        "SELECT it.*, duration_p10, duration_p50, duration_p90
         FROM ({attempts}) it
         LEFT JOIN forecasts f ON {FORECAST_AT_TICK} AND f.as_of <= it.started_at
                                AND f.is_guess = 0"
    )
}
