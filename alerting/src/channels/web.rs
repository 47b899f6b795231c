//! Request and response handling shared by the HTTP-based channels.

use std::collections::BTreeMap;
use std::error::Error;
use std::time::Duration;

use landfall_model::time::Millis;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue, RETRY_AFTER};
use reqwest::{Client, RequestBuilder, StatusCode, Url, redirect};
use serde_json::Value;

use super::setting::web_address;
use super::{Failure, SendContext, Setting, SettingError};

const MAX_REPLY_BYTES: usize = 64 << 10;

/// URL and header parts of at least this length are masked, since they may be tokens.
const MIN_TOKEN_LENGTH: usize = 8;

pub(super) struct Reply {
    pub status: StatusCode,
    pub body: String,
    retry_after: Option<Millis>,
}

/// Disables redirects, which would turn a POST into a GET and leak headers to another host.
fn new_client() -> Result<Client, String> {
    let builder = Client::builder()
        .user_agent(concat!("Landfall/", env!("CARGO_PKG_VERSION")))
        .redirect(redirect::Policy::none())
        .connect_timeout(Duration::from_secs(10));
    builder.build().map_err(causes)
}

impl SendContext<'_> {
    pub fn client(&self) -> Result<&Client, Failure> {
        let client = self.client.get_or_init(new_client);
        client.as_ref().map_err(|error| Failure::Transient(error.clone()))
    }

    pub fn url(&self, setting: &Setting) -> Result<Url, Failure> {
        let url = web_address(&self.setting(setting)?)
            .ok_or_else(|| Failure::Transient("its `url` is not a web address".to_owned()))?;
        let values = url.query_pairs().map(|(_, value)| value.into_owned());
        let parts = url.path().split('/').chain(url.password()).map(str::to_owned).chain(values);
        parts.filter(|part| part.len() >= MIN_TOKEN_LENGTH).for_each(|part| self.mask(&part));
        Ok(url)
    }

    /// Returns the configured headers plus the idempotency key.
    pub fn headers(&self, settings: &BTreeMap<String, Setting>) -> Result<HeaderMap, Failure> {
        let mut headers = HeaderMap::new();
        let key = ("Idempotency-Key".to_owned(), Setting::Written(self.delivery.key.clone()));
        for (name, setting) in [(&key.0, &key.1)].into_iter().chain(settings) {
            let value = self.setting(setting)?;
            let tokens = value.split(' ').filter(|part| part.len() >= MIN_TOKEN_LENGTH);
            tokens.for_each(|token| self.mask(token));
            let (name, value) = header(name, &value).ok_or_else(|| {
                Failure::Transient(format!("the header `{name}` contains an invalid character"))
            })?;
            headers.insert(name, value);
        }
        Ok(headers)
    }

    pub async fn post_json(&self, url: Url, body: &Value) -> Result<Reply, Failure> {
        exchange(self.client()?.post(url).json(body)).await
    }
}

fn header(name: &str, value: &str) -> Option<(HeaderName, HeaderValue)> {
    Some((name.parse().ok()?, value.parse().ok()?))
}

pub(super) fn header_error(settings: &BTreeMap<String, Setting>) -> Option<SettingError> {
    let is_valid = |(name, setting): (&String, &Setting)| match setting {
        Setting::Written(value) => header(name, value).is_some(),
        Setting::Kept(_) => header(name, "").is_some(),
    };
    let hint = "a name has no spaces or colons, and a value is one line";
    (!settings.iter().all(is_valid))
        .then(|| SettingError::new("headers", "this is not a header", hint))
}

pub(super) async fn exchange(request: RequestBuilder) -> Result<Reply, Failure> {
    let failed = |error| Failure::Transient(causes(error));
    let mut response = request.send().await.map_err(failed)?;
    let seconds =
        response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
    let retry_after = seconds.map(|seconds: i64| Millis::seconds(seconds.clamp(1, 3600)));
    let mut body = Vec::new();
    while body.len() < MAX_REPLY_BYTES
        && let Some(chunk) = response.chunk().await.map_err(failed)?
    {
        body.extend_from_slice(&chunk);
    }
    let body = String::from_utf8_lossy(&body).into_owned();
    Ok(Reply { status: response.status(), body, retry_after })
}

/// Formats the error and its sources, without the URL.
fn causes(error: reqwest::Error) -> String {
    let error = error.without_url();
    let chain = std::iter::successors(Some(&error as &dyn Error), |&error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

impl Reply {
    pub fn check_status(&self) -> Result<(), Failure> {
        let text = format!("HTTP {} {}", self.status.as_u16(), self.body);
        match (self.status.as_u16(), self.retry_after) {
            (200..300, _) => Ok(()),
            (429 | 503, Some(wait)) => Err(Failure::Throttled(text, wait)),
            (408 | 429 | 500.., _) => Err(Failure::Transient(text)),
            _ => Err(Failure::Refused(text)),
        }
    }

    /// Checks the error code under `key` in the body. 0 is success; `classify` handles the rest.
    pub fn check_error_code(
        &self,
        key: &str,
        classify: impl Fn(i64, String) -> Failure,
    ) -> Result<(), Failure> {
        let body: Value = serde_json::from_str(&self.body).unwrap_or_default();
        let code = body[key].as_i64().or_else(|| body[key].as_str()?.parse().ok());
        match (code, self.check_status()) {
            (_, Err(failure @ (Failure::Transient(_) | Failure::Throttled(..)))) => Err(failure),
            (Some(0), status) => status,
            (Some(code), _) => Err(classify(code, self.body.clone())),
            (None, status) => status.and(Err(self.unexpected())),
        }
    }

    /// Returns the failure for a 2xx reply from something else, such as a proxy's login page.
    pub fn unexpected(&self) -> Failure {
        Failure::Transient(format!("an unexpected reply: {}", self.body))
    }
}
