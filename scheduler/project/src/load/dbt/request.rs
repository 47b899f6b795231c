//! What a caller must have dbt parse before a project with a `dbt` task can be loaded.

use std::path::Path;
use std::sync::Arc;

use landfall_spec::tasks::dbt::DbtTask;
use landfall_spec::{Action, Attempt, Env, Params};
use sha2::{Digest as _, Sha256};

use crate::load::files::FileSource;
use crate::load::task::TaskDraft;
use crate::load::workflow::WorkflowDraft;
use crate::{Settings, SourceFile, Sources};

pub(crate) const NOT_PARSED: &str = "dbt has not parsed this project";

pub struct DbtRequest {
    pub owner: Option<String>,
    /// The system user of `owner`, according to the files themselves.
    pub account: Option<String>,
    /// The generated file's path. Stored releases rely on how it is made.
    pub(super) path: String,
    task: DbtTask,
    env: Env,
    params: Params,
    folder: String,
}

pub(crate) fn requests(
    draft: &WorkflowDraft,
    files: &Sources,
    settings: &Settings,
) -> Vec<DbtRequest> {
    let requests =
        draft.tasks.iter().filter_map(|task| DbtRequest::of(&draft.workflow.name, task, files));
    let with_account = |request: DbtRequest| DbtRequest {
        account: settings.run_as(request.owner.as_deref()).map(str::to_owned),
        ..request
    };
    requests.map(with_account).collect()
}

impl DbtRequest {
    /// `None` for another type of task, or a folder that is no dbt project.
    pub(super) fn of(workflow: &str, draft: &TaskDraft, files: &dyn FileSource) -> Option<Self> {
        let details = draft.details.as_ref()?;
        let Action::Dbt(task) = &details.action else { return None };
        let folder =
            task.folder().map(|folder| if folder.is_empty() { folder } else { folder + "/" })?;
        if !files.has(&format!("{folder}dbt_project.yml")) {
            return None;
        }
        let ((task, env), params) = (task.for_parsing(&details.env), details.params.clone());
        let name = digest([workflow.as_bytes(), draft.task.name.as_bytes()]);
        let path = format!("{}dbt/{name:.16}.json", Sources::GENERATED);
        Some(Self {
            owner: draft.task.owner.clone(),
            account: None,
            path,
            task,
            env,
            params,
            folder,
        })
    }

    /// Returns the files that dbt may read.
    pub fn files(&self, sources: &Sources) -> Sources {
        let has_local_package = ["packages.yml", "dependencies.yml"].iter().any(|name| {
            let file = sources.get(&format!("{}{name}", self.folder));
            file.is_some_and(|file| String::from_utf8_lossy(&file.bytes).contains("local:"))
        });
        let reaches_outside = has_local_package
            || self.env.contains_key("DBT_PROFILES_DIR")
            || self.task.has_own_program();
        sources.filtered(|path| reaches_outside || path.starts_with(&self.folder))
    }

    /// Returns a digest of everything in the project that dbt's answer depends on.
    pub fn digest(&self, files: &Sources) -> String {
        let keys = serde_json::to_vec(&(&self.task, &self.env, &self.params)).unwrap_or_default();
        let files = files.files().flat_map(|(path, file)| [path.as_bytes(), &file.bytes]);
        digest([&*keys, env!("CARGO_PKG_VERSION").as_bytes()].into_iter().chain(files))
    }

    /// Returns the attempt that parses the project, once its [`Self::files`] are in `folder`.
    pub fn attempt(&self, folder: &Path) -> Attempt {
        let action = Action::Dbt(Box::new(self.task.clone()));
        Attempt {
            env: self.env.clone(),
            params: self.params.clone(),
            ..Attempt::new(1, action, folder)
        }
    }

    /// Returns the generated file that holds dbt's answer, or the reason why there is none.
    pub fn answer(&self, graph: Result<String, String>) -> (String, SourceFile) {
        match graph {
            Ok(graph) => (self.path.clone(), SourceFile::plain(graph)),
            Err(reason) => (self.failure_path(), SourceFile::plain(reason)),
        }
    }

    /// Whether `path` is the generated file of a project that dbt could not parse.
    pub fn is_failure(path: &str) -> bool {
        Sources::is_generated(path) && path.ends_with(".failed")
    }

    pub(super) fn graph(&self, files: &dyn FileSource) -> Result<Arc<[u8]>, String> {
        files.bytes(&self.path).map_err(|_| match files.bytes(&self.failure_path()) {
            Ok(reason) => String::from_utf8_lossy(&reason).into_owned(),
            Err(_) => NOT_PARSED.to_owned(),
        })
    }

    fn failure_path(&self) -> String {
        format!("{}.failed", self.path)
    }
}

pub(super) fn digest<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> String {
    let add =
        |hash: Sha256, part: &[u8]| hash.chain_update(part.len().to_le_bytes()).chain_update(part);
    hex::encode(parts.into_iter().fold(Sha256::new(), add).finalize())
}
