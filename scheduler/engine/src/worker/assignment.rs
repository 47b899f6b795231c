//! What a worker is told of one attempt. It reads only settings from the releases that this names.
//!
//! It travels through the store, between programs that may be of different versions, so a field
//! that is added needs a default, and a key that a task type gains must be left out while it is
//! unused. It holds no secret.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::civil::Date;
use jiff::tz::TimeZone;
use landfall_connections::Connection;
use landfall_executors::{Action, Attempt, Env, LostRun, Masker, Memory, Outputs, Params};
use landfall_project::Project;
use landfall_scheduler::time::{Millis, Moment};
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
    /// The task's own, with the run's over them.
    pub params: Params,
    #[serde(with = "jiff::fmt::serde::tz::required")]
    pub zone: TimeZone,
    pub workflow: String,
    pub task: String,
    pub owner: Option<String>,
    pub timeout: Option<Millis>,
    pub run: RunKey,
    pub is_test: bool,
    pub number: u32,
    pub tick: Moment,
    pub period_start: Moment,
    /// `None` if the period ends at the tick.
    pub period_end: Option<Moment>,
    pub ds: Date,
    pub upstream_outputs: BTreeMap<String, Outputs>,
}

/// An assignment with its two releases, whose workflows may be left out.
pub(crate) struct Job {
    pub assignment: Assignment,
    pub own: Arc<Project>,
    pub current: Arc<Project>,
}

/// What the attempts of one release share while another is current.
pub(super) struct Surroundings {
    /// It knows the secrets of the service and of every connection.
    masker: Masker,
    connections: Arc<BTreeMap<String, Connection>>,
    project_folder: PathBuf,
}

impl Job {
    /// Connections, accounts and limits describe the world and not the job, so the current
    /// release's prevail: a retry must find a database that has moved.
    fn world(&self) -> &Project {
        if self.assignment.is_test { &self.own } else { &self.current }
    }

    pub(super) fn surroundings(&self, settings: &Settings) -> Surroundings {
        let mut masker = settings.masker.clone();
        for connection in self.current.connections.values() {
            masker.add_connection(connection, &settings.project_folder);
        }
        let all = self.own.connections.iter().chain(&self.world().connections);
        let connections = all.map(|(name, connection)| (name.clone(), connection.clone()));
        let project_folder = settings.project_folder.clone();
        Surroundings { masker, connections: Arc::new(connections.collect()), project_folder }
    }

    /// The marks of its own instance and of its task's latest. A test run sees only its own.
    pub(super) async fn add_memory(
        &self,
        attempt: &mut Attempt,
        store: &Store,
        unstored: &[Change],
    ) -> crate::error::Result<()> {
        let Assignment { workflow, task, run, tick, is_test, .. } = &self.assignment;
        let workflow = if *is_test { "" } else { workflow };
        let mut marks = store.marks(workflow, task, *run).await?;
        marks.extend(unstored.iter().filter_map(|change| match change {
            Change::PutMark(mark) if mark.workflow == workflow && mark.task == *task => {
                Some(mark.clone())
            }
            _ => None,
        }));
        marks.retain(|mark| !is_test || mark.run == *run);
        // Of two marks of one run, both take the later.
        let own = marks.iter().rfind(|mark| mark.run == *run);
        let latest = marks.iter().max_by_key(|mark| (mark.tick, mark.run));
        let later = marks.iter().rev().filter(|mark| (mark.tick, mark.run) > (*tick, *run));
        let next = later.min_by_key(|mark| (mark.tick, mark.run));
        if attempt.action.keeps_position() && !is_test {
            let after = latest.map_or((Moment(i64::MIN), RunKey(0)), |mark| (mark.tick, mark.run));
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
        let [own, next, latest] = [own, next, latest].map(|mark| Some(mark?.body.clone()));
        attempt.memory = Memory { is_overtaken: next.is_some(), own, next, latest };
        Ok(())
    }

    /// `folder` has the release's files.
    pub(super) fn attempt(&self, surroundings: &Surroundings, folder: &Path) -> Attempt {
        let (given, world) = (self.assignment.clone(), self.world());
        let owner = given.owner.as_deref();
        let account = world.settings.run_as(owner).or(self.own.settings.run_as(owner));
        Attempt {
            params: given.params,
            env: given.env,
            project_folder: Some(surroundings.project_folder.clone()),
            connections: Arc::clone(&surroundings.connections),
            test_run: given.is_test,
            account: account.map(str::to_owned),
            owner: given.owner,
            workflow: given.workflow,
            task: given.task,
            run: given.run.to_string(),
            number: given.number,
            tick: given.tick.timestamp(),
            period_start: given.period_start.timestamp(),
            period_end: given.period_end.unwrap_or(given.tick).timestamp(),
            ds: given.ds,
            zone: given.zone,
            upstream_outputs: given.upstream_outputs,
            log_cap: world.settings.limits.log_size as usize,
            timeout: given.timeout.map(Millis::duration),
            masker: surroundings.masker.clone(),
            ..Attempt::new(given.attempt.0 as u64, given.action, folder)
        }
    }
}
