//! Authorisation checks for actors who are limited to some owners.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use landfall_project::{Project, Sources};
use landfall_store::{ReleaseFile, RunParams};

use crate::error::Result;
use crate::leader::SchedulerState;
use crate::{Actor, Owners, Refusal};

pub(super) const SETTINGS_FILE: &str = "landfall.yaml";

impl SchedulerState {
    pub(super) fn must_own(&self, actor: &Actor, workflow: &str) -> Result<(), Refusal> {
        actor.must_act_for(self.owner_of(workflow), &format!("workflow `{workflow}`"))
    }

    pub(super) fn must_own_task(
        &self,
        actor: &Actor,
        workflow: &str,
        task: &str,
        owner: Option<&str>,
    ) -> Result<(), Refusal> {
        actor.must_act_for(self.task_owner(workflow, owner), &format!("`{workflow}/{task}`"))
    }

    pub(super) fn owns_task(&self, actor: &Actor, workflow: &str, owner: Option<&str>) -> bool {
        actor.acts_for(self.task_owner(workflow, owner))
    }

    /// Returns the task's owner, falling back to its workflow's.
    fn task_owner<'a>(&'a self, workflow: &str, owner: Option<&'a str>) -> Option<&'a str> {
        owner.or_else(|| self.owner_of(workflow))
    }

    /// Rejects secrets in parameters, which are stored, displayed and visible to every task.
    pub(super) fn reject_secret_params(&self, params: &RunParams) -> Result<(), Refusal> {
        self.reject_secrets("parameter", params)
    }

    /// `kind` says what the values are, for the error.
    pub(super) fn reject_secrets(
        &self,
        kind: &str,
        values: &BTreeMap<String, String>,
    ) -> Result<(), Refusal> {
        let Some(current) = self.current.as_ref().filter(|_| !values.is_empty()) else {
            return Ok(());
        };
        let mut masker = self.engine.settings().masker.clone();
        current.project.mask_secrets(&mut masker, &self.engine.settings().project_folder);
        let masker = masker.without_short_secrets();
        match values.iter().find(|(_, value)| masker.mask(value) != **value) {
            Some((name, _)) => Err(Refusal::Invalid(format!(
                "{kind} `{name}` holds one of the project's secrets; pass it under `env`"
            ))),
            None => Ok(()),
        }
    }

    /// The paths at which `files` differ from the current release.
    pub(super) async fn changed_paths(&self, files: &[ReleaseFile]) -> Result<BTreeSet<String>> {
        let current = match self.store().releases(None, 1).await?.pop() {
            Some(release) => self.store().release_files(release.id).await?,
            None => Vec::new(),
        };
        let current = self.secret_files().await?.without(current);
        let mut old: BTreeMap<&str, _> = current.iter().map(|file| (&*file.path, file)).collect();
        let changed = files.iter().filter(|file| old.remove(&*file.path) != Some(file));
        let mut paths: BTreeSet<String> = changed.map(|file| file.path.clone()).collect();
        paths.extend(old.into_keys().map(str::to_owned));
        paths.retain(|path| !Sources::is_generated(path));
        Ok(paths)
    }

    pub(super) async fn must_own_changes(
        &self,
        actor: &Actor,
        files: &[ReleaseFile],
        project: &Project,
    ) -> Result<()> {
        if actor.owners == Owners::All {
            return Ok(());
        }
        let current = self.current.as_ref().map(|loaded| &*loaded.project);
        Ok(actor.must_own_files(&self.changed_paths(files).await?, current, project)?)
    }

    fn owner_of(&self, workflow: &str) -> Option<&str> {
        self.current.as_ref()?.versions.get(workflow)?.workflow.owner.as_deref()
    }
}

impl Actor {
    /// Checks that the actor owns each changed file. A workflow file needs every owner it names,
    /// before and after. Any other file must be in a folder named after the actor's owner.
    pub fn must_own_files(
        &self,
        changed: &BTreeSet<String>,
        before: Option<&Project>,
        after: &Project,
    ) -> Result<(), Refusal> {
        if self.owners == Owners::All {
            return Ok(());
        }
        let mut owners = HashMap::<&str, Vec<Option<&str>>>::new();
        for project in before.into_iter().chain([after]) {
            for (name, workflow) in &project.definitions.workflows {
                let Some(details) = project.details.get(name) else { continue };
                let named =
                    details.tasks.values().map(|task| &task.acts_for).chain([&workflow.owner]);
                owners.entry(&details.file).or_default().extend(named.map(Option::as_deref));
            }
        }
        for path in changed {
            if let Some(broken) = after.broken.iter().find(|broken| broken.file == *path) {
                return Err(Refusal::InvalidProject(broken.errors.clone()));
            }
            let what = format!("`{path}`");
            match owners.get(path.as_str()) {
                Some(owners) => {
                    owners.iter().try_for_each(|&owner| self.must_act_for(owner, &what))?
                }
                None if path.rsplit('/').skip(1).any(|folder| self.acts_for(Some(folder))) => {}
                None => Err(Refusal::Forbidden(format!(
                    "{} may not change {what}, which is not in a folder named after their owner",
                    self.name
                )))?,
            }
        }
        Ok(())
    }
}
