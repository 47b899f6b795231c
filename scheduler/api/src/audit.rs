//! Writes the audit log: every request for a change, and every refusal of access.

use std::net::SocketAddr;
use std::sync::{Mutex, PoisonError};

use axum::body::Bytes;
use axum::http::request::Parts;
use axum::http::{StatusCode, response};
use landfall_engine::now;
use landfall_scheduler::time::{Millis, Moment};
use landfall_store::{AuditEntry, AuditKey};

use crate::Api;
use crate::access::Caller;
use crate::error::{ApiError, Result};
use crate::guard::Rule;

/// The detail of a request that succeeded with `dry_run`.
pub(crate) const PREVIEW: &str = "a preview, which changed nothing";

const LONGEST_TEXT: usize = 2000;

/// A body above this is recorded by its size alone.
const LARGEST_RECORDED_BODY: usize = 64 << 10;

/// Anyone who can reach the port can be refused, and must not fill the disk that way.
const STRANGERS_A_MINUTE: u32 = 60;

/// As an extension of a response, it says whom a route that needs no token has recognised.
#[derive(Clone)]
pub(crate) struct Actor(pub String);

/// As an extension of a response, it says what was done where the path and body do not.
#[derive(Clone)]
pub(crate) struct Detail(pub String);

#[derive(serde::Deserialize)]
struct DryRun {
    dry_run: bool,
}

/// The entry of one request, which is written only if the request turns out to deserve one.
pub(crate) struct Record {
    entry: AuditEntry,
    is_change: bool,
    is_preview: bool,
    written: Option<AuditKey>,
}

impl Record {
    pub fn new(rule: &Rule, request: &Parts, peer: SocketAddr) -> Self {
        let entry = AuditEntry {
            id: AuditKey::default(),
            at: now(),
            actor: None,
            token: None,
            address: peer.ip().to_canonical().to_string(),
            action: rule.name.clone(),
            path: request.uri.path().to_owned(),
            request: None,
            status: None,
            detail: None,
        };
        Self {
            entry,
            is_change: !request.method.is_safe() && !rule.is_question,
            is_preview: false,
            written: None,
        }
    }

    pub fn by(&mut self, caller: &Caller) {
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
                    ..=LARGEST_RECORDED_BODY => String::from_utf8_lossy(body).into_owned(),
                    size => format!("[{size} bytes]"),
                });
            self.written = Some(self.write(api).await?);
        }
        Ok(())
    }

    /// The reply stands even if this fails, since the change has been made.
    pub async fn close(mut self, api: &Api, response: &response::Parts) {
        let status = response.status;
        let is_denial = matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN);
        if !self.is_change && !is_denial {
            return;
        }
        let error = response.extensions.get::<ApiError>().map(|error| &error.message);
        let detail = error.or(response.extensions.get::<Detail>().map(|detail| &detail.0));
        let mut detail = detail.map(|text| shortened(text.clone(), LONGEST_TEXT));
        if self.is_preview && status.is_success() {
            detail = Some(PREVIEW.to_owned());
        }
        if self.entry.actor.is_none() && !status.is_success() {
            match api.allowance().take(now()) {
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
            *text = shortened(masker.mask(text), LONGEST_TEXT);
        }
        api.store().add_audit_entry(&self.entry).await
    }
}

pub(crate) fn shortened(mut text: String, longest: usize) -> String {
    if text.len() > longest {
        text.truncate(text.floor_char_boundary(longest));
        text.push('…');
    }
    text
}

/// How many refusals of unknown callers may still be recorded in this minute.
#[derive(Default)]
pub(crate) struct Allowance(Mutex<Minute>);

#[derive(Default)]
struct Minute {
    began: Moment,
    recorded: u32,
    left_out: u64,
}

impl Allowance {
    /// If there is room for one more, how many were left out since the last.
    fn take(&self, now: Moment) -> Option<u64> {
        let mut minute = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if !(Millis::ZERO..Millis::minutes(1)).contains(&(now - minute.began)) {
            (minute.began, minute.recorded) = (now, 0);
        }
        if minute.recorded == STRANGERS_A_MINUTE {
            minute.left_out += 1;
            return None;
        }
        minute.recorded += 1;
        Some(std::mem::take(&mut minute.left_out))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_strangers_is_counted_and_not_written() {
        let allowance = Allowance::default();
        let written = (0..100).filter_map(|at| allowance.take(Moment(at))).count();
        assert_eq!(written, 60);
        assert_eq!(allowance.take(Moment(60_000)), Some(40));
        assert_eq!(allowance.take(Moment(60_001)), Some(0));
    }
}
