//! An attempt as it is sent to a worker. It holds no secrets.
//!
//! It passes through the store between programs of different versions, so a new field needs a
//! default, and a task type's new key must be omitted while unused.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::civil::Date;
use jiff::tz::TimeZone;
use landfall_connections::{Connection, SecretSource};
use landfall_model::state::AttemptStatus;
use landfall_model::time::{Millis, Moment};
use landfall_project::Project;
use landfall_spec::{
    Action, Attempt, Env, ItemValue, LostRun, Masker, Outputs, Params, SavedCheckpoints,
};
use landfall_store::{AttemptKey, Change, ReleaseKey, RunKey, Store};
use serde::{Deserialize, Serialize};

use crate::Settings;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Assignment {
    pub attempt: AttemptKey,
    /// The release that has the task and its files.
    pub release: ReleaseKey,
    pub current_release: ReleaseKey,
    pub action: Action,
    pub env: Env,
    /// The task's parameters, overridden by the run's.
    pub params: Params,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub events: Vec<Params>,
    #[serde(with = "jiff::fmt::serde::tz::required")]
    pub zone: TimeZone,
    pub workflow: String,
    pub task: String,
    pub owner: Option<String>,
    pub timeout: Option<Millis>,
    pub run: RunKey,
    pub is_test: bool,
    pub number: u32,
    /// Whether the attempt follows a failed or lost one, with no clear in between.
    #[serde(default)]
    pub is_repeat: bool,
    /// Whether the task's `rerun` forbids doing a lost attempt's work again.
    #[serde(default)]
    pub forbids_repeat: bool,
    /// Whether this is no attempt, but ends the remote work of the attempts up to `number`.
    #[serde(default)]
    pub is_cleanup: bool,
    pub tick: Moment,
    pub period_start: Moment,
    /// `None` if the period ends at the tick.
    pub period_end: Option<Moment>,
    pub ds: Date,
    pub upstream_outputs: BTreeMap<String, Outputs>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub item: Option<ItemValue>,
    /// The project's secrets that are files. Any task could print one, so its log masks them all.
    #[serde(default)]
    pub secret_files: Vec<SecretSource>,
}

/// An assignment with its two releases, whose workflows may be left out.
pub(crate) struct Job {
    pub assignment: Assignment,
    pub own: Arc<Project>,
    pub current: Arc<Project>,
}

/// Data shared by attempts with the same own release and current release.
pub(super) struct AttemptEnvironment {
    /// Masks the secrets of the service, of every connection, and in the project's secret files.
    masker: Masker,
    connections: Arc<BTreeMap<String, Connection>>,
    project_folder: PathBuf,
}

impl Job {
    /// Connections, accounts and limits come from the current release, so that a retry finds a
    /// database that has moved.
    fn effective_project(&self) -> &Project {
        if self.assignment.is_test { &self.own } else { &self.current }
    }

    pub(super) fn environment(&self, settings: &Settings) -> AttemptEnvironment {
        let mut masker = settings.masker.clone();
        for connection in self.current.connections.values() {
            masker.add_connection(connection, &settings.project_folder);
        }
        masker.add_named(&self.assignment.secret_files, &settings.project_folder);
        let all = self.own.connections.iter().chain(&self.effective_project().connections);
        let connections = all.map(|(name, connection)| (name.clone(), connection.clone()));
        let project_folder = settings.project_folder.clone();
        AttemptEnvironment { masker, connections: Arc::new(connections.collect()), project_folder }
    }

    /// Adds the instance's checkpoint and the task's latest. A test run sees only its own.
    pub(super) async fn add_checkpoints(
        &self,
        attempt: &mut Attempt,
        store: &Store,
        uncommitted: &[Change],
    ) -> crate::error::Result<()> {
        let Assignment { workflow, task, run, tick, is_test, .. } = &self.assignment;
        let workflow = if *is_test { "" } else { workflow };
        let mut checkpoints = store.checkpoints(workflow, task, *run).await?;
        checkpoints.extend(uncommitted.iter().filter_map(|change| match change {
            Change::PutCheckpoint(checkpoint)
                if checkpoint.workflow == workflow && checkpoint.task == *task =>
            {
                Some(checkpoint.clone())
            }
            _ => None,
        }));
        checkpoints.retain(|checkpoint| !is_test || checkpoint.run == *run);
        // If one run has two checkpoints, both use the later one.
        let own = checkpoints.iter().rfind(|checkpoint| checkpoint.run == *run);
        let latest = checkpoints.iter().max_by_key(|checkpoint| (checkpoint.tick, checkpoint.run));
        let later = checkpoints
            .iter()
            .rev()
            .filter(|checkpoint| (checkpoint.tick, checkpoint.run) > (*tick, *run));
        let next = later.min_by_key(|checkpoint| (checkpoint.tick, checkpoint.run));
        if attempt.action.keeps_position() && !is_test {
            let after = latest.map_or((Moment(i64::MIN), RunKey(0)), |checkpoint| {
                (checkpoint.tick, checkpoint.run)
            });
            let lost = store.runs_with_lost_attempts(workflow, task, after, (*tick, *run)).await?;
            attempt.lost_runs = Vec::from_iter(lost.into_iter().map(|run| LostRun {
                run: run.id.to_string(),
                params: run.params,
                tick: run.tick.timestamp(),
                period_start: run.period_start.timestamp(),
                period_end: run.period_end.unwrap_or(run.tick).timestamp(),
                ds: run.ds,
            }));
        }
        let [own, next, latest] =
            [own, next, latest].map(|checkpoint| Some(checkpoint?.body.clone()));
        attempt.checkpoints = SavedCheckpoints { is_overtaken: next.is_some(), own, next, latest };
        Ok(())
    }

    /// Returns the number of the first of the lost attempts that come directly before this one.
    pub(super) async fn first_lost_attempt(
        &self,
        store: &Store,
        uncommitted: &[Change],
    ) -> crate::error::Result<Option<u32>> {
        let Assignment { run, task, number, .. } = &self.assignment;
        let stored = store.attempts(*run, Some(task), None, u32::MAX).await?;
        let started = uncommitted.iter().filter_map(|change| match change {
            Change::StartAttempt(other) if other.run == *run && other.task == *task => Some(other),
            _ => None,
        });
        let is_lost = |other: &&landfall_store::Attempt| {
            let ended = uncommitted.iter().find_map(|change| match change {
                Change::EndAttempt(id, end) if *id == other.id => Some(end.status),
                _ => None,
            });
            // An attempt that a user stopped has ended for good, even if its worker was lost.
            ended.unwrap_or(other.status) == AttemptStatus::Lost && other.stop.is_none()
        };
        let earlier = stored.iter().chain(started).filter(|other| other.number < *number);
        Ok(earlier.rev().take_while(is_lost).last().map(|first| first.number))
    }

    /// Builds the runner's attempt. `folder` holds the release's files.
    pub(super) fn attempt(&self, environment: &AttemptEnvironment, folder: &Path) -> Attempt {
        let (assignment, project) = (self.assignment.clone(), self.effective_project());
        let owner = assignment.owner.as_deref();
        let account = project.settings.run_as(owner).or(self.own.settings.run_as(owner));
        Attempt {
            params: assignment.params,
            events: assignment.events,
            env: assignment.env,
            project_folder: Some(environment.project_folder.clone()),
            connections: Arc::clone(&environment.connections),
            test_run: assignment.is_test,
            account: account.map(str::to_owned),
            owner: assignment.owner,
            workflow: assignment.workflow,
            task: assignment.task,
            run: assignment.run.to_string(),
            number: assignment.number,
            may_repeat: !assignment.forbids_repeat,
            is_cleanup: assignment.is_cleanup,
            tick: assignment.tick.timestamp(),
            period_start: assignment.period_start.timestamp(),
            period_end: assignment.period_end.unwrap_or(assignment.tick).timestamp(),
            ds: assignment.ds,
            zone: assignment.zone,
            upstream_outputs: assignment.upstream_outputs,
            item: assignment.item,
            log_cap: project.settings.limits.log_size as usize,
            timeout: assignment.timeout.map(Millis::duration),
            masker: environment.masker.clone(),
            ..Attempt::new(assignment.attempt.0 as u64, assignment.action, folder)
        }
    }
}
