//! Past forecasts, stored for scoring and to show how a forecast changed.

use futures_util::Stream;
use landfall_model::time::Moment;

use crate::statement::insert;
use crate::{Result, Store, Term};

record! {
    pub struct StoredForecast {
        pub workflow: String,
        pub scheduled_at: Moment,
        /// The run's id, or empty if the run did not exist yet.
        pub run: String,
        /// Empty in the forecast for a whole run.
        pub task: String,
        pub as_of: Moment,
        pub start_p50: Option<Moment>,
        pub end_p10: Option<Moment>,
        pub end_p50: Option<Moment>,
        pub end_p90: Option<Moment>,
        /// In seconds.
        pub duration_p10: Option<f64>,
        pub duration_p50: Option<f64>,
        pub duration_p90: Option<f64>,
        pub failure_probability: Option<f64>,
        pub deadline: Option<Moment>,
        pub on_time_probability: Option<f64>,
        pub priority: Option<u32>,
        /// The task, or one that it waited for, had never succeeded.
        pub is_guess: bool,
    }
}

/// Small enough that the leader's writes are never blocked for long.
const BATCH_SIZE: usize = 512;

/// Fills in the run id of rows that were stored before their run existed.
const WITH_RUNS: &str = "
    SELECT f.workflow, f.scheduled_at, coalesce(CAST(r.id AS TEXT), f.run), f.task, f.as_of,
           start_p50, end_p10, end_p50, end_p90, duration_p10, duration_p50, duration_p90,
           failure_probability, deadline, on_time_probability, priority, is_guess
    FROM forecasts f
    LEFT JOIN runs r ON f.run = '' AND r.workflow = f.workflow AND r.tick = f.scheduled_at
                    AND r.origin IN ('schedule', 'backfill')";

impl Store {
    /// Inserts rows, ignoring duplicates, unless the term is over.
    pub async fn add_forecasts(&self, term: Term, rows: &[StoredForecast]) -> Result<()> {
        for rows in rows.chunks(BATCH_SIZE) {
            let mut transaction = self.begin_with_idle_timeout(term).await?;
            insert(&mut transaction, "forecasts", rows, "ON CONFLICT DO NOTHING").await?;
            self.commit_fenced(term, transaction).await?;
        }
        Ok(())
    }

    /// Streams all stored forecasts, oldest first.
    pub fn stored_forecasts(&self) -> impl Stream<Item = Result<StoredForecast>> {
        sql!(format!("{WITH_RUNS} ORDER BY f.as_of, f.workflow, f.scheduled_at, f.task"))
            .stream(self)
    }

    /// Deletes one batch of forecasts older than `forecasts` and outcomes older than `outcomes`.
    /// Returns whether more may remain.
    pub async fn prune_forecasts(
        &self,
        term: Term,
        forecasts: Moment,
        outcomes: Moment,
    ) -> Result<bool> {
        let (mut transaction, mut removed) = (self.begin_with_idle_timeout(term).await?, 0);
        for (table, key, age, cutoff) in [
            ("forecasts", "workflow, scheduled_at, task, run, as_of", "as_of", forecasts),
            ("sla_outcomes", "run, task", "deadline", outcomes),
        ] {
            let text = format!(
                "DELETE FROM {table}
                 WHERE ({key}) IN (SELECT {key} FROM {table} WHERE {age} < $1 LIMIT $2)"
            );
            removed += sql!(text, cutoff, BATCH_SIZE as u32).run(&mut *transaction).await?;
        }
        self.commit_fenced(term, transaction).await?;
        Ok(removed > 0)
    }
}
