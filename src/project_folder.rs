//! Loads the project that a command is given.

use std::path::Path;

use jiff::tz::TimeZone;
use landfall_engine::DbtParser;
use landfall_project::{Diagnostics, Project, Severity, Sources};

use crate::failure::{BadInput, Failure};

/// Loads the project and prints its warnings, or fails with every diagnostic.
pub fn load(directory: &Path) -> Result<Project, Failure> {
    let project = try_load(directory)?.map_err(invalid_project)?;
    for warning in &project.warnings.0 {
        eprintln!("{warning}\n");
    }
    Ok(project)
}

/// Loads the project, and has dbt parse its `dbt` tasks, if it has any.
pub fn try_load(directory: &Path) -> Result<Result<Project, Diagnostics>, Failure> {
    match Project::load(directory) {
        Err(errors) if errors.lack_dbt_graph() => Ok(Project::from_sources(&sources(directory)?)),
        loaded => Ok(loaded),
    }
}

/// Reads the files that a release of the folder would have.
pub fn sources(directory: &Path) -> Result<Sources, Failure> {
    let sources = Sources::read(directory).bad_input()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(DbtParser::for_command(directory).with_graphs(&sources)).bad_input()
}

pub fn invalid_project(diagnostics: Diagnostics) -> Failure {
    let errors = pluralize(diagnostics.count(Severity::Error), "error");
    Failure::Diagnostics(format!("{diagnostics}\n\nThe project has {errors}."))
}

pub fn pluralize(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Returns the project's time zone, or UTC if `landfall.yaml` is invalid.
pub fn zone(directory: &Path) -> TimeZone {
    let sources = Sources::read(directory).ok();
    let project = sources.and_then(|sources| Project::from_sources_leniently(&sources).ok());
    project.map_or(TimeZone::UTC, |project| project.definitions.timezone)
}
