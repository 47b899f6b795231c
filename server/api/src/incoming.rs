//! Reads a use case's arguments from an HTTP request.

use axum::body::Bytes;
use axum::extract::{FromRequestParts as _, Path, Query};
use axum::http::header::CONTENT_TYPE;
use axum::http::request::Parts;
use landfall_app::use_cases::hooks::GitPush;
use landfall_app::{AppError, Result};
use serde::Deserialize;
use serde::de::DeserializeOwned;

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
        let text = self.body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.body);
        let text = match text.trim_ascii_start().first() {
            None => b"{}",
            Some(b'{') => text,
            // serde would fill a struct from an array, by position.
            Some(_) => return Err(AppError::invalid("the body must be a JSON object")),
        };
        Ok(axum::Json::from_bytes(text).map_err(|error| AppError::malformed("the body", error))?.0)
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

    pub fn form_token(&self) -> Result<String> {
        let token = form_urlencoded::parse(&self.body).find(|(name, _)| name == "token");
        Ok(token.unwrap_or_default().1.into_owned())
    }

    pub fn git_push(&self) -> Result<GitPush<'_>> {
        let header = |name| self.head.headers.get(name).map(|value| value.as_bytes());
        let (token, signature) = (header("x-gitlab-token"), header("x-hub-signature-256"));
        Ok(GitPush { body: &self.body, token, signature })
    }

    /// Returns a value that the router adds to every request.
    pub fn extension<T: Send + Sync + 'static>(&self) -> Result<&T> {
        self.head.extensions.get().ok_or_else(|| AppError::internal("the router lacks a value"))
    }
}

pub(crate) fn query<T: DeserializeOwned>(head: &Parts) -> Result<T> {
    Ok(Query::try_from_uri(&head.uri).map_err(|error| AppError::malformed("the query", error))?.0)
}
