//! `landfall backup`: a consistent copy of the SQLite store, even while it is in use.

use std::path::PathBuf;

use anyhow::anyhow;
use clap::Args;
use landfall_store::{Location, StoreError};

use crate::failure::{BadInput, Failure};
use crate::service_options::{Database, failure, with_store};

#[derive(Args)]
pub struct Arguments {
    /// The folder that holds landfall.yaml
    #[arg(default_value = ".")]
    directory: PathBuf,
    /// The file to write, which must not exist yet
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    #[command(flatten)]
    database: Database,
}

pub fn run(Arguments { directory, out, database }: Arguments) -> Result<(), Failure> {
    let location = database.existing(&directory)?;
    match &location {
        Location::Postgres(_) => return Err(failure(StoreError::BackupOfServer)),
        Location::Sqlite(_) if out.exists() => {
            return Err(anyhow!("{} exists already", out.display())).bad_input();
        }
        Location::Sqlite(_) => {}
    }
    with_store(&location, async |store| store.back_up(&out).await.map_err(failure))?;
    eprintln!("Wrote {}.", out.display());
    Ok(())
}
