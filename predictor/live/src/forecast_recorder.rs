//! Records forecasts for later scoring: every row of a run as forecast just before its tick, and an
//! SLA's row whenever it changes.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use landfall_engine::Engine;
use landfall_model::time::Moment;
use landfall_predictor::row::Row;
use landfall_store::{StoreError, StoredForecast, Term};
use tokio::sync::watch;
use tokio::time::sleep;

use crate::{LiveForecast, records};

/// An SLA is recorded again when its probability or relative end time changes by this much.
const CHANGE_THRESHOLD: f64 = 0.05;
const RETRY_DELAY: Duration = Duration::from_secs(2);
/// Rows buffered while the store is unavailable. The oldest are dropped beyond this.
const MAX_UNSTORED_ROWS: usize = 200_000;

#[derive(Default)]
struct ForecastRecorder {
    /// The labels of the runs whose rows have all been recorded.
    recorded_runs: HashSet<String>,
    /// The last recorded row of each SLA.
    slas: HashMap<(String, Moment, String), Row>,
}

pub async fn run(engine: Engine, mut live_forecasts: watch::Receiver<Option<Arc<LiveForecast>>>) {
    let (mut recorder, mut previous) = (ForecastRecorder::default(), None::<Arc<LiveForecast>>);
    let (mut unstored, mut is_failing) = (Vec::<StoredForecast>::new(), false);
    loop {
        tokio::select! {
            changed = live_forecasts.changed() => if changed.is_err() { return },
            () = sleep(RETRY_DELAY), if !unstored.is_empty() => {}
        }
        let latest = live_forecasts.borrow_and_update().clone();
        let is_new = |new: &Arc<LiveForecast>| {
            previous.as_ref().is_none_or(|previous| !Arc::ptr_eq(previous, new))
        };
        if let Some(new) = latest.filter(is_new) {
            let before = previous.as_ref().map_or(&[][..], |previous| &previous.forecast.rows);
            let rows = recorder.choose(before, &new.forecast.rows, new.snapshot.at);
            unstored.drain(..unstored.len().saturating_sub(MAX_UNSTORED_ROWS));
            unstored.extend(rows.into_iter().map(records::stored_forecast));
            previous = Some(new);
        }
        let term = previous.as_ref().map_or(Term::NONE, |last| last.snapshot.term);
        let stored = match term {
            Term::NONE => Err(StoreError::LeaseLost),
            term => engine.store().add_forecasts(term, &unstored).await,
        };
        match stored {
            // After a lost lease, the new leader records its own forecasts.
            Ok(()) | Err(StoreError::LeaseLost) => (unstored, is_failing) = (Vec::new(), false),
            Err(error) if !std::mem::replace(&mut is_failing, true) => {
                tracing::warn!("cannot store a forecast, will retry: {error}");
            }
            Err(_) => {}
        }
    }
}

impl ForecastRecorder {
    fn choose<'a>(&mut self, before: &'a [Row], rows: &'a [Row], now: Moment) -> Vec<&'a Row> {
        let run_of = |row: &'a Row| (row.workflow.as_str(), row.scheduled_at);
        let has_ticked = |row: &&Row| row.as_of < row.scheduled_at && row.scheduled_at <= now;
        let mut chosen: Vec<&Row> = before.iter().filter(has_ticked).collect();
        let forecast_runs: HashSet<_> = chosen.iter().copied().map(run_of).collect();
        // A manual run, or one that was open at start-up, is recorded when first seen.
        let open = rows.iter().filter(|row| !row.run.is_empty());
        let is_new = |row: &&'a Row| {
            !self.recorded_runs.contains(&row.run) && !forecast_runs.contains(&run_of(row))
        };
        chosen.extend(open.clone().filter(is_new));
        self.recorded_runs =
            open.filter(|row| row.task.is_empty()).map(|row| row.run.clone()).collect();

        // Rows are sorted by tick. Of the future ticks, only a workflow's next is recorded.
        let (mut next_ticks, mut slas) = (HashMap::new(), HashMap::new());
        for row in rows.iter().filter(|row| row.deadline.is_some()) {
            let tick = row.scheduled_at;
            if tick > now && *next_ticks.entry(&row.workflow).or_insert(tick) != tick {
                continue;
            }
            let key = (row.workflow.clone(), tick, row.task.clone());
            let last = self.slas.remove(&key).filter(|last| !has_moved(last, row));
            if last.is_none() {
                chosen.push(row);
            }
            slas.insert(key, last.unwrap_or_else(|| row.clone()));
        }
        self.slas = slas;
        chosen
    }
}

fn has_moved(last: &Row, row: &Row) -> bool {
    let probability = |row: &Row| row.on_time_probability.unwrap_or(0.0);
    let allowed = row.deadline.map_or(0.0, |deadline| (deadline - row.scheduled_at).as_seconds());
    (probability(last) - probability(row)).abs() >= CHANGE_THRESHOLD
        || match (last.end, row.end) {
            (Some([_, was, _]), Some([_, is, _])) => {
                // An overdue task's end keeps moving, so scale the threshold with its lateness.
                let span = allowed.max((was - row.scheduled_at).as_seconds());
                (is - was).as_seconds().abs() > CHANGE_THRESHOLD * span
            }
            (was, is) => was.is_some() != is.is_some(),
        }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A task's row and its run's end.
    fn forecast(as_of: i64, run: &str, tick: i64, probability: Option<f64>) -> Vec<Row> {
        let end = Row {
            as_of: Moment(as_of),
            workflow: "orders".into(),
            run: run.into(),
            scheduled_at: Moment(tick),
            ..Row::default()
        };
        let deadline = probability.map(|_| Moment(tick + 50));
        vec![
            Row {
                task: "report".into(),
                deadline,
                on_time_probability: probability,
                ..end.clone()
            },
            end,
        ]
    }

    /// Returns the `as_of` and tick of each row recorded from a series of forecasts.
    fn recorded(forecasts: &[Vec<Row>]) -> Vec<(i64, i64)> {
        let (mut recorder, mut before, mut recorded) =
            (ForecastRecorder::default(), &[][..], Vec::new());
        for rows in forecasts {
            recorded.extend(recorder.choose(before, rows, rows[0].as_of));
            before = rows;
        }
        recorded.iter().map(|row| (row.as_of.0, row.scheduled_at.0)).collect()
    }

    #[test]
    fn a_run_is_kept_once_as_it_was_forecast_just_before_its_tick() {
        let night = [(80, ""), (90, ""), (100, "7"), (110, "7")];
        assert_eq!(recorded(&night.map(|(at, run)| forecast(at, run, 100, None))), [(90, 100); 2]);
    }

    #[test]
    fn a_run_started_by_hand_is_kept_as_it_is_first_seen() {
        assert_eq!(recorded(&[101, 102].map(|at| forecast(at, "7", 100, None))), [(101, 100); 2]);
    }

    #[test]
    fn the_next_sla_is_kept_whenever_it_has_moved() {
        let evening = [(1, 0.9), (2, 0.87), (3, 0.84), (4, 0.83)].map(|(at, probability)| {
            [100, 200].map(|tick| forecast(at, "", tick, Some(probability))).concat()
        });
        assert_eq!(recorded(&evening), [(1, 100), (3, 100)]);
    }
}
