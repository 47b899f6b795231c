//! Where a store is, and the files of one that is embedded.

use std::fs::{DirBuilder, File, OpenOptions, TryLockError};
use std::os::unix::fs::{DirBuilderExt as _, OpenOptionsExt as _};
use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;

use crate::{Result, StoreError};

/// It has no `Debug`, because a URL may hold a password.
#[derive(Clone)]
pub enum Location {
    Sqlite(PathBuf),
    Postgres(String),
}

/// Proof that no other scheduler uses a SQLite file. It ends with the process, however that ends.
#[derive(Debug)]
pub struct SoleUse {
    _lock: File,
}

impl Location {
    /// The database at `url`, or else the project's own.
    pub fn of(project: &Path, url: Option<&str>) -> Result<Self> {
        let Some(url) = url else {
            return Ok(Self::Sqlite(Self::own_file(project)));
        };
        match url.split_once(':') {
            Some(("sqlite", path)) => {
                Ok(Self::Sqlite(path.strip_prefix("//").unwrap_or(path).into()))
            }
            Some(("postgres" | "postgresql", _)) => Ok(Self::Postgres(url.to_owned())),
            _ => Err(StoreError::UnknownScheme),
        }
    }

    /// Where a project keeps its state on this machine.
    pub fn state_folder(project: &Path) -> PathBuf {
        project.join(".landfall")
    }

    /// A project's own SQLite file.
    pub fn own_file(project: &Path) -> PathBuf {
        Self::state_folder(project).join("landfall.db")
    }

    /// Those in its URL, as written and as meant.
    pub fn passwords(&self) -> Vec<String> {
        let Self::Postgres(url) = self else { return Vec::new() };
        let (address, query) = url.split_once('?').unwrap_or((url, ""));
        let login =
            address.split_once("://").and_then(|it| it.1.rsplit_once('@')?.0.split_once(':'));
        let keyed = query.split('&').filter_map(|pair| pair.strip_prefix("password="));
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        login
            .map(|it| it.1)
            .into_iter()
            .chain(keyed)
            .flat_map(|it| [it.to_owned(), decoded(it)])
            .collect()
    }

    /// Refuses if another scheduler uses the file. PostgreSQL has the lease instead.
    pub fn claim(&self) -> Result<Option<SoleUse>> {
        let Self::Sqlite(path) = self else { return Ok(None) };
        // Beside the file itself, so that two links to it share one lock.
        let mut name = create_private(path)?.into_os_string();
        name.push(".lock");
        let lock = private_options().create(true).open(&name).map_err(StoreError::at(&name))?;
        match lock.try_lock() {
            Ok(()) => Ok(Some(SoleUse { _lock: lock })),
            Err(TryLockError::WouldBlock) => Err(StoreError::InUse(path.clone())),
            Err(TryLockError::Error(cause)) => Err(StoreError::at(name)(cause)),
        }
    }
}

/// Makes a folder, and any missing above it, that only this user can enter.
pub fn private_folder(path: &Path) -> Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(StoreError::at(path))
}

/// Makes an empty private file unless there is one, and returns its real path. SQLite gives its
/// side files the same permissions.
pub(crate) fn create_private(path: &Path) -> Result<PathBuf> {
    if let Some(folder) = path.parent() {
        private_folder(folder)?;
    }
    // An existing file is never opened: closing it would drop this process's SQLite locks.
    match private_options().create_new(true).open(path) {
        Err(cause) if cause.kind() != std::io::ErrorKind::AlreadyExists => Err(cause),
        _ => path.canonicalize(),
    }
    .map_err(StoreError::at(path))
}

pub(crate) fn private_options() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.write(true).mode(0o600);
    options
}
