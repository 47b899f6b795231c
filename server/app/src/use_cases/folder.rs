//! Reads and writes the watched project folder, for drafts.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use landfall_engine::release_digest;
use landfall_project::releases::{WriteBack, WriteBackError};
use landfall_project::{Listing, SourceFile, Sources};
use landfall_store::{Location, digest};

use crate::{App, AppError, Context, Result, Source};

/// Changed files by path. `None` removes the file.
pub(super) type Changes = BTreeMap<String, Option<SourceFile>>;

/// Reads these files, if the service watches a readable folder. Blocking.
pub(super) fn read(app: &App, paths: &BTreeSet<String>) -> Option<Sources> {
    let (folder, store) = (app.settings.source == Source::Folder).then(|| paths_of(app))?;
    Listing::of(&folder, store.as_deref()).ok()?.update(&Sources::default(), paths).ok()
}

/// Prepares the write-back, and returns the folder's future digest. Storing that in the release
/// stops the watcher from republishing the folder and undoing a rollback.
pub(super) async fn prepare(call: &Context, changes: Changes) -> Result<(WriteBack, String)> {
    if call.settings.rejection.borrow().is_some() {
        return Err(AppError::conflict(
            "the folder has changes that were rejected; fix those first",
        ));
    }
    let ((folder, store), secrets) = (paths_of(call), call.secret_files(&[]).await?);
    let preparing = tokio::task::spawn_blocking(move || {
        let write_back = WriteBack::prepare(&folder, store.as_deref(), &changes)?;
        let states =
            [&write_back.before, &write_back.after].map(|files| secrets.remove_from(files));
        let digests = states.each_ref().map(release_digest);
        let [present, _] = states;
        Ok((write_back, present, digests))
    });
    let prepared = preparing.await.map_err(AppError::internal)?;
    let (write_back, present, [before, after]) = prepared.map_err(|error| match error {
        WriteBackError::Private(_) | WriteBackError::Link(..) => AppError::invalid(error),
        _ => AppError::conflict(error),
    })?;
    // An unpublished edit on disk would be overwritten, or missed by the watcher.
    if call.store().has_release_with_digest(&before).await? {
        return Ok((write_back, after));
    }
    let mut subject = "a file".to_owned();
    for (path, file) in present.files() {
        if !call.store().is_published(path, &digest(&file.bytes)).await? {
            subject = format!("`{path}`");
            break;
        }
    }
    Err(AppError::conflict(format!(
        "{subject} has changed in the folder, and is not published yet; try again shortly"
    )))
}

/// The folder, and the service's SQLite file.
fn paths_of(app: &App) -> (PathBuf, Option<PathBuf>) {
    let settings = app.engine().settings();
    let store = match &settings.location {
        Location::Sqlite(file) => std::path::absolute(file).ok(),
        Location::Postgres(_) => None,
    };
    (settings.project_folder.clone(), store)
}
