//! `landfall import`: adds past attempts to a project's store, for its forecasts to learn from.

use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::thread;

use clap::Args;
use landfall_engine::LoadedRelease;
use landfall_live::records::stored;
use landfall_predictor::history::History;
use landfall_predictor::replay::unmatched_names;
use landfall_project::Project;
use landfall_store::{Location, PastAttempt};

use crate::failure::Failure;
use crate::history_file::HistoryFormat;
use crate::project_folder::pluralize;
use crate::service_options::{Database, with_store};
use crate::{history_file, project_folder};

/// Bounds the memory beyond that of the history itself.
const BATCH_SIZE: usize = 50_000;

#[derive(Args)]
pub struct Arguments {
    /// The folder that holds landfall.yaml
    #[arg(default_value = ".")]
    directory: PathBuf,
    /// A history file, a folder for --source dbt, or - for standard input
    #[arg(long, value_name = "FILE")]
    history: PathBuf,
    #[command(flatten)]
    source: HistoryFormat,
    #[command(flatten)]
    database: Database,
}

pub fn run(Arguments { directory, history, source, database }: Arguments) -> Result<(), Failure> {
    let mut project = Some(project(&directory, &database)?);
    let history = source.read(&history, &mut project, None)?;
    // The project's files do not list the tasks of other schedulers.
    if let Some(project) = project.filter(|project| project.settings.sources.is_empty()) {
        history_file::warn_unknown_tasks(&unmatched_names(&history, &project.definitions));
    }
    let (read, added) = store_rows(&history, &database.location(&directory)?)?;
    eprintln!("Added {} of {read}; {} were there already.", pluralize(added, "row"), read - added);
    Ok(())
}

/// Returns how many rows were read, and how many of them were new. Another thread converts the
/// next batch while one is written.
fn store_rows(history: &History, location: &Location) -> Result<(usize, usize), Failure> {
    let (sender, batches) = mpsc::sync_channel::<Vec<PastAttempt>>(0);
    thread::scope(|scope| {
        scope.spawn(move || {
            // In the order of the store's key, each page is written once.
            let mut rows = history.rows_by_workflow().map(stored).peekable();
            while rows.peek().is_some() {
                if sender.send(rows.by_ref().take(BATCH_SIZE).collect()).is_err() {
                    break;
                }
            }
        });
        with_store(location, async move |store| {
            let (mut read, mut added) = (0, 0);
            for batch in batches {
                added += store.import(&batch, landfall_engine::now()).await? as usize;
                read += batch.len();
            }
            Ok((read, added))
        })
    })
}

/// Loads the folder's project, or else the current release's if the folder is absent or invalid.
fn project(directory: &Path, database: &Database) -> Result<Project, Failure> {
    project_folder::load(directory).or_else(|error| {
        let Ok(location) = database.existing(directory) else { return Err(error) };
        let current =
            with_store(&location, async |store| Ok(LoadedRelease::current_in(store).await?))?;
        current.map(|current| Project::clone(&current.project)).ok_or(error)
    })
}
