//! Airflow's API responses. Each type covers both API versions, and most fields may be null.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

#[derive(Debug, Deserialize)]
pub struct About {
    pub version: String,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Dag {
    pub dag_id: String,
    pub is_paused: Option<bool>,
    pub last_parsed_time: Option<String>,
    pub max_active_tasks: Option<u32>,
    pub max_active_runs: Option<u32>,
    /// Text in Airflow 3. In Airflow 2, an object with a crontab `value`, or with a length of time.
    #[serde(default, alias = "schedule_interval")]
    pub timetable_summary: Value,
    #[serde(alias = "next_dagrun_create_after")]
    pub next_dagrun_run_after: Option<Timestamp>,
    pub next_dagrun_data_interval_end: Option<Timestamp>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Details {
    /// May be UTC even for a DAG in another zone.
    pub timezone: Option<String>,
    pub end_date: Option<Timestamp>,
    #[serde(default, alias = "dataset_expression")]
    pub asset_expression: Value,
}

#[derive(Debug, Deserialize)]
pub struct Tasks {
    pub tasks: Vec<Task>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Task {
    pub task_id: String,
    pub owner: Option<String>,
    pub operator_name: Option<String>,
    pub ui_color: Option<String>,
    pub trigger_rule: Option<String>,
    pub is_mapped: Option<bool>,
    pub depends_on_past: Option<bool>,
    pub retries: Option<f64>,
    pub retry_delay: Option<Delta>,
    /// A factor, or a boolean in older versions.
    #[serde(default)]
    pub retry_exponential_backoff: Value,
    pub pool: Option<String>,
    pub pool_slots: Option<f64>,
    /// The declared weight. The effective one is on the instance.
    pub priority_weight: Option<f64>,
    pub weight_rule: Option<String>,
    pub template_fields: Option<Vec<String>>,
    pub downstream_task_ids: Option<Vec<String>>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
pub struct Delta {
    pub days: i64,
    pub seconds: i64,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Pool {
    pub name: String,
    /// -1 for no limit.
    pub slots: i64,
    /// Whether a deferred task keeps its slots.
    pub include_deferred: Option<bool>,
}

/// Airflow 2 calls it a dataset.
#[derive(Clone, Debug, Deserialize)]
pub struct Asset {
    pub producing_tasks: Vec<Producer>,
    #[serde(alias = "consuming_dags")]
    pub scheduled_dags: Vec<Consumer>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Producer {
    pub dag_id: String,
    pub task_id: String,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Consumer {
    pub dag_id: String,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Run {
    pub dag_id: String,
    pub dag_run_id: String,
    pub run_type: String,
    pub state: String,
    /// Airflow 2 has none.
    pub run_after: Option<Timestamp>,
    pub logical_date: Option<Timestamp>,
    pub data_interval_end: Option<Timestamp>,
    pub start_date: Option<Timestamp>,
    pub end_date: Option<Timestamp>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Instance {
    pub task_id: String,
    /// -1 unless it is a copy of a mapped task.
    pub map_index: i64,
    pub priority_weight: Option<i32>,
    #[serde(default)]
    pub rendered_fields: Targets,
    #[serde(flatten)]
    pub latest: Try,
}

/// The templated arguments that name a sensor's targets.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Targets {
    pub external_dag_id: Value,
    pub external_task_id: Value,
    pub external_task_ids: Value,
    pub external_task_group_id: Value,
    pub landfall_workflow: Value,
    pub landfall_task: Value,
}

#[derive(Debug, Deserialize)]
pub struct Tries {
    pub task_instances: Vec<Try>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Try {
    pub try_number: u32,
    pub state: Option<String>,
    /// When the scheduler last found its dependencies met. Airflow 2 has none.
    pub scheduled_when: Option<Timestamp>,
    pub queued_when: Option<Timestamp>,
    pub start_date: Option<Timestamp>,
    pub end_date: Option<Timestamp>,
}

impl Dag {
    /// `None` for a DAG with no schedule, and in Airflow 2 for a length of time.
    pub fn summary(&self) -> Option<&str> {
        self.timetable_summary.as_str().or(self.timetable_summary["value"].as_str())
    }

    pub fn is_only_triggered(&self) -> bool {
        self.timetable_summary.is_null() || matches!(self.summary(), Some("None" | "@once"))
    }

    /// Airflow omits `next_dagrun_run_after` while a DAG is at `max_active_runs`.
    pub fn next_tick(&self) -> Option<Timestamp> {
        self.next_dagrun_run_after.or(self.next_dagrun_data_interval_end)
    }
}

impl Delta {
    pub fn in_seconds(self) -> i64 {
        self.days.saturating_mul(86_400).saturating_add(self.seconds)
    }
}

impl Run {
    pub fn has_ended(&self) -> bool {
        matches!(&*self.state, "success" | "failed")
    }

    /// Returns the run's due time. Airflow 2's logical date is one period earlier.
    pub fn due(&self) -> Option<Timestamp> {
        let candidates = match &*self.run_type {
            "scheduled" => [self.run_after, self.data_interval_end],
            "backfill" => [self.data_interval_end, self.run_after],
            _ => [self.run_after, self.start_date],
        };
        candidates.into_iter().flatten().next().or(self.logical_date)
    }
}

impl Try {
    pub fn state(&self) -> &str {
        self.state.as_deref().unwrap_or("none")
    }

    /// Returns whether the try is in progress, so that its start time is not an earlier try's.
    pub fn is_in_progress(&self) -> bool {
        matches!(self.state(), "running" | "deferred" | "up_for_reschedule" | "awaiting_input")
    }
}
