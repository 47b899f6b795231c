//! Writes releases to folders on a worker's disk, where their tasks run.

use std::collections::{HashMap, HashSet};
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt as _;
use std::path::{Path, PathBuf};

use landfall_store::{ReleaseFile, ReleaseKey, Store, StoreError, digest};

use crate::EngineError;
use crate::error::Result;

pub struct ReleaseFolders {
    root: PathBuf,
    /// The folders that this process has written or verified.
    ready: HashMap<ReleaseKey, PathBuf>,
    /// The latest ready folder. Files that the next release shares with it are not fetched.
    newest: Option<PathBuf>,
}

impl ReleaseFolders {
    pub fn new(root: PathBuf) -> Self {
        Self { root, ready: HashMap::new(), newest: None }
    }

    /// Returns a release's folder. An existing one is repaired, not replaced, to keep tasks' files.
    pub async fn folder_of(&mut self, store: &Store, release: ReleaseKey) -> Result<PathBuf> {
        if let Some(folder) = self.ready.get(&release).filter(|folder| folder.is_dir()) {
            return Ok(folder.clone());
        }
        // The timestamp distinguishes releases of two databases that have used this folder.
        let created_at = store.release(release).await?.map_or(0, |record| record.created_at.0);
        let folder = self.root.join(format!("{release}-{created_at}"));
        make_folder(&folder).map_err(EngineError::at(&folder))?;
        for file in store.release_files(release).await? {
            let copies =
                [&folder].into_iter().chain(&self.newest).map(|base| base.join(&file.path));
            let (copies, wanted): (Vec<_>, _) = (copies.collect(), file.clone());
            let cached = tokio::task::spawn_blocking(move || find_matching(&copies, &wanted)).await;
            let contents = match cached.ok().flatten() {
                Some(contents) => contents,
                None => (store.contents(&file.digest).await?)
                    .ok_or_else(|| StoreError::Unreadable(file.path.clone()))?,
            };
            let path = folder.join(&file.path);
            let target = path.clone();
            let writing = move || write(&target, &contents, file.executable);
            let written = tokio::task::spawn_blocking(writing).await.map_err(io::Error::other);
            written.flatten().map_err(EngineError::at(path))?;
        }
        self.ready.insert(release, folder.clone());
        Ok(self.newest.insert(folder).clone())
    }

    /// Marks a release's folder for verification before its next use.
    pub fn invalidate(&mut self, release: ReleaseKey) {
        self.ready.remove(&release);
    }

    pub async fn keep_only(&mut self, releases: HashSet<ReleaseKey>) {
        self.ready.retain(|release, _| releases.contains(release));
        let root = self.root.clone();
        let removing = move || {
            for entry in fs::read_dir(root).into_iter().flatten().flatten() {
                let name = entry.file_name();
                let release = name.to_str().and_then(|name| name.rsplit_once('-')?.0.parse().ok());
                if !release.is_some_and(|release| releases.contains(&ReleaseKey(release))) {
                    // A failed removal is retried at the next cleanup.
                    let _ = fs::remove_dir_all(entry.path());
                }
            }
        };
        let _ = tokio::task::spawn_blocking(removing).await;
    }
}

/// Returns the contents of the first local copy that matches `wanted`.
fn find_matching(copies: &[PathBuf], wanted: &ReleaseFile) -> Option<Vec<u8>> {
    let has_same_size = |path: &&PathBuf| {
        path.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.len() == wanted.size)
    };
    let mut contents = copies.iter().filter(has_same_size).filter_map(|path| fs::read(path).ok());
    contents.find(|contents| digest(contents) == wanted.digest)
}

/// Creates a world-readable folder despite the umask, since tasks may run as other users.
fn make_folder(folder: &Path) -> io::Result<()> {
    if folder.is_dir() {
        return Ok(());
    }
    folder.parent().map_or(Ok(()), make_folder)?;
    fs::create_dir(folder)?;
    fs::set_permissions(folder, Permissions::from_mode(0o755))
}

fn write(path: &Path, contents: &[u8], executable: bool) -> io::Result<()> {
    if !fs::read(path).is_ok_and(|found| found == contents) {
        path.parent().map_or(Ok(()), make_folder)?;
        let _ = fs::remove_file(path).or_else(|_| fs::remove_dir_all(path));
        fs::write(path, contents)?;
    }
    fs::set_permissions(path, Permissions::from_mode(if executable { 0o555 } else { 0o444 }))
}
