//! The subcommands. Each is a file with its `Arguments` and a `run`, and two lines here.

mod backtest;
mod backup;
mod completions;
mod dashboards;
mod demo;
mod explain;
mod export;
mod forecast;
mod help;
mod hidden;
mod import;
mod init;
mod migrate;
mod plan;
mod remote;
mod review;
mod risks;
mod run;
mod schema;
mod serve;
mod tables;
mod tables_sql;
mod test;
mod validate;
mod what_if;
mod worker;

use clap::{CommandFactory as _, Parser, Subcommand};

use crate::failure::Failure;

/// A batch-workflow scheduler that forecasts its own night.
#[derive(Parser)]
#[command(version)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Serve a small warehouse with synthetic history, and watch an SLA go at risk
    Demo(demo::Arguments),
    /// Create a small working project
    Init(init::Arguments),
    /// Report every error and warning in a project
    Validate(validate::Arguments),
    /// List the instances that tick in a range of time, and what each waits for
    Plan(plan::Arguments),
    /// Forecast each task's start and end, and the chance of meeting each SLA
    Forecast(forecast::Arguments),
    /// Explain a task's landing time, and what would help or would have saved its SLA
    Explain(explain::Arguments),
    /// Compare the forecast before and after a change
    WhatIf(what_if::Arguments),
    /// List what is likely to go wrong, and the SLAs that it endangers
    Risks(risks::Arguments),
    /// List tables, or show one with its lineage, its landings, and what is late if it is late
    Tables(tables::Arguments),
    /// Review past nights: SLAs met, causes of misses, what to fix first, and safe deadlines
    Review(review::Arguments),
    /// Replay a history and score the forecasts
    Backtest(backtest::Arguments),
    /// Run one task from a folder with test connections, without recording it
    Test(test::Arguments),
    /// Run one workflow now, in the foreground, and record it
    Run(run::Arguments),
    /// Run the scheduler
    Serve(serve::Arguments),
    /// Run tasks for the schedulers on a PostgreSQL database
    Worker(worker::Arguments),
    /// Copy a project's state from SQLite to PostgreSQL
    Migrate(migrate::Arguments),
    /// Copy the SQLite database, even while it is in use
    Backup(backup::Arguments),
    /// Add past attempts from a history file to a project's store
    Import(import::Arguments),
    /// Print the history in a project's store as a history file
    Export(export::Arguments),
    /// Print a JSON Schema of a project's files, for editors
    Schema(schema::Arguments),
    /// Write Grafana dashboards, and settings and rules for Prometheus
    Dashboards(dashboards::Arguments),
    /// Print a shell completion script
    Completions(completions::Arguments),
    #[command(flatten)]
    Remote(remote::Command),
    #[command(flatten)]
    Hidden(hidden::Hidden),
}

/// The commands under each heading of `--help`.
const GROUPS: [(&str, &str); 7] = [
    ("Develop", "demo init validate plan test run schema completions"),
    ("Forecast", "forecast tables explain what-if risks slas incidents review backtest"),
    ("Inspect", "status workflows runs instances attempts why logs grep result"),
    ("Operate", "trigger pause resume kill mark clear backfill backfills boost alerts"),
    ("Release", "publish releases rollback"),
    ("Access", "login whoami users tokens audit"),
    ("Administer", "serve worker workers migrate backup import export dashboards"),
];

impl Arguments {
    pub fn with_grouped_help() -> clap::Command {
        help::with_groups(Self::command(), &GROUPS)
    }
}

impl Command {
    pub fn run(self) -> Result<(), Failure> {
        match self {
            Self::Demo(arguments) => demo::run(arguments),
            Self::Init(arguments) => init::run(arguments),
            Self::Validate(arguments) => validate::run(arguments),
            Self::Plan(arguments) => plan::run(arguments),
            Self::Forecast(arguments) => forecast::run(arguments),
            Self::Explain(arguments) => explain::run(arguments),
            Self::WhatIf(arguments) => what_if::run(arguments),
            Self::Risks(arguments) => risks::run(arguments),
            Self::Tables(arguments) => tables::run(arguments),
            Self::Review(arguments) => review::run(arguments),
            Self::Backtest(arguments) => backtest::run(arguments),
            Self::Test(arguments) => test::run(arguments),
            Self::Run(arguments) => run::run(arguments),
            Self::Serve(arguments) => serve::run(arguments),
            Self::Worker(arguments) => worker::run(arguments),
            Self::Migrate(arguments) => migrate::run(arguments),
            Self::Backup(arguments) => backup::run(arguments),
            Self::Import(arguments) => import::run(arguments),
            Self::Export(arguments) => export::run(arguments),
            Self::Schema(arguments) => schema::run(arguments),
            Self::Dashboards(arguments) => dashboards::run(arguments),
            Self::Completions(arguments) => completions::run(arguments, &Arguments::command()),
            Self::Remote(command) => command.run(),
            Self::Hidden(command) => command.run(),
        }
    }
}
