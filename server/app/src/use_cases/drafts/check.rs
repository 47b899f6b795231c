//! Says whether a draft could be published, and what it would change.

use std::collections::BTreeMap;

use landfall_project::releases::{Comparison, ReleaseView};
use landfall_project::{Diagnostic, Project, Sources};
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;
use utoipa::ToSchema;

use super::applied::{AppliedDraft, Draft};
use super::merge::{NewerFile, newer_files};
use super::problems;
use crate::access::policy::Publisher;
use crate::call::check_isolation;
use crate::context::ReplyFormatter;
use crate::use_cases::diffs::ReleaseDiff;
use crate::use_cases::folder;
use crate::use_cases::workflows::Task;
use crate::{App, AppError, Call, Context, ErrorBody, Result, Source};

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct DraftCheck {
    /// Whether there is no error and no refusal.
    pub is_valid: bool,
    /// The release that the draft was applied to.
    pub current: i64,
    /// The errors that the draft introduces or that keep its edits from running, and its warnings.
    #[schema(value_type = Vec<Object>)]
    pub problems: Vec<Diagnostic>,
    /// Why else this caller could not publish the draft now. Under git, that it takes no draft is
    /// not counted.
    pub refusal: Option<ErrorBody>,
    /// The edited files that were also changed after `base`. Nothing else is checked until they are
    /// merged.
    pub newer: Vec<NewerFile>,
    /// The diff against the current release, whose id is in `from` and `to`. Null after an error.
    pub diff: Option<ReleaseDiff>,
    /// The tasks of each valid workflow whose file is edited, or that names an edited file.
    pub workflows: BTreeMap<String, Vec<Task>>,
}

pub async fn check_draft(call: &Call<Publisher>, draft: Draft) -> Result<DraftCheck> {
    let (applied, view) = (draft.applied(call).await?, call.view());
    let (newer, current) =
        (newer_files(call, &draft, &applied).await?, applied.current.release.id.0);
    let reply = |refusal| call.report(refusal).reply().error;
    if let Some(first) = newer.first() {
        let refusal = Some(reply(first.refusal(draft.base)));
        return Ok(DraftCheck { current, refusal, newer, ..DraftCheck::default() });
    }
    let app = App::clone(call);
    let checking = spawn_blocking(move || (describe(&app, &applied, &view), applied));
    let ((check, project), applied) = checking.await.map_err(AppError::internal)?;
    let refusal = match &project {
        Some(project) => must_be_publishable(call, &applied, project).await.err(),
        None => None,
    };
    let is_valid = project.is_some() && refusal.is_none();
    Ok(DraftCheck { is_valid, current, refusal: refusal.map(reply), ..check })
}

/// Returns the problems and the changes, and the project if it has no error. Blocking.
fn describe(
    app: &App,
    draft: &AppliedDraft,
    view: &ReplyFormatter,
) -> (DraftCheck, Option<Project>) {
    let (project, mut problems) = problems::read(draft);
    for problem in &mut problems {
        problem.message = view.text(&problem.message);
        problem.hint = problem.hint.as_deref().map(|hint| view.text(hint));
    }
    let mut workflows = BTreeMap::new();
    for project in project.iter() {
        for (name, workflow) in &project.definitions.workflows {
            let details = &project.details[name];
            if draft.paths.contains(&details.file) || !draft.paths.is_disjoint(&details.named_files)
            {
                let tasks = workflow.tasks.iter().map(|task| Task::of(task, workflow));
                workflows.insert(name.clone(), tasks.collect());
            }
        }
    }
    let mut project = project.filter(|_| !problems::has_errors(&problems));
    let diff = project.as_mut().map(|project| {
        project.keep_last_valid(&draft.current.project);
        let old = ReleaseView { sources: &draft.before, project: &draft.current.project };
        let compared = Comparison::of(old, ReleaseView { sources: &draft.after, project });
        let id = draft.current.release.id.0;
        let mut diff = ReleaseDiff::of([id, id], compared, Some(view));
        if let Some(folder) = folder::read(app, &draft.paths) {
            show_folder(draft, &folder, &mut diff, view);
        }
        diff
    });
    (DraftCheck { problems, diff, workflows, ..DraftCheck::default() }, project)
}

/// Makes the checks that publishing makes of the caller and the folder, and changes nothing.
async fn must_be_publishable(
    call: &Context,
    draft: &AppliedDraft,
    project: &Project,
) -> Result<()> {
    if call.settings.source == Source::Git {
        return Ok(());
    }
    check_isolation(call, &call.caller)?;
    let changes = draft.changes();
    let secrets = call.secret_files(&[project]).await?;
    let changed = changes.keys().filter(|path| !secrets.contains(path)).cloned().collect();
    call.caller.publisher().must_own_files(&changed, Some(&*draft.current.project), project)?;
    if call.settings.source == Source::Folder {
        folder::prepare(call, changes).await?;
    }
    Ok(())
}

/// After a rollback, the folder's copy of an edited file may not be the release's. Publishing
/// replaces that copy, so the diff shows what it loses.
fn show_folder(
    draft: &AppliedDraft,
    folder: &Sources,
    diff: &mut ReleaseDiff,
    view: &ReplyFormatter,
) {
    let project = &*draft.current.project;
    let only = |sources: &Sources, path: &str| {
        Sources::from_files(sources.get(path).map(|file| (path.to_owned(), file.clone())))
    };
    for file in diff.files.iter_mut() {
        if folder.get(&file.path) != draft.before.get(&file.path)
            && let (Ok(old), Ok(new)) = (only(folder, &file.path), only(&draft.after, &file.path))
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
