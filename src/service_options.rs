//! What the commands that start a scheduler or open its store have in common.

use std::path::PathBuf;

use clap::Args;
use landfall_connections::Secret;
use landfall_engine::{EngineError, Refusal, Settings};
use landfall_store::{Location, StoreError};
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::failure::{BadInput, Failure};
use crate::project_folder::refusal;

/// The variables that hold the service's own secrets.
const SECRETS: [&str; 2] = ["LANDFALL_ADMIN_TOKEN", "PGPASSWORD"];

#[derive(Args)]
pub struct Database {
    /// A `sqlite:` or `postgres://` URL [default: DIRECTORY/.landfall/landfall.db]
    #[arg(long, value_name = "URL", env = "LANDFALL_DATABASE", hide_env_values = true)]
    database: Option<String>,
}

/// SIGTERM and SIGINT, caught from the moment that this is made.
pub struct StopSignals([Signal; 2]);

impl Database {
    pub fn location(&self, directory: &std::path::Path) -> Result<Location, Failure> {
        Location::of(directory, self.database.as_deref()).bad_input()
    }

    pub fn settings(&self, directory: PathBuf) -> Result<Settings, Failure> {
        let location = self.location(&directory)?;
        let mut settings = Settings::new(directory, location);
        let in_url = self.database.as_deref().and_then(|url| {
            url.split_once("://")?.1.rsplit_once('@')?.0.split_once(':').map(|it| it.1.to_owned())
        });
        for secret in SECRETS.iter().filter_map(|name| std::env::var(name).ok()).chain(in_url) {
            settings.masker.add(&Secret::new(secret));
        }
        Ok(settings)
    }
}

impl StopSignals {
    pub fn catch() -> std::io::Result<Self> {
        // Past a limit on file size, a write is to fail as on a full disk, and not end the process.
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

/// Tells the user's mistakes from failures of the work.
pub fn failure(error: impl Into<EngineError>) -> Failure {
    match error.into() {
        EngineError::Refused(Refusal::InvalidProject(diagnostics)) => refusal(diagnostics),
        error @ (EngineError::Refused(_)
        | EngineError::Store(
            StoreError::InUse(_) | StoreError::NewerSchema(_) | StoreError::BackupOfServer,
        )) => Failure::Input(error.into()),
        error => Failure::Work(error.into()),
    }
}
