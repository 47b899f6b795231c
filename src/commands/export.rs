//! `landfall export`: prints a store's history, or the forecasts that it has kept.

use std::io::{self, BufWriter};
use std::path::PathBuf;
use std::pin::pin;

use clap::Args;
use futures_util::TryStreamExt as _;
use landfall_live::records::forecast_row;
use landfall_predictor::history::{self, WriteError};

use crate::failure::Failure;
use crate::forecast_rows::CsvRows;
use crate::service_options::{Database, with_store};
use crate::{project_folder, stored_history};

const BATCH_SIZE: usize = 4096;

#[derive(Args)]
pub struct Arguments {
    /// The folder that holds landfall.yaml
    #[arg(default_value = ".")]
    directory: PathBuf,
    /// Print the stored past forecasts instead of the history
    #[arg(long)]
    forecasts: bool,
    #[command(flatten)]
    database: Database,
}

pub fn run(Arguments { directory, forecasts, database }: Arguments) -> Result<(), Failure> {
    let (location, zone) = (database.existing(&directory)?, project_folder::zone(&directory));
    if forecasts {
        return with_store(&location, async |store| {
            let mut output = CsvRows::begin(io::stdout(), &zone)?;
            let rows = store.stored_forecasts().map_ok(forecast_row);
            let mut batches = pin!(rows.try_chunks(BATCH_SIZE).map_err(|error| error.1));
            while let Some(rows) = batches.try_next().await? {
                output.write(&rows)?;
            }
            Ok(())
        });
    }
    let history = with_store(&location, stored_history::read)?;
    match history::write(BufWriter::new(io::stdout().lock()), history.rows(), &zone) {
        Err(WriteError::Io(error)) => Err(error.into()),
        written => Ok(written?),
    }
}
