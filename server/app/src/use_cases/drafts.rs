//! Drafts: edits to a few of the published files, which are checked and then published.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use landfall_engine::{LoadedRelease, Publication, Refusal, SecretFiles, TestRunSpec};
use landfall_live::WhatIfRequest;
use landfall_predictor::what_if;
use landfall_project::releases::{Comparison, ReleaseView};
use landfall_project::{Diagnostic, Diagnostics, Project, Severity, SourceFile, Sources};
use landfall_store::{ReleaseKey, digest};
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;
use utoipa::{IntoParams, ToSchema};

use super::diffs::ReleaseDiff;
use super::folder::{self, Changes};
use super::questions::{Zoned, compare};
use super::releases::{Published, reply};
use super::runs::Run;
use super::workflows::Task;
use crate::access::policy::{Effect, Publisher, WritesPrivately};
use crate::context::ReplyFormatter;
use crate::parse::optional_date;
use crate::{App, AppError, Call, Result, Source};

const MAX_FILE_BYTES: u64 = 1 << 20;

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Draft {
    /// The release that was edited. The draft is refused if a later release changed the same files.
    pub base: i64,
    pub edits: Vec<Edit>,
    /// The note for the new release.
    #[serde(default)]
    pub note: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Edit {
    pub path: String,
    /// The file's contents. Null if the file does not exist.
    #[serde(deserialize_with = "Option::deserialize")]
    #[schema(required)]
    pub text: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct DraftCheck {
    pub is_valid: bool,
    /// The errors that the draft introduces, and the warnings about the edited files.
    #[schema(value_type = Vec<Object>)]
    pub problems: Vec<Diagnostic>,
    /// The diff against the current release, whose id is in `from` and `to`. Null if invalid.
    pub diff: Option<ReleaseDiff>,
    /// The tasks of each valid workflow whose file is edited.
    pub workflows: BTreeMap<String, Vec<Task>>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct DraftTest {
    pub base: i64,
    pub edits: Vec<Edit>,
    /// As `workflow/task`.
    pub task: String,
    /// Defaults to the latest tick's business date, or to today without a schedule.
    #[schema(format = Date)]
    pub ds: Option<String>,
    #[serde(default)]
    pub params: BTreeMap<String, String>,
}

#[derive(Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct FileQuery {
    #[param(example = "landfall.yaml")]
    pub path: String,
}

/// A draft applied to the current release.
struct AppliedDraft {
    current: Arc<LoadedRelease>,
    before: Sources,
    after: Sources,
    paths: BTreeSet<String>,
}

pub async fn read_release_file(
    call: &Call<Publisher>,
    id: i64,
    FileQuery { path }: FileQuery,
) -> Result<Edit> {
    let release = super::releases::stored(call, id).await?.id;
    let loaded = call.engine().release(release).await.ok();
    let project = loaded.as_ref().map(|loaded| &*loaded.project);
    reject_secret(&call.secret_files(project.as_slice()).await?, &path)?;
    let Some(file) = call.store().release_file(release, &path).await? else {
        return Ok(Edit { path, text: None });
    };
    let reject =
        |reason| AppError::conflict(format!("`{path}` {reason}, so edit it at its source"));
    if file.size > MAX_FILE_BYTES {
        return Err(reject("is larger than 1 MiB"));
    }
    let bytes =
        call.store().contents(&file.digest).await?.ok_or_else(|| reject("is not stored"))?;
    let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    let text = text.ok_or_else(|| reject("is not UTF-8 text"))?;
    // With the secret masked, saving the file would destroy it.
    if call.view().text(&text) != text {
        return Err(reject("holds a secret"));
    }
    Ok(Edit { path, text: Some(text) })
}

pub async fn check_draft(call: &Call<Publisher>, draft: Draft) -> Result<DraftCheck> {
    let (applied, view) = (draft.applied(call).await?, call.view());
    let app = App::clone(call);
    let checking = spawn_blocking(move || {
        let (mut project, mut problems) = applied.read();
        for problem in &mut problems {
            problem.message = view.text(&problem.message);
            problem.hint = problem.hint.as_deref().map(|hint| view.text(hint));
        }
        let is_valid = !has_errors(&problems);
        let diff = project.as_mut().filter(|_| is_valid).map(|project| {
            project.keep_last_valid(&applied.current.project);
            let old = ReleaseView { sources: &applied.before, project: &applied.current.project };
            let compared = Comparison::of(old, ReleaseView { sources: &applied.after, project });
            let id = applied.current.release.id.0;
            let mut diff = ReleaseDiff::of([id, id], compared, Some(&view));
            if let Some(folder) = folder::read(&app, &applied.paths) {
                applied.show_folder(&folder, &mut diff, &view);
            }
            diff
        });
        let mut workflows = BTreeMap::new();
        for project in project.iter() {
            for (name, workflow) in &project.definitions.workflows {
                if applied.paths.contains(&project.details[name].file) {
                    let tasks = workflow.tasks.iter().map(|task| Task::of(task, workflow));
                    workflows.insert(name.clone(), tasks.collect());
                }
            }
        }
        DraftCheck { is_valid, problems, diff, workflows }
    });
    checking.await.map_err(AppError::internal)
}

pub async fn simulate_draft(
    call: &Call<Publisher>,
    draft: Draft,
) -> Result<Zoned<what_if::Comparison>> {
    let files =
        call.engine().stage(&call.caller.publisher(), &draft.applied(call).await?.after).await?;
    let after = Some(landfall_live::Draft::Files(files));
    compare(call, WhatIfRequest { after, ..WhatIfRequest::default() }).await
}

pub async fn test_draft(
    call: &Call<Publisher, WritesPrivately>,
    DraftTest { base, edits, task, ds, params }: DraftTest,
) -> Result<Run> {
    let (workflow, task) =
        task.split_once('/').ok_or(AppError::invalid("task: write it as `workflow/task`"))?;
    let (workflow, task, ds) = (workflow.to_owned(), task.to_owned(), optional_date("ds", ds)?);
    let sources = Draft { base, edits, note: String::new() }.applied(call).await?.after;
    super::test_runs::start(call, sources, TestRunSpec { workflow, task, ds, params }).await
}

pub async fn publish_draft(
    call: &Call<Publisher, WritesPrivately>,
    draft: Draft,
) -> Result<Published> {
    if call.settings.source == Source::Git {
        return Err(AppError::conflict("this service follows git, so commit the change there"));
    }
    let _guard = call.publishing.lock().await;
    let applied = draft.applied(call).await?;
    let reading = spawn_blocking(move || (applied.read().1, applied));
    let (problems, applied) = reading.await.map_err(AppError::internal)?;
    if has_errors(&problems) {
        return Err(Refusal::InvalidProject(Diagnostics(problems)).into());
    }
    let (write_back, folder_digest) = match call.settings.source {
        Source::Folder => Some(folder::prepare(call, applied.changes()).await?).unzip(),
        _ => (None, None),
    };
    // The leader checks permissions, so the folder is not changed before this.
    let publication = Publication { note: draft.note, over_rollback: true, folder_digest };
    let published =
        call.engine().publish(call.caller.publisher(), &applied.after, publication).await?;
    if let Some(write_back) = write_back {
        let written = spawn_blocking(|| write_back.apply()).await.map_err(AppError::internal)?;
        written.map_err(|error| {
            let id = published.release.id;
            AppError::internal(format!("release {id} is current, but not in the folder: {error}"))
        })?;
    }
    Ok(reply(call, published).await)
}

impl Draft {
    async fn applied<E: Effect>(&self, call: &Call<Publisher, E>) -> Result<AppliedDraft> {
        let current = call.engine().current_release().await?;
        let current = current.ok_or(AppError::conflict("nothing has been published yet"))?;
        let (base, id) = (ReleaseKey(self.base), current.release.id);
        let secrets = call.secret_files(&[&current.project]).await?;
        let before = secrets.remove_from(&call.engine().sources(id).await?);
        let files = before.files().map(|(path, file)| (path.to_owned(), file.clone()));
        let (mut files, mut paths) = (files.collect::<BTreeMap<_, _>>(), BTreeSet::new());
        for Edit { path, text } in &self.edits {
            if !paths.insert(path.clone()) {
                return Err(AppError::invalid(format!("`{path}` is given twice")));
            }
            reject_secret(&secrets, path)?;
            if Sources::is_generated(path) {
                return Err(AppError::invalid(format!(
                    "`{path}` is hidden, and cannot be written"
                )));
            }
            let old = files.remove(path);
            if base != id {
                let edited = call.store().release_file(base, path).await?.map(|file| file.digest);
                if edited != old.as_ref().map(|file| digest(&file.bytes)) {
                    return Err(AppError::conflict(format!(
                        "`{path}` has changed since release {base}; \
                         keep a copy of your text, and start again from release {id}"
                    )));
                }
            }
            files.extend(text.as_ref().map(|text| (path.clone(), edited_file(text, old))));
        }
        let after = super::releases::sources(files)?;
        let after = call.engine().with_dbt_graphs(&call.caller.publisher(), &after).await?;
        Ok(AppliedDraft { current, before, after, paths })
    }
}

impl AppliedDraft {
    fn changes(&self) -> Changes {
        let changed =
            self.paths.iter().filter(|path| self.before.get(path) != self.after.get(path));
        changed.map(|path| (path.clone(), self.after.get(path).cloned())).collect()
    }

    /// After a rollback, the folder's copy of an edited file may not be the release's. Publishing
    /// replaces that copy, so the diff shows what it loses.
    fn show_folder(&self, folder: &Sources, diff: &mut ReleaseDiff, view: &ReplyFormatter) {
        let project = &*self.current.project;
        let only = |sources: &Sources, path: &str| {
            Sources::from_files(sources.get(path).map(|file| (path.to_owned(), file.clone())))
        };
        for file in diff.files.iter_mut() {
            if folder.get(&file.path) != self.before.get(&file.path)
                && let (Ok(old), Ok(new)) =
                    (only(folder, &file.path), only(&self.after, &file.path))
                && let [old, new] = [&old, &new].map(|sources| ReleaseView { sources, project })
                && let Some(change) = Comparison::of(old, new).files.pop()
            {
                let lines =
                    change.diff.map_or("(it is replaced)\n".to_owned(), |lines| view.text(&lines));
                *file.diff.get_or_insert_default() +=
                    &format!("In the folder, whose copy is not the current release's:\n{lines}");
            }
        }
    }

    /// Parses the draft, ignoring existing problems in files that it does not edit.
    fn read(&self) -> (Option<Project>, Vec<Diagnostic>) {
        let project = match Project::from_sources_leniently(&self.after) {
            Ok(project) => project,
            Err(errors) => return (None, errors.0),
        };
        let was_broken =
            |file: &str| self.current.release.problems.iter().any(|problem| problem.file == file);
        let broken = project.broken.iter();
        let broken =
            broken.filter(|entry| self.paths.contains(&entry.file) || !was_broken(&entry.file));
        let warnings =
            project.warnings.0.iter().filter(|warning| self.paths.contains(&warning.file));
        let problems: BTreeSet<_> =
            broken.flat_map(|entry| &entry.errors.0).chain(warnings).collect();
        let problems = problems.into_iter().cloned().collect();
        (Some(project), problems)
    }
}

fn reject_secret(secrets: &SecretFiles, path: &str) -> Result<()> {
    match secrets.contains(path) {
        true => Err(AppError::forbidden(format!("`{path}` is a secret, which no release holds"))),
        false => Ok(()),
    }
}

fn has_errors(problems: &[Diagnostic]) -> bool {
    problems.iter().any(|problem| problem.severity == Severity::Error)
}

/// Builds the saved file, keeping the CRLFs and executable bit that a browser's editor loses.
fn edited_file(text: &str, old: Option<SourceFile>) -> SourceFile {
    let first_line = old.as_ref().and_then(|old| old.bytes.split(|&byte| byte == b'\n').next());
    let text = match first_line.is_some_and(|line| line.ends_with(b"\r")) && !text.contains('\r') {
        true => text.replace('\n', "\r\n"),
        false => text.to_owned(),
    };
    let executable = old.map_or(text.starts_with("#!"), |old| old.executable);
    SourceFile { executable, ..SourceFile::plain(text) }
}
