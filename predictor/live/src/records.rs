//! Turns the predictor's rows into the store's records, and back.

use landfall_engine::SkipEvent;
use landfall_engine::features::START_DELAY;
use landfall_model::state::AttemptStatus;
use landfall_predictor::history::{self, AttemptEnd, FeatureValue};
use landfall_predictor::row::Row;
use landfall_store::{PastAttempt, StoredForecast, TrainingRow};

use crate::progress::STORED_REPORTS;

/// Converts a history row to a store record.
pub fn stored(row: history::Row) -> PastAttempt {
    let end = row.attempt.and_then(|attempt| attempt.end);
    let features = row.features.into_iter().map(|(name, value)| match value {
        FeatureValue::Number(number) => (name, number.to_string()),
        FeatureValue::Category(category) => (name, category.to_string()),
    });
    PastAttempt {
        workflow: row.workflow,
        task: row.task,
        run: row.run,
        scheduled_at: row.scheduled_at,
        attempt: row.attempt.map_or(1, |attempt| attempt.number),
        ready_at: None,
        started_at: row.attempt.map(|attempt| attempt.started_at),
        ended_at: end.map(|end| end.at),
        timed: row.attempt.is_none_or(|attempt| attempt.timed),
        status: end.map_or(AttemptStatus::Running, |end| end.status),
        upstream: row.upstream,
        pool: row.pool,
        deadline: row.deadline,
        features: features.collect(),
        peak_memory: None,
        row_count: row.row_count,
    }
}

/// Converts a store record to a history row.
pub fn history_row(mut past: PastAttempt) -> history::Row {
    past.features.remove(STORED_REPORTS);
    past.features.remove(START_DELAY);
    let attempt = past.started_at.map(|started_at| {
        // The wall clock can step back while an attempt runs.
        let at = past.ended_at.map(|at| at.max(started_at));
        let status = Some(past.status).filter(|&status| status != AttemptStatus::Running);
        let end = at.zip(status).map(|(at, status)| AttemptEnd { at, status });
        history::PastAttempt { number: past.attempt, started_at, end, timed: past.timed }
    });
    let features =
        past.features.into_iter().map(|(name, text)| (name, FeatureValue::from_text(&text)));
    history::Row {
        workflow: past.workflow,
        run: past.run,
        scheduled_at: past.scheduled_at,
        task: past.task,
        attempt,
        upstream: past.upstream,
        pool: past.pool,
        deadline: past.deadline,
        row_count: past.row_count,
        features: features.collect(),
    }
}

/// Returns the rows that the store has for these skips.
pub(crate) fn skip_rows(SkipEvent { run, tasks }: &SkipEvent) -> impl Iterator<Item = TrainingRow> {
    tasks.iter().map(|(task, at)| TrainingRow {
        workflow: run.workflow.clone(),
        task: task.clone(),
        scheduled_at: run.tick,
        run: run.id.to_string(),
        imported: false,
        started_at: *at,
        ended_at: *at,
        status: AttemptStatus::Skipped,
        features: Default::default(),
        peak_memory: None,
        start_delay: None,
    })
}

/// Converts a stored forecast to a row. Owner and importance are not stored.
pub fn forecast_row(stored: StoredForecast) -> Row {
    Row {
        as_of: stored.as_of,
        workflow: stored.workflow,
        run: stored.run,
        scheduled_at: stored.scheduled_at,
        task: stored.task,
        start: stored.start_p50,
        end: all([stored.end_p10, stored.end_p50, stored.end_p90]),
        duration: all([stored.duration_p10, stored.duration_p50, stored.duration_p90]),
        failure_probability: stored.failure_probability,
        deadline: stored.deadline,
        on_time_probability: stored.on_time_probability,
        priority: stored.priority,
        is_guess: stored.is_guess,
        ..Row::default()
    }
}

pub(crate) fn stored_forecast(row: &Row) -> StoredForecast {
    let [end_p10, end_p50, end_p90] = each(row.end);
    let [duration_p10, duration_p50, duration_p90] = each(row.duration);
    StoredForecast {
        workflow: row.workflow.clone(),
        scheduled_at: row.scheduled_at,
        run: row.run.clone(),
        task: row.task.clone(),
        as_of: row.as_of,
        start_p50: row.start,
        end_p10,
        end_p50,
        end_p90,
        duration_p10,
        duration_p50,
        duration_p90,
        failure_probability: row.failure_probability,
        deadline: row.deadline,
        on_time_probability: row.on_time_probability,
        priority: row.priority,
        is_guess: row.is_guess,
    }
}

fn all<T>([low, middle, high]: [Option<T>; 3]) -> Option<[T; 3]> {
    Some([low?, middle?, high?])
}

fn each<T: Copy>(quantiles: Option<[T; 3]>) -> [Option<T>; 3] {
    quantiles.map_or([None; 3], |quantiles| quantiles.map(Some))
}
