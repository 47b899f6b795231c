//! Commands for the leader, and who issues them.

use std::collections::{BTreeMap, BTreeSet};

use jiff::civil::Date;
use landfall_model::event::EventKind;
use landfall_model::time::{Millis, Moment};
use landfall_store::{BackfillKey, ReleaseFile, ReleaseKey, RunKey, RunParams};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Refusal;
use crate::observed::Push;
use crate::observed::openlineage::JobRun;

/// Commands are atomic. Each variant's comment names its [`Reply`](crate::Reply).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Command {
    /// `Run`.
    Trigger(Trigger),
    /// `TriggerPreview`. Refused if the trigger would be.
    PreviewTrigger(Trigger),
    /// `Received`. Files or webhook calls, each with a digest that is the same if it comes again.
    Receive { workflow: String, events: Vec<(String, EventKind)> },
    /// `Done`. No new run or attempt starts. Running attempts continue. A second pause
    /// replaces the terms of the first.
    Pause {
        workflow: String,
        #[serde(default)]
        terms: PauseTerms,
    },
    /// `Resumed`. The workflow's `catch_up` setting decides which missed ticks run.
    Resume { workflow: String },
    /// `Resumed`. Changes nothing.
    PreviewResume { workflow: String },
    /// `Affected`. Cancels one instance, or all unfinished instances of a run.
    Kill { run: RunKey, task: Option<String>, reason: Option<String> },
    /// `Affected`. Sets an instance's final state, stopping any running attempt.
    Mark { run: RunKey, task: String, state: Mark, reason: Option<String> },
    /// `Affected`, or `Previewed` after a dry run.
    Clear(Clear),
    /// `Backfill`.
    Backfill(Backfill),
    /// `Affected`. Kills the backfill's started runs, and undoes the others.
    CancelBackfill { backfill: BackfillKey },
    /// `Boosted`. Puts a task and its upstream first for a while. A length of zero ends a boost.
    Boost { workflow: String, task: String, length: Millis },
    /// `Published`. The files come from [`Engine::stage`](crate::Engine::stage).
    Publish { files: Vec<ReleaseFile>, publication: Publication },
    /// `Published`. Makes a new release with the files of an earlier one. Refused if `replaces`,
    /// the current release in a preview, is no longer current.
    Rollback { to: ReleaseKey, replaces: Option<ReleaseKey> },
    /// `RollbackPreview`. Refused if the rollback would be.
    PreviewRollback { to: ReleaseKey },
    /// `Run`. The files come from [`Engine::stage`](crate::Engine::stage), and are not published.
    Test { files: Vec<ReleaseFile>, trial: TestRunSpec },
    /// `Pushed`. Runs reported by another scheduler, through [`Engine::push`](crate::Engine::push).
    Push { source: String, push: Push },
    /// `Pushed`. One OpenLineage run event.
    JobEvent(Box<JobRun>),
    /// `Done`. Ends the runs, and stops expecting the jobs, with no OpenLineage event since then.
    ExpireJobs { silent_since: Moment },
}

/// Who issued a command. The caller checks the role, and the leader checks the owners.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Actor {
    pub name: String,
    /// The owners for which the actor has the required role.
    pub owners: Owners,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Owners {
    /// Includes tasks without an owner.
    All,
    Only(BTreeSet<String>),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Trigger {
    pub workflow: String,
    /// Defaults to the latest tick's date, or to today without a schedule.
    pub ds: Option<Date>,
    /// Each must be a parameter of one of the workflow's tasks.
    pub params: RunParams,
    /// Ignore dependencies on other runs, and a pause.
    pub alone: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Mark {
    Success,
    Failed,
    Skipped,
}

/// Runs instances again. Start from [`Clear::of`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Clear {
    pub runs: Runs,
    /// Where to start in each run. Empty means every task.
    pub tasks: Vec<String>,
    /// Start only from instances that failed or were cancelled.
    pub only_failed: bool,
    /// Also clear everything downstream, in every workflow.
    pub downstream: bool,
    /// Limits the downstream tasks to these workflows. Empty means all.
    pub only_workflows: Vec<String>,
    pub except_workflows: Vec<String>,
    /// Limits the downstream tasks to these owners. Empty means all.
    pub only_owners: Vec<String>,
    /// Limits the downstream runs to those up to this business date.
    pub until_ds: Option<Date>,
    pub release: ReleaseChoice,
    /// Agree to repeat the tasks that say `rerun: confirm`.
    pub confirm: bool,
    /// List what would happen, and change nothing.
    pub dry_run: bool,
    /// A dry run's token: refuse if the effects changed since. Defaults to the actor's latest.
    pub preview: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Runs {
    One(RunKey),
    /// The run with the latest business date.
    Latest {
        workflow: String,
    },
    /// A workflow's runs with business dates from `first` to `last`, both included.
    Dates {
        workflow: String,
        first: Date,
        last: Date,
    },
}

/// The release that a run follows when it is run again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReleaseChoice {
    #[default]
    Latest,
    /// The run's own release. A new run uses the latest.
    Original,
    Exactly(ReleaseKey),
}

/// Runs a workflow for past business dates, at low priority. Start from [`Backfill::of`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Backfill {
    pub workflow: String,
    pub first: Date,
    /// Inclusive.
    pub last: Date,
    /// By default the newest date goes first.
    pub oldest_first: bool,
    pub existing: Existing,
    pub release: ReleaseChoice,
    /// Agree to repeat the tasks that say `rerun: confirm`.
    pub confirm: bool,
    pub dry_run: bool,
    /// Run only the skipped ticks, oldest first.
    #[serde(default)]
    pub passed_over: bool,
    /// As for a [`Clear`].
    pub preview: Option<String>,
}

/// What to do with a run that has ended: rerun it all, rerun what did not succeed, or keep it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Existing {
    #[default]
    Rerun,
    Failed,
    Keep,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Publication {
    /// Such as a commit's id and subject.
    pub note: String,
    /// Publish even if these files were rolled back. The folder watcher leaves this off, so that a
    /// rollback lasts until the files change.
    pub over_rollback: bool,
    /// The digest of the watched folder's files, if they are not the ones published. The release
    /// then lasts until the folder changes, as a rollback does.
    #[serde(default)]
    pub folder_digest: Option<String>,
    /// The release that the files were derived from. If another is current, they would undo it, and
    /// are refused.
    #[serde(default)]
    pub replaces: Option<ReleaseKey>,
}

/// One task, run with test connections. It touches no history or dependency.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TestRunSpec {
    pub workflow: String,
    pub task: String,
    pub ds: Option<Date>,
    pub params: RunParams,
    /// Values named `TASK.NAME`, which replace the upstream tasks' last real outputs.
    #[serde(default)]
    pub outputs: BTreeMap<String, String>,
}

/// The body of a queued command.
#[derive(Serialize, Deserialize)]
pub(crate) struct Envelope {
    pub actor: Actor,
    pub command: Command,
}

impl Actor {
    /// Returns an actor who may act for every owner.
    pub fn unrestricted(name: impl Into<String>) -> Self {
        Self { name: name.into(), owners: Owners::All }
    }

    pub fn acts_for(&self, owner: Option<&str>) -> bool {
        match &self.owners {
            Owners::All => true,
            Owners::Only(owners) => owner.is_some_and(|owner| owners.contains(owner)),
        }
    }

    pub(crate) fn must_act_for(&self, owner: Option<&str>, what: &str) -> Result<(), Refusal> {
        let name = &self.name;
        match owner {
            _ if self.acts_for(owner) => Ok(()),
            Some(owner) => Err(format!("{name} may not act for `{owner}`, who owns {what}")),
            None => Err(format!("{what} has no owner, and {name} may act only for some owners")),
        }
        .map_err(Refusal::Forbidden)
    }
}

impl Clear {
    /// Every task of the runs, and nothing downstream.
    pub fn of(runs: Runs) -> Self {
        Self {
            runs,
            tasks: Vec::new(),
            only_failed: false,
            downstream: false,
            only_workflows: Vec::new(),
            except_workflows: Vec::new(),
            only_owners: Vec::new(),
            until_ds: None,
            preview: None,
            release: ReleaseChoice::Latest,
            confirm: false,
            dry_run: false,
        }
    }
}

impl Backfill {
    pub fn of(workflow: impl Into<String>, first: Date, last: Date) -> Self {
        Self {
            workflow: workflow.into(),
            first,
            last,
            oldest_first: false,
            existing: Existing::Rerun,
            passed_over: false,
            preview: None,
            release: ReleaseChoice::Latest,
            confirm: false,
            dry_run: false,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PauseTerms {
    /// When the workflow resumes by itself.
    pub until: Option<Moment>,
    /// Deadlines during the pause count neither as met nor as missed.
    pub waives_slas: bool,
}
