//! Finds the files that processes on this machine are writing.

use std::collections::HashSet;
use std::fs::{self, DirEntry};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

/// Returns the real paths of files open for writing. Only root can see other users' processes.
pub fn open_for_writing() -> HashSet<PathBuf> {
    let is_process = |entry: &DirEntry| entry.file_name().to_string_lossy().parse::<u32>().is_ok();
    let descriptors = entries(Path::new("/proc"))
        .filter(is_process)
        .flat_map(|process| entries(&process.path().join("fd")));
    // Each descriptor is a link, whose own permissions say how the file was opened.
    let writing = descriptors.filter(|descriptor| {
        descriptor.metadata().is_ok_and(|metadata| metadata.permissions().mode() & 0o200 != 0)
    });
    writing.filter_map(|descriptor| fs::read_link(descriptor.path()).ok()).collect()
}

fn entries(folder: &Path) -> impl Iterator<Item = DirEntry> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten()
}
