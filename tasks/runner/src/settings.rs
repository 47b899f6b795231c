//! Where a runner keeps its files, and what it hides from tasks.

use std::path::PathBuf;

use landfall_spec::THIS_PROGRAM;

#[derive(Clone, Debug)]
pub struct RunnerSettings {
    /// The runner's folder on a local disk. It records which processes to kill, so it must stay the
    /// same across restarts. Other users' tasks must be able to reach it.
    pub folder: PathBuf,
    /// The `landfall` program, which is started as the spawner.
    pub program: PathBuf,
    /// Absolute paths of the files and folders that tasks must not see, where the kernel allows.
    pub hidden: Vec<PathBuf>,
}

impl RunnerSettings {
    /// Uses the running `landfall` binary as the spawner, even if an upgrade replaced its file.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self { folder: folder.into(), program: THIS_PROGRAM.into(), hidden: Vec::new() }
    }
}
