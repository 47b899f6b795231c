//! How two releases differ.

use landfall_project::releases::{Change, Comparison, ReleaseView, WorkflowChange};
use landfall_store::ReleaseKey;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::access::RequiredRole;
use crate::access::policy::Viewer;
use crate::context::ReplyFormatter;
use crate::{AppError, Call, Context, Result};

#[derive(Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct DiffQuery {
    /// The release to start from. By default, the one before.
    pub from: Option<i64>,
}

/// The differences between two releases. Each list is sorted by name.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ReleaseDiff {
    pub from: i64,
    pub to: i64,
    /// Keys of `landfall.yaml`. Its `defaults`, `vars` and `calendars` show in the workflows.
    pub settings: Vec<String>,
    pub workflows: Vec<WorkflowDiff>,
    pub files: Vec<FileDiff>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct WorkflowDiff {
    pub name: String,
    /// `added`, `removed` or `changed`.
    pub change: String,
    /// The workflow-level keys that differ.
    pub keys: Vec<String>,
    pub tasks: Vec<TaskDiff>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct TaskDiff {
    pub name: String,
    /// `added`, `removed` or `changed`.
    pub change: String,
    /// The keys that differ, with defaults filled in.
    pub keys: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct FileDiff {
    pub path: String,
    /// `added`, `removed` or `changed`.
    pub change: String,
    /// Whether the file is now executable. Null if that is unchanged.
    pub executable: Option<bool>,
    /// A unified diff. Null if the file is binary or too large, or the caller is not a publisher.
    pub diff: Option<String>,
}

pub async fn compare_releases(
    call: &Call<Viewer>,
    id: i64,
    query: DiffQuery,
) -> Result<ReleaseDiff> {
    compare(call, id, query).await
}

pub(super) async fn compare(call: &Context, id: i64, query: DiffQuery) -> Result<ReleaseDiff> {
    let (engine, to) = (call.engine(), ReleaseKey(id));
    let new = (engine.release(to).await?, engine.sources(to).await?);
    let from = query.start(call, id).await?;
    let old = (engine.release(from).await?, engine.sources(from).await?);
    let secrets = call.secret_files(&[&old.0.project, &new.0.project]).await?;
    let [old, new] = [old, new].map(|(release, sources)| (release, secrets.remove_from(&sources)));
    let comparing = tokio::task::spawn_blocking(move || {
        let [old, new] =
            [&old, &new].map(|(loaded, sources)| ReleaseView { sources, project: &loaded.project });
        Comparison::of(old, new)
    });
    let compared = comparing.await.map_err(AppError::internal)?;
    // Files may contain sensitive text, so only publishers see their contents.
    let view = call.caller.roles.check(RequiredRole::Publisher).is_ok().then(|| call.view());
    Ok(ReleaseDiff::of([from.0, id], compared, view.as_deref()))
}

impl ReleaseDiff {
    /// Without a `view`, the files' lines are left out.
    pub(super) fn of(
        [from, to]: [i64; 2],
        compared: Comparison,
        view: Option<&ReplyFormatter>,
    ) -> Self {
        let files = compared.files.into_iter().map(|file| FileDiff {
            path: file.path,
            change: change_name(file.change),
            executable: file.executable,
            diff: file.diff.zip(view).map(|(diff, view)| view.text(&diff)),
        });
        let workflows = compared.workflows.into_iter().map(WorkflowDiff::of).collect();
        Self { from, to, settings: owned(compared.settings), workflows, files: files.collect() }
    }
}

impl DiffQuery {
    /// Returns the release to compare release `id` with.
    pub(super) async fn start(&self, call: &Context, id: i64) -> Result<ReleaseKey> {
        if let Some(from) = self.from {
            return Ok(ReleaseKey(from));
        }
        let earlier = call.store().releases(Some(ReleaseKey(id)), 1).await?.pop();
        Ok(earlier.ok_or_else(|| AppError::not_found(format!("no release came before {id}")))?.id)
    }
}

impl WorkflowDiff {
    fn of(WorkflowChange { name, change, keys, tasks }: WorkflowChange) -> Self {
        let tasks = tasks.into_iter().map(|task| TaskDiff {
            name: task.name,
            change: change_name(task.change),
            keys: owned(task.keys),
        });
        Self { name, change: change_name(change), keys: owned(keys), tasks: tasks.collect() }
    }
}

fn change_name(change: Change) -> String {
    match change {
        Change::Added => "added".to_owned(),
        Change::Removed => "removed".to_owned(),
        Change::Changed => "changed".to_owned(),
    }
}

fn owned(keys: Vec<&str>) -> Vec<String> {
    keys.into_iter().map(str::to_owned).collect()
}
