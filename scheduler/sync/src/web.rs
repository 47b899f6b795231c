//! Requests to a connection that speaks HTTP.

use std::time::Duration;

use landfall_connections::System;
use reqwest::redirect::Policy;
use reqwest::{Certificate, Client, Method, RequestBuilder, Response, StatusCode};
use serde::de::DeserializeOwned;

use crate::{Result, Target};

/// How often a request that may be repeated is tried.
pub(crate) const TRIES: u32 = 7;

#[derive(Clone)]
pub struct Web {
    client: Client,
    /// With no `/` at its end, and no user.
    base: String,
    target: Target,
}

impl Web {
    /// A target with no URL serves whole addresses.
    pub fn of(target: &Target) -> Result<Self> {
        Self::with_policy(target, Policy::default())
    }

    /// Follows only some redirects. A request with secrets in its headers must stay `within_origin`.
    /// One that `is_change` must not follow a 301 or a 302, which would turn it into a GET.
    pub fn with_limits(target: &Target, within_origin: bool, is_change: bool) -> Result<Self> {
        let policy = Policy::custom(move |step| {
            let seen = step.previous();
            let leaves = seen.first().is_none_or(|first| first.origin() != step.url().origin());
            let drops_method = matches!(step.status().as_u16(), 301 | 302);
            match seen.len() >= 10 || within_origin && leaves || is_change && drops_method {
                true => step.stop(),
                false => step.follow(),
            }
        });
        Self::with_policy(target, policy)
    }

    fn with_policy(target: &Target, redirects: Policy) -> Result<Self> {
        let mut client = Client::builder()
            .redirect(redirects)
            .user_agent("landfall")
            .connect_timeout(Duration::from_secs(30))
            .read_timeout(Duration::from_secs(3600));
        if let Some(pem) = target.certificates()? {
            let trusted = Certificate::from_pem_bundle(&pem).map_err(explain)?;
            client = client.tls_certs_merge(trusted);
        }
        let mut base = String::new();
        if !target.url.is_empty() {
            let address = target.address()?;
            let scheme = if target.scheme().ends_with("https") { "https" } else { "http" };
            let host = address.host_str().unwrap_or_default();
            let usual = match target.system() {
                Some(System::Elasticsearch) if scheme == "http" => Some(9200),
                Some(System::HBase) if scheme == "http" => Some(8080),
                Some(System::Yarn) if scheme == "http" => Some(8088),
                _ => None,
            };
            let port = address.port().or(usual).map(|port| format!(":{port}")).unwrap_or_default();
            base = format!("{scheme}://{host}{port}{}", address.path().trim_end_matches('/'));
        }
        Ok(Self { client: client.build().map_err(explain)?, base, target: target.clone() })
    }

    /// With the connection's login. `path` starts with `/`.
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.client.request(method, format!("{}{path}", self.base));
        match (self.target.user(), self.target.password.as_ref().map(|it| it.expose())) {
            (_, None) => request,
            (Some(user), password) => request.basic_auth(user, password),
            (None, Some(key)) if self.target.system() == Some(System::Elasticsearch) => {
                request.header("Authorization", format!("ApiKey {key}"))
            }
            (None, Some(token)) => request.bearer_auth(token),
        }
    }

    /// Sends a request once. Any answer will do.
    pub(crate) async fn send_once(&self, request: RequestBuilder) -> Result<Response> {
        request.send().await.map_err(|error| self.unreachable(error))
    }

    /// Sends a request that does no harm twice, again while the server is busy or away.
    pub(crate) async fn send(&self, request: RequestBuilder) -> Result<Response> {
        for tries in 1..TRIES {
            let Some(copy) = request.try_clone() else { break };
            match copy.send().await {
                Ok(reply) if !matches!(reply.status().as_u16(), 429 | 502..=504) => {
                    return Ok(reply);
                }
                Err(error) if tries > 2 || error.is_builder() => {
                    return Err(self.unreachable(error));
                }
                _ => back_off(tries).await,
            }
        }
        self.send_once(request).await
    }

    /// The reply if it tells of success, and else an error with the start of its text.
    pub(crate) async fn accept(&self, reply: Response) -> Result<Response> {
        let status = reply.status();
        if status.is_success() {
            return Ok(reply);
        }
        let text = reply.text().await.unwrap_or_default();
        let json: serde_json::Value = serde_json::from_str(&text).unwrap_or_default();
        let reason = json.pointer("/error/root_cause/0/reason").and_then(|it| it.as_str());
        let text = reason.unwrap_or(text.trim());
        Err(format!(
            "`{}` answered {status}: {}",
            self.target.name,
            &text[..text.floor_char_boundary(500)]
        ))
    }

    pub(crate) async fn read<T: DeserializeOwned>(&self, reply: Response) -> Result<T> {
        let bytes = self.accept(reply).await?.bytes().await.map_err(|it| self.unreachable(it))?;
        serde_json::from_slice(&bytes).map_err(|error| {
            format!("the answer of `{}` is not as expected: {error}", self.target.name)
        })
    }

    pub(crate) async fn ask<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        self.read(self.send(request.header("Accept", "application/json")).await?).await
    }

    /// `None` if there is no such thing.
    pub(crate) async fn look_up<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>> {
        let request = self.request(Method::GET, path).header("Accept", "application/json");
        match self.send(request).await? {
            reply if reply.status() == StatusCode::NOT_FOUND => Ok(None),
            reply => self.read(reply).await.map(Some),
        }
    }

    fn unreachable(&self, error: reqwest::Error) -> String {
        format!("cannot reach `{}`: {}", self.target.name, explain(error))
    }
}

/// From a quarter of a second after the first try, doubling.
pub(crate) async fn back_off(tries: u32) {
    tokio::time::sleep(Duration::from_millis(125 << tries)).await;
}

/// The deepest cause, and never the address, which may hold a token.
pub fn explain(error: reqwest::Error) -> String {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |it| it.source());
    causes.last().map(ToString::to_string).unwrap_or_default()
}

/// Makes any bytes one part of a path.
pub fn escape(part: impl AsRef<[u8]>) -> String {
    use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
    const RESERVED: &AsciiSet =
        &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
    percent_encode(part.as_ref(), RESERVED).to_string()
}
