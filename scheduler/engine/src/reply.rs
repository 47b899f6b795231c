//! What the leader answers to a command that it has applied.

use jiff::civil::Date;
use landfall_scheduler::time::Moment;
use landfall_store::{BackfillKey, InstanceState, Release, Run, RunKey};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    Done,
    Run(Run),
    /// By tick, then workflow, then file order.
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
        /// Runs that exist and are left as they are.
        kept_runs: u32,
        /// The instances of runs that exist.
        affected: Vec<Affected>,
        /// After a dry run, the tasks of the new runs that need a confirmation.
        unconfirmed: Vec<String>,
        /// After a dry run, as in `Previewed`.
        preview: Option<String>,
    },
    Boosted {
        until: Moment,
    },
    Published(Published),
    Pushed(crate::observed::Pushed),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Published {
    /// The current release. Its `problems` and `kept` tell of invalid workflows.
    pub release: Release,
    /// False if the files had been published already.
    pub is_new: bool,
}

/// An instance that a command reached.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Affected {
    pub run: RunKey,
    pub workflow: String,
    pub scheduled_at: Moment,
    pub ds: Date,
    pub task: String,
    pub owner: Option<String>,
    /// Before the command.
    pub state: InstanceState,
    pub effect: Effect,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    /// It runs again. An attempt that is running is stopped first.
    Rerun,
    /// It is new in the release that its run now follows, so it runs.
    Added,
    /// It was blocked, and waits for its upstream again.
    Unblocked,
    Cancelled,
    /// Its run had not begun when its backfill was cancelled, and is as it was before.
    Restored,
    /// The same, where the backfill had made the run.
    Removed,
    Marked,
    /// It says `rerun: never`, and is left as it is.
    Never,
    /// In a dry run: it says `rerun: confirm`, so the command needs `confirm`.
    NeedsConfirmation,
    /// In a dry run: it is another owner's, so the command would be refused.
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
