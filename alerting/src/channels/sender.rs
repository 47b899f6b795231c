//! Makes one delivery attempt: finds the channel, renders the message, and masks secrets in errors.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use landfall_connections::{Masker, Secret, SecretSource};
use landfall_model::time::Moment;
use reqwest::Client;

use super::{Failure, Setting, TIMEOUT};
use crate::rendering::{MessageRenderer, ReaderContext, one_line, truncated};
use crate::{Config, Delivery, Job, LinkKey};

const MAX_ERROR_CHARS: usize = 300;

/// Sends messages. Cheap to clone.
#[derive(Clone)]
pub struct MessageSender {
    /// Where the relative paths of secrets start.
    folder: Arc<PathBuf>,
    link_key: Option<LinkKey>,
    /// Made on first use, since loading the system's certificates takes a while.
    client: Arc<OnceLock<Result<Client, String>>>,
}

/// All that a channel is given.
pub(super) struct SendContext<'a> {
    pub config: &'a Config,
    pub delivery: &'a Delivery,
    pub renderer: MessageRenderer<'a>,
    pub now: Moment,
    sender: &'a MessageSender,
    secrets: Mutex<Masker>,
}

impl MessageSender {
    /// Without a key, messages have no link to acknowledge them by.
    pub fn new(folder: &Path, link_key: Option<LinkKey>) -> Self {
        Self { folder: Arc::new(folder.to_owned()), link_key, client: Arc::default() }
    }

    pub async fn send(&self, config: &Config, job: &Job, now: Moment) -> Result<(), Failure> {
        let delivery @ Delivery { key, to, message, made_at, .. } = &job.delivery;
        let found = config
            .contacts
            .get(to)
            .and_then(|contact| Some((contact, contact.channel(&delivery.channel)?)));
        let (contact, channel) =
            found.ok_or_else(|| Failure::Refused("there is no such channel".to_owned()))?;
        let url = config.url.as_deref();
        let reader = ReaderContext { language: contact.language, zone: &contact.zone, now, url };
        let is_open = message.firing().any(|entry| entry.acknowledged_by.is_none());
        let token =
            self.link_key.as_ref().filter(|_| is_open).map(|link_key| link_key.sign(key, *made_at));
        let acknowledge_link = reader.link(token.map(|token| format!("/ack/{token}")).as_deref());
        let renderer =
            MessageRenderer { message, reader, templates: &config.templates, acknowledge_link };
        let secrets = Mutex::default();
        let context = SendContext { config, delivery, renderer, now, sender: self, secrets };

        let limit = Duration::from_millis(TIMEOUT.0 as u64);
        let result = tokio::time::timeout(limit, channel.send(&context)).await;
        let mut failure = match result {
            Ok(Ok(())) => return Ok(()),
            Ok(Err(failure)) => failure,
            Err(_) => Failure::Transient(format!("no answer within {TIMEOUT}")),
        };
        let (Failure::Transient(text) | Failure::Throttled(text, _) | Failure::Refused(text)) =
            &mut failure;
        let secrets = context.secrets.into_inner().unwrap_or_else(PoisonError::into_inner);
        *text = truncated(&one_line(&secrets.mask(text)), MAX_ERROR_CHARS);
        Err(failure)
    }
}

impl SendContext<'_> {
    /// Reads a secret. A missing one is a transient failure, since it may be added later.
    pub fn secret(&self, source: &SecretSource) -> Result<String, Failure> {
        let secret = source.read(&self.sender.folder);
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
        self.sender.folder.join(path)
    }

    /// Those to mention: nobody, unless the news is bad.
    pub fn mentions<'a>(&self, ids: &'a [String]) -> &'a [String] {
        if self.delivery.message.calls_for_action() { ids } else { &[] }
    }

    pub fn client(&self) -> Result<&Client, Failure> {
        let client = self.sender.client.get_or_init(super::web::client);
        client.as_ref().map_err(|error| Failure::Transient(error.clone()))
    }
}
