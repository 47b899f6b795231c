//! A draft, and the project's files with it applied.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use landfall_engine::{LoadedRelease, SecretFiles};
use landfall_project::Sources;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::files::{Edit, edited_file, reject_secret};
use crate::use_cases::folder::Changes;
use crate::use_cases::releases::sources;
use crate::{AppError, Context, Result};

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Draft {
    /// The release that was edited. If a later release changed the same files, merge it first.
    pub base: i64,
    pub edits: Vec<Edit>,
    /// The path of the workflow that the draft is about. Its errors count even if it is not edited.
    pub opened: Option<String>,
    /// The note for the new release.
    #[serde(default)]
    pub note: String,
}

/// A draft applied to the current release.
pub(super) struct AppliedDraft {
    pub current: Arc<LoadedRelease>,
    pub before: Sources,
    pub after: Sources,
    /// The edited files.
    pub paths: BTreeSet<String>,
    pub opened: Option<String>,
}

impl Draft {
    /// Returns the current release and its secret files, if every edit has a path that is allowed.
    pub(super) async fn target(&self, call: &Context) -> Result<(Arc<LoadedRelease>, SecretFiles)> {
        let current = call.engine().current_release().await?;
        let current = current.ok_or(AppError::conflict("nothing has been published yet"))?;
        let (secrets, mut paths) = (call.secret_files(&[&current.project]).await?, BTreeSet::new());
        for Edit { path, .. } in &self.edits {
            if !paths.insert(path) {
                return Err(AppError::invalid(format!("`{path}` is given twice")));
            }
            reject_secret(&secrets, path)?;
            if Sources::is_generated(path) {
                let text = format!("`{path}` is hidden, and cannot be written");
                return Err(AppError::invalid(text));
            }
        }
        Ok((current, secrets))
    }

    pub(super) async fn applied(&self, call: &Context) -> Result<AppliedDraft> {
        let (current, secrets) = self.target(call).await?;
        let before = secrets.remove_from(&call.engine().sources(current.release.id).await?);
        let files = before.files().map(|(path, file)| (path.to_owned(), file.clone()));
        let mut files: BTreeMap<_, _> = files.collect();
        for Edit { path, text } in &self.edits {
            let old = files.remove(path);
            files.extend(text.as_ref().map(|text| (path.clone(), edited_file(text, old))));
        }
        let after = sources(files)?;
        let after = call.engine().with_dbt_graphs(&call.caller.publisher(), &after).await?;
        let paths = self.edits.iter().map(|edit| edit.path.clone()).collect();
        Ok(AppliedDraft { current, before, after, paths, opened: self.opened.clone() })
    }
}

impl AppliedDraft {
    pub fn changes(&self) -> Changes {
        let changed =
            self.paths.iter().filter(|path| self.before.get(path) != self.after.get(path));
        changed.map(|path| (path.clone(), self.after.get(path).cloned())).collect()
    }
}
