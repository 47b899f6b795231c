//! Where a runner keeps its files, and what it hides from tasks.

use std::path::PathBuf;

use landfall_spec::THIS_PROGRAM;

#[derive(Clone, Debug)]
pub struct RunnerSettings {
    /// The runner's own folder on a local disk. It must be the same after a restart, because it
    /// records which processes to end, and other users' tasks must be able to reach it.
    pub folder: PathBuf,
    /// The `landfall` program, which is started as the spawner.
    pub program: PathBuf,
    /// Absolute paths of the files and folders that tasks must not see, where the kernel allows.
    pub hidden: Vec<PathBuf>,
}

impl RunnerSettings {
    /// For use by the `landfall` program itself, even after an upgrade has replaced its file.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self { folder: folder.into(), program: THIS_PROGRAM.into(), hidden: Vec::new() }
    }
}
