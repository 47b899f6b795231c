//! One row of a forecast, and its form in CSV and JSON.

use jiff::tz::TimeZone;
use landfall_model::sla::RiskRule;
use landfall_model::time::{Millis, Moment};
use serde::{Deserialize, Serialize};

/// The forecast of an unfinished instance or, with `task` empty, of a run's end.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Row {
    pub as_of: Moment,
    pub workflow: String,
    pub run: String,
    pub scheduled_at: Moment,
    pub task: String,
    pub owner: Option<String>,
    /// The tables that the task writes.
    #[serde(default)]
    pub tables: Vec<String>,
    /// The median start of the next attempt, or the actual start of the running one.
    pub start: Option<Moment>,
    /// The 10th, 50th and 90th percentile, over the samples in which the task succeeds.
    pub end: Option<[Moment; 3]>,
    /// The same percentiles of a successful attempt's whole length, in seconds.
    pub duration: Option<[f64; 3]>,
    pub failure_probability: Option<f64>,
    pub deadline: Option<Moment>,
    pub importance: Option<u8>,
    pub on_time_probability: Option<f64>,
    pub priority: Option<u32>,
    /// For an SLA that cannot land until someone reruns a task: the latest time to do so.
    pub mend_by: Option<Moment>,
    /// The task ends when something arrives, so restarting it does not help.
    pub is_waiting_for_arrival: bool,
    /// The task, or an unfinished one upstream, has never succeeded. For a run: any of its tasks.
    pub is_guess: bool,
}

/// A serialized row. The fields are the CSV columns and JSON keys, in order.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub as_of: String,
    pub workflow: String,
    pub run: String,
    pub scheduled_at: String,
    pub task: String,
    pub start_p50: Option<String>,
    pub end_p10: Option<String>,
    pub end_p50: Option<String>,
    pub end_p90: Option<String>,
    pub duration_p10: Option<f64>,
    pub duration_p50: Option<f64>,
    pub duration_p90: Option<f64>,
    pub failure_probability: Option<f64>,
    pub deadline: Option<String>,
    pub on_time_probability: Option<f64>,
    pub priority: Option<u32>,
    pub guess: bool,
}

impl Record {
    /// The header of a CSV file, which is written even when there are no rows.
    pub const COLUMNS: [&str; 17] = [
        "as_of",
        "workflow",
        "run",
        "scheduled_at",
        "task",
        "start_p50",
        "end_p10",
        "end_p50",
        "end_p90",
        "duration_p10",
        "duration_p50",
        "duration_p90",
        "failure_probability",
        "deadline",
        "on_time_probability",
        "priority",
        "guess",
    ];
}

impl Row {
    /// Returns the slack between the median end and the deadline.
    pub fn spare(&self) -> Option<Millis> {
        Some(self.deadline? - self.end?[1])
    }

    /// False for a row without an SLA. True while the SLA needs a repair, however likely that is.
    pub fn is_at_risk(&self, rule: RiskRule) -> bool {
        self.mend_by.is_some()
            || self
                .on_time_probability
                .is_some_and(|on_time| rule.is_at_risk(on_time, self.spare()))
    }

    /// Forecast times are rounded to the second, but never to before the forecast itself.
    pub fn record(&self, zone: &TimeZone) -> Record {
        let exact = |moment: Moment| moment.rfc3339(zone);
        let rounded = |moment: Moment| match moment <= self.as_of {
            true => exact(moment),
            false => exact(Moment((moment.0 + 500).div_euclid(1000) * 1000).max(self.as_of)),
        };
        let end = |index: usize| self.end.map(|end| rounded(end[index]));
        let duration =
            |index: usize| self.duration.map(|seconds| (seconds[index] * 1e3).round() / 1e3);
        let probability = |share: f64| (share * 1e4).round() / 1e4;
        Record {
            as_of: exact(self.as_of),
            workflow: self.workflow.clone(),
            run: self.run.clone(),
            scheduled_at: exact(self.scheduled_at),
            task: self.task.clone(),
            start_p50: self.start.map(rounded),
            end_p10: end(0),
            end_p50: end(1),
            end_p90: end(2),
            duration_p10: duration(0),
            duration_p50: duration(1),
            duration_p90: duration(2),
            failure_probability: self.failure_probability.map(probability),
            deadline: self.deadline.map(exact),
            on_time_probability: self.on_time_probability.map(probability),
            priority: self.priority,
            guess: self.is_guess,
        }
    }
}
