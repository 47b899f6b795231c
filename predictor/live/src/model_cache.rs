//! Saves the models to a file, so that a restart need not learn the whole history again.
//!
//! The file holds a [`Header`], the learner, and a checksum of both. It is only a cache: one that
//! is missing, damaged or outdated is ignored.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write as _};
use std::os::unix::fs::{MetadataExt as _, OpenOptionsExt as _};
use std::path::{Path, PathBuf};

use flate2::{Crc, CrcWriter};
use landfall_model::time::{Millis, Moment};
use landfall_store::Store;
use serde::{Deserialize, Serialize};
use tokio::task::{JoinError, JoinHandle};

use crate::ForecastError;
use crate::background::{self, Work};
use crate::learner::{Learner, RefitKey};

/// Fewer attempts are learned again in a moment.
const MIN_ATTEMPTS: usize = 10_000;
const SAVE_INTERVAL: Millis = Millis::hours(1);
/// Bounds the attempts that have ended since, which are all read at once.
const MAX_AGE: Millis = Millis::days(1);

pub struct ModelCache {
    path: PathBuf,
    /// The time up to which the file's models are complete, and how many attempts they had learned.
    saved: Option<(Moment, usize)>,
    saving: Option<JoinHandle<()>>,
    /// The first read, which runs while the service loads its project.
    reading: Option<JoinHandle<Result<Option<Contents>, JoinError>>>,
}

type Contents = (Header, Learner);

/// All that must be as it was when the models were saved.
#[derive(PartialEq, Serialize, Deserialize)]
struct Header {
    /// The program's version, size and modification time. Any other build may learn differently.
    build: String,
    refit_key: String,
    complete_until: Moment,
    renames: usize,
    /// Differs in another store, and in one that was restored from an older backup.
    last_attempt: Option<(i64, Moment, Moment)>,
}

impl ModelCache {
    pub fn new(state_folder: &Path) -> Self {
        let path = state_folder.join("models.cache");
        let reading = Some(tokio::spawn(read_in_background(path.clone())));
        Self { path, saved: None, saving: None, reading }
    }

    /// The learner has yet to catch up with the attempts that have ended since it was saved.
    pub async fn load(
        &mut self,
        store: &Store,
        refit_key: &RefitKey,
        now: Moment,
    ) -> Result<Option<Learner>, ForecastError> {
        let contents = match self.reading.take() {
            Some(reading) => reading.await??,
            None => read_in_background(self.path.clone()).await?,
        };
        let Some((header, learner)) = contents else { return Ok(None) };
        let is_recent = (Millis::ZERO..MAX_AGE).contains(&(now - header.complete_until));
        if !is_recent || header != Header::of(store, refit_key, header.complete_until).await? {
            return Ok(None);
        }
        self.saved = Some((header.complete_until, learner.learned_attempts()));
        Ok(Some(learner.with_refit_key(refit_key.clone())))
    }

    /// Makes the next save due, after a fit.
    pub fn expire(&mut self) {
        self.saved = None;
    }

    /// Starts to save in the background.
    pub async fn save_if_due(
        &mut self,
        store: &Store,
        learner: &Learner,
    ) -> Result<(), ForecastError> {
        let (until, attempts) = (learner.complete_until(), learner.learned_attempts());
        let is_due = self.saved.is_none_or(|(at, earlier)| {
            until - at >= if attempts == earlier { Millis(MAX_AGE.0 / 2) } else { SAVE_INTERVAL }
        });
        let is_saving = self.saving.as_ref().is_some_and(|saving| !saving.is_finished());
        if attempts < MIN_ATTEMPTS || !is_due || is_saving {
            return Ok(());
        }
        let contents = (Header::of(store, learner.refit_key(), until).await?, learner.clone());
        let path = self.path.clone();
        self.saved = Some((until, attempts));
        self.saving = Some(tokio::spawn(async move {
            let _ = background::run(Work::Idle, move || {
                if let Err(error) = write(&path, contents) {
                    tracing::warn!("cannot save the models to {}: {error}", path.display());
                }
            })
            .await;
        }));
        Ok(())
    }
}

impl Header {
    async fn of(
        store: &Store,
        refit_key: &RefitKey,
        complete_until: Moment,
    ) -> Result<Self, ForecastError> {
        Ok(Self {
            build: this_build(),
            refit_key: format!("{refit_key:?}"),
            complete_until,
            renames: store.renames().await?.len(),
            last_attempt: store.last_attempt_ended_by(complete_until).await?,
        })
    }
}

fn this_build() -> String {
    let program =
        fs::metadata("/proc/self/exe").map(|own| (own.len(), own.mtime(), own.mtime_nsec()));
    format!("{} {:?}", env!("CARGO_PKG_VERSION"), program.ok())
}

async fn read_in_background(path: PathBuf) -> Result<Option<Contents>, JoinError> {
    background::run(Work::Forecast, move || read(&path)).await
}

/// Decodes only what this build wrote, since the format does not describe itself.
fn read(path: &Path) -> Option<Contents> {
    let mut bytes = fs::read(path).ok()?;
    let (stored, mut checksum) = (bytes.split_off(bytes.len().checked_sub(4)?), Crc::new());
    checksum.update(&bytes);
    if stored != checksum.sum().to_le_bytes() {
        return None;
    }
    let header: Header = postcard::from_bytes(&bytes).ok()?;
    (header.build == this_build()).then(|| postcard::from_bytes(&bytes).ok())?
}

/// Needs no sync, since the checksum reveals a file that a crash has cut short.
fn write(path: &Path, contents: Contents) -> io::Result<()> {
    let partial = path.with_extension("partial");
    let file =
        File::options().write(true).create(true).truncate(true).mode(0o600).open(&partial)?;
    let written = postcard::to_io(&contents, BufWriter::new(CrcWriter::new(file)));
    let finished = written.map_err(io::Error::other).and_then(|writer| {
        let mut writer = writer.into_inner()?;
        let checksum = writer.crc().sum();
        writer.write_all(&checksum.to_le_bytes())?;
        fs::rename(&partial, path)
    });
    // On a full disk, the store needs the space more.
    finished.inspect_err(|_| drop(fs::remove_file(&partial)))
}

#[cfg(test)]
mod tests;
