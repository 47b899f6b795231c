//! The subcommands. Each is a file with its `Arguments` and a `run`, and two lines here.

mod hidden;

use clap::Subcommand;

use crate::failure::Failure;

#[derive(Subcommand)]
pub enum Command {
    #[command(flatten)]
    Hidden(hidden::Hidden),
}

impl Command {
    pub fn run(self) -> Result<(), Failure> {
        match self {
            Self::Hidden(command) => command.run(),
        }
    }
}
