//! Creates releases: publications and rollbacks.

use std::collections::BTreeMap;
use std::sync::Arc;

use landfall_model::time::{Millis, Moment};
use landfall_project::{DbtRequest, Project, Sources};
use landfall_scheduler::workflow::Workflow;
use landfall_store::{
    Change, Release, ReleaseFile, ReleaseKey, ReleaseProblem, Rename, WorkflowState, digest,
};

use super::renames;
use crate::error::Result;
use crate::leader::{SchedulerState, Staleness, skip_through};
use crate::{
    Actor, EngineEvent, LoadedRelease, Publication, Published, Refusal, Reply, SecretFiles,
};

const MAX_NOTE_BYTES: usize = 1000;

impl SchedulerState {
    pub(super) async fn publish(
        &mut self,
        actor: &Actor,
        files: Vec<ReleaseFile>,
        Publication { mut note, over_rollback, folder_digest, replaces }: Publication,
        now: Moment,
    ) -> Result<Reply> {
        if let Some((current, replaced)) = self.current_record().zip(replaces)
            && current.id != replaced
        {
            let Release { id, created_by, .. } = current;
            let text = format!("{created_by} has just published release {id}; try again");
            return Err(Refusal::Conflict(text).into());
        }
        let mut secrets = self.secret_files().await?;
        let files = secrets.without(files);
        let digest = folder_digest.clone().unwrap_or_else(|| digest_of(&files));
        let is_unchanged = match self.current_record() {
            Some(release) if over_rollback => {
                let mut current = self.store().release_files(release.id).await?;
                current.sort_by(|one, other| one.path.cmp(&other.path));
                !current.is_empty() && current == files
            }
            Some(release) if release.digest == digest => !self.mends_dbt(release, &files).await?,
            _ => false,
        };
        if is_unchanged {
            return Ok(self.unchanged());
        }
        let project = self.engine.shared.release_cache.parse(&files).await?;
        secrets.add(&project);
        let files = secrets.without(files);
        let digest = folder_digest.unwrap_or_else(|| digest_of(&files));
        self.must_own_changes(actor, &files, &project).await?;
        secrets.remember(&self.engine).await?;
        note.truncate(note.floor_char_boundary(MAX_NOTE_BYTES));
        let (kept, problems) = self.last_good_versions(&project);
        let release = Release {
            digest,
            note,
            kept,
            problems,
            ..new_release(self.keys.next_release(), actor, now)
        };
        let renames = renames::declared(self, &project);
        Ok(self.make_current(release, files, &project, renames))
    }

    pub(super) async fn roll_back(
        &mut self,
        actor: &Actor,
        to: ReleaseKey,
        replaces: Option<ReleaseKey>,
        now: Moment,
    ) -> Result<Reply> {
        let earlier = self.engine.release(to).await?;
        let Some((files, secrets)) = self.files_to_restore(actor, &earlier).await? else {
            return Ok(self.unchanged());
        };
        if replaces.is_some() && replaces != self.current_release_id().await? {
            return Err(Refusal::PreviewOutdated.into());
        }
        secrets.remember(&self.engine).await?;
        let renames = renames::undoing(self, &self.store().renames().await?, to);
        let release = Release {
            digest: self.current_record().unwrap_or(&earlier.release).digest.clone(),
            note: format!("Rolled back to release {to}"),
            restores: Some(to),
            kept: earlier.release.kept.clone(),
            problems: earlier.release.problems.clone(),
            ..new_release(self.keys.next_release(), actor, now)
        };
        Ok(self.make_current(release, files, &earlier.project, renames))
    }

    pub(super) async fn preview_rollback(&self, actor: &Actor, to: ReleaseKey) -> Result<Reply> {
        let earlier = self.engine.release(to).await?;
        let is_unchanged = self.files_to_restore(actor, &earlier).await?.is_none();
        let mut renamed = BTreeMap::<String, String>::new();
        for step in renames::undoing(self, &self.store().renames().await?, to) {
            if step.old_task.is_none() {
                match renamed.values_mut().find(|name| **name == step.old_workflow) {
                    Some(name) => *name = step.new_workflow,
                    None => drop(renamed.insert(step.old_workflow, step.new_workflow)),
                }
            }
        }
        let current = self.current_release_id().await?.unwrap_or(to);
        Ok(Reply::RollbackPreview { current, is_unchanged, renamed })
    }

    /// Asks the store, because the leader has no current release if it cannot read it.
    async fn current_release_id(&self) -> Result<Option<ReleaseKey>> {
        Ok(self.store().releases(None, 1).await?.pop().map(|latest| latest.id))
    }

    /// Returns the files that a rollback publishes, or `None` if the current release has them.
    async fn files_to_restore(
        &self,
        actor: &Actor,
        earlier: &LoadedRelease,
    ) -> Result<Option<(Vec<ReleaseFile>, SecretFiles)>> {
        let (to, current) = (earlier.release.id, self.current_record());
        if earlier.release.draft {
            return Err(Refusal::not_found("release", to).into());
        }
        if current.is_some_and(|release| release.id == to || release.restores == Some(to)) {
            return Ok(None);
        }
        let mut secrets = self.secret_files().await?;
        secrets.add(&earlier.project);
        let files = secrets.without(self.store().release_files(to).await?);
        if let Some(current) = current.filter(|release| release.kept == earlier.release.kept)
            && secrets.without(self.store().release_files(current.id).await?) == files
        {
            return Ok(None);
        }
        self.must_own_changes(actor, &files, &earlier.project).await?;
        Ok(Some((files, secrets)))
    }

    /// Returns whether dbt now parses files that it could not before, as once it is installed.
    async fn mends_dbt(&self, current: &Release, files: &[ReleaseFile]) -> Result<bool> {
        if current.problems.is_empty() || current.restores.is_some() {
            return Ok(false);
        }
        let failures = |files: &[ReleaseFile]| {
            files.iter().filter(|file| DbtRequest::is_failure(&file.path)).count()
        };
        Ok(failures(files) < failures(&self.store().release_files(current.id).await?))
    }

    /// Returns whether a workflow is re-added, or changes its schedule with no missed ticks.
    fn has_new_schedule(&self, workflow: &Workflow, now: Moment) -> bool {
        let mut names = [&workflow.name].into_iter().chain(&workflow.renamed_from);
        let Some(earlier) = names.find_map(|name| self.latest(name).ok()) else { return true };
        let timetable = &earlier.version.workflow.timetable;
        let next = |state: &WorkflowState| timetable.next_after(state.cursor);
        *timetable != workflow.timetable
            && self.workflows.get(&workflow.name).and_then(next).is_none_or(|tick| tick.at > now)
    }

    pub(super) async fn secret_files(&self) -> Result<SecretFiles> {
        let current = self.current.as_ref().map(|current| &*current.project);
        self.engine.secret_files(current.as_slice()).await
    }

    fn current_record(&self) -> Option<&Release> {
        self.current.as_ref().map(|current| &current.release)
    }

    fn unchanged(&self) -> Reply {
        let published = |release: &Release| Published { release: release.clone(), is_new: false };
        self.current_record().map(published).map_or(Reply::Done, Reply::Published)
    }

    /// Returns each invalid file's errors, and the release with its last valid workflow.
    fn last_good_versions(
        &self,
        project: &Project,
    ) -> (BTreeMap<String, ReleaseKey>, Vec<ReleaseProblem>) {
        let (mut kept, mut problems) = (BTreeMap::new(), Vec::new());
        let valid = &project.definitions.workflows;
        let is_removed = |name: &String| {
            !valid.contains_key(name)
                && !valid.values().any(|workflow| workflow.renamed_from.contains(name))
        };
        for broken in &project.broken {
            let earlier = self.current.iter().flat_map(|current| {
                let details = current.project.details.iter();
                let same = details.filter(|(name, details)| {
                    details.file == broken.file || **name == broken.workflow
                });
                same.filter_map(|(name, _)| {
                    Some((name.clone(), current.versions.get(name)?.release))
                })
            });
            let earlier: Vec<_> = earlier.filter(|(name, _)| is_removed(name)).collect();
            let workflow = earlier.first().map_or(&broken.workflow, |(name, _)| name);
            problems.extend(broken.errors.0.iter().map(|error| ReleaseProblem {
                file: broken.file.clone(),
                workflow: Some(workflow.clone()),
                message: error.to_string(),
            }));
            kept.extend(earlier);
        }
        (kept, problems)
    }

    fn make_current(
        &mut self,
        release: Release,
        files: Vec<ReleaseFile>,
        project: &Project,
        renames: Vec<Rename>,
    ) -> Reply {
        let now = release.created_at;
        self.batch.changes.push(Change::AddRelease(release.clone(), files));
        for (rename, step) in renames.into_iter().zip(0..) {
            if rename.old_task.is_none()
                && let Some(state) = self.workflows.remove(&rename.old_workflow)
            {
                self.workflows.insert(rename.new_workflow.clone(), state);
            }
            self.batch.changes.push(Change::Rename(Rename { release: release.id, step, ..rename }));
        }
        for (name, workflow) in &project.definitions.workflows {
            let start = workflow.timetable.start();
            // A migrated workflow continues from the last tick that the other scheduler ran.
            if workflow.observed.is_none()
                && self.source_of(name).is_some()
                && let Some(state) = self.workflows.get_mut(name)
            {
                state.paused_by = None;
                self.batch.changes.push(Change::PutWorkflow(state.clone()));
            }
            if !self.workflows.contains_key(name) {
                self.batch.changes.push(Change::PutWorkflow(WorkflowState {
                    name: name.clone(),
                    first_published: now,
                    cursor: start.map_or(now, |start| now.min(start - Millis(1))),
                    cursor_ds: None,
                    pruned_through: None,
                    paused_by: None,
                    paused_until: None,
                    waives_slas: false,
                }));
            } else if self
                .latest(name)
                .is_ok_and(|latest| !latest.version.workflow.timetable.is_scheduled())
                && workflow.timetable.is_scheduled()
            {
                // An unscheduled workflow has no missed ticks.
                self.advance_cursor(name, now);
            } else if self.has_new_schedule(workflow, now)
                && let Some(skipped_until) = skip_through(project, workflow, now)
            {
                // A new schedule's past ticks were never due, so they are not recorded.
                self.advance_cursor(name, skipped_until);
            }
        }
        self.batch.events.push(EngineEvent::Published(Arc::new(release.clone())));
        self.invalidate(Staleness::NeedsReload);
        Reply::Published(Published { release, is_new: true })
    }
}

pub(super) fn new_release(id: ReleaseKey, actor: &Actor, now: Moment) -> Release {
    Release {
        id,
        draft: false,
        digest: String::new(),
        created_at: now,
        created_by: actor.name.clone(),
        note: String::new(),
        restores: None,
        kept: BTreeMap::new(),
        problems: Vec::new(),
    }
}

/// Returns the digest of a release with these files.
pub fn release_digest(sources: &Sources) -> String {
    let files = sources.files().map(|(path, file)| ReleaseFile {
        path: path.to_owned(),
        digest: digest(&file.bytes),
        size: file.bytes.len() as u64,
        executable: file.executable,
    });
    digest_of(&files.collect::<Vec<_>>())
}

pub(super) fn digest_of(files: &[ReleaseFile]) -> String {
    let files = Vec::from_iter(files.iter().filter(|file| !Sources::is_generated(&file.path)));
    digest(&serde_json::to_vec(&files).expect("files have only text keys"))
}
