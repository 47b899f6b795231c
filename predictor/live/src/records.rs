//! Turns the predictor's rows into the store's records, and back.

use landfall_model::state::AttemptStatus;
use landfall_predictor::history::{self, AttemptEnd, FeatureValue};
use landfall_predictor::row::Row;
use landfall_store::{PastAttempt, StoredForecast};

/// A history's row as the store imports it.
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
    }
}

/// A stored attempt as a history's row.
pub fn history_row(past: PastAttempt) -> history::Row {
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
        features: features.collect(),
    }
}

/// A kept row as it was forecast, but for its owner and importance.
pub fn forecast_row(kept: StoredForecast) -> Row {
    Row {
        as_of: kept.as_of,
        workflow: kept.workflow,
        run: kept.run,
        scheduled_at: kept.scheduled_at,
        task: kept.task,
        start: kept.start_p50,
        end: all([kept.end_p10, kept.end_p50, kept.end_p90]),
        duration: all([kept.duration_p10, kept.duration_p50, kept.duration_p90]),
        failure_probability: kept.failure_probability,
        deadline: kept.deadline,
        on_time_probability: kept.on_time_probability,
        priority: kept.priority,
        ..Row::default()
    }
}

pub(crate) fn kept(row: &Row) -> StoredForecast {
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
    }
}

fn all<T>([low, middle, high]: [Option<T>; 3]) -> Option<[T; 3]> {
    Some([low?, middle?, high?])
}

fn each<T: Copy>(quantiles: Option<[T; 3]>) -> [Option<T>; 3] {
    quantiles.map_or([None; 3], |quantiles| quantiles.map(Some))
}
