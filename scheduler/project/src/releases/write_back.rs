//! Writes a draft's changes to a project's folder. Preparing first detects an unwritable folder
//! before the release is created.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::io::{self, Write as _};
use std::os::unix::fs::PermissionsExt as _;
use std::path::{Path, PathBuf};

use tempfile::TempPath;

use crate::{Listing, SourceError, SourceFile, Sources};

/// Prepared changes, which take effect only when applied.
pub struct WriteBack {
    /// The folder's files before and after the changes.
    pub before: Sources,
    pub after: Sources,
    /// Each destination, with a temporary file of its new contents, or `None` to remove it.
    steps: Vec<(PathBuf, Option<TempPath>)>,
}

#[derive(Debug, thiserror::Error)]
pub enum WriteBackError {
    #[error(transparent)]
    Folder(#[from] SourceError),
    #[error("`{0}` is hidden, ignored or outside the project's folder, and cannot be written")]
    Private(String),
    #[error("`{0}` is a link to `{1}`, which would change too; make the same edit in both")]
    Link(String, String),
    #[error("cannot write `{0}`: {1}")]
    Unwritable(String, io::Error),
}

impl WriteBack {
    /// Prepares `changes`, where `None` removes a path. `store` is the service's SQLite file.
    /// Blocks on the disk.
    pub fn prepare(
        folder: &Path,
        store: Option<&Path>,
        changes: &BTreeMap<String, Option<SourceFile>>,
    ) -> Result<Self, WriteBackError> {
        let listing = Listing::of(folder, store)?;
        let (before, mut steps) = (listing.read()?, Vec::new());
        for (path, file) in changes.iter().filter(|(path, file)| before.get(path) != file.as_ref())
        {
            let unwritable = |error| WriteBackError::Unwritable(path.clone(), error);
            let Some(file) = file else {
                steps.push((folder.join(path), None));
                continue;
            };
            let destination = match before.get(path) {
                // Write through a symlink instead of replacing it.
                Some(_) => folder.join(path).canonicalize().map_err(unwritable)?,
                None if listing.could_add(path) => folder.join(path),
                None => return Err(WriteBackError::Private(path.clone())),
            };
            let target = folder.canonicalize().map_err(unwritable)?;
            let target =
                destination.strip_prefix(target).ok().and_then(Path::to_str).unwrap_or(path);
            if target != path
                && before.get(target).is_some()
                && changes.get(target) != changes.get(path)
            {
                return Err(WriteBackError::Link(path.clone(), target.to_owned()));
            }
            let copy = write_beside(&destination, file).map_err(unwritable)?;
            steps.push((destination, Some(copy)));
        }
        Ok(Self { after: before.with_changes(changes)?, before, steps })
    }

    /// Applies the changes. Each file is replaced atomically.
    pub fn apply(self) -> Result<(), WriteBackError> {
        self.steps.into_iter().try_for_each(|(destination, copy)| {
            let done = match copy {
                Some(copy) => (destination.parent().map_or(Ok(()), fs::create_dir_all))
                    .and_then(|()| Ok(copy.persist(&destination)?)),
                None => fs::remove_file(&destination),
            };
            done.map_err(|error| {
                WriteBackError::Unwritable(destination.display().to_string(), error)
            })
        })
    }
}

/// Writes a temporary file in the nearest existing folder, under a name that releases ignore.
fn write_beside(destination: &Path, file: &SourceFile) -> io::Result<TempPath> {
    let folder = destination
        .ancestors()
        .skip(1)
        .find(|ancestor| ancestor.exists())
        .ok_or(io::ErrorKind::NotFound)?;
    let mut copy = tempfile::Builder::new().prefix(".#").tempfile_in(folder)?;
    let mode = destination.metadata().map_or(0o644, |old| old.permissions().mode()) & 0o666;
    let mode = if file.executable { mode | (mode & 0o444) >> 2 } else { mode };
    copy.write_all(&file.bytes)?;
    copy.as_file().set_permissions(Permissions::from_mode(mode))?;
    copy.as_file().sync_all()?;
    Ok(copy.into_temp_path())
}
