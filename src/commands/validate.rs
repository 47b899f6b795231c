//! `landfall validate`: every error and warning in a project, at once.

use std::io::{self, Write};
use std::path::PathBuf;

use clap::{Args, ValueEnum};
use jiff::Timestamp;
use landfall_project::Diagnostics;
use serde_json::json;

use crate::failure::Failure;
use crate::project_folder::{invalid_project, pluralize, try_load};

#[derive(Args)]
pub struct Arguments {
    /// The folder that holds landfall.yaml
    #[arg(default_value = ".")]
    directory: PathBuf,
    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
}

pub fn run(arguments: Arguments) -> Result<(), Failure> {
    let mut out = io::stdout().lock();
    let project = match (try_load(&arguments.directory)?, arguments.format) {
        (Ok(project), _) => project,
        (Err(diagnostics), Format::Text) => return Err(invalid_project(diagnostics)),
        (Err(diagnostics), Format::Json) => {
            writeln!(out, "{:#}", json!({"valid": false, "diagnostics": diagnostics}))?;
            return Err(Failure::Diagnostics("The project is not valid.".to_owned()));
        }
    };
    let ended = project.ended_schedules(Timestamp::now().into());
    let warnings = Diagnostics([project.warnings.0, ended].concat());
    let workflows = &project.definitions.workflows;
    let tasks = workflows.values().map(|workflow| workflow.tasks.len()).sum();
    let workflows = workflows.len();
    let verdict = match arguments.format {
        Format::Json => format!(
            "{:#}",
            json!({"valid": true, "workflows": workflows, "tasks": tasks, "diagnostics": warnings})
        ),
        Format::Text => {
            warnings.0.iter().for_each(|warning| eprintln!("{warning}\n"));
            format!("Valid: {}, {}.", pluralize(workflows, "workflow"), pluralize(tasks, "task"))
        }
    };
    Ok(writeln!(out, "{verdict}")?)
}
