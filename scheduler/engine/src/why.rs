//! Why an instance is waiting or was skipped, using names instead of plan ids.

use std::fmt;

use bytesize::ByteSize;
use jiff::civil::Date;
use landfall_model::time::Moment;
use landfall_store::RunKey;
use serde::{Deserialize, Serialize};

use crate::missing_runs_command;

/// The maximum number of names in one message.
const MAX_LISTED: usize = 5;

/// Its `Display` is a sentence, with times in UTC.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "reason", rename_all = "snake_case")]
pub enum Why {
    Tick { at: Moment },
    Upstream { unmet: Vec<InstanceName> },
    UpstreamFailed { failed: Vec<InstanceName> },
    MissingRun { workflow: String, task: String, ds: Date },
    Cycle,
    RetryDelay { until: Moment },
    Deferred { until: Moment },
    Paused,
    Observed,
    RunLimit { active: Vec<RunKey> },
    SerialTask { current: InstanceName },
    ItemLimit { limit: u32 },
    PoolTooSmall { pool: String },
    PoolFull { pool: String, ahead: usize },
    Gathering { pool: String, more_urgent: InstanceName },
    NoWorker { queue: String },
    QueueFull { queue: String, ahead: usize },
    HeldBack,
    NoMemory { bytes: u64 },
    WorkersUnwell { queue: String },
    Starting,
    ConditionFalse { condition: String },
    UpstreamSkipped { skipped: Vec<InstanceName> },
    NotListed,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct InstanceName {
    pub workflow: String,
    pub task: String,
    /// `None` if the run does not exist yet, or is no longer known.
    pub run: Option<RunKey>,
    pub scheduled_at: Option<Moment>,
    /// Whether the instance's workflow is paused.
    pub paused: bool,
}

impl fmt::Display for InstanceName {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}/{}", self.workflow, self.task)?;
        match (self.run, self.scheduled_at) {
            (Some(run), _) => write!(out, " of run {run}")?,
            (None, Some(at)) => write!(out, " of {:.0}", at.timestamp())?,
            (None, None) => {}
        }
        out.write_str(if self.paused { " (paused)" } else { "" })
    }
}

impl fmt::Display for Why {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write(out, &|at| format!("{:.0}", at.timestamp()))
    }
}

impl Why {
    /// Returns the reason as a sentence, in which `time` formats when the wait ends.
    pub fn sentence(&self, time: &dyn Fn(Moment) -> String) -> String {
        fmt::from_fn(|out| self.write(out, time)).to_string()
    }

    fn write(&self, out: &mut fmt::Formatter<'_>, time: &dyn Fn(Moment) -> String) -> fmt::Result {
        match self {
            Self::Tick { at } => write!(out, "its run ticks at {}", time(*at)),
            Self::Upstream { unmet } => write!(out, "it waits for {}", listed(unmet)),
            Self::UpstreamFailed { failed } if failed.is_empty() => {
                out.write_str("it is blocked by an upstream that failed")
            }
            Self::UpstreamFailed { failed } => write!(out, "it is blocked by {}", listed(failed)),
            Self::MissingRun { workflow, task, ds } => write!(
                out,
                "it needs {workflow}/{task} for {ds}, which has no run and is not going to tick; \
                 run `{}`, or fix `needs` if that task is gone",
                missing_runs_command(workflow, *ds)
            ),
            Self::Cycle => out.write_str("it depends on itself through runs of other releases"),
            Self::RetryDelay { until } => write!(out, "it is retried at {}", time(*until)),
            Self::Deferred { until } => {
                write!(out, "it is deferred until {}", time(*until))
            }
            Self::Paused => out.write_str("its workflow is paused"),
            Self::Observed => out.write_str("another scheduler starts it"),
            Self::RunLimit { active } => {
                write!(out, "its workflow is at `max_active_runs`, with run {}", listed(active))
            }
            Self::SerialTask { current } => write!(
                out,
                "its task keeps a position in its source, so it runs one at a time; \
                 it waits for {current}"
            ),
            Self::ItemLimit { limit } => {
                write!(out, "its task is at `max_active_items`, with {limit} running")
            }
            Self::PoolTooSmall { pool } => write!(out, "it needs more slots than `{pool}` has"),
            Self::PoolFull { pool, ahead } => {
                write!(out, "pool `{pool}` is full, with {ahead} ahead of it")
            }
            Self::Gathering { pool, more_urgent } => {
                write!(out, "the free slots of pool `{pool}` are reserved for {more_urgent}")
            }
            Self::NoWorker { queue } => write!(out, "no worker has slots for queue `{queue}`"),
            Self::QueueFull { queue, ahead } => {
                write!(out, "the slots for queue `{queue}` are full, with {ahead} ahead of it")
            }
            Self::HeldBack => out.write_str(
                "it leads to no SLA, and is held back because it would slow down tasks that do",
            ),
            Self::NoMemory { bytes: 0 } => {
                out.write_str("every worker with a slot for it is short of memory")
            }
            Self::NoMemory { bytes } => {
                write!(out, "it waits for a worker with {} of memory to spare", ByteSize(*bytes))
            }
            Self::WorkersUnwell { queue } => {
                write!(out, "no healthy worker has a free slot for queue `{queue}`")
            }
            Self::ConditionFalse { condition } => {
                write!(out, "its condition `{condition}` was false")
            }
            Self::UpstreamSkipped { skipped } => {
                write!(out, "it was skipped with {}", listed(skipped))
            }
            Self::NotListed => out.write_str("it is no longer in its task's list"),
            Self::Starting => out.write_str("it is about to start"),
        }
    }
}

fn listed(all: &[impl ToString]) -> String {
    let named: Vec<String> = all.iter().take(MAX_LISTED).map(ToString::to_string).collect();
    match all.len() - named.len() {
        0 => named.join(", "),
        more => format!("{} and {more} more", named.join(", ")),
    }
}
