//! Rolling back to an earlier release, and what that would change.

use std::collections::BTreeMap;

use landfall_engine::{Command, Reply};
use landfall_store::ReleaseKey;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::diffs::{DiffQuery, compare};
use super::releases::{Published, Release, reply, stored};
use crate::access::policy::{Publisher, Writes};
use crate::{AppError, Call, Context, Result};

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Rollback {
    /// Report what would happen, and change nothing.
    pub dry_run: bool,
    /// The `preview` from a dry run. The request is refused if a release has been published since.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preview: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct RolledBack {
    #[serde(flatten)]
    pub published: Published,
    /// Only after a dry run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub effect: Option<RollbackEffect>,
    /// After a dry run, the `preview` value to send with the real request.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub preview: Option<String>,
}

/// What a rollback would change. Each list is sorted by name.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct RollbackEffect {
    /// The current release has those files already.
    pub unchanged: bool,
    /// The workflows that no longer tick. Their open runs go on.
    pub removed: Vec<String>,
    /// The workflows that come back.
    pub added: Vec<String>,
    pub changed: Vec<String>,
    /// The workflows that get their earlier names back, by their current names.
    pub renamed: BTreeMap<String, String>,
    /// The tasks that the changed workflows lose, as `workflow/task`.
    pub removed_tasks: Vec<String>,
    /// The keys of `landfall.yaml` that change.
    pub settings: Vec<String>,
    /// The paths of the files that change.
    pub files: Vec<String>,
}

pub async fn roll_back(
    call: &Call<Publisher, Writes>,
    id: i64,
    Rollback { dry_run, preview }: Rollback,
) -> Result<RolledBack> {
    let to = ReleaseKey(id);
    let replaces = preview.map(|text| text.parse().map(ReleaseKey)).transpose();
    let replaces = replaces.map_err(|_| AppError::invalid_preview())?;
    let command =
        if dry_run { Command::PreviewRollback { to } } else { Command::Rollback { to, replaces } };
    match call.engine().submit(call.caller.publisher(), command).await? {
        Reply::Published(published) => {
            Ok(RolledBack { published: reply(call, published).await, effect: None, preview: None })
        }
        Reply::RollbackPreview { current, is_unchanged, renamed } => {
            let effect = match is_unchanged {
                true => RollbackEffect { unchanged: true, ..RollbackEffect::default() },
                false => effect(call, current, to, renamed).await?,
            };
            let release = Release::of(stored(call, current.0).await?, &call.view());
            Ok(RolledBack {
                published: Published { release, is_new: false },
                effect: Some(effect),
                preview: Some(current.0.to_string()),
            })
        }
        other => Err(AppError::unexpected(other)),
    }
}

async fn effect(
    call: &Context,
    current: ReleaseKey,
    to: ReleaseKey,
    renamed: BTreeMap<String, String>,
) -> Result<RollbackEffect> {
    let mut effect = RollbackEffect::default();
    // A release that cannot be read must not stand in the way of leaving it.
    if call.engine().release(current).await.is_err() {
        let earlier = call.engine().release(to).await?;
        let added = earlier.project.definitions.workflows.keys().cloned().collect();
        return Ok(RollbackEffect { added, ..effect });
    }
    let diff = compare(call, to.0, DiffQuery { from: Some(current.0) }).await?;
    for workflow in diff.workflows {
        let name = workflow.name;
        match &*workflow.change {
            "removed" if renamed.contains_key(&name) => {}
            "added" if renamed.values().any(|earlier| *earlier == name) => {}
            "removed" => effect.removed.push(name),
            "added" => effect.added.push(name),
            _ => {
                let lost = workflow.tasks.iter().filter(|task| task.change == "removed");
                effect.removed_tasks.extend(lost.map(|task| format!("{name}/{}", task.name)));
                effect.changed.push(name);
            }
        }
    }
    let files = diff.files.into_iter().map(|file| file.path).collect();
    Ok(RollbackEffect { renamed, settings: diff.settings, files, ..effect })
}
