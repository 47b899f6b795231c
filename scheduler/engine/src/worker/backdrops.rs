//! The settings of the releases that a worker has met. It reads no workflow, so its memory does
//! not grow with the project.

use std::collections::HashMap;
use std::sync::Arc;

use landfall_project::Project;
use landfall_store::{ReleaseKey, Store};
use tokio::task::spawn_blocking;

use super::{Assignment, Job, Worker};
use crate::EngineError;
use crate::error::Result;

/// Past this many, all are let go.
const MOST_KEPT: usize = 64;

#[derive(Default)]
pub(super) struct Backdrops {
    read: HashMap<ReleaseKey, Arc<Project>>,
}

impl Backdrops {
    pub async fn job(
        &mut self,
        worker: &mut Worker,
        store: &Store,
        assignment: Assignment,
    ) -> Result<Job> {
        let own = self.of(worker, store, assignment.release).await?;
        let current = self.of(worker, store, assignment.current_release).await?;
        Ok(Job { assignment, own, current })
    }

    async fn of(
        &mut self,
        worker: &mut Worker,
        store: &Store,
        release: ReleaseKey,
    ) -> Result<Arc<Project>> {
        if let Some(project) = self.read.get(&release) {
            return Ok(Arc::clone(project));
        }
        let folder = worker.unpacked.folder_of(store, release).await?;
        let read = spawn_blocking(move || Project::without_workflows(&folder)).await;
        let read = read.map_err(|it| it.to_string()).and_then(|it| it.map_err(|it| it.to_string()));
        let project = read.map_err(|cause| {
            // A task may have damaged the copy.
            worker.unpacked.distrust(release);
            EngineError::UnreadableRelease { release, cause }
        })?;
        if self.read.len() == MOST_KEPT {
            self.read.clear();
        }
        Ok(Arc::clone(self.read.entry(release).or_insert(Arc::new(project))))
    }
}
