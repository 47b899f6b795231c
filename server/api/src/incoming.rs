//! Reads a use case's arguments from an HTTP request.

use std::io::Read as _;

use axum::body::Bytes;
use axum::extract::{FromRequestParts as _, Path, Query};
use axum::http::header::CONTENT_TYPE;
use axum::http::request::Parts;
use flate2::read::MultiGzDecoder;
use landfall_app::access::LOGIN_COOKIE;
use landfall_app::use_cases::hooks::GitPush;
use landfall_app::use_cases::webhooks::WebhookCall;
use landfall_app::{AppError, ErrorKind, Result};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::cookies;
use crate::site::Site;

/// Spark's events can hold a whole query plan.
pub(crate) const MAX_EVENT_BYTES: usize = 16 << 20;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// A request whose caller has been checked and whose body has been read.
pub(crate) struct Incoming {
    pub head: Parts,
    pub body: Bytes,
}

impl Incoming {
    pub async fn path<T: DeserializeOwned + Send>(&mut self) -> Result<T> {
        let parsed = Path::from_request_parts(&mut self.head, &()).await;
        Ok(parsed.map_err(|error| AppError::malformed("the path", error))?.0)
    }

    /// Parses a JSON object, whatever the `Content-Type` says. No body at all counts as `{}`.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        json_object(&self.body)
    }

    /// Parses an OpenLineage event, which its clients may compress.
    pub fn lineage_event(&self) -> Result<serde_json::Value> {
        if !self.body.starts_with(&GZIP_MAGIC) {
            return self.json();
        }
        let (mut text, limit) = (Vec::new(), MAX_EVENT_BYTES as u64 + 1);
        let unpacked = MultiGzDecoder::new(&self.body[..]).take(limit).read_to_end(&mut text);
        if unpacked.map_err(|error| AppError::malformed("the gzip body", error))? > MAX_EVENT_BYTES
        {
            let message = format!("the event is larger than the limit of {MAX_EVENT_BYTES} bytes");
            return Err(AppError::new(ErrorKind::TooLarge, message));
        }
        json_object(&text)
    }

    /// Rejects keys such as `dry_run` on a route that takes no body, instead of ignoring them.
    pub fn no_body(&self) -> Result<()> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct EmptyBody {}
        self.json::<EmptyBody>().map(drop)
    }

    /// Requires JSON, which a cross-site form cannot send. This prevents login CSRF.
    pub fn login_content_type(&self) -> Result<()> {
        let kind = self.head.headers.get(CONTENT_TYPE).map(|kind| kind.as_bytes());
        match kind.is_some_and(|kind| kind.to_ascii_lowercase().starts_with(b"application/json")) {
            true => Ok(()),
            false => Err(AppError::invalid("a login needs `Content-Type: application/json`")),
        }
    }

    pub fn login_cookie(&self) -> Result<Option<String>> {
        Ok(cookies::read(&self.head.headers, LOGIN_COOKIE))
    }

    pub fn form_token(&self) -> Result<String> {
        let token = form_urlencoded::parse(&self.body).find(|(name, _)| name == "token");
        Ok(token.unwrap_or_default().1.into_owned())
    }

    pub fn git_push(&self) -> Result<GitPush<'_>> {
        let header = |name| self.head.headers.get(name).map(|value| value.as_bytes());
        let (token, signature) = (header("x-gitlab-token"), header("x-hub-signature-256"));
        Ok(GitPush { body: &self.body, token, signature })
    }

    pub fn webhook_call(&self) -> Result<WebhookCall<'_>> {
        let [id, timestamp, signatures] = ["webhook-id", "webhook-timestamp", "webhook-signature"]
            .map(|name| {
                self.head.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or("")
            });
        Ok(WebhookCall { id, timestamp, signatures, body: &self.body })
    }

    pub fn site(&self) -> &Site {
        self.head.extensions.get().expect("`serve` adds the site")
    }

    /// Returns a value that the router adds to every request.
    pub fn extension<T: Send + Sync + 'static>(&self) -> Result<&T> {
        self.head.extensions.get().ok_or_else(|| AppError::internal("the router lacks a value"))
    }
}

fn json_object<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    let text = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    let text = match text.trim_ascii_start().first() {
        None => b"{}",
        Some(b'{') => text,
        // serde would fill a struct from an array, by position.
        Some(_) => return Err(AppError::invalid("the body must be a JSON object")),
    };
    Ok(axum::Json::from_bytes(text).map_err(|error| AppError::malformed("the body", error))?.0)
}

pub(crate) fn query<T: DeserializeOwned>(head: &Parts) -> Result<T> {
    Ok(Query::try_from_uri(&head.uri).map_err(|error| AppError::malformed("the query", error))?.0)
}
