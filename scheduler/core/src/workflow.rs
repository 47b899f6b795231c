//! The scheduling properties of workflows and tasks. Task actions are defined elsewhere.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::sync::Arc;

use jiff::civil::Time;
use jiff::tz::TimeZone;
use landfall_model::table::Lineage;
use landfall_model::time::{Millis, Moment, Tick};
use serde::{Deserialize, Serialize};

use crate::calendar::Timetable;
use crate::subscription::Subscription;

pub const DEFAULT_QUEUE: &str = "default";

/// A project's validated workflows, with the limits that they share.
#[derive(Clone, Debug)]
pub struct Definitions {
    pub timezone: TimeZone,
    pub prioritize: Prioritize,
    /// Slots by pool name.
    pub pools: BTreeMap<String, u32>,
    pub workflows: BTreeMap<String, Arc<Workflow>>,
}

/// Something on which running tasks slow each other down, such as a cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SharedResource {
    pub name: String,
    pub pools: Vec<String>,
    pub connections: Vec<String>,
    pub queues: Vec<String>,
    /// How many tasks it runs at full speed. `None` if that is to be learned.
    pub capacity: Option<u32>,
}

#[derive(Clone, Debug)]
pub struct Workflow {
    pub name: String,
    pub owner: Option<String>,
    pub timetable: Timetable,
    pub on: Option<Box<Subscription>>,
    pub max_active_runs: Option<u32>,
    pub catch_up: CatchUp,
    /// Earlier names, whose history this workflow keeps.
    pub renamed_from: Vec<String>,
    /// In file order.
    pub tasks: Vec<Task>,
    /// Set if an external scheduler runs the workflow.
    pub observed: Option<Observed>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Observed {
    /// The source that reports the workflow.
    pub source: String,
    /// Whether the external scheduler uses Landfall's priorities instead of the tasks' own.
    pub is_steered: bool,
    /// The external scheduler creates no more runs for ticks before this time.
    pub resumes_at: Option<Moment>,
    /// Pools whose limit applies to each run separately.
    pub pools_per_run: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Task {
    pub name: String,
    /// The task's own owner, or else its workflow's.
    pub owner: Option<String>,
    pub needs: Vec<Need>,
    pub when: When,
    pub branching: Option<Box<Branching>>,
    pub fan_out: Option<FanOut>,
    /// Pool names and the slots needed in each, sorted by name.
    pub pools: Vec<(String, u32)>,
    pub queue: String,
    /// Higher goes first.
    pub priority: i32,
    pub retry: Retry,
    pub timeout: Option<Millis>,
    pub sla: Option<Sla>,
    pub rerun: Rerun,
    /// Instances run one at a time, oldest tick first, because each resumes from the previous one.
    pub is_serial: bool,
    /// Earlier names, whose history this task keeps: `task`, or `workflow/task`.
    pub renamed_from: Vec<String>,
    pub lineage: Lineage,
}

/// A dependency of one task on another.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Need {
    /// A task of the same run, by its position in the workflow.
    SameRun { task: usize },
    /// A task of other runs, which the calendar picks. `workflow` may be the task's own.
    OtherRuns { workflow: String, task: String, window: Window },
}

/// How a task takes part in a branch.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Branching {
    pub condition: Option<Condition>,
    /// The needs whose tasks are on a branch. A skip of one of them does not skip this task.
    pub optional_needs: HashSet<Need>,
    /// Whether all of its needs, except on earlier periods, are optional. It is then skipped if
    /// all of those are.
    pub follows_branch: bool,
}

/// How a task takes part in a `for_each`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FanOut {
    pub role: FanOutRole,
    /// The position of the task that has the list or, for a list in the file, of its first item.
    pub group: u32,
    /// How many of the group's items may run at once in one run.
    pub max_active_items: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FanOutRole {
    /// A task whose list is known only at run time, in a run that has none of its items yet.
    Unexpanded,
    /// The same task once the run has its items. It waits for them, and runs nothing itself.
    Expanded,
    /// An item of such a task.
    Item,
    /// An item of a list in the file.
    FixedItem,
}

/// A task's `if`. Whoever drives the dispatcher evaluates it.
#[derive(Clone)]
pub struct Condition {
    pub text: String,
    /// Set if only the run's dates decide it.
    pub by_date: Option<DateRule>,
}

/// Returns `None` if the condition cannot be evaluated for a tick.
pub type DateRule = Arc<dyn Fn(&Tick) -> Option<bool> + Send + Sync>;

/// Selects which upstream runs a dependency refers to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Window {
    /// Without a period, the runs that match the dependent run's own.
    pub period: Option<Period>,
    /// How many periods later; negative for the past. Without a period, it counts runs.
    pub offset: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Period {
    Day,
    Week,
    Month,
}

/// The trigger rule: which upstream states let a task run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum When {
    /// Blocked by a failed upstream, and skipped after a skipped one.
    #[default]
    AllSucceeded,
    /// Runs once every upstream has ended, in any state.
    AllDone,
    /// Runs as soon as one upstream has failed or is blocked, and is skipped if none does.
    AnyFailed,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Retry {
    /// Attempts allowed after the first.
    pub retries: u16,
    pub delay: Millis,
    /// The multiplier applied to the delay after each retry.
    pub backoff: f64,
    pub max_delay: Option<Millis>,
}

/// A deadline by which an instance must succeed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sla {
    pub due: Due,
    /// From 1 (lowest) to 5 (highest).
    pub importance: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Due {
    /// The first such local time after the tick, or that time `day` days after the tick's date.
    By { time: Time, day: Option<u16> },
    /// This long after the tick.
    Within(Millis),
}

/// How ready instances are ordered when they compete for slots.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Prioritize {
    Declared,
    Graph,
    #[default]
    Forecast,
}

/// Which of the ticks missed in an outage or a pause are run afterwards.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CatchUp {
    All,
    #[default]
    Latest,
    None,
}

/// Whether a task may be repeated by a clear, a backfill or the loss of its attempt.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rerun {
    #[default]
    Allow,
    Confirm,
    Never,
}

impl Workflow {
    /// Returns the ticks in `from..to`, except those that an external scheduler will skip.
    pub fn expected_ticks(&self, from: Moment, to: Moment) -> impl Iterator<Item = Tick> + use<'_> {
        self.timetable.ticks(self.resumes_at().map_or(from, |at| at.max(from)), to)
    }

    /// Whether its runs come regularly, by its own schedule or after other runs.
    pub fn runs_regularly(&self) -> bool {
        self.timetable.is_scheduled() || self.on.as_ref().is_some_and(|on| on.follows_successes())
    }

    /// What starts its runs, in English.
    pub fn describe_starts(&self) -> String {
        match &self.on {
            None => self.timetable.describe(),
            Some(on) if self.timetable.is_scheduled() => {
                format!("{}, and {}", self.timetable.describe(), on.describe())
            }
            Some(on) => format!("Started {}", on.describe()),
        }
    }

    pub fn resumes_at(&self) -> Option<Moment> {
        self.observed.as_ref()?.resumes_at
    }

    /// The positions of the tasks that need no other task of their run.
    pub fn first_tasks(&self) -> impl Iterator<Item = usize> {
        let is_own = |need: &Need| matches!(need, Need::SameRun { .. });
        (0..self.tasks.len()).filter(move |&task| !self.tasks[task].needs.iter().any(is_own))
    }

    /// The positions of the tasks whose ends decide when and how a run ends: all but those whose
    /// failure would block another.
    pub fn deciding_tasks(&self) -> Vec<usize> {
        let strict = self.tasks.iter().filter(|task| task.when == When::AllSucceeded);
        let needed: HashSet<&Need> = strict.flat_map(|task| &task.needs).collect();
        (0..self.tasks.len()).filter(|&task| !needed.contains(&Need::SameRun { task })).collect()
    }

    /// Whether each of its runs depends on the one before.
    pub fn needs_previous_run(&self) -> bool {
        self.tasks.iter().flat_map(|task| &task.needs).any(|need| {
            matches!(need, Need::OtherRuns { workflow, window, .. }
                if *workflow == self.name
                    && matches!(window, Window { period: None | Some(Period::Day), offset: -1 }))
        })
    }
}

impl Need {
    pub fn is_on_past(&self) -> bool {
        matches!(self, Self::OtherRuns { window, .. } if window.offset < 0)
    }
}

impl Task {
    pub fn pool_names(&self) -> impl Iterator<Item = &str> {
        self.pools.iter().map(|(name, _)| name.as_str())
    }

    pub fn condition(&self) -> Option<&Condition> {
        self.branching.as_ref()?.condition.as_ref()
    }

    /// Whether a condition may skip the task: its own, or those before it.
    pub fn is_on_branch(&self) -> bool {
        self.condition().is_some() || self.follows_branch()
    }

    /// Whether its `for_each` is a list that is known only at run time.
    pub fn fans_out(&self) -> bool {
        let role = self.fan_out.map(|fan_out| fan_out.role);
        matches!(role, Some(FanOutRole::Unexpanded | FanOutRole::Expanded))
    }

    /// For an item of such a list, the position of the task that has the list.
    pub fn item_of(&self) -> Option<usize> {
        self.fan_out.filter(|own| own.role == FanOutRole::Item).map(|own| own.group as usize)
    }

    pub fn follows_branch(&self) -> bool {
        self.branching.as_ref().is_some_and(|branching| branching.follows_branch)
    }

    /// A task with every setting at its default.
    pub fn named(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            owner: None,
            needs: Vec::new(),
            when: When::default(),
            branching: None,
            fan_out: None,
            pools: Vec::new(),
            queue: DEFAULT_QUEUE.to_owned(),
            priority: 0,
            retry: Retry::default(),
            timeout: None,
            sla: None,
            rerun: Rerun::default(),
            is_serial: false,
            renamed_from: Vec::new(),
            lineage: Lineage::default(),
        }
    }
}

impl PartialEq for Condition {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl fmt::Debug for Condition {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.fmt(out)
    }
}

impl Retry {
    /// The wait after the given number of failures, or `None` once the retries are used up.
    pub fn delay_after(&self, failures: u16) -> Option<Millis> {
        (failures <= self.retries).then(|| {
            let growth = self.backoff.powi(i32::from(failures.saturating_sub(1)));
            let longest = self.max_delay.unwrap_or(Millis::days(1).max(self.delay));
            Millis((self.delay.0 as f64 * growth) as i64).min(longest)
        })
    }
}

impl Default for Retry {
    fn default() -> Self {
        Self { retries: 0, delay: Millis::minutes(1), backoff: 1.0, max_delay: None }
    }
}

/// Splits the name of a mapped task's copy, such as `load[2]`, into task name and index.
pub fn parse_mapped_name(name: &str) -> Option<(&str, u32)> {
    let (task, index) = name.strip_suffix(']')?.rsplit_once('[')?;
    Some((task, index.parse().ok()?))
}
