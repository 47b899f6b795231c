//! The leader's replies to applied commands.

use std::collections::BTreeMap;

use jiff::civil::Date;
use landfall_model::state::InstanceState;
use landfall_model::time::Moment;
use landfall_store::{BackfillKey, Release, ReleaseKey, Run, RunKey};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    Done,
    Run(Run),
    TriggerPreview(TriggerPreview),
    Resumed(Resumption),
    Received {
        /// How many of the events were new.
        accepted: usize,
        /// The run of the last, unless that has to wait.
        run: Option<RunKey>,
    },
    /// Sorted by tick, then workflow, then file order.
    Affected(Vec<Affected>),
    Previewed {
        affected: Vec<Affected>,
        /// Identifies these effects, for the command that confirms them.
        preview: String,
    },
    Backfill {
        /// `None` after a dry run.
        id: Option<BackfillKey>,
        new_runs: u32,
        reopened_runs: u32,
        /// The number of existing runs left unchanged.
        kept_runs: u32,
        /// The affected instances of existing runs.
        affected: Vec<Affected>,
        /// After a dry run, the tasks of the new runs that need a confirmation.
        unconfirmed: Vec<String>,
        /// After a dry run, as in `Previewed`.
        preview: Option<String>,
        /// This and `defaults` are as in a [`TriggerPreview`].
        #[serde(default)]
        is_held_by_pause: bool,
        #[serde(default)]
        defaults: BTreeMap<String, Vec<String>>,
    },
    Boosted {
        until: Moment,
    },
    Published(Published),
    RollbackPreview {
        current: ReleaseKey,
        /// The current release has those files already.
        is_unchanged: bool,
        /// The workflows that get their earlier names back, by their current names.
        renamed: BTreeMap<String, String>,
    },
    Pushed(crate::observed::Pushed),
}

/// The run that a trigger would create.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TriggerPreview {
    pub ds: Date,
    /// The date is after today, and after the latest tick's.
    pub is_future: bool,
    pub period_start: Moment,
    pub period_end: Moment,
    pub tasks: usize,
    /// Nothing of it would start until the workflow is resumed.
    pub is_held_by_pause: bool,
    /// Each parameter's distinct defaults, since two tasks may give it different ones.
    pub defaults: BTreeMap<String, Vec<String>>,
}

/// What resuming a workflow does.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Resumption {
    /// If false, nothing changes.
    pub was_paused: bool,
    /// The missed ticks that run now. This and `ticks_passed_over` count up to 100,000.
    pub ticks_run: usize,
    /// The missed ticks that `catch_up` leaves out.
    pub ticks_passed_over: usize,
    /// The runs that were open during the pause, and go on.
    pub open_runs: usize,
    /// The events that came during the pause, and now start runs.
    pub events: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Published {
    /// The current release. Its `problems` and `kept` list the invalid workflows.
    pub release: Release,
    /// False if the files had been published already.
    pub is_new: bool,
}

/// An instance that a command affected.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Affected {
    pub run: RunKey,
    pub workflow: String,
    pub scheduled_at: Moment,
    pub ds: Date,
    pub task: String,
    pub owner: Option<String>,
    /// The state before the command.
    pub state: InstanceState,
    pub effect: Effect,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    /// The instance reruns. A running attempt is stopped first.
    Rerun,
    /// The instance is new in the run's new release, so it runs.
    Added,
    /// The instance was blocked, and waits for its upstream again.
    Unblocked,
    Cancelled,
    /// The backfill was cancelled before the run started, so the run is back in its earlier state.
    Restored,
    /// The backfill that created the run was cancelled before the run started.
    Removed,
    Marked,
    /// The task has `rerun: never`, and is unchanged.
    Never,
    /// In a dry run: the task has `rerun: confirm`, so the command needs `confirm`.
    NeedsConfirmation,
    /// In a dry run: the task has another owner, so the command would be rejected.
    Forbidden,
}

impl Effect {
    pub fn word(self) -> &'static str {
        match self {
            Self::Rerun => "rerun",
            Self::Added => "added",
            Self::Unblocked => "unblocked",
            Self::Cancelled => "cancelled",
            Self::Restored => "restored",
            Self::Removed => "removed",
            Self::Marked => "marked",
            Self::Never => "never",
            Self::NeedsConfirmation => "needs_confirmation",
            Self::Forbidden => "forbidden",
        }
    }
}
