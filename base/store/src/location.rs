//! The store's location, and the files of an embedded store.

use std::fs::{DirBuilder, File, OpenOptions, TryLockError};
use std::os::unix::fs::{DirBuilderExt as _, OpenOptionsExt as _};
use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;

use crate::error::URL_ESCAPING_HINT;
use crate::{Result, StoreError};

const PARAMETERS: &str = "sslmode sslrootcert sslcert sslkey host hostaddr port dbname user \
                          password application_name options channel_binding";

/// Does not implement `Debug`, because a URL may contain a password.
#[derive(Clone)]
pub enum Location {
    Sqlite(PathBuf),
    Postgres(String),
}

/// A file lock that keeps other schedulers off a SQLite file. Released when the process exits.
#[derive(Debug)]
pub struct ExclusiveLock {
    _lock: File,
}

impl Location {
    /// Returns the database at `url`, or else the project's SQLite file.
    pub fn of(project: &Path, url: Option<&str>) -> Result<Self> {
        let Some(url) = url else {
            return Ok(Self::Sqlite(Self::default_file(project)));
        };
        match url.split_once(':') {
            Some(("sqlite", path)) => {
                Ok(Self::Sqlite(path.strip_prefix("//").unwrap_or(path).into()))
            }
            Some(("postgres" | "postgresql", _)) => {
                check_parameters(url).map(|()| Self::Postgres(url.to_owned()))
            }
            _ => Err(StoreError::UnknownScheme),
        }
    }

    pub fn state_folder(project: &Path) -> PathBuf {
        project.join(".landfall")
    }

    pub fn default_file(project: &Path) -> PathBuf {
        Self::state_folder(project).join("landfall.db")
    }

    /// Returns the passwords in the URL, both percent-encoded and decoded.
    pub fn passwords(&self) -> Vec<String> {
        let Self::Postgres(url) = self else { return Vec::new() };
        let (address, query) = url.split_once('?').unwrap_or((url, ""));
        let login =
            address.split_once("://").and_then(|parts| parts.1.rsplit_once('@')?.0.split_once(':'));
        let keyed = query.split('&').filter_map(|pair| pair.strip_prefix("password="));
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        login
            .map(|login| login.1)
            .into_iter()
            .chain(keyed)
            .flat_map(|password| [password.to_owned(), decoded(password)])
            .collect()
    }

    /// Returns the files that hold the database or its credentials. They need not exist.
    pub fn private_files(&self) -> Vec<PathBuf> {
        match self {
            Self::Sqlite(path) => {
                let path = path.canonicalize().unwrap_or_else(|_| path.clone());
                let with = |ending| {
                    let mut name = path.clone().into_os_string();
                    name.push(ending);
                    PathBuf::from(name)
                };
                ["", "-wal", "-shm"].map(with).into()
            }
            Self::Postgres(url) => {
                let query = url.split_once('?').map_or("", |(_, query)| query);
                let keys =
                    form_urlencoded::parse(query.as_bytes()).filter(|(name, _)| name == "sslkey");
                let named = ["PGPASSFILE", "PGSSLKEY"].into_iter().filter_map(std::env::var_os);
                let mut files: Vec<_> = keys.map(|(_, path)| PathBuf::from(&*path)).collect();
                files.extend(named.map(PathBuf::from));
                // If the service has its own password, it does not use `.pgpass`, so tasks may.
                if self.passwords().is_empty() && std::env::var_os("PGPASSWORD").is_none() {
                    files.extend(std::env::home_dir().map(|home| home.join(".pgpass")));
                }
                files
            }
        }
    }

    /// Locks the SQLite file, and fails if another scheduler has it. PostgreSQL uses the lease.
    pub fn lock_exclusively(&self) -> Result<Option<ExclusiveLock>> {
        let Self::Sqlite(path) = self else { return Ok(None) };
        let path = &create_private(path)?;
        if self.has_moved() {
            return Err(StoreError::Moved(sibling_path(path, "moved")));
        }
        let name = sibling_path(path, "lock");
        let lock = private_options().create(true).open(&name).map_err(StoreError::at(&name))?;
        match lock.try_lock() {
            Ok(()) => Ok(Some(ExclusiveLock { _lock: lock })),
            Err(TryLockError::WouldBlock) => Err(StoreError::InUse(path.clone())),
            Err(TryLockError::Error(cause)) => Err(StoreError::at(name)(cause)),
        }
    }

    /// Keeps schedulers off a SQLite file that was copied, since they would run every task again.
    pub fn mark_as_moved(&self) -> Result<()> {
        let Self::Sqlite(path) = self else { return Ok(()) };
        create_private(&sibling_path(path, "moved")).map(drop)
    }

    pub fn has_moved(&self) -> bool {
        matches!(self, Self::Sqlite(path) if sibling_path(path, "moved").exists())
    }
}

/// Resolves symlinks first, so that two links to one file give the same path.
fn sibling_path(file: &Path, extension: &str) -> PathBuf {
    file.canonicalize().unwrap_or_else(|_| file.to_owned()).with_added_extension(extension)
}

/// Rejects unknown parameters. The driver ignores them, so a misspelt `sslmode` would disable
/// certificate verification.
fn check_parameters(url: &str) -> Result<()> {
    let query = url.split_once('?').map_or("", |(_, query)| query);
    let pairs = form_urlencoded::parse(query.as_bytes());
    let has = |wanted: (&str, &str)| { pairs }.any(|(name, value)| (&*name, &*value) == wanted);
    if has(("channel_binding", "require")) && !has(("sslmode", "verify-full")) {
        let problem = "asks for `channel_binding`, which is not supported; set \
                     `sslmode=verify-full`, which also proves who the server is";
        return Err(StoreError::BadUrl(problem.to_owned()));
    }
    for (name, value) in pairs {
        let is_file = matches!(&*name, "sslrootcert" | "sslcert" | "sslkey");
        let problem = if PARAMETERS.split(' ').any(|known| known == name) {
            let Some(Err(cause)) = is_file.then(|| File::open(&*value)) else { continue };
            format!("names {value} as `{name}`, which cannot be read: {cause}")
        } else if query.contains('@') || query.contains("password=") {
            // The name may be a piece of the password.
            format!("has an unknown parameter; {URL_ESCAPING_HINT}, and `&` as `%26`")
        } else {
            format!(
                "has an unknown parameter `{name}`; there are {}",
                PARAMETERS.replace(' ', ", ")
            )
        };
        return Err(StoreError::BadUrl(problem));
    }
    Ok(())
}

/// Creates a folder and any missing parents, accessible only to this user.
pub fn private_folder(path: &Path) -> Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(StoreError::at(path))
}

/// Creates an empty private file if it is missing, and returns its canonical path. SQLite's WAL and
/// SHM files inherit its permissions.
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
