//! Options shared by the commands that start a scheduler or open its store.

use std::path::PathBuf;

use clap::Args;
use landfall_connections::{Secret, SecretSource};
use landfall_engine::{EngineError, Refusal, Settings};
use landfall_model::time::Millis;
use landfall_store::{Location, Store, StoreError};
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::failure::{BadInput, Failure};
use crate::node_file;
use crate::project_folder::invalid_project;
use crate::time_arguments::duration;

/// The variables that hold the service's own secrets.
const SECRETS: [&str; 2] = ["LANDFALL_ADMIN_TOKEN", "PGPASSWORD"];

#[derive(Args)]
pub struct Database {
    /// A `sqlite:` or `postgres://` URL [default: DIRECTORY/.landfall/landfall.db]
    #[arg(long, value_name = "URL", env = "LANDFALL_DATABASE", hide_env_values = true)]
    database: Option<String>,
}

/// Catches SIGTERM and SIGINT from its creation onwards.
pub struct StopSignals([Signal; 2]);

impl Database {
    pub fn location(&self, directory: &std::path::Path) -> Result<Location, Failure> {
        Location::of(directory, self.database.as_deref()).bad_input()
    }

    /// Returns the location of an existing database, so that read-only commands do not create one.
    pub fn existing(&self, directory: &std::path::Path) -> Result<Location, Failure> {
        match self.location(directory)? {
            Location::Sqlite(path) if !path.is_file() => {
                Err(anyhow::anyhow!("there is no database at {}", path.display())).bad_input()
            }
            location => {
                if location.has_moved() {
                    eprintln!("warning: reading what SQLite held before the move to PostgreSQL");
                }
                Ok(location)
            }
        }
    }

    pub fn settings(&self, directory: PathBuf) -> Result<Settings, Failure> {
        let location = self.location(&directory)?;
        let mut settings = Settings::new(directory, location);
        settings.volume_model = Some(landfall_predictor::volume::bounds);
        let in_url = settings.location.passwords();
        for secret in SECRETS.iter().filter_map(|name| std::env::var(name).ok()).chain(in_url) {
            settings.masker.add(&Secret::new(secret));
        }
        reserve_own_secrets(&settings);
        Ok(settings)
    }
}

/// Keeps a project from naming, as one of its secrets, anything that would make a publisher admin.
fn reserve_own_secrets(settings: &Settings) {
    let store_password = matches!(settings.location, Location::Postgres(_)).then_some("PGPASSWORD");
    let variables = ["LANDFALL_ADMIN_TOKEN", "LANDFALL_DATABASE", "LANDFALL_GIT"]
        .into_iter()
        .chain(store_password);
    variables.for_each(|name| SecretSource::Env(name.to_owned()).reserve());
    let mut files = settings.location.private_files();
    // `/proc` shows the process's variables and arguments.
    files.extend([node_file::path(&settings.project_folder), "/proc".into()]);
    files.into_iter().for_each(|path| SecretSource::File(path).reserve());
}

impl StopSignals {
    pub fn catch() -> std::io::Result<Self> {
        // Catch SIGXFSZ, so that a write past the file size limit fails instead of killing us.
        drop(signal(SignalKind::from_raw(nix::libc::SIGXFSZ))?);
        Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    pub async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}

/// A value parser for the length of a lease.
pub fn lease(text: &str) -> Result<Millis, String> {
    let length = duration(text).map_err(|error| error.to_string())?;
    let is_usable = (Millis::seconds(1)..=Millis::hours(1)).contains(&length);
    is_usable.then_some(length).ok_or("it must be from 1s to 1h".to_owned())
}

/// Opens a store for one piece of work, and closes it.
pub fn with_store<T>(
    location: &Location,
    work: impl AsyncFnOnce(&Store) -> Result<T, Failure>,
) -> Result<T, Failure> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let store = Store::open(location).await.map_err(failure)?;
        let result = work(&store).await;
        store.close().await;
        result
    })
}

/// Classifies an error as bad input or as failed work.
pub fn failure(error: impl Into<EngineError>) -> Failure {
    match error.into() {
        EngineError::Refused(Refusal::InvalidProject(diagnostics)) => invalid_project(diagnostics),
        error @ (EngineError::Refused(_)
        | EngineError::NameInUse { .. }
        | EngineError::Store(
            StoreError::InUse(_)
            | StoreError::SchedulerActive
            | StoreError::Moved(_)
            | StoreError::NotUtf8(_)
            | StoreError::NotEmpty
            | StoreError::NewerSchema(_)
            | StoreError::BackupOfServer,
        )) => Failure::Input(error.into()),
        error => Failure::Work(error.into()),
    }
}
