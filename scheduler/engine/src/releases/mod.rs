//! Releases: read back from the store, with each workflow as a run follows it.

mod secrets;
mod unpacked;
mod version;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use landfall_project::{Diagnostics, Project, SourceFile, Sources};
use landfall_store::{Release, ReleaseFile, ReleaseKey, Rename, Store};

pub use self::secrets::SecretFiles;
pub use self::unpacked::Unpacked;
pub(crate) use self::version::{Version, name_of};
use crate::error::Result;
use crate::observed::Mirror;
use crate::{EngineError, Refusal, giving_back_memory};

/// Another's reading is waited for no longer, since its connection may have died without a word.
const PATIENCE: Duration = Duration::from_secs(8);

/// A release, read.
#[derive(Debug)]
pub struct LoadedRelease {
    pub release: Release,
    /// With the last good version of each invalid workflow in its place.
    pub project: Arc<Project>,
    /// By today's names.
    pub(crate) versions: BTreeMap<String, Arc<Version>>,
    /// How many renames there had been when it was read.
    renames: usize,
    /// What the sources have said. Their workflows and pools are in `project` and `versions`.
    pub(crate) mirror: Mirror,
    /// `project` without those.
    written: Arc<Project>,
}

/// Reads releases, and shares those that are in use.
pub(crate) struct Shelf {
    store: Store,
    in_use: Mutex<HashMap<ReleaseKey, Weak<LoadedRelease>>>,
    /// Held so that a node that does not lead need not read it for each question.
    current: Mutex<Option<Arc<LoadedRelease>>>,
    /// Held while a release is read, so that those who ask at once get one copy.
    reading: tokio::sync::Mutex<()>,
}

impl LoadedRelease {
    /// A store's current release, for a program that runs no scheduler.
    pub async fn current_in(store: &Store) -> Result<Option<Arc<Self>>> {
        Shelf::new(store.clone()).current().await
    }

    /// The same release, with other schedulers' workflows as `mirror` has them.
    pub(crate) fn observing(&self, mirror: Mirror) -> Self {
        let (mut project, mut versions) = (Arc::clone(&self.written), self.versions.clone());
        mirror.add_to(&mut project);
        versions.retain(|_, it| it.workflow.observed.is_none());
        for workflow in project.definitions.workflows.values().filter(|it| it.observed.is_some()) {
            let version = Version::new(self.release.id, &project, Arc::clone(workflow), &[]);
            versions.insert(workflow.name.clone(), Arc::new(version));
        }
        let (release, written) = (self.release.clone(), Arc::clone(&self.written));
        Self { release, project, versions, renames: self.renames, mirror, written }
    }

    pub(crate) fn version(&self, workflow: &str) -> Result<&Arc<Version>, Refusal> {
        self.versions.get(workflow).ok_or_else(|| {
            let broken = self.project.broken.iter().find(|file| file.workflow == workflow);
            broken.map_or(Refusal::no_workflow(workflow), |file| {
                Refusal::Conflict(format!("`{workflow}` has never been valid:\n{}", file.errors))
            })
        })
    }
}

impl Shelf {
    pub fn new(store: Store) -> Self {
        let (in_use, current, reading) = Default::default();
        Self { store, in_use, current, reading }
    }

    pub async fn current(&self) -> Result<Option<Arc<LoadedRelease>>> {
        let Some(release) = self.store.releases(None, 1).await?.pop() else { return Ok(None) };
        let loaded = self.load(release.id).await?;
        *self.current.lock().expect("nothing panics with it") = Some(Arc::clone(&loaded));
        Ok(Some(loaded))
    }

    pub async fn load(&self, key: ReleaseKey) -> Result<Arc<LoadedRelease>> {
        let renames = self.store.renames().await?;
        let in_use = || self.in_use.lock().expect("nothing panics with it");
        let shared = || in_use().get(&key)?.upgrade().filter(|it| it.renames == renames.len());
        let _turn = match shared() {
            Some(_) => None,
            None => tokio::time::timeout(PATIENCE, self.reading.lock()).await.ok(),
        };
        let mut loaded = match shared() {
            Some(loaded) => loaded,
            None => {
                let release = self.store.release(key).await?;
                let release = release.ok_or_else(|| Refusal::no("release", key))?;
                let read = self.read(release, &renames).await?;
                // A large project outlasts the patience, and then another may have read it too.
                shared().unwrap_or_else(|| Arc::new(read))
            }
        };
        if !loaded.project.settings.sources.is_empty()
            && loaded.mirror.revision != self.store.structure_revision().await?
        {
            loaded = Arc::new(loaded.observing(Mirror::read(&self.store).await?));
        }
        let mut in_use = in_use();
        in_use.retain(|_, loaded| loaded.strong_count() > 0);
        in_use.insert(key, Arc::downgrade(&loaded));
        Ok(loaded)
    }

    pub async fn sources(&self, files: &[ReleaseFile]) -> Result<Sources> {
        let mut read = Vec::new();
        for ReleaseFile { path, digest, executable, .. } in files {
            let bytes = self.store.contents(digest).await?;
            let bytes = bytes.ok_or_else(|| Refusal::Invalid(format!("`{path}` is not stored")))?;
            read.push((path.clone(), SourceFile { bytes: bytes.into(), executable: *executable }));
        }
        Ok(Sources::from_files(read).map_err(|error| Refusal::Invalid(error.to_string()))?)
    }

    /// The valid workflows among some files.
    pub async fn parse(&self, files: &[ReleaseFile]) -> Result<Project> {
        self.parse_with(files, Project::from_sources_leniently).await
    }

    async fn parse_with(
        &self,
        files: &[ReleaseFile],
        load: impl FnOnce(&Sources) -> Result<Project, Diagnostics> + Send + 'static,
    ) -> Result<Project> {
        let sources = self.sources(files).await?;
        let parsing = move || giving_back_memory(|| load(&sources));
        let parsed: Result<_, Diagnostics> = (tokio::task::spawn_blocking(parsing).await)
            .map_err(|error| Refusal::Invalid(format!("the files cannot be read: {error}")))?;
        Ok(parsed.map_err(Refusal::InvalidProject)?)
    }

    async fn read(&self, release: Release, renames: &[Rename]) -> Result<LoadedRelease> {
        let mut project = self.project_of(release.id).await?;
        let own = project.definitions.workflows.values().map(|it| (release.id, Arc::clone(it)));
        let mut written: Vec<_> = own.collect();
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
        let project = Arc::new(project);
        let versions = written.into_iter().map(|(key, written)| {
            let version = Version::new(key, &project, written, renames);
            (version.workflow.name.clone(), Arc::new(version))
        });
        let (versions, written, mirror) =
            (versions.collect(), Arc::clone(&project), Mirror::default());
        Ok(LoadedRelease { versions, release, project, renames: renames.len(), mirror, written })
    }

    async fn project_of(&self, release: ReleaseKey) -> Result<Project> {
        let problems =
            self.store.release(release).await?.into_iter().flat_map(|record| record.problems);
        let rejected = problems.map(|problem| problem.file).collect();
        let load = move |sources: &Sources| Project::from_release(sources, rejected);
        match self.parse_with(&self.store.release_files(release).await?, load).await {
            Err(EngineError::Refused(refusal)) => {
                Err(EngineError::UnreadableRelease { release, cause: refusal.to_string() })
            }
            other => other,
        }
    }
}
