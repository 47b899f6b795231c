//! Secrets, which definitions refer to but never contain.

use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsRawFd as _;
use std::path::{Path, PathBuf};
use std::sync::{PoisonError, RwLock};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const MAX_SECRET_BYTES: u64 = 64 * 1024;

/// The process's own variables, files and folders. See [`SecretSource::reserve`].
static RESERVED: RwLock<Vec<SecretSource>> = RwLock::new(Vec::new());

/// Where a secret is kept: `{env: NAME}` or `{file: PATH}`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum SecretSource {
    /// A variable in the environment of the service or worker.
    Env(String),
    /// A file on the machine that runs the task. A final line break is not part of the secret.
    File(PathBuf),
}

/// A secret's value. It is never printed by accident.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Secret(String);

#[derive(Debug, thiserror::Error)]
pub enum SecretError {
    #[error("the environment variable {0} is not set, or is not text")]
    Unset(String),
    #[error("cannot read the secret in {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("the secret in {} is larger than 64 KiB", .0.display())]
    TooLong(PathBuf),
    #[error("{0} is the service's own, so a project cannot use it as a secret")]
    Reserved(String),
}

impl SecretSource {
    /// Makes every later read of this variable, file or folder fail. A publisher could otherwise
    /// name the admin's token as a webhook's secret, and have it sent to them.
    pub fn reserve(self) {
        RESERVED.write().unwrap_or_else(PoisonError::into_inner).push(self);
    }

    /// Reads the secret now, so that a changed file takes effect. A relative path starts at `base`.
    pub fn read(&self, base: &Path) -> Result<Secret, SecretError> {
        match self {
            Self::Env(name) if is_reserved(|reserved| reserved == self) => {
                Err(SecretError::Reserved(name.clone()))
            }
            Self::Env(name) => {
                std::env::var(name).map(Secret).map_err(|_| SecretError::Unset(name.clone()))
            }
            Self::File(path) => {
                let path = base.join(path);
                let mut text = String::new();
                let file = File::open(&path);
                if file.as_ref().is_ok_and(is_reserved_file) {
                    return Err(SecretError::Reserved(path.display().to_string()));
                }
                match file
                    .and_then(|file| file.take(MAX_SECRET_BYTES + 1).read_to_string(&mut text))
                {
                    Err(cause) => Err(SecretError::Unreadable { path, cause }),
                    Ok(length) if length as u64 > MAX_SECRET_BYTES => {
                        Err(SecretError::TooLong(path))
                    }
                    Ok(_) => {
                        let text = text.trim_start_matches('\u{feff}');
                        Ok(Secret::new(text.trim_end_matches(['\r', '\n'])))
                    }
                }
            }
        }
    }
}

fn is_reserved(matches: impl FnMut(&SecretSource) -> bool) -> bool {
    RESERVED.read().unwrap_or_else(PoisonError::into_inner).iter().any(matches)
}

/// Looks at the open file and not at its path, in which a task could swap a link.
fn is_reserved_file(file: &File) -> bool {
    let Ok(opened) = std::fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())) else {
        return false;
    };
    is_reserved(|reserved| match reserved {
        SecretSource::File(path) => path.canonicalize().is_ok_and(|path| opened.starts_with(path)),
        SecretSource::Env(_) => false,
    })
}

impl Secret {
    pub fn new(value: impl Into<String>) -> Self {
        Self(value.into())
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("***")
    }
}
