//! The `landfall` command: parses arguments, runs one subcommand and sets the exit status.

mod alerting;
mod allocator;
mod client;
mod commands;
mod dbt_history;
mod failure;
mod forecast_arguments;
mod forecast_rows;
mod forecast_table;
mod history_file;
mod http;
mod live_forecast;
#[cfg(test)]
mod manual;
mod node_file;
mod prediction_text;
mod project_folder;
mod release_source;
mod run_parameters;
mod scaffold;
mod service_log;
mod service_options;
mod stored_history;
mod table_text;
mod time_arguments;
mod worker_options;

use std::process::ExitCode;

use clap::FromArgMatches as _;

use crate::commands::Arguments;

fn main() -> ExitCode {
    let matches = Arguments::with_grouped_help().get_matches();
    match Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.exit()).command.run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => failure.report(),
    }
}
