//! Decides which of a project's errors and warnings are a draft's concern.

use std::borrow::Cow;
use std::collections::BTreeSet;

use landfall_project::{BrokenFile, Diagnostic, Project, Severity, Sources, unresolved_conflicts};

use super::applied::AppliedDraft;

/// Parses the draft. An error that was there before is ignored, unless it keeps an edit from
/// running.
pub(super) fn read(draft: &AppliedDraft) -> (Option<Project>, Vec<Diagnostic>) {
    let conflicts = conflicts(draft);
    if !conflicts.is_empty() {
        return (None, conflicts);
    }
    let project = match Project::from_sources_leniently(&draft.after) {
        Ok(project) => project,
        Err(errors) => return (None, errors.0),
    };
    let known = BTreeSet::from_iter(&draft.current.project.warnings.0);
    let is_concern =
        |warning: &&Diagnostic| draft.paths.contains(&warning.file) || !known.contains(warning);
    let mut problems = BTreeSet::from_iter(project.warnings.0.iter().filter(is_concern).cloned());
    for broken in &project.broken {
        let stopped = Vec::from_iter(stopped_edits(draft, &project, broken));
        let was_broken = draft.current.release.problems.iter().any(|old| old.file == broken.file);
        if !was_broken
            || draft.paths.contains(&broken.file)
            || draft.opened.as_ref() == Some(&broken.file)
            || broken
                .errors
                .0
                .iter()
                .any(|error| draft.paths.contains(&error.file) && !is_settings(&error.file))
            || has_errors(&stopped)
        {
            problems.extend(broken.errors.0.iter().cloned());
        }
        problems.extend(stopped);
    }
    (Some(project), Vec::from_iter(problems))
}

pub(super) fn has_errors(problems: &[Diagnostic]) -> bool {
    problems.iter().any(|problem| problem.severity == Severity::Error)
}

fn conflicts(draft: &AppliedDraft) -> Vec<Diagnostic> {
    let each = draft.paths.iter().flat_map(|path| {
        unresolved_conflicts(path, &text(&draft.after, path), &text(&draft.before, path))
    });
    each.collect()
}

/// Reports the edits that an invalid workflow would not get, since it keeps the files of its last
/// valid version. That is only a warning if another workflow gets them.
fn stopped_edits<'a>(
    draft: &'a AppliedDraft,
    project: &'a Project,
    broken: &'a BrokenFile,
) -> impl Iterator<Item = Diagnostic> + 'a {
    let kept = draft.current.project.details.values().find(|details| details.file == broken.file);
    // A file that cannot be parsed names nothing, so its text is searched too.
    let definition = text(&draft.after, &broken.file);
    let is_named = move |path: &str| {
        names(&broken.named_files, path)
            || kept.is_some_and(|kept| names(&kept.named_files, path))
            || !is_workflow(path) && mentions(&definition, path)
    };
    // An error within the file says enough.
    let has_own_error = |path: &str| broken.errors.0.iter().any(|error| error.file == path);
    let stopped = draft.paths.iter().filter(move |path| {
        let is_kept = kept.is_some() && is_settings(path);
        !draft.paths.contains(&broken.file) && !has_own_error(path) && (is_kept || is_named(path))
    });
    stopped.map(|path| {
        let runs_elsewhere = is_settings(path)
            || project.details.values().any(|details| names(&details.named_files, path));
        let effect = match is_settings(path) {
            true => "is invalid, so it would not get changes to `defaults` and `vars`",
            false => "is invalid, so it would not get this edit",
        };
        Diagnostic {
            file: path.clone(),
            line: None,
            column: None,
            severity: if runs_elsewhere { Severity::Warning } else { Severity::Error },
            message: format!("workflow `{}` {effect}", broken.workflow),
            hint: Some(format!("fix {}; until then it runs as it last was valid", broken.file)),
        }
    })
}

/// Whether a path is among a workflow's named files, or within a dbt project that is.
fn names(named: &BTreeSet<String>, path: &str) -> bool {
    let mut folders = named.iter().filter_map(|file| file.strip_suffix("dbt_project.yml"));
    named.contains(path) || !is_workflow(path) && folders.any(|folder| path.starts_with(folder))
}

/// Whether a text has this path, and not as a part of a longer one.
fn mentions(text: &str, path: &str) -> bool {
    let is_in_path = |character: char| character.is_alphanumeric() || "_-./".contains(character);
    text.match_indices(path).any(|(at, _)| {
        let before = text[..at].strip_suffix("./").unwrap_or(&text[..at]);
        !before.ends_with(is_in_path) && !text[at + path.len()..].starts_with(is_in_path)
    })
}

fn is_settings(path: &str) -> bool {
    matches!(path, "landfall.yaml" | "landfall.yml")
}

fn is_workflow(path: &str) -> bool {
    path.starts_with("workflows/") && (path.ends_with(".yaml") || path.ends_with(".yml"))
}

fn text<'a>(sources: &'a Sources, path: &str) -> Cow<'a, str> {
    sources.get(path).map(|file| String::from_utf8_lossy(&file.bytes)).unwrap_or_default()
}
