//! axum's extractors, refusing with errors in the API's own form; and the values that they hold.

use std::error::Error;

use axum::body::Bytes;
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use jiff::Timestamp;
use jiff::civil::Date;
use landfall_model::time::{Millis, Moment};
use landfall_project::{BadValue, parse_date, parse_duration};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::{ApiError, Result};

/// A JSON object, whatever the `Content-Type` says. No body at all counts as `{}`.
pub(crate) struct Json<T>(pub T);

/// The body of a route that takes none. Rejects keys such as `dry_run` instead of ignoring them.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct EmptyBody {}

pub(crate) struct Query<T>(pub T);

pub(crate) struct Path<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned> FromRequest<S> for Json<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, state: &S) -> Result<Self> {
        let bytes = Bytes::from_request(request, state).await.map_err(ApiError::invalid)?;
        let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        let text = match text.trim_ascii_start().first() {
            None => b"{}",
            Some(b'{') => text,
            // serde would fill a struct from an array, by position.
            Some(_) => return Err(ApiError::invalid("the body must be a JSON object")),
        };
        let parsed = axum::Json::from_bytes(text).map_err(|error| invalid("the body", &error))?;
        Ok(Self(parsed.0))
    }
}

impl<T: Serialize> IntoResponse for Json<T> {
    fn into_response(self) -> Response {
        axum::Json(self.0).into_response()
    }
}

impl<S: Send + Sync, T: DeserializeOwned> FromRequestParts<S> for Query<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let parsed = axum::extract::Query::try_from_uri(&parts.uri);
        Ok(Self(parsed.map_err(|error| invalid("the query", &error))?.0))
    }
}

impl<S: Send + Sync, T: DeserializeOwned + Send> FromRequestParts<S> for Path<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let parsed = axum::extract::Path::from_request_parts(parts, state).await;
        Ok(Self(parsed.map_err(|error| invalid("the path", &error))?.0))
    }
}

/// axum's own preamble says nothing that `part` does not.
fn invalid(part: &str, rejection: &dyn Error) -> ApiError {
    ApiError::invalid(format!("{part} is not valid: {}", rejection.source().unwrap_or(rejection)))
}

/// A length of time above zero, such as `90m`. `key` is for the error.
pub(crate) fn duration(key: &str, text: &str) -> Result<Millis> {
    match parse_duration(text).map_err(bad_value(key))? {
        Millis::ZERO => Err(ApiError::invalid(format!("{key}: it must be longer than zero"))),
        length => Ok(length),
    }
}

/// `key` is for the error.
pub(crate) fn date(key: &str, text: &str) -> Result<Date> {
    parse_date(text).map_err(bad_value(key))
}

pub(crate) fn optional_date(key: &str, text: Option<String>) -> Result<Option<Date>> {
    text.map(|text| date(key, &text)).transpose()
}

/// An RFC 3339 time. `key` is for the error.
pub(crate) fn moment(key: &str, text: &str) -> Result<Moment> {
    text.parse::<Timestamp>().map(Moment::from).map_err(|_| {
        ApiError::invalid(format!(
            "{key}: `{text}` is not a time; write it like `2026-03-02T01:30:00Z`, \
             and in a query write `+` as `%2B`"
        ))
    })
}

fn bad_value(key: &str) -> impl FnOnce(BadValue) -> ApiError {
    move |bad| ApiError::invalid(format!("{key}: {bad}"))
}
