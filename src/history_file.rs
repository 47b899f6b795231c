//! Reads a history file, and prints warnings about it.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, anyhow};
use jiff::tz::TimeZone;
pub use landfall_live::past::replay;
use landfall_predictor::history::{self, History, HistoryError, Loaded};
use landfall_predictor::replay::HistoryReplay;
use landfall_scheduler::workflow::Definitions;

use crate::failure::{BadInput, Failure};
use crate::prediction_text::printable;

/// Reads a history file. `-` is standard input.
pub fn read(path: &Path, project: Option<&Definitions>) -> Result<History, Failure> {
    load(path, project.is_some(), |input| history::read(input, &zone_of(project)))
}

/// Reads an export of Airflow's database.
pub fn read_airflow(path: &Path) -> Result<History, Failure> {
    load(path, true, history::read_airflow)
}

fn load(
    path: &Path,
    has_project: bool,
    read: impl FnOnce(Box<dyn Read>) -> Result<Loaded, HistoryError>,
) -> Result<History, Failure> {
    let name = path.display();
    let input: Box<dyn Read> = match path.to_str() {
        Some("-") => Box::new(io::stdin().lock()),
        _ => Box::new(File::open(path).with_context(|| format!("cannot open {name}")).bad_input()?),
    };
    let loaded = read(input).map_err(|error| anyhow!("{name}: {error}")).bad_input()?;
    for note in loaded.notes.iter().filter(|note| !has_project || !note.is_about_edges()) {
        eprintln!("note: {name}: {note}");
    }
    Ok(loaded.history)
}

pub fn zone_of(project: Option<&Definitions>) -> TimeZone {
    project.map_or(TimeZone::UTC, |project| project.timezone.clone())
}

/// Warns about rows that match no task in the project, so that none is dropped silently.
pub fn warn_about_unknown_tasks(replay: &HistoryReplay<'_>) {
    warn_unknown_tasks(&replay.unmatched_names());
}

pub fn warn_unknown_tasks(names: &[String]) {
    let named: Vec<String> =
        names.iter().take(5).map(|name| format!("`{}`", printable(name))).collect();
    let rest = match names.len() - named.len() {
        0 => String::new(),
        rest => format!(" and {rest} more"),
    };
    if !named.is_empty() {
        let named = named.join(", ");
        eprintln!("note: in the history but not in the project, so not forecast: {named}{rest}");
    }
}
