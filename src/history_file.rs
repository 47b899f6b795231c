//! Reads a history in any of its formats, and prints warnings about it.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, anyhow};
use clap::{Args, ValueEnum};
use jiff::tz::TimeZone;
pub use landfall_live::past::replay;
use landfall_model::time::Moment;
use landfall_predictor::history::{self, History, HistoryError, Loaded};
use landfall_predictor::replay::HistoryReplay;
use landfall_project::Project;
use landfall_scheduler::workflow::Definitions;

use crate::dbt_history;
use crate::failure::{BadInput, Failure};
use crate::prediction_text::printable;

#[derive(Args)]
pub struct HistoryFormat {
    /// The history's format: Landfall's CSV, an export of Airflow's database, or dbt's artifacts
    #[arg(long, value_enum, default_value_t = Source::Landfall, requires = "history")]
    source: Source,
    /// The dbt target whose runs are read [default: the likeliest to be production]
    #[arg(long, value_name = "NAME", requires = "history")]
    dbt_target: Option<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Source {
    Landfall,
    Airflow,
    Dbt,
}

impl HistoryFormat {
    /// Reads a history. `-` is standard input.
    ///
    /// dbt's artifacts have a graph of their own. So a `project` that runs none of their nodes gives
    /// only its time zone and is set to `None`, and their next run starts at `next_run_at`.
    pub fn read(
        &self,
        path: &Path,
        project: &mut Option<Project>,
        next_run_at: Option<Moment>,
    ) -> Result<History, Failure> {
        let target = self.dbt_target.as_deref();
        match self.source {
            Source::Landfall | Source::Airflow if target.is_some() => {
                Err(anyhow!("--dbt-target needs --source dbt")).bad_input()
            }
            Source::Landfall if path.is_dir() => {
                let hint = "for dbt's artifacts, add --source dbt";
                Err(anyhow!("{} is a folder; {hint}", path.display())).bad_input()
            }
            Source::Landfall => {
                let zone = zone_of(project.as_ref().map(|project| &project.definitions));
                load(path, project.is_some(), |input| history::read(input, &zone))
            }
            Source::Airflow => load(path, true, history::read_airflow),
            Source::Dbt => {
                let (history, is_native) =
                    dbt_history::read(path, target, project.as_ref(), next_run_at)?;
                if project.take_if(|_| !is_native).is_some() {
                    eprintln!(
                        "note: no task of the project runs these nodes, so they keep dbt's names"
                    );
                }
                Ok(history)
            }
        }
    }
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
