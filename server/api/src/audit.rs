//! Writes the audit log: every request for a change, and every refusal of access.

use std::net::SocketAddr;
use std::sync::{Mutex, PoisonError};

use axum::body::Bytes;
use axum::http::request::Parts;
use axum::http::{StatusCode, response};
use landfall_engine::now;
use landfall_model::time::{Millis, Moment};
use landfall_store::{AuditEntry, AuditKey};

use crate::Api;
use crate::access::Caller;
use crate::error::{ApiError, Result};
use crate::guard::RoutePolicy;

/// The detail of a request that succeeded with `dry_run`.
pub(crate) const PREVIEW: &str = "a preview, which changed nothing";

const MAX_TEXT_BYTES: usize = 2000;

/// A body above this is recorded by its size alone.
const MAX_RECORDED_BODY_BYTES: usize = 64 << 10;

/// Limits entries for unauthenticated callers, who could otherwise fill the disk.
const MAX_ANONYMOUS_PER_MINUTE: u32 = 60;

/// A response extension that names the caller of a route that needs no token.
#[derive(Clone)]
pub(crate) struct Actor(pub String);

/// A response extension that describes what was done, where the path and body do not.
#[derive(Clone)]
pub(crate) struct Detail(pub String);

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
    pub fn new(policy: &RoutePolicy, request: &Parts, peer: SocketAddr) -> Self {
        let entry = AuditEntry {
            id: AuditKey::default(),
            at: now(),
            actor: None,
            token: None,
            address: peer.ip().to_canonical().to_string(),
            action: policy.name.clone(),
            path: request.uri.path().to_owned(),
            request: None,
            status: None,
            detail: None,
        };
        Self {
            entry,
            is_change: !request.method.is_safe() && !policy.is_read_only,
            is_preview: false,
            written: None,
        }
    }

    pub fn set_caller(&mut self, caller: &Caller) {
        self.entry.actor = Some(caller.name.clone());
        self.entry.token = caller.token.clone();
    }

    /// Writes a known caller's entry before the change is made, so that a crash cannot lose it.
    pub async fn open(&mut self, api: &Api, body: Option<&Bytes>) -> Result<()> {
        if self.is_change && self.entry.actor.is_some() {
            let keys = body.and_then(|body| serde_json::from_slice::<DryRun>(body).ok());
            self.is_preview = keys.is_some_and(|keys| keys.dry_run);
            self.entry.request =
                body.filter(|body| !body.is_empty()).map(|body| match body.len() {
                    ..=MAX_RECORDED_BODY_BYTES => String::from_utf8_lossy(body).into_owned(),
                    size => format!("[{size} bytes]"),
                });
            self.written = Some(self.write(api).await?);
        }
        Ok(())
    }

    /// Records the response. A failure here does not fail the request, since the change is made.
    pub async fn close(mut self, api: &Api, response: &response::Parts) {
        let status = response.status;
        let is_denial = matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN);
        if !self.is_change && !is_denial {
            return;
        }
        let error = response.extensions.get::<ApiError>().map(|error| &error.message);
        let detail = error.or(response.extensions.get::<Detail>().map(|detail| &detail.0));
        let mut detail = detail.map(|text| truncated(text.clone(), MAX_TEXT_BYTES));
        if self.is_preview && status.is_success() {
            detail = Some(PREVIEW.to_owned());
        }
        if self.entry.actor.is_none() && !status.is_success() {
            match api.audit_limiter().take(now()) {
                None => return,
                Some(0) => {}
                Some(count) => {
                    *detail.get_or_insert_default() +=
                        &format!(" ({count} earlier refusals of unknown callers are left out)");
                }
            }
        }
        let outcome = match self.written {
            Some(id) => api.store().close_audit_entry(id, status.as_u16(), detail.as_deref()).await,
            None => {
                let actor = response.extensions.get::<Actor>().map(|actor| actor.0.clone());
                self.entry.actor = self.entry.actor.or(actor);
                (self.entry.status, self.entry.detail) = (Some(status.as_u16()), detail);
                self.write(api).await.map(drop)
            }
        };
        if let Err(error) = outcome {
            api.warn(&format!("the audit log lacks the end of `{}`: {error}", self.entry.action));
        }
    }

    async fn write(&mut self, api: &Api) -> landfall_store::Result<AuditKey> {
        let masker = api.masker();
        for text in self.entry.request.iter_mut().chain([&mut self.entry.path]) {
            *text = truncated(masker.mask(text), MAX_TEXT_BYTES);
        }
        api.store().add_audit_entry(&self.entry).await
    }
}

pub(crate) fn truncated(mut text: String, max_bytes: usize) -> String {
    if text.len() > max_bytes {
        text.truncate(text.floor_char_boundary(max_bytes));
        text.push('…');
    }
    text
}

/// A per-minute rate limit on recording rejections of unknown callers.
#[derive(Default)]
pub(crate) struct AuditLimiter(Mutex<Minute>);

#[derive(Default)]
struct Minute {
    began: Moment,
    recorded: u32,
    dropped: u64,
}

impl AuditLimiter {
    /// If the limit allows another entry, returns how many were dropped since the last.
    fn take(&self, now: Moment) -> Option<u64> {
        let mut minute = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if !(Millis::ZERO..Millis::minutes(1)).contains(&(now - minute.began)) {
            (minute.began, minute.recorded) = (now, 0);
        }
        if minute.recorded == MAX_ANONYMOUS_PER_MINUTE {
            minute.dropped += 1;
            return None;
        }
        minute.recorded += 1;
        Some(std::mem::take(&mut minute.dropped))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_strangers_is_counted_and_not_written() {
        let limiter = AuditLimiter::default();
        let written = (0..100).filter_map(|at| limiter.take(Moment(at))).count();
        assert_eq!(written, 60);
        assert_eq!(limiter.take(Moment(60_000)), Some(40));
        assert_eq!(limiter.take(Moment(60_001)), Some(0));
    }
}
