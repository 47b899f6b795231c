//! `DIR/.landfall/server.json`, by which the local command line finds the service and its token.

use std::io::{self, ErrorKind, Write as _};
use std::path::{Path, PathBuf};

use anyhow::Context as _;
use landfall_connections::Secret;
use landfall_store::{Location, private_folder};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize, PartialEq)]
pub struct NodeFile {
    pub url: String,
    /// An admin token, generated at each start and valid only for this process.
    pub token: Secret,
    pub pid: u32,
}

/// Removes the file when it is dropped.
pub struct Announcement {
    project: PathBuf,
    written: NodeFile,
}

impl NodeFile {
    /// `None` if no service has announced itself.
    pub fn read(project: &Path) -> anyhow::Result<Option<Self>> {
        let path = path(project);
        let parsed = match std::fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            read => read.and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)),
        };
        parsed.map(Some).with_context(|| format!("cannot read {}", path.display()))
    }

    /// Writes the file atomically, readable only by this user.
    pub fn announce(self, project: &Path) -> anyhow::Result<Announcement> {
        let folder = Location::state_folder(project);
        private_folder(&folder)?;
        let write = || -> io::Result<()> {
            let mut file = tempfile::NamedTempFile::new_in(&folder)?;
            file.write_all(&serde_json::to_vec(&self)?)?;
            file.persist(path(project)).map(drop).map_err(io::Error::from)
        };
        write().with_context(|| format!("cannot write {}", path(project).display()))?;
        Ok(Announcement { project: project.to_owned(), written: self })
    }
}

impl Drop for Announcement {
    fn drop(&mut self) {
        // Another node in the same folder may have replaced it.
        if NodeFile::read(&self.project).is_ok_and(|found| found.as_ref() == Some(&self.written)) {
            let _ = std::fs::remove_file(path(&self.project));
        }
    }
}

fn path(project: &Path) -> PathBuf {
    Location::state_folder(project).join("server.json")
}
