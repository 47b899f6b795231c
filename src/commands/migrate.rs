//! `landfall migrate`: copies a project's state from SQLite to PostgreSQL.

use std::path::PathBuf;

use anyhow::anyhow;
use clap::Args;
use landfall_store::{Location, Store};

use crate::client::output::table;
use crate::failure::{BadInput as _, Failure};
use crate::service_options::{failure, with_store};

#[derive(Args)]
pub struct Arguments {
    /// The folder that holds landfall.yaml
    #[arg(default_value = ".")]
    directory: PathBuf,
    /// The `postgres://` URL of a database that Landfall has not used
    #[arg(long, value_name = "URL", env = "LANDFALL_DATABASE", hide_env_values = true)]
    to: String,
    /// The SQLite file [default: DIRECTORY/.landfall/landfall.db]
    #[arg(long, value_name = "FILE")]
    from: Option<PathBuf>,
}

pub fn run(Arguments { directory, to, from }: Arguments) -> Result<(), Failure> {
    if !to.starts_with("postgres") {
        return Err(anyhow!("--to must be a `postgres://` URL")).bad_input();
    }
    let target = Location::of(&directory, Some(&to)).bad_input()?;
    let file = from.unwrap_or_else(|| Location::default_file(&directory));
    if !file.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.len() > 0) {
        return Err(anyhow!("there is no database at {}", file.display())).bad_input();
    }
    let source = Location::Sqlite(file.clone());
    let _lock = source.lock_exclusively().map_err(failure)?;
    let copied = with_store(&source, async |source| {
        let target = Store::open(&target).await.map_err(failure)?;
        let copied = source.copy_to(&target).await;
        target.close().await;
        copied.map_err(failure)
    })?;
    source.mark_as_moved().map_err(failure)?;
    let filled = copied.into_iter().filter(|(_, rows)| *rows > 0);
    eprintln!("{}", table(["TABLE", "ROWS"], filled.map(|(name, rows)| [name, rows.to_string()])));
    eprintln!(
        "\nCopied. Give `serve` this database from now on. {} is left as a backup.",
        file.display()
    );
    Ok(())
}
