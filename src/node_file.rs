//! `DIR/.landfall/server.json`, by which the local command line finds the service and its token.

use std::io::{self, ErrorKind, Write as _};
use std::path::{Path, PathBuf};

use anyhow::Context as _;
use landfall_connections::Secret;
use landfall_store::{Location, private_folder};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct NodeFile {
    pub url: String,
    /// An admin token, generated at each start and valid only for this process.
    pub token: Secret,
    pub pid: u32,
    /// With TLS, the SHA-256 of each certificate that the node may present. The command line trusts
    /// these, since the certificate's names need not include the local address.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub certificates: Vec<String>,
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

    pub fn announce(self, project: &Path) -> anyhow::Result<Announcement> {
        self.write(project)?;
        Ok(Announcement { project: project.to_owned(), written: self })
    }

    /// Writes the file atomically, readable only by this user.
    fn write(&self, project: &Path) -> anyhow::Result<()> {
        let folder = Location::state_folder(project);
        private_folder(&folder)?;
        let write = || -> io::Result<()> {
            let mut file = tempfile::NamedTempFile::new_in(&folder)?;
            file.write_all(&serde_json::to_vec(self)?)?;
            file.persist(path(project)).map(drop).map_err(io::Error::from)
        };
        write().with_context(|| format!("cannot write {}", path(project).display()))
    }
}

impl Announcement {
    pub fn set_certificates(&mut self, certificates: Vec<String>) -> anyhow::Result<()> {
        self.written.certificates = certificates;
        if self.is_in_place() { self.written.write(&self.project) } else { Ok(()) }
    }

    /// Another node in the same folder may have replaced the file.
    fn is_in_place(&self) -> bool {
        let found = NodeFile::read(&self.project).ok().flatten();
        found.is_some_and(|found| found.token == self.written.token)
    }
}

impl Drop for Announcement {
    fn drop(&mut self) {
        if self.is_in_place() {
            let _ = std::fs::remove_file(path(&self.project));
        }
    }
}

pub fn path(project: &Path) -> PathBuf {
    Location::state_folder(project).join("server.json")
}
