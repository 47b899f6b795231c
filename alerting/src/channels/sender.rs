//! Makes one delivery attempt: finds the channel, renders the message, and masks secrets in errors.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use landfall_model::time::Moment;
use reqwest::Client;

use super::{Failure, SendContext, TIMEOUT};
use crate::rendering::{MessageRenderer, ReaderContext, one_line, truncated};
use crate::{Config, Delivery, Job, LinkKey};

const MAX_ERROR_CHARS: usize = 300;

/// Sends messages. Cheap to clone.
#[derive(Clone)]
pub struct MessageSender {
    /// The base folder for relative secret paths.
    folder: Arc<PathBuf>,
    link_key: Option<LinkKey>,
    /// Created lazily, since loading the system's certificates is slow.
    client: Arc<OnceLock<Result<Client, String>>>,
}

impl MessageSender {
    /// Without `link_key`, messages have no acknowledgement link.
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
        let (smtp, secrets) = (config.smtp.as_ref(), Mutex::default());
        let (folder, client) = (&*self.folder, &*self.client);
        let context = SendContext { smtp, delivery, renderer, now, folder, client, secrets };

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
