//! Adds to a project's files the graph of each `dbt` task, which dbt must parse.
//!
//! dbt runs as a task would, since its templates are a publisher's code. Its answers are cached by
//! a digest of what it read, because it takes seconds to start.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt as _;
use std::path::{Path, PathBuf};
use std::time::Duration;

use landfall_model::state::AttemptStatus;
use landfall_project::{DbtRequest, SourceError, Sources};
use landfall_runner::{Runner, RunnerEvent, RunnerSettings};
use landfall_spec::Attempt;
use landfall_spec::tasks::dbt::GRAPH_ARTIFACT;
use landfall_store::{Location, private_folder};
use tokio::task::spawn_blocking;

use crate::Settings;

const PARSE_TIMEOUT: Duration = Duration::from_mins(15);
const MAX_CACHED_GRAPHS: usize = 100;

pub struct DbtParser<'a> {
    state_folder: PathBuf,
    /// `None` on a command line, where dbt runs as the user and sees all that they see.
    service: Option<(&'a Settings, AccountOf<'a>)>,
}

/// Returns the system user that parses a project, if not the service's own.
pub(crate) type AccountOf<'a> = &'a (dyn Fn(&DbtRequest) -> Result<Option<String>, String> + Sync);

impl<'a> DbtParser<'a> {
    pub fn for_command(project_folder: &Path) -> Self {
        Self { state_folder: Location::state_folder(project_folder), service: None }
    }

    pub(crate) fn for_service(settings: &'a Settings, account: AccountOf<'a>) -> Self {
        Self { service: Some((settings, account)), ..Self::for_command(&settings.project_folder) }
    }

    /// Returns `sources` with its generated files made anew. If dbt fails, the file holds the reason,
    /// and the task's workflow is invalid.
    pub async fn with_graphs(&self, sources: &Sources) -> Result<Sources, SourceError> {
        let sources = sources.filtered(|path| !Sources::is_generated(path));
        let own = sources.clone();
        let requests = spawn_blocking(move || own.dbt_requests()).await.unwrap_or_default();
        let mut generated = BTreeMap::new();
        for request in requests {
            let (path, file) = request.answer(self.graph(&request, request.files(&sources)).await);
            generated.insert(path, Some(file));
        }
        if generated.is_empty() { Ok(sources) } else { sources.with_changes(&generated) }
    }

    async fn graph(&self, request: &DbtRequest, files: Sources) -> Result<String, String> {
        let cached = self.state_folder.join("dbt").join(request.digest(&files));
        if let Ok(graph) = fs::read_to_string(&cached) {
            return Ok(graph);
        }
        let account = self.service.map_or(Ok(None), |(_, account)| account(request))?;
        let parsed = self.parse(request, files, account).await;
        let graph = parsed.unwrap_or_else(|error| Err(format!("cannot run dbt: {error}")))?;
        // Without the cache, as in a read-only folder, dbt parses again next time.
        if private_folder(&self.state_folder).is_ok() {
            let _ = save(&cached, &graph);
        }
        Ok(graph)
    }

    async fn parse(
        &self,
        request: &DbtRequest,
        files: Sources,
        account: Option<String>,
    ) -> io::Result<Result<String, String>> {
        let scratch = tempfile::Builder::new().prefix("landfall-dbt-").tempdir()?;
        let mode = if account.is_some() { 0o711 } else { 0o700 };
        fs::set_permissions(scratch.path(), Permissions::from_mode(mode))?;
        let (folder, runner) = (scratch.path().join("files"), scratch.path().join("runner"));
        let attempt = Attempt { account, timeout: Some(PARSE_TIMEOUT), ..request.attempt(&folder) };
        spawn_blocking(move || files.write(&folder)).await??;
        let settings = self
            .service
            .map_or(RunnerSettings::new(&runner), |(settings, _)| settings.runner(&runner));
        let (runner, mut events) = Runner::open(settings).await.map_err(io::Error::other)?;
        runner.start(attempt);
        let mut graph = Err("dbt was stopped".to_owned());
        while let Some(event) = events.next().await {
            if let RunnerEvent::Ended { mut result, .. } = event.map_err(io::Error::other)? {
                let found = result.artifacts.remove(GRAPH_ARTIFACT);
                graph =
                    found.filter(|_| result.outcome == AttemptStatus::Success).ok_or(result.reason);
                runner.stop();
            }
        }
        Ok(graph)
    }
}

/// Writes a graph atomically, and removes the oldest ones.
fn save(path: &Path, graph: &str) -> io::Result<()> {
    let folder = path.parent().ok_or(io::ErrorKind::NotFound)?;
    fs::create_dir_all(folder)?;
    let copy = tempfile::NamedTempFile::new_in(folder)?;
    fs::write(&copy, graph)?;
    copy.persist(path)?;
    let mut files: Vec<_> = fs::read_dir(folder)?.flatten().collect();
    files.sort_by_cached_key(|file| file.metadata().and_then(|metadata| metadata.modified()).ok());
    files.iter().rev().skip(MAX_CACHED_GRAPHS).try_for_each(|file| fs::remove_file(file.path()))
}
