//! Makes one try: finds the channel, words the message for its reader, and keeps secrets out of
//! whatever went wrong.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use landfall_connections::{Masker, Secret, SecretSource};
use landfall_scheduler::time::Moment;
use reqwest::Client;

use super::{Failure, Setting, TIMEOUT};
use crate::wording::{Reader, Wording, one_line, shortened};
use crate::{Config, Delivery, Job, LinkKey};

const LONGEST_ERROR: usize = 300;

/// Sends messages. Cheap to clone.
#[derive(Clone)]
pub struct Courier {
    /// Where the relative paths of secrets start.
    folder: Arc<PathBuf>,
    link_key: Option<LinkKey>,
    /// Made on first use, since loading the system's certificates takes a while.
    client: Arc<OnceLock<Result<Client, String>>>,
}

/// All that a channel is given.
pub(super) struct Post<'a> {
    pub config: &'a Config,
    pub delivery: &'a Delivery,
    pub wording: Wording<'a>,
    pub now: Moment,
    courier: &'a Courier,
    secrets: Mutex<Masker>,
}

impl Courier {
    /// Without a key, messages have no link to acknowledge them by.
    pub fn new(folder: &Path, link_key: Option<LinkKey>) -> Self {
        Self { folder: Arc::new(folder.to_owned()), link_key, client: Arc::default() }
    }

    pub async fn send(&self, config: &Config, job: &Job, now: Moment) -> Result<(), Failure> {
        let delivery @ Delivery { key, to, message, made_at, .. } = &job.delivery;
        let found =
            config.contacts.get(to).and_then(|it| Some((it, it.channel(&delivery.channel)?)));
        let (contact, channel) =
            found.ok_or_else(|| Failure::Refused("there is no such channel".to_owned()))?;
        let url = config.url.as_deref();
        let reader = Reader { language: contact.language, zone: &contact.zone, now, url };
        let is_open = message.firing().any(|entry| entry.acknowledged_by.is_none());
        let token = self.link_key.as_ref().filter(|_| is_open).map(|it| it.sign(key, *made_at));
        let acknowledge_link = reader.link(token.map(|token| format!("/ack/{token}")).as_deref());
        let wording = Wording { message, reader, templates: &config.templates, acknowledge_link };
        let secrets = Mutex::default();
        let post = Post { config, delivery, wording, now, courier: self, secrets };

        let limit = Duration::from_millis(TIMEOUT.0 as u64);
        let result = tokio::time::timeout(limit, channel.send(&post)).await;
        let mut failure = match result {
            Ok(Ok(())) => return Ok(()),
            Ok(Err(failure)) => failure,
            Err(_) => Failure::Passing(format!("no answer within {TIMEOUT}")),
        };
        let (Failure::Passing(text) | Failure::Throttled(text, _) | Failure::Refused(text)) =
            &mut failure;
        let secrets = post.secrets.into_inner().unwrap_or_else(PoisonError::into_inner);
        *text = shortened(&one_line(&secrets.mask(text)), LONGEST_ERROR);
        Err(failure)
    }
}

impl Post<'_> {
    /// A secret that is missing may yet be put in place, so that is worth another try.
    pub fn secret(&self, source: &SecretSource) -> Result<String, Failure> {
        let secret = source.read(&self.courier.folder);
        let secret = secret.map_err(|error| Failure::Passing(error.to_string()))?;
        self.hide(secret.expose());
        Ok(secret.expose().to_owned())
    }

    pub fn setting(&self, setting: &Setting) -> Result<String, Failure> {
        match setting {
            Setting::Written(text) => Ok(text.clone()),
            Setting::Kept(source) => self.secret(source),
        }
    }

    /// Keeps some text out of this try's error, should the service repeat it.
    pub fn hide(&self, text: &str) {
        self.secrets.lock().unwrap_or_else(PoisonError::into_inner).add(&Secret::new(text));
    }

    pub fn path(&self, path: &Path) -> PathBuf {
        self.courier.folder.join(path)
    }

    /// Those to mention: nobody, unless the news is bad.
    pub fn mentions<'a>(&self, ids: &'a [String]) -> &'a [String] {
        if self.delivery.message.calls_for_action() { ids } else { &[] }
    }

    pub fn client(&self) -> Result<&Client, Failure> {
        let client = self.courier.client.get_or_init(super::web::client);
        client.as_ref().map_err(|error| Failure::Passing(error.clone()))
    }
}
