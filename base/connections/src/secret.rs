//! Secrets, which definitions refer to but never contain.

use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const MAX_SECRET_BYTES: u64 = 64 * 1024;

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
}

impl SecretSource {
    /// Reads the secret now, so that a changed file takes effect. A relative path starts at `base`.
    pub fn read(&self, base: &Path) -> Result<Secret, SecretError> {
        match self {
            Self::Env(name) => {
                std::env::var(name).map(Secret).map_err(|_| SecretError::Unset(name.clone()))
            }
            Self::File(path) => {
                let path = base.join(path);
                let mut text = String::new();
                match File::open(&path)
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
