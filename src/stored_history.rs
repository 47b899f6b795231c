//! Reads the history in a project's store.

use std::path::Path;
use std::pin::pin;

use futures_util::TryStreamExt as _;
use landfall_live::records::history_row;
use landfall_predictor::history::{History, HistoryBuilder};
use landfall_store::{Location, Store};

use crate::failure::Failure;
use crate::service_options::{Database, with_store};

/// Empty for a project that has never run.
pub fn of_project(directory: &Path, database: &Database) -> Result<History, Failure> {
    match database.location(directory)? {
        Location::Sqlite(path) if !path.exists() => Ok(History::default()),
        location => with_store(&location, read),
    }
}

pub async fn read(store: &Store) -> Result<History, Failure> {
    let (mut attempts, mut builder) =
        (pin!(store.past_attempts(None).await?), HistoryBuilder::new());
    while let Some(attempt) = attempts.try_next().await? {
        builder.push(&history_row(attempt));
    }
    Ok(builder.finish()?.history)
}
