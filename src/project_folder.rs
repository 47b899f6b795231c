//! Loads the project that a command is given.

use std::path::Path;

use jiff::tz::TimeZone;
use landfall_project::{Diagnostics, Project, Severity, Sources};

use crate::failure::Failure;

/// Loads the project and prints its warnings, or fails with every diagnostic.
pub fn load(directory: &Path) -> Result<Project, Failure> {
    let project = Project::load(directory).map_err(invalid_project)?;
    for warning in &project.warnings.0 {
        eprintln!("{warning}\n");
    }
    Ok(project)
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
