//! A worker's cache of release settings. It omits workflows, so it stays small.

use std::collections::HashMap;
use std::sync::Arc;

use landfall_project::Project;
use landfall_store::{ReleaseKey, Store};
use tokio::task::spawn_blocking;

use super::{Assignment, Job, Worker};
use crate::EngineError;
use crate::error::Result;

/// The cache is cleared at this size.
const MAX_ENTRIES: usize = 64;

#[derive(Default)]
pub(super) struct SettingsCache {
    projects: HashMap<ReleaseKey, Arc<Project>>,
}

impl SettingsCache {
    pub async fn job(
        &mut self,
        worker: &mut Worker,
        store: &Store,
        assignment: Assignment,
    ) -> Result<Job> {
        let own = self.load(worker, store, assignment.release).await?;
        let current = self.load(worker, store, assignment.current_release).await?;
        Ok(Job { assignment, own, current })
    }

    async fn load(
        &mut self,
        worker: &mut Worker,
        store: &Store,
        release: ReleaseKey,
    ) -> Result<Arc<Project>> {
        if let Some(project) = self.projects.get(&release) {
            return Ok(Arc::clone(project));
        }
        let folder = worker.release_folders.folder_of(store, release).await?;
        let read = spawn_blocking(move || Project::without_workflows(&folder)).await;
        let read = read
            .map_err(|error| error.to_string())
            .and_then(|result| result.map_err(|error| error.to_string()));
        let project = read.map_err(|cause| {
            // A task may have damaged the copy.
            worker.release_folders.invalidate(release);
            EngineError::UnreadableRelease { release, cause }
        })?;
        if self.projects.len() == MAX_ENTRIES {
            self.projects.clear();
        }
        Ok(Arc::clone(self.projects.entry(release).or_insert(Arc::new(project))))
    }
}
