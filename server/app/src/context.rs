//! The state of one request: its client, its caller, and how its replies are formatted and masked.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use jiff::tz::TimeZone;
use landfall_connections::Masker;
use landfall_model::time::Moment;
use landfall_project::Project;

use crate::access::{Caller, Client};
use crate::{App, AppError};

const MAX_ERROR_BYTES: usize = 64 << 10;

#[derive(Clone)]
pub struct Context {
    app: App,
    pub(crate) client: Client,
    /// Has no name and no roles until the client is authenticated.
    pub(crate) caller: Caller,
    pub(crate) audit_notes: Arc<AuditNotes>,
    formatter: Arc<Mutex<Option<Arc<ReplyFormatter>>>>,
}

/// What a use case adds to its audit entry.
#[derive(Default)]
pub(crate) struct AuditNotes {
    pub actor: OnceLock<String>,
    pub detail: OnceLock<String>,
}

impl Deref for Context {
    type Target = App;

    fn deref(&self) -> &App {
        &self.app
    }
}

impl Context {
    pub fn new(app: App, client: Client) -> Self {
        let (caller, audit_notes, formatter) = Default::default();
        Self { app, client, caller, audit_notes, formatter }
    }

    /// Masks an error, which may quote a secret, and logs it if the service is at fault.
    pub fn report(&self, mut error: AppError) -> AppError {
        if !std::mem::replace(&mut error.is_reported, true) {
            if error.kind.status() >= 500
                && !self.caller.name.is_empty()
                && let Some(cause) = self.engine().database_error()
                && !error.message.contains(&cause)
            {
                error.message += &format!(" ({cause})");
            }
            error.message = truncated(self.view().text(&error.message), MAX_ERROR_BYTES);
            if error.kind.status() >= 500 {
                self.warn(&format!("a request failed: {}", error.message));
            }
        }
        error
    }

    /// Reads the secrets on first use, and again only if a new release has appeared since.
    pub(crate) fn view(&self) -> Arc<ReplyFormatter> {
        let project = self.project();
        let mut cached = self.formatter.lock().unwrap_or_else(PoisonError::into_inner);
        let address = |project: &Option<Arc<Project>>| project.as_ref().map(Arc::as_ptr);
        cached.take_if(|formatter| address(&formatter.project) != address(&project));
        Arc::clone(cached.get_or_insert_with(|| {
            let masker = self.read_secrets(project.as_deref());
            Arc::new(ReplyFormatter { zone: self.zone(), masker, project })
        }))
    }

    pub(crate) fn warn(&self, line: &str) {
        self.log(&self.view().text(line));
    }

    /// Describes what was done, where the request's path and body do not.
    pub(crate) fn audit_detail(&self, detail: String) {
        self.audit_notes.detail.get_or_init(|| detail);
    }

    /// Names the caller of a use case that needs no token.
    pub(crate) fn audit_actor(&self, name: String) {
        self.audit_notes.actor.get_or_init(|| name);
    }
}

/// How records appear in replies.
pub(crate) struct ReplyFormatter {
    zone: TimeZone,
    masker: Masker,
    /// The project whose secrets the masker knows.
    project: Option<Arc<Project>>,
}

impl ReplyFormatter {
    pub fn zone(&self) -> &TimeZone {
        &self.zone
    }

    pub fn time(&self, moment: Moment) -> String {
        moment.rfc3339(&self.zone)
    }

    /// Masks free text. Do not use it on names or states, which a password like `postgres` would
    /// garble.
    pub fn text(&self, text: &str) -> String {
        self.masker.mask(text)
    }

    pub fn values(&self, values: BTreeMap<String, String>) -> BTreeMap<String, String> {
        values.into_iter().map(|(key, value)| (key, self.text(&value))).collect()
    }
}

pub(crate) fn truncated(mut text: String, max_bytes: usize) -> String {
    if text.len() > max_bytes {
        text.truncate(text.floor_char_boundary(max_bytes));
        text.push('…');
    }
    text
}
