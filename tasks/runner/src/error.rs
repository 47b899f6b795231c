//! Runner and spawner errors.

use std::io;
use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub enum RunnerError {
    #[error("cannot prepare {} for running tasks: {cause}", folder.display())]
    Folder { folder: PathBuf, cause: io::Error },
    #[error("cannot start the process that runs tasks: {0}")]
    Spawner(String),
    /// The kernel refuses to hide the service's files from tasks.
    #[error("cannot start the process that runs tasks: {0}")]
    Isolation(String),
}

#[derive(Debug, thiserror::Error)]
pub enum SpawnerError {
    #[error("another worker is running tasks from {}", .0.display())]
    InUse(PathBuf),
    #[error("process {0}, left by an earlier task, cannot be killed")]
    Survivor(i32),
    #[error(transparent)]
    Io(#[from] io::Error),
}
