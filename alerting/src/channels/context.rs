//! What a channel is given for one delivery attempt.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock, PoisonError};

use landfall_connections::{Masker, Secret, SecretSource};
use landfall_model::time::Moment;
use reqwest::Client;

use super::{Failure, Setting, Smtp};
use crate::Delivery;
use crate::rendering::MessageRenderer;

pub(super) struct SendContext<'a> {
    pub smtp: Option<&'a Smtp>,
    pub delivery: &'a Delivery,
    pub renderer: MessageRenderer<'a>,
    pub now: Moment,
    /// The base folder for relative secret paths.
    pub folder: &'a Path,
    pub client: &'a OnceLock<Result<Client, String>>,
    pub secrets: Mutex<Masker>,
}

impl SendContext<'_> {
    /// Reads a secret. A missing one is a transient failure, since it may be added later.
    pub fn secret(&self, source: &SecretSource) -> Result<String, Failure> {
        let secret = source.read(self.folder);
        let secret = secret.map_err(|error| Failure::Transient(error.to_string()))?;
        self.mask(secret.expose());
        Ok(secret.expose().to_owned())
    }

    pub fn setting(&self, setting: &Setting) -> Result<String, Failure> {
        match setting {
            Setting::Written(text) => Ok(text.clone()),
            Setting::Kept(source) => self.secret(source),
        }
    }

    /// Masks some text in this attempt's error, in case the service echoes it.
    pub fn mask(&self, text: &str) {
        self.secrets.lock().unwrap_or_else(PoisonError::into_inner).add(&Secret::new(text));
    }

    pub fn path(&self, path: &Path) -> PathBuf {
        self.folder.join(path)
    }

    /// Returns the ids to mention, which is none unless the message needs action.
    pub fn mentions<'a>(&self, ids: &'a [String]) -> &'a [String] {
        if self.delivery.message.calls_for_action() { ids } else { &[] }
    }
}
