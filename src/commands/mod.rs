//! The subcommands. Each is a file with its `Arguments` and a `run`, and two lines here.

use clap::Subcommand;

use crate::failure::Failure;

#[derive(Subcommand)]
pub enum Command {}

impl Command {
    pub fn run(self) -> Result<(), Failure> {
        match self {}
    }
}
