//! The `landfall` command: parses arguments, runs one subcommand and sets the exit status.

use clap::Parser;

/// A batch-workflow scheduler that forecasts its own night.
#[derive(Parser)]
#[command(version, arg_required_else_help = true)]
struct Arguments {}

fn main() {
    Arguments::parse();
}
