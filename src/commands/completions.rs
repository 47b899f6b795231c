//! `landfall completions`: prints a shell completion script.

use std::io::{self, Write as _};

use clap::Args;
use clap_complete::Shell;

use crate::failure::Failure;

#[derive(Args)]
pub struct Arguments {
    shell: Shell,
}

pub fn run(Arguments { shell }: Arguments, all: &clap::Command) -> Result<(), Failure> {
    let shown = all.get_subcommands().filter(|subcommand| !subcommand.is_hide_set()).cloned();
    let mut command =
        clap::Command::new("landfall").version(env!("CARGO_PKG_VERSION")).subcommands(shown);
    // The generator panics at a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "landfall", &mut script);
    Ok(io::stdout().write_all(&script)?)
}
