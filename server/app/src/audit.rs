//! Writes the audit log: every request for a change, and every refusal of access.

use std::net::IpAddr;

use landfall_engine::now;
use landfall_store::{AuditEntry, AuditKey};

use crate::access::Caller;
use crate::context::truncated;
use crate::{AppError, Context, ErrorKind, Result};

/// The detail of a request that succeeded with `dry_run`.
pub(crate) const PREVIEW: &str = "a preview, which changed nothing";

const MAX_TEXT_BYTES: usize = 2000;

/// For a larger body, only the size is recorded.
const MAX_RECORDED_BODY_BYTES: usize = 64 << 10;

#[derive(serde::Deserialize)]
struct DryRun {
    dry_run: bool,
}

/// One request's audit entry, written only if the request turns out to need one.
pub(crate) struct PendingAudit {
    entry: AuditEntry,
    is_change: bool,
    is_preview: bool,
    written: Option<AuditKey>,
}

impl PendingAudit {
    pub fn new(action: &str, path: String, address: IpAddr, is_change: bool) -> Self {
        let entry = AuditEntry {
            id: AuditKey::default(),
            at: now(),
            actor: None,
            token: None,
            address: address.to_canonical().to_string(),
            action: action.to_owned(),
            path,
            request: None,
            status: None,
            detail: None,
        };
        Self { entry, is_change, is_preview: false, written: None }
    }

    pub fn set_caller(&mut self, caller: &Caller) {
        self.entry.actor = Some(caller.name.clone());
        self.entry.token = caller.token.clone();
    }

    /// Writes a known caller's entry before the change is made, so that a crash cannot lose it.
    pub async fn open(&mut self, context: &Context, body: Option<&[u8]>) -> Result<()> {
        if self.is_change && self.entry.actor.is_some() {
            let keys = body.and_then(|body| serde_json::from_slice::<DryRun>(body).ok());
            self.is_preview = keys.is_some_and(|keys| keys.dry_run);
            self.entry.request =
                body.filter(|body| !body.is_empty()).map(|body| match body.len() {
                    ..=MAX_RECORDED_BODY_BYTES => String::from_utf8_lossy(body).into_owned(),
                    size => format!("[{size} bytes]"),
                });
            self.written = Some(self.write(context).await?);
        }
        Ok(())
    }

    /// Records the outcome. A failure here does not fail the request, since the change is made.
    pub async fn close(mut self, context: &Context, outcome: Result<u16, &AppError>) {
        let status = outcome.unwrap_or_else(|error| error.kind.status());
        let is_success = (200..300).contains(&status);
        let is_denial = outcome.is_err_and(|error| {
            matches!(error.kind, ErrorKind::Unauthenticated | ErrorKind::Forbidden)
        });
        if !self.is_change && !is_denial {
            return;
        }
        let detail = outcome.err().map(|error| &error.message).or(context.audit_notes.detail.get());
        let mut detail = detail.map(|text| truncated(text.clone(), MAX_TEXT_BYTES));
        if self.is_preview && is_success {
            detail = Some(PREVIEW.to_owned());
        }
        if self.entry.actor.is_none() && !is_success {
            match context.audit_limiter.take(now()) {
                None => return,
                Some(0) => {}
                Some(count) => {
                    *detail.get_or_insert_default() +=
                        &format!(" ({count} earlier refusals of unknown callers are left out)");
                }
            }
        }
        let stored = match self.written {
            Some(id) => context.store().close_audit_entry(id, status, detail.as_deref()).await,
            None => {
                self.entry.actor = self.entry.actor.or(context.audit_notes.actor.get().cloned());
                (self.entry.status, self.entry.detail) = (Some(status), detail);
                self.write(context).await.map(drop)
            }
        };
        if let Err(error) = stored {
            context
                .warn(&format!("the audit log lacks the end of `{}`: {error}", self.entry.action));
        }
    }

    async fn write(&mut self, context: &Context) -> landfall_store::Result<AuditKey> {
        let view = context.view();
        for text in self.entry.request.iter_mut().chain([&mut self.entry.path]) {
            *text = truncated(view.text(text), MAX_TEXT_BYTES);
        }
        context.store().add_audit_entry(&self.entry).await
    }
}
