//! An HTTP client for a connection, with authentication and retries.

use std::time::Duration;

use landfall_connections::{System, Target};
use reqwest::redirect::Policy;
use reqwest::{Certificate, Client, Method, RequestBuilder, Response, StatusCode};
use serde::de::DeserializeOwned;

use crate::Result;

/// The maximum number of tries for an idempotent request.
pub const MAX_TRIES: u32 = 7;

#[derive(Clone)]
pub struct HttpClient {
    client: Client,
    /// The base URL, with no user and no trailing `/`.
    base: String,
    target: Target,
}

impl HttpClient {
    /// Creates a client. If the target has no URL, requests must give absolute URLs.
    pub fn of(target: &Target) -> Result<Self> {
        Self::with_policy(target, Policy::default())
    }

    /// Limits redirects. A request with secret headers must stay `within_origin`, and one that
    /// `is_mutation` must not follow a 301 or 302, which would turn it into a GET.
    pub fn with_redirect_limits(
        target: &Target,
        within_origin: bool,
        is_mutation: bool,
    ) -> Result<Self> {
        let policy = Policy::custom(move |redirect| {
            let seen = redirect.previous();
            let leaves = seen.first().is_none_or(|first| first.origin() != redirect.url().origin());
            let drops_method = matches!(redirect.status().as_u16(), 301 | 302);
            match seen.len() >= 10 || within_origin && leaves || is_mutation && drops_method {
                true => redirect.stop(),
                false => redirect.follow(),
            }
        });
        Self::with_policy(target, policy)
    }

    fn with_policy(target: &Target, redirects: Policy) -> Result<Self> {
        let mut client = Client::builder()
            .redirect(redirects)
            .user_agent("landfall")
            .connect_timeout(Duration::from_secs(30));
        client = match target.system() {
            // ClickHouse is silent until a statement ends, and closes a connection that idles for 3 s.
            Some(System::ClickHouse) => client.pool_idle_timeout(Duration::from_secs(2)),
            _ => client.read_timeout(Duration::from_secs(3600)),
        };
        if let Some(pem) = target.certificates()? {
            let trusted = Certificate::from_pem_bundle(&pem).map_err(error_message)?;
            client = client.tls_certs_merge(trusted);
        }
        let mut base = String::new();
        if !target.url.is_empty() {
            let address = target.address()?;
            let scheme = if target.scheme().ends_with("https") { "https" } else { "http" };
            let host = address.host_str().unwrap_or_default();
            let default_port = match target.system() {
                Some(System::Elasticsearch) if scheme == "http" => Some(9200),
                Some(System::HBase | System::Trino) if scheme == "http" => Some(8080),
                Some(System::ClickHouse) => Some(if scheme == "http" { 8123 } else { 8443 }),
                Some(System::Yarn) if scheme == "http" => Some(8088),
                _ => None,
            };
            let port =
                address.port().or(default_port).map(|port| format!(":{port}")).unwrap_or_default();
            let path = match target.system() {
                // The path names a database.
                Some(System::ClickHouse | System::Trino) => "",
                _ => address.path().trim_end_matches('/'),
            };
            base = format!("{scheme}://{host}{port}{path}");
        }
        Ok(Self { client: client.build().map_err(error_message)?, base, target: target.clone() })
    }

    /// Builds an authenticated request. `path` starts with `/`.
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.client.request(method, format!("{}{path}", self.base));
        match (self.target.user(), self.target.password.as_ref().map(|secret| secret.expose())) {
            (user, password) if self.target.system() == Some(System::ClickHouse) => {
                request.basic_auth(user.as_deref().unwrap_or("default"), password)
            }
            (_, None) => request,
            (Some(user), password) => request.basic_auth(user, password),
            (None, Some(key)) if self.target.system() == Some(System::Elasticsearch) => {
                request.header("Authorization", format!("ApiKey {key}"))
            }
            (None, Some(token)) => request.bearer_auth(token),
        }
    }

    /// Sends a request once, without checking the status.
    pub async fn send_once(&self, request: RequestBuilder) -> Result<Response> {
        request.send().await.map_err(|error| self.connection_error(error))
    }

    /// Sends an idempotent request, retrying while the server is busy or unreachable.
    pub async fn send(&self, request: RequestBuilder) -> Result<Response> {
        for tries in 1..MAX_TRIES {
            let Some(copy) = request.try_clone() else { break };
            match copy.send().await {
                Ok(response) if !matches!(response.status().as_u16(), 429 | 502..=504) => {
                    return Ok(response);
                }
                Err(error) if tries > 2 || error.is_builder() => {
                    return Err(self.connection_error(error));
                }
                _ => back_off(tries).await,
            }
        }
        self.send_once(request).await
    }

    /// Returns the response if it succeeded, or else an error with the start of its body.
    pub async fn error_for_status(&self, response: Response) -> Result<Response> {
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let text = response.text().await.unwrap_or_default();
        let json: serde_json::Value = serde_json::from_str(&text).unwrap_or_default();
        let reason = json.pointer("/error/root_cause/0/reason").and_then(|reason| reason.as_str());
        let text = reason.unwrap_or(text.trim());
        Err(format!(
            "`{}` answered {status}: {}",
            self.target.name,
            &text[..text.floor_char_boundary(500)]
        ))
    }

    pub async fn read_json<T: DeserializeOwned>(&self, response: Response) -> Result<T> {
        let bytes = self
            .error_for_status(response)
            .await?
            .bytes()
            .await
            .map_err(|error| self.connection_error(error))?;
        serde_json::from_slice(&bytes)
            .map_err(|error| format!("unexpected response from `{}`: {error}", self.target.name))
    }

    pub async fn send_for_json<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        self.read_json(self.send(request.header("Accept", "application/json")).await?).await
    }

    /// Gets JSON, or `None` on a 404.
    pub async fn get_optional<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>> {
        let request = self.request(Method::GET, path).header("Accept", "application/json");
        match self.send(request).await? {
            response if response.status() == StatusCode::NOT_FOUND => Ok(None),
            response => self.read_json(response).await.map(Some),
        }
    }

    fn connection_error(&self, error: reqwest::Error) -> String {
        format!("cannot reach `{}`: {}", self.target.name, error_message(error))
    }
}

/// Sleeps for 250 ms after the first try, and twice as long after each further one.
pub async fn back_off(tries: u32) {
    tokio::time::sleep(Duration::from_millis(125 << tries)).await;
}

/// Returns the root cause, without the URL, which may hold a token.
pub fn error_message(error: reqwest::Error) -> String {
    let error = error.without_url();
    let causes =
        std::iter::successors(Some(&error as &dyn std::error::Error), |cause| cause.source());
    causes.last().map(ToString::to_string).unwrap_or_default()
}
