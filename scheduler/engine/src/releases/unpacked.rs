//! Releases as folders on a worker's disk, in which their tasks run.

use std::collections::{HashMap, HashSet};
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt as _;
use std::path::{Path, PathBuf};

use landfall_store::{ReleaseKey, Store, StoreError};

use crate::EngineError;
use crate::error::Result;

pub struct Unpacked {
    root: PathBuf,
    /// Those that this process has written or checked.
    ready: HashMap<ReleaseKey, PathBuf>,
}

impl Unpacked {
    pub fn new(root: PathBuf) -> Self {
        Self { root, ready: HashMap::new() }
    }

    /// A folder from before a restart is mended, not replaced: tasks may have left files in it.
    pub async fn folder_of(&mut self, store: &Store, release: ReleaseKey) -> Result<PathBuf> {
        if let Some(folder) = self.ready.get(&release).filter(|folder| folder.is_dir()) {
            return Ok(folder.clone());
        }
        // The time tells apart the releases of two databases that have used this folder.
        let made_at = store.release(release).await?.map_or(0, |it| it.created_at.0);
        let folder = self.root.join(format!("{release}-{made_at}"));
        make_folder(&folder).map_err(EngineError::at(&folder))?;
        for file in store.release_files(release).await? {
            let contents = store.contents(&file.digest).await?;
            let contents = contents.ok_or_else(|| StoreError::Unreadable(file.path.clone()))?;
            let path = folder.join(&file.path);
            let target = path.clone();
            let writing = move || write(&target, &contents, file.executable);
            let written = tokio::task::spawn_blocking(writing).await.map_err(io::Error::other);
            written.flatten().map_err(EngineError::at(path))?;
        }
        self.ready.insert(release, folder.clone());
        Ok(folder)
    }

    pub async fn keep_only(&mut self, releases: HashSet<ReleaseKey>) {
        self.ready.retain(|release, _| releases.contains(release));
        let root = self.root.clone();
        let removing = move || {
            for entry in fs::read_dir(root).into_iter().flatten().flatten() {
                let name = entry.file_name();
                let release = name.to_str().and_then(|it| it.split('-').next()?.parse().ok());
                if !release.is_some_and(|release| releases.contains(&ReleaseKey(release))) {
                    // What cannot be removed is tried again next time.
                    let _ = fs::remove_dir_all(entry.path());
                }
            }
        };
        let _ = tokio::task::spawn_blocking(removing).await;
    }
}

/// Readable by all whatever the umask, since tasks may run as other users.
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
