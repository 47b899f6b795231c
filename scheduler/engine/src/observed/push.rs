//! The state that another scheduler reports. These types are also the API's request body.

use std::collections::{BTreeMap, HashSet};

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use landfall_model::state::{AttemptStatus, InstanceState};
use landfall_project::{BadValue, Project, parse_name, parse_schedule, parse_zone};
use landfall_scheduler::calendar::Timetable;
use landfall_scheduler::workflow::parse_mapped_name;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::states::{attempt_status, attempt_status_schema, instance_state, instance_state_schema};

/// The limit per workflow or run, counting each copy of a mapped task.
pub(super) const MAX_TASKS: usize = 20_000;
const MAX_PUSH_SIZE: usize = 200_000;
const MAX_ID_BYTES: usize = 500;
/// The years 1970 to 2999, in seconds. Values outside are placeholders for "no time".
pub const VALID_TIMES: std::ops::Range<i64> = 1..32_503_680_000;

/// An update from another scheduler. Anything omitted stays unchanged.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Push {
    /// Slots by pool. They replace all of the source's pools.
    pub pools: Option<BTreeMap<String, u32>>,
    /// Each replaces the workflow with the same name.
    pub workflows: Vec<PushedWorkflow>,
    /// The names of removed workflows. Their history is kept.
    pub removed: Vec<String>,
    pub runs: Vec<PushedRun>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PushedWorkflow {
    pub name: String,
    /// Crontab or Quartz.
    pub schedule: Option<String>,
    /// Defaults to the project's time zone.
    pub timezone: Option<String>,
    pub owner: Option<String>,
    #[serde(default)]
    pub paused: bool,
    /// No runs are expected for ticks before this time, for example over a holiday.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub resumes_at: Option<Timestamp>,
    pub max_active_runs: Option<u32>,
    /// The pools whose slot limit applies to each run separately.
    #[serde(default)]
    pub pools_per_run: Vec<String>,
    /// Whether the scheduler orders its tasks by Landfall's weights.
    #[serde(default)]
    pub takes_weights: bool,
    pub tasks: Vec<PushedTask>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PushedTask {
    #[schema(required)]
    pub name: String,
    pub owner: Option<String>,
    /// `task`, `workflow/task`, or `workflow/*` for the end of that workflow's run.
    pub needs: Vec<String>,
    /// Each is a `workflow/task`, which the task needs from the period before its own.
    pub needs_previous: Vec<String>,
    /// The tables that it reads, such as `ods.orders`.
    pub reads: Vec<String>,
    pub writes: Vec<String>,
    pub when: RunsWhen,
    /// Whether the task also depends on its own instance in the previous run.
    pub needs_past: bool,
    /// Whether the task only waits for its dependencies. That wait does not count as its duration.
    pub sensor: bool,
    /// Whether the task waits for something outside, such as a file, and so ends when that arrives
    /// and not after a duration. Its attempt starts when it begins to wait.
    pub waits: bool,
    /// For a mapped task, the usual number of copies in a run. They are named `task[0]` and so on.
    pub copies: Option<u32>,
    /// The slots that the task uses, by pool.
    pub pools: BTreeMap<String, u32>,
    /// Higher goes first.
    pub priority: i32,
    pub retries: u16,
    pub retry_delay_s: f64,
    /// The factor by which the retry delay grows after each retry.
    pub retry_backoff: Option<f64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum RunsWhen {
    #[default]
    AllSucceeded,
    AllDone,
    AnyFailed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PushedRun {
    pub workflow: String,
    /// Any text that is unique among the workflow's runs.
    pub id: String,
    /// The run's tick. Like `kind` and `ds`, it is read only when the run is new.
    #[schema(value_type = String, format = DateTime)]
    pub scheduled_at: Timestamp,
    #[serde(default)]
    pub kind: RunKind,
    /// The business date. Defaults to the one Landfall computes for the tick.
    #[schema(value_type = Option<String>, format = Date)]
    pub ds: Option<Date>,
    /// If set, ends all unfinished instances. A run also ends with its last instance.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub ended_at: Option<Timestamp>,
    #[serde(default)]
    pub instances: Vec<PushedInstance>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum RunKind {
    #[default]
    Schedule,
    /// Triggered externally at `scheduled_at`. Counts as the run of the tick due then, unless that
    /// tick already has one.
    Triggered,
    Hand,
    Backfill,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PushedInstance {
    pub task: String,
    /// Defaults to the state implied by the last attempt and the task's `retries`.
    #[serde(default, deserialize_with = "instance_state")]
    #[schema(required = false, schema_with = instance_state_schema)]
    pub state: Option<InstanceState>,
    /// By default the end of its last attempt.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub ended_at: Option<Timestamp>,
    #[serde(default)]
    pub attempts: Vec<PushedAttempt>,
}

/// An attempt. It cannot change after it has ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PushedAttempt {
    /// Starts at 1.
    pub number: u32,
    #[serde(deserialize_with = "attempt_status")]
    #[schema(schema_with = attempt_status_schema)]
    pub status: AttemptStatus,
    /// When the scheduler found the attempt's dependencies met. From then until `queued_at`, it
    /// waited for slots. Read only with `queued_at`.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub runnable_at: Option<Timestamp>,
    /// When the attempt got its slots. If omitted, time spent waiting for slots counts as start
    /// delay.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub queued_at: Option<Timestamp>,
    #[schema(value_type = String, format = DateTime)]
    pub started_at: Timestamp,
    /// Null while the attempt is running.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub ended_at: Option<Timestamp>,
    /// Why it failed.
    pub message: Option<String>,
    /// How many rows it wrote.
    pub rows: Option<u64>,
}

/// The numbers of records that a push added or changed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Pushed {
    pub workflows: usize,
    pub runs: usize,
    pub attempts: usize,
    /// Workflows whose runs were ignored, because Landfall or another source uses that name.
    pub ignored: Vec<String>,
}

impl Push {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Returns the first validation error that can be found without the store.
    pub(super) fn check(&self) -> Result<(), String> {
        if self.runs.iter().map(|run| run.instances.len() + 1).sum::<usize>() > MAX_PUSH_SIZE {
            return Err(format!("a push holds at most {MAX_PUSH_SIZE} runs and instances"));
        }
        check_unique(
            self.workflows.iter().map(|workflow| workflow.name.clone()).chain(self.removed.clone()),
        )?;
        check_unique(self.runs.iter().map(|run| format!("{}/{}", run.workflow, run.id)))?;
        self.workflows.iter().try_for_each(PushedWorkflow::check)?;
        self.runs.iter().try_for_each(PushedRun::check)
    }
}

impl PushedWorkflow {
    /// What the project declares overrides what the source says.
    pub(crate) fn timetable(&self, project: &Project, source: &str) -> Timetable {
        let source = project.settings.sources.get(source);
        let declared = source.and_then(|source| source.workflows.get(&self.name));
        let zone = declared.and_then(|declared| declared.timezone.clone());
        let zone = zone.or_else(|| TimeZone::get(self.timezone.as_deref()?.trim()).ok());
        let zone = zone.unwrap_or_else(|| project.definitions.timezone.clone());
        let schedule = declared.and_then(|declared| declared.schedule.clone());
        match schedule.or_else(|| self.schedule.as_ref()?.parse().ok()) {
            Some(schedule) => Timetable::scheduled(schedule, zone),
            None => Timetable::unscheduled(zone),
        }
    }

    pub fn check(&self) -> Result<(), String> {
        self.validate().map_err(|problem| format!("workflow `{}`: {problem}", self.name))
    }

    fn validate(&self) -> Result<(), String> {
        let owners = self.tasks.iter().map(|task| &task.owner).chain([&self.owner]).flatten();
        let names = self.tasks.iter().map(|task| &task.name);
        names.clone().chain(owners).chain([&self.name]).try_for_each(|text| check_name(text))?;
        check_unique(names.clone())?;
        let text = |bad: BadValue| bad.to_string();
        self.schedule.as_deref().map(parse_schedule).transpose().map_err(text)?;
        self.timezone.as_deref().map(parse_zone).transpose().map_err(text)?;
        check_times([self.resumes_at])?;
        let count: usize =
            self.tasks.iter().map(|task| task.copies.unwrap_or(1).max(1) as usize).sum();
        if !(1..=MAX_TASKS).contains(&count) {
            return Err(format!("it must have from 1 to {MAX_TASKS} tasks"));
        }
        if self.max_active_runs == Some(0) {
            return Err("`max_active_runs` is at least 1".to_owned());
        }
        let names: HashSet<_> = names.collect();
        for task in &self.tasks {
            let unknown =
                task.needs.iter().find(|need| !need.contains('/') && !names.contains(need));
            let problem = match unknown {
                Some(need) => format!("needs `{need}`, which the workflow does not have"),
                None if parse_mapped_name(&task.name).is_some() => {
                    "is named like a copy; use `copies`".to_owned()
                }
                None if task.needs_previous.iter().any(|need| !need.contains('/')) => {
                    "has a `needs_previous` that is not `workflow/task`".to_owned()
                }
                None if task
                    .reads
                    .iter()
                    .chain(&task.writes)
                    .any(|name| name.trim().is_empty()) =>
                {
                    "reads or writes a table with no name".to_owned()
                }
                None if task.retry_delay_s < 0.0 => "has a negative `retry_delay_s`".to_owned(),
                None if task.retry_backoff.is_some_and(|backoff| backoff < 1.0) => {
                    "has a `retry_backoff` below 1".to_owned()
                }
                None => continue,
            };
            return Err(format!("task `{}` {problem}", task.name));
        }
        Ok(())
    }
}

impl PushedRun {
    pub fn check(&self) -> Result<(), String> {
        if !(1..=MAX_ID_BYTES).contains(&self.id.len()) || self.id.contains(char::is_control) {
            let workflow = &self.workflow;
            return Err(format!(
                "the id of a run of `{workflow}` must be one line of 1 to {MAX_ID_BYTES} bytes"
            ));
        }
        self.validate()
            .map_err(|problem| format!("run `{}` of `{}`: {problem}", self.id, self.workflow))
    }

    fn validate(&self) -> Result<(), String> {
        if self.instances.len() > MAX_TASKS {
            return Err(format!("it has more than {MAX_TASKS} instances"));
        }
        check_times([Some(self.scheduled_at), self.ended_at])?;
        check_unique(self.instances.iter().map(|instance| &instance.task))?;
        for PushedInstance { task, attempts, ended_at, .. } in &self.instances {
            check_name(task)?;
            check_times([*ended_at])?;
            check_unique(
                attempts.iter().map(|attempt| format!("attempt {} of {task}", attempt.number)),
            )?;
            for attempt in attempts {
                let PushedAttempt { runnable_at, queued_at, started_at, ended_at, .. } = *attempt;
                check_times([runnable_at, queued_at, Some(started_at), ended_at])?;
                let problem = match (attempt.status, attempt.ended_at) {
                    _ if attempt.number == 0 => "is not numbered from 1",
                    (AttemptStatus::Running, None) => continue,
                    (AttemptStatus::Running, Some(_)) => "is running, and has `ended_at`",
                    (_, None) => "has ended, and has no `ended_at`",
                    (_, Some(end)) if end < attempt.started_at => "ends before it starts",
                    (_, Some(_)) => continue,
                };
                return Err(format!("attempt {} of `{task}` {problem}", attempt.number));
            }
        }
        Ok(())
    }
}

fn check_name(text: &str) -> Result<(), String> {
    parse_name(text).map(drop).map_err(|bad| format!("`{text}`: {bad}"))
}

fn check_times<const N: usize>(times: [Option<Timestamp>; N]) -> Result<(), String> {
    match times.into_iter().flatten().find(|time| !VALID_TIMES.contains(&time.as_second())) {
        Some(time) => Err(format!("{time} is not a real time; leave out what is not known")),
        None => Ok(()),
    }
}

fn check_unique(names: impl Iterator<Item = impl ToString>) -> Result<(), String> {
    let mut seen = HashSet::new();
    let repeated = names.map(|name| name.to_string()).find(|name| !seen.insert(name.clone()));
    repeated.map_or(Ok(()), |name| Err(format!("`{name}` is given twice")))
}
