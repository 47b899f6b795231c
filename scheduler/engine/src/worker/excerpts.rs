//! The parts of releases that a worker has read. It reads one workflow at a time, so its memory
//! does not grow with the project.

use std::collections::HashMap;
use std::sync::Arc;

use landfall_project::Project;
use landfall_store::{ReleaseKey, Store};
use tokio::task::spawn_blocking;

use super::{Assignment, Job, Worker};
use crate::EngineError;
use crate::error::Result;

/// Past this many, all are let go.
const MOST_KEPT: usize = 256;

#[derive(Default)]
pub(super) struct Excerpts {
    /// By release and file, or with no file for the settings alone.
    read: HashMap<(ReleaseKey, Option<String>), Arc<Project>>,
}

impl Excerpts {
    pub async fn job(
        &mut self,
        worker: &mut Worker,
        store: &Store,
        assignment: Assignment,
    ) -> Result<Job> {
        let own = self.of(worker, store, assignment.release, Some(assignment.file.clone())).await?;
        let current = self.of(worker, store, assignment.current_release, None).await?;
        Ok(Job { assignment, own, current })
    }

    async fn of(
        &mut self,
        worker: &mut Worker,
        store: &Store,
        release: ReleaseKey,
        file: Option<String>,
    ) -> Result<Arc<Project>> {
        let key = (release, file.clone());
        if let Some(project) = self.read.get(&key) {
            return Ok(Arc::clone(project));
        }
        let folder = worker.unpacked.folder_of(store, release).await?;
        let read = spawn_blocking(move || Project::excerpt(&folder, file.as_deref())).await;
        let read = read.map_err(|it| it.to_string()).and_then(|it| it.map_err(|it| it.to_string()));
        let project = read.map_err(|cause| {
            // A task may have damaged the copy.
            worker.unpacked.distrust(release);
            EngineError::UnreadableRelease { release, cause }
        })?;
        if self.read.len() == MOST_KEPT {
            self.read.clear();
        }
        Ok(Arc::clone(self.read.entry(key).or_insert(Arc::new(project))))
    }
}
