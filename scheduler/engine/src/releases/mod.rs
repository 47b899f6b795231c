//! Loads releases from the store, and caches them.

mod dbt;
mod folders;
mod secrets;
mod version;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use landfall_project::{Diagnostics, Project, SourceFile, Sources};
use landfall_store::{Release, ReleaseFile, ReleaseKey, Rename, Store};

pub use self::dbt::DbtParser;
pub use self::folders::ReleaseFolders;
pub use self::secrets::SecretFiles;
pub(crate) use self::version::{WorkflowVersion, name_of};
use crate::error::Result;
use crate::observed::ObservedSources;
use crate::{EngineError, Refusal};

/// How long to wait for a concurrent load, whose connection may have died silently.
const LOAD_LOCK_TIMEOUT: Duration = Duration::from_secs(8);

/// A parsed release.
#[derive(Debug)]
pub struct LoadedRelease {
    pub release: Release,
    /// Invalid workflows are replaced by their last valid versions.
    pub project: Arc<Project>,
    /// Keyed by current workflow name.
    pub(crate) versions: BTreeMap<String, Arc<WorkflowVersion>>,
    /// The number of renames when the release was loaded.
    renames: usize,
    /// The sources' reported structure. Its workflows and pools are in `project` and `versions`.
    pub(crate) observed_sources: ObservedSources,
    /// `project` without the observed workflows and pools.
    written: Arc<Project>,
}

/// Loads releases, and caches those in use.
pub(crate) struct ReleaseCache {
    store: Store,
    in_use: Mutex<HashMap<ReleaseKey, Weak<LoadedRelease>>>,
    /// Cached so that a standby need not reload it for each request.
    current: Mutex<Option<Arc<LoadedRelease>>>,
    /// Held during a load, so that concurrent callers share one copy.
    load_lock: tokio::sync::Mutex<()>,
}

impl LoadedRelease {
    /// A store's current release, for a program that runs no scheduler.
    pub async fn current_in(store: &Store) -> Result<Option<Arc<Self>>> {
        ReleaseCache::new(store.clone()).current().await
    }

    /// Returns this release with the observed workflows replaced.
    pub(crate) fn with_observed_sources(&self, observed: ObservedSources) -> Self {
        let (mut project, mut versions) = (Arc::clone(&self.written), self.versions.clone());
        observed.add_to(&mut project);
        versions.retain(|_, version| version.workflow.observed.is_none());
        for workflow in
            project.definitions.workflows.values().filter(|workflow| workflow.observed.is_some())
        {
            let version =
                WorkflowVersion::new(self.release.id, &project, Arc::clone(workflow), &[]);
            versions.insert(workflow.name.clone(), Arc::new(version));
        }
        let (release, written) = (self.release.clone(), Arc::clone(&self.written));
        Self {
            release,
            project,
            versions,
            renames: self.renames,
            observed_sources: observed,
            written,
        }
    }

    pub(crate) fn version(&self, workflow: &str) -> Result<&Arc<WorkflowVersion>, Refusal> {
        self.versions.get(workflow).ok_or_else(|| {
            let broken = self.project.broken.iter().find(|file| file.workflow == workflow);
            broken.map_or(Refusal::no_workflow(workflow), |file| {
                Refusal::Conflict(format!("`{workflow}` has never been valid:\n{}", file.errors))
            })
        })
    }
}

impl ReleaseCache {
    pub fn new(store: Store) -> Self {
        let (in_use, current, load_lock) = Default::default();
        Self { store, in_use, current, load_lock }
    }

    pub async fn current(&self) -> Result<Option<Arc<LoadedRelease>>> {
        let Some(release) = self.store.releases(None, 1).await?.pop() else { return Ok(None) };
        let loaded = self.load(release.id).await?;
        *self.current.lock().expect("the lock is not poisoned") = Some(Arc::clone(&loaded));
        Ok(Some(loaded))
    }

    pub async fn load(&self, key: ReleaseKey) -> Result<Arc<LoadedRelease>> {
        let renames = self.store.renames().await?;
        let in_use = || self.in_use.lock().expect("the lock is not poisoned");
        let cached =
            || in_use().get(&key)?.upgrade().filter(|loaded| loaded.renames == renames.len());
        let _guard = match cached() {
            Some(_) => None,
            None => tokio::time::timeout(LOAD_LOCK_TIMEOUT, self.load_lock.lock()).await.ok(),
        };
        let mut loaded = match cached() {
            Some(loaded) => loaded,
            None => {
                let release = self.store.release(key).await?;
                let release = release.ok_or_else(|| Refusal::not_found("release", key))?;
                let read = self.read(release, &renames).await?;
                // Another caller may have loaded it after the lock timed out.
                cached().unwrap_or_else(|| Arc::new(read))
            }
        };
        if loaded.observed_sources.revision != self.store.structure_revision().await? {
            loaded =
                Arc::new(loaded.with_observed_sources(ObservedSources::read(&self.store).await?));
        }
        let mut in_use = in_use();
        in_use.retain(|_, loaded| loaded.strong_count() > 0);
        in_use.insert(key, Arc::downgrade(&loaded));
        Ok(loaded)
    }

    pub async fn sources(&self, files: &[ReleaseFile]) -> Result<Sources> {
        let (contents, mut read) = (self.store.contents_of(files).await?, Vec::new());
        for ReleaseFile { path, digest, executable, .. } in files {
            let bytes = contents.get(digest).cloned();
            let bytes = bytes.ok_or_else(|| Refusal::Invalid(format!("`{path}` is not stored")))?;
            read.push((path.clone(), SourceFile { bytes, executable: *executable }));
        }
        Ok(Sources::from_files(read).map_err(|error| Refusal::Invalid(error.to_string()))?)
    }

    /// Parses files into a project, keeping only the valid workflows.
    pub async fn parse(&self, files: &[ReleaseFile]) -> Result<Project> {
        self.parse_with(files, Project::from_sources_leniently).await
    }

    async fn parse_with(
        &self,
        files: &[ReleaseFile],
        load: impl FnOnce(&Sources) -> Result<Project, Diagnostics> + Send + 'static,
    ) -> Result<Project> {
        let sources = self.sources(files).await?;
        let parsing = move || load(&sources);
        let parsed: Result<_, Diagnostics> = (tokio::task::spawn_blocking(parsing).await)
            .map_err(|error| Refusal::Invalid(format!("the files cannot be read: {error}")))?;
        Ok(parsed.map_err(Refusal::InvalidProject)?)
    }

    async fn read(&self, release: Release, renames: &[Rename]) -> Result<LoadedRelease> {
        let mut project = self.project_of(release.id).await?;
        let own: Vec<_> = project.definitions.workflows.keys().cloned().collect();
        let mut written = Vec::new();
        let mut earlier = HashMap::new();
        for (name, &key) in &release.kept {
            let source: &Project = match earlier.get(&key) {
                Some(source) => source,
                None => earlier.entry(key).or_insert(self.project_of(key).await?),
            };
            if let Some(workflow) = source.definitions.workflows.get(name) {
                written.push((key, Arc::clone(workflow)));
                project.details.insert(name.clone(), source.details[name].clone());
                let renamed = version::renamed(workflow, key, renames);
                project.definitions.workflows.insert(name.clone(), renamed);
            }
        }
        project.wait_for_kept_writers(&Vec::from_iter(release.kept.keys().map(String::as_str)));
        let project = Arc::new(project);
        let own = own.iter().filter(|name| !release.kept.contains_key(*name));
        let own = own.map(|name| (release.id, Arc::clone(&project.definitions.workflows[name])));
        let versions = own.chain(written).map(|(key, written)| {
            let version = WorkflowVersion::new(key, &project, written, renames);
            (version.workflow.name.clone(), Arc::new(version))
        });
        let (versions, written, observed_sources) =
            (versions.collect(), Arc::clone(&project), ObservedSources::default());
        Ok(LoadedRelease {
            versions,
            release,
            project,
            renames: renames.len(),
            observed_sources,
            written,
        })
    }

    async fn project_of(&self, release: ReleaseKey) -> Result<Project> {
        let problems =
            self.store.release(release).await?.into_iter().flat_map(|record| record.problems);
        let rejected = problems.map(|problem| problem.file).collect();
        let load = move |sources: &Sources| Project::from_release(sources, rejected);
        match self.parse_with(&self.store.release_files(release).await?, load).await {
            Err(EngineError::Refused(rejection)) => {
                Err(EngineError::UnreadableRelease { release, cause: rejection.to_string() })
            }
            other => other,
        }
    }
}
