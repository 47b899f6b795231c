//! Reads the history in a project's store.

use std::pin::pin;

use futures_util::TryStreamExt as _;
use landfall_monitor::records::history_row;
use landfall_predictor::history::{History, HistoryBuilder};
use landfall_store::Store;

use crate::failure::Failure;

pub async fn read(store: &Store) -> Result<History, Failure> {
    let (mut attempts, mut builder) =
        (pin!(store.past_attempts(None).await?), HistoryBuilder::new());
    while let Some(attempt) = attempts.try_next().await? {
        builder.push(&history_row(attempt));
    }
    Ok(builder.finish()?.history)
}
