//! Internal subcommands, which Landfall starts itself.

use std::path::PathBuf;

use clap::Subcommand;

use crate::allocator;
use crate::failure::Failure;

#[derive(Subcommand)]
pub enum Hidden {
    /// Starts, measures and ends a worker's tasks
    #[command(hide = true)]
    Spawner { folder: PathBuf, hidden: Vec<PathBuf> },
    /// Runs the built-in task that standard input describes
    #[command(hide = true)]
    BuiltInTask,
}

impl Hidden {
    pub fn run(self) -> Result<(), Failure> {
        allocator::allow_huge_pages();
        match self {
            Self::Spawner { folder, hidden } => Ok(landfall_runner::serve(&folder, &hidden)?),
            Self::BuiltInTask => Ok(landfall_connectors::run_built_in()?),
        }
    }
}
